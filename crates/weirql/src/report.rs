//! What a run did.

use std::fmt;

use crate::Error;

/// The outcome of running a script.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// One summary per query that started, in the script's order.
    pub queries: Vec<QuerySummary>,
    /// The failure that stopped the script, if any.
    pub error: Option<Error>,
}

/// What became of one query's rows. It displays as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuerySummary {
    /// The query's sink, or `stdout`.
    pub name: String,
    /// The micro-batches that were committed.
    pub batches: u64,
    /// The rows that were read, malformed ones included.
    pub rows_read: u64,
    /// The rows that were committed to the sink.
    pub rows_written: u64,
    /// The rows that were dropped because all their windows had closed.
    pub late: u64,
    /// The rows that were dropped because their window's time was null.
    pub no_event_time: u64,
    /// The malformed rows that were set aside.
    pub malformed: u64,
    /// The malformed rows that `mode 'permissive'` kept, with nulls.
    pub kept_with_nulls: u64,
    /// The windows whose rows were never emitted, since the watermark did not reach their end.
    pub open_windows: u64,
    /// Likewise the groups that are in no window.
    pub open_groups: u64,
}

impl fmt::Display for QuerySummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |n: u64, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
        let Self { late, malformed, .. } = self;
        write!(f, "read {}, {late} late, {malformed} malformed", count(self.rows_read, "row"))?;
        let others =
            [(self.no_event_time, "with no event time"), (self.kept_with_nulls, "kept with nulls")];
        for (rows, fate) in others.into_iter().filter(|(rows, _)| *rows > 0) {
            write!(f, ", {rows} {fate}")?;
        }
        let open = [(self.open_windows, "window"), (self.open_groups, "group")];
        for (n, noun) in open.into_iter().filter(|(n, _)| *n > 0) {
            write!(f, "; {} still open", count(n, noun))?;
        }
        Ok(())
    }
}
