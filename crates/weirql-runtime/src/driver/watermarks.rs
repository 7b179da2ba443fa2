//! The query's watermark, from the latest event time that each `WATERMARK` clause has seen.

use std::collections::BTreeMap;
use std::time::Duration;

use weirql_operators::Watermark;

use super::partitions::{PartitionWatermarks, PendingPartitions, TimeIndex};
use crate::WatermarkClause;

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
    /// By clause, the watermark of all its rows, which is its own unless a lagging partition holds it.
    reached: Vec<Watermark>,
    /// By clause, its own watermark a batch earlier, by which the rows of the next batch are late.
    earlier: Vec<Watermark>,
    /// By feed.
    partitions: Vec<PartitionWatermarks>,
    /// The watermark of the latest micro-batch.
    pub(super) current: Watermark,
}

impl Watermarks {
    pub(super) fn new(clauses: Vec<WatermarkClause>, feeds: usize) -> Self {
        let reached = vec![Watermark::Unset; clauses.len()];
        let clauses = clauses.into_iter().map(|clause| (clause, Watermark::Unset)).collect();
        let partitions = std::iter::repeat_with(PartitionWatermarks::default).take(feeds).collect();
        Self { clauses, earlier: reached.clone(), reached, partitions, current: Watermark::Unset }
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

    /// The clauses that a lagging partition holds back, and how far they would be otherwise.
    pub(super) fn withheld(&self) -> BTreeMap<usize, i64> {
        let all = self.reached.iter().zip(self.of_clauses()).enumerate();
        let buffered = all.filter(|(_, (reached, own))| *reached > own);
        buffered.filter_map(|(clause, (reached, _))| Some((clause, reached.instant()?))).collect()
    }

    pub(super) fn restore_withheld(&mut self, withheld: &BTreeMap<usize, i64>) {
        for (clause, reached) in self.reached.iter_mut().enumerate() {
            *reached = withheld.get(&clause).map_or(*reached, |at| Watermark::At(*at));
        }
    }

    /// Notes the event times, each with its clause, that came from one partition of a feed.
    pub(super) fn observe_partition(
        &mut self,
        feed: usize,
        partition: u64,
        event_times: &[(usize, i64)],
    ) {
        for &(clause, time) in event_times {
            self.partitions[feed].observe(
                partition,
                clause,
                time,
                self.clauses[clause].0.after(time),
            );
        }
    }

    /// Indexes the event times of all the unread rows of a partition. For each clause they come in pairs:
    /// the earliest and the latest of a run of rows.
    pub(super) fn index_partition(
        &mut self,
        feed: usize,
        partition: u64,
        event_times: &[(usize, i64)],
    ) {
        for index in self.clauses_of(feed) {
            // A row is late at the watermark too, which matters if there is no delay.
            let before = |earliest: i64| self.clauses[index].0.after(earliest.saturating_sub(1));
            let own = event_times.chunks_exact(2).filter(|pair| pair[0].0 == index);
            let runs = own.map(|pair| (pair[1].1, before(pair[0].1))).collect();
            self.partitions[feed].set_index(partition, index, TimeIndex::new(runs));
        }
    }

    pub(super) fn partitions(&mut self, feed: usize) -> &mut PartitionWatermarks {
        &mut self.partitions[feed]
    }

    /// The clauses that the rows of a feed pass.
    pub(super) fn clauses_of(&self, feed: usize) -> Vec<usize> {
        (0..self.clauses.len()).filter(|it| self.clauses[*it].0.feeds.contains(&feed)).collect()
    }

    /// Moves each clause on by a batch's event times, as far as the `lags` of its feeds let it.
    pub(super) fn end_batch(&mut self, event_times: &[(usize, i64)], lags: &[PendingPartitions]) {
        for &(clause, event_time) in event_times {
            let reached = &mut self.reached[clause];
            *reached = self.clauses[clause].0.after(event_time).max(*reached);
        }
        self.partitions
            .iter_mut()
            .zip(lags)
            .for_each(|(partitions, lag)| partitions.end_batch(lag));
        for (index, (clause, own)) in self.clauses.iter_mut().enumerate() {
            let holds = clause
                .feeds
                .iter()
                .map(|feed| self.partitions[*feed].upper_bound(index, &lags[*feed]));
            let next = holds.fold(self.reached[index], Watermark::min).max(*own);
            if !clause.feeds.iter().any(|feed| lags[*feed].is_within_backlog()) {
                self.earlier[index] = *own;
            } else if next > *own {
                self.earlier[index] = next;
            }
            *own = next;
        }
    }

    /// The watermark for the next micro-batch. `next_close` is when some state next closes.
    ///
    /// The feeds that are `cut_short` have more input than it takes. Had it taken all, no row of that
    /// would be late by the watermark that it brings, so that one waits for the last of them.
    pub(super) fn next(
        &self,
        feeds: &[Activity],
        cut_short: &[usize],
        next_close: Option<i64>,
    ) -> Watermark {
        let is_waiting =
            |clause: &WatermarkClause| clause.feeds.iter().any(|it| cut_short.contains(it));
        let waiting =
            self.clauses.iter().zip(&self.earlier).filter(|((clause, _), _)| is_waiting(clause));
        let most = waiting.map(|(_, earlier)| *earlier).min().unwrap_or(Watermark::End);
        let all = || self.of_clauses();
        let next = match (self.slowest(feeds), self.idle_for(feeds)) {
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
        next.unwrap_or_default().min(most).max(self.current)
    }

    /// The microseconds until the watermark of idle feeds drifts to `next_close`, if it is drifting.
    pub(super) fn micros_to_drift(
        &self,
        feeds: &[Activity],
        next_close: Option<i64>,
    ) -> Option<i64> {
        let idle = self.idle_for(feeds).filter(|_| self.slowest(feeds).is_none())?;
        let drifted = self.of_clauses().max()?.instant()?.saturating_add(idle.as_micros() as i64);
        Some(next_close?.saturating_sub(drifted))
    }

    /// The least time for which one of the clauses' idle feeds has been quiet.
    fn idle_for(&self, feeds: &[Activity]) -> Option<Duration> {
        let quiet = self.clauses.iter().flat_map(|(clause, _)| &clause.feeds);
        let idle_for = quiet.filter_map(|feed| match feeds[*feed] {
            Activity::Idle(duration) => Some(duration),
            Activity::Live | Activity::Ended => None,
        });
        idle_for.min()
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
