//! Decides which of a query's stages keep their state in memory.

use std::sync::{Arc, Weak};

use weirql_types::Result;

use super::Shards;
use crate::JobQueue;
use crate::dataflow::Stage;
use crate::dataflow::budget::Budget;
use weirql_types::SpillFile;

/// A stage that holds less than this would take as much memory if it were paged.
const LEAST_PAGED_BYTES: u64 = 32 << 10;

pub(in crate::dataflow) struct Limiter {
    budget: Arc<Budget>,
    /// It lasts while any stage is paged.
    file: Weak<SpillFile>,
    /// Per stage, what it had in memory when it was last seen.
    usage: Vec<StageUsage>,
}

#[derive(Clone, Default)]
struct StageUsage {
    title: Arc<str>,
    bytes: u64,
    has_key: bool,
}

impl Limiter {
    pub(in crate::dataflow) fn new(budget: Arc<Budget>, stages: usize) -> Self {
        Self { budget, file: Weak::new(), usage: vec![StageUsage::default(); stages] }
    }

    /// Pages stages out, the largest first, until the query is within its budget.
    ///
    /// `stages` are the first of the query's stages. The others are in the middle of emitting,
    /// so they cannot be saved, and wait for a later call.
    pub(in crate::dataflow) fn enforce(
        &mut self,
        stages: &mut [Stage],
        pool: &JobQueue,
    ) -> Result<()> {
        while self.count(stages) > LEAST_PAGED_BYTES {
            let room = self.budget.room();
            if self.total() <= room {
                break;
            }
            let pinned = || self.usage.iter().filter(|usage| !usage.has_key);
            if pinned().map(|usage| usage.bytes).sum::<u64>() > room.max(LEAST_PAGED_BYTES)
                && let Some(StageUsage { title, .. }) = pinned().max_by_key(|usage| usage.bytes)
            {
                let what = format!("the state of `{title}` has no key, so it");
                return Err(self.budget.exceeded(&what, "give it fewer rows, as with a LIMIT"));
            }
            let all = stages.iter_mut().map(|stage| &mut stage.shards);
            let largest = all
                .filter(|shards| shards.has_key() && !shards.is_paged())
                .max_by_key(|shards| shards.resident_bytes)
                .filter(|shards| shards.resident_bytes > LEAST_PAGED_BYTES);
            let Some(largest) = largest else { break };
            let file = self.file.upgrade().map_or_else(SpillFile::create, Ok)?;
            self.file = Arc::downgrade(&file);
            largest.page_out(&self.budget, file, pool)?;
        }
        Ok(())
    }

    /// Between batches, brings back the stages that would fit several times over.
    pub(in crate::dataflow) fn page_in_small(
        &mut self,
        stages: &mut [Stage],
        pool: &JobQueue,
    ) -> Result<()> {
        for index in 0..stages.len() {
            let (total, shards) = (self.count(stages), &mut stages[index].shards);
            if shards.is_paged() && total + 4 * shards.measure().bytes < self.budget.room() {
                shards.reload(pool)?;
            }
        }
        self.count(stages);
        Ok(())
    }

    /// Takes note of what these stages hold, and gives the bytes of all.
    fn count(&mut self, stages: &[Stage]) -> u64 {
        for (usage, stage) in self.usage.iter_mut().zip(stages) {
            let Shards { ref title, resident_bytes: bytes, .. } = stage.shards;
            *usage = StageUsage { title: title.clone(), bytes, has_key: stage.shards.has_key() };
        }
        self.budget.note_state(self.total());
        self.total()
    }

    fn total(&self) -> u64 {
        self.usage.iter().map(|usage| usage.bytes).sum()
    }
}
