//! The readers of the partitions, at which splits take turns.

mod clients;
mod limits;
mod reader;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use weirql_types::outage::Outage;
use weirql_types::{QueryContext, Result, lock};

use self::clients::{Clients, FetchWait};
use self::limits::{MOST_AHEAD, QUEUE_BYTES, QUEUED_BYTES};
use self::reader::Reader;
use super::definition::Definition;
use super::loss::Losses;
use super::partition::{LogVersion, Partition};
use super::records::Records;
use crate::client::KafkaClient;
use crate::settings::Settings;

/// A partition's first fetch takes a round trip, so this many make theirs together.
const STARTED_TOGETHER: usize = 32;

/// How long a split waits for an earlier one that no thread has begun to decode.
const ORDER_WAIT: Duration = Duration::from_millis(200);

/// The records of a split.
pub(super) struct FetchRange {
    pub(super) partition: Partition,
    /// That of the log in which the offsets were seen. No record of another is taken.
    pub(super) version: LogVersion,
    pub(super) offsets: Range<i64>,
    /// Whether the query has read all of the partition then, and goes on to wait for more.
    pub(super) catches_up: bool,
}

pub(super) struct Fetcher {
    pub(super) losses: Losses,
    readers: Mutex<HashMap<Partition, Arc<SharedReader>>>,
    /// The partitions of the latest batch in the order of their first splits, and where those begin.
    upcoming: Mutex<VecDeque<(Partition, LogVersion, i64)>>,
    clients: Mutex<Clients>,
    settings: Settings,
    context: QueryContext,
    partitions: AtomicUsize,
    /// The bytes that the readers are estimated to fetch ahead.
    ahead: AtomicUsize,
    /// The splits share it, so that it is told of once.
    outage: Mutex<Outage>,
}

/// A partition's reader, and the splits that wait for it.
struct SharedReader {
    reader: Mutex<Reader>,
    /// Each split's first offset, and whether it is being decoded.
    waiting: Mutex<BTreeMap<i64, bool>>,
    has_moved: Condvar,
}

/// A split's place among those that wait, which it gives up when this is dropped.
pub(super) struct Reservation {
    shared: Arc<SharedReader>,
    pub(super) range: FetchRange,
}

/// A split's hold on the reader.
pub(super) struct ReaderGuard<'a> {
    reader: MutexGuard<'a, Reader>,
    fetcher: &'a Fetcher,
    range: &'a FetchRange,
}

impl Fetcher {
    pub(super) fn new(
        Definition { settings, fails_on_loss, .. }: &Definition,
        context: &QueryContext,
    ) -> Self {
        Self {
            losses: Losses::new(*fails_on_loss),
            readers: Mutex::default(),
            upcoming: Mutex::default(),
            clients: Mutex::default(),
            settings: settings.clone(),
            context: context.clone(),
            partitions: AtomicUsize::new(1),
            ahead: AtomicUsize::new(0),
            outage: Mutex::new(Outage::new(context, format!("records from {}", settings.peer()))),
        }
    }

    /// Is told how many partitions will share the memory for fetching ahead.
    pub(super) fn expect(&self, partitions: usize) {
        self.partitions.store(partitions.max(1), Relaxed);
    }

    /// Is told what a batch will read. That fetches nothing unless a split is decoded here.
    pub(super) fn announce(&self, starts: impl Iterator<Item = (Partition, LogVersion, i64)>) {
        *lock(&self.upcoming) = starts.collect();
    }

    pub(super) fn expected(&self) -> usize {
        self.partitions.load(Relaxed)
    }

    pub(super) fn reserve(&self, range: FetchRange) -> Reservation {
        let shared = self.reader(&range.partition);
        lock(&shared.waiting).insert(range.offsets.start, false);
        Reservation { shared, range }
    }

    fn reader(&self, partition: &Partition) -> Arc<SharedReader> {
        let new = || SharedReader {
            reader: Mutex::new(Reader::new(partition.clone())),
            waiting: Mutex::default(),
            has_moved: Condvar::new(),
        };
        lock(&self.readers).entry(partition.clone()).or_insert_with(|| new().into()).clone()
    }

    /// Starts some of the readers whose turn is near, as far as there is memory for them.
    fn start_upcoming(&self) -> Result<()> {
        let mut started = 0;
        while started < STARTED_TOGETHER && self.ahead.load(Relaxed) < self.most_ahead() / 2 {
            let Some((partition, version, from)) = lock(&self.upcoming).pop_front() else { break };
            let shared = self.reader(&partition);
            let is_next = lock(&shared.waiting).keys().next().is_none_or(|first| *first == from);
            if is_next && let Ok(mut reader) = shared.reader.try_lock() {
                started += usize::from(reader.start_early(&version, from, self)?);
            }
        }
        Ok(())
    }

    /// Stops fetching ahead, until the next split.
    pub(super) fn pause(&self) {
        lock(&self.clients).poll();
        let readers = lock(&self.readers);
        let readers = readers.values().filter_map(|shared| shared.reader.try_lock().ok());
        readers.for_each(|mut reader| reader.stop(self));
    }

    fn queue_bytes(&self) -> usize {
        let all = QUEUED_BYTES.min(self.context.buffer_bytes() / 2);
        (all / self.partitions.load(Relaxed)).clamp(QUEUE_BYTES.start, QUEUE_BYTES.end)
    }

    /// One partition may always be fetched ahead.
    fn most_ahead(&self) -> usize {
        (2 * self.context.buffer_bytes()).clamp(QUEUE_BYTES.end, MOST_AHEAD)
    }

    /// A client that can fetch this version of the topic.
    fn client(
        &self,
        topic: &Arc<str>,
        version: &LogVersion,
        wait: FetchWait,
    ) -> Result<Arc<KafkaClient>> {
        let mut clients = lock(&self.clients);
        clients.expect(topic, version);
        clients.get(wait, &self.settings, self.queue_bytes())
    }
}

impl Reservation {
    /// Lets the earlier splits go first, since a reader that is not at the offset has to seek.
    pub(super) fn wait<'a>(&'a self, fetcher: &'a Fetcher) -> ReaderGuard<'a> {
        let (from, began) = (self.range.offsets.start, Instant::now());
        let mut waiting = lock(&self.shared.waiting);
        waiting.insert(from, true);
        while waiting.range(..from).any(|(_, is_begun)| *is_begun || began.elapsed() < ORDER_WAIT) {
            let waited = self.shared.has_moved.wait_timeout(waiting, ORDER_WAIT);
            waiting = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        drop(waiting);
        let mut reader = lock(&self.shared.reader);
        reader.seek(&self.range.version, from, fetcher);
        ReaderGuard { reader, fetcher, range: &self.range }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.shared.waiting).remove(&self.range.offsets.start);
        self.shared.has_moved.notify_all();
    }
}

impl ReaderGuard<'_> {
    /// Adds to `records` until they are full, and says whether the split has no more.
    pub(super) fn fetch(&mut self, records: &mut Records) -> Result<bool> {
        self.reader.read(self.range, records, self.fetcher)
    }
}
