//! Runs a circuit under the driver, one batch per interval.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, LargeBinaryArray, UInt64Array};
use arrow::datatypes::{Int64Type, UInt64Type};
use chrono::DateTime;
use serde_json::Value;
use weirql_connectors::sink::BatchInfo;
use weirql_operators::{BatchTime, Changes, Held, Measure};
use weirql_plan::Meaning;
use weirql_types::{Error, Result};

use super::history::History;
use super::wiring::{Circuit, Part, Stage, Tick};
use crate::query::StateProgress;
use crate::run::{Carry, Clock, Feed, Journal, Pipeline, Pool, Record, Records, Tally};

/// The stage of the record that holds the timetable. Those of the windows follow it.
const TIMETABLE: usize = 0;

pub(super) struct Timetabled {
    carries: Vec<Carry<Vec<Part>>>,
    stages: Vec<Box<dyn Stage>>,
    reach: u64,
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

/// What the state of a circuit means. Checkpoints store it, so its wording never changes.
pub(super) fn meaning(circuit: &Circuit, interval: Duration) -> Vec<Meaning> {
    let interval = ("batch interval".to_owned(), format!("{} ms", interval.as_millis()));
    let context = Meaning { part: "context".to_owned(), facts: vec![interval] };
    let inputs = circuit.inlets.iter().rev().filter_map(|(feed, _)| feed.name.clone());
    let inputs = inputs.map(|part| Meaning { part, facts: Vec::new() });
    let windows = histories(&circuit.stages).map(|(_, history)| history.meaning.clone());
    [context].into_iter().chain(inputs).chain(windows).collect()
}

/// Those of the stages that have one, numbered so that other stages may come and go.
fn histories(stages: &[Box<dyn Stage>]) -> impl Iterator<Item = (usize, &History)> {
    (TIMETABLE + 1..).zip(stages.iter().rev().filter_map(|stage| stage.history()))
}

/// A record of one row: the number of a batch, and a value.
fn record(stage: usize, batch: u64, value: ArrayRef) -> Result<Record> {
    let rows = Changes::from_columns(vec![Arc::new(UInt64Array::from(vec![batch])), value], 1)?;
    Ok(Record { stage, part: 0, rows })
}

impl Timetabled {
    /// The wall clock is read only here, so that setting it moves no window.
    pub(super) fn new(
        circuit: Circuit,
        interval: Duration,
        clock: &dyn Clock,
    ) -> (Self, Vec<Feed>) {
        let (feeds, carries) = circuit.inlets.into_iter().rev().unzip();
        let (now, micros) = (clock.now(), interval.as_micros() as i64);
        let wait = micros - now.rem_euclid(micros);
        let pipeline = Self {
            carries,
            stages: circuit.stages,
            reach: circuit.reach,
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

    fn hand_over(&mut self, parts: Vec<Part>) -> Result<()> {
        parts.into_iter().try_for_each(|part| self.stages[part.stage].accept(part))
    }

    /// Gives the timetable, and what the windows have of the batches from `first` on.
    fn write(&self, first: u64, to: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        let time = Arc::new(Int64Array::from(vec![self.last_time]));
        to(record(TIMETABLE, self.last_affected, time)?)?;
        for (stage, History { batches, .. }) in histories(&self.stages) {
            let start = batches.partition_point(|(batch, _)| *batch < first);
            for (batch, encoded) in batches.range(start..) {
                to(record(stage, *batch, Arc::new(LargeBinaryArray::from_vec(vec![encoded])))?)?;
            }
        }
        Ok(())
    }

    /// Takes a record back, or gives `None` if it is not one of these.
    fn read(&mut self, Record { stage, rows, .. }: Record) -> Option<Result<()>> {
        let [batch, value] = rows.rows.columns() else { return None };
        let batch = batch.as_primitive_opt::<UInt64Type>()?.iter().next()??;
        if stage == TIMETABLE {
            self.last_affected = batch;
            self.last_time = value.as_primitive_opt::<Int64Type>()?.value(0);
            return Some(Ok(()));
        }
        let mut windows = self.stages.iter_mut().rev().filter(|stage| stage.history().is_some());
        Some(windows.nth(stage - 1)?.recall(batch, value.as_binary_opt::<i64>()?.value(0)))
    }

    /// Keeps times rising, though the clock was set back or batches ran ahead of it.
    fn pass(&mut self, time: i64) {
        self.last_time = time;
        self.next_time = self.next_time.max(time.saturating_add(self.interval.as_micros() as i64));
    }
}

impl Pipeline for Timetabled {
    type Parcel = Vec<Part>;

    fn carry(&self, feed: usize) -> Carry<Self::Parcel> {
        self.carries[feed].clone()
    }

    fn begin_batch(&mut self, _: &BatchInfo, _: BatchTime) -> Result<()> {
        self.batch += 1;
        Ok(())
    }

    fn deliver(&mut self, parts: Vec<Part>, _: &Pool, _: &mut Tally) -> Result<()> {
        self.last_affected = self.batch.saturating_add(self.reach);
        self.hand_over(parts)
    }

    fn end_batch(&mut self, pool: &Pool, tally: &mut Tally) -> Result<()> {
        let redone_time = self.redone_time.take();
        self.pass(redone_time.unwrap_or(self.next_time));
        let time = DateTime::from_timestamp_micros(self.last_time).unwrap_or_default();
        let tick = Tick { number: self.batch, time };
        for index in (0..self.stages.len()).rev() {
            let jobs = self.stages[index].end_batch(tick, tally)?;
            pool.run_all(jobs)?.into_iter().try_for_each(|parts| self.hand_over(parts))?;
        }
        if redone_time.is_none() {
            self.next_start += self.interval;
        }
        self.journal.as_ref().map_or(Ok(()), |journal| self.write(self.batch, &mut &**journal))
    }

    fn keep_journal(&mut self, journal: Journal) {
        self.journal = Some(journal);
    }

    fn save(&mut self, to: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        self.write(0, to)
    }

    fn load(&mut self, record: Record, _: &Pool) -> Result<()> {
        self.read(record)
            .ok_or_else(|| Error::data("the checkpoint is not one of typed streams"))?
    }

    fn replay(&mut self, _: BatchTime, records: Records<'_>, pool: &Pool) -> Result<()> {
        for record in records {
            self.load(record?, pool)?;
        }
        Ok(())
    }

    fn restored(&mut self, time: BatchTime, _: &Pool) -> Result<()> {
        self.batch = time.batch_id + 1;
        self.pass(self.last_time);
        Ok(())
    }

    fn mark(&self) -> Value {
        self.redone_time.unwrap_or(self.next_time).into()
    }

    fn redo(&mut self, mark: &Value) -> Result<()> {
        self.redone_time = mark.as_i64();
        Ok(())
    }

    fn is_due(&self, _: i64, _: bool) -> bool {
        false
    }

    fn flushes_at_end(&self) -> bool {
        false
    }

    fn next_start(&self) -> Option<Duration> {
        Some(self.next_start)
    }

    fn lingers(&self) -> bool {
        self.batch < self.last_affected
    }

    fn is_closed(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_closed())
    }

    fn held(&mut self) -> Result<Vec<Held>> {
        Ok(self.stages.iter().map(|stage| stage.open_windows(self.batch)).collect())
    }

    fn measure(&self) -> (Measure, Vec<StateProgress>) {
        let rows = self.stages.iter().map(|stage| stage.held_rows() as u64).sum();
        let bytes = histories(&self.stages).map(|(_, history)| history.bytes).sum();
        (Measure { rows, bytes, ..Measure::default() }, Vec::new())
    }
}
