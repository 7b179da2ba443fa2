//! The keys of a shard that are on disk: how they get there, are compacted, and come back.

use std::sync::Arc;

use weirql_types::Result;

use super::cursor::Wanted;
use super::key_set::KeySet;
use super::merge::MergeReader;
use super::pending_input::PendingInput;
use super::run::{RunView, SegmentKind};
use super::run_builder::RunBuilder;
use super::save::Save;
use super::{KeyedState, RunWriter, first_to_compact};
use crate::{StateChunk, StateMetrics, Watermark};

/// A batch loads at least so many rows of state that would all fit in memory.
const MIN_LOADED_ROWS: usize = 32 << 10;

pub(super) struct DiskState {
    /// Oldest first.
    pub(super) runs: Vec<RunView>,
    /// The keys that are in memory, with or without state: these, and all below `first_slot`.
    pub(super) cached: KeySet,
    pub(super) first_slot: u64,
    /// The input for the other keys.
    pub(super) pending: PendingInput,
    /// The rows of state that are not in memory. A restored shard knows only its share of the
    /// total, so this can fall below zero.
    pub(super) rows: i64,
    /// How many of them the last sweep has added.
    pub(super) growth: i64,
    /// The memory that one of them took.
    row_bytes: f64,
    /// The decoded bytes of the runs.
    pub(super) run_bytes: u64,
    /// Whether a batch with output has ended since the state went to disk, or was restored.
    has_emitted: bool,
}

impl DiskState {
    /// Counts state of this size as having gone to disk.
    pub(super) fn add_rows(&mut self, size: StateMetrics) {
        if size.rows > 0 {
            let all = self.bytes() + size.bytes;
            self.row_bytes = all as f64 / (self.rows.max(0) as u64 + size.rows) as f64;
        }
        self.rows += size.rows as i64;
    }

    /// Counts a page whose state has gone from one size to another.
    pub(super) fn replace_rows(&mut self, before: StateMetrics, after: StateMetrics) {
        self.rows -= before.rows as i64;
        self.add_rows(after);
    }

    /// The memory that its rows would take.
    pub(super) fn bytes(&self) -> u64 {
        (self.rows.max(0) as f64 * self.row_bytes) as u64
    }

    pub(super) fn count_run_bytes(&mut self) {
        self.run_bytes = self.runs.iter().map(|view| view.size().1).sum();
    }
}

impl KeyedState {
    pub(super) fn empty_disk(&self) -> Box<DiskState> {
        Box::new(DiskState {
            runs: Vec::new(),
            cached: KeySet::new(self.spec.keys()),
            first_slot: self.slots.start,
            pending: PendingInput::default(),
            rows: 0,
            growth: 0,
            row_bytes: 0.0,
            run_bytes: 0,
            has_emitted: false,
        })
    }

    /// Moves the keys in memory to disk, between two chunks of input or of saved state.
    pub fn evict(&mut self) -> Result<()> {
        // While state is loaded, a key may have only a part of its own.
        let is_mid_batch = self.running.is_some() || self.is_loading;
        let mut disk = self.disk.take().unwrap_or_else(|| self.empty_disk());
        let operator = std::mem::replace(&mut self.in_memory, self.spec.clone().start());
        self.running.into_iter().for_each(|time| self.in_memory.begin_batch(time));
        let (size, mut keys) = (operator.measure(self.ended), disk.cached.take());
        if let Some(dirty) = &mut self.dirty {
            dirty.drain_keys(&self.slots, &self.context, &mut |page| {
                page.for_each(&|_| true, &mut |rows| keys.insert(&rows).map(drop))
            })?;
        }
        let (mut builder, context, width) =
            (RunBuilder::default(), &self.context, self.spec.keys());
        let after = Some(self.ended).filter(|_| !is_mid_batch);
        Save { operator: &*operator, width, after, keys: &keys }
            .all(&mut |kind, rows| builder.add(kind, rows, context))?;
        drop((operator, keys));
        let run = builder.finish(self.ended, size.next_by_clock, context)?;
        let view = RunView { is_mid_batch, ..RunView::new(Arc::new(run), self.slots.clone()) };
        disk.add_rows(size);
        disk.first_slot = self.slots.start;
        self.disk = Some(disk);
        if let Some(view) = self.merge(&[view], true)? {
            self.add_run(RunView { is_mid_batch, ..view });
        }
        Ok(())
    }

    /// One run on disk with what these have of the keys that are not in memory.
    fn merge(&self, runs: &[RunView], keeps_tombstones: bool) -> Result<Option<RunView>> {
        let mut writer = RunWriter::to_spill_file(&self.context);
        let reader = MergeReader::new(self.spec.clone(), runs, self.ended, &self.context);
        let (slots, cached) = (self.slots.clone(), &self.on_disk().cached);
        reader.write(slots.clone(), cached, keeps_tombstones, &mut writer)?;
        Ok(writer.finish(self.ended).map(|run| RunView::new(Arc::new(run), slots)))
    }

    fn on_disk(&self) -> &DiskState {
        self.disk.as_ref().expect("some state is on disk")
    }

    pub(super) fn on_disk_mut(&mut self) -> &mut DiskState {
        self.disk.as_mut().expect("some state is on disk")
    }

    pub(super) fn add_run(&mut self, view: RunView) {
        // The keys of a run from within a batch are all written again when that ends.
        if let Some(dirty) = self.dirty.as_mut().filter(|_| !view.is_mid_batch) {
            dirty.runs.push(view.clone());
        }
        let disk = self.on_disk_mut();
        disk.runs.push(view);
        disk.count_run_bytes();
    }

    /// Compacts the runs if it has `written` one, and loads some state if all of it would fit.
    /// The batch that has just ended has had `missed` rows for keys on disk.
    pub(super) fn maintain(&mut self, has_written: bool, missed: usize) -> Result<()> {
        let sizes = Vec::from_iter(self.on_disk().runs.iter().map(|view| view.size().0));
        let live_rows = self.measure().rows;
        if let Some(first) = first_to_compact(&sizes, live_rows).filter(|_| has_written) {
            let runs = self.on_disk_mut().runs.split_off(first);
            let merged = self.merge(&runs, first > 0)?;
            self.on_disk_mut().runs.extend(merged);
        }
        // The first result after a restart does not wait for this.
        let has_emitted = !self.ended.is_muted;
        if std::mem::replace(&mut self.on_disk_mut().has_emitted, has_emitted) && self.fits() {
            self.load_more(MIN_LOADED_ROWS.max(2 * missed))?;
        }
        self.on_disk_mut().count_run_bytes();
        let bytes = |runs: &[RunView]| runs.iter().map(|view| view.size().1).sum::<u64>();
        let (on_disk, has_ended) = (self.on_disk().run_bytes, self.ended.evict == Watermark::End);
        let all = on_disk + self.in_memory.measure(self.ended).bytes;
        self.dirty.take_if(|dirty| has_ended || bytes(&dirty.runs) > 2 * all);
        Ok(())
    }

    /// Whether all the state would fit in memory twice.
    pub(super) fn fits(&self) -> bool {
        let disk = self.on_disk();
        2 * (self.memory_bytes() + disk.bytes().max(disk.run_bytes)) < self.context.max_bytes as u64
    }

    /// Moves the state of the first slots on disk into memory, until it has read so many rows.
    fn load_more(&mut self, rows: usize) -> Result<()> {
        let Self { spec, in_memory, context, ended, .. } = self;
        let disk = self.disk.as_mut().expect("some state is on disk");
        let mut reader = MergeReader::new(spec.clone(), &disk.runs, *ended, context);
        let mut pager = reader.pager(disk.first_slot..self.slots.end);
        let (before, mut read) = (in_memory.measure(*ended).rows, 0);
        while read < rows
            && let Some((page, found)) =
                pager.next(|at, left| reader.find(at, Wanted::All, left))?
        {
            read += found.iter().flatten().map(|found| found.slots.len()).sum::<usize>();
            reader.read(found, &disk.cached, &mut |kind, rows| match kind {
                SegmentKind::Table(table) => in_memory.load(StateChunk { table, rows: rows.rows }),
                _ => Ok(()),
            })?;
            disk.first_slot = page.end;
        }
        disk.rows -= in_memory.measure(*ended).rows as i64 - before as i64;
        let first_slot = disk.first_slot;
        disk.runs.iter_mut().for_each(|it| it.slots.start = it.slots.start.max(first_slot));
        disk.runs.retain(|view| !view.slots.is_empty());
        Ok(())
    }
}
