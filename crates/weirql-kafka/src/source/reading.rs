//! One query's reading: which offsets each micro-batch has, and its splits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use weirql_connectors::source::{
    Availability, BATCH_BYTES, Backlog, Position, PositionUpdates, Scan, Source, Split, SplitReport,
};
use weirql_types::outage::{self, Fault, Outage};
use weirql_types::{Error, QueryContext, Result};

use super::boundary::Boundary;
use super::definition::Definition;
use super::fetch::FetchRange;
use super::group::{GroupPublisher, Offsets};
use super::listing::Lister;
use super::log_info::LogInfo;
use super::monitor::Monitor;
use super::partition::Partition;
use super::positions::{Positions, Span};
use super::sizes::Sizes;
use super::split::SplitFactory;

/// After this long without input, the partitions are no longer fetched ahead.
pub(super) const IDLE_AFTER: Duration = Duration::from_secs(5);

/// A transaction that has blocked a partition for this long draws a warning.
const LONG_TRANSACTION: Duration = Duration::from_secs(10);

/// How much of the partitions a run reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Boundedness {
    /// All that arrives.
    Unbounded,
    /// What can be read at the start. A later run reads the rest.
    AvailableNow,
    /// What has been written at the start. No later run reads the rest.
    Draining,
    /// Up to the end that the declaration gives.
    Bounded,
}

impl Boundedness {
    /// Whether the end of the input is final, so that the run waits for open transactions.
    fn is_final(self) -> bool {
        matches!(self, Self::Draining | Self::Bounded)
    }
}

struct BlockedSince {
    /// The partition, and the transaction's first offset in it.
    at: (Partition, i64),
    since: Instant,
    has_warned: bool,
}

pub(super) struct Reading {
    definition: Arc<Definition>,
    splits: Arc<SplitFactory>,
    context: QueryContext,
    boundedness: Boundedness,
    monitor: Option<Monitor>,
    /// The open transaction that it waits for.
    blocked: Option<BlockedSince>,
    is_refresh_requested: bool,
    outage: Outage,
    /// The latest listing, with which the positions are reconciled.
    logs: Vec<LogInfo>,
    positions: Positions,
    /// The offset before which each partition ends, if the source does.
    ends: BTreeMap<Partition, i64>,
    has_checkpoint: bool,
    sizes: Sizes,
    batch_bytes: u64,
    /// What the batch has yet to hand out. The partitions take turns.
    spans: VecDeque<Span>,
    /// Whether the spans are those of a batch that is to be redone.
    is_redoing: bool,
    /// When it last had a batch, or last told its fetcher that there is none.
    last_active: Instant,
    group: Option<GroupPublisher>,
    /// With a group, the offsets after each number of batches that is not yet committed.
    unpublished: VecDeque<(u64, Offsets)>,
    batches: u64,
    warnings: Vec<String>,
}

impl Reading {
    pub(super) fn new(definition: Arc<Definition>, scan: &Scan) -> Result<Self> {
        Ok(Self {
            splits: Arc::new(SplitFactory::new(&definition, scan)?),
            context: scan.context.clone(),
            boundedness: match definition.boundaries.end {
                Some(_) => Boundedness::Bounded,
                None if scan.available_now => Boundedness::AvailableNow,
                None => Boundedness::Unbounded,
            },
            monitor: None,
            blocked: None,
            is_refresh_requested: false,
            outage: Outage::new(&scan.context, definition.settings.peer()),
            logs: Vec::new(),
            positions: Positions::default(),
            ends: BTreeMap::new(),
            has_checkpoint: false,
            sizes: Sizes::default(),
            batch_bytes: BATCH_BYTES,
            spans: VecDeque::new(),
            is_redoing: false,
            last_active: Instant::now(),
            group: None,
            unpublished: VecDeque::new(),
            batches: 0,
            warnings: Vec::new(),
            definition,
        })
    }

    fn apply_listing(&mut self, logs: Vec<LogInfo>) -> Result<()> {
        self.logs = logs;
        let (subscription, losses) = (&self.definition.subscription, &self.splits.fetcher.losses);
        self.positions.reconcile(&self.logs, &mut self.spans, subscription, losses)
    }

    /// Takes in what the brokers have said since the last batch.
    fn refresh(&mut self) -> Result<()> {
        let Some(monitor) = &self.monitor else { return Ok(()) };
        let listing = match std::mem::take(&mut self.is_refresh_requested) {
            true => {
                let peer = self.definition.settings.peer();
                Some(Ok(outage::retry(&self.context, &peer, || monitor.list())?))
            }
            false => monitor.take(),
        };
        match listing {
            None => Ok(()),
            Some(Ok(logs)) => {
                self.outage.succeeded();
                self.apply_listing(logs)
            }
            Some(Err(Fault::Transient(error))) => self.outage.failed(error),
            Some(Err(Fault::Permanent(error))) => Err(error),
        }
    }

    /// The offsets of a log that are yet to be read, before `end` and the source's own end.
    fn unread_before(&self, log: &LogInfo, end: i64) -> u64 {
        let end = match self.ends.get(&log.partition) {
            Some(own) => end.min(*own),
            // The partition was added after the start.
            None if self.boundedness.is_final() => return 0,
            None => end,
        };
        let next = self.positions.next(&log.partition).unwrap_or(end);
        (end - next).try_into().unwrap_or(0)
    }

    /// Those that can be read now.
    fn readable(&self, log: &LogInfo) -> u64 {
        self.unread_before(log, log.end)
    }

    /// Those and the ones behind an open transaction.
    fn unread(&self, log: &LogInfo) -> u64 {
        self.unread_before(log, log.high_watermark)
    }

    /// The first partition with records that wait behind an open transaction.
    fn blocked_log(&self) -> Option<&LogInfo> {
        self.logs.iter().find(|log| self.unread(log) > self.readable(log))
    }

    /// Whether an open transaction keeps it from a final end.
    fn waits_for_transaction(&self) -> bool {
        self.boundedness.is_final() && self.blocked_log().is_some()
    }

    /// Warns once of each transaction that is waited for long.
    fn watch_open_transaction(&mut self) -> Result<()> {
        let log = self.blocked_log().filter(|_| self.monitor.is_some());
        let at = log.map(|log| (log.partition.clone(), log.end));
        if self.blocked.as_ref().map(|it| &it.at) != at.as_ref() {
            self.blocked =
                at.map(|at| BlockedSince { at, since: Instant::now(), has_warned: false });
        }
        // The query that reads a table passes on its own warnings only when it ends, and does not
        // notice a request to stop. Its context is that of the query which joins the table.
        let Some(blocked) = &mut self.blocked else { return Ok(()) };
        let ((partition, offset), waited) = (&blocked.at, blocked.since.elapsed());
        if self.boundedness.is_final() && waited >= outage::GRACE && self.context.is_stopping() {
            let cause = format!("{partition} has an open transaction");
            return Err(Error::io("stopped before the end of the input", cause));
        }
        if waited >= LONG_TRANSACTION && !std::mem::replace(&mut blocked.has_warned, true) {
            self.context.warn(&format!(
                "{partition} has an open transaction at offset {offset}; the query waits until it \
                 is committed, is aborted or times out"
            ));
        }
        Ok(())
    }

    /// Notes the offsets to publish once the batches so far are committed. Those of the `pending`
    /// spans are not among them.
    fn note_offsets(&mut self, pending: &[Span]) {
        let offset = |LogInfo { partition, .. }: &LogInfo| {
            let from = pending.iter().find(|it| it.partition == *partition).map(|it| it.from);
            Some((partition.clone(), from.or(self.positions.next(partition))?))
        };
        if self.group.is_some() {
            let offsets = self.logs.iter().filter_map(offset).collect();
            self.unpublished.push_back((self.batches, offsets));
        }
    }

    /// Takes the same fraction of each partition's backlog, as Spark does.
    fn plan(&mut self) {
        let unread: Vec<_> = self.logs.iter().map(|it| (it, self.readable(it))).collect();
        let total: u64 = unread.iter().map(|(_, count)| count).sum();
        if total == 0 {
            return;
        }
        self.sizes.begin_batch();
        let limit = self.definition.most_offsets.unwrap_or_else(|| {
            let bytes = |(it, count): &(&LogInfo, u64)| {
                *count as f64 * self.sizes.weight(&it.partition.topic)
            };
            (total as f64 * self.batch_bytes as f64 / unread.iter().map(bytes).sum::<f64>()) as u64
        });
        for (LogInfo { partition, .. }, count) in unread.into_iter().filter(|it| it.1 > 0) {
            let share = u128::from(count) * u128::from(limit.min(total)) / u128::from(total);
            let step = self.sizes.step(&partition.topic);
            self.spans.push_back(self.positions.advance(partition, (share as u64).max(1), step));
        }
    }
}

impl Source for Reading {
    fn scale_batches(&mut self, factor: u64) {
        self.batch_bytes *= factor;
    }

    fn set_draining(&mut self) {
        if self.boundedness != Boundedness::Bounded {
            self.boundedness = Boundedness::Draining;
        }
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn resume(&mut self, position: &Position, unfinished: Option<&Value>) -> Result<()> {
        self.has_checkpoint = true;
        self.positions.resume(position)?;
        if let Some(ranges) = unfinished {
            (self.spans, self.is_redoing) = (self.positions.redo(ranges)?.into(), true);
        }
        Ok(())
    }

    fn ranges(&mut self) -> Result<Value> {
        Ok(self.positions.ranges(self.spans.iter()))
    }

    fn take_position_updates(&mut self) -> PositionUpdates {
        self.positions.take_position_updates()
    }

    fn start(&mut self) -> Result<()> {
        let Definition { settings, boundaries, values, .. } = &*self.definition.clone();
        let mut lister =
            Lister::new(self.definition.clone(), self.positions.truncation_detector())?;
        let logs = outage::retry(&self.context, &settings.peer(), || lister.list(true))?;
        values.iter().try_for_each(|values| values.check_registry(&self.context))?;
        let is_first_run = !self.positions.is_started();
        if is_first_run {
            self.positions.start_at(&logs, boundaries.starts(&logs, &lister, &self.context)?);
        }
        if self.boundedness.is_final() {
            self.ends = boundaries.ends(&logs, &lister, &self.context)?;
        }
        self.splits.fetcher.expect(logs.len());
        self.apply_listing(logs)?;
        let group = settings.get("group.id").map(|group| GroupPublisher::start(group, settings));
        self.group = group.transpose()?;
        self.note_offsets(&Vec::from(self.spans.clone()));
        if self.boundedness == Boundedness::Unbounded || self.waits_for_transaction() {
            self.monitor = Some(Monitor::start(lister, self.logs.clone(), settings.clone())?);
        } else if let Some(LogInfo { partition, end, .. }) = self.blocked_log() {
            self.warnings.push(format!(
                "{partition} has an open transaction at offset {end}, so this run reads it only \
                 that far"
            ));
        }
        let has_records = self.logs.iter().any(|log| log.high_watermark > log.earliest);
        let is_empty = self.logs.iter().all(|log| self.unread(log) == 0);
        if is_first_run
            && self.boundedness.is_final()
            && boundaries.has_timestamp()
            && has_records
            && is_empty
        {
            self.warnings.push(
                "no record lies in the range of timestamps; they are compared with the time that \
                 Kafka stores for each record, not with a column of its value"
                    .to_owned(),
            );
        }
        Ok(())
    }

    fn request_refresh(&mut self) {
        self.is_refresh_requested = true;
    }

    fn begin_batch(&mut self, _now_micros: i64) -> Result<Availability> {
        let is_redone = std::mem::take(&mut self.is_redoing);
        if is_redone {
            self.sizes.begin_batch();
        } else {
            self.refresh()?;
            self.watch_open_transaction()?;
            self.plan();
        }
        // A batch with no rows saves the starting offsets, as Spark's first does.
        let saves_start = self.has_checkpoint
            && !self.positions.is_start_saved()
            && self.definition.boundaries.start != Boundary::Earliest;
        if is_redone || saves_start || !self.spans.is_empty() {
            (self.last_active, self.batches) = (Instant::now(), self.batches + 1);
            self.note_offsets(&[]);
            let starts = self.spans.iter().map(|Span { partition, from, .. }| {
                (partition.clone(), self.positions.version(partition).clone(), *from)
            });
            self.splits.fetcher.announce(starts);
            return Ok(Availability::Batch);
        }
        if self.last_active.elapsed() > IDLE_AFTER {
            self.last_active = Instant::now();
            self.splits.fetcher.pause();
        }
        Ok(match self.boundedness {
            _ if self.waits_for_transaction() => Availability::Idle,
            Boundedness::Unbounded => Availability::Idle,
            Boundedness::AvailableNow | Boundedness::Draining => Availability::CaughtUp,
            Boundedness::Bounded => Availability::Ended,
        })
    }

    fn next_split(&mut self) -> Result<Option<Box<dyn Split>>> {
        let Some(span) = self.spans.pop_front() else { return Ok(None) };
        let to = span.to.min(span.from.saturating_add(span.step));
        let log = self.logs.binary_search_by(|log| log.partition.cmp(&span.partition));
        let split = self.splits.split(FetchRange {
            partition: span.partition.clone(),
            version: self.positions.version(&span.partition).clone(),
            offsets: span.from..to,
            catches_up: self.boundedness == Boundedness::Unbounded
                && log.is_ok_and(|at| to == self.logs[at].end),
        });
        self.sizes.hand_out(&span.partition.topic, to - span.from);
        self.spans.extend((to < span.to).then_some(Span { from: to, ..span }));
        Ok(Some(split))
    }

    fn has_input_to_load(&self) -> bool {
        !self.spans.is_empty()
    }

    fn on_split_decoded(&mut self, report: &SplitReport) {
        self.sizes.on_split_decoded(report);
    }

    fn committed(&mut self, batches: u64) -> Result<()> {
        while let Some((_, offsets)) = self.unpublished.pop_front_if(|it| it.0 <= batches) {
            self.group.iter().for_each(|group| group.publish(offsets.clone()));
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.warnings.extend(self.group.iter_mut().flat_map(GroupPublisher::finish));
    }

    fn lagging_partitions(&self) -> Vec<u64> {
        let lagging = self.logs.iter().filter(|log| self.unread(log) > 0);
        lagging.map(|log| log.partition.stable_id()).collect()
    }

    fn blocked_by(&self) -> Option<String> {
        self.blocked_log().map(|log| format!("an open transaction in {}", log.partition))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        let of_group = self.group.iter().flat_map(GroupPublisher::take_warnings);
        self.warnings.drain(..).chain(of_group).chain(self.splits.take_warnings()).collect()
    }

    /// A stream whose brokers cannot be asked is not known to be quiet.
    fn has_unread(&self) -> bool {
        self.outage.is_ongoing() || self.blocked_log().is_some()
    }

    /// Records behind an open transaction are a backlog, but no batch could have them yet.
    fn can_wait(&self) -> bool {
        let has_read_all = self.logs.iter().all(|log| self.readable(log) == 0);
        self.boundedness == Boundedness::Unbounded && self.spans.is_empty() && has_read_all
    }

    fn backlog(&self) -> Backlog {
        let planned = self.spans.iter().map(|span| span.to.abs_diff(span.from));
        let later = self.logs.iter().map(|log| self.unread(log));
        Backlog { rows: Some(planned.chain(later).sum()), bytes: None }
    }
}
