//! Bounds the bytes of the splits that an engine's queries have in flight.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use weirql_types::lock;

use crate::memory_limit::{LEAST_SPLIT_BYTES, MemoryLimit};
use crate::{SPLITS_PER_THREAD, resident};

const MOST_SPLIT_BYTES: u64 = 256 << 20;

/// A query that has kept a permit this long may be waiting for its sink, or for another query. The
/// permit then no longer keeps a query from having one split.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// The same, while the process is over its limit.
const STALLED_AFTER_WHEN_FULL: Duration = Duration::from_secs(10);

/// The permits of an engine: a fair semaphore of bytes.
#[derive(Default)]
pub(crate) struct Permits {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By number, when each permit was granted, and its bytes.
    granted: BTreeMap<u64, (Instant, u64)>,
    /// The numbers of the permits that queries wait for.
    waiting: VecDeque<u64>,
    next_number: u64,
}

/// Grants one query a permit for each split that it reads.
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

impl SplitLimiter {
    pub(crate) fn new(permits: Arc<Permits>, limit: MemoryLimit, threads: usize) -> Self {
        Self { permits, capacity: limit.splits(), most_splits: SPLITS_PER_THREAD * threads }
    }

    /// A permit for a query that has `queued` splits in flight, if there is room and nobody waits.
    pub fn try_acquire(&self, queued: usize) -> Option<SplitPermit> {
        let mut state = lock(&self.permits.state);
        let has_room = queued < self.most_splits
            && state.waiting.is_empty()
            && self.free(&state) >= LEAST_SPLIT_BYTES
            && !resident::is_full();
        has_room.then(|| {
            let number = state.take_number();
            self.grant(&mut state, number)
        })
    }

    /// Waits for a permit. It is for a query that has none, and cannot go on without one.
    pub fn acquire(&self) -> SplitPermit {
        if let Some(permit) = self.try_acquire(0) {
            return permit;
        }
        resident::share_free_memory();
        let mut state = lock(&self.permits.state);
        let number = state.take_number();
        state.waiting.push_back(number);
        while state.waiting.front() != Some(&number) || !self.admits_first(&state) {
            let woken = self.permits.changed.wait_timeout(state, STALLED_AFTER / 10);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.waiting.pop_front();
        self.permits.changed.notify_all();
        self.grant(&mut state, number)
    }

    fn admits_first(&self, state: &State) -> bool {
        let (most, stalled_after) = match resident::is_full() {
            true => (1, STALLED_AFTER_WHEN_FULL),
            false => (self.capacity / LEAST_SPLIT_BYTES, STALLED_AFTER),
        };
        let active = state.granted.values().filter(|(since, _)| since.elapsed() < stalled_after);
        (active.count() as u64) < most
    }

    fn free(&self, state: &State) -> u64 {
        self.capacity.saturating_sub(state.granted.values().map(|(_, bytes)| bytes).sum())
    }

    /// Permits get smaller as the room does, so that one query leaves most of it to the others.
    fn grant(&self, state: &mut State, number: u64) -> SplitPermit {
        let share = self.free(state) / (2 * self.most_splits as u64);
        let bytes = share.clamp(LEAST_SPLIT_BYTES, MOST_SPLIT_BYTES);
        state.granted.insert(number, (Instant::now(), bytes));
        SplitPermit { permits: self.permits.clone(), number, bytes }
    }
}

impl State {
    fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }
}

impl SplitPermit {
    /// Counts `bytes` that the split cannot do without, so that fewer others are granted a permit.
    pub fn require(&self, bytes: u64) {
        if let Some((_, granted)) = lock(&self.permits.state).granted.get_mut(&self.number) {
            *granted = bytes.min(u32::MAX.into()).max(*granted);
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
        if !state.waiting.is_empty() {
            self.permits.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;
    use crate::memory_limit::LEAST_LIMIT;

    fn two_queries(limit: u64) -> [SplitLimiter; 2] {
        let permits = Arc::<Permits>::default();
        [(); 2].map(|()| SplitLimiter::new(permits.clone(), MemoryLimit(limit), 2))
    }

    #[test]
    fn queries_share_the_bytes_until_a_permit_is_dropped() {
        let [first, second] = two_queries(LEAST_LIMIT);
        let mut all: Vec<_> = from_fn(|| first.try_acquire(0)).collect();
        assert_eq!(all.len(), 3);
        assert!(second.try_acquire(0).is_none());
        all.pop();
        assert!(second.try_acquire(0).is_some());
    }

    #[test]
    fn a_query_gets_one_split_although_another_keeps_every_permit() {
        let [stalled, other] = two_queries(LEAST_LIMIT);
        let _all: Vec<_> = from_fn(|| stalled.try_acquire(0)).collect();
        assert_eq!(other.acquire().bytes, LEAST_SPLIT_BYTES);
    }

    #[test]
    fn a_large_limit_gives_larger_permits_and_no_more_than_the_threads_can_use() {
        let [query, _] = two_queries(8 << 30);
        assert_eq!(query.acquire().bytes, MOST_SPLIT_BYTES);
        assert!(query.try_acquire(2 * SPLITS_PER_THREAD).is_none());
    }
}
