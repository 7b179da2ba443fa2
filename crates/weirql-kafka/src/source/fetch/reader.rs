//! Reads one partition in order, through gaps in its offsets and through outages.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use weirql_types::outage::Fault;
use weirql_types::{Error, Result, lock};

use super::clients::{FetchWait, has_other_topic};
use super::limits::{FETCH_BYTES, RECORD_OVERHEAD};
use super::{FetchRange, Fetcher};
use crate::client::KafkaClient;
use crate::source::loss::Loss;
use crate::source::native::Stream;
use crate::source::partition::{LogVersion, Partition};
use crate::source::records::Records;

const WAIT: Duration = Duration::from_millis(100);
/// A split's records are known to be there, so a long poll that has not brought them within this
/// time is waiting for other partitions, or for this one's next record.
const LONG_POLL_WAIT: Duration = Duration::from_millis(20);
/// After this long without a record the brokers are asked why. After the second, the user is told
/// even if they seem well.
const STALL: Duration = Duration::from_secs(1);
const LONG_STALL: Duration = Duration::from_secs(10);
/// A broker that has just started may not know a partition, so it is gone only after this long.
const ABSENCE: Duration = Duration::from_secs(5);

pub(super) struct Reader {
    partition: Partition,
    version: LogVersion,
    /// What is being fetched, from `next` on.
    stream: Option<Stream>,
    fetch_wait: FetchWait,
    next: i64,
    /// The end of a loss that has been reported, which the splits that follow pass over.
    lost_until: i64,
    /// Whether it has been reported that the partition is gone, or ends before `next`.
    has_lost_end: bool,
    /// Whether it has been reported that the log is no longer of this version from `next` on.
    is_replaced: bool,
    /// Such a report, if it fails the run. The splits that follow need not wait to find it again.
    fatal_loss: Result<()>,
    /// Its part of [`Fetcher::ahead`].
    ahead: usize,
}

/// An error that came in place of records, and its text.
type Failure = (Code, String);

/// A time in which no record comes.
struct Stall {
    since: Instant,
    checked: Instant,
    /// What the fetches last failed with.
    fault: Option<Fault>,
    is_reported: bool,
    /// Since when the brokers have said that there is no such partition.
    absent_since: Option<Instant>,
}

impl Reader {
    pub(super) fn new(partition: Partition) -> Self {
        Self {
            partition,
            version: LogVersion::default(),
            stream: None,
            fetch_wait: FetchWait::Short,
            next: 0,
            lost_until: 0,
            has_lost_end: false,
            is_replaced: false,
            fatal_loss: Ok(()),
            ahead: 0,
        }
    }

    /// What was fetched ahead under another version may no longer be in the log, so it is dropped.
    pub(super) fn seek(&mut self, version: &LogVersion, offset: i64, fetcher: &Fetcher) {
        if self.next != offset || self.version != *version {
            self.stop(fetcher);
            (self.next, self.version) = (offset, version.clone());
            (self.lost_until, self.has_lost_end, self.is_replaced) = (0, false, false);
        }
    }

    pub(super) fn stop(&mut self, fetcher: &Fetcher) {
        (self.stream, self.fetch_wait) = (None, FetchWait::Short);
        fetcher.ahead.fetch_sub(std::mem::take(&mut self.ahead), Relaxed);
    }

    /// The client of its stream, or of the next that it starts.
    fn client(&self, fetcher: &Fetcher) -> Result<Arc<KafkaClient>> {
        match &self.stream {
            Some(stream) => Ok(stream.client().clone()),
            None => fetcher.client(&self.partition.topic, &self.version, self.fetch_wait),
        }
    }

    fn start(&mut self, fetcher: &Fetcher) -> Result<()> {
        self.stream = Some(Stream::start(&self.client(fetcher)?, &self.partition, self.next)?);
        Ok(())
    }

    /// Starts to fetch from `offset`, unless it is running or is past that, and says if it did.
    pub(super) fn start_early(
        &mut self,
        version: &LogVersion,
        offset: i64,
        fetcher: &Fetcher,
    ) -> Result<bool> {
        if self.stream.is_some() || self.next > offset || self.lost_until > offset {
            return Ok(false);
        }
        self.seek(version, offset, fetcher);
        self.start(fetcher)?;
        self.ahead = fetcher.queue_bytes() + FETCH_BYTES;
        fetcher.ahead.fetch_add(self.ahead, Relaxed);
        Ok(true)
    }

    /// Adds the range's records to the empty `records` until they are full, and says if that is all.
    pub(super) fn read(
        &mut self,
        range: &FetchRange,
        records: &mut Records,
        fetcher: &Fetcher,
    ) -> Result<bool> {
        self.fatal_loss.clone()?;
        let (from, to, mut stall) = (self.next, range.offsets.end, None::<Stall>);
        self.next = if self.is_replaced { to } else { self.next.max(self.lost_until.min(to)) };
        if self.has_lost_end {
            let is_over = |bounds: Option<(i64, i64)>| bounds.is_none_or(|it| it.1 <= self.next);
            self.has_lost_end = self.bounds(&*self.client(fetcher)?).is_ok_and(is_over);
            self.next = if self.has_lost_end { to } else { self.next };
        }
        while self.next < to && !records.is_full() {
            if self.stream.is_none() {
                self.start(fetcher)?;
                fetcher.start_upcoming()?;
            }
            let (before, failure) = (self.next, self.take(to, records));
            if self.next > before && stall.take().is_some_and(|stall| stall.is_reported) {
                lock(&fetcher.outage).succeeded();
            }
            let is_stalled = self.next == before || failure.is_some();
            let is_last = self.next >= to || records.is_full();
            if (is_stalled || is_last)
                && has_other_topic(&*self.client(fetcher)?, &self.partition.topic, &self.version)
            {
                records.clear();
                self.replace(from, Loss::Recreated, to, fetcher)?;
            } else if is_stalled && failure.is_none() && self.fetch_wait == FetchWait::Long {
                self.stop(fetcher);
            } else if is_stalled {
                let (since, checked) = (Instant::now(), Instant::now());
                let new =
                    Stall { since, checked, fault: None, is_reported: false, absent_since: None };
                self.diagnose(stall.get_or_insert(new), failure, to, fetcher)?;
            }
        }
        if stall.is_some_and(|stall| stall.is_reported) {
            lock(&fetcher.outage).succeeded();
        }
        let is_all = self.next >= to;
        if is_all {
            self.estimate_ahead(records, fetcher);
        }
        if is_all && range.catches_up {
            self.begin_long_poll(fetcher)?;
        }
        Ok(is_all)
    }

    /// Takes what has come, or waits a little for some. Gives an error that came instead.
    fn take(&mut self, to: i64, records: &mut Records) -> Option<Failure> {
        let stream = self.stream.as_mut()?;
        stream.refill(Duration::ZERO);
        // The range may end with a transaction's marker, and the end of the partition is told late.
        if stream.front().is_none() && stream.position(&self.partition) >= to {
            self.next = to;
            return None;
        }
        stream.refill(if self.fetch_wait == FetchWait::Long { LONG_POLL_WAIT } else { WAIT });
        let latest_epoch = self.version.leader_epoch.unwrap_or(i32::MAX);
        while self.next < to
            && !records.is_full()
            && let Some(message) = stream.front()
        {
            let offset = message.offset();
            match message.error() {
                // Offsets have gaps, so what lies beyond the range ends it, and stays for the next.
                None | Some(Code::PartitionEOF | Code::BadMessage) if offset >= to => {
                    self.next = to;
                    break;
                }
                None if message.leader_epoch() > latest_epoch => {
                    return Some((Code::LogTruncation, String::new()));
                }
                None if offset >= self.next => {
                    records.add(message);
                    self.next = offset + 1;
                }
                None | Some(Code::PartitionEOF) => {}
                Some(code) => {
                    let text = message.text().into_owned();
                    stream.pop();
                    return Some((code, text));
                }
            }
            stream.pop();
        }
        None
    }

    /// Leaves the wait for the partition's next records to the broker, unless some are here.
    fn begin_long_poll(&mut self, fetcher: &Fetcher) -> Result<()> {
        let Some(stream) = self.stream.as_mut().filter(|_| self.fetch_wait == FetchWait::Short)
        else {
            return Ok(());
        };
        stream.refill(Duration::ZERO);
        if stream.front().is_none_or(|it| it.error() == Some(Code::PartitionEOF)) {
            self.stop(fetcher);
            self.fetch_wait = FetchWait::Long;
            self.start(fetcher)?;
        }
        Ok(())
    }

    /// Finds out why nothing comes, and fails if waiting is of no use.
    fn diagnose(
        &mut self,
        stall: &mut Stall,
        failure: Option<Failure>,
        to: i64,
        fetcher: &Fetcher,
    ) -> Result<()> {
        match &failure {
            // The listing finds the offset of the cut too, and plans the next batch from there.
            Some((Code::LogTruncation, _)) if self.version.leader_epoch.is_some() => {
                return self.replace(self.next, Loss::Truncated(None), to, fetcher);
            }
            Some((Code::LogTruncation, _)) => {
                self.stop(fetcher);
                return fetcher.losses.report(&self.partition, self.next, Loss::Truncated(None));
            }
            Some((Code::BadMessage, text)) => {
                return Err(Error::io(self.action(), format!("the records are damaged: {text}"))
                    .with_help(
                        "run again, in case that happened on the way; if not, repair the broker's \
                         copy, or set kafka.check.crcs 'false' to read the records as they are",
                    ));
            }
            _ => {}
        }
        let (client, failure) = (&*self.client(fetcher)?, failure.map(|(code, _)| code));
        let is_out_of_range =
            matches!(failure, Some(Code::AutoOffsetReset | Code::OffsetOutOfRange));
        if let Some(code) = failure.filter(|_| !is_out_of_range) {
            let errors = client.client().context();
            match errors.fault(&self.action(), &KafkaError::MessageConsumption(code)) {
                Fault::Permanent(error) => return Err(error),
                transient => stall.fault = Some(transient),
            }
        }
        if !is_out_of_range && stall.checked.elapsed() < STALL {
            return Ok(());
        }
        let bounds = self.bounds(client);
        stall.checked = Instant::now();
        // After some errors librdkafka fetches no more.
        if is_out_of_range || stall.fault.is_some() {
            self.stop(fetcher);
        }
        let absent_since = stall.absent_since.take().unwrap_or(stall.checked);
        let fault = match bounds {
            Ok(None) if absent_since.elapsed() < ABSENCE => {
                (stall.absent_since, stall.fault) = (Some(absent_since), None);
                None
            }
            Ok(None) => return self.lose_end(self.next, Loss::Gone, to, fetcher),
            Ok(Some((earliest, _))) if earliest > self.next => {
                fetcher.losses.report(&self.partition, self.next, Loss::Deleted(earliest))?;
                self.stop(fetcher);
                (self.next, self.lost_until) = (earliest.min(to), earliest);
                return Ok(());
            }
            Ok(Some((_, end)))
                if end < to && (is_out_of_range || stall.since.elapsed() > LONG_STALL) =>
            {
                return self.lose_end(self.next.max(end + 1), Loss::Shortened(end), to, fetcher);
            }
            Ok(_) => stall.fault.take().or_else(|| {
                let is_long = stall.since.elapsed() > LONG_STALL;
                let silence = || Error::io(self.action(), "the brokers send no records");
                is_long.then(|| Fault::Transient(silence()))
            }),
            Err(fault) => Some(fault),
        };
        match fault {
            None => Ok(()),
            Some(Fault::Permanent(error)) => Err(error),
            Some(Fault::Transient(error)) => {
                stall.is_reported = true;
                lock(&fetcher.outage).wait_out(error)
            }
        }
    }

    fn action(&self) -> String {
        format!("cannot read {} at offset {}", self.partition, self.next)
    }

    /// Where the partition begins and ends, unless the brokers say that there is none.
    fn bounds(&self, client: &KafkaClient) -> Result<Option<(i64, i64)>, Fault> {
        let Partition { topic, number } = &self.partition;
        let is_absent = |topic: &MetadataTopic| match topic.error() {
            Some(code) => Code::from(code) == Code::UnknownTopicOrPartition,
            None => topic.partitions().iter().all(|partition| partition.id() != *number),
        };
        client.ask(&self.action(), |client, wait| {
            match client.fetch_metadata(Some(topic), wait)?.topics().iter().any(is_absent) {
                true => Ok(None),
                false => client.fetch_watermarks(topic, *number, wait).map(Some),
            }
        })
    }

    /// Reports that nothing can be read from the offset `from` on, and ends the split.
    fn lose_end(&mut self, from: i64, loss: Loss, to: i64, fetcher: &Fetcher) -> Result<()> {
        self.fatal_loss = fetcher.losses.report(&self.partition, from, loss);
        self.stop(fetcher);
        (self.next, self.has_lost_end) = (to, true);
        self.fatal_loss.clone()
    }

    /// Reports that the log has other records than this version's from the offset `from` on, and
    /// ends the split. Those records are left to a later batch, so that none is read twice.
    fn replace(&mut self, from: i64, loss: Loss, to: i64, fetcher: &Fetcher) -> Result<()> {
        self.fatal_loss = fetcher.losses.report(&self.partition, from, loss);
        self.stop(fetcher);
        (self.next, self.is_replaced) = (to, true);
        self.fatal_loss.clone()
    }

    /// Estimates what will be fetched ahead after these records, and stops that if it is too much.
    fn estimate_ahead(&mut self, records: &Records, fetcher: &Fetcher) {
        let Some(stream) = &self.stream else { return };
        let size = records.bytes / records.len.max(1) + RECORD_OVERHEAD;
        let unread = usize::try_from(stream.end() - self.next).unwrap_or(0);
        let ahead = size.saturating_mul(unread).min(fetcher.queue_bytes() + FETCH_BYTES.max(size));
        fetcher.ahead.fetch_sub(std::mem::replace(&mut self.ahead, ahead), Relaxed);
        if fetcher.ahead.fetch_add(ahead, Relaxed) + ahead > fetcher.most_ahead() && ahead > 0 {
            self.stop(fetcher);
        }
    }
}
