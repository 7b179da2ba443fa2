//! Divides a query's room for state among its stages, and has them spill when they outgrow it.

use std::sync::Arc;

use weirql_operators::lsm::SpillContext;
use weirql_types::{LazySpillFile, Result};

use crate::JobQueue;
use crate::dataflow::Stage;
use crate::dataflow::budget::Budget;

/// A stage that holds less than this would take as much memory if it spilled.
const MIN_SPILLED_BYTES: u64 = 32 << 10;

pub(in crate::dataflow) struct StateLimiter {
    budget: Arc<Budget>,
    file: LazySpillFile,
    /// Per stage, what it had in memory when it was last seen.
    usage: Vec<u64>,
}

impl StateLimiter {
    pub(in crate::dataflow) fn new(budget: Arc<Budget>, stages: &mut [Stage]) -> Self {
        let mut limiter =
            Self { budget, file: LazySpillFile::default(), usage: vec![0; stages.len()] };
        limiter.divide(stages);
        limiter
    }

    /// Has stages spill, the largest first, until the query is within its budget.
    ///
    /// `stages` are the first of the query's stages. The others are in the middle of emitting,
    /// so they cannot be saved, and wait for a later call.
    pub(in crate::dataflow) fn enforce(
        &mut self,
        stages: &mut [Stage],
        pool: &JobQueue,
    ) -> Result<()> {
        let mut untried = Vec::from_iter(0..stages.len());
        while self.divide(stages) {
            untried.sort_by_cached_key(|index| stages[*index].shards.evictable_bytes());
            let largest = untried.pop().map(|index| &mut stages[index].shards);
            match largest.filter(|shards| shards.evictable_bytes() > MIN_SPILLED_BYTES) {
                Some(shards) => shards.spill(pool)?,
                None => return self.check_keyless(stages),
            }
        }
        Ok(())
    }

    /// Takes note of what these stages hold, and gives each its `max_bytes`: what the others leave,
    /// or an equal part. Tells whether the query is over its budget.
    fn divide(&mut self, stages: &mut [Stage]) -> bool {
        for (usage, stage) in self.usage.iter_mut().zip(&*stages) {
            *usage = stage.shards.memory_bytes;
        }
        let total = self.usage.iter().sum();
        self.budget.note_state(total);
        let (room, max_room) = (self.budget.room(), self.budget.max_room());
        let ceiling = self.budget.ceiling();
        for (Stage { shards, .. }, own) in stages.iter_mut().zip(&self.usage) {
            let room = room.saturating_sub(total - own).max(room / self.usage.len() as u64);
            let (budget, title) = (self.budget.clone(), shards.title.clone());
            let key_too_large = Arc::new(move || {
                let what = format!("the state of one key in `{title}`");
                budget.exceeded(&what, "keep fewer rows per key")
            });
            shards.max_bytes = ceiling;
            shards.set_spill_context(SpillContext {
                columns: shards.spill_context.columns,
                max_bytes: room as usize,
                max_key_bytes: max_room as usize,
                key_too_large,
                file: self.file.clone(),
            });
        }
        total > room.max(MIN_SPILLED_BYTES)
    }

    /// Fails if the state that has no key does not fit, now that it has spilled what it can.
    fn check_keyless(&self, stages: &[Stage]) -> Result<()> {
        let keyless = || stages.iter().map(|stage| &stage.shards).filter(|it| !it.has_key());
        let bytes = keyless().map(|shards| shards.memory_bytes).sum::<u64>();
        match keyless().max_by_key(|shards| shards.memory_bytes) {
            Some(shards) if bytes > self.budget.max_room().max(MIN_SPILLED_BYTES) => {
                let what = format!("the state of `{}`", shards.title);
                Err(self.budget.exceeded(&what, "give it fewer rows, or a key"))
            }
            _ => Ok(()),
        }
    }
}
