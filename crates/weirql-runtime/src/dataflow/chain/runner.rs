//! Takes rows along a chain, in bounded memory whatever its steps make of them.
//!
//! A step that makes too much of a chunk is given slices of it. A split's job stops when its output
//! has filled the split's memory, and the driver resumes the same runner, delivering each result at
//! once. Where the job stops changes no chunk and no order, and so no result.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::compute::min;
use arrow::datatypes::{Int32Type, TimestampMicrosecondType};
use weirql_formats::read::Skipped;
use weirql_operators::{Changes, PreAggregate, Selection, Step, StepOutput, latest_until};
use weirql_types::{Error, MAX_CHUNK_BYTES, Result, column_bytes, unpack_dictionary};

use super::deferred_work::{DeferredWork, Work};
use super::slice_size::SliceSize;
use super::{ChainOutput, ChainStep, OperatorChain, PreAggregation, latest_allowed};
use crate::dataflow::lineage::Lineage;
use crate::dataflow::meters::Meter;
use crate::dataflow::rejects::DropReason;
use crate::dataflow::scan_filter::HeadWatermark;
use crate::{RowCounts, SplitContext, SplitLimiter, resident};

/// Each runner has this many ordinals for its rows, so that runners can number rows on their own.
const ROWS_PER_RUNNER: u64 = 1 << 28;

type Emit<'a> = &'a mut dyn FnMut(ChainOutput) -> Result<()>;

/// Takes one split of input along a chain. It touches no shared state.
pub(in crate::dataflow) struct ChainRunner {
    chain: Arc<OperatorChain>,
    context: SplitContext,
    mode: Mode,
    pre_aggregate: Option<PreAggregate>,
    next_ordinal: u64,
    /// Whether each latest event time that it notes follows the earliest of the same rows.
    notes_earliest: bool,
    counts: RowCounts,
    /// For each step, and then for the target.
    slice_sizes: Vec<SliceSize>,
    /// The bytes of its output so far, and of the partial aggregates that it holds.
    emitted_bytes: usize,
    partial_bytes: usize,
    deferred: DeferredWork,
}

/// What becomes of a runner's output.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// It is delivered at once.
    Streaming,
    /// It is kept for the driver, up to so many bytes.
    Buffering(usize),
    /// It is delivered at once, and rows are cut as they would have been while buffering.
    Resumed,
}

/// How a step has fared with some rows.
enum Attempt<T = ()> {
    Done(T),
    /// It makes too much of several rows. Nothing has been passed on, so they can be given again.
    TooLarge,
    /// The step makes more of a single row than a job can keep.
    NeedsStreaming,
}

impl ChainRunner {
    /// Rows of a runner with a greater `number` count as arriving later.
    pub(in crate::dataflow) fn new(
        chain: &Arc<OperatorChain>,
        context: SplitContext,
        number: u64,
    ) -> Self {
        let next_ordinal = number.wrapping_mul(ROWS_PER_RUNNER);
        let pre_aggregate = chain.target.pre_aggregation().map(|pre_aggregation| {
            pre_aggregation.start(context, next_ordinal, chain.target.shards())
        });
        Self {
            chain: chain.clone(),
            context,
            mode: Mode::Streaming,
            pre_aggregate,
            next_ordinal,
            notes_earliest: false,
            counts: RowCounts::default(),
            slice_sizes: vec![SliceSize::UNLIMITED; chain.steps.len() + 1],
            emitted_bytes: 0,
            partial_bytes: 0,
            deferred: DeferredWork::default(),
        }
    }

    /// Makes it stop once it has emitted about `bytes`, and leave the rest for [`Self::resume`].
    /// The rest stays in memory as long as `limiter` has permits free.
    pub(in crate::dataflow) fn with_max_output(
        mut self,
        bytes: usize,
        limiter: &SplitLimiter,
    ) -> Self {
        self.deferred.limiter = Some(limiter.clone());
        Self { mode: Mode::Buffering(bytes), ..self }
    }

    /// Makes it note event times in pairs: the earliest and the latest of a range of rows.
    pub(in crate::dataflow) fn with_earliest_times(self) -> Self {
        Self { notes_earliest: true, ..self }
    }

    /// Accounts for rows that the scan has left out, as if they had come as far as the first filter.
    pub(in crate::dataflow) fn record_skipped(
        &mut self,
        skipped: &Skipped,
        watermark: Option<HeadWatermark>,
    ) {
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

    /// Takes rows to `out`. Those that reach an aggregate may stay until [`Self::finish`].
    pub(in crate::dataflow) fn push(
        &mut self,
        rows: Changes,
        lineage: &Lineage,
        out: Emit<'_>,
    ) -> Result<()> {
        self.chain.origin.count(rows.len());
        resident::check(&self.chain.origin.title)?;
        if self.is_full() && !rows.is_empty() {
            // A split may decode to any size, so this is the only deferred work that spills.
            let (passes, lineage) = (0..self.chain.passes(0), lineage.clone());
            let work = Work { step: 0, passes, rows, lineage };
            return self.deferred.push(work, self.context.max_bytes / 4);
        }
        self.enter(0, rows, lineage.clone(), out)
    }

    /// The last of its output, or the runner itself if it has work left.
    pub(in crate::dataflow) fn finish(self) -> Result<ChainOutput> {
        let mut output = self.chain.target.empty_output();
        if !self.deferred.is_empty() {
            return Ok(ChainOutput { rest: Some(Box::new(self)), ..output });
        }
        if let Some((partials, pre_aggregation)) =
            self.pre_aggregate.zip(self.chain.target.pre_aggregation())
        {
            output.contents = pre_aggregation.meter.timed(|| partials.finish())?;
        }
        Ok(ChainOutput { counts: self.counts, ..output })
    }

    /// Does the work that it has left, and gives the last of its output.
    pub(in crate::dataflow) fn resume(mut self, out: Emit<'_>) -> Result<ChainOutput> {
        self.mode = Mode::Resumed;
        while let Some(work) = self.deferred.pop()? {
            self.run(work, out)?;
        }
        self.finish()
    }

    /// Once this holds it stays so, which keeps the deferred work in order.
    fn is_full(&self) -> bool {
        let Mode::Buffering(max_bytes) = self.mode else { return false };
        !self.deferred.is_empty() || self.emitted_bytes + self.partial_bytes > max_bytes
    }

    fn enter(&mut self, step: usize, rows: Changes, lineage: Lineage, out: Emit<'_>) -> Result<()> {
        self.run(Work { step, passes: 0..self.chain.passes(step), rows, lineage }, out)
    }

    fn run(&mut self, work: Work, out: Emit<'_>) -> Result<()> {
        let Work { step, passes, rows, lineage } = work;
        for pass in passes.clone().filter(|_| !rows.is_empty()) {
            if self.is_full() {
                let work = Work { step, passes: pass..passes.end, rows: rows.clone(), lineage };
                return self.deferred.push(work, usize::MAX);
            }
            self.run_in_slices(step, pass, &rows, &lineage, out)?;
        }
        Ok(())
    }

    /// Makes one pass of a step over `rows`, in slices that it can take.
    fn run_in_slices(
        &mut self,
        step: usize,
        pass: usize,
        rows: &Changes,
        lineage: &Lineage,
        out: Emit<'_>,
    ) -> Result<()> {
        let (chain, mut start) = (self.chain.clone(), 0);
        let part = |start: usize, length: usize| match length == rows.len() {
            true => (rows.clone(), lineage.clone()),
            false => (rows.slice(start, length), lineage.then(&[Selection::From(start as u32)])),
        };
        while start < rows.len() && !self.is_full() {
            let length = self.slice_sizes[step].rows.min(chain.max_rows(step));
            let (slice, lineage) = part(start, length.min(rows.len() - start));
            let attempt = match step < chain.steps.len() {
                true => self.attempt_step(&chain, (step, pass), &slice, &lineage, out)?,
                false => self.attempt_target(&chain, &slice, &lineage, out)?,
            };
            match attempt {
                Attempt::Done(()) => {
                    start += slice.len();
                    self.slice_sizes[step].record_fit();
                }
                Attempt::TooLarge => self.slice_sizes[step].halve(slice.len()),
                Attempt::NeedsStreaming => break,
            }
        }
        if start == rows.len() {
            return Ok(());
        }
        let (rows, lineage) = part(start, rows.len() - start);
        self.deferred.push(Work { step, passes: pass..pass + 1, rows, lineage }, usize::MAX)
    }

    /// Runs a step on `input`, and takes its output along the rest of the chain.
    fn attempt_step(
        &mut self,
        chain: &OperatorChain,
        (index, pass): (usize, usize),
        input: &Changes,
        lineage: &Lineage,
        out: Emit<'_>,
    ) -> Result<Attempt> {
        let (step, meter) = &chain.steps[index];
        let SplitContext { moment, late, .. } = self.context;
        let (mut input, mut lineage) = (input.clone(), lineage.clone());
        if matches!(step, ChainStep::Lookup(_) | ChainStep::Step(Step::Generate { .. }, _)) {
            input = match unpack_dictionaries(input, 0) {
                Err(error) if error.fits_with_fewer_rows() => return Ok(Attempt::TooLarge),
                unpacked => unpacked?,
            };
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
                let times = match evaluate(&input) {
                    Ok(times) => times,
                    Err(error) => {
                        return failed(error, &input, &lineage, &|rows| evaluate(rows).map(drop));
                    }
                };
                if let Some(dropped) = lateness.check(&times, late.behind(*lag)) {
                    recorder.record_dropped(&input, &lineage, &dropped, &mut self.counts)?;
                    let kept = dropped.keep_mask();
                    input = input.filter(&kept)?;
                    lineage = lineage.then(&[Selection::Mask(kept)]);
                }
            }
            ChainStep::Lookup(lookup_join) => {
                let join = |rows: &Changes, out: StepOutput<'_>| lookup_join.run(rows, moment, out);
                return self.run_step((index, meter), &input, &lineage, out, &join);
            }
            ChainStep::Step(step, recorder) => {
                let run = |rows: &Changes, out: StepOutput<'_>| step.run(pass, rows, moment, out);
                return Ok(match self.run_step((index, meter), &input, &lineage, out, &run)? {
                    Attempt::Done(no_event_time) => {
                        if let Some(rows) = no_event_time {
                            let (reason, counts) = (DropReason::NoEventTime, &mut self.counts);
                            recorder.record(reason, &input, &lineage, &rows, counts)?;
                        }
                        Attempt::Done(())
                    }
                    Attempt::TooLarge => Attempt::TooLarge,
                    Attempt::NeedsStreaming => Attempt::NeedsStreaming,
                });
            }
        }
        meter.count(input.len());
        self.enter(index + 1, input, lineage, out).map(Attempt::Done)
    }

    /// Runs `step`, which is at `index` in the chain, and takes its output along the rest.
    ///
    /// A step cannot be stopped halfway. So a runner that may have to stop gathers the step's output
    /// first, and discards it if it grows too large.
    fn run_step<T>(
        &mut self,
        (index, meter): (usize, &Meter),
        input: &Changes,
        lineage: &Lineage,
        out: Emit<'_>,
        step: &dyn Fn(&Changes, StepOutput<'_>) -> Result<T>,
    ) -> Result<Attempt<T>> {
        let streams =
            self.mode == Mode::Streaming || self.mode == Mode::Resumed && input.len() == 1;
        let (mut gathered, mut bytes) = (Vec::<(Changes, Lineage)>::new(), 0);
        let (mut has_passed_on, mut rest_failed) = (false, false);
        let outcome = meter.timed_except(|downstream| {
            step(input, &mut |rows, selections| {
                let lineage = lineage.then(selections);
                if streams {
                    has_passed_on = true;
                    meter.count(rows.len());
                    let outcome = resident::check(&meter.title).and_then(|()| {
                        downstream.run(|| self.enter(index + 1, rows, lineage, out))
                    });
                    return outcome.inspect_err(|_| rest_failed = true);
                }
                // The step bounds each chunk itself, so a lone one is not measured.
                bytes +=
                    gathered.last().map_or(0, |(it, _)| it.bytes() + size_of::<u32>() * it.len());
                gathered.push((rows, lineage));
                if bytes > MAX_CHUNK_BYTES { Err(too_large()) } else { Ok(()) }
            })
        });
        let alone = |rows: &Changes| step(rows, &mut |_, _| Ok(())).map(drop);
        let result = match outcome {
            Ok(result) => result,
            Err(error) if rest_failed => return Err(error),
            Err(error) if has_passed_on => return Err(lineage.locate_error(error, input, alone)),
            Err(_) if bytes > MAX_CHUNK_BYTES && input.len() == 1 => {
                return Ok(Attempt::NeedsStreaming);
            }
            Err(error) => return failed(error, input, lineage, &alone),
        };
        resident::check(&meter.title)?;
        for (rows, lineage) in gathered {
            meter.count(rows.len());
            self.enter(index + 1, rows, lineage, out)?;
        }
        Ok(Attempt::Done(result))
    }

    /// Gives `input` to the chain's target.
    fn attempt_target(
        &mut self,
        chain: &OperatorChain,
        input: &Changes,
        lineage: &Lineage,
        out: Emit<'_>,
    ) -> Result<Attempt> {
        if let Some(pre_aggregation) = chain.target.pre_aggregation() {
            return self.attempt_aggregate(pre_aggregation, input, lineage, out);
        }
        match unpack_dictionaries(input.clone(), 0) {
            Err(error) if error.fits_with_fewer_rows() => Ok(Attempt::TooLarge),
            rows => self.emit(chain.target.pack(rows?, lineage)?, out).map(Attempt::Done),
        }
    }

    fn attempt_aggregate(
        &mut self,
        pre_aggregation: &PreAggregation,
        input: &Changes,
        lineage: &Lineage,
        out: Emit<'_>,
    ) -> Result<Attempt> {
        let PreAggregation { inputs, keys, recorder, meter, max_bytes, .. } = pre_aggregation;
        let context = self.context;
        let partials = self.pre_aggregate.as_mut().expect("the target is an aggregate");
        let aggregate = |into: &mut PreAggregate, input: &Changes, has_added: &mut bool| {
            let mut dropped = None;
            inputs.run(0, input, context.moment, &mut |rows, _| {
                let rows = unpack_dictionaries(rows, *keys)?;
                *has_added = true;
                into.push(rows).map(|it| dropped = it)
            })?;
            Ok(dropped)
        };
        let alone = |rows: &Changes| -> Result<()> {
            aggregate(&mut pre_aggregation.start(context, 0, 1), rows, &mut false).map(drop)
        };
        let mut has_added = false;
        let dropped = match meter.timed(|| aggregate(partials, input, &mut has_added)) {
            Ok(dropped) => dropped,
            Err(error) if has_added => return Err(lineage.locate_error(error, input, alone)),
            Err(error) => return failed(error, input, lineage, &alone),
        };
        if let Some((dropped, recorder)) = dropped.zip(recorder.as_ref()) {
            recorder.record_dropped(input, lineage, &dropped, &mut self.counts)?;
        }
        resident::check(&meter.title)?;
        self.partial_bytes = partials.bytes();
        if self.partial_bytes > *max_bytes {
            let contents = meter.timed(|| partials.flush())?;
            self.partial_bytes = 0;
            self.emit(ChainOutput { contents, ..self.chain.target.empty_output() }, out)?;
        }
        Ok(Attempt::Done(()))
    }

    fn emit(&mut self, output: ChainOutput, out: Emit<'_>) -> Result<()> {
        if let Mode::Buffering(_) = self.mode {
            self.emitted_bytes += output.bytes();
        }
        out(output)
    }
}

/// What comes of a step that has failed on `input` before it has passed anything on.
fn failed<T>(
    error: Error,
    input: &Changes,
    lineage: &Lineage,
    attempt: &dyn Fn(&Changes) -> Result<()>,
) -> Result<Attempt<T>> {
    match error.fits_with_fewer_rows() && input.len() > 1 {
        true => Ok(Attempt::TooLarge),
        false => Err(lineage.locate_error(error, input, attempt)),
    }
}

fn too_large() -> Error {
    Error::too_many_bytes("a chunk of rows is too large")
}

/// The same rows with plain strings in place of any dictionaries, from the column `first` on.
fn unpack_dictionaries(rows: Changes, first: usize) -> Result<Changes> {
    let is_dictionary = |column: &&ArrayRef| column.as_dictionary_opt::<Int32Type>().is_some();
    let dictionaries = rows.rows.columns()[first..].iter().filter(is_dictionary);
    match dictionaries.map(|column| column_bytes(column)).sum::<usize>() {
        0 => return Ok(rows),
        bytes if bytes > MAX_CHUNK_BYTES && rows.len() > 1 => return Err(too_large()),
        _ => {}
    }
    let mut columns = rows.rows.columns().to_vec();
    for column in &mut columns[first..] {
        *column = unpack_dictionary(column)?;
    }
    rows.with_columns(columns)
}
