//! What one query reads from a source: the options, the schema and the columns it uses.

use std::collections::HashSet;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weirql_types::{Error, Result, nearest, type_name};

use super::column::Column;
use super::names::Names;
use super::report::shorten;
use super::{Format, ReadOptions};

/// Input of any shape can draw a new warning from every file, so there is a last one.
const MAX_WARNINGS: usize = 20;

/// A column that a query uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScanColumn {
    /// Its position in the source's schema.
    pub index: usize,
    /// Whether this `STRING` column may come as `Dictionary(Int32, Utf8)` where that is cheaper.
    pub dictionary: bool,
}

/// The circumstances of one query's reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Whether a column that a file lacks is an error. Otherwise it is null and draws a warning,
    /// since columns come and go over the life of a directory.
    pub has_one_input: bool,
    /// Whether reports hold every row that is set aside.
    pub keeps_rejects: bool,
}

/// A source's columns and how to read them.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) options: ReadOptions,
    pub(super) schema: SchemaRef,
    pub(super) is_inferred: bool,
    pub(super) detected: Vec<(&'static str, String)>,
}

impl Layout {
    /// Checks that the format can fill the declared columns.
    pub fn declared(options: ReadOptions, schema: SchemaRef) -> Result<Self> {
        let types: Vec<_> = schema.fields().iter().map(|field| field.data_type()).collect();
        if options.format == Format::Text && types != [&DataType::Utf8] {
            return Err(Error::query("the text source has one column, of type STRING")
                .with_help("leave the columns out, and take `value` apart in the query"));
        }
        for field in schema.fields().iter().filter(|_| options.format != Format::Parquet) {
            let context = format!("column `{}`", field.name());
            Column::new(field.data_type()).map_err(|error| error.context(&context))?;
            if options.format == Format::Csv && field.data_type().is_nested() {
                let name = type_name(field.data_type());
                return Err(Error::query(format!("{context}: CSV cannot hold {name}"))
                    .with_help("declare the column as STRING, and take it apart in the query"));
            }
        }
        Ok(Self { options, schema, is_inferred: false, detected: Vec::new() })
    }

    /// The columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The options that were not given, and that all the input seen by inference agrees on.
    pub fn detected(&self) -> &[(&'static str, String)] {
        &self.detected
    }

    /// The format.
    pub fn format(&self) -> Format {
        self.options.format
    }
}

/// Decodes some of a source's columns. All the pieces of one query share it.
#[derive(Debug)]
pub struct Decoder {
    pub(super) layout: Layout,
    pub(super) scan: Vec<ScanColumn>,
    pub(super) output: SchemaRef,
    /// The names of all the source's columns, used or not.
    pub(super) names: Names,
    /// For each of the source's columns, its place in the output.
    pub(super) targets: Vec<Option<usize>>,
    pub(super) usage: Usage,
    warnings: Mutex<Warnings>,
}

#[derive(Debug, Default)]
struct Warnings {
    topics: HashSet<String>,
    waiting: Vec<String>,
}

impl Decoder {
    /// A decoder of the columns in `scan`, in that order.
    pub fn new(layout: Layout, scan: Vec<ScanColumn>, usage: Usage) -> Result<Arc<Self>> {
        let indices: Vec<_> = scan.iter().map(|column| column.index).collect();
        let output = Arc::new(layout.schema.project(&indices)?);
        let mut targets = vec![None; layout.schema.fields().len()];
        for (target, index) in indices.into_iter().enumerate() {
            if targets[index].replace(target).is_some() {
                return Err(Error::internal("a scan names a column twice"));
            }
        }
        let names = Names::of(layout.schema.fields());
        let warnings = Mutex::default();
        Ok(Arc::new(Self { layout, scan, output, names, targets, usage, warnings }))
    }

    /// The warnings raised since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        mem::take(&mut self.warnings.lock().unwrap_or_else(PoisonError::into_inner).waiting)
    }

    pub(super) fn options(&self) -> &ReadOptions {
        &self.layout.options
    }

    /// Raises a warning, unless there has been one on this topic.
    pub(super) fn warn(&self, topic: &str, message: impl FnOnce() -> String) {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if warnings.topics.len() < MAX_WARNINGS && warnings.topics.insert(topic.to_owned()) {
            warnings.waiting.push(message());
        }
    }

    /// For each output column, its position among the `stored` columns of the file `input`.
    pub(super) fn find_columns(&self, input: &str, stored: &[&str]) -> Result<Vec<Option<usize>>> {
        let names = Names::new(stored.iter().map(|name| name.trim()));
        let find = |field: &Field| names.find(field.name().trim());
        let shares_none = self.layout.schema.fields().iter().all(|field| find(field).is_none());
        for field in self.layout.schema.fields() {
            let name = field.name();
            let is_used = self.output.column_with_name(name).is_some();
            if find(field).is_some() || !(is_used || shares_none) {
                continue;
            }
            let fault = format!("{input} has no column `{name}`");
            let spare = stored.iter().copied().filter(|name| self.names.find(name).is_none());
            let help = match nearest(name, spare) {
                Some(near) => format!("did you mean `{}`?", shorten(near.as_bytes())),
                None => format!("its columns are {}", list(stored)),
            };
            if self.usage.has_one_input || shares_none {
                return Err(Error::data(fault).with_help(help));
            }
            self.warn(&format!("missing {name}"), || {
                format!("{fault}, which is null wherever a file lacks it; {help}")
            });
        }
        stored.iter().for_each(|name| self.notice_column(input, name));
        Ok(self.output.fields().iter().map(|field| find(field)).collect())
    }

    /// Warns if inference missed the column `name`, which `SELECT *` then lacks.
    pub(super) fn notice_column(&self, input: &str, name: &str) {
        let is_all = self.scan.len() == self.targets.len();
        if self.layout.is_inferred && is_all && self.names.find(name).is_none() {
            let name = shorten(name.as_bytes());
            self.warn(&format!("new {name}"), || {
                format!(
                    "{input} has a column `{name}` that is not read, since it was not in the \
                     rows that the columns were inferred from; declare the columns to read it"
                )
            });
        }
    }

    /// The output columns as a batch, whose schema shows the ones that are dictionaries.
    pub(super) fn batch(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let pairs = || self.output.fields().iter().zip(&arrays);
        let schema = if pairs().all(|(field, array)| field.data_type() == array.data_type()) {
            self.output.clone()
        } else {
            let fields =
                pairs().map(|(f, array)| Field::new(f.name(), array.data_type().clone(), true));
            Arc::new(Schema::new(fields.collect::<Vec<_>>()))
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }
}

/// The first of `names`, for a message.
pub(super) fn list(names: &[&str]) -> String {
    const SHOWN: usize = 30;
    let shown = names.iter().take(SHOWN).map(|name| format!("`{}`", shorten(name.as_bytes())));
    let more = (names.len() > SHOWN).then(|| "...".to_owned());
    shown.chain(more).collect::<Vec<_>>().join(", ")
}
