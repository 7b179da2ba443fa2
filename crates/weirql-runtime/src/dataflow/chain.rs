//! Takes rows from a source or stage to the next thing that has state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::compute::min;
use arrow::datatypes::{Int32Type, TimestampMicrosecondType};
use weirql_expr::{EvalContext, Program};
use weirql_formats::read::Skipped;
use weirql_operators::{
    AggregateSpec, Changes, Lateness, PreAggregate, Selection, Step, StepOutput, latest_until,
};
use weirql_types::{Result, unpack_dictionary};

use super::lineage::Lineage;
use super::meters::Meter;
use super::rejects::{DropReason, RejectRecorder};
use super::scan_filter::HeadWatermark;
use super::shards::Partitioner;
use super::tables::LookupJoin;
use crate::{RowCounts, SplitContext};

/// Each runner has this many ordinals for its rows, so that runners can number rows on their own.
const ROWS_PER_RUNNER: u64 = 1 << 28;

type Emit<'a> = &'a mut dyn FnMut(Changes, &Lineage) -> Result<()>;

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
    /// The rest of a chain that may make many rows of one. The driver takes rows along it and hands
    /// each result on at once, where a chain output would hold them all.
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
}

/// Takes one split of input along a chain. It touches no shared state.
pub(super) struct ChainRunner<'a> {
    pub(super) chain: &'a OperatorChain,
    context: SplitContext,
    pre_aggregate: Option<(PreAggregate, &'a PreAggregation)>,
    next_ordinal: u64,
    /// Whether each latest event time that it notes follows the earliest of the same rows.
    notes_earliest: bool,
    counts: RowCounts,
}

/// What arrives at the end of a chain.
pub struct ChainOutput {
    pub(super) target: Target,
    /// Per shard, its rows in order. What is not a stage has one shard.
    pub(super) contents: Vec<Vec<Changes>>,
    /// For a continuation, the lineage of each part of its rows.
    pub(super) lineages: Vec<Lineage>,
    pub(super) counts: RowCounts,
}

impl OperatorChain {
    /// Itself and the continuations that follow it.
    pub(super) fn segments(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |chain| match &chain.target {
            Target::Continuation(rest) => Some(rest),
            Target::Output | Target::Stage(_) => None,
        })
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

    /// Packs rows for this target.
    pub(super) fn pack(&self, parts: Vec<(Changes, Lineage)>) -> Result<ChainOutput> {
        let (rows, lineages): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        // A lineage keeps its split of input in memory.
        let lineages = if matches!(self, Self::Continuation(_)) { lineages } else { Vec::new() };
        let contents = match self {
            Self::Stage(stage_input) => stage_input.partitioner.apply(rows)?,
            Self::Output | Self::Continuation(_) => vec![rows],
        };
        Ok(ChainOutput { target: self.clone(), contents, lineages, counts: RowCounts::default() })
    }
}

impl<'a> ChainRunner<'a> {
    /// Rows of a runner with a greater `number` count as arriving later.
    pub(super) fn new(chain: &'a OperatorChain, context: SplitContext, number: u64) -> Self {
        let next_ordinal = number.wrapping_mul(ROWS_PER_RUNNER);
        let pre_aggregate = chain.target.pre_aggregation().map(|pre_aggregation| {
            let late = context.late.behind(pre_aggregation.lag);
            let (spec, shards) = (pre_aggregation.spec.clone(), chain.target.shards());
            (PreAggregate::new(spec, late, next_ordinal, shards), pre_aggregation)
        });
        let counts = RowCounts::default();
        Self { chain, context, pre_aggregate, next_ordinal, notes_earliest: false, counts }
    }

    /// Makes it note event times in pairs: the earliest and the latest of a run of rows.
    pub(super) fn with_earliest_times(self) -> Self {
        Self { notes_earliest: true, ..self }
    }

    /// Accounts for rows that the scan has left out, as if they had come as far as the first filter.
    pub(super) fn record_skipped(&mut self, skipped: &Skipped, watermark: Option<HeadWatermark>) {
        let is_filter = |step: &ChainStep| matches!(step, ChainStep::Step(Step::Filter(_), _));
        let passed = self.chain.steps.iter().take_while(|(step, _)| !is_filter(step));
        let meters = passed.map(|(_, meter)| meter).chain([&self.chain.origin]);
        meters.for_each(|meter| meter.count(skipped.rows as usize));
        if let Some(HeadWatermark { clause, max_lead, .. }) = watermark {
            skipped.event_times.iter().for_each(|times| self.note_times(times, clause, max_lead));
        }
    }

    fn note_times(&mut self, times: &ArrayRef, clause: usize, max_lead: Option<i64>) {
        let (latest, too_early) =
            latest_until(times, latest_allowed(self.context.moment, max_lead));
        if self.notes_earliest && latest.is_some() {
            let earliest = min(times.as_primitive::<TimestampMicrosecondType>());
            self.counts.event_times.extend(earliest.map(|earliest| (clause, earliest)));
        }
        self.counts.event_times.extend(latest.map(|latest| (clause, latest)));
        self.counts.too_early += too_early;
    }

    /// Rows that reach an aggregate stay until [`Self::finish`]; any others go to `out`.
    pub(super) fn push(&mut self, input: Changes, lineage: &Lineage, out: Emit<'_>) -> Result<()> {
        self.chain.origin.count(input.len());
        self.run_steps(&self.chain.steps, input, lineage, out)
    }

    fn run_steps(
        &mut self,
        steps: &[(ChainStep, Arc<Meter>)],
        mut input: Changes,
        lineage: &Lineage,
        out: Emit<'_>,
    ) -> Result<()> {
        if input.is_empty() {
            return Ok(());
        }
        let Some(((step, meter), rest)) = steps.split_first() else {
            return self.emit(input, lineage, out);
        };
        let SplitContext { moment, late, .. } = self.context;
        if matches!(step, ChainStep::Lookup(_) | ChainStep::Step(Step::Generate { .. }, _)) {
            input = unpack_dictionaries(input, 0)?;
        }
        match step {
            ChainStep::Pass => {}
            ChainStep::Number { is_inverted } => {
                let first = self.next_ordinal;
                self.next_ordinal += input.len() as u64;
                let mut columns = input.rows.columns().to_vec();
                let numbers = (first..self.next_ordinal).map(|n| if *is_inverted { !n } else { n });
                columns.push(Arc::new(UInt64Array::from_iter_values(numbers)));
                input = input.with_columns(columns)?;
            }
            ChainStep::Watermark { column, clause, max_lead } => {
                meter.timed(|| self.note_times(input.rows.column(*column), *clause, *max_lead));
            }
            ChainStep::LateFilter { time, lateness, lag, recorder } => {
                let evaluate = |input: &Changes| time.evaluate(&input.rows, moment);
                let times = evaluate(&input).map_err(|error| {
                    lineage.locate_error(error, &input, |rows| evaluate(rows).map(drop))
                })?;
                if let Some(dropped) = lateness.check(&times, late.behind(*lag)) {
                    recorder.record_dropped(&input, lineage, &dropped, &mut self.counts)?;
                    let kept = dropped.keep_mask();
                    input = input.filter(&kept)?;
                    meter.count(input.len());
                    return self.run_steps(
                        rest,
                        input,
                        &lineage.then(&[Selection::Mask(kept)]),
                        out,
                    );
                }
            }
            ChainStep::Lookup(lookup_join) => {
                return self.run_step(meter, rest, &input, lineage, out, |rows, out| {
                    lookup_join.run(rows, moment, out)
                });
            }
            ChainStep::Step(step, recorder) => {
                let no_event_time =
                    self.run_step(meter, rest, &input, lineage, out, |rows, out| {
                        step.run(rows, moment, out)
                    })?;
                let counts = &mut self.counts;
                return no_event_time.map_or(Ok(()), |rows| {
                    recorder.record(DropReason::NoEventTime, &input, lineage, &rows, counts)
                });
            }
        }
        meter.count(input.len());
        self.run_steps(rest, input, lineage, out)
    }

    /// Runs `step`, and takes its output along the `rest` of the chain.
    fn run_step<T>(
        &mut self,
        meter: &Meter,
        rest: &[(ChainStep, Arc<Meter>)],
        input: &Changes,
        lineage: &Lineage,
        out: Emit<'_>,
        step: impl Fn(&Changes, StepOutput<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut rest_failed = false;
        let outcome = meter.timed_except(|downstream| {
            step(input, &mut |rows, selections| {
                meter.count(rows.len());
                let lineage = lineage.then(selections);
                let outcome = downstream.run(|| self.run_steps(rest, rows, &lineage, out));
                outcome.inspect_err(|_| rest_failed = true)
            })
        });
        let alone = |rows: &Changes| step(rows, &mut |_, _| Ok(())).map(drop);
        match outcome {
            Err(error) if !rest_failed => Err(lineage.locate_error(error, input, alone)),
            outcome => outcome,
        }
    }

    fn emit(&mut self, input: Changes, lineage: &Lineage, out: Emit<'_>) -> Result<()> {
        let Some((pre_aggregate, pre_aggregation)) = &mut self.pre_aggregate else {
            return out(unpack_dictionaries(input, 0)?, lineage);
        };
        let SplitContext { moment, late, .. } = self.context;
        let aggregate = |into: &mut PreAggregate, input: &Changes| {
            let mut dropped = None;
            pre_aggregation.inputs.run(input, moment, &mut |rows, _| {
                into.push(unpack_dictionaries(rows, pre_aggregation.keys)?).map(|it| dropped = it)
            })?;
            Ok(dropped)
        };
        let dropped =
            pre_aggregation.meter.timed(|| aggregate(pre_aggregate, &input)).map_err(|error| {
                let empty = || {
                    PreAggregate::new(
                        pre_aggregation.spec.clone(),
                        late.behind(pre_aggregation.lag),
                        0,
                        1,
                    )
                };
                lineage.locate_error(error, &input, |rows| aggregate(&mut empty(), rows).map(drop))
            })?;
        match dropped.zip(pre_aggregation.recorder.as_ref()) {
            Some((dropped, recorder)) => {
                recorder.record_dropped(&input, lineage, &dropped, &mut self.counts)
            }
            None => Ok(()),
        }
    }

    /// The chain output, given the rows that went to `out` and are still to be delivered.
    pub(super) fn finish(self, rows: Vec<(Changes, Lineage)>) -> Result<ChainOutput> {
        let mut output = ChainOutput { counts: self.counts, ..self.chain.target.pack(rows)? };
        if let Some((pre_aggregate, pre_aggregation)) = self.pre_aggregate {
            let partials = pre_aggregation.meter.timed(|| pre_aggregate.finish())?;
            for (shard, rows) in output.contents.iter_mut().zip(partials) {
                shard.extend(rows);
            }
        }
        Ok(output)
    }
}

/// The latest event time that moves a watermark.
pub(super) fn latest_allowed(moment: EvalContext, max_lead: Option<i64>) -> i64 {
    max_lead.map_or(i64::MAX, |lead| moment.now_micros.saturating_add(lead))
}

/// The same rows with plain strings in place of any dictionaries, from the column `first` on.
fn unpack_dictionaries(rows: Changes, first: usize) -> Result<Changes> {
    let is_dictionary = |column: &ArrayRef| column.as_dictionary_opt::<Int32Type>().is_some();
    if !rows.rows.columns()[first..].iter().any(is_dictionary) {
        return Ok(rows);
    }
    let mut columns = rows.rows.columns().to_vec();
    for column in &mut columns[first..] {
        *column = unpack_dictionary(column)?;
    }
    rows.with_columns(columns)
}
