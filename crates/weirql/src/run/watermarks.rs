//! The query's watermark, from the latest event time that each `WATERMARK` clause has seen.

use weirql_operators::Watermark;
use weirql_types::MIN_TIMESTAMP;

use crate::dataflow::WatermarkClause;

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

    pub(super) fn observe(&mut self, clause: usize, event_time: i64) {
        let (clause, own) = &mut self.clauses[clause];
        // Spark keeps watermarks, and so delays, in whole milliseconds.
        let millis = event_time.div_euclid(1000) - clause.delay_micros / 1000;
        let instant = millis.saturating_mul(1000);
        if instant >= MIN_TIMESTAMP {
            *own = Watermark::At(instant).max(*own);
        }
    }

    /// The watermark for the next micro-batch: the least of the clauses whose streams go on.
    pub(super) fn next(&self, has_ended: &[bool]) -> Watermark {
        let goes_on = |clause: &WatermarkClause| clause.feeds.iter().any(|feed| !has_ended[*feed]);
        let live = self.clauses.iter().filter(|(clause, _)| goes_on(clause)).map(|(_, own)| *own);
        let least = live.min().or(self.clauses.iter().map(|(_, own)| *own).min());
        least.unwrap_or_default().max(self.current)
    }
}
