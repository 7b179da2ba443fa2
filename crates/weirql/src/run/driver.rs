//! Decides when micro-batches run, and at what watermark.

use std::time::Duration;

use weirql_connectors::sink::{BatchInfo, Sink};
use weirql_operators::{BatchTime, Watermark};
use weirql_types::Result;

use super::Controls;
use super::clock::Clock;
use super::health::Health;
use super::pool::Pool;
use super::reader::{Poll, Reader};
use super::stages::Stages;
use super::watermarks::Watermarks;
use crate::QuerySummary;
use crate::dataflow::Dataflow;

/// How often idle sources are asked for input, and a waiting query checks for a stop.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Driver<'a> {
    pool: Pool,
    reader: Reader,
    stages: Stages,
    watermarks: Watermarks,
    health: Vec<Health>,
    follows_watermark: bool,
    flushes_at_end: bool,
    /// The next batch, if it was opened while the one before it ran.
    ahead: Option<Result<Poll>>,
    /// When the trigger next lets a batch start.
    due: Duration,
    controls: Controls<'a>,
    clock: &'a dyn Clock,
    summary: &'a mut QuerySummary,
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        dataflow: Dataflow,
        sink: Box<dyn Sink>,
        controls: Controls<'a>,
        clock: &'a dyn Clock,
        summary: &'a mut QuerySummary,
    ) -> Result<Self> {
        let threads = controls.options.thread_count();
        Ok(Self {
            pool: Pool::new(threads)?,
            health: dataflow.feeds.iter().map(|_| Health::default()).collect(),
            reader: Reader::open(dataflow.feeds, controls.options.until, threads)?,
            stages: Stages::new(dataflow.stages, dataflow.output, sink),
            watermarks: Watermarks::new(dataflow.clauses),
            follows_watermark: dataflow.follows_watermark,
            flushes_at_end: dataflow.flushes_at_end,
            ahead: None,
            due: Duration::ZERO,
            controls,
            clock,
            summary,
        })
    }

    pub(super) fn run(mut self) -> Result<()> {
        while let Some(poll) = self.next_poll()? {
            let done = poll.is_done.iter().zip(&self.health).filter(|(is_done, _)| **is_done);
            done.into_iter().try_for_each(|(_, health)| health.finish())?;
            let watermark = self.watermarks.next(&poll.has_ended);
            if poll.has_ended.iter().all(|has_ended| *has_ended) {
                // Input with no rows at all still has an answer, such as a count of 0.
                if self.flushes_at_end || self.summary.batches == 0 {
                    self.run_batch(&poll, watermark, Watermark::End)?;
                }
                break;
            }
            if poll.has_input || self.follows_watermark && watermark > self.watermarks.current {
                self.run_batch(&poll, watermark, watermark)?;
            } else if poll.is_done.iter().all(|is_done| *is_done) {
                break;
            } else {
                self.clock.sleep(POLL_INTERVAL);
            }
        }
        self.stages.count_open(self.summary);
        Ok(())
    }

    /// Waits for the trigger and asks the sources for input, unless it is time to stop.
    fn next_poll(&mut self) -> Result<Option<Poll>> {
        // A batch that is open has taken rows that may not be there to read again, so it runs.
        if let Some(poll) = self.ahead.take().filter(|_| !self.stages.is_closed()) {
            return poll.map(Some);
        }
        while self.may_start(self.summary.batches) {
            let elapsed = self.clock.elapsed();
            if elapsed < self.due {
                self.clock.sleep((self.due - elapsed).min(POLL_INTERVAL));
                continue;
            }
            if let Some(interval) = self.controls.options.trigger.filter(|i| !i.is_zero()) {
                let into_interval = elapsed.as_nanos() % interval.as_nanos();
                self.due =
                    (elapsed - Duration::from_nanos(into_interval as u64)).saturating_add(interval);
            }
            return self.poll().map(Some);
        }
        Ok(None)
    }

    fn may_start(&self, batch: u64) -> bool {
        self.controls.options.max_batches.is_none_or(|max| batch < max)
            && !(self.controls.should_stop)()
            && !self.stages.is_closed()
    }

    fn poll(&mut self) -> Result<Poll> {
        let poll = self.reader.poll(self.clock.now(), self.watermarks.current);
        self.pass_on_warnings();
        poll
    }

    /// Runs a micro-batch under `watermark` that closes everything up to `evict`.
    fn run_batch(&mut self, poll: &Poll, watermark: Watermark, evict: Watermark) -> Result<()> {
        let time = BatchTime { late: self.watermarks.current, evict };
        self.watermarks.current = watermark;
        let batch = BatchInfo { id: self.summary.batches, watermark: watermark.instant() };
        self.stages.begin_batch(&batch, time, poll.now)?;
        if poll.has_input {
            self.take_input()?;
        }
        for (clause, event_time) in self.stages.end_batch(&self.pool, self.summary)? {
            self.watermarks.observe(clause, event_time);
        }
        Ok(())
    }

    fn take_input(&mut self) -> Result<()> {
        let mut may_look_ahead = self.controls.options.trigger.is_none();
        while !self.stages.is_closed() {
            self.reader.fill(&self.pool);
            // Rows of the next batch are late by this batch's watermark, which is already known,
            // so they can be decoded and aggregated while this batch finishes.
            if may_look_ahead && self.reader.can_poll() && self.may_start(self.summary.batches + 1)
            {
                may_look_ahead = false;
                self.ahead = Some(self.poll()).filter(|p| !p.as_ref().is_ok_and(|p| !p.has_input));
            }
            let Some(piece) = self.reader.next(&self.pool)? else { break };
            self.pass_on_warnings();
            self.health[piece.feed].record(&piece.report, self.summary, self.controls.warn)?;
            piece
                .parcels
                .into_iter()
                .try_for_each(|parcel| self.stages.deliver(parcel, &self.pool))?;
        }
        self.reader.fill(&self.pool);
        self.pass_on_warnings();
        Ok(())
    }

    fn pass_on_warnings(&mut self) {
        self.reader.take_warnings().for_each(|warning| (self.controls.warn)(&warning));
    }
}
