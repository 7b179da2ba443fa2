//! Input that can be read only once, such as stdin or a socket: one thread reads it for all who
//! want it.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::io::{self, Read};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use weirql_formats::read::{Encoding, Unpacked, read_error};
use weirql_types::{Error, Result, lock};

const BLOCK: usize = 256 << 10;

/// The thread stops reading while it buffers this much that some reader has yet to take.
const MAX_CAPACITY: usize = 16 << 20;

/// A query with little memory lowers that, but leaves room for the sample that inference takes.
const MIN_CAPACITY: usize = 5 << 20;

/// What a block costs apart from its text, so that many tiny ones fill the capacity too.
const BLOCK_OVERHEAD: usize = 64;

/// Fills a pipe until its input ends.
type Producer = Box<dyn FnOnce(&Pipe) -> Result<()> + Send>;

/// The text of a pipe, in blocks.
pub(super) struct Pipe {
    pub(super) name: String,
    pub(super) encoding: Option<&'static Encoding>,
    /// Whether the input is all there already, as that of `< file` is, so that waiting is brief.
    pub(super) is_file: bool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Present until the first read, so that a query that is only planned leaves the input alone.
    producer: Option<Producer>,
    blocks: VecDeque<PipeEvent>,
    /// The number of the first block that is buffered.
    first: usize,
    buffered_bytes: usize,
    capacity: usize,
    /// All the text that there has been.
    total_bytes: u64,
    /// The number of the block that each subscription takes next.
    cursors: HashMap<usize, usize>,
    next_subscription_id: usize,
    end: Option<Result<()>>,
    /// Whether nobody will read any more.
    is_closed: bool,
}

/// One reader's place in a pipe.
pub(super) struct Subscription {
    pub(super) pipe: Arc<Pipe>,
    id: usize,
}

#[derive(Clone)]
pub(super) enum PipeEvent {
    Text(Arc<[u8]>),
    /// The text is cut off here, perhaps within a line. Any that follows is a new one.
    Truncated,
    /// The server is out of reach for this cause, or else it is back.
    ConnectionChanged(Option<Error>),
    Idle,
    Ended,
}

impl PipeEvent {
    fn len(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }
}

impl Pipe {
    pub(super) fn new<R: Read + Send + 'static>(
        name: &str,
        encoding: Option<&'static Encoding>,
        is_file: bool,
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) -> Arc<Self> {
        Self::with_producer(name, encoding, is_file, |pipe| {
            open().and_then(|input| pipe.pump(input)).map_err(|cause| read_error(&pipe.name, cause))
        })
    }

    /// A pipe that `producer` fills, on a thread of its own, once it is first read.
    pub(super) fn with_producer(
        name: &str,
        encoding: Option<&'static Encoding>,
        is_file: bool,
        producer: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Arc<Self> {
        let producer: Option<Producer> = Some(Box::new(producer));
        let state = Mutex::new(State { producer, capacity: MAX_CAPACITY, ..State::default() });
        Arc::new(Self { name: name.to_owned(), encoding, is_file, state, changed: Condvar::new() })
    }

    /// Adds a reader from the start of the input. It fails once the start is no longer buffered.
    pub(super) fn subscribe(self: &Arc<Self>) -> Result<Subscription> {
        let mut state = self.lock();
        if state.first > 0 {
            return Err(Error::query(format!("{} has already been read", self.name))
                .with_help("save the input to a file, which any number of queries can read"));
        }
        let id = state.next_subscription_id;
        state.next_subscription_id += 1;
        state.cursors.insert(id, 0);
        Ok(Subscription { pipe: self.clone(), id })
    }

    /// Up to about `len` bytes from the start, and whether they are all. Readers still get them.
    ///
    /// It waits for `lines` lines, and then only briefly for more.
    pub(super) fn peek(self: &Arc<Self>, len: usize, lines: usize) -> Result<(Vec<u8>, bool)> {
        self.peek_within(len, lines, Duration::MAX)
    }

    /// As [`Self::peek`], but it waits for no longer than `limit` in all.
    pub(super) fn peek_within(
        self: &Arc<Self>,
        len: usize,
        lines: usize,
        limit: Duration,
    ) -> Result<(Vec<u8>, bool)> {
        const PEEK_TIMEOUT: Duration = Duration::from_millis(300);
        // This subscription stays at the start, so that no block is dropped.
        let _anchor = self.subscribe()?;
        let subscription = self.subscribe()?;
        let mut text = Vec::new();
        let mut breaks = 0;
        let mut deadline: Option<Instant> = None;
        let started = Instant::now();
        while text.len() < len && !subscription.is_blocked() && started.elapsed() < limit {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            match subscription.take(left.unwrap_or(PEEK_TIMEOUT))? {
                PipeEvent::Text(block) => {
                    breaks += block.iter().filter(|byte| **byte == b'\n').count();
                    text.extend_from_slice(&block);
                }
                PipeEvent::Ended => return Ok((text, true)),
                PipeEvent::Truncated => break,
                PipeEvent::Idle if deadline.is_some() => break,
                PipeEvent::Idle | PipeEvent::ConnectionChanged(_) => {}
            }
            if breaks >= lines && !self.is_file && !text.trim_ascii().is_empty() {
                deadline.get_or_insert_with(|| Instant::now() + PEEK_TIMEOUT);
            }
        }
        Ok((text, false))
    }

    /// All the text that has come in.
    pub(super) fn total_bytes(&self) -> u64 {
        self.lock().total_bytes
    }

    /// Whether its producer can go on for a while with this much text left untaken. Tiny blocks
    /// take several times the room of their text.
    pub(super) fn can_buffer(&self, untaken_bytes: u64) -> bool {
        let state = self.lock();
        untaken_bytes < state.capacity as u64 / 16 && state.end.is_none()
    }

    /// Buffers no more than about `bytes` from now on.
    pub(super) fn limit_buffer(&self, bytes: usize) {
        let mut state = self.lock();
        state.capacity = bytes.clamp(MIN_CAPACITY, state.capacity);
    }

    /// Tells the producer that nobody will read any more.
    pub(super) fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// Waits for `pause`, unless it is closed first, and returns whether it is still open.
    pub(super) fn stays_open(&self, pause: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), pause, |state| !state.is_closed);
        !waited.unwrap_or_else(PoisonError::into_inner).0.is_closed
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn start(self: &Arc<Self>, producer: Producer) -> Result<()> {
        let pipe = self.clone();
        let read = move || {
            let end = producer(&pipe);
            pipe.lock().end = Some(end);
            pipe.changed.notify_all();
        };
        // Nothing can interrupt a read, so the thread is left to end with its input or the process.
        let spawned = thread::Builder::new().name("weirql-pipe".to_owned()).spawn(read);
        spawned.map(drop).map_err(Error::no_thread)
    }

    /// Passes on the text of `input` until that ends.
    pub(super) fn pump(&self, input: impl Read + Send + 'static) -> io::Result<()> {
        let mut text = Unpacked::new(input, self.encoding)?;
        let mut buffer = vec![0; BLOCK];
        loop {
            match text.read(&mut buffer) {
                Ok(len) if len > 0 && self.put(PipeEvent::Text(buffer[..len].into())) => {}
                Ok(_) => return Ok(()),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Adds a block once there is room, and returns whether the pipe is still open.
    pub(super) fn put(&self, block: PipeEvent) -> bool {
        let is_full = |state: &mut State| !state.is_closed && !state.make_room();
        let room = self.changed.wait_while(self.lock(), is_full);
        let mut state = room.unwrap_or_else(PoisonError::into_inner);
        state.buffered_bytes += block.len() + BLOCK_OVERHEAD;
        state.total_bytes += block.len() as u64;
        state.blocks.push_back(block);
        self.changed.notify_all();
        !state.is_closed
    }
}

impl State {
    /// Drops the blocks that every subscription has taken, but only to make room. Returns whether
    /// there is some.
    fn make_room(&mut self) -> bool {
        let taken = self.cursors.values().min().copied().unwrap_or(0);
        while self.buffered_bytes >= self.capacity && self.first < taken {
            self.buffered_bytes -=
                self.blocks.pop_front().map_or(0, |block| block.len() + BLOCK_OVERHEAD);
            self.first += 1;
        }
        self.buffered_bytes < self.capacity
    }

    fn block_for(&self, subscription: usize) -> Option<&PipeEvent> {
        self.blocks.get(self.cursors[&subscription] - self.first)
    }
}

impl Subscription {
    /// The next block, if it comes within `timeout`.
    pub(super) fn take(&self, timeout: Duration) -> Result<PipeEvent> {
        let pipe = &self.pipe;
        let mut state = pipe.lock();
        if let Some(producer) = state.producer.take() {
            pipe.start(producer)?;
        }
        let is_idle = |state: &mut State| state.block_for(self.id).is_none() && state.end.is_none();
        let waited = pipe.changed.wait_timeout_while(state, timeout, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(block) = state.block_for(self.id).cloned() else {
            return state
                .end
                .clone()
                .map_or(Ok(PipeEvent::Idle), |end| end.map(|()| PipeEvent::Ended));
        };
        state.cursors.entry(self.id).and_modify(|next| *next += 1);
        pipe.changed.notify_all();
        Ok(block)
    }

    /// Whether this subscription has taken all that is buffered, and a slower one keeps the buffer
    /// full.
    pub(super) fn is_blocked(&self) -> bool {
        let mut state = self.pipe.lock();
        state.block_for(self.id).is_none() && !state.make_room()
    }

    /// Whether it is blocked by a subscription that has taken nothing at all.
    pub(super) fn is_blocked_by_unstarted_reader(&self) -> bool {
        self.is_blocked() && self.pipe.lock().first == 0
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.pipe.lock().cursors.remove(&self.id);
        self.pipe.changed.notify_all();
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipe").field(&self.name).finish()
    }
}
