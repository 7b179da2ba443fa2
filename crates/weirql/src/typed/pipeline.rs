//! Runs a circuit under the driver, one batch per interval.

use std::time::Duration;

use chrono::DateTime;
use weirql_connectors::sink::BatchInfo;
use weirql_operators::{BatchTime, Held, Measure};
use weirql_types::Result;

use super::wiring::{Circuit, Part, Stage, Tick};
use crate::query::StateProgress;
use crate::run::{Carry, Clock, Feed, Pipeline, Pool, Tally};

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
        };
        (pipeline, feeds)
    }

    fn hand_over(&mut self, parts: Vec<Part>) -> Result<()> {
        parts.into_iter().try_for_each(|part| self.stages[part.stage].accept(part))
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
        let time = DateTime::from_timestamp_micros(self.next_time).unwrap_or_default();
        let tick = Tick { number: self.batch, time };
        for index in (0..self.stages.len()).rev() {
            let jobs = self.stages[index].end_batch(tick, tally)?;
            pool.run_all(jobs)?.into_iter().try_for_each(|parts| self.hand_over(parts))?;
        }
        self.next_time += self.interval.as_micros() as i64;
        self.next_start += self.interval;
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

    fn held(&self) -> Vec<Held> {
        self.stages.iter().map(|stage| stage.open_windows(self.batch)).collect()
    }

    fn measure(&self) -> (Measure, Vec<StateProgress>) {
        let rows = self.stages.iter().map(|stage| stage.held_rows() as u64).sum();
        (Measure { rows, ..Measure::default() }, Vec::new())
    }
}
