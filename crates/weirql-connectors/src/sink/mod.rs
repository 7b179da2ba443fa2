//! Where results go: the console, a folder of files, one file, or nowhere.

mod background;
mod committable;
mod console;
mod files;
mod names;
pub(crate) mod noop;
mod partition;
mod rejects;
mod replacement;
mod resume_context;
mod single_file;
mod staging;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub use committable::publish_committable;
pub use console::{ConsoleFormat, console};
pub use names::new_owner;
pub use noop::discard;
pub use rejects::{Rejects, rejects};
pub use resume_context::ResumeContext;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use single_file::define_copy;
pub use staging::check_rejects;
pub use weirql_checkpoint::PrecommitFile;
use weirql_types::{Error, OptionSpec, Options, QueryContext, Result, Zone};

pub(crate) use self::files::{OPTIONS as FILE_OPTIONS, define as define_files};

/// The declaration of a sink.
pub struct SinkConnector {
    /// The word after `USING`.
    pub name: &'static str,
    /// Every option that it takes, with any format.
    pub options: fn() -> Vec<OptionSpec>,
    /// Who makes it.
    pub kind: SinkKind,
}

/// Who makes a sink.
#[derive(Clone, Copy)]
pub enum SinkKind {
    /// This function, which checks the options and touches no file or server.
    Factory(fn(&SinkSpec) -> Result<Arc<dyn SinkFactory>>),
    /// The front end, which prints the rows.
    Console,
    /// The engine, which keeps the rows as a table.
    Memory,
}

/// A sink as `CREATE SINK` declares it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SinkSpec {
    /// The name after `USING`, in lower case.
    pub format: String,
    /// Its `OPTIONS`.
    pub options: Options,
    /// The columns of `PARTITIONED BY`.
    pub partitioned_by: Vec<String>,
    /// The folder that a relative `path` starts from.
    pub base_dir: PathBuf,
    /// The SQL time zone, in which timestamps are written as text.
    pub zone: Zone,
}

/// How a run's output relates to what its sink has already.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteMode {
    /// Each micro-batch is the whole result, and replaces the one before.
    pub is_complete: bool,
    /// The output replaces what earlier runs have appended, too.
    pub overwrites: bool,
    /// What earlier runs have written is replaced at [`Sink::end_input`], not by the first batch.
    pub replaces_at_end: bool,
    /// Whether [`Sink::resume`] will be called.
    pub has_checkpoint: bool,
}

/// A declared sink, whose options have been checked.
pub trait SinkFactory: Send + Sync + Debug {
    /// A few words for `EXPLAIN`.
    fn describe(&self) -> String;

    /// The folder that it writes files in, or its one file. It may not exist yet.
    fn path(&self) -> Option<PathBuf> {
        None
    }

    /// Refuses columns that the sink cannot take. It touches no file.
    fn check(&self, schema: &SchemaRef) -> Result<()>;

    /// Whether it can delete what earlier runs have written, as [`WriteMode::overwrites`] asks.
    fn can_overwrite(&self) -> bool {
        self.path().is_some()
    }

    /// Refuses what [`Self::open`] and [`Sink::resume`] would refuse, and changes nothing.
    /// The storage of `from` must discard changes.
    fn check_start(&self, _mode: WriteMode, _from: Option<&ResumeContext>) -> Result<()> {
        self.check_reachable()
    }

    /// Starts a run of the query of `context`.
    fn open(
        &self,
        schema: SchemaRef,
        mode: WriteMode,
        context: &QueryContext,
    ) -> Result<Box<dyn Sink>>;

    /// Whether several processes may write rows with these columns in parallel, with the
    /// [`Sink::writer_config`] of a run. Their rows then come in no order.
    fn supports_parallel_writers(&self, _schema: &SchemaRef) -> bool {
        false
    }

    /// Fails unless the server that it writes to, if any, is reachable from this process.
    fn check_reachable(&self) -> Result<()> {
        Ok(())
    }

    /// Opens a parallel writer, which writes some of a run's rows in another process, with that
    /// run's `writer_config`. Each `writer_id` is used only once. After each commit, the run passes
    /// the writer's committable to [`Sink::add_committable`].
    fn open_parallel_writer(
        &self,
        schema: SchemaRef,
        _writer_config: &Value,
        _writer_id: &str,
        context: &QueryContext,
    ) -> Result<Box<dyn Sink>> {
        self.open(schema, WriteMode::default(), context)
    }
}

/// The micro-batch that rows belong to.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BatchInfo {
    /// Its number, from 0.
    pub id: u64,
    /// The watermark in force during it, in microseconds.
    pub watermark: Option<i64>,
}

/// Takes each micro-batch as a `begin`, any number of `write`s, and a `commit`.
///
/// No row of a micro-batch is visible in a file until it is committed.
pub trait Sink: Send {
    /// Starts a micro-batch, and forgets one that was begun and not committed.
    fn begin(&mut self, batch: &BatchInfo) -> Result<()>;

    /// Adds rows to the micro-batch. An error in writing them may come from a later call.
    fn write(&mut self, rows: &RecordBatch) -> Result<()>;

    /// Makes the micro-batch visible. A resumed sink that commits in two phases only makes it
    /// durable here, and makes it visible at [`Self::publish`].
    fn commit(&mut self) -> Result<()>;

    /// Called before the first batch if the query has a checkpoint. Publishes what the last
    /// committable names if that is still hidden, and deletes what an unfinished batch left.
    fn resume(&mut self, from: &ResumeContext) -> Result<()> {
        // The sink may have been one of files in the run before.
        from.committable.iter().try_for_each(|committable| publish_committable(from, committable))
    }

    /// The warnings raised since the last call. It is asked when its query starts and ends.
    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// What the checkpoint must store of the batch just committed, so that [`Self::resume`] can
    /// finish publishing it. Null means that there is nothing.
    ///
    /// If it has one while a batch is running, batches may run before their intents are durable, and
    /// be published before their commits are. So a sink whose output does not all go through
    /// [`ResumeContext::storage`] may have one only between [`Self::commit`] and [`Self::publish`].
    fn committable(&self) -> Value {
        Value::Null
    }

    /// The configuration of its parallel writers, if it supports them. Called after
    /// [`Self::resume`].
    fn writer_config(&self) -> Option<Value> {
        None
    }

    /// Adds to the micro-batch what a parallel writer has committed.
    fn add_committable(&mut self, _committable: &Value) -> Result<()> {
        Ok(())
    }

    /// Called once the checkpoint has committed the batch.
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called before [`Self::finish`] if the run has done all its work and was not stopped.
    fn end_input(&mut self) {}

    /// Ends a run that has not failed.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the reader has gone, as from a closed pipe. That is no error; later calls do nothing.
    fn is_closed(&self) -> bool;
}

/// The error of a run that has only a part of the output which was to replace that at `path`.
fn stopped_early(path: &Path) -> Error {
    let path = path.display();
    Error::data(format!("the query was stopped before its input ended, so {path} stays as it was"))
        .with_help("let it run to the end of its input")
}

#[cfg(test)]
mod tests;
