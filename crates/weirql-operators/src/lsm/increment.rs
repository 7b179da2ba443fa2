//! What one shard adds to a snapshot.

use std::sync::Arc;

use weirql_types::Result;

use super::key_set::KeySet;
use super::merge::MergeReader;
use super::run::Level;
use super::slot::Slots;
use super::sorter::Sorter;
use super::{Allowance, RunWriter};
use crate::{BatchTime, OperatorSpec};

/// The state of the keys that have changed, or of all. It no longer depends on the shard, so any
/// thread can write it while the query goes on.
pub struct Increment {
    pub(super) spec: Arc<dyn OperatorSpec>,
    pub(super) slots: Slots,
    /// What had gone to disk, oldest first, and then what was in memory.
    pub(super) levels: Vec<Level>,
    pub(super) resident: Sorter,
    pub(super) next_by_clock: Option<i64>,
    pub(super) is_full: bool,
    pub(super) time: BatchTime,
}

impl Increment {
    /// Adds it to a run that has only the shards before its own.
    pub fn write(self, allowance: &Allowance, to: &mut RunWriter<'_>) -> Result<()> {
        let Self { spec, slots, mut levels, resident, next_by_clock, is_full, time } = self;
        let resident = resident.finish(time, next_by_clock, allowance)?;
        levels.push(Level::new(Arc::new(resident), slots.clone()));
        let skip = KeySet::new(spec.keys());
        MergeReader::new(spec, &levels, time).write(slots, &skip, !is_full, allowance, to)
    }
}
