//! The splits that some of a source's queries have taken, and others have yet to.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use weirql_types::{QueryContext, lock};

use super::reader::{Cut, SplitKey};
use super::split::DecodedRows;
use crate::read::Decoder;

/// The cache has room for this many splits whatever their size. The most bounds the files that it
/// keeps open.
const MIN_SPLITS: usize = 2;
const MAX_SPLITS: usize = 64;
const MAX_BYTES: usize = 64 << 20;

/// Decoding a split takes about this long. So a query waits no longer for room in the cache than it
/// would take all the queries to decode the split for themselves.
const WAIT_PER_MEMBER: Duration = Duration::from_millis(5);
const MAX_WAIT: Duration = Duration::from_millis(500);

/// What the queries that read one source share.
#[derive(Default)]
pub struct SharedScan {
    state: Mutex<State>,
    has_moved: Condvar,
}

/// One query's part in a [`SharedScan`]. Dropping it leaves.
pub struct ScanMember {
    pub(super) scan: Arc<SharedScan>,
    id: u64,
    context: QueryContext,
}

/// One split in the cache. The first query to need a part of it fills that in.
pub(super) struct Entry {
    key: SplitKey,
    number: u64,
    /// For text. It holds `None` if cutting has failed.
    pub(super) cut: OnceLock<Option<Cut>>,
    pub(super) rows: DecodedRows,
}

#[derive(Default)]
struct State {
    members: BTreeMap<u64, Progress>,
    next_member: u64,
    /// In the order of their numbers, which start at 1.
    entries: VecDeque<Arc<Entry>>,
    last_entry: u64,
}

struct Progress {
    decoder: Arc<Decoder>,
    /// It has no more use for the entries up to this one.
    passed: u64,
    /// Set once it has kept the others waiting too long. Nobody waits for it until it catches up.
    is_lagging: bool,
    has_begun: bool,
}

impl Progress {
    /// Whether the others have given up waiting for it to begin, as they do when it runs after them.
    fn is_dormant(&self) -> bool {
        self.is_lagging && !self.has_begun
    }
}

impl SharedScan {
    /// Adds the query of `context`, which reads the columns of `decoder`.
    pub fn join(self: &Arc<Self>, decoder: Arc<Decoder>, context: &QueryContext) -> ScanMember {
        let mut state = lock(&self.state);
        let id = state.next_member;
        state.next_member += 1;
        let progress = Progress { decoder, passed: 0, is_lagging: false, has_begun: false };
        state.members.insert(id, progress);
        ScanMember { scan: self.clone(), id, context: context.clone() }
    }

    /// The names of the columns that any query reads.
    pub(super) fn columns(&self) -> HashSet<String> {
        let state = lock(&self.state);
        let members = state.members.values().filter(|member| !member.is_dormant());
        let fields = members.flat_map(|member| member.decoder.output.fields());
        let names: HashSet<&String> = fields.map(|field| field.name()).collect();
        names.into_iter().cloned().collect()
    }

    #[cfg(test)]
    pub(crate) fn entries_made(&self) -> u64 {
        lock(&self.state).last_entry
    }
}

impl ScanMember {
    /// Records that the query reads.
    pub(super) fn begin(&self) {
        lock(&self.scan.state).members.entry(self.id).and_modify(|own| own.has_begun = true);
    }

    /// Whether any other query could use what this one decodes. A format with types of its own is
    /// cut by the columns that are read, so only the same columns will do.
    pub(super) fn has_peer(&self) -> bool {
        let state = lock(&self.scan.state);
        let own = &state.members[&self.id].decoder;
        let mut others =
            state.members.iter().filter(|(id, it)| **id != self.id && !it.is_dormant());
        others.any(|(_, other)| own.format().is_text() || other.decoder.scan == own.scan)
    }

    /// The memory that the cache may take, which is the buffers of all its queries.
    pub(super) fn cache_bytes(&self) -> usize {
        self.cache_bytes_in(&lock(&self.scan.state))
    }

    fn cache_bytes_in(&self, state: &State) -> usize {
        self.context.buffer_bytes().saturating_mul(state.members.len()).min(MAX_BYTES)
    }

    /// Whether the splits that this query has taken, and others have yet to, fill the cache.
    pub fn is_ahead(&self) -> bool {
        self.is_ahead_in(&lock(&self.scan.state))
    }

    /// The query that is furthest behind is never ahead, so they cannot all wait for each other.
    fn is_ahead_in(&self, state: &State) -> bool {
        let (own, slowest) = (state.members[&self.id].passed, state.slowest());
        let lead = state.entries.iter().filter(|it| slowest < it.number && it.number <= own);
        fills(lead, self.cache_bytes_in(state))
    }

    /// Waits while it [is ahead](Self::is_ahead). If that takes too long, the queries that are
    /// furthest behind are no longer waited for.
    pub fn wait_while_ahead(&self) {
        let state = lock(&self.scan.state);
        let longest = (WAIT_PER_MEMBER * state.members.len() as u32).min(MAX_WAIT);
        let waited =
            self.scan.has_moved.wait_timeout_while(state, longest, |it| self.is_ahead_in(it));
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            let slowest = state.slowest();
            state.members.values_mut().for_each(|it| it.is_lagging |= it.passed == slowest);
            self.scan.has_moved.notify_all();
        }
    }

    /// The entry for `key`, which is added if it is missing.
    pub(super) fn take(&self, key: SplitKey) -> Arc<Entry> {
        let mut state = lock(&self.scan.state);
        let slowest = state.slowest();
        let found = state.entries.iter().find(|entry| entry.key == key).cloned();
        let is_found = found.is_some();
        let entry = found.unwrap_or_else(|| {
            let max_bytes = self.cache_bytes_in(&state);
            state.add(key, max_bytes)
        });
        // A query that misses is elsewhere in the input, so it passes all the earlier entries too.
        state.members.entry(self.id).and_modify(|own| {
            own.passed = own.passed.max(entry.number);
            own.is_lagging &= !is_found;
        });
        state.drop_passed();
        if state.slowest() > slowest {
            self.scan.has_moved.notify_all();
        }
        entry
    }
}

impl Drop for ScanMember {
    fn drop(&mut self) {
        let mut state = lock(&self.scan.state);
        state.members.remove(&self.id);
        state.drop_passed();
        self.scan.has_moved.notify_all();
    }
}

impl State {
    /// The last entry that all the queries which are waited for have passed.
    fn slowest(&self) -> u64 {
        let awaited = self.members.values().filter(|member| !member.is_lagging);
        awaited.map(|member| member.passed).min().unwrap_or(u64::MAX)
    }

    /// Drops the entries that every query has passed.
    fn drop_passed(&mut self) {
        let passed = self.members.values().map(|member| member.passed).min().unwrap_or(u64::MAX);
        self.entries.retain(|entry| entry.number > passed);
    }

    /// Evicts the oldest entries to make room. A query that has waited its turn may take two, at the
    /// end of one file and the start of the next, so there is room for one more than it waits at.
    fn add(&mut self, key: SplitKey, max_bytes: usize) -> Arc<Entry> {
        while fills(self.entries.iter().skip(1), max_bytes) {
            self.entries.pop_front();
        }
        self.last_entry += 1;
        let (number, cut, rows) = (self.last_entry, OnceLock::new(), DecodedRows::default());
        let entry = Arc::new(Entry { key, number, cut, rows });
        self.entries.push_back(entry.clone());
        entry
    }
}

/// Whether these `entries` leave no room for another of their average size.
fn fills<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>, max_bytes: usize) -> bool {
    let (count, bytes) = entries.fold((0, 0), |(count, bytes), it| (count + 1, bytes + it.bytes()));
    count >= MAX_SPLITS || count >= MIN_SPLITS && bytes + bytes / count > max_bytes
}

impl Entry {
    /// Its memory. Rows that are yet to be decoded count as much as their input.
    fn bytes(&self) -> usize {
        let (held, input) = match self.cut.get() {
            Some(Some(cut)) => cut.bytes(),
            _ => (0, self.key.split_size),
        };
        held + self.rows.bytes().max(input)
    }
}

impl fmt::Debug for SharedScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedScan").finish_non_exhaustive()
    }
}
