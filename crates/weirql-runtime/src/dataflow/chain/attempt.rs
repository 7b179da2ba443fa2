//! Tries one step of a chain, or its target, on a slice of rows that may prove too large.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::Int32Type;
use weirql_operators::{Changes, PreAggregate, Selection, Step, StepOutput};
use weirql_types::{Error, MAX_CHUNK_BYTES, Result, column_bytes, unpack_dictionary};

use super::runner::{ChainRunner, Emit, Mode};
use super::{ChainOutput, ChainStep, OperatorChain, PreAggregation};
use crate::dataflow::lineage::Lineage;
use crate::dataflow::meters::Meter;
use crate::dataflow::rejects::DropReason;
use crate::{SplitContext, resident};

/// How a step has fared with some rows.
pub(super) enum Attempt<T = ()> {
    Done(T),
    /// It makes too much of several rows. Nothing has been passed on, so they can be given again.
    TooLarge,
    /// The step makes more of a single row than a job can keep.
    NeedsStreaming,
}

impl ChainRunner {
    /// Runs a step on `input`, and takes its output along the rest of the chain.
    pub(super) fn attempt_step(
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
    pub(super) fn attempt_target(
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
