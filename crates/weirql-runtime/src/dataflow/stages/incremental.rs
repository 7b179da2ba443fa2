//! The stages' part in snapshots of large state, which are made of sorted runs.

use std::sync::Arc;

use weirql_operators::lsm::{Run, read_runs};
use weirql_operators::{BatchTime, StateChunk, StateMetrics};
use weirql_types::Result;

use super::Stages;
use crate::dataflow::Stage;
use crate::{IncrementalState, JobQueue, LocalState, Record, StageIncrement};

impl IncrementalState for Stages {
    fn has_keys_on_disk(&self) -> bool {
        self.flow.stages.iter().any(|stage| stage.shards.has_keys_on_disk())
    }

    fn take_increments(&mut self, large: u64, pool: &JobQueue) -> Result<Vec<StageIncrement>> {
        // To note the keys that change is not worth it where a snapshot of all takes no time.
        let take = |Stage { shards, .. }: &mut Stage| {
            let is_large = shards.has_keys_on_disk() || shards.measure().bytes > large / 4;
            shards.take_increment(is_large && shards.has_key(), pool)
        };
        self.flow.stages.iter_mut().map(take).collect()
    }

    fn restore_runs(
        &mut self,
        stage: usize,
        runs: &[Arc<Run>],
        size: StateMetrics,
        time: BatchTime,
        pool: &JobQueue,
    ) -> Result<()> {
        let is_worker = !self.rounds.is_empty();
        let Stage { shards, lag, .. } = self.stage(stage)?;
        let time = time.behind(*lag);
        if shards.has_key() && !is_worker {
            shards.restore(runs, size, time);
            return Ok(());
        }
        let (spec, groups, spill_context) =
            (shards.spec.clone(), shards.key_groups(), shards.spill_context());
        read_runs(spec, runs, &groups, time, &spill_context, &mut |StateChunk { table, rows }| {
            self.load(Record { stage, part: table, rows }, pool)
        })
    }
}
