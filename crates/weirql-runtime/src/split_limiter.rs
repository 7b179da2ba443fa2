//! Bounds the bytes of the splits that an engine's queries have in flight.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use weirql_types::lock;

use crate::memory_limit::{MIN_SPLIT_BYTES, MemoryLimit};
use crate::{SPLITS_PER_THREAD, resident};

const MAX_SPLIT_BYTES: u64 = 256 << 20;

/// A query that has kept a permit this long may be waiting for its sink, or for another query. The
/// permit then no longer keeps a query from having one split.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// The same, while the process is over its limit.
const STALLED_AFTER_WHEN_FULL: Duration = Duration::from_secs(10);

/// The permits of an engine: a fair semaphore of bytes.
#[derive(Default)]
pub(crate) struct Permits {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the number of the permit.
    granted: BTreeMap<u64, Grant>,
    /// The drivers that wait for a permit. Only the first is woken.
    waiting: VecDeque<Thread>,
    next_number: u64,
}

struct Grant {
    since: Instant,
    bytes: u64,
    /// The thread that asked for it, and whether that is in a call of its sink.
    holder: ThreadId,
    is_in_sink: bool,
}

/// Grants one query a permit for each split that it reads.
#[derive(Clone)]
pub struct SplitLimiter {
    permits: Arc<Permits>,
    /// The bytes for all the engine's splits.
    capacity: u64,
    /// The most splits that the query has a use for.
    most_splits: usize,
}

/// The memory of one split, from before it is read until its output has been delivered.
pub struct SplitPermit {
    permits: Arc<Permits>,
    number: u64,
    bytes: u64,
}

impl Permits {
    /// Records whether this thread is in a call of its sink.
    pub(crate) fn set_in_sink(&self, is_in_sink: bool) {
        let (mut state, own) = (lock(&self.state), thread::current().id());
        let held = state.granted.values_mut().filter(|grant| grant.holder == own);
        held.for_each(|grant| grant.is_in_sink = is_in_sink);
        if is_in_sink {
            state.wake_first();
        }
    }
}

impl SplitLimiter {
    pub(crate) fn new(permits: Arc<Permits>, limit: MemoryLimit, threads: usize) -> Self {
        Self { permits, capacity: limit.splits(), most_splits: SPLITS_PER_THREAD * threads }
    }

    /// A permit for a query that has `queued` splits in flight, if there is room and nobody waits.
    pub fn try_acquire(&self, queued: usize) -> Option<SplitPermit> {
        let mut state = lock(&self.permits.state);
        let has_room = queued < self.most_splits
            && state.waiting.is_empty()
            && self.free(&state) >= MIN_SPLIT_BYTES
            && !resident::is_full();
        has_room.then(|| self.grant(&mut state))
    }

    /// Waits for a permit. It is for a query that has none, and cannot go on without one.
    pub fn acquire(&self) -> SplitPermit {
        if let Some(permit) = self.try_acquire(0) {
            return permit;
        }
        resident::share_free_memory();
        let mut state = lock(&self.permits.state);
        let own = thread::current();
        // A table's query runs on the thread of the query that joins it, which waits for it.
        if state.granted.values().any(|grant| grant.holder == own.id()) {
            return self.grant(&mut state);
        }
        state.waiting.push_back(own.clone());
        while state.waiting[0].id() != own.id() || !self.admits_first(&state) {
            let is_first = state.waiting[0].id() == own.id();
            drop(state);
            thread::park_timeout(STALLED_AFTER / 10);
            if is_first {
                resident::refresh();
            }
            state = lock(&self.permits.state);
        }
        state.waiting.pop_front();
        state.wake_first();
        self.grant(&mut state)
    }

    /// The splits of a query that is in its sink count half, since all that is left of them is their
    /// output. So one query's sink never holds up another, and many sinks still bound the memory.
    fn admits_first(&self, state: &State) -> bool {
        let (most, stalled_after) = match resident::is_full() {
            true => (1, STALLED_AFTER_WHEN_FULL),
            false => (self.capacity / MIN_SPLIT_BYTES, STALLED_AFTER),
        };
        let active = state.granted.values().filter(|grant| grant.since.elapsed() < stalled_after);
        active.map(|grant| if grant.is_in_sink { 1 } else { 2 }).sum::<u64>() < 2 * most
    }

    fn free(&self, state: &State) -> u64 {
        self.capacity.saturating_sub(state.granted.values().map(|grant| grant.bytes).sum())
    }

    /// Permits get smaller as the room does, so that one query leaves most of it to the others.
    fn grant(&self, state: &mut State) -> SplitPermit {
        let number = state.next_number;
        state.next_number += 1;
        let share = self.free(state) / (2 * self.most_splits as u64);
        let bytes = share.clamp(MIN_SPLIT_BYTES, MAX_SPLIT_BYTES);
        let (since, holder) = (Instant::now(), thread::current().id());
        state.granted.insert(number, Grant { since, bytes, holder, is_in_sink: false });
        SplitPermit { permits: self.permits.clone(), number, bytes }
    }
}

impl State {
    fn wake_first(&self) {
        self.waiting.front().into_iter().for_each(Thread::unpark);
    }
}

impl SplitPermit {
    /// Counts `bytes` that the split cannot do without, so that fewer others are granted a permit.
    pub fn require(&self, bytes: u64) {
        if let Some(grant) = lock(&self.permits.state).granted.get_mut(&self.number) {
            grant.bytes = bytes.min(u32::MAX.into()).max(grant.bytes);
        }
    }

    /// How much the split may take.
    pub fn bytes(&self) -> usize {
        self.bytes as usize
    }
}

impl Drop for SplitPermit {
    fn drop(&mut self) {
        let mut state = lock(&self.permits.state);
        state.granted.remove(&self.number);
        state.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;
    use crate::memory_limit::MIN_LIMIT;

    fn two_queries(limit: u64) -> [SplitLimiter; 2] {
        let permits = Arc::<Permits>::default();
        [(); 2].map(|()| SplitLimiter::new(permits.clone(), MemoryLimit(limit), 2))
    }

    #[test]
    fn queries_share_the_bytes_until_a_permit_is_dropped() {
        let [first, second] = two_queries(MIN_LIMIT);
        let mut all: Vec<_> = from_fn(|| first.try_acquire(0)).collect();
        assert_eq!(all.len(), 3);
        assert!(second.try_acquire(0).is_none());
        all.pop();
        assert!(second.try_acquire(0).is_some());
    }

    #[test]
    fn a_query_gets_one_split_although_another_keeps_every_permit() {
        let [stalled, other] = two_queries(MIN_LIMIT);
        let _all: Vec<_> = from_fn(|| stalled.try_acquire(0)).collect();
        assert_eq!(thread::spawn(move || other.acquire()).join().unwrap().bytes, MIN_SPLIT_BYTES);
    }

    #[test]
    fn a_query_in_its_sink_leaves_room_for_another() {
        let [slow, other] = two_queries(MIN_LIMIT);
        let _all: Vec<_> = from_fn(|| slow.try_acquire(0)).collect();
        slow.permits.set_in_sink(true);
        assert!(other.admits_first(&lock(&other.permits.state)));
    }

    #[test]
    fn a_table_does_not_queue_behind_those_that_wait_for_its_parent() {
        let [parent, table] = two_queries(MIN_LIMIT);
        let _all: Vec<_> = from_fn(|| parent.try_acquire(0)).collect();
        let other = thread::spawn(|| ()).thread().clone();
        lock(&parent.permits.state).waiting.push_back(other);
        assert_eq!(table.acquire().bytes, MIN_SPLIT_BYTES);
    }

    #[test]
    fn a_large_limit_gives_larger_permits_and_no_more_than_the_threads_can_use() {
        let [query, _] = two_queries(8 << 30);
        assert_eq!(query.acquire().bytes, MAX_SPLIT_BYTES);
        assert!(query.try_acquire(2 * SPLITS_PER_THREAD).is_none());
    }
}
