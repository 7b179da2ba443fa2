//! Keyed state beyond memory, as a log-structured merge tree under any operator.
//!
//! The keys in use are in an operator in memory. The others are rows that some operator has saved,
//! in immutable [`Run`]s that are sorted by a hash of the key. A key's state is that of the newest
//! run that has the key. A checkpoint stores large state as such runs too, so a snapshot writes only
//! the keys that have changed, and a restart reads only those that it needs.

mod changed;
mod compaction;
mod cursor;
mod increment;
mod key_set;
mod keyed_state;
mod merge;
mod run;
mod run_writer;
mod save;
mod slot;
mod sorter;
mod sweep;
mod waiting;

use std::sync::{Arc, Mutex, Weak};

use weirql_types::{Error, Result, SpillFile, lock};

pub use self::compaction::{first_to_compact, merge_runs};
pub use self::increment::Increment;
pub use self::keyed_state::KeyedState;
pub use self::merge::read_runs;
pub use self::run::{Extent, Run, RunFile, RunIndex};
pub use self::run_writer::RunWriter;
use crate::{BatchTime, Operator};

/// The memory and the disk that one shard of an operator may use.
#[derive(Clone)]
pub struct Allowance {
    /// The bytes of memory.
    pub room: usize,
    /// The most bytes for the state of one key.
    pub largest_key: usize,
    /// The error if it takes more.
    pub key_too_large: Arc<dyn Fn() -> Error + Send + Sync>,
    /// Where the rest goes.
    pub disk: LazySpillFile,
}

impl Default for Allowance {
    /// No limit.
    fn default() -> Self {
        let key_too_large = Arc::new(|| Error::internal("a key's state is too large"));
        let (room, largest_key) = (usize::MAX, usize::MAX);
        Self { room, largest_key, key_too_large, disk: LazySpillFile::default() }
    }
}

impl Allowance {
    /// The decoded bytes of a page, which is the rows of a range of slots that are read at once.
    fn page_bytes(&self) -> usize {
        (self.room / 24).clamp(16 << 10, 512 << 10)
    }

    /// The decoded bytes of a block, which is the least that is read of a run.
    fn block_bytes(&self) -> usize {
        (self.room / 64).clamp(4 << 10, 384 << 10)
    }

    /// Lets an operator with the keys of one page spill, if some key is very large.
    fn spill_if_large(&self, operator: &mut dyn Operator, time: BatchTime) -> Result<()> {
        if operator.measure(time).bytes > (self.room / 2).max(2 * self.page_bytes()) as u64 {
            operator.spill(&self.disk.get()?, self.room / 4)?;
        }
        Ok(())
    }

    /// The most bytes of rows that wait in memory to be sorted.
    fn buffer_bytes(&self) -> usize {
        (self.room / 6).max(16 << 10)
    }
}

/// A query's spill file, which exists only while something is in it.
#[derive(Clone, Default)]
pub struct LazySpillFile(Arc<Mutex<Weak<SpillFile>>>);

impl LazySpillFile {
    /// The file, which is made if there is none.
    pub fn get(&self) -> Result<Arc<SpillFile>> {
        let mut known = lock(&self.0);
        let file = known.upgrade().map_or_else(SpillFile::create, Ok)?;
        *known = Arc::downgrade(&file);
        Ok(file)
    }
}
