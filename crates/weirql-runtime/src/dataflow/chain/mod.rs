//! Takes rows from a source or stage to the next thing that has state.

mod attempt;
mod deferred_work;
mod runner;
mod slice_size;

use std::sync::Arc;

use weirql_expr::{EvalContext, Program};
use weirql_operators::{AggregateSpec, Changes, Lateness, PreAggregate, Step};
use weirql_types::Result;

pub(super) use self::runner::ChainRunner;
use super::lineage::Lineage;
use super::meters::Meter;
use super::rejects::RejectRecorder;
use super::shards::Partitioner;
use super::tables::LookupJoin;
use crate::{RowCounts, SplitContext};

#[derive(Clone)]
pub(super) struct OperatorChain {
    /// The meter of the node whose rows enter it.
    pub(super) origin: Arc<Meter>,
    pub(super) steps: Vec<(ChainStep, Arc<Meter>)>,
    pub(super) target: Target,
}

#[derive(Clone)]
pub(super) enum ChainStep {
    Step(Step, RejectRecorder),
    /// Notes the latest event time in a column, for one of the query's `WATERMARK` clauses.
    Watermark {
        column: usize,
        clause: usize,
        max_lead: Option<i64>,
    },
    /// Drops and counts the rows that the stage ahead would leave out, before they are copied.
    LateFilter {
        time: Program,
        lateness: Lateness,
        /// By how many microseconds the watermark here trails the query's.
        lag: i64,
        recorder: RejectRecorder,
    },
    Lookup(Arc<LookupJoin>),
    /// Adds a last column that grows with each row's place in the input, or falls if its bits are
    /// inverted.
    Number {
        is_inverted: bool,
    },
    /// Only counts, as for a union.
    Pass,
}

#[derive(Clone)]
pub(super) enum Target {
    Output,
    Stage(Arc<StageInput>),
    /// The rest of a chain, from a step that is known to make many rows of one. The driver takes
    /// rows along it and hands each result on at once.
    Continuation(Arc<OperatorChain>),
}

/// One input of a stage.
pub(super) struct StageInput {
    pub(super) stage: usize,
    pub(super) port: usize,
    pub(super) partitioner: Partitioner,
    /// For an aggregate, which takes partial aggregates and not rows.
    pub(super) pre_aggregation: Option<PreAggregation>,
}

/// The half of an aggregate that runs on each split.
pub(super) struct PreAggregation {
    pub(super) spec: Arc<AggregateSpec>,
    /// Computes the keys and arguments, row for row.
    pub(super) inputs: Step,
    /// How many of those are keys, which may stay dictionaries.
    pub(super) keys: usize,
    /// None if a late filter has accounted for the rows that are left out.
    pub(super) recorder: Option<RejectRecorder>,
    pub(super) meter: Arc<Meter>,
    /// By how many microseconds the watermark here trails the query's.
    pub(super) lag: i64,
    /// Partial aggregates are passed on once they take more than this.
    pub(super) max_bytes: usize,
}

/// What arrives at the end of a chain.
pub struct ChainOutput {
    pub(super) target: Target,
    /// Per shard, its rows in order. What is not a stage has one shard.
    pub(super) contents: Vec<Vec<Changes>>,
    /// For a continuation, the lineage of each part of its rows.
    pub(super) lineages: Vec<Lineage>,
    pub(super) counts: RowCounts,
    /// The runner, if it has stopped with work left. The rest of its output comes after this.
    pub(super) rest: Option<Box<ChainRunner>>,
}

impl ChainOutput {
    /// Adds the next output of the same runner.
    pub(super) fn append(&mut self, next: Self) {
        self.contents.iter_mut().zip(next.contents).for_each(|(shard, rows)| shard.extend(rows));
        self.lineages.extend(next.lineages);
        self.counts.add(next.counts);
        self.rest = next.rest;
    }

    /// Roughly the memory of its rows. The arrays of a small chunk take more than its values do.
    fn bytes(&self) -> usize {
        const ARRAY_BYTES: usize = 256;
        let bytes = |rows: &Changes| rows.bytes() + ARRAY_BYTES * (1 + rows.rows.num_columns());
        self.contents.iter().flatten().map(bytes).sum()
    }
}

impl PreAggregation {
    fn start(&self, context: SplitContext, first_ordinal: u64, shards: usize) -> PreAggregate {
        PreAggregate::new(self.spec.clone(), context.late.behind(self.lag), first_ordinal, shards)
    }
}

impl OperatorChain {
    /// Itself and the continuations that follow it.
    pub(super) fn segments(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |chain| chain.continuation().map(Arc::as_ref))
    }

    /// The next of those.
    pub(super) fn continuation(&self) -> Option<&Arc<Self>> {
        let Target::Continuation(rest) = &self.target else { return None };
        Some(rest)
    }

    /// How many passes the step at `index` makes over its input. After the last step is the target.
    fn passes(&self, index: usize) -> usize {
        match self.steps.get(index) {
            Some((ChainStep::Step(step, _), _)) => step.passes(),
            _ => 1,
        }
    }

    /// The most rows that it takes at once.
    fn max_rows(&self, index: usize) -> usize {
        let pre_aggregation = self.target.pre_aggregation().filter(|_| index == self.steps.len());
        pre_aggregation.map_or(usize::MAX, |it| it.spec.rows_per_push())
    }

    /// Whether it leads to the sink, and needs nothing but the rows themselves.
    pub(super) fn only_computes_output(&self) -> bool {
        matches!(self.target, Target::Output)
            && self
                .steps
                .iter()
                .all(|(step, _)| matches!(step, ChainStep::Step(..) | ChainStep::Pass))
    }
}

impl Target {
    pub(super) fn pre_aggregation(&self) -> Option<&PreAggregation> {
        let Self::Stage(stage_input) = self else { return None };
        stage_input.pre_aggregation.as_ref()
    }

    /// How many shards take its rows.
    fn shards(&self) -> usize {
        let Self::Stage(stage_input) = self else { return 1 };
        stage_input.partitioner.shards
    }

    /// An output for this target that has no rows.
    pub(super) fn empty_output(&self) -> ChainOutput {
        let (contents, (lineages, counts, rest)) =
            (vec![Vec::new(); self.shards()], Default::default());
        ChainOutput { target: self.clone(), contents, lineages, counts, rest }
    }

    /// Packs rows for this target.
    fn pack(&self, rows: Changes, lineage: &Lineage) -> Result<ChainOutput> {
        let (contents, lineages) = match self {
            Self::Stage(stage_input) => (stage_input.partitioner.apply(vec![rows])?, Vec::new()),
            Self::Output => (vec![vec![rows]], Vec::new()),
            // A lineage keeps its split of input in memory, so only this target has one.
            Self::Continuation(_) => (vec![vec![rows]], vec![lineage.clone()]),
        };
        let counts = RowCounts::default();
        Ok(ChainOutput { target: self.clone(), contents, lineages, counts, rest: None })
    }
}

/// The latest event time that moves a watermark.
pub(super) fn latest_allowed(moment: EvalContext, max_lead: Option<i64>) -> i64 {
    max_lead.map_or(i64::MAX, |lead| moment.now_micros.saturating_add(lead))
}
