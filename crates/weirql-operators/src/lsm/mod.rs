//! Keyed state beyond memory, as a log-structured merge tree under any operator.
//!
//! The keys in use are in an operator in memory. The others are rows that some operator has saved,
//! in immutable [`Run`]s that are sorted by a hash of the key. A key's state is that of the newest
//! run that has the key. A checkpoint stores large state as such runs too, so a snapshot writes only
//! the keys that have changed, and a restart reads only those that it needs.

mod compaction;
mod cursor;
mod dirty_state;
mod disk_state;
mod increment;
mod key_set;
mod keyed_state;
mod merge;
mod packing;
mod pending_input;
mod run;
mod run_builder;
mod run_writer;
mod save;
mod slot;
mod sweep;

use std::sync::Arc;

use weirql_types::{Error, LazySpillFile, Result};

pub use self::compaction::{first_to_compact, is_mostly_outdated, merge_runs};
pub use self::increment::Increment;
pub use self::keyed_state::KeyedState;
pub use self::merge::read_runs;
pub use self::run::{BlockHandle, Run, RunFile, RunIndex};
pub use self::run_writer::RunWriter;
use crate::{BatchTime, Operator};

/// The memory and the disk that one shard of an operator may use.
#[derive(Clone)]
pub struct SpillContext {
    /// The bytes of memory.
    pub max_bytes: usize,
    /// The most bytes for the state of one key.
    pub max_key_bytes: usize,
    /// The error if it takes more.
    pub key_too_large: Arc<dyn Fn() -> Error + Send + Sync>,
    /// The columns of the operator's widest rows, each of which has a cost in every block and page.
    pub columns: usize,
    /// Where the rest goes.
    pub file: LazySpillFile,
}

impl Default for SpillContext {
    /// No limit.
    fn default() -> Self {
        let key_too_large = Arc::new(|| Error::internal("a key's state is too large"));
        let (max_bytes, max_key_bytes) = (usize::MAX, usize::MAX);
        Self { max_bytes, max_key_bytes, key_too_large, columns: 0, file: LazySpillFile::default() }
    }
}

impl SpillContext {
    /// The decoded bytes of a page, which is the rows of a range of slots that are read at once.
    fn page_bytes(&self) -> usize {
        (self.max_bytes / 24).clamp(16 << 10, 512 << 10).max(self.columns << 10)
    }

    /// The decoded bytes of a block, which is the least that is read of a run.
    fn block_bytes(&self) -> usize {
        (self.max_bytes / 64).clamp(4 << 10, 384 << 10)
    }

    /// The same where wide rows are not packed.
    fn unpacked_block_bytes(&self) -> usize {
        self.block_bytes().max(self.columns << 9)
    }

    /// Lets an operator with the keys of one page spill, if some key is very large.
    fn spill_if_large(&self, operator: &mut dyn Operator, time: BatchTime) -> Result<()> {
        if operator.measure(time).bytes > (self.max_bytes / 2).max(2 * self.page_bytes()) as u64 {
            operator.spill(&self.file.get()?, self.max_bytes / 4)?;
        }
        Ok(())
    }

    /// The most bytes of rows that wait in memory to be sorted.
    fn buffer_bytes(&self) -> usize {
        (self.max_bytes / 6).max(16 << 10)
    }
}
