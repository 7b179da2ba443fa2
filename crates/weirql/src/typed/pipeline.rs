//! Runs a compiled graph under the driver, one batch per interval.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, LargeBinaryArray, UInt64Array};
use arrow::datatypes::{Int64Type, UInt64Type};
use chrono::DateTime;
use serde_json::Value;
use weirql_connectors::sink::{BatchInfo, Sink};
use weirql_operators::{BatchTime, BufferedOutput, Changes, StateMetrics};
use weirql_plan::StateDescription;
use weirql_types::{Error, Result};

use super::compiler::{BatchStamp, CompiledGraph, Stage, StageInput};
use super::history::History;
use weirql_runtime::{
    Clock, Execution, Feed, JobQueue, Journal, LocalState, Record, Records, Replay, RowCounts,
    Scheduling, SplitProcessor, StateProgress,
};

/// The stage of the record that holds the schedule. Those of the windows follow it.
const SCHEDULE: usize = 0;

pub(super) struct TypedPipeline {
    processors: Vec<SplitProcessor<Vec<StageInput>>>,
    stages: Vec<Box<dyn Stage>>,
    max_window: u64,
    interval: Duration,
    /// The number of the latest batch, and of the last on which the input so far bears.
    batch: u64,
    last_affected: u64,
    /// The time of the next batch, in microseconds since the epoch and on the query's own clock.
    next_time: i64,
    next_start: Duration,
    /// The time of the latest batch, and of one that an earlier run began and that comes next.
    last_time: i64,
    redone_time: Option<i64>,
    journal: Option<Journal>,
}

/// What a checkpoint matches a compiled graph by.
pub(super) fn state_description(compiled: &CompiledGraph, interval: Duration) -> StateDescription {
    let inputs = compiled.sources.iter().rev().filter_map(|(feed, _)| feed.name.clone());
    let windows = histories(&compiled.stages).map(|(_, history)| history.signature.clone());
    StateDescription::of_typed_streams(interval, inputs, windows)
}

/// Those of the stages that have one, numbered so that other stages may come and go.
fn histories(stages: &[Box<dyn Stage>]) -> impl Iterator<Item = (usize, &History)> {
    (SCHEDULE + 1..).zip(stages.iter().rev().filter_map(|stage| stage.history()))
}

/// A record of one row: the number of a batch, and a value.
fn record(stage: usize, batch: u64, value: ArrayRef) -> Result<Record> {
    let rows = Changes::from_columns(vec![Arc::new(UInt64Array::from(vec![batch])), value], 1)?;
    Ok(Record { stage, part: 0, rows })
}

impl TypedPipeline {
    /// The wall clock is read only here, so that setting it moves no window.
    pub(super) fn new(
        compiled: CompiledGraph,
        interval: Duration,
        clock: &dyn Clock,
    ) -> (Self, Vec<Feed>) {
        let (feeds, processors) = compiled.sources.into_iter().rev().unzip();
        let (now, micros) = (clock.now(), interval.as_micros() as i64);
        let wait = micros - now.rem_euclid(micros);
        let pipeline = Self {
            processors,
            stages: compiled.stages,
            max_window: compiled.max_window,
            interval,
            batch: 0,
            last_affected: 0,
            next_time: now + wait,
            next_start: clock.elapsed() + Duration::from_micros(wait as u64),
            last_time: i64::MIN,
            redone_time: None,
            journal: None,
        };
        (pipeline, feeds)
    }

    fn push_to_stages(&mut self, parts: Vec<StageInput>) -> Result<()> {
        parts.into_iter().try_for_each(|part| self.stages[part.stage].accept(part))
    }

    /// Gives the schedule, and what the windows have of the batches from `first` on.
    fn write(&self, first: u64, to: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        let time = Arc::new(Int64Array::from(vec![self.last_time]));
        to(record(SCHEDULE, self.last_affected, time)?)?;
        for (stage, History { batches, .. }) in histories(&self.stages) {
            let start = batches.partition_point(|(batch, _)| *batch < first);
            for (batch, encoded) in batches.range(start..) {
                to(record(stage, *batch, Arc::new(LargeBinaryArray::from_vec(vec![encoded])))?)?;
            }
        }
        Ok(())
    }

    /// Restores a record, or gives `None` if it is not one of these.
    fn read(&mut self, Record { stage, rows, .. }: Record) -> Option<Result<()>> {
        let [batch, value] = rows.rows.columns() else { return None };
        let batch = batch.as_primitive_opt::<UInt64Type>()?.iter().next()??;
        if stage == SCHEDULE {
            self.last_affected = batch;
            self.last_time = value.as_primitive_opt::<Int64Type>()?.value(0);
            return Some(Ok(()));
        }
        let mut windows = self.stages.iter_mut().rev().filter(|stage| stage.history().is_some());
        Some(windows.nth(stage - 1)?.restore(batch, value.as_binary_opt::<i64>()?.value(0)))
    }

    /// Keeps times rising, though the clock was set back or batches ran ahead of it.
    fn advance_time(&mut self, time: i64) {
        self.last_time = time;
        self.next_time = self.next_time.max(time.saturating_add(self.interval.as_micros() as i64));
    }
}

impl Execution for TypedPipeline {
    type SplitOutput = Vec<StageInput>;

    fn split_processor(&self, feed: usize) -> SplitProcessor<Self::SplitOutput> {
        self.processors[feed].clone()
    }

    fn begin_batch(&mut self, _: &BatchInfo, _: BatchTime) -> Result<()> {
        self.batch += 1;
        Ok(())
    }

    fn push(&mut self, parts: Vec<StageInput>, _: &JobQueue, _: &mut RowCounts) -> Result<()> {
        self.last_affected = self.batch.saturating_add(self.max_window);
        self.push_to_stages(parts)
    }

    fn end_batch(&mut self, pool: &JobQueue, counts: &mut RowCounts) -> Result<()> {
        let redone_time = self.redone_time.take();
        self.advance_time(redone_time.unwrap_or(self.next_time));
        let time = DateTime::from_timestamp_micros(self.last_time).unwrap_or_default();
        let stamp = BatchStamp { number: self.batch, time };
        for index in (0..self.stages.len()).rev() {
            let jobs = self.stages[index].end_batch(stamp, counts)?;
            let outputs = pool.in_sink(|| pool.run_all(jobs))?;
            outputs.into_iter().try_for_each(|parts| self.push_to_stages(parts))?;
        }
        if redone_time.is_none() {
            self.next_start += self.interval;
        }
        self.journal.as_ref().map_or(Ok(()), |journal| self.write(self.batch, &mut &**journal))
    }

    fn sink(&mut self) -> Option<&mut dyn Sink> {
        None
    }

    fn buffered(&mut self) -> Result<Vec<BufferedOutput>> {
        Ok(self.stages.iter().map(|stage| stage.open_windows(self.batch)).collect())
    }

    fn measure(&self) -> (StateMetrics, Vec<StateProgress>) {
        let rows = self.stages.iter().map(|stage| stage.buffered_rows() as u64).sum();
        let bytes = histories(&self.stages).map(|(_, history)| history.bytes).sum();
        (StateMetrics { rows, bytes, ..StateMetrics::default() }, Vec::new())
    }
}

impl LocalState for TypedPipeline {
    fn keep_journal(&mut self, journal: Journal) {
        self.journal = Some(journal);
    }

    fn save(&mut self, to: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        self.write(0, to)
    }

    fn load(&mut self, record: Record, _: &JobQueue) -> Result<()> {
        self.read(record)
            .ok_or_else(|| Error::data("the checkpoint is not one of typed streams"))?
    }

    fn replay(&mut self, _: BatchTime, records: Records<'_>, pool: &JobQueue) -> Result<()> {
        for record in records {
            self.load(record?, pool)?;
        }
        Ok(())
    }

    fn restored(&mut self, time: BatchTime, _: &JobQueue) -> Result<()> {
        self.batch = time.batch_id + 1;
        self.advance_time(self.last_time);
        Ok(())
    }
}

impl Replay for TypedPipeline {
    fn batch_choices(&self) -> Value {
        self.redone_time.unwrap_or(self.next_time).into()
    }

    fn redo(&mut self, choices: &Value) {
        self.redone_time = choices.as_i64();
    }
}

impl Scheduling for TypedPipeline {
    fn is_due(&self, _: i64, _: bool) -> bool {
        false
    }

    fn flushes_at_end(&self) -> bool {
        false
    }

    fn next_start(&self) -> Option<Duration> {
        Some(self.next_start)
    }

    fn continues_after_input(&self) -> bool {
        self.batch < self.last_affected
    }

    fn is_closed(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_closed())
    }
}
