//! How a script is run.

use std::num::NonZeroUsize;
use std::time::Duration;

use weirql_connectors::sink::ConsoleFormat;

/// How the queries of a script run and stop. Start from [`RunOptions::default`].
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
    /// How rows are written to the script's output.
    pub format: Format,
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
