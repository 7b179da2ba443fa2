//! The sink of `COPY`: one file, which appears when the input has ended.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weirql_checkpoint::{ReadOnly, Storage};
use weirql_formats::write::{FileFormat, FileWriter, renamed};
use weirql_types::{Error, QueryContext, Result};

use super::background::BackgroundWriter;
use super::committable::{self, failure};
use super::staging::StagedFile;
use super::{BatchInfo, ResumeContext, Sink, SinkFactory, SinkSpec, WriteMode, new_owner};
use crate::store;

#[derive(Clone, Debug)]
struct SingleFile {
    path: PathBuf,
    endpoint: Option<String>,
    format: FileFormat,
    description: String,
}

/// Checks a `COPY` to the option `path`, and changes no file. The name gives the format.
pub fn define_copy(spec: &SinkSpec) -> Result<Arc<dyn SinkFactory>> {
    let (options, name) = (&spec.options, spec.options.get("path").unwrap_or_default());
    let path = store::locate(name, &spec.base_dir);
    let endpoint = store::endpoint(options, name)?.map(str::to_owned);
    store::storage_at(&path, endpoint.as_deref(), &QueryContext::default())?;
    let found = fs::metadata(&path).ok().filter(|_| !store::is_remote(&path));
    if name.is_empty() || name.ends_with('/') || found.as_ref().is_some_and(|it| it.is_dir()) {
        return Err(Error::query(format!("COPY writes one file, and '{name}' is a folder"))
            .with_help("name a file in it, or use CREATE SINK and INSERT OVERWRITE"));
    }
    if name == "-" || path.starts_with("/dev/fd") || is_stream(&path, found) {
        return Err(Error::query(format!(
            "COPY replaces a file, and '{name}' is a pipe or device"
        ))
        .with_help("run the query without COPY, and choose its output with --format"));
    }
    let format = FileFormat::of_file(name, options, super::FILE_OPTIONS, spec.zone)?;
    let description = format!("one {} file", format.extension());
    Ok(Arc::new(SingleFile { path, endpoint, format, description }))
}

/// `/dev/stdout` may lead to a file, which its writer has open.
fn is_stream(path: &Path, found: Option<fs::Metadata>) -> bool {
    ["/dev/stdout", "/dev/stderr"].iter().any(|it| path == Path::new(it))
        || found.is_some_and(|found| !found.is_file())
}

impl SingleFile {
    fn storage(&self, context: &QueryContext) -> Result<Arc<dyn Storage>> {
        store::storage_at(&self.path, self.endpoint.as_deref(), context)
    }
}

impl SinkFactory for SingleFile {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn path(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        self.format.check(schema)
    }

    fn check_start(&self, _: WriteMode, _: Option<&ResumeContext>) -> Result<()> {
        create_folder(&ReadOnly(self.storage(&QueryContext::default())?), &self.path)
    }

    fn open(
        &self,
        schema: SchemaRef,
        mode: WriteMode,
        context: &QueryContext,
    ) -> Result<Box<dyn Sink>> {
        let (storage, is_remote) = (self.storage(context)?, store::is_remote(&self.path));
        // A link stays, and the file that it leads to is replaced.
        let resolved = fs::canonicalize(&self.path).ok().filter(|_| !is_remote);
        let target = resolved.unwrap_or_else(|| self.path.clone());
        create_folder(&*storage, &target)?;
        // An object appears only once it is synced, so it needs no other name until then.
        let hidden = (!is_remote).then(|| target.with_file_name(format!(".{}.tmp", new_owner())));
        Ok(Box::new(SingleFileSink {
            open: None,
            schema: self.format.naming().unique(&schema),
            definition: self.clone(),
            storage,
            target,
            hidden,
            is_complete: mode.is_complete,
            has_ended: false,
            context: context.clone(),
        }))
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn create_folder(storage: &dyn Storage, file: &Path) -> Result<()> {
    let folder = folder_of(file);
    if !store::is_remote(file) && folder.is_dir() {
        return Ok(());
    }
    storage.create_folders(folder).map_err(failure("create", file))
}

struct SingleFileSink {
    open: Option<(Box<dyn FileWriter>, StagedFile)>,
    schema: SchemaRef,
    definition: SingleFile,
    storage: Arc<dyn Storage>,
    target: PathBuf,
    /// The name of a local file until it is whole.
    hidden: Option<PathBuf>,
    is_complete: bool,
    has_ended: bool,
    context: QueryContext,
}

impl SingleFileSink {
    /// The file that is being written, which is started if there is none.
    fn take_file(&mut self) -> Result<(Box<dyn FileWriter>, StagedFile)> {
        if let Some(open) = self.open.take() {
            return Ok(open);
        }
        let SingleFile { format, path, .. } = &self.definition;
        let file = self.storage.create(self.hidden.as_ref().unwrap_or(&self.target));
        let file = StagedFile::new(file.map_err(failure("create", path))?);
        if let Some(hidden) = &self.hidden
            && let Ok(old) = fs::metadata(&self.target)
        {
            // A private file stays private. Some file systems have no permissions to set.
            _ = fs::set_permissions(hidden, old.permissions());
        }
        let writer = format.writer(Box::new(file.clone()), &self.schema)?;
        // An upload may wait out an outage, and a query that stops must not wait for its thread.
        let threads = if self.hidden.is_some() { self.context.parallelism() } else { 1 };
        Ok((BackgroundWriter::wrap(writer, threads, self.context.buffer_bytes()), file))
    }
}

impl Sink for SingleFileSink {
    fn begin(&mut self, _: &BatchInfo) -> Result<()> {
        self.open.take_if(|_| self.is_complete);
        self.open = Some(self.take_file()?);
        Ok(())
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let (writer, _) = self.open.as_mut().expect("a micro-batch has begun");
        let written = writer.write(&renamed(rows, &self.schema)?);
        written.map_err(|error| error.context(self.definition.path.display()))
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn end_input(&mut self) {
        self.has_ended = true;
    }

    fn finish(&mut self) -> Result<()> {
        if !self.has_ended {
            return Err(super::stopped_early(&self.definition.path));
        }
        let (writer, file) = self.take_file()?;
        let path = &self.definition.path;
        writer.finish().map_err(|error| error.context(path.display()))?;
        file.sync().map_err(failure("write", path))?;
        let Some(hidden) = &self.hidden else { return Ok(()) };
        self.storage.rename(hidden, &self.target).map_err(failure("create", path))?;
        self.hidden = None;
        committable::sync(&*self.storage, folder_of(&self.target))
    }

    fn is_closed(&self) -> bool {
        false
    }
}

impl Drop for SingleFileSink {
    fn drop(&mut self) {
        self.open = None;
        self.hidden.iter().for_each(|hidden| _ = self.storage.remove(hidden));
    }
}
