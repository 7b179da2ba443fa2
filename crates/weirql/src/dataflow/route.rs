//! Carries rows from a source or stage to the next thing that has state.

use std::sync::Arc;

use weirql_operators::{
    AggregateSpec, Changes, Observations, PreAggregate, Step, Watermark, run_steps,
};
use weirql_types::Result;

/// Each trip has this many ordinals for its rows, so that trips can number rows on their own.
const ROWS_PER_TRIP: u64 = 1 << 28;

#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) steps: Vec<Step>,
    pub(crate) target: Target,
}

#[derive(Clone)]
pub(crate) enum Target {
    Output,
    /// A stage with one shard, which takes rows as they are.
    Stage(usize),
    /// A stage that takes partial aggregates, split by shard.
    Aggregate(usize, Arc<AggregateSpec>),
}

/// What is fixed for one piece of input before it sets out.
#[derive(Clone, Copy)]
pub(crate) struct Trip {
    /// Its place among the query's trips.
    pub(crate) number: u64,
    /// The micro-batch's clock reading.
    pub(crate) now: i64,
    /// The watermark by which rows are late.
    pub(crate) late: Watermark,
}

/// Takes one piece of input along a route. It touches no shared state.
pub(crate) struct Carrier<'a> {
    route: &'a Route,
    now: i64,
    pre_aggregate: Option<PreAggregate>,
    parcel: Parcel,
}

/// What arrives at the end of a route.
pub(crate) struct Parcel {
    pub(crate) target: Target,
    /// For an aggregate, one per shard; otherwise the rows in order.
    pub(crate) contents: Vec<Changes>,
    pub(crate) seen: Observations,
}

impl<'a> Carrier<'a> {
    pub(crate) fn new(route: &'a Route, trip: Trip) -> Self {
        let pre_aggregate = match &route.target {
            Target::Aggregate(_, spec) => {
                Some(PreAggregate::new(spec.clone(), trip.late, trip.number * ROWS_PER_TRIP))
            }
            Target::Output | Target::Stage(_) => None,
        };
        let (contents, seen) = Default::default();
        let parcel = Parcel { target: route.target.clone(), contents, seen };
        Self { route, now: trip.now, pre_aggregate, parcel }
    }

    pub(crate) fn push(&mut self, input: Changes) -> Result<()> {
        let Parcel { contents, seen, .. } = &mut self.parcel;
        run_steps(&self.route.steps, input, weirql_expr::Moment { now_micros: self.now, batch_id: 0 }, seen, &mut |rows| {
            match &mut self.pre_aggregate {
                Some(pre_aggregate) => pre_aggregate.push(rows)?,
                None => contents.push(rows),
            }
            Ok(())
        })
    }

    pub(crate) fn finish(mut self) -> Result<Parcel> {
        if let Some(pre_aggregate) = self.pre_aggregate {
            let (partials, dropped) = pre_aggregate.finish()?;
            self.parcel.contents = partials;
            self.parcel.seen.dropped += dropped;
        }
        Ok(self.parcel)
    }
}
