//! How queries run.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use weirql_connectors::sink::ConsoleFormat;

/// How queries run and stop.
///
/// ```
/// let mut options = weirql::RunOptions::default();
/// options.output_mode = Some(weirql::OutputMode::Complete);
/// options.trigger = Some(std::time::Duration::from_secs(5));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// How much input to process.
    pub until: Until,
    /// Stop each query after this many micro-batches. Open windows stay open.
    pub max_batches: Option<u64>,
    /// Start one micro-batch per interval, rather than as soon as there is input.
    pub trigger: Option<Duration>,
    /// The threads that each query computes on. The default is one per core.
    pub threads: Option<NonZeroUsize>,
    /// The mode of a query that has no `EMIT` clause. By default it goes by the query's shape.
    pub output_mode: Option<OutputMode>,
    /// A directory in which to keep malformed, late and timeless rows, as `*.jsonl`.
    pub rejects: Option<PathBuf>,
    /// A directory to resume from and commit to. Each query has a folder in it, by its name.
    pub checkpoint: Option<PathBuf>,
    /// The most bytes of memory that the process's queries take; state beyond it spills to disk.
    /// The default is half of the machine's or container's memory.
    pub memory_limit: Option<u64>,
    /// What stands in for the disk, and the batches between two snapshots.
    #[cfg(test)]
    pub(crate) simulated: Option<(std::sync::Arc<dyn weirql_checkpoint::Storage>, u64)>,
}

/// What each micro-batch of a query gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputMode {
    /// Rows that will never change.
    Append,
    /// The current row of each group that got input.
    Update,
    /// The whole result.
    Complete,
    /// Rows with a last column `_diff`, 1 or -1. Summed up, they are the whole result.
    Changes,
}

impl OutputMode {
    pub(crate) fn in_sql(self) -> weirql_syntax::OutputMode {
        match self {
            Self::Append => weirql_syntax::OutputMode::Append,
            Self::Update => weirql_syntax::OutputMode::Update,
            Self::Complete => weirql_syntax::OutputMode::Complete,
            Self::Changes => weirql_syntax::OutputMode::Changes,
        }
    }

    pub(crate) fn of(mode: weirql_syntax::OutputMode) -> Self {
        let modes = [Self::Update, Self::Complete, Self::Changes];
        modes.into_iter().find(|own| own.in_sql() == mode).unwrap_or(Self::Append)
    }
}

/// How much input a query processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// All of it: the query runs until its streams end or it is stopped.
    #[default]
    Stopped,
    /// What is there at the start. Stopping then closes no window.
    CaughtUp,
    /// What is there at the start, after which every stream counts as ended.
    Drained,
}

/// A text form of results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A table per micro-batch, for people.
    Table,
    /// A JSON object per row.
    #[default]
    Jsonl,
    /// CSV with one header.
    Csv,
    /// A JSON object per micro-batch, with its watermark, columns and rows.
    Batches,
}

impl RunOptions {
    pub(crate) fn thread_count(&self) -> usize {
        self.threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}

impl Format {
    pub(crate) fn console(self) -> ConsoleFormat {
        match self {
            Self::Table => ConsoleFormat::Table,
            Self::Jsonl => ConsoleFormat::Jsonl,
            Self::Csv => ConsoleFormat::Csv,
            Self::Batches => ConsoleFormat::Batches,
        }
    }
}
