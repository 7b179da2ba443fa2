//! What one shard adds to a snapshot.

use std::sync::Arc;

use weirql_types::Result;

use super::dirty_state::DirtyState;
use super::key_set::KeySet;
use super::merge::MergeReader;
use super::run::{Run, RunView};
use super::run_builder::RunBuilder;
use super::save::Save;
use super::slot::Slots;
use super::{KeyedState, RunWriter, SpillContext};
use crate::{BatchTime, OperatorSpec};

/// The state of the keys that have changed, or of all. It no longer depends on the shard, so any
/// thread can write it while the query goes on.
pub struct Increment {
    spec: Arc<dyn OperatorSpec>,
    slots: Slots,
    /// What had gone to disk, oldest first, and then what was in memory.
    runs: Vec<RunView>,
    in_memory: InMemoryRows,
    is_full: bool,
    time: BatchTime,
}

enum InMemoryRows {
    Sorted(Option<Run>),
    /// With the time at which the clock next closes something.
    Unsorted(RunBuilder, Option<i64>),
}

impl KeyedState {
    /// Copies what has changed since the last call, or all the state if it `is_full`, between two
    /// batches. From then on it notes what changes, if it `tracks_changes`.
    pub fn take_increment(&mut self, is_full: bool, tracks_changes: bool) -> Result<Increment> {
        self.flush_pending()?;
        let (width, time, context) = (self.spec.keys(), self.ended, &self.context);
        let next = tracks_changes.then(|| DirtyState::new(width));
        let dirty = std::mem::replace(&mut self.dirty, next).filter(|_| !is_full);
        let (operator, after) = (&*self.in_memory, Some(time));
        let next_by_clock = operator.measure(time).next_by_clock.filter(|_| width > 0);
        let (runs, in_memory, is_full) = if let Some(mut dirty) = dirty {
            let mut run = RunWriter::to_memory_or_spill_file(context);
            dirty.drain_keys(&self.slots, context, &mut |keys| {
                let save = Save { operator, width, after, keys };
                save.only_keys(&mut |kind, rows| run.add(kind, rows))?;
                run.end_page()
            })?;
            run.note_clock_timer(next_by_clock);
            (dirty.runs, InMemoryRows::Sorted(run.finish(time)), false)
        } else {
            let (mut builder, none) = (RunBuilder::default(), KeySet::new(width));
            let keys = self.disk.as_ref().map_or(&none, |disk| &disk.cached);
            let save = Save { operator, width, after, keys };
            save.all(&mut |kind, rows| builder.add(kind, rows, context))?;
            let runs = self.disk.as_ref().map(|disk| disk.runs.clone()).unwrap_or_default();
            (runs, InMemoryRows::Unsorted(builder, next_by_clock), true)
        };
        let (spec, slots) = (self.spec.clone(), self.slots.clone());
        Ok(Increment { spec, slots, runs, in_memory, is_full, time })
    }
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
