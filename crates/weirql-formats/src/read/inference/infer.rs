//! Inferring a source's columns from its input.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::BuildHasher;
use std::iter;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use foldhash::quality::FixedState;
use weirql_types::{Error, Result};

use super::evidence::FormatEvidence;
use super::field_profiles::FieldProfiles;
use super::null_columns;
use super::parallel::{self, Pass, TextInput};
use crate::read::blocks::BlockFile;
use crate::read::schema::name_index::NameIndex;
use crate::read::schema::partition_folders::{self, Folder};
use crate::read::typed::{CommonSchema, StoredColumn};
use crate::read::values::field;
use crate::read::values::rules::{ParseRules, TimeFormat};
use crate::read::{Format, Layout, OpenFile, ReadOptions, parquet};

/// Gathers the columns of a source's inputs.
pub struct Inference {
    options: ReadOptions,
    observed_columns: ObservedColumns,
    dialects: Dialects,
    stored: CommonSchema,
    folders: FieldProfiles,
    /// Whether the text that was observed is all there will ever be.
    is_final: bool,
}

/// The columns that have been observed in some text.
#[derive(Default)]
pub(crate) struct ObservedColumns {
    pub(crate) members: FieldProfiles,
}

/// The dialects and headers that have been detected in CSV inputs.
#[derive(Default)]
pub(crate) struct Dialects {
    /// Whether any has more than a header.
    pub(crate) has_rows: bool,
    has_header: bool,
    pub(crate) separators: HashSet<Vec<u8>>,
    /// The hashes of the column names of the inputs whose first row is clearly a header, or a row.
    certain: HashSet<u64>,
    /// That hash for each of the other inputs, with a warning.
    guesses: Vec<(u64, String)>,
    /// Options with the value that fits all the input, or `None` where it differs.
    detected: Vec<(&'static str, Option<String>)>,
}

impl ObservedColumns {
    /// Adds what has been observed in later text.
    pub(crate) fn merge(&mut self, later: Self) {
        match self.members.len() {
            0 => *self = later,
            _ => self.members.merge(later.members),
        }
    }

    /// Observes `values`, which hold a field for each of `names`, row after row.
    pub(crate) fn add_fields(
        &mut self,
        names: &[String],
        values: &[Cow<[u8]>],
        rules: &ParseRules,
    ) {
        self.members.start_object();
        for (index, name) in names.iter().enumerate() {
            let profile = self.members.member(name);
            values.chunks(names.len()).for_each(|row| field::observe(&row[index], rules, profile));
        }
    }
}

impl Dialects {
    pub(crate) fn add_first_row(
        &mut self,
        names: &[String],
        ambiguity: Option<String>,
        is_header: bool,
    ) {
        self.has_header |= is_header;
        let hash = FixedState::default().hash_one(names);
        match ambiguity {
            None => _ = self.certain.insert(hash),
            Some(_) if self.guesses.last().is_some_and(|last| last.0 == hash) => {}
            Some(warning) => self.guesses.push((hash, warning)),
        }
    }

    /// Whether the inputs have different separators, and so were written under different conventions.
    fn are_mixed(&self) -> bool {
        self.separators.len() > 1
    }

    pub(crate) fn note(&mut self, key: &'static str, value: Option<String>) {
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
        let mut observed_columns = ObservedColumns::default();
        if let Some(pattern) = &options.pattern {
            pattern.observe(b"", None, &options.rules, &mut observed_columns);
        }
        let (dialects, stored, folders) = Default::default();
        Ok(Self { options, observed_columns, dialects, stored, folders, is_final: false })
    }

    /// Looks at the `text` that the only `input` starts with, which may stop mid-row unless it
    /// `is_all`.
    pub fn add_text(&mut self, input: &str, text: &[u8], is_all: bool) -> Result<()> {
        let inputs = || {
            iter::once(Ok(TextInput {
                name: input.into(),
                reader: Box::new(text),
                is_complete: is_all,
            }))
        };
        self.add_texts(inputs, u64::MAX)
    }

    /// Looks at every value in the first `limit` bytes of all the `inputs`, on all cores.
    ///
    /// An input that cannot be read is ignored, and is an error only if no other has a column.
    pub fn add_texts<'a, I>(&mut self, inputs: impl Fn() -> I, limit: u64) -> Result<()>
    where
        I: Iterator<Item = Result<TextInput<'a>>> + Send,
    {
        let mut pass = parallel::observe(&self.options, inputs(), limit)?;
        let evidence = pass.observed_columns.members.evidence();
        // An unambiguous value late in the input resolves the ambiguous ones before it, in a second
        // pass.
        if pass.first_evidence.iter().any(|first| first.are_extended_by(evidence))
            && !pass.observed_columns.members.ambiguities().is_empty()
            && !pass.dialects.are_mixed()
        {
            let rules = evidence.apply_to(&self.options.rules);
            pass =
                parallel::observe(&ReadOptions { rules, ..self.options.clone() }, inputs(), limit)?;
        }
        let Pass { observed_columns, dialects, failure, .. } = pass;
        self.observed_columns.merge(observed_columns);
        self.dialects = dialects;
        failure.filter(|_| self.observed_columns.members.len() == 0).map_or(Ok(()), Err)
    }

    /// Declares that no row will be added to the input.
    pub fn end_input(&mut self) {
        self.is_final = true;
    }

    /// Looks at the folders that a file lies in.
    pub fn add_folders(&mut self, path: &[Folder]) {
        partition_folders::observe(path, self.options.rules.zone, &mut self.folders);
    }

    /// Looks at a file of a typed format. A column gets the type that holds its values in all files.
    pub fn add_typed(&mut self, file: &OpenFile) -> Result<()> {
        let column =
            |it: &FieldRef| StoredColumn { field: Field::clone(it), has_long_numbers: false };
        self.stored.add(match self.options.format {
            Format::Parquet => parquet::columns(file)?,
            format => BlockFile::open(format, file)??.schema.fields().iter().map(column).collect(),
        });
        Ok(())
    }

    /// The columns, or `None` if the input has none.
    pub fn finish(self) -> Option<Layout> {
        let Self {
            mut options,
            observed_columns: ObservedColumns { members },
            dialects,
            stored,
            folders,
            is_final,
        } = self;
        let evidence =
            if dialects.are_mixed() { FormatEvidence::default() } else { members.evidence() };
        let Dialects { has_rows, has_header, certain, guesses, detected, .. } = dialects;
        // One input that clearly has a header confirms it for the others that start alike.
        let unconfirmed = guesses.into_iter().find(|it| !(has_header && certain.contains(&it.0)));
        let header_guess = unconfirmed.map(|(_, warning)| warning);
        let ambiguities = [members.ambiguities(), members.mixtures()].concat();
        let mut found = None;
        let mut fields = match options.format {
            _ if options.is_whole_lines() => vec![Field::new("value", DataType::Utf8, true)],
            Format::Parquet | Format::Typed(_) => stored.into_fields(),
            // As with NULL, any expression takes these, so a query gives what it would for no rows.
            Format::Csv if is_final && !has_rows => {
                members.iter().map(|(name, _)| Field::new(name, DataType::Null, true)).collect()
            }
            _ => {
                let as_found = members.into_fields();
                let fields = null_columns::fields_as_text(&as_found);
                found = (as_found != fields).then(|| Arc::new(Schema::new(as_found)));
                fields
            }
        };
        if fields.is_empty() {
            return None;
        }
        let folders = null_columns::fields_as_text(&folders.into_fields()).into();
        let in_folders = NameIndex::of(&folders);
        fields.retain(|field| in_folders.find(field.name()).is_none());
        fields.extend(folders.iter().map(|field| Field::clone(field)));

        let mut detected: Vec<_> = detected
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect();
        options.header = options.header.or((!has_header).then_some(false));
        options.rules = evidence.apply_to(&options.rules);
        if options
            .rules
            .number_format
            .as_ref()
            .is_some_and(|it| it.has_decimal_comma() && !it.is_explicit)
        {
            detected.push(("decimal".to_owned(), ",".to_owned()));
        }
        let schema = Arc::new(Schema::new(fields));
        options.rules.is_inferred = options.format.is_text();
        let (is_inferred, quoted_path) = (true, None);
        Some(Layout {
            options,
            schema,
            is_inferred,
            found,
            detected,
            ambiguities,
            header_guess,
            quoted_path,
        })
    }
}
