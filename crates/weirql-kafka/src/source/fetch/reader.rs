//! Reads one partition in order, through gaps in its offsets and through outages.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use weirql_types::outage::Fault;
use weirql_types::{Error, Result, lock};

use super::{FETCH_BYTES, Fetcher, MOST_AHEAD, RECORD_OVERHEAD};
use crate::client::Probe;
use crate::source::Partition;
use crate::source::loss::Loss;
use crate::source::native::Stream;
use crate::source::records::Records;

const WAIT: Duration = Duration::from_millis(100);
/// After this long without a record the brokers are asked why. After the second, the user is told
/// even if they seem well.
const STALL: Duration = Duration::from_secs(1);
const LONG_STALL: Duration = Duration::from_secs(10);
/// A broker that has just started may not know a partition, so it is gone only after this long.
const ABSENCE: Duration = Duration::from_secs(5);

pub(super) struct Reader {
    partition: Partition,
    /// What is being fetched, from `next` on.
    stream: Option<Stream>,
    next: i64,
    /// The end of a loss that has been reported, which the pieces that follow pass over.
    lost_until: i64,
    /// Whether it has been reported that the partition is gone, or ends before `next`.
    has_lost_end: bool,
    /// That report, if it fails the run. The pieces that follow need not wait to find it again.
    verdict: Result<()>,
    /// Its part of [`Fetcher::ahead`].
    ahead: usize,
}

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
            stream: None,
            next: 0,
            lost_until: 0,
            has_lost_end: false,
            verdict: Ok(()),
            ahead: 0,
        }
    }

    pub(super) fn seek(&mut self, offset: i64, fetcher: &Fetcher) {
        if self.next != offset {
            self.stop(fetcher);
            (self.next, self.lost_until, self.has_lost_end) = (offset, 0, false);
        }
    }

    pub(super) fn stop(&mut self, fetcher: &Fetcher) {
        self.stream = None;
        fetcher.ahead.fetch_sub(std::mem::take(&mut self.ahead), Relaxed);
    }

    /// Starts to fetch from `offset`, unless it is running or is past that, and says if it did.
    pub(super) fn start_early(&mut self, offset: i64, fetcher: &Fetcher) -> Result<bool> {
        if self.stream.is_some() || self.next > offset || self.lost_until > offset {
            return Ok(false);
        }
        self.seek(offset, fetcher);
        self.stream = Some(Stream::start(fetcher.client()?, &self.partition, offset)?);
        self.ahead = fetcher.queue_bytes() + FETCH_BYTES;
        fetcher.ahead.fetch_add(self.ahead, Relaxed);
        Ok(true)
    }

    /// Adds the records before the offset `to` until `records` are full, and says if that is all.
    pub(super) fn read(
        &mut self,
        to: i64,
        records: &mut Records,
        fetcher: &Fetcher,
    ) -> Result<bool> {
        self.verdict.clone()?;
        let mut stall: Option<Stall> = None;
        self.next = self.next.max(self.lost_until.min(to));
        if self.has_lost_end {
            let is_over = |bounds: Option<(i64, i64)>| bounds.is_none_or(|it| it.1 <= self.next);
            self.has_lost_end = self.bounds(fetcher.client()?).is_ok_and(is_over);
            self.next = if self.has_lost_end { to } else { self.next };
        }
        while self.next < to && !records.is_full() {
            let before = self.next;
            let failure = self.take(to, records, fetcher)?;
            if self.next > before && stall.take().is_some_and(|stall| stall.is_reported) {
                lock(&fetcher.outage).succeeded();
            }
            if self.next == before || failure.is_some() {
                let (since, checked) = (Instant::now(), Instant::now());
                let new =
                    Stall { since, checked, fault: None, is_reported: false, absent_since: None };
                self.endure(stall.get_or_insert(new), failure, to, fetcher)?;
            }
        }
        if stall.is_some_and(|stall| stall.is_reported) {
            lock(&fetcher.outage).succeeded();
        }
        let is_all = self.next >= to;
        if is_all {
            self.reckon(records, fetcher)?;
        }
        Ok(is_all)
    }

    /// Takes what has come, or waits a little for some. Gives an error that came instead.
    fn take(&mut self, to: i64, records: &mut Records, fetcher: &Fetcher) -> Result<Option<Code>> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let stream = Stream::start(fetcher.client()?, &self.partition, self.next)?;
                fetcher.start_upcoming()?;
                none.insert(stream)
            }
        };
        stream.refill(WAIT);
        while self.next < to
            && !records.is_full()
            && let Some(message) = stream.front()
        {
            let (offset, code) = (message.offset(), message.error());
            match code {
                // Offsets have gaps, so what lies beyond the range ends it, and stays for the next.
                None | Some(Code::PartitionEOF) if offset >= to => {
                    self.next = to;
                    break;
                }
                None if offset >= self.next => {
                    records.add(message);
                    self.next = offset + 1;
                }
                _ => {}
            }
            stream.pop();
            if code.is_some_and(|code| code != Code::PartitionEOF) {
                return Ok(code);
            }
        }
        Ok(None)
    }

    /// Finds out why nothing comes, and fails if waiting is of no use.
    fn endure(
        &mut self,
        stall: &mut Stall,
        failure: Option<Code>,
        to: i64,
        fetcher: &Fetcher,
    ) -> Result<()> {
        if failure == Some(Code::LogTruncation) {
            self.stop(fetcher);
            return fetcher.losses.report(&self.partition, self.next, Loss::Truncated);
        }
        let client = fetcher.client()?;
        let is_out_of_range =
            matches!(failure, Some(Code::AutoOffsetReset | Code::OffsetOutOfRange));
        if let Some(code) = failure.filter(|_| !is_out_of_range) {
            let witness = client.client().context();
            match witness.fault(&self.action(), &KafkaError::MessageConsumption(code)) {
                Fault::Lasting(error) => return Err(error),
                passing => stall.fault = Some(passing),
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
                is_long.then(|| Fault::Passing(silence()))
            }),
            Err(fault) => Some(fault),
        };
        match fault {
            None => Ok(()),
            Some(Fault::Lasting(error)) => Err(error),
            Some(Fault::Passing(error)) => {
                stall.is_reported = true;
                lock(&fetcher.outage).wait_out(error)
            }
        }
    }

    fn action(&self) -> String {
        format!("cannot read {} at offset {}", self.partition, self.next)
    }

    /// Where the partition begins and ends, unless the brokers say that there is none.
    fn bounds(&self, client: &Probe) -> Result<Option<(i64, i64)>, Fault> {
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

    /// Reports that nothing can be read from the offset `from` on, and ends the piece.
    fn lose_end(&mut self, from: i64, loss: Loss, to: i64, fetcher: &Fetcher) -> Result<()> {
        self.verdict = fetcher.losses.report(&self.partition, from, loss);
        self.stop(fetcher);
        (self.next, self.has_lost_end) = (to, true);
        self.verdict.clone()
    }

    /// Reckons what will be fetched ahead after these records, and stops that if it is too much.
    fn reckon(&mut self, records: &Records, fetcher: &Fetcher) -> Result<()> {
        fetcher.client()?.hear(Duration::ZERO);
        let Some(stream) = &self.stream else { return Ok(()) };
        let size = records.bytes / records.len.max(1) + RECORD_OVERHEAD;
        let unread = usize::try_from(stream.end() - self.next).unwrap_or(0);
        let ahead = size.saturating_mul(unread).min(fetcher.queue_bytes() + FETCH_BYTES.max(size));
        fetcher.ahead.fetch_sub(std::mem::replace(&mut self.ahead, ahead), Relaxed);
        if fetcher.ahead.fetch_add(ahead, Relaxed) + ahead > MOST_AHEAD && ahead > 0 {
            self.stop(fetcher);
        }
        Ok(())
    }
}
