//! A query's inputs.

use std::time::Duration;

use weirql_connectors::source::Source;
use weirql_operators::Watermark;
use weirql_types::{MAX_TIMESTAMP, MIN_TIMESTAMP};

/// The most splits in flight per thread: enough to keep the pool busy while the driver ends a batch.
pub(crate) const SPLITS_PER_THREAD: usize = 3;

/// An open source, which all the scans of it in a query share. A query numbers its feeds from 0.
pub struct Feed {
    /// The stream's name. It is `None` for the one row of a query without `FROM`.
    pub name: Option<String>,
    /// What it reads, for reports.
    pub description: String,
    /// Its reader.
    pub source: Box<dyn Source>,
    /// After this long with no input, it no longer holds the watermark back.
    pub idle_timeout: Option<Duration>,
}

/// One `WATERMARK` clause of a query.
pub struct WatermarkClause {
    pub(crate) delay_micros: i64,
    /// The feeds whose rows pass it.
    pub(crate) feeds: Vec<usize>,
}

impl WatermarkClause {
    /// Its watermark after a row with this event time.
    pub(crate) fn after(&self, event_time: i64) -> Watermark {
        // Spark keeps watermarks, and so delays, in whole milliseconds.
        let millis = event_time.min(MAX_TIMESTAMP).div_euclid(1000) - self.delay_micros / 1000;
        let instant = millis.saturating_mul(1000);
        if instant >= MIN_TIMESTAMP { Watermark::At(instant) } else { Watermark::Unset }
    }
}
