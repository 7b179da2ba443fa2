//! The readers of the partitions, at which pieces take turns.

mod reader;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use weirql_types::outage::Outage;
use weirql_types::{Result, lock};

use self::reader::Reader;
use super::loss::Losses;
use super::records::Records;
use super::{Definition, Partition};
use crate::client::Probe;
use crate::settings::Settings;

/// What the partitions' queues hold in all, and the bounds on that of one.
const QUEUED_BYTES: usize = 32 << 20;
const QUEUE_BYTES: Range<usize> = 32 << 10..4 << 20;
const FETCH_BYTES: usize = 1 << 20;
/// librdkafka keeps about this much beside each record.
const RECORD_OVERHEAD: usize = 256;
/// A queue takes a whole batch of records, however large. Once the queues are reckoned to hold
/// this much, further partitions are not fetched ahead.
const MOST_AHEAD: usize = 192 << 20;

/// A partition's first fetch takes a round trip, so this many make theirs together.
const STARTED_TOGETHER: usize = 32;

/// How long a piece waits for an earlier one that no thread has begun to decode.
const COURTESY: Duration = Duration::from_millis(200);

pub(super) struct Fetcher {
    pub(super) losses: Losses,
    counters: Mutex<HashMap<Partition, Arc<Counter>>>,
    /// The partitions of the latest batch in the order of their first pieces, and where those begin.
    upcoming: Mutex<VecDeque<(Partition, i64)>>,
    client: OnceLock<Result<Arc<Probe>>>,
    settings: Settings,
    partitions: AtomicUsize,
    /// The bytes that the readers are reckoned to fetch ahead.
    ahead: AtomicUsize,
    /// The pieces share it, so that it is told of once.
    outage: Mutex<Outage>,
}

/// A partition's reader, and the line of pieces before it.
struct Counter {
    partition: Partition,
    reader: Mutex<Reader>,
    /// Each piece's first offset, and whether it is being decoded.
    line: Mutex<BTreeMap<i64, bool>>,
    has_moved: Condvar,
}

/// A piece's place in the line, which it gives up when this is dropped.
pub(super) struct Ticket {
    counter: Arc<Counter>,
    offsets: Range<i64>,
}

/// A piece's hold on the reader.
pub(super) struct Turn<'a> {
    reader: MutexGuard<'a, Reader>,
    fetcher: &'a Fetcher,
    to: i64,
}

impl Fetcher {
    pub(super) fn new(Definition { settings, fails_on_loss, .. }: &Definition) -> Self {
        Self {
            losses: Losses::new(*fails_on_loss),
            counters: Mutex::default(),
            upcoming: Mutex::default(),
            client: OnceLock::new(),
            settings: settings.clone(),
            partitions: AtomicUsize::new(1),
            ahead: AtomicUsize::new(0),
            outage: Mutex::new(Outage::new(format!("records from {}", settings.peer()))),
        }
    }

    /// Is told how many partitions will share the memory for fetching ahead.
    pub(super) fn expect(&self, partitions: usize) {
        self.partitions.store(partitions.max(1), Relaxed);
    }

    /// Is told what a batch will read. That fetches nothing unless a piece is decoded here.
    pub(super) fn announce(&self, starts: impl Iterator<Item = (Partition, i64)>) {
        *lock(&self.upcoming) = starts.collect();
    }

    pub(super) fn expected(&self) -> usize {
        self.partitions.load(Relaxed)
    }

    pub(super) fn ticket(&self, partition: &Partition, offsets: Range<i64>) -> Ticket {
        let counter = self.counter(partition);
        lock(&counter.line).insert(offsets.start, false);
        Ticket { counter, offsets }
    }

    fn counter(&self, partition: &Partition) -> Arc<Counter> {
        let new = || Counter {
            partition: partition.clone(),
            reader: Mutex::new(Reader::new(partition.clone())),
            line: Mutex::default(),
            has_moved: Condvar::new(),
        };
        lock(&self.counters).entry(partition.clone()).or_insert_with(|| new().into()).clone()
    }

    /// Starts some of the readers whose turn is near, as far as there is memory for them.
    fn start_upcoming(&self) -> Result<()> {
        let mut started = 0;
        while started < STARTED_TOGETHER && self.ahead.load(Relaxed) < MOST_AHEAD / 2 {
            let Some((partition, from)) = lock(&self.upcoming).pop_front() else { break };
            let counter = self.counter(&partition);
            let is_next = lock(&counter.line).keys().next().is_none_or(|first| *first == from);
            if is_next && let Ok(mut reader) = counter.reader.try_lock() {
                started += usize::from(reader.start_early(from, self)?);
            }
        }
        Ok(())
    }

    /// Stops fetching ahead, which asks the brokers for records many times a second.
    pub(super) fn rest(&self) {
        let counters = lock(&self.counters);
        let readers = counters.values().filter_map(|counter| counter.reader.try_lock().ok());
        readers.for_each(|mut reader| reader.stop(self));
    }

    fn queue_bytes(&self) -> usize {
        (QUEUED_BYTES / self.partitions.load(Relaxed)).clamp(QUEUE_BYTES.start, QUEUE_BYTES.end)
    }

    fn client(&self) -> Result<&Arc<Probe>> {
        let connect = || {
            let bytes = self.queue_bytes();
            let [kilobytes, records, fetched] =
                [bytes >> 10, bytes / RECORD_OVERHEAD, bytes.min(FETCH_BYTES)]
                    .map(|n| n.to_string());
            let defaults = [
                ("auto.offset.reset", "error"),
                ("enable.auto.commit", "false"),
                ("enable.auto.offset.store", "false"),
                // A range that ends with a transaction's marker has no last record to end it.
                ("enable.partition.eof", "true"),
                ("queued.max.messages.kbytes", &kilobytes),
                ("queued.min.messages", &records),
                ("max.partition.fetch.bytes", &fetched),
                // A broker has one fetch at a time, so a wait for quiet partitions holds up the others.
                ("fetch.wait.max.ms", "10"),
                ("fetch.queue.backoff.ms", "2"),
                ("fetch.error.backoff.ms", "100"),
                ("socket.timeout.ms", "30000"),
            ];
            Probe::with(&self.settings, &defaults).map(Arc::new)
        };
        self.client.get_or_init(connect).as_ref().map_err(Clone::clone)
    }
}

impl Ticket {
    pub(super) fn partition(&self) -> &Partition {
        &self.counter.partition
    }

    pub(super) fn offsets(&self) -> &Range<i64> {
        &self.offsets
    }

    /// Lets the earlier pieces go first, since a reader that is not at the offset has to seek.
    pub(super) fn wait<'a>(&'a self, fetcher: &'a Fetcher) -> Turn<'a> {
        let (from, began) = (self.offsets.start, Instant::now());
        let mut line = lock(&self.counter.line);
        line.insert(from, true);
        while line.range(..from).any(|(_, is_begun)| *is_begun || began.elapsed() < COURTESY) {
            let waited = self.counter.has_moved.wait_timeout(line, COURTESY);
            line = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        drop(line);
        let mut reader = lock(&self.counter.reader);
        reader.seek(from, fetcher);
        Turn { reader, fetcher, to: self.offsets.end }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.counter.line).remove(&self.offsets.start);
        self.counter.has_moved.notify_all();
    }
}

impl Turn<'_> {
    /// Adds to `records` until they are full, and says whether the piece has no more.
    pub(super) fn fetch(&mut self, records: &mut Records) -> Result<bool> {
        self.reader.read(self.to, records, self.fetcher)
    }
}
