//! The command line.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use weirql::{Format, RunOptions, Until};

/// Streaming SQL over files, directories and pipes.
///
/// With no command and no -c, runs the SQL that is piped in. Results go to stdout and all else to
/// stderr. The exit status is 0 when done or stopped, 1 after a failure while running, and 2 when
/// the call or the SQL is refused.
#[derive(Parser)]
#[command(name = "weirql", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,

    /// Run this SQL; paths are relative to the working directory, and stdin is free for data
    #[arg(short = 'c', value_name = "SQL", allow_hyphen_values = true)]
    pub(crate) sql: Option<String>,

    /// How to print results [default: table on a terminal, jsonl elsewhere]
    #[arg(long, global = true)]
    format: Option<FormatName>,

    /// Process what is there now and stop; the stop closes no window
    #[arg(long, global = true, conflicts_with = "drain")]
    once: bool,

    /// Process what is there now, then treat every stream as ended
    #[arg(long, global = true)]
    drain: bool,

    /// Stop after this long, such as 30s; open windows stay open
    #[arg(long = "for", global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) duration: Option<Duration>,

    /// Stop after this many micro-batches; open windows stay open
    #[arg(long, global = true, value_name = "N")]
    max_batches: Option<u64>,

    /// Run one micro-batch per interval, such as 5s [default: as soon as there is input]
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    trigger: Option<Duration>,

    /// Threads per query [default: all cores]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Print no summary; warnings and errors still show
    #[arg(long, global = true)]
    pub(crate) quiet: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a query file; paths in it are relative to the file
    Run {
        /// The file of SQL
        file: PathBuf,
    },
    /// Plan every statement of a query file, and run none
    Check {
        /// The file of SQL
        file: PathBuf,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Table,
    Jsonl,
    Csv,
    Batches,
}

impl Arguments {
    pub(crate) fn run_options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        options.until = match (self.once, self.drain) {
            (_, true) => Until::Drained,
            (true, _) => Until::CaughtUp,
            _ => Until::Stopped,
        };
        options.max_batches = self.max_batches;
        options.trigger = self.trigger;
        options.threads = self.threads.and_then(|threads| NonZeroUsize::new(threads.into()));
        options
    }

    pub(crate) fn format(&self) -> Format {
        match self.format {
            Some(FormatName::Table) => Format::Table,
            Some(FormatName::Csv) => Format::Csv,
            Some(FormatName::Batches) => Format::Batches,
            None if std::io::stdout().is_terminal() => Format::Table,
            Some(FormatName::Jsonl) | None => Format::Jsonl,
        }
    }
}
