//! Carries rows from a source or stage to the next thing that has state.

use std::sync::Arc;

use weirql_operators::{AggregateSpec, Changes, PreAggregate, Step, latest_until};
use weirql_types::Result;

use super::dropped::{Reason, Witness};
use super::meters::Meter;
use crate::run::{Tally, Trip};

/// Each carrier has this many ordinals for its rows, so that carriers can number rows on their own.
const ROWS_PER_CARRIER: u64 = 1 << 28;

#[derive(Clone)]
pub(super) struct Route {
    /// The meter of the node whose rows set out on it.
    pub(super) origin: Arc<Meter>,
    pub(super) legs: Vec<(Leg, Arc<Meter>)>,
    pub(super) target: Target,
}

#[derive(Clone)]
pub(super) enum Leg {
    Step(Step, Witness),
    /// Notes the latest event time in a column, for one of the query's `WATERMARK` clauses.
    Watermark {
        column: usize,
        clause: usize,
        max_lead: Option<i64>,
    },
    /// Only counts, as for a union.
    Pass,
}

#[derive(Clone)]
pub(super) enum Target {
    Output,
    /// A stage with one shard, which takes rows as they are.
    Stage(usize),
    /// A stage that takes partial aggregates, split by shard.
    Aggregate(usize, Arc<Intake>),
}

/// The half of an aggregate that runs on each piece.
pub(super) struct Intake {
    pub(super) spec: Arc<AggregateSpec>,
    /// Computes the keys and arguments, row for row.
    pub(super) inputs: Step,
    pub(super) witness: Witness,
    pub(super) meter: Arc<Meter>,
}

/// Takes one piece of input along a route. It touches no shared state.
pub(super) struct Carrier<'a> {
    route: &'a Route,
    trip: Trip,
    pre_aggregate: Option<(PreAggregate, &'a Intake)>,
    parcel: Parcel,
}

/// What arrives at the end of a route.
pub(crate) struct Parcel {
    pub(super) target: Target,
    /// For an aggregate, one per shard; otherwise the rows in order.
    pub(super) contents: Vec<Changes>,
    pub(super) tally: Tally,
}

impl<'a> Carrier<'a> {
    /// Rows of a carrier with a greater `number` count as arriving later.
    pub(super) fn new(route: &'a Route, trip: Trip, number: u64) -> Self {
        let pre_aggregate = match &route.target {
            Target::Aggregate(_, intake) => {
                let first_ordinal = number.wrapping_mul(ROWS_PER_CARRIER);
                Some((PreAggregate::new(intake.spec.clone(), trip.late, first_ordinal), &**intake))
            }
            Target::Output | Target::Stage(_) => None,
        };
        let (contents, tally) = Default::default();
        Self {
            route,
            trip,
            pre_aggregate,
            parcel: Parcel { target: route.target.clone(), contents, tally },
        }
    }

    pub(super) fn push(&mut self, input: Changes) -> Result<()> {
        self.route.origin.count(input.len());
        self.travel(&self.route.legs, input)
    }

    fn travel(&mut self, legs: &[(Leg, Arc<Meter>)], input: Changes) -> Result<()> {
        if input.is_empty() {
            return Ok(());
        }
        let Some(((leg, meter), rest)) = legs.split_first() else { return self.arrive(input) };
        let moment = self.trip.moment;
        match leg {
            Leg::Pass => {}
            Leg::Watermark { column, clause, max_lead } => meter.timed(|| {
                let limit =
                    max_lead.map_or(i64::MAX, |lead| moment.now_micros.saturating_add(lead));
                let (latest, too_early) = latest_until(input.rows.column(*column), limit);
                self.parcel.tally.event_times.extend(latest.map(|latest| (*clause, latest)));
                self.parcel.tally.too_early += too_early;
            }),
            Leg::Step(step, witness) => {
                let timeless = meter.timed_except(|elsewhere| {
                    step.run(&input, moment, &mut |rows| {
                        meter.count(rows.len());
                        elsewhere.run(|| self.travel(rest, rows))
                    })
                })?;
                let tally = &mut self.parcel.tally;
                return timeless.map_or(Ok(()), |rows| {
                    witness.record(Reason::NoEventTime, &input, &rows, tally)
                });
            }
        }
        meter.count(input.len());
        self.travel(rest, input)
    }

    fn arrive(&mut self, input: Changes) -> Result<()> {
        let Parcel { contents, tally, .. } = &mut self.parcel;
        let Some((pre_aggregate, intake)) = &mut self.pre_aggregate else {
            contents.push(input);
            return Ok(());
        };
        let mut aggregate = |rows| {
            let Some(left_out) = pre_aggregate.push(rows)? else { return Ok(()) };
            tally.partly_late += left_out.partly_late;
            tally.overdue = tally.overdue.max(left_out.overdue);
            intake.witness.record(Reason::Late, &input, &left_out.late, tally)?;
            intake.witness.record(Reason::NoEventTime, &input, &left_out.timeless, tally)
        };
        intake.meter.timed(|| intake.inputs.run(&input, self.trip.moment, &mut aggregate)).map(drop)
    }

    pub(super) fn finish(mut self) -> Result<Parcel> {
        if let Some((pre_aggregate, intake)) = self.pre_aggregate {
            self.parcel.contents = intake.meter.timed(|| pre_aggregate.finish())?;
        }
        Ok(self.parcel)
    }
}
