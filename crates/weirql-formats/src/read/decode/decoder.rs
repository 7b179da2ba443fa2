//! What one query reads from a source: the options, the schema and the columns it uses.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{mem, slice};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weirql_types::{Error, Result, lock, nearest, type_name};

use super::column_builder::ColumnBuilder;
use super::excerpt::{list, shorten};
use super::fault::Fault;
use super::output::fixed_bytes;
use crate::read::inference::field_profiles::FieldProfiles;
use crate::read::inference::null_columns;
use crate::read::inference::observed_type::{ColumnProfile, ObservedType};
use crate::read::schema::declaration;
use crate::read::schema::layout::check_text_columns;
use crate::read::schema::name_index::NameIndex;
use crate::read::schema::partition_folders::{self, Folder};
use crate::read::{Format, Layout, ReadOptions, ScanFilter};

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

/// How one query reads a source, beyond the source's own options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadContext {
    /// Whether a column that a file lacks is an error. Otherwise it is null and draws a warning,
    /// since columns come and go over the life of a directory.
    pub has_one_input: bool,
    /// Whether reports hold every row that is rejected.
    pub keeps_rejects: bool,
    /// Whether the input is a log, which will be rotated.
    pub is_followed: bool,
    /// Whether other processes decode the splits, so that only their boundaries are read here.
    pub decodes_on_workers: bool,
    /// Whether the input is a pipe or a socket, and so no file.
    pub is_pipe: bool,
    /// The memory limit, if it is known.
    pub memory_limit: Option<u64>,
}

/// Decodes some of a source's columns. All the splits of one query share it.
#[derive(Debug)]
pub struct Decoder {
    pub(crate) layout: Layout,
    pub(crate) scan: Vec<ScanColumn>,
    pub(crate) output: SchemaRef,
    /// The names of all the source's columns, used or not.
    pub(crate) names: NameIndex,
    /// For each of the source's columns, its place in the output.
    pub(crate) targets: Vec<Option<usize>>,
    /// The bytes that a row of the output takes, even if it has only nulls.
    pub(crate) fixed_bytes: usize,
    /// For each output column, its type as inference found it, if that saw only nulls somewhere.
    found: Vec<Option<DataType>>,
    pub(crate) read_context: ReadContext,
    /// Set once a row has had to be located. From then on, each row's record is kept as it is
    /// decoded.
    pub(crate) keeps_records: AtomicBool,
    /// The schema that the query receives: `output`, with the values of partition folders inserted.
    pub(crate) full_output: SchemaRef,
    /// The place of each such value, in order, and the value as one row.
    constants: Vec<(usize, ArrayRef)>,
    /// The keys of the folders, which overrule columns of the same name in a file.
    folder_keys: NameIndex,
    /// The source's columns, with those that folders fill.
    all_columns: SchemaRef,
    warnings: Arc<Mutex<Warnings>>,
}

#[derive(Debug, Default)]
struct Warnings {
    topics: HashSet<String>,
    waiting: Vec<String>,
    has_checked_keys: bool,
}

impl Decoder {
    /// A decoder of the columns in `scan`, in that order.
    pub fn new(
        layout: Layout,
        scan: Vec<ScanColumn>,
        read_context: ReadContext,
    ) -> Result<Arc<Self>> {
        let decoder = Self::of(layout, scan, read_context)?;
        if let Some(guess) = &decoder.layout.header_guess {
            decoder.warn("header", || guess.clone());
        }
        for (name, warning) in &decoder.layout.ambiguities {
            if decoder.names.find_exact(name).is_some_and(|it| decoder.targets[it].is_some()) {
                decoder.warn(&format!("ambiguity {name}"), || warning.clone());
            }
        }
        Ok(Arc::new(decoder))
    }

    fn of(layout: Layout, scan: Vec<ScanColumn>, read_context: ReadContext) -> Result<Self> {
        let indices: Vec<_> = scan.iter().map(|column| column.index).collect();
        let output = Arc::new(layout.schema.project(&indices)?);
        let mut targets = vec![None; layout.schema.fields().len()];
        for (target, index) in indices.into_iter().enumerate() {
            if targets[index].replace(target).is_some() {
                return Err(Error::internal("a scan names a column twice"));
            }
        }
        let found = layout.found.iter().flat_map(|schema| schema.fields().iter());
        let found: HashMap<_, _> = found.map(|it| (it.name(), it.data_type())).collect();
        let found = output.fields().iter().map(|it| found.get(it.name()).copied().cloned());
        let found = found.collect();
        Ok(Self {
            found,
            fixed_bytes: fixed_bytes(output.fields()),
            names: NameIndex::of(layout.schema.fields()),
            full_output: output.clone(),
            constants: Vec::new(),
            folder_keys: NameIndex::default(),
            all_columns: layout.schema.clone(),
            warnings: Arc::default(),
            keeps_records: AtomicBool::new(false),
            layout,
            scan,
            output,
            targets,
            read_context,
        })
    }

    /// The decoder for a file in `folders`, whose values fill the columns that they name.
    pub fn within(self: &Arc<Self>, folders: &[Folder]) -> Result<Arc<Self>> {
        let fields = self.layout.schema.fields();
        // A line has nothing for a column that was inferred from the folders of other files.
        let is_from_folders = |name: &&String| match &self.options().pattern {
            _ if !self.layout.is_inferred || self.format() != Format::Text => false,
            Some(pattern) => !pattern.has_group(name),
            None => *name != "value",
        };
        let is_absent =
            |name: &&String| !folders.iter().any(|it| it.key.eq_ignore_ascii_case(name));
        let absent =
            fields.iter().map(|field| field.name()).filter(is_from_folders).filter(is_absent);
        let absent = absent.map(|key| Folder { key: key.clone(), value: None });
        let folders = Vec::from_iter(folders.iter().cloned().chain(absent));
        let folder_keys = NameIndex::new(folders.iter().map(|folder| folder.key.as_str()));
        let folder_of =
            |index: usize| folder_keys.find(fields[index].name()).map(|at| &folders[at]);
        let stored: Vec<_> =
            (0..fields.len()).filter(|index| folder_of(*index).is_none()).collect();
        let schema = Arc::new(self.layout.schema.project(&stored)?);
        check_text_columns(self.options(), &schema)?;
        if stored.len() == fields.len() {
            return Ok(self.clone());
        }
        let (mut scan, mut constants) = (Vec::new(), Vec::new());
        for (place, column) in self.scan.iter().enumerate() {
            match folder_of(column.index) {
                Some(folder) => {
                    let field = &fields[column.index];
                    self.check_folder(folder, field)?;
                    constants.push((place, folder.value_for(field, self.options().rules.zone)?));
                }
                None => scan.push(ScanColumn {
                    index: stored.partition_point(|it| *it < column.index),
                    ..*column
                }),
            }
        }
        let inner = Self::of(Layout { schema, ..self.layout.clone() }, scan, self.read_context)?;
        let (full_output, warnings) = (self.full_output.clone(), self.warnings.clone());
        let all_columns = self.all_columns.clone();
        Ok(Arc::new(Self { full_output, constants, folder_keys, all_columns, warnings, ..inner }))
    }

    /// A decoder of other columns of the same file. It has warnings of its own, and its batches lack
    /// the values of folders.
    pub(crate) fn with_scan(&self, scan: Vec<ScanColumn>) -> Result<Self> {
        let inner = Self::of(self.layout.clone(), scan, self.read_context)?;
        Ok(Self { all_columns: self.all_columns.clone(), ..inner })
    }

    /// Whether it has raised every warning that `other` has, or can raise no more.
    pub(crate) fn has_all_warnings_of(&self, other: &Self) -> bool {
        let topics = other.lock().topics.clone();
        let own = self.lock();
        own.topics.len() >= MAX_WARNINGS || topics.is_subset(&own.topics)
    }

    /// Whether a file in `folders`, or in folders within them, may have a row that passes `filter`.
    /// A value that does not fit its column prunes nothing, so that it is reported.
    pub fn may_match_in(&self, folders: &[Folder], filter: &ScanFilter) -> bool {
        let value = |field: &Field| {
            // A key in another case could be overruled by a folder further down.
            let folder = folders.iter().find(|folder| folder.key == *field.name())?;
            let zone = self.options().rules.zone;
            Some(self.check_folder(folder, field).and_then(|()| folder.value_for(field, zone)))
        };
        let values = self.output.fields().iter().map(|field| value(field).transpose());
        values.collect::<Result<Vec<_>>>().ok().is_none_or(|it| filter.may_match_constants(&it))
    }

    /// Whether `filter` reads the column that `folder` fills.
    pub fn is_filtered_by(&self, folder: &Folder, filter: &ScanFilter) -> bool {
        self.output.index_of(&folder.key).is_ok_and(|column| filter.reads(column))
    }

    /// The place in `output` of a `column` that the query receives, unless a folder fills it.
    pub(crate) fn stored_place(&self, column: usize) -> Option<usize> {
        let found = self.constants.binary_search_by_key(&column, |(place, _)| *place);
        found.err().map(|constants_before| column - constants_before)
    }

    /// For each column that the query receives, its value as one row, if a folder gives it or the
    /// file lacks it. `is_missing` tells the latter by the place in `output`.
    pub(crate) fn constants(&self, is_missing: impl Fn(usize) -> bool) -> Vec<Option<ArrayRef>> {
        let null = |(place, field): (usize, &Arc<Field>)| {
            is_missing(place).then(|| new_null_array(field.data_type(), 1))
        };
        let mut all: Vec<_> = self.output.fields().iter().enumerate().map(null).collect();
        self.constants.iter().for_each(|(place, value)| all.insert(*place, Some(value.clone())));
        all
    }

    /// An empty column for each of the output's.
    pub(crate) fn new_columns(&self) -> Result<Vec<ColumnBuilder>> {
        let fields = self.output.fields().iter().zip(&self.found);
        fields.map(|(field, found)| null_columns::column(field, found.as_ref())).collect()
    }

    /// Refuses a folder whose value inference would not have given the type of its column.
    fn check_folder(&self, folder: &Folder, field: &Field) -> Result<()> {
        if !self.layout.is_inferred {
            return Ok(());
        }
        let mut seen = FieldProfiles::default();
        partition_folders::observe(slice::from_ref(folder), self.options().rules.zone, &mut seen);
        let (name, observed) = (field.name(), seen.into_values().observed);
        if observed.fits(field.data_type()) {
            return Ok(());
        }
        let mut wider = ObservedType::of_type(field.data_type());
        wider.widen(observed);
        let kind = type_name(field.data_type());
        let value = shorten(folder.value.as_deref().unwrap_or_default().as_bytes());
        Err(Error::data(format!(
            "its folder gives the column `{name}` the value '{value}', which does not fit the \
             inferred type {kind}"
        ))
        .with_help(self.declaration(name, &wider.into_type())))
    }

    /// Places a `fault` in the output column `target`.
    ///
    /// If the type was inferred, the help is a declaration in which `observe` has widened it.
    #[cold]
    pub(crate) fn fault_in(
        &self,
        target: usize,
        fault: Fault,
        observe: impl FnOnce(&mut ColumnProfile),
    ) -> Fault {
        let field = self.output.field(target);
        let fault = fault.within(field.name());
        if !self.layout.is_inferred || self.options().mode.is_some() {
            return fault;
        }
        let found = self.found[target].as_ref().unwrap_or(field.data_type());
        let mut profile = ColumnProfile::from(ObservedType::of_type(found));
        observe(&mut profile);
        // An ambiguity is resolved by an option, which the fault already names.
        let needs_option = profile.observed.warning("").is_some();
        match null_columns::as_text(&profile.observed.into_type()) {
            wider if needs_option || wider == *field.data_type() => fault,
            wider => fault.with_help(self.declaration(field.name(), &wider)),
        }
    }

    pub(crate) fn declaration(&self, name: &str, wider: &DataType) -> String {
        declaration::help(&self.all_columns, name, wider, self.layout.quoted_path.as_deref())
    }

    /// Runs a `check` of declared columns, until one says that it had rows to go by.
    pub(crate) fn check_keys_once(&self, check: impl FnOnce() -> bool) {
        let is_due = !self.layout.is_inferred && !self.lock().has_checked_keys;
        if is_due && check() {
            self.lock().has_checked_keys = true;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Warnings> {
        lock(&self.warnings)
    }

    /// The warnings raised since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        mem::take(&mut self.lock().waiting)
    }

    /// The format that it decodes.
    pub fn format(&self) -> Format {
        self.layout.format()
    }

    pub(crate) fn options(&self) -> &ReadOptions {
        &self.layout.options
    }

    /// The most bytes that one page or block may need at once, which leaves room for the process.
    pub(crate) fn max_bytes_at_once(&self) -> u64 {
        self.read_context.memory_limit.map_or(u64::MAX, |limit| limit / 4 * 3)
    }

    /// Raises a warning, unless there has been one on this topic.
    pub(crate) fn warn(&self, topic: &str, message: impl FnOnce() -> String) {
        let mut warnings = self.lock();
        if warnings.topics.len() < MAX_WARNINGS && warnings.topics.insert(topic.to_owned()) {
            warnings.waiting.push(message());
        }
    }

    /// For each of the source's columns, its position among the `stored` columns of the file `input`.
    pub(crate) fn find_columns(&self, input: &str, stored: &[&str]) -> Result<Vec<Option<usize>>> {
        let names = NameIndex::new(stored.iter().map(|name| name.trim()));
        let find = |field: &Field| names.find(field.name().trim());
        let shares_none = self.layout.schema.fields().iter().all(|field| find(field).is_none());
        for (field, target) in self.layout.schema.fields().iter().zip(&self.targets) {
            let name = field.name();
            if !(target.is_some() || shares_none) || find(field).is_some() {
                continue;
            }
            let fault = format!("{input} has no column `{}`", shorten(name.as_bytes()));
            let spare = || stored.iter().copied().filter(|name| self.names.find(name).is_none());
            let help = || match nearest(name, spare()) {
                Some(near) => format!("did you mean `{}`?", shorten(near.as_bytes())),
                None => format!("its columns are {}", list(stored)),
            };
            if self.read_context.has_one_input || shares_none {
                return Err(Error::data(fault).with_help(help()));
            }
            self.warn(&format!("missing {name}"), || {
                format!("{fault}, which is null wherever a file lacks it; {}", help())
            });
        }
        stored.iter().for_each(|name| self.warn_of_new_column(input, name));
        Ok(self.layout.schema.fields().iter().map(|field| find(field)).collect())
    }

    /// Warns if inference missed the column `name`, which `SELECT *` then lacks.
    pub(crate) fn warn_of_new_column(&self, input: &str, name: &str) {
        let is_all = self.scan.len() == self.targets.len();
        if self.layout.is_inferred
            && is_all
            && self.names.find(name).or_else(|| self.folder_keys.find(name)).is_none()
        {
            self.warn_of_new(input, "column", name);
        }
    }

    /// Warns that inference missed a column, or a field within one.
    pub(crate) fn warn_of_new(&self, input: &str, kind: &str, name: &str) {
        let name = shorten(name.as_bytes());
        self.warn(&format!("new {name}"), || {
            format!(
                "{input} has a {kind} `{name}` that is not read, since it was not in the rows \
                 that the columns were inferred from; declare the columns to read it"
            )
        });
    }

    /// The output columns as a batch, whose schema shows the ones that are dictionaries.
    pub(crate) fn batch(&self, mut arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        for (place, value) in &self.constants {
            arrays.insert(*place, partition_folders::repeat(value, rows)?);
        }
        let pairs = || self.full_output.fields().iter().zip(&arrays);
        let schema = if pairs().all(|(field, array)| field.data_type() == array.data_type()) {
            self.full_output.clone()
        } else {
            let fields =
                pairs().map(|(f, array)| Field::new(f.name(), array.data_type().clone(), true));
            Arc::new(Schema::new(fields.collect::<Vec<_>>()))
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }
}
