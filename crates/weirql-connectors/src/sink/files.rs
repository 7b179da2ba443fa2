//! The sink that writes a folder of files, in any format.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde_json::Value;
use weirql_formats::write::{FileFormat, FileWriter, renamed};
use weirql_types::{CHUNK_BYTES, Error, OptionSpec, QueryContext, Result, Zone};

use super::background::BackgroundWriter;
use super::partition::Partitions;
use super::staging::Staging;
use super::{BatchInfo, ResumeContext, Sink, SinkFactory, SinkSpec, WriteMode};
use crate::store;

/// Partitioned rows are written out once this many bytes of them wait, in memory and on disk.
const MAX_BUFFERED: usize = 64 << 20;

/// The options that do not depend on the format.
pub(crate) const OPTIONS: &[OptionSpec] = &[
    OptionSpec::text(
        "path",
        "a local folder, which is created if it is missing, or an [`s3://` address](s3.md#sinks). \
         A local folder with Spark's `_spark_metadata` is refused",
    )
    .required(),
    store::ENDPOINT,
];

pub(crate) fn define(spec: &SinkSpec) -> Result<Arc<dyn SinkFactory>> {
    let format = FileFormat::new(&spec.format, &spec.options, OPTIONS, spec.zone)?;
    let format = format.ok_or_else(|| Error::internal("a file sink's format has no writer"))?;
    Ok(Arc::new(FileSinkFactory::new(spec.clone(), format)?))
}

#[derive(Clone, Debug)]
pub(super) struct FileSinkFactory {
    path: PathBuf,
    endpoint: Option<String>,
    format: FileFormat,
    partitioned_by: Vec<String>,
    zone: Zone,
    description: String,
    pub(super) max_buffered: usize,
}

impl FileSinkFactory {
    pub(super) fn new(spec: SinkSpec, format: FileFormat) -> Result<Self> {
        let SinkSpec { format: name, options, partitioned_by, base_dir, zone } = spec;
        let path = options.parse("path", "a folder or an s3:// address", |path| {
            (!matches!(path, "" | "-")).then(|| path.to_owned())
        })?;
        let path = path.ok_or_else(|| {
            Error::query(format!("the {name} sink needs a folder"))
                .with_help("add OPTIONS (path 'results')")
        })?;
        let mut description = format!("{name} files in {path}");
        if !partitioned_by.is_empty() {
            description += &format!(", partitioned by {}", partitioned_by.join(", "));
        }
        let endpoint = store::endpoint(&options, &path)?.map(str::to_owned);
        let (path, max_buffered) = (store::locate(&path, &base_dir), MAX_BUFFERED);
        store::storage_at(&path, endpoint.as_deref(), &QueryContext::default())
            .map_err(|it| it.at(options.span("path")))?;
        Ok(Self { path, endpoint, format, partitioned_by, zone, description, max_buffered })
    }

    /// Checks the columns, and splits them into those of the folders and those of the files.
    fn partitions(&self, schema: &SchemaRef) -> Result<Partitions> {
        let schema = self.format.naming().unique(schema);
        let partitions = Partitions::new(&self.partitioned_by, &schema, self.zone)?;
        self.format.check(partitions.file_schema())?;
        Ok(partitions)
    }

    fn start(
        &self,
        schema: SchemaRef,
        mode: WriteMode,
        context: &QueryContext,
    ) -> Result<FileSink> {
        let partitions = self.partitions(&schema)?;
        let mut staging =
            Staging::new(&self.path, self.endpoint.clone(), self.format.extension(), context)?;
        staging.set_mode(mode)?;
        let file_schema = partitions.file_schema().clone();
        let (folder, context) = (self.clone(), context.clone());
        let output = Output { open: None, staging, folder, schema: file_schema, context };
        let schema = self.format.naming().unique(&schema);
        Ok(FileSink { schema, partitions, output, has_ended: false })
    }

    fn in_context(&self, error: Error) -> Error {
        error.context(self.path.display())
    }
}

impl SinkFactory for FileSinkFactory {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn path(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        if self.path.join(store::SPARK_LOG).is_dir() {
            return Err(Error::query(format!(
                "{} has a {} folder, so its readers would ignore the files that weirql adds",
                self.path.display(),
                store::SPARK_LOG
            ))
            .with_help("write to another folder, and read both with a glob or UNION ALL"));
        }
        self.partitions(schema).map(drop)
    }

    fn check_start(&self, mode: WriteMode, from: Option<&ResumeContext>) -> Result<()> {
        let (endpoint, extension) = (self.endpoint.clone(), self.format.extension());
        let mut staging = Staging::read_only(&self.path, endpoint, extension)?;
        staging.set_mode(mode)?;
        from.map_or(Ok(()), |from| staging.resume(from))
    }

    fn open(
        &self,
        schema: SchemaRef,
        mode: WriteMode,
        context: &QueryContext,
    ) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.start(schema, mode, context)?))
    }

    fn supports_parallel_writers(&self, _: &SchemaRef) -> bool {
        true
    }

    fn check_reachable(&self) -> Result<()> {
        store::check_reachable(&self.path, self.endpoint.as_deref())
    }

    fn open_parallel_writer(
        &self,
        schema: SchemaRef,
        writer_config: &Value,
        writer_id: &str,
        context: &QueryContext,
    ) -> Result<Box<dyn Sink>> {
        if !store::is_remote(&self.path) && !self.path.is_dir() {
            return Err(Error::io(
                format_args!("a worker cannot write to {}", self.path.display()),
                "it is missing there",
            )
            .with_help("give every worker the sink's folder under the same path, or use S3"));
        }
        let mut sink = self.start(schema, WriteMode::default(), context)?;
        sink.output.staging.become_parallel_writer(writer_config, writer_id)?;
        Ok(Box::new(sink))
    }
}

/// Writes one file at a time.
struct Output {
    /// It comes first so that it is closed before `staging` deletes it.
    open: Option<Box<dyn FileWriter>>,
    staging: Staging,
    folder: FileSinkFactory,
    schema: SchemaRef,
    context: QueryContext,
}

impl Output {
    /// Adds rows to the open file, or else to a new one in `subfolder`.
    fn write(&mut self, subfolder: &str, rows: &RecordBatch) -> Result<()> {
        let writer = match &mut self.open {
            Some(writer) => writer,
            none => {
                let file = Box::new(self.staging.create(subfolder)?);
                let writer = self.folder.format.writer(file, &self.schema)?;
                // An object is cut by its size, which must not depend on how far a thread has got.
                let is_remote = store::is_remote(&self.folder.path);
                let threads = if is_remote { 1 } else { self.context.parallelism() };
                none.insert(BackgroundWriter::wrap(writer, threads, self.context.buffer_bytes()))
            }
        };
        writer.write(rows).map_err(|error| self.folder.in_context(error))?;
        if self.staging.is_full() { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        self.open
            .take()
            .map_or(Ok(()), FileWriter::finish)
            .map_err(|error| self.folder.in_context(error))
    }
}

struct FileSink {
    schema: SchemaRef,
    partitions: Partitions,
    output: Output,
    has_ended: bool,
}

impl FileSink {
    fn write_buffered(&mut self) -> Result<()> {
        self.partitions.drain(|subfolder, batches| {
            for rows in batches {
                self.output.write(subfolder, &rows?)?;
            }
            self.output.close()
        })
    }
}

impl Sink for FileSink {
    fn begin(&mut self, batch: &BatchInfo) -> Result<()> {
        self.partitions.clear();
        self.output.open = None;
        self.output.staging.begin(batch.id);
        Ok(())
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let rows = renamed(rows, &self.schema)?;
        if !self.partitions.is_partitioned() {
            return self.output.write("", &rows);
        }
        self.partitions.push(&rows)?;
        if self.partitions.size() > self.output.folder.max_buffered {
            self.write_buffered()?;
        }
        // Half is left for the file that is being written under a small limit.
        let buffer_bytes = self.output.context.buffer_bytes();
        let max_bytes = if buffer_bytes < MAX_BUFFERED { buffer_bytes / 2 } else { buffer_bytes };
        if self.partitions.memory_size() > max_bytes.max(CHUNK_BYTES) {
            self.partitions.spill()?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.write_buffered()?;
        self.output.close()?;
        self.output.staging.commit()
    }

    fn resume(&mut self, from: &ResumeContext) -> Result<()> {
        self.output.staging.resume(from)
    }

    fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.output.staging.warnings)
    }

    fn committable(&self) -> Value {
        self.output.staging.committable()
    }

    fn writer_config(&self) -> Option<Value> {
        Some(self.output.staging.writer_config())
    }

    fn add_committable(&mut self, committable: &Value) -> Result<()> {
        self.output.staging.add_committable(committable)
    }

    fn publish(&mut self) -> Result<()> {
        self.output.staging.publish()
    }

    fn end_input(&mut self) {
        self.has_ended = true;
    }

    fn finish(&mut self) -> Result<()> {
        self.output.staging.finish(self.has_ended)
    }

    fn is_closed(&self) -> bool {
        false
    }
}
