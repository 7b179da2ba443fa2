//! The driver's steps that only a query with a checkpoint takes.

use std::time::Duration;

use serde_json::Value;
use weirql_connectors::sink::ResumeContext;
use weirql_operators::BufferedOutput;
use weirql_types::Result;

use super::Driver;
use super::accounting::Committed;
use super::idle::POLL_INTERVAL;
use super::reader::Poll;
use crate::checkpoint::{BatchTimes, Checkpoint, CommitMetadata, FeedPosition, Intent, watermark};
use crate::{JobQueue, Pipeline};

impl<P: Pipeline> Driver<'_, P> {
    /// Goes back to where the last commit left the query, and redoes the batch that came next.
    pub(super) fn resume(&mut self) -> Result<()> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        let unfinished = checkpoint.recover(&mut self.pipeline, self.reader.len(), &self.pool)?;
        if let Some(warning) = checkpoint.warning.take() {
            self.accounting.warn(&warning)?;
        }
        let metadata = &checkpoint.metadata;
        (self.next_batch, self.last) = (checkpoint.next_batch(), metadata.time);
        self.now = self.last.map_or(self.now, |time| time.now);
        let current = watermark(self.last.and_then(|time| time.watermark));
        self.watermarks.restore(current, metadata.clauses.iter().map(|own| watermark(*own)));
        self.watermarks.restore_withheld(&metadata.withheld);
        self.pipeline.counter().into_iter().for_each(|counter| *counter = metadata.counter);
        let measure =
            if metadata.is_final { Default::default() } else { self.pipeline.measure().0 };
        self.next_close = measure.next_by_watermark;
        self.has_large_state = super::alignment::is_large(&measure);
        self.accounting.record_state(current.instant(), measure);

        if let Some(sink) = self.pipeline.sink() {
            let is_unfinished = unfinished.is_some();
            sink.resume(&ResumeContext {
                is_unfinished,
                ..checkpoint.resume_context(&metadata.sink)
            })?;
        }
        self.accounting.resume(&checkpoint.resume_context(&metadata.rejects), &metadata.feeds)?;
        for name in self.reader.resume(metadata, unfinished.as_ref())? {
            self.accounting.warn(&format!(
                "`{name}` cannot be replayed, so rows that are read and not yet committed when the \
                 query is killed are lost"
            ))?;
        }
        self.report_sink_warnings()?;
        self.report_source_warnings()?;
        self.accounting.diagnostics.begin_running();
        unfinished.filter(|_| self.may_start(0)).map_or(Ok(()), |intent| self.redo(&intent))
    }

    fn redo(&mut self, Intent { time, ranges, choices }: &Intent) -> Result<()> {
        self.now = time.now;
        self.pipeline.redo(choices);
        let poll = self.poll_some(time.batch, |feed| ranges.contains_key(&feed))?;
        self.run_batch(&poll, watermark(time.watermark), time.is_end)
    }

    /// Logs a batch before it runs.
    pub(super) fn log_intent(&mut self, poll: &Poll, time: BatchTimes) -> Result<()> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        let intent =
            Intent { time, ranges: poll.ranges.clone(), choices: self.pipeline.batch_choices() };
        checkpoint.begin(&intent, self.pipeline.measure().0.bytes)
    }

    /// Whether the end of input has any results to emit or state to free.
    pub(super) fn has_open_results(&mut self) -> Result<bool> {
        let is_open = |buffered: &BufferedOutput| buffered.window_count() + buffered.groups > 0;
        Ok(self.pipeline.measure().0.rows > 0 || self.pipeline.buffered()?.iter().any(is_open))
    }

    /// Commits a batch that the sink and the rejects have made durable, and lets them show it.
    /// Gives false for one that is left to be redone, since nobody was there to read it.
    pub(super) fn commit(&mut self, poll: &Poll, is_final: bool) -> Result<bool> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(false) };
        let is_unread = self.pipeline.sink().map(|sink| sink.is_closed());
        if is_unread.unwrap_or_else(|| self.pipeline.is_closed()) {
            return Ok(false);
        }
        let (updates, splits) = self.reader.take_advance(poll.has_input);
        let feeds = self.accounting.have_good_rows().zip(updates);
        let metadata = CommitMetadata {
            time: self.last,
            is_final,
            clauses: self.watermarks.of_clauses().map(|own| own.instant()).collect(),
            withheld: self.watermarks.withheld(),
            feeds: feeds
                .map(|(has_good_row, updates)| FeedPosition::new(has_good_row, updates))
                .collect(),
            splits,
            counter: self.pipeline.counter().map_or(0, |counter| *counter),
            state: self.pipeline.measure().1.iter().map(|it| (it.rows, it.bytes)).collect(),
            tables: self.pipeline.pinned_tables().into_iter().map(|table| table.1).collect(),
            sink: self.pipeline.sink().map(|sink| sink.committable()).filter(is_present),
            rejects: self
                .accounting
                .rejects
                .as_ref()
                .map(|kept| kept.committable())
                .filter(is_present),
        };
        checkpoint.commit(metadata, &mut self.pipeline, &self.pool)?;
        self.pipeline.sink().map_or(Ok(()), |sink| sink.publish())?;
        self.accounting.rejects.as_mut().map_or(Ok(()), |kept| kept.publish())?;
        Ok(true)
    }

    /// Stops waiting for the disk if the next batch is there already. That needs a sink that shows
    /// nothing but through the checkpoint's storage, which is one that has a committable even
    /// while a batch is running.
    pub(super) fn write_behind_a_backlog(&mut self) {
        if let Some(checkpoint) = &self.checkpoint
            && self.ahead.is_some()
            && self.pipeline.sink().is_some_and(|sink| is_present(&sink.committable()))
        {
            checkpoint.storage.defer();
        }
    }

    /// Reports a batch when it is on the disk: now, or else by the end of the next.
    pub(super) fn report(&mut self, batch: Committed) -> Result<()> {
        let barrier = self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.storage.barrier());
        if let Some(barrier) = barrier.filter(|_| self.ahead.is_some()) {
            self.report_behind()?;
            self.behind = Some((barrier, batch));
            return Ok(());
        }
        self.drain_writes()?;
        self.report_durable(batch)
    }

    fn report_behind(&mut self) -> Result<()> {
        let (Some(checkpoint), Some((barrier, batch))) = (&self.checkpoint, self.behind.take())
        else {
            return Ok(());
        };
        checkpoint.storage.wait_for(barrier)?;
        self.report_durable(batch)
    }

    fn report_durable(&mut self, batch: Committed) -> Result<()> {
        self.reader.record_batch(batch.feeds.clone());
        self.accounting.record_batch(batch)?;
        self.confirm_commits()
    }

    /// Waits for all that is on its way to the disk.
    pub(super) fn drain_writes(&mut self) -> Result<()> {
        let reported = self.report_behind();
        self.checkpoint.iter().try_for_each(|checkpoint| checkpoint.storage.drain()).and(reported)
    }

    /// The checkpoint, if the state is that of its last commit.
    fn settled_checkpoint(&mut self) -> Option<(&mut Checkpoint, &mut P, &JobQueue)> {
        let checkpoint =
            self.checkpoint.as_mut().filter(|it| it.next_batch() == self.next_batch)?;
        Some((checkpoint, &mut self.pipeline, &self.pool))
    }

    /// Sleeps between two batches, but not for long while a snapshot waits to be put in place.
    pub(super) fn sleep(&mut self, duration: Duration) -> Result<()> {
        let is_writing = match self.settled_checkpoint() {
            Some((checkpoint, pipeline, pool)) => checkpoint.compact_while_idle(pipeline, pool)?,
            None => false,
        };
        self.clock.sleep(if is_writing { duration.min(POLL_INTERVAL) } else { duration });
        Ok(())
    }

    /// Leaves the checkpoint with little to replay.
    pub(super) fn finish_checkpoint(&mut self) -> Result<()> {
        self.settled_checkpoint().map_or(Ok(()), |(it, pipeline, pool)| it.finish(pipeline, pool))
    }

    pub(super) fn is_final(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.metadata.is_final)
    }

    /// Reads on after the results are final, only to fail at the first row.
    pub(super) fn refuse_input(&mut self) -> Result<()> {
        self.pipeline.decode_locally();
        while let Some((poll, asked)) = self.next_poll()? {
            while poll.has_input
                && let Some((split, _permit)) = self.reader.next(&self.pool)?
            {
                let report = split.report.expect("every split is decoded here");
                self.reader.on_split_decoded(split.feed, &report);
                if let Some(checkpoint) = &self.checkpoint
                    && report.rows + report.malformed > 0
                {
                    let name = self.reader.name(split.feed).unwrap_or_default();
                    return Err(checkpoint.too_late(&name));
                }
            }
            if !poll.has_input {
                self.control.confirm_caught_up(asked);
                if poll.done.len() == poll.activity.len() {
                    break;
                }
                self.sleep_while_idle(&poll)?;
            }
        }
        Ok(())
    }
}

fn is_present(committable: &Value) -> bool {
    !committable.is_null()
}
