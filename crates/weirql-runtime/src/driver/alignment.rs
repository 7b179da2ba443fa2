//! Watermark alignment: reading a backlog of files in order of event time, so that state is freed.
//!
//! A backlog holds the watermark until all of it is read, which gives the answer of one large batch.
//! Once that has made the state large, one pass indexes the event times that are still to come. The
//! watermark then moves as far as it can without making any of those rows late.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use weirql_connectors::source::ReadAhead;
use weirql_expr::EvalContext;
use weirql_operators::{StateMetrics, Watermark};
use weirql_types::Result;

use super::Driver;
use crate::{EventTimeProbe, Pending, Pipeline, SPLITS_PER_THREAD, SplitContext};

/// State is large from this many rows or bytes.
const LARGE_ROWS: u64 = 250_000;
const LARGE_BYTES: u64 = 64 << 20;

/// Whether a watermark could free enough state to be worth a pass over the input.
pub(super) fn is_large(state: &StateMetrics) -> bool {
    state.next_by_watermark.is_some() && (state.rows >= LARGE_ROWS || state.bytes >= LARGE_BYTES)
}

impl<P: Pipeline> Driver<'_, P> {
    /// Tells each source that is within a backlog which files the next batch is to read.
    pub(super) fn align(&mut self, moment: EvalContext) -> Result<()> {
        for feed in 0..self.reader.len() {
            let is_aligned = self.watermarks.partitions(feed).is_aligned;
            // Past the middle of the input, the state will no more than double.
            let is_wanted = is_aligned
                || self.has_large_state && self.reader.fraction_done().is_none_or(|it| it < 0.5);
            let clauses = self.watermarks.clauses_of(feed);
            let Some(&clause) = clauses.first().filter(|_| is_wanted) else { continue };
            let lag = self.reader.lag(feed);
            if !lag.is_within_backlog() {
                continue;
            }
            if !is_aligned {
                let Some(probe) = self.pipeline.event_time_probe(feed) else { continue };
                self.index_backlog(feed, &probe, moment)?;
            }
            let partitions = self.watermarks.partitions(feed);
            partitions.is_aligned = true;
            let bound = |partition: &u64| partitions.bound(*partition, clause);
            let mut order = lag.partitions;
            // One with no index holds the watermark in any order.
            if order.iter().all(|partition| bound(partition) != Watermark::Unset) {
                // Those with no rows left go first, so that the backlog ends with its last row.
                order.sort_by_key(|partition| {
                    Some(bound(partition)).filter(|it| *it != Watermark::End)
                });
                let furthest = partitions.max_watermark(clause);
                let behind = order.iter().filter(|partition| bound(partition) < furthest).count();
                self.reader.source(feed).align(&order, behind);
            }
        }
        Ok(())
    }

    /// Finds the event times of all that a feed has yet to hand out.
    fn index_backlog(
        &mut self,
        feed: usize,
        probe: &EventTimeProbe,
        moment: EvalContext,
    ) -> Result<()> {
        let Self { pool, reader, watermarks, control, options, .. } = self;
        let capacity =
            (SPLITS_PER_THREAD * options.thread_count()).min(options.limit().max_splits());
        // The times of the current file, unless a split has failed, as it will again in its turn.
        let mut times = Some(Vec::new());
        let mut merge = |step: ReadAhead<Pending<Vec<(usize, i64)>>>| match step {
            ReadAhead::Split(pending) => match (pool.wait(pending), &mut times) {
                (Ok(more), Some(times)) => times.extend(more),
                _ => times = None,
            },
            ReadAhead::End(partition) => {
                if let Some(times) = times.replace(Vec::new()) {
                    watermarks.index_partition(feed, partition, &times);
                }
            }
            ReadAhead::Changed => times = Some(Vec::new()),
        };
        let mut in_flight = VecDeque::new();
        reader.source(feed).read_ahead(&mut |step| {
            in_flight.push_back(step.map(|split| {
                let (probe, context) =
                    (probe.clone(), SplitContext { moment, ..SplitContext::default() });
                pool.spawn(move || probe(split, context))
            }));
            in_flight.drain(..in_flight.len().saturating_sub(capacity)).for_each(&mut merge);
            match control.is_stopping() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        })?;
        in_flight.into_iter().for_each(merge);
        Ok(())
    }
}
