//! The driver's steps for each split of a micro-batch's input.

use weirql_connectors::source::SplitReport;
use weirql_types::Result;

use super::Driver;
use super::reader::Decoded;
use crate::{Pipeline, RemoteSplitReport};

const REMEMBERED_WARNINGS: usize = 1024;

impl<P: Pipeline> Driver<'_, P> {
    pub(super) fn take_input(&mut self) -> Result<()> {
        let next_batch = self.next_batch;
        let mut may_look_ahead = self.options.trigger.is_none_or(|interval| interval.is_zero());
        while !self.pipeline.is_closed() {
            self.reader.fill(&self.pool);
            // Rows of the next batch are late by this batch's watermark, which is already known,
            // so they can be decoded and aggregated while this batch finishes.
            if may_look_ahead
                && self.reader.can_poll()
                && self.may_start(1)
                && !self.gathers_input()
            {
                may_look_ahead = false;
                self.ahead =
                    Some(self.poll(next_batch)).filter(|p| !p.as_ref().is_ok_and(|p| !p.has_input));
            }
            let Some((split, _permit)) = self.reader.next(&self.pool)? else { break };
            self.report_source_warnings()?;
            self.push_split(split)?;
            self.accounting.record_dropped()?;
            self.accounting.status.fraction_done = self.reader.fraction_done();
            self.accounting.record_backlog(self.reader.backlog());
            self.accounting.publish(self.clock.elapsed());
        }
        self.reader.fill(&self.pool);
        self.report_source_warnings()
    }

    fn push_split(
        &mut self,
        Decoded { feed, report, output }: Decoded<P::SplitOutput>,
    ) -> Result<()> {
        report.iter().try_for_each(|report| self.record_split(feed, report))?;
        let earlier = self.accounting.counts.event_times.len();
        self.pipeline.push(output, &self.pool, &mut self.accounting.counts)?;
        if let Some(partition) = report.and_then(|report| report.source_partition) {
            self.watermarks.observe_partition(
                feed,
                partition,
                &self.accounting.counts.event_times[earlier..],
            );
        }
        self.record_remote_reports()
    }

    /// Accounts for what workers have read.
    pub(super) fn record_remote_reports(&mut self) -> Result<()> {
        let remote = self.pipeline.take_remote_reports();
        for warning in remote.warnings {
            if self.past_warnings.insert(warning.clone()) {
                self.accounting.warn(&warning)?;
            }
        }
        for RemoteSplitReport { feed, report, event_times } in remote.splits {
            self.record_split(feed, &report)?;
            report.source_partition.into_iter().for_each(|partition| {
                self.watermarks.observe_partition(feed, partition, &event_times)
            });
        }
        Ok(())
    }

    fn record_split(&mut self, feed: usize, report: &SplitReport) -> Result<()> {
        self.reader.on_split_decoded(feed, report);
        self.accounting.record_split(feed, report)
    }

    pub(super) fn report_source_warnings(&mut self) -> Result<()> {
        self.accounting.diagnostics.check()?;
        for warning in self.reader.take_warnings() {
            self.accounting.warn(&warning)?;
            if self.past_warnings.len() < REMEMBERED_WARNINGS {
                self.past_warnings.insert(warning);
            }
        }
        Ok(())
    }
}
