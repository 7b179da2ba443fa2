//! What one shard adds to a snapshot.

use std::sync::Arc;

use weirql_types::Result;

use super::key_set::KeySet;
use super::merge::MergeReader;
use super::run::{Level, Run};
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
    pub(super) resident: Resident,
    pub(super) is_full: bool,
    pub(super) time: BatchTime,
}

pub(super) enum Resident {
    Sorted(Option<Run>),
    /// With the time at which the clock next closes something.
    Unsorted(Sorter, Option<i64>),
}

impl Increment {
    /// Adds it to a run that has only the shards before its own.
    pub fn write(self, allowance: &Allowance, to: &mut RunWriter<'_>) -> Result<()> {
        let Self { spec, slots, mut levels, resident, is_full, time } = self;
        let resident = match resident {
            Resident::Sorted(run) => run,
            Resident::Unsorted(rows, by_clock) => Some(rows.finish(time, by_clock, allowance)?),
        };
        levels.extend(resident.map(|run| Level::new(Arc::new(run), slots.clone())));
        let skip = KeySet::new(spec.keys());
        MergeReader::new(spec, &levels, time, allowance).write(slots, &skip, !is_full, to)
    }
}
