//! Runs one query, micro-batch by micro-batch.

mod clock;
mod driver;
mod health;
mod one_row;
mod pool;
mod reader;
mod stages;
mod watermarks;

use weirql_connectors::sink::Sink;
use weirql_types::Result;

pub(crate) use self::pool::on_own_thread;
use crate::dataflow::Dataflow;
use crate::{QuerySummary, RunOptions};

/// What a running query gets from the script around it.
#[derive(Clone, Copy)]
pub(crate) struct Controls<'a> {
    pub(crate) options: &'a RunOptions,
    pub(crate) should_stop: &'a (dyn Fn() -> bool + Sync),
    pub(crate) warn: &'a (dyn Fn(&str) + Sync),
}

/// Runs a query until it ends, is stopped or fails, keeping `summary` up to date.
pub(crate) fn run_query(
    dataflow: Dataflow,
    sink: Box<dyn Sink>,
    controls: Controls<'_>,
    summary: &mut QuerySummary,
) -> Result<()> {
    driver::Driver::new(dataflow, sink, controls, &clock::SystemClock::new(), summary)?.run()
}

#[cfg(test)]
mod tests;
