//! How much memory a query's state may take.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};
use weirql_types::{Error, Result, lock};

use super::buffers::BufferShares;
use crate::memory_limit::{MIN_LIMIT, MemoryLimit};
use crate::resident;

/// What each further query with more than a small state takes beside it: its threads, the pages that
/// it is working on, and its snapshots.
const QUERY_BYTES: u64 = 3 << 20;
const SMALL_STATE_BYTES: u64 = 256 << 10;

/// Half of the memory of the machine, or of the control group if that has less.
pub fn default_memory_limit() -> u64 {
    *DEFAULT_LIMIT
}

static DEFAULT_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let group = sysinfo::get_current_pid().ok().and_then(|id| {
        let (only, nothing) = (ProcessesToUpdate::Some(&[id]), ProcessRefreshKind::nothing());
        system.refresh_processes_specifics(only, false, nothing.without_tasks());
        system.process(id)?.cgroup_limits()
    });
    let groups = group.or_else(|| system.cgroup_limits()).map(|group| group.total_memory);
    let known = groups.into_iter().chain([system.total_memory()]).filter(|bytes| *bytes > 0);
    known.min().unwrap_or(u64::MAX) / 2
});

/// The accounts of one engine's queries.
#[derive(Clone, Debug, Default)]
pub struct SharedMemory {
    accounts: Arc<Mutex<Vec<Weak<Account>>>>,
    /// On a worker, the one that all the rounds of a query draw on.
    worker_account: Option<Arc<Account>>,
    pub(super) buffers: BufferShares,
}

/// What one query holds in memory.
#[derive(Debug, Default)]
struct Account {
    /// The bytes of the operators, by dataflow.
    states: Mutex<Vec<u64>>,
    /// The bytes of its [`Reservation`]s.
    reserved: AtomicU64,
}

/// One dataflow's share.
#[derive(Debug)]
pub(super) struct Budget {
    shared: SharedMemory,
    limit: Option<u64>,
    account: Arc<Account>,
    /// Its place among the account's states.
    slot: usize,
}

/// Memory outside operators: a static table or a `memory` sink. It counts until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    /// What holds the memory, and how to make it hold less.
    what: String,
    remedy: &'static str,
    bytes: u64,
}

impl SharedMemory {
    pub(super) fn budget(&self, limit: Option<u64>) -> Arc<Budget> {
        let account = self.worker_account.clone().unwrap_or_else(|| self.open_account());
        let mut states = lock(&account.states);
        let slot = states.len();
        states.push(0);
        Arc::new(Budget { shared: self.clone(), limit, account: account.clone(), slot })
    }

    /// A reservation, of nothing so far, that may outlive its query. `what` is its name in an error,
    /// such as "the sink `out`".
    pub fn reserve(&self, limit: Option<u64>, what: &str) -> Reservation {
        let remedy = "write the rows to files instead";
        Reservation { budget: self.budget(limit), what: what.to_owned(), remedy, bytes: 0 }
    }

    /// The same memory, in which all budgets are those of one query.
    pub fn for_rounds(&self) -> Self {
        Self { worker_account: Some(self.open_account()), ..self.clone() }
    }

    fn open_account(&self) -> Arc<Account> {
        let (account, mut all) = (Arc::default(), lock(&self.accounts));
        all.retain(|account| account.strong_count() > 0);
        all.push(Arc::downgrade(&account));
        account
    }
}

impl Budget {
    /// The bytes that the dataflow's operators may hold now. It is less than [`Self::max_room`]
    /// while the process is over its limit, so that state makes way for what nothing counts.
    pub(super) fn room(&self) -> u64 {
        let room = self.max_room();
        room.saturating_sub(2 * resident::excess()).max(room / 4)
    }

    /// The most bytes of state that cannot spill.
    pub(super) fn max_room(&self) -> u64 {
        let whole = self.share().saturating_sub(self.account.reserved.load(Relaxed));
        let states = lock(&self.account.states);
        let others = states.iter().enumerate().filter(|(slot, _)| *slot != self.slot);
        portion(whole, others.map(|(_, bytes)| *bytes))
    }

    /// The most that one operator may hold before it can next spill. Only a limit that the user has
    /// set makes it fail.
    pub(super) fn ceiling(&self) -> u64 {
        let state = |limit: u64| MemoryLimit(limit.max(MIN_LIMIT)).state();
        self.limit.map_or(u64::MAX, |limit| state(limit) / 2 * 3)
    }

    /// Records the bytes that they do hold.
    pub(super) fn note_state(&self, bytes: u64) {
        lock(&self.account.states)[self.slot] = bytes;
    }

    /// A reservation, of nothing so far, for the table with this name.
    pub(super) fn reserve(self: &Arc<Self>, table: &str) -> Reservation {
        let (what, remedy) =
            (format!("the table `{table}`"), "join fewer of the table's rows or columns");
        Reservation { budget: self.clone(), what, remedy, bytes: 0 }
    }

    /// The error for something that has to fit, and does not. `remedy` is another way out.
    pub(super) fn exceeded(&self, what: &str, remedy: &str) -> Error {
        let (share, limit) = (size(self.share()), size(self.limit()));
        let whose = if self.shared.worker_account.is_some() { "the workers' " } else { "" };
        Error::data(format!("{what} cannot spill to disk, and has outgrown the memory limit"))
            .with_help(format!(
                "this query's state may take {share} of the {limit}; raise {whose}--memory-limit, or {remedy}"
            ))
    }

    fn limit(&self) -> u64 {
        self.limit.unwrap_or_else(default_memory_limit)
    }

    /// What the whole query may hold.
    fn share(&self) -> u64 {
        let all = lock(&self.shared.accounts);
        let others =
            all.iter().filter_map(Weak::upgrade).filter(|it| !Arc::ptr_eq(it, &self.account));
        let buffered =
            |it: Arc<Account>| it.reserved.load(Relaxed) + lock(&it.states).iter().sum::<u64>();
        let others = Vec::from_iter(others.map(buffered));
        let busy = others.iter().filter(|bytes| **bytes > SMALL_STATE_BYTES).count() as u64;
        let whole = MemoryLimit(self.limit()).state();
        portion(whole - (busy * QUERY_BYTES).min(whole / 2), others.into_iter())
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.note_state(0);
    }
}

/// What the `others` leave over, or an equal part if that is more.
fn portion(whole: u64, others: impl Iterator<Item = u64>) -> u64 {
    let buffered = others.filter(|bytes| *bytes > 0);
    let (taken, parties) =
        buffered.fold((0, 1), |(taken, parties), bytes| (taken + bytes, parties + 1));
    whole.saturating_sub(taken).max(whole / parties)
}

impl Reservation {
    /// Says how much it takes by now, and fails if that no longer fits in a limit that the user has
    /// set. Under the default limit, it only takes room from other state.
    pub fn set(&mut self, bytes: u64) -> Result<()> {
        self.note(bytes);
        let taken = self.budget.account.reserved.load(Relaxed);
        if self.budget.limit.is_none() || taken <= self.budget.share() {
            return Ok(());
        }
        Err(self.budget.exceeded(&self.what, self.remedy))
    }

    /// The same for a holder that keeps within [`Self::room`] by itself.
    pub(super) fn note(&mut self, bytes: u64) {
        let reserved = &self.budget.account.reserved;
        reserved.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Relaxed);
        reserved.fetch_add(bytes, Relaxed);
    }

    /// The bytes that it may grow to. State that fills the query's share makes way for a quarter.
    pub(super) fn room(&self) -> u64 {
        let Budget { account, .. } = &*self.budget;
        let others = account.reserved.load(Relaxed) - self.bytes;
        let free = self.budget.share().saturating_sub(others);
        free.saturating_sub(lock(&account.states).iter().sum()).max(free / 4)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.account.reserved.fetch_sub(self.bytes, Relaxed);
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0xA0_0000 => format!("{}KB", bytes >> 10),
        _ => format!("{}MB", bytes >> 20),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_has_what_the_others_leave_or_an_equal_part() {
        let shared = SharedMemory::default();
        let [first, second, _stateless] = [(); 3].map(|()| shared.budget(Some(2000)));
        assert_eq!(first.room(), 1000);
        second.note_state(100);
        assert_eq!(first.room(), 900);
        second.note_state(800);
        assert_eq!(first.room(), 500);
        drop(second);
        assert_eq!(first.room(), 1000);
    }

    #[test]
    fn the_state_of_one_round_makes_way_for_the_table_of_another() {
        let shared = SharedMemory::default().for_rounds();
        let [first, second] = [(); 2].map(|()| shared.budget(Some(2000)));
        second.note_state(1000);
        let mut reservation = first.reserve("users");
        reservation.set(800).unwrap();
        assert_eq!((first.room(), second.room()), (100, 200));
    }

    #[test]
    fn a_sink_outgrows_the_default_limit_and_takes_room_from_state() {
        let shared = SharedMemory::default();
        let (budget, mut sink) = (shared.budget(None), shared.reserve(None, "the sink `out`"));
        let room = budget.room();
        sink.set(default_memory_limit()).unwrap();
        assert_eq!(budget.room(), (room - QUERY_BYTES) / 2);
    }

    #[test]
    fn a_table_takes_room_from_the_state_until_it_is_dropped() {
        let budget = SharedMemory::default().budget(Some(2000));
        let mut reservation = budget.reserve("users");
        reservation.set(300).unwrap();
        assert_eq!(budget.room(), 700);
        assert!(reservation.set(1001).unwrap_err().message().contains("`users`"));
        drop(reservation);
        assert_eq!(budget.room(), 1000);
    }
}
