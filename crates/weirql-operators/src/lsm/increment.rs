//! What one shard adds to a snapshot.

use std::sync::Arc;

use weirql_types::Result;

use super::key_set::KeySet;
use super::merge::MergeReader;
use super::run::{Run, RunView};
use super::run_builder::RunBuilder;
use super::slot::Slots;
use super::{RunWriter, SpillContext};
use crate::{BatchTime, OperatorSpec};

/// The state of the keys that have changed, or of all. It no longer depends on the shard, so any
/// thread can write it while the query goes on.
pub struct Increment {
    pub(super) spec: Arc<dyn OperatorSpec>,
    pub(super) slots: Slots,
    /// What had gone to disk, oldest first, and then what was in memory.
    pub(super) runs: Vec<RunView>,
    pub(super) in_memory: InMemoryRows,
    pub(super) is_full: bool,
    pub(super) time: BatchTime,
}

pub(super) enum InMemoryRows {
    Sorted(Option<Run>),
    /// With the time at which the clock next closes something.
    Unsorted(RunBuilder, Option<i64>),
}

impl Increment {
    /// Adds it to a run that has only the shards before its own.
    pub fn write(self, context: &SpillContext, to: &mut RunWriter<'_>) -> Result<()> {
        let Self { spec, slots, mut runs, in_memory, is_full, time } = self;
        let in_memory = match in_memory {
            InMemoryRows::Sorted(run) => run,
            InMemoryRows::Unsorted(rows, by_clock) => Some(rows.finish(time, by_clock, context)?),
        };
        runs.extend(in_memory.map(|run| RunView::new(Arc::new(run), slots.clone())));
        let skip = KeySet::new(spec.keys());
        MergeReader::new(spec, &runs, time, context).write(slots, &skip, !is_full, to)
    }
}
