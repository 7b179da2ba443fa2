//! How much memory a query's state may take.
//!
//! State gets half of the memory limit. The rest is for the rows under way, and for the moment in
//! which a table grows.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};
use weirql_types::{Error, Result};

/// Half of the memory of the machine, or of the control group if that has less.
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

/// The budgets of one engine's queries.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedMemory(Arc<Mutex<Vec<Weak<Budget>>>>);

/// One query's share.
#[derive(Debug)]
pub(super) struct Budget {
    shared: SharedMemory,
    limit: Option<u64>,
    /// The bytes that its operators hold in memory.
    state: AtomicU64,
    /// The bytes of its static tables.
    tables: AtomicU64,
}

/// The memory of a static table, which counts against a budget until this is dropped.
pub(super) struct Charge {
    budget: Arc<Budget>,
    table: String,
    bytes: u64,
}

impl SharedMemory {
    pub(super) fn budget(&self, limit: Option<u64>) -> Arc<Budget> {
        let (state, tables) = Default::default();
        let budget = Arc::new(Budget { shared: self.clone(), limit, state, tables });
        let mut all = self.lock();
        all.retain(|budget| budget.strong_count() > 0);
        all.push(Arc::downgrade(&budget));
        budget
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<Budget>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Budget {
    /// The bytes that the query's operators may hold now.
    pub(super) fn room(&self) -> u64 {
        self.share().saturating_sub(self.tables.load(Relaxed))
    }

    /// Records the bytes that they do hold.
    pub(super) fn note_state(&self, bytes: u64) {
        self.state.store(bytes, Relaxed);
    }

    /// A charge, of nothing so far, for the table with this name.
    pub(super) fn charge(self: &Arc<Self>, table: &str) -> Charge {
        Charge { budget: self.clone(), table: table.to_owned(), bytes: 0 }
    }

    /// The error for something that has to fit, and does not. `remedy` is another way out.
    pub(super) fn exceeded(&self, what: &str, remedy: &str) -> Error {
        let (share, limit) = (size(self.share()), size(self.limit()));
        Error::data(format!("{what} cannot spill to disk, and has outgrown the memory limit"))
            .with_help(format!(
                "this query's state may take {share} of the {limit}; raise --memory-limit, or {remedy}"
            ))
    }

    fn limit(&self) -> u64 {
        self.limit.unwrap_or_else(|| *DEFAULT_LIMIT)
    }

    /// What the other queries leave over, or an equal part if that is more.
    fn share(&self) -> u64 {
        let (whole, mut taken, mut queries) = (self.limit() / 2, 0, 1);
        for other in self.shared.lock().iter().filter_map(Weak::upgrade) {
            let bytes = other.state.load(Relaxed) + other.tables.load(Relaxed);
            if bytes > 0 && !std::ptr::eq(&*other, self) {
                (taken, queries) = (taken + bytes, queries + 1);
            }
        }
        whole.saturating_sub(taken).max(whole / queries)
    }
}

impl Charge {
    /// Says how much the table takes by now, and fails if the query's tables no longer fit.
    pub(super) fn set(&mut self, bytes: u64) -> Result<()> {
        let tables = &self.budget.tables;
        tables.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Relaxed);
        if tables.fetch_add(bytes, Relaxed) + bytes <= self.budget.share() {
            return Ok(());
        }
        let table = format!("the table `{}`", self.table);
        Err(self.budget.exceeded(&table, "join fewer of the table's rows or columns"))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.tables.fetch_sub(self.bytes, Relaxed);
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
    fn a_table_takes_room_from_the_state_until_it_is_dropped() {
        let budget = SharedMemory::default().budget(Some(2000));
        let mut charge = budget.charge("users");
        charge.set(300).unwrap();
        assert_eq!(budget.room(), 700);
        assert!(charge.set(1001).unwrap_err().message().contains("`users`"));
        drop(charge);
        assert_eq!(budget.room(), 1000);
    }
}
