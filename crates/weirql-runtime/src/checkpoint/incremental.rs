//! Snapshots of large state, which write only what has changed, and do so beside the query.
//!
//! The query pauses to copy the changed keys. A thread then sorts them into one run per operator.
//! Once that is durable, a snapshot names it together with the earlier runs, and replaces the commits
//! up to the pause. Another thread compacts the runs.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use serde_json::value::{RawValue, to_raw_value};
use weirql_checkpoint::{Log, LogPosition};
use weirql_operators::lsm::{first_to_compact, is_mostly_outdated, merge_runs};
use weirql_types::{Error, Result};

use super::CommitMetadata;
use super::background_task::BackgroundTask;
use super::stored_run::{RunStore, StoredRun};
use crate::{IncrementalState, JobQueue, StageIncrement, StageInfo};

/// The query waits while so many snapshots are being written.
const MAX_WRITING: usize = 2;
/// Runs of up to this size in all are checked before the first batch, and larger ones beside it.
const VERIFIED_AT_START: u64 = 64 << 20;
/// The query waits for a compaction while an operator has so many runs.
const MAX_RUNS: usize = 96;
/// A query that ends leaves a compaction to the next, unless an operator has so many runs, or so
/// many times the rows of its state.
const MAX_RUNS_AT_END: usize = 24;
const MAX_AMPLIFICATION: u64 = 4;

pub(super) struct IncrementalSnapshots {
    store: RunStore,
    is_synchronous: bool,
    /// The bytes of state from which on it is large, and the weight of commits that is worth a snapshot.
    pub(super) large_bytes: u64,
    journal_bytes: u64,
    /// By operator, the runs for the next snapshot to build on, oldest first.
    runs: Vec<Vec<StoredRun>>,
    /// The compacted runs among them that no snapshot has named yet.
    unnamed: Vec<StoredRun>,
    /// The position of the newest snapshot of runs, which may still be being written.
    newest: Option<LogPosition>,
    /// What it wrote that the next is likely to write again.
    recurring_bytes: u64,
    writing: VecDeque<Snapshot>,
    compaction: Option<Compaction>,
    verification: Option<BackgroundTask<()>>,
}

/// A snapshot whose runs are being written.
struct Snapshot {
    position: LogPosition,
    metadata: Box<RawValue>,
    stages: Vec<StageInfo>,
    task: BackgroundTask<Vec<Option<StoredRun>>>,
}

struct Compaction {
    operator: usize,
    replaced: Range<usize>,
    task: BackgroundTask<Option<StoredRun>>,
}

impl IncrementalSnapshots {
    /// With `is_synchronous`, nothing runs beside the query.
    pub(super) fn new(store: RunStore, memory_limit: u64, is_synchronous: bool) -> Self {
        Self {
            store,
            is_synchronous,
            large_bytes: (memory_limit / 4).min(64 << 20),
            journal_bytes: (memory_limit / 8).min(8 << 20),
            runs: Vec::new(),
            unnamed: Vec::new(),
            newest: None,
            recurring_bytes: 0,
            writing: VecDeque::new(),
            compaction: None,
            verification: None,
        }
    }

    /// Builds on the `runs` of the snapshot that has been restored, and checks their files.
    pub(super) fn resume(&mut self, runs: Vec<StoredRun>, log: &Log) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        for run in &runs {
            self.runs.resize(self.runs.len().max(run.name.operator + 1), Vec::new());
            self.runs[run.name.operator].push(run.clone());
        }
        self.newest = Some(log.snapshot_position());
        let is_small = runs.iter().map(|run| run.name.bytes).sum::<u64>() <= VERIFIED_AT_START;
        let task = BackgroundTask::start(is_small || self.is_synchronous, move |is_cancelled| {
            runs.iter().try_for_each(|run| run.verify(is_cancelled))
        });
        self.verification = Some(task?);
        self.verification.take_if(|task| task.is_done()).map_or(Ok(()), BackgroundTask::wait)
    }

    /// Waits until all the restored runs have been checked.
    pub(super) fn await_verification(&mut self) -> Result<()> {
        self.verification.take().map_or(Ok(()), BackgroundTask::wait)
    }

    /// Whether a snapshot is worth its cost. One costs the query nothing while it `is_idle`.
    pub(super) fn is_due(&self, log: &Log, is_idle: bool) -> bool {
        let Some(newest) = self.newest else { return log.journal_weight() > 0 };
        let least = if is_idle { self.journal_bytes / 2 } else { self.journal_bytes };
        let weight = log.weight_since(newest);
        weight > least.max(self.recurring_bytes / 4) || weight > 0 && !self.unnamed.is_empty()
    }

    /// Whether most of the stored rows are outdated, given each operator's rows and bytes of state.
    pub(super) fn is_mostly_outdated(&self, state: &[(u64, u64)]) -> bool {
        let stored = self.runs.iter().flatten().map(|stored| stored.run.rows()).sum();
        is_mostly_outdated(stored, state.iter().map(|(rows, _)| rows).sum())
    }

    /// Whether a snapshot or a compaction is being written.
    pub(super) fn is_busy(&self) -> bool {
        self.is_writing() || self.compaction.is_some()
    }

    /// What the commits since the newest snapshot weigh.
    pub(super) fn journal_weight(&self, log: &Log) -> u64 {
        self.newest.map_or(log.journal_weight(), |newest| log.weight_since(newest))
    }

    /// Whether a snapshot is being written.
    pub(super) fn is_writing(&self) -> bool {
        !self.writing.is_empty()
    }

    /// Copies what has changed, and starts to write it as the snapshot at the end of `log`.
    pub(super) fn start(
        &mut self,
        log: &mut Log,
        state: &mut dyn IncrementalState,
        metadata: &mut CommitMetadata,
        pool: &JobQueue,
    ) -> Result<()> {
        while self.writing.len() >= MAX_WRITING {
            self.install(log, false)?;
        }
        let (position, store) = (log.position(), self.store.clone());
        let increments = state.take_increments(self.large_bytes, pool)?;
        let stages = Vec::from_iter(increments.iter().map(|increment| increment.info.clone()));
        // Input that was put off has reached its keys by now, so their rows can be counted.
        metadata.state.iter_mut().zip(&stages).for_each(|(size, stage)| size.0 = stage.rows);
        let metadata =
            to_raw_value(metadata).map_err(|cause| Error::internal(cause.to_string()))?;
        let task = BackgroundTask::start(self.is_synchronous, move |is_cancelled| {
            let write = |(operator, StageIncrement { info, shards }): (usize, StageIncrement)| {
                store.write((operator, info.time), &info.spill_context, is_cancelled, |run| {
                    shards.into_iter().try_for_each(|shard| shard.write(&info.spill_context, run))
                })
            };
            increments.into_iter().enumerate().map(write).collect()
        })?;
        self.newest = Some(position);
        self.writing.push_back(Snapshot { position, metadata, stages, task });
        Ok(())
    }

    /// Takes up the results of the threads that are done.
    pub(super) fn poll(&mut self, log: &mut Log) -> Result<()> {
        self.verification.take_if(|task| task.is_done()).map_or(Ok(()), BackgroundTask::wait)?;
        if self.compaction.as_ref().is_some_and(|compaction| compaction.task.is_done()) {
            self.await_compaction()?;
        }
        while self.writing.front().is_some_and(|snapshot| snapshot.task.is_done()) {
            self.install(log, false)?;
        }
        Ok(())
    }

    /// Waits for the snapshots that are being written, and puts them in place. If the query
    /// `is_ending`, no other will follow them.
    pub(super) fn flush(&mut self, log: &mut Log, is_ending: bool) -> Result<()> {
        while self.is_writing() {
            self.install(log, is_ending && self.writing.len() == 1)?;
        }
        Ok(())
    }

    /// Waits for the oldest snapshot that is being written, and puts it in place.
    fn install(&mut self, log: &mut Log, is_last: bool) -> Result<()> {
        let Some(Snapshot { position, metadata, stages, task }) = self.writing.pop_front() else {
            return Ok(());
        };
        self.runs.resize(stages.len(), Vec::new());
        self.recurring_bytes = 0;
        for (operator, (run, info)) in task.wait()?.into_iter().zip(&stages).enumerate() {
            if info.is_full {
                self.cancel_compaction(|of| of == operator);
                self.discard_unnamed(|run| run.name.operator == operator);
                self.runs[operator].clear();
            }
            if !(info.is_full && info.tracks_changes) {
                self.recurring_bytes += run.as_ref().map_or(0, |run| run.name.bytes);
            }
            self.runs[operator].extend(run);
        }
        while self.is_compaction_overdue(&stages, is_last) && self.start_compaction(&stages)? {
            self.await_compaction()?;
        }
        self.unnamed.clear();
        log.compact_until(position, |file| {
            self.runs.iter().flatten().try_for_each(|run| file.run(&run.name))?;
            file.note(&metadata)
        })?;
        if is_last { Ok(()) } else { self.start_compaction(&stages).map(drop) }
    }

    fn rows_of(&self, operator: usize) -> Vec<u64> {
        self.runs[operator].iter().map(|stored| stored.run.rows()).collect()
    }

    fn is_compaction_overdue(&self, stages: &[StageInfo], is_ending: bool) -> bool {
        stages.iter().enumerate().any(|(operator, info)| {
            let rows = self.rows_of(operator);
            if !is_ending {
                return rows.len() >= MAX_RUNS;
            }
            rows.len() >= MAX_RUNS_AT_END
                || rows.iter().sum::<u64>() > MAX_AMPLIFICATION * info.rows.max(1)
        })
    }

    /// Starts a compaction if one is due and none is running, and tells whether one is running now.
    fn start_compaction(&mut self, stages: &[StageInfo]) -> Result<bool> {
        let due = stages.iter().enumerate().filter_map(|(operator, info)| {
            Some((operator, info.clone(), first_to_compact(&self.rows_of(operator), info.rows)?))
        });
        let due = due.max_by_key(|(operator, ..)| self.runs[*operator].len());
        if let Some((operator, info, first)) = due.filter(|_| self.compaction.is_none()) {
            let (store, all) = (self.store.clone(), &self.runs[operator]);
            let runs = Vec::from_iter(all[first..].iter().map(|stored| Arc::clone(&stored.run)));
            let task = BackgroundTask::start(self.is_synchronous, move |is_cancelled| {
                let StageInfo { spec, time, spill_context, .. } = info;
                store.write((operator, time), &spill_context, is_cancelled, |run| {
                    merge_runs(spec, &runs, first > 0, time, &spill_context, run)
                })
            })?;
            self.compaction = Some(Compaction { operator, replaced: first..all.len(), task });
        }
        Ok(self.compaction.is_some())
    }

    fn await_compaction(&mut self) -> Result<()> {
        let Some(Compaction { operator, replaced, task }) = self.compaction.take() else {
            return Ok(());
        };
        let merged = task.wait()?;
        let replaced = Vec::from_iter(self.runs[operator].splice(replaced, merged.clone()));
        self.discard_unnamed(|run| replaced.iter().any(|it| Arc::ptr_eq(&it.run, &run.run)));
        self.unnamed.extend(merged);
        Ok(())
    }

    fn cancel_compaction(&mut self, is_of: impl Fn(usize) -> bool) {
        let cancelled = self.compaction.take_if(|compaction| is_of(compaction.operator));
        let merged = cancelled.and_then(|compaction| compaction.task.cancel().ok()).flatten();
        merged.into_iter().for_each(|run| self.store.folder.discard(&run.name));
    }

    fn discard_unnamed(&mut self, test: impl Fn(&StoredRun) -> bool) {
        let discarded = self.unnamed.extract_if(.., |run| test(run));
        discarded.for_each(|run| self.store.folder.discard(&run.name));
    }

    /// Gives up all that no snapshot has named, before one that has no runs.
    pub(super) fn clear(&mut self) {
        self.cancel_compaction(|_| true);
        self.discard_unnamed(|_| true);
        for Snapshot { task, .. } in self.writing.drain(..) {
            let written = task.cancel().into_iter().flatten().flatten();
            written.for_each(|run| self.store.folder.discard(&run.name));
        }
        (self.runs, self.newest, self.recurring_bytes) = (Vec::new(), None, 0);
    }
}

impl Drop for IncrementalSnapshots {
    fn drop(&mut self) {
        self.clear();
    }
}
