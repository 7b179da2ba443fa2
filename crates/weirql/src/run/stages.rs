//! Delivers parcels, in input order, to the stateful operators and the sink.

use std::mem::take;

use weirql_connectors::sink::{BatchInfo, Sink};
use weirql_operators::{BatchTime, Changes, Flow, Held, Observations, Operator, arrange};
use weirql_types::Result;

use super::pool::Pool;
use crate::QuerySummary;
use crate::dataflow::{Carrier, Output, Parcel, Stage, Target, Trip};

/// Fewer rows than this are merged on the spot: waking another thread would take longer.
const PARALLEL_ROWS: usize = 1024;

pub(super) struct Stages {
    stages: Vec<Stage>,
    output: Output,
    sink: Box<dyn Sink>,
    time: BatchTime,
    /// For the next rows that a stage gives.
    trip: Trip,
    seen: Observations,
    rows_written: u64,
}

impl Stages {
    pub(super) fn new(stages: Vec<Stage>, output: Output, sink: Box<dyn Sink>) -> Self {
        let time = BatchTime::default();
        let trip = Trip { number: 0, now: 0, late: time.late };
        Self { stages, output, sink, time, trip, seen: Observations::default(), rows_written: 0 }
    }

    pub(super) fn begin_batch(
        &mut self,
        batch: &BatchInfo,
        time: BatchTime,
        now: i64,
    ) -> Result<()> {
        (self.time, self.trip.now, self.trip.late) = (time, now, time.late);
        self.sink.begin(batch)
    }

    pub(super) fn deliver(&mut self, parcel: Parcel, pool: &Pool) -> Result<()> {
        let Parcel { target, contents, seen } = parcel;
        self.seen.event_times.extend(seen.event_times);
        self.seen.dropped += seen.dropped;
        match target {
            Target::Output => contents.iter().try_for_each(|changes| {
                self.rows_written += changes.len() as u64;
                self.sink.write(&self.output.rows(changes)?)
            }),
            Target::Stage(index) => {
                let (operator, mut out) = (&mut self.stages[index].shards[0], Vec::new());
                contents.into_iter().try_for_each(|changes| operator.push(changes, &mut out))?;
                self.forward(index, out, pool)
            }
            Target::Aggregate(index, _) => {
                let is_small = contents.iter().map(Changes::len).sum::<usize>() < PARALLEL_ROWS;
                let work = take(&mut self.stages[index].shards).into_iter().zip(contents);
                let merge = |(mut shard, partials): (Box<dyn Operator>, Changes)| {
                    shard.push(partials, &mut Vec::new()).map(|()| shard)
                };
                self.stages[index].shards =
                    if is_small { work.map(merge).collect() } else { pool.map(work, merge) }?;
                Ok(())
            }
        }
    }

    /// Ends the batch in every stage, upstream first, and commits its output. Gives the event
    /// times that the `WATERMARK` clauses saw.
    pub(super) fn end_batch(
        &mut self,
        pool: &Pool,
        summary: &mut QuerySummary,
    ) -> Result<Vec<(usize, i64)>> {
        (0..self.stages.len()).rev().try_for_each(|index| self.end_stage(index, pool))?;
        self.sink.commit()?;
        let Observations { event_times, dropped } = take(&mut self.seen);
        summary.batches += 1;
        summary.rows_written += take(&mut self.rows_written);
        summary.late += dropped.late;
        summary.no_event_time += dropped.timeless;
        Ok(event_times)
    }

    fn end_stage(&mut self, index: usize, pool: &Pool) -> Result<()> {
        let time = self.time;
        let mut flows = vec![Flow::More; self.stages[index].shards.len()];
        while flows.contains(&Flow::More) {
            let work = take(&mut self.stages[index].shards).into_iter().zip(take(&mut flows));
            let ended = pool.map(work, move |(mut shard, flow)| {
                let mut out = Vec::new();
                let flow = if flow == Flow::More { shard.end_batch(time, &mut out)? } else { flow };
                Ok((shard, flow, out))
            })?;
            let (stage, mut parts) = (&mut self.stages[index], Vec::new());
            for (shard, flow, out) in ended {
                stage.shards.push(shard);
                flows.push(flow);
                parts.extend(out);
            }
            if let Target::Aggregate(_, spec) = &stage.entrance {
                parts = arrange(spec, parts)?;
            }
            self.forward(index, parts, pool)?;
        }
        Ok(())
    }

    /// Sends a stage's output down its route.
    fn forward(&mut self, index: usize, parts: Vec<Changes>, pool: &Pool) -> Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        let route = self.stages[index].route.clone();
        let mut carrier = Carrier::new(&route, self.trip);
        self.trip.number += 1;
        parts.into_iter().try_for_each(|part| carrier.push(part))?;
        self.deliver(carrier.finish()?, pool)
    }

    /// Whether the reader of the output has gone.
    pub(super) fn is_closed(&self) -> bool {
        self.sink.is_closed()
    }

    /// Counts the results that the watermark never released.
    pub(super) fn count_open(&self, summary: &mut QuerySummary) {
        for stage in &self.stages {
            let mut held = Held::default();
            stage.shards.iter().for_each(|shard| held.extend(shard.held(self.time)));
            summary.open_windows += held.window_count();
            summary.open_groups += held.groups;
        }
    }
}
