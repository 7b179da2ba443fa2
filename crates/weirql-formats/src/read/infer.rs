//! Inferring a source's columns from the start of its input.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use encoding_rs::{Encoding, UTF_8};
use weirql_types::{Error, Result};

use super::folders::{self, Folder};
use super::habits::Habits;
use super::names::Names;
use super::rules::{Rules, TimeFormat};
use super::shape::Members;
use super::{Format, Layout, OpenFile, ReadOptions, csv, field, json, lines, parquet, unpack};

/// Gathers the columns of some of a source's inputs.
pub struct Inference {
    options: ReadOptions,
    findings: Findings,
    stored: Vec<Field>,
    folders: Members,
}

/// What text has shown.
#[derive(Default)]
pub(super) struct Findings {
    members: Members,
    habits: Habits,
    pub(super) has_header: bool,
    /// The names that each CSV input gives, and a warning if its first row is in doubt.
    pub(super) first_rows: Vec<(Vec<String>, Option<String>)>,
    /// Options with the value that fits all the input, or `None` where it differs.
    detected: Vec<(&'static str, Option<String>)>,
}

impl Findings {
    /// Takes in one input's `values`, which hold a field for each of `names`, row after row.
    pub(super) fn add_fields(&mut self, names: &[String], values: &[Cow<[u8]>], rules: &Rules) {
        let column =
            |index: usize| values.chunks(names.len()).map(move |row| -> &[u8] { &row[index] });
        let mut habits = Habits::default();
        (0..names.len()).for_each(|index| habits.add(field::habits_of(column(index), rules)));
        let rules = habits.settle(&self.habits.settle(rules));
        self.members.start_object();
        for (index, name) in names.iter().enumerate() {
            self.members.member(name).widen(field::shape_of_all(column(index), &rules, &habits));
        }
        self.habits.add(habits);
    }

    pub(super) fn note(&mut self, key: &'static str, value: Option<String>) {
        match self.detected.iter_mut().find(|(known, _)| *known == key) {
            Some((_, known)) if *known != value => *known = None,
            Some(_) => {}
            None => self.detected.push((key, value)),
        }
    }
}

impl Inference {
    /// Starts with no input seen.
    pub fn new(options: ReadOptions) -> Result<Self> {
        if matches!(options.rules.times, TimeFormat::Epoch { .. }) {
            return Err(Error::query(
                "numbers cannot be told from times that are written as numbers",
            )
            .with_help("declare the columns, with TIMESTAMP for the times"));
        }
        let mut findings = Findings::default();
        if let Some(pattern) = &options.pattern {
            pattern.observe(b"", &options.rules, &mut findings);
        }
        Ok(Self { options, findings, stored: Vec::new(), folders: Members::default() })
    }

    /// Looks at the `text` that `input` starts with, which may stop mid-row unless it `is_all`.
    pub fn add_text(&mut self, input: &str, text: &[u8], is_all: bool) -> Result<()> {
        let Self { options, findings, .. } = self;
        let mut text = unpack::without_mark(text);
        for _ in 0..options.skip_rows.min(text.len() as u64) {
            text = &text[lines::line_from(text, 0).1..];
        }
        let whole = if is_all { text } else { &text[..lines::whole_lines(text)] };
        match (options.format, &options.pattern) {
            (Format::Json, _) => json::observe(text, options, &mut findings.members),
            (Format::Csv, _) => csv::observe(input, whole, options, findings)?,
            (_, Some(pattern)) => pattern.observe(whole, &options.rules, findings),
            (_, None) => {}
        }
        Ok(())
    }

    /// Notes the encoding that an input turned out to have.
    pub fn add_encoding(&mut self, encoding: &'static Encoding) {
        self.findings.note("encoding", (encoding != UTF_8).then(|| encoding.name().to_owned()));
    }

    /// Looks at the folders that a file lies in.
    pub fn add_folders(&mut self, path: &[Folder]) {
        folders::observe(path, self.options.rules.zone, &mut self.folders);
    }

    /// Looks at a Parquet file. A column has the type of the first file that gives it one.
    pub fn add_parquet(&mut self, file: &OpenFile) -> Result<()> {
        let names = Names::new(self.stored.iter().map(|field| field.name().as_str()));
        for field in parquet::fields(file)? {
            match names.find(field.name()) {
                Some(known) if self.stored[known].data_type().is_null() => {
                    self.stored[known] = field
                }
                Some(_) => {}
                None => self.stored.push(field),
            }
        }
        Ok(())
    }

    /// The columns, or `None` if the input has shown none.
    pub fn finish(self) -> Option<Layout> {
        let Self { mut options, findings, stored, folders } = self;
        let Findings { members, habits, has_header, first_rows, detected } = findings;
        // One input that clearly has a header vouches for the others that start alike.
        let is_settled = |names: &[String]| {
            has_header && first_rows.iter().any(|(other, doubt)| doubt.is_none() && other == names)
        };
        let mut in_doubt = first_rows.iter().filter(|(names, _)| !is_settled(names));
        let header_guess = in_doubt.find_map(|(_, doubt)| doubt.clone());
        let doubts = members.doubts();
        let mut fields = match options.format {
            _ if options.is_whole_lines() => vec![Field::new("value", DataType::Utf8, true)],
            Format::Parquet => stored,
            _ => members.into_fields(),
        };
        if fields.is_empty() {
            return None;
        }
        let folders = folders.into_fields().into();
        let in_folders = Names::of(&folders);
        fields.retain(|field| in_folders.find(field.name()).is_none());
        fields.extend(folders.iter().map(|field| Field::clone(field)));

        let mut detected: Vec<_> = detected
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect();
        options.header = options.header.or((!has_header).then_some(false));
        options.rules = habits.settle(&options.rules);
        if options.rules.notation.as_ref().is_some_and(|it| it.changes_points() && !it.is_given) {
            detected.push(("decimal".to_owned(), ",".to_owned()));
        }
        let schema = Arc::new(Schema::new(fields));
        Some(Layout { options, schema, is_inferred: true, detected, doubts, header_guess })
    }
}
