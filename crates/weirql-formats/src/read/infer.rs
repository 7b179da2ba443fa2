//! Inferring a source's columns from the start of its input.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use encoding_rs::{Encoding, UTF_8};
use weirql_types::{Error, Result};

use super::names::Names;
use super::rules::TimeFormat;
use super::shape::Members;
use super::{Format, Layout, OpenFile, ReadOptions, csv, json, lines, parquet, unpack};

/// Gathers the columns of some of a source's inputs.
pub struct Inference {
    options: ReadOptions,
    members: Members,
    stored: Vec<Field>,
    has_header: bool,
    /// Options with the value that fits all the input, or `None` where it differs.
    detected: Vec<(&'static str, Option<String>)>,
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
        Ok(Self {
            options,
            members: Members::default(),
            stored: Vec::new(),
            has_header: false,
            detected: Vec::new(),
        })
    }

    /// Looks at the `text` that `input` starts with, which may stop mid-row unless it `is_all`.
    pub fn add_text(&mut self, input: &str, text: &[u8], is_all: bool) -> Result<()> {
        let mut text = unpack::without_mark(text);
        for _ in 0..self.options.skip_rows.min(text.len() as u64) {
            text = &text[lines::line_from(text, 0).1..];
        }
        if self.options.format == Format::Json {
            json::observe(text, &self.options.rules, &mut self.members);
        } else {
            let text = if is_all { text } else { &text[..lines::whole_lines(text)] };
            for (key, value) in csv::observe(input, text, &self.options, &mut self.members)? {
                self.has_header |= key == "header" && value.as_deref() == Some("true");
                self.note(key, value);
            }
        }
        Ok(())
    }

    /// Notes the encoding that an input turned out to have.
    pub fn add_encoding(&mut self, encoding: &'static Encoding) {
        self.note("encoding", (encoding != UTF_8).then(|| encoding.name().to_owned()));
    }

    fn note(&mut self, key: &'static str, value: Option<String>) {
        match self.detected.iter_mut().find(|(known, _)| *known == key) {
            Some((_, known)) if *known != value => *known = None,
            Some(_) => {}
            None => self.detected.push((key, value)),
        }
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
    pub fn finish(mut self) -> Option<Layout> {
        let fields = match self.options.format {
            Format::Text => vec![Field::new("value", DataType::Utf8, true)],
            Format::Parquet => self.stored,
            Format::Json | Format::Csv => self.members.into_fields(),
        };
        if !self.has_header {
            self.options.header = Some(false);
        }
        let schema = Arc::new(Schema::new(fields));
        let detected = self.detected.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let layout = Layout {
            options: self.options,
            schema,
            is_inferred: true,
            detected: detected.collect(),
        };
        (!layout.schema.fields().is_empty()).then_some(layout)
    }
}
