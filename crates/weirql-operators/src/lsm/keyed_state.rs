//! One shard of an operator, with its state in memory, on disk, or both.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use weirql_types::Result;

use super::cursor::Wanted;
use super::dirty_state::DirtyState;
use super::increment::InMemoryRows;
use super::key_set::KeySet;
use super::merge::MergeReader;
use super::pending_input::PendingInput;
use super::run::{Run, RunView, SegmentKind};
use super::run_builder::RunBuilder;
use super::save::Save;
use super::slot::{Slots, SlottedRows, slots_of};
use super::sweep::{Due, Sweep};
use super::{Increment, RunWriter, SpillContext, first_to_compact};
use crate::state::ABSENT;
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics,
    Watermark,
};

/// A batch loads at least so many rows of state that would all fit in memory.
const MIN_LOADED_ROWS: usize = 32 << 10;

/// An operator whose keys may be on disk. It has the calls of an [`Operator`].
///
/// Input for the keys in memory goes straight to them. Other input waits for the end of the batch,
/// when a [`Sweep`] reads its keys from disk in one pass.
pub struct KeyedState {
    pub(super) spec: Arc<dyn OperatorSpec>,
    pub(super) slots: Slots,
    pub(super) context: SpillContext,
    /// The keys in memory.
    pub(super) in_memory: Box<dyn Operator>,
    /// None while all keys are.
    pub(super) disk: Option<Box<DiskState>>,
    /// What has changed since the last snapshot. None if the next is to have all the state.
    pub(super) dirty: Option<DirtyState>,
    sweep: Option<Box<Sweep>>,
    /// The batch that is running, if one is, and the last that has ended.
    running: Option<BatchTime>,
    pub(super) ended: BatchTime,
    /// Whether saved state has been loaded since then.
    is_loading: bool,
    /// Whether the batch that is running has begun to end.
    is_ending: bool,
}

pub(super) struct DiskState {
    /// Oldest first.
    pub(super) runs: Vec<RunView>,
    /// The keys that are in memory, with or without state: these, and all below `first_slot`.
    pub(super) cached: KeySet,
    first_slot: u64,
    /// The input for the other keys.
    pub(super) pending: PendingInput,
    /// The rows of state that are not in memory. A restored shard knows only its share of the
    /// total, so this can fall below zero.
    pub(super) rows: i64,
    /// The memory that one of them took.
    row_bytes: f64,
    /// The decoded bytes of the runs.
    run_bytes: u64,
    /// Whether a batch with output has ended since the state went to disk, or was restored.
    has_emitted: bool,
}

impl KeyedState {
    /// A shard of these key groups, with no state.
    pub fn new(spec: Arc<dyn OperatorSpec>, key_groups: &Range<usize>) -> Self {
        let (in_memory, slots) = (spec.clone().start(), slots_of(key_groups));
        let (context, disk, dirty, sweep, running, ended) = Default::default();
        let (is_loading, is_ending) = (false, false);
        Self {
            spec,
            slots,
            context,
            in_memory,
            disk,
            dirty,
            sweep,
            running,
            ended,
            is_loading,
            is_ending,
        }
    }

    /// Takes the `runs` of a snapshot after the batch at `time` as its state, and reads none of it.
    /// `size` is its share of what they hold.
    pub fn restore(&mut self, runs: &[Arc<Run>], size: StateMetrics, time: BatchTime) {
        let mut disk = self.empty_disk();
        disk.runs = runs.iter().map(|run| RunView::new(run.clone(), self.slots.clone())).collect();
        disk.add_rows(size);
        disk.count_run_bytes();
        let dirty = DirtyState::new(self.spec.keys());
        (self.disk, self.dirty, self.ended) = (Some(disk), Some(dirty), time);
    }

    fn empty_disk(&self) -> Box<DiskState> {
        let (cached, first_slot) = (KeySet::new(self.spec.keys()), self.slots.start);
        let (runs, pending, rows, row_bytes, run_bytes, has_emitted) = Default::default();
        let disk = DiskState {
            runs,
            cached,
            first_slot,
            pending,
            rows,
            row_bytes,
            run_bytes,
            has_emitted,
        };
        Box::new(disk)
    }

    /// Sets what it may use from now on.
    pub fn set_spill_context(&mut self, context: SpillContext) {
        self.context = context;
    }

    /// See [`Operator::begin_batch`].
    pub fn begin_batch(&mut self, time: BatchTime) {
        self.running = Some(time);
        self.in_memory.begin_batch(time);
    }

    /// See [`Operator::push`].
    pub fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let Some(input) = self.buffer_misses(SegmentKind::Port(port), input)? else {
            return Ok(Flow::Done);
        };
        if let Some(dirty) = &mut self.dirty {
            dirty.add(&input, &self.context)?;
        }
        self.in_memory.push(port, input, out)
    }

    /// See [`Operator::resume`].
    pub fn resume(&mut self, out: &mut Vec<Changes>) -> Result<Flow> {
        self.in_memory.resume(out)
    }

    /// See [`Operator::load`]. State that is loaded while some is on disk waits for the end of a batch.
    pub fn load(&mut self, StateChunk { table, rows }: StateChunk) -> Result<()> {
        self.is_loading = true;
        let rows = self.buffer_misses(SegmentKind::Table(table), rows)?;
        rows.map_or(Ok(()), |rows| self.in_memory.load(StateChunk { table, rows }))
    }

    /// Buffers the rows whose keys are not in memory, and gives the others.
    fn buffer_misses(&mut self, kind: SegmentKind, rows: Changes) -> Result<Option<Changes>> {
        let Some(disk) = &mut self.disk else { return Ok(Some(rows)) };
        let ids = disk.cached.find(&rows)?;
        if !ids.contains(&ABSENT) {
            return Ok(Some(rows));
        }
        let rows = SlottedRows::new(rows, self.spec.keys())?;
        let first_slot = disk.first_slot;
        let waits = |row: usize| ids[row] == ABSENT && u64::from(rows.slots[row]) >= first_slot;
        if let Some(misses) = rows.filter(waits)? {
            disk.pending.add((kind, misses), &*self.spec, &self.context)?;
        }
        Ok(rows.filter(|row| !waits(row))?.map(|rows| rows.rows))
    }

    /// See [`Operator::end_batch`].
    pub fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        if !std::mem::replace(&mut self.is_ending, true) && self.needs_sweep(time) {
            self.sweep = Some(Box::new(Sweep::new(self, time)?));
        }
        let mut sweep = self.sweep.take();
        let flow = sweep.as_mut().map_or(Ok(Flow::Done), |sweep| sweep.advance(self, out))?;
        if flow == Flow::More || self.in_memory.end_batch(time, out)? == Flow::More {
            self.sweep = sweep;
            return Ok(Flow::More);
        }
        (self.running, self.ended, self.is_loading, self.is_ending) = (None, time, false, false);
        sweep.map_or(Ok(()), |sweep| sweep.finish(self)).map(|()| Flow::Done)
    }

    /// Whether the keys on disk have to end this batch now. They do if a snapshot may follow it soon.
    fn needs_sweep(&mut self, time: BatchTime) -> bool {
        let Some(disk) = &mut self.disk else { return false };
        let most_bytes =
            (4 * disk.run_bytes).max((self.context.max_bytes as u64).saturating_mul(32));
        self.dirty.is_some()
            || time.is_muted
            || disk.runs.iter().any(|view| Due::of(view, &*self.spec, time) != Due::None)
            || !disk.pending.defer(time.evict, most_bytes, &self.context)
    }

    /// Is told that its state is all loaded, and is that after the batch at `time`.
    pub fn restored(&mut self, time: BatchTime) -> Result<()> {
        (self.running, self.ended, self.is_loading) = (None, time, false);
        self.flush_pending()
    }

    /// Between two batches, gives the keys on disk all that waits for them, by repeating the last.
    fn flush_pending(&mut self) -> Result<()> {
        let has_pending = |disk: &DiskState| {
            !disk.pending.builder.is_empty() || disk.runs.iter().any(|view| view.is_mid_batch)
        };
        if self.disk.as_deref().is_some_and(has_pending) {
            let again = BatchTime { is_muted: true, ..self.ended };
            self.begin_batch(again);
            while self.end_batch(again, &mut Vec::new())? == Flow::More {}
        }
        Ok(())
    }

    /// See [`Operator::spill`].
    pub fn spill(&mut self) -> Result<()> {
        self.in_memory.spill(&self.context.file.get()?, self.context.max_bytes / 2)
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

    /// Whether some of its state is on disk, by key.
    pub fn has_keys_on_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// Whether it has no runs left, so that [`Self::forget_disk`] may be called.
    pub fn is_all_loaded(&self) -> bool {
        self.disk
            .as_ref()
            .is_none_or(|disk| disk.runs.is_empty() && disk.pending.builder.is_empty())
    }

    /// Stops looking for keys on disk. All of an operator's shards do so at once, since only
    /// together do they know how many rows are there.
    pub fn forget_disk(&mut self) {
        self.disk = None;
    }

    /// Loads the keys in memory into a new operator, which frees the room of removed rows.
    pub fn rebuild(&mut self) -> Result<()> {
        let mut operator = self.spec.clone().start();
        self.in_memory.save(&mut |saved| operator.load(saved))?;
        self.in_memory = operator;
        Ok(())
    }

    /// Passes on all the state, between two batches. The next increment then has all of it too.
    pub fn save(&mut self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.dirty = None;
        self.flush_pending()?;
        self.in_memory.save(to)?;
        self.scan(&mut |saved| saved.map_or(Ok(()), &mut *to))
    }

    fn scan(&self, to: &mut dyn FnMut(Option<StateChunk>) -> Result<()>) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        let mut reader = MergeReader::new(self.spec.clone(), &disk.runs, self.ended, &self.context);
        reader.scan(self.slots.clone(), &disk.cached, to)
    }

    /// Whether it knows what has changed since the last snapshot.
    pub fn tracks_changes(&self) -> bool {
        self.dirty.is_some()
    }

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

    /// See [`Operator::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.in_memory.is_finished()
    }

    /// The memory that [`Self::evict`] would free.
    pub fn evictable_bytes(&self) -> u64 {
        let cached = self.disk.as_ref().map_or(0, |disk| disk.cached.bytes());
        let dirty = self.dirty.as_ref().map_or(0, DirtyState::bytes);
        self.in_memory.measure(self.running.unwrap_or(self.ended)).bytes + (cached + dirty) as u64
    }

    /// All the memory that it takes between calls.
    pub fn memory_bytes(&self) -> u64 {
        self.evictable_bytes()
            + self.disk.as_ref().map_or(0, |it| it.pending.builder.buffered_bytes as u64)
    }

    fn measure(&self) -> StateMetrics {
        Self::measure_all(std::slice::from_ref(self))
    }

    /// The size of all the state of an operator's `shards`, and its next timers. What is on disk
    /// counts with the memory that it would take, and each row of input that has been put off as a row.
    pub fn measure_all(shards: &[Self]) -> StateMetrics {
        let in_memory =
            shards.iter().map(|it| it.in_memory.measure(it.running.unwrap_or(it.ended)));
        let disks = || shards.iter().filter_map(|shard| shard.disk.as_deref());
        let runs = || disks().flat_map(|disk| &disk.runs);
        let timers = runs().filter_map(|view| view.next_by_watermark);
        let on_disk = StateMetrics {
            rows: disks().map(|disk| disk.rows + disk.pending.rows as i64).sum::<i64>().max(0)
                as u64,
            bytes: disks().map(DiskState::bytes).sum(),
            next_by_watermark: timers.chain(disks().filter_map(|disk| disk.pending.due)).min(),
            next_by_clock: runs().filter_map(|view| view.run.times.next_by_clock).min(),
        };
        in_memory.chain([on_disk]).sum()
    }

    /// See [`Operator::buffered`]. If it `reads_disk`, it reads all the state that is there.
    pub fn buffered(&mut self, reads_disk: bool) -> Result<BufferedOutput> {
        self.flush_pending()?;
        let (mut buffered, mut page) = (self.in_memory.buffered(self.ended), None);
        if reads_disk {
            self.scan(&mut |saved| match saved {
                Some(saved) => page.get_or_insert_with(|| self.spec.clone().start()).load(saved),
                None => {
                    buffered
                        .extend(page.take().map(|it| it.buffered(self.ended)).unwrap_or_default());
                    buffered = take(&mut buffered).compact();
                    Ok(())
                }
            })?;
        }
        Ok(buffered)
    }
}

impl DiskState {
    /// Counts state of this size as having gone to disk.
    fn add_rows(&mut self, size: StateMetrics) {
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
    fn bytes(&self) -> u64 {
        (self.rows.max(0) as f64 * self.row_bytes) as u64
    }

    pub(super) fn count_run_bytes(&mut self) {
        self.run_bytes = self.runs.iter().map(|view| view.size().1).sum();
    }
}
