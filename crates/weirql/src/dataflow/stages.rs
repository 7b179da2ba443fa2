//! Delivers parcels, in input order, to the stateful operators and the sink.

use std::mem::take;
use std::sync::Arc;

use arrow::array::RecordBatch;
use weirql_connectors::sink::{BatchInfo, Sink};
use weirql_expr::Moment;
use weirql_operators::{BatchTime, Changes, Flow, Held, Measure, arrange};
use weirql_types::Result;

use super::meters::Elsewhere;
use super::route::{Carrier, Parcel, Route, Target};
use super::{Dataflow, Stage};
use crate::query::StateProgress;
use crate::run::{Carry, Pipeline, Pool, Tally, Trip};

/// Fewer rows than this are merged on the spot: waking another thread would take longer.
const PARALLEL_ROWS: usize = 1024;

pub(crate) struct Stages {
    flow: Dataflow,
    sink: Box<dyn Sink>,
    time: BatchTime,
    /// For the next rows that a stage gives.
    trip: Trip,
    /// Per stage, the rows that were late for it in this batch.
    late: Vec<u64>,
    /// The instant at which the clock next closes something.
    next_by_clock: Option<i64>,
}

impl Stages {
    pub(super) fn new(flow: Dataflow, sink: Box<dyn Sink>) -> Self {
        let (time, trip, late) = Default::default();
        Self { flow, sink, time, trip, late, next_by_clock: None }
    }

    fn receive(&mut self, parcel: Parcel, pool: &Pool, tally: &mut Tally) -> Result<()> {
        let Parcel { target, contents, tally: own } = parcel;
        let late = own.late;
        tally.add(own);
        match target {
            Target::Output => contents.iter().try_for_each(|changes| {
                tally.written += changes.len() as u64;
                self.sink.write(&self.flow.output.rows(changes)?)
            }),
            Target::Stage(index) => {
                let (Stage { shards, route, .. }, mut out) =
                    (&mut self.flow.stages[index], Vec::new());
                let push =
                    || contents.into_iter().try_for_each(|rows| shards[0].push(rows, &mut out));
                route.origin.timed(push)?;
                let route = route.clone();
                self.forward(&route, out, pool, tally)
            }
            Target::Relay(route) => self.forward(&route, contents, pool, tally),
            Target::Aggregate(index, intake) => {
                self.late[index] += late;
                let is_small = contents.iter().map(Changes::len).sum::<usize>() < PARALLEL_ROWS;
                let shards = &mut self.flow.stages[index].shards;
                let jobs = take(shards).into_iter().zip(contents).map(|(mut shard, partials)| {
                    let meter = intake.meter.clone();
                    move || meter.timed(|| shard.push(partials, &mut Vec::new())).map(|()| shard)
                });
                *shards =
                    if is_small { jobs.map(|job| job()).collect() } else { pool.run_all(jobs) }?;
                Ok(())
            }
        }
    }

    fn end_stage(&mut self, index: usize, pool: &Pool, tally: &mut Tally) -> Result<()> {
        let (time, meter) = (self.time, self.flow.stages[index].route.origin.clone());
        meter.note_state(self.flow.stages[index].measure(time));
        let mut flows = vec![Flow::More; self.flow.stages[index].shards.len()];
        while flows.contains(&Flow::More) {
            let (stage, mut parts) = (&mut self.flow.stages[index], Vec::new());
            let jobs = take(&mut stage.shards).into_iter().zip(take(&mut flows)).map(
                |(mut shard, flow)| {
                    let (meter, mut out) = (meter.clone(), Vec::new());
                    move || match flow {
                        Flow::More => {
                            Ok((meter.timed(|| shard.end_batch(time, &mut out))?, shard, out))
                        }
                        Flow::Done => Ok((flow, shard, out)),
                    }
                },
            );
            for (flow, shard, out) in pool.run_all(jobs)? {
                stage.shards.push(shard);
                flows.push(flow);
                parts.extend(out);
            }
            if let Target::Aggregate(_, intake) = &stage.entrance {
                parts = meter.timed(|| arrange(&intake.spec, parts))?;
            }
            let route = stage.route.clone();
            self.forward(&route, parts, pool, tally)?;
        }
        let state = self.flow.stages[index].measure(time);
        meter.note_state(state);
        self.next_by_clock = self.next_by_clock.into_iter().chain(state.next_by_clock).min();
        Ok(())
    }

    /// Takes rows along a route on this thread, and delivers what comes of them as it comes.
    fn forward(
        &mut self,
        route: &Route,
        parts: Vec<Changes>,
        pool: &Pool,
        tally: &mut Tally,
    ) -> Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        let mut carrier = Carrier::new(route, self.trip, self.trip.number);
        self.trip.number += 1;
        for part in parts {
            carrier.push(part, &mut |rows| {
                let (target, contents) = (route.target.clone(), vec![rows]);
                self.receive(Parcel { target, contents, tally: Tally::default() }, pool, tally)
            })?;
        }
        self.receive(carrier.finish(Vec::new())?, pool, tally)
    }
}

impl Stage {
    fn measure(&self, time: BatchTime) -> Measure {
        self.shards.iter().map(|shard| shard.measure(time)).sum()
    }
}

impl Pipeline for Stages {
    /// One per route.
    type Parcel = Vec<Parcel>;

    fn carry(&self, feed: usize) -> Carry<Self::Parcel> {
        let routes = self.flow.inlets[feed].routes.clone();
        let stride =
            self.flow.inlets.iter().map(|inlet| inlet.routes.len() as u64).max().unwrap_or(1);
        Arc::new(move |piece, trip| {
            let carrier = |(route, number)| (Carrier::new(route, trip, number), Vec::new());
            let mut carriers: Vec<_> =
                routes.iter().zip(trip.number * stride..).map(carrier).collect();
            let mut carry = |rows: RecordBatch| {
                carriers.iter_mut().try_for_each(|(carrier, arrived)| {
                    carrier.push(rows.clone().into(), &mut |rows| {
                        arrived.push(rows);
                        Ok(())
                    })
                })
            };
            let decode =
                |elsewhere: &mut Elsewhere| piece.decode(&mut |rows| elsewhere.run(|| carry(rows)));
            let report = routes[0].origin.timed_except(decode)?;
            let parcels = carriers.into_iter().map(|(carrier, arrived)| carrier.finish(arrived));
            Ok((report, parcels.collect::<Result<_>>()?))
        })
    }

    fn begin_batch(&mut self, batch: &BatchInfo, time: BatchTime) -> Result<()> {
        let moment = Moment { now_micros: time.now, batch_id: batch.id };
        (self.time, self.trip) = (time, Trip { moment, late: time.late, ..self.trip });
        (self.late, self.next_by_clock) = (vec![0; self.flow.stages.len()], None);
        self.sink.begin(batch)
    }

    fn deliver(&mut self, parcels: Vec<Parcel>, pool: &Pool, tally: &mut Tally) -> Result<()> {
        parcels.into_iter().try_for_each(|parcel| self.receive(parcel, pool, tally))
    }

    fn end_batch(&mut self, pool: &Pool, tally: &mut Tally) -> Result<()> {
        (0..self.flow.stages.len())
            .rev()
            .try_for_each(|index| self.end_stage(index, pool, tally))?;
        self.sink.commit()
    }

    fn finish(&mut self) -> Result<()> {
        self.sink.finish()
    }

    fn is_due(&self, now: i64, watermark_moved: bool) -> bool {
        self.flow.follows_watermark && watermark_moved
            || self.next_by_clock.is_some_and(|due| due <= now)
    }

    fn flushes_at_end(&self) -> bool {
        self.flow.flushes_at_end
    }

    fn is_closed(&self) -> bool {
        self.sink.is_closed()
            || self.flow.ends_when_spent && self.flow.stages[0].shards[0].is_spent()
    }

    fn measure(&self) -> (Measure, Vec<StateProgress>) {
        let measures: Vec<_> =
            self.flow.stages.iter().map(|stage| stage.measure(self.time)).collect();
        let stages = self.flow.stages.iter().zip(&measures).zip(&self.late);
        let progress = stages.map(|((stage, state), late)| StateProgress {
            name: stage.name,
            rows: state.rows,
            bytes: state.bytes,
            late: *late,
        });
        (measures.iter().copied().sum(), progress.collect())
    }

    fn held(&self) -> Vec<Held> {
        let held = |stage: &Stage| {
            let mut held = Held::default();
            stage.shards.iter().for_each(|shard| held.extend(shard.held(self.time)));
            held
        };
        self.flow.stages.iter().map(held).collect()
    }
}
