//! One shard of an operator, with its state in memory, on disk, or both.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use weirql_types::Result;

use super::SpillContext;
use super::dirty_state::DirtyState;
use super::disk_state::DiskState;
use super::merge::MergeReader;
use super::run::{Run, RunView, SegmentKind};
use super::slot::{Slots, SlottedRows, slots_of};
use super::sweep::{Due, Sweep};
use crate::state::ABSENT;
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics,
};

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
    pub(super) running: Option<BatchTime>,
    pub(super) ended: BatchTime,
    /// Whether saved state has been loaded since then.
    pub(super) is_loading: bool,
    /// Whether the batch that is running has begun to end.
    is_ending: bool,
}

impl KeyedState {
    /// A shard of these key groups, with no state.
    pub fn new(spec: Arc<dyn OperatorSpec>, key_groups: &Range<usize>) -> Self {
        Self {
            in_memory: spec.clone().start(),
            spec,
            slots: slots_of(key_groups),
            context: SpillContext::default(),
            disk: None,
            dirty: None,
            sweep: None,
            running: None,
            ended: BatchTime::default(),
            is_loading: false,
            is_ending: false,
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
    pub(super) fn flush_pending(&mut self) -> Result<()> {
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

    pub(super) fn measure(&self) -> StateMetrics {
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
