//! The query's watermark, from the latest event time that each `WATERMARK` clause has seen.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use weirql_operators::Watermark;
use weirql_types::{MAX_TIMESTAMP, MIN_TIMESTAMP};

pub(crate) struct WatermarkClause {
    pub(crate) delay_micros: i64,
    /// The feeds whose rows pass it.
    pub(crate) feeds: Vec<usize>,
}

impl WatermarkClause {
    fn after(&self, event_time: i64) -> Watermark {
        // Spark keeps watermarks, and so delays, in whole milliseconds.
        let millis = event_time.min(MAX_TIMESTAMP).div_euclid(1000) - self.delay_micros / 1000;
        let instant = millis.saturating_mul(1000);
        if instant >= MIN_TIMESTAMP { Watermark::At(instant) } else { Watermark::Unset }
    }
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
    /// By clause, the watermark of all its rows, which is its own unless a lagging lane holds it.
    reached: Vec<Watermark>,
    /// By clause, feed and lane, the watermark of that lane's rows.
    lanes: HashMap<(usize, usize, u64), Watermark>,
    /// The watermark of the latest micro-batch.
    pub(super) current: Watermark,
}

impl Watermarks {
    pub(super) fn new(clauses: Vec<WatermarkClause>) -> Self {
        let reached = vec![Watermark::Unset; clauses.len()];
        let clauses = clauses.into_iter().map(|clause| (clause, Watermark::Unset)).collect();
        Self { clauses, reached, lanes: HashMap::new(), current: Watermark::Unset }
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

    /// The clauses that a lagging lane holds back, and how far they would be otherwise.
    pub(super) fn withheld(&self) -> BTreeMap<usize, i64> {
        let all = self.reached.iter().zip(self.of_clauses()).enumerate();
        let held = all.filter(|(_, (reached, own))| *reached > own);
        held.filter_map(|(clause, (reached, _))| Some((clause, reached.instant()?))).collect()
    }

    pub(super) fn restore_withheld(&mut self, withheld: &BTreeMap<usize, i64>) {
        for (clause, reached) in self.reached.iter_mut().enumerate() {
            *reached = withheld.get(&clause).map_or(*reached, |at| Watermark::At(*at));
        }
    }

    /// Notes the event times, each with its clause, that came from one lane of a feed.
    pub(super) fn observe_lane(&mut self, feed: usize, lane: u64, event_times: &[(usize, i64)]) {
        for &(clause, event_time) in event_times {
            let own = self.lanes.entry((clause, feed, lane)).or_default();
            *own = self.clauses[clause].0.after(event_time).max(*own);
        }
    }

    /// Moves each clause on by a batch's event times, but past no lane that is `lagging`, by feed.
    pub(super) fn end_batch(&mut self, event_times: &[(usize, i64)], lagging: &[Vec<u64>]) {
        for &(clause, event_time) in event_times {
            let reached = &mut self.reached[clause];
            *reached = self.clauses[clause].0.after(event_time).max(*reached);
        }
        for (index, (clause, own)) in self.clauses.iter_mut().enumerate() {
            let keys = |feed: &usize| {
                let feed = *feed;
                lagging[feed].iter().map(move |lane| (index, feed, *lane))
            };
            let lanes = clause.feeds.iter().flat_map(keys);
            let holds = lanes.map(|key| self.lanes.get(&key).copied().unwrap_or_default());
            *own = holds.fold(self.reached[index], Watermark::min).max(*own);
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
