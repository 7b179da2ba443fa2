//! The query's watermark, from the latest event time that each `WATERMARK` clause has seen.

use std::time::Duration;

use weirql_operators::Watermark;
use weirql_types::{MAX_TIMESTAMP, MIN_TIMESTAMP};

pub(crate) struct WatermarkClause {
    pub(crate) delay_micros: i64,
    /// The feeds whose rows pass it.
    pub(crate) feeds: Vec<usize>,
}

/// Whether a feed may yet bring older rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Live,
    /// It has been quiet for this long, which is past its `idleTimeout`.
    Idle(Duration),
    Ended,
}

pub(super) struct Watermarks {
    clauses: Vec<(WatermarkClause, Watermark)>,
    /// The watermark of the latest micro-batch.
    pub(super) current: Watermark,
}

impl Watermarks {
    pub(super) fn new(clauses: Vec<WatermarkClause>) -> Self {
        let clauses = clauses.into_iter().map(|clause| (clause, Watermark::Unset)).collect();
        Self { clauses, current: Watermark::Unset }
    }

    /// Each clause's own watermark.
    pub(super) fn of_clauses(&self) -> impl Iterator<Item = Watermark> {
        self.clauses.iter().map(|(_, own)| *own)
    }

    pub(super) fn restore(
        &mut self,
        current: Watermark,
        of_clauses: impl Iterator<Item = Watermark>,
    ) {
        self.clauses.iter_mut().zip(of_clauses).for_each(|((_, own), stored)| *own = stored);
        self.current = current;
    }

    pub(super) fn observe(&mut self, clause: usize, event_time: i64) {
        let (clause, own) = &mut self.clauses[clause];
        // Spark keeps watermarks, and so delays, in whole milliseconds.
        let millis = event_time.min(MAX_TIMESTAMP).div_euclid(1000) - clause.delay_micros / 1000;
        let instant = millis.saturating_mul(1000);
        if instant >= MIN_TIMESTAMP {
            *own = Watermark::At(instant).max(*own);
        }
    }

    /// The watermark for the next micro-batch. `next_close` is when some state next closes.
    pub(super) fn next(&self, feeds: &[Activity], next_close: Option<i64>) -> Watermark {
        let all = || self.of_clauses();
        let quiet = self.clauses.iter().flat_map(|(clause, _)| &clause.feeds);
        let idle_for = quiet.filter_map(|feed| match feeds[*feed] {
            Activity::Idle(duration) => Some(duration),
            Activity::Live | Activity::Ended => None,
        });
        let next = match (self.slowest(feeds), idle_for.min()) {
            (Some((_, least)), _) => Some(least),
            (None, None) => all().min(),
            // Event time is taken to pass as the clock does. That counts only when it closes
            // something, or every poll would be a batch.
            (None, Some(idle)) => all().max().map(|latest| {
                let drifted = latest.instant().map(|at| at + idle.as_millis() as i64 * 1000);
                drifted
                    .filter(|at| next_close.is_some_and(|close| close <= *at))
                    .map_or(latest, Watermark::At)
            }),
        };
        next.unwrap_or_default().max(self.current)
    }

    /// The live feed whose clause is furthest behind, and that clause's watermark.
    pub(super) fn slowest(&self, feeds: &[Activity]) -> Option<(usize, Watermark)> {
        let live = self.clauses.iter().filter_map(|(clause, own)| {
            Some((*clause.feeds.iter().find(|feed| feeds[**feed] == Activity::Live)?, *own))
        });
        live.min_by_key(|(_, own)| *own)
    }

    pub(super) fn longest_delay(&self) -> i64 {
        self.clauses.iter().map(|(clause, _)| clause.delay_micros).max().unwrap_or(0)
    }
}
