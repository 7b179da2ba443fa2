//! The partitions of some keys, computed when a micro-batch ends.

mod evaluate;
mod large;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use weirql_types::{CHUNK_BYTES, Result};

use self::large::RowCost;
pub(super) use self::state::{new_rows_as_state, split_new_rows};
use super::functions::Extent;
use super::incremental::IncrementalEvaluator;
use super::partition::{Comparator, Partition, Task, expiry_time};
use super::{Finality, Function, OverSpec, Ranking};
use crate::changes::OUTPUT_BYTES_PER_CALL;
use crate::lateness::times_of;
use crate::output_order::SORTED_ROWS;
use crate::state::{
    ABSENT, AT_END, Entry, InputBuffer, KeyMap, RowStore, SortedRows, Timers, in_order, prefetch,
    set_slot,
};
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, OUTPUT_ROWS_PER_CALL, Operator, StateChunk,
    StateMetrics, Watermark,
};

/// Partitions are computed in rounds of about this many rows, which stay in the processor's cache.
const ROUND_ROWS: usize = 2048;
/// How many partitions ahead of the current one are brought into the cache.
const PREFETCH_DISTANCE: usize = 24;

/// What is known of a row where rows can be retracted.
#[derive(Clone, Copy)]
struct Slot {
    /// The id of the results last emitted for it, or [`ABSENT`].
    results: u32,
    is_retracted: bool,
}

pub(super) struct Over {
    spec: Arc<OverSpec>,
    extent: [Extent; 2],
    cost: RowCost,
    partitions: KeyMap<Partition>,
    /// By key, whether no further row can be within the limit. It is apart from the partitions,
    /// since a deduplication reads nothing else for most rows.
    is_full: Vec<bool>,
    buffer: InputBuffer,
    slots: Vec<Slot>,
    /// How many of the buffered rows have been retracted.
    retracted: usize,
    /// The emitted results, stored so that a retraction repeats them exactly.
    results: RowStore,
    prefix_states: RowStore,
    /// By key, the evaluators of large partitions, each with its size; and the sum of those.
    evaluators: HashMap<u32, (IncrementalEvaluator, usize)>,
    evaluator_bytes: usize,
    /// The large partition that is being computed, and what is left of its task.
    large_task: Option<(u32, Task)>,
    timers: Timers,
    /// The partitions that may have work when the batch ends, and whether it has begun to end.
    queue: VecDeque<u32>,
    is_ending: bool,
}

/// Where a batch starts to number rows. Those that it folds into a prefix state stay before those
/// of later batches.
fn first_ordinal(time: BatchTime) -> u64 {
    time.batch_id << 32
}

impl Over {
    pub(super) fn new(spec: Arc<OverSpec>) -> Self {
        let running = spec.functions.iter().filter_map(Function::running_call);
        let fields = running.flat_map(|call| call.function.state_fields());
        let prefix_types: Vec<DataType> = fields.map(|field| field.data_type().clone()).collect();
        let (is_full, slots, timers, queue, is_ending) = Default::default();
        Self {
            extent: Extent::of(&spec.functions),
            cost: RowCost::of(&spec),
            partitions: KeyMap::new(&spec.layout.types[..spec.keys]),
            buffer: spec.order.buffer(&spec.layout),
            results: RowStore::new(&spec.result_types),
            prefix_states: RowStore::new(&prefix_types),
            spec,
            is_full,
            slots,
            retracted: 0,
            evaluators: HashMap::new(),
            evaluator_bytes: 0,
            large_task: None,
            timers,
            queue,
            is_ending,
        }
    }

    /// The id of a row's emitted results, or [`ABSENT`].
    fn results_of(&self, id: u32) -> u32 {
        self.slots.get(id as usize).map_or(ABSENT, |slot| slot.results)
    }

    fn enqueue(&mut self, key: u32) {
        if !std::mem::replace(&mut self.partitions[key].is_queued, true) {
            self.queue.push_back(key);
        }
    }

    #[inline]
    fn register_timer(&mut self, key: u32, due: i64) {
        let timer = &mut self.partitions[key].timer;
        if due < *timer {
            *timer = due;
            self.timers.set(due, key);
        }
    }

    /// Notes whether a partition has reached the limit, by the rows that it has dropped.
    #[inline(always)]
    fn update_is_full(&mut self, key: u32) {
        let Some(limit) = self.spec.limit else { return };
        let (rows, groups) = self.partitions[key].dropped_before;
        let is_dense = matches!(self.spec.functions[..], [Function::Rank(Ranking::Dense)]);
        self.is_full.resize(self.is_full.len().max(key as usize + 1), false);
        self.is_full[key as usize] = limit <= if is_dense { groups } else { rows };
    }

    fn find(&self, rows: &Changes) -> Result<Vec<u32>> {
        self.partitions.find(&rows.rows.columns()[..self.spec.keys], rows.len())
    }

    fn intern(&mut self, input: &Changes) -> Result<Vec<u32>> {
        self.partitions.intern(&input.rows.columns()[..self.spec.keys], input.len())
    }

    /// Puts rows in the partitions of these `keys`, and returns their ids. Of rows that are loaded,
    /// some may be `finalized`.
    fn add(
        &mut self,
        input: &Changes,
        keys: &[u32],
        finalized: Option<&BooleanBuffer>,
    ) -> Result<Vec<u32>> {
        let spec = self.spec.clone();
        let ids = self.buffer.apply(&spec.order.with_sort_columns(input.clone())?, |_| true)?;
        let abbreviated = spec.order.abbreviated_keys(input)?;
        let closes = match spec.finality {
            Finality::ByKey(key) => Some(times_of(input.rows.column(key))),
            _ => None,
        };
        for (row, (&key, &id)) in keys.iter().zip(&ids).enumerate() {
            self.partitions.prefetch(keys.get(row + PREFETCH_DISTANCE).copied());
            let (entry, partition) =
                (Entry { value: abbreviated[row], id }, &mut self.partitions[key]);
            if input.weight(row) < 0 {
                let comparator = Comparator(&spec.order, &self.buffer.store);
                partition.mark_changed_from(partition.position(entry, comparator));
                self.slots[id as usize].is_retracted = true;
                self.retracted += 1;
                // The partition's timer may have been for this row.
                if spec.finality.is_in_order() {
                    self.enqueue(key);
                }
                continue;
            }
            partition.push(entry);
            if spec.retracts || spec.layout.retracts {
                set_slot(&mut self.slots, id, Slot { results: ABSENT, is_retracted: false });
            }
            match &closes {
                // Such a row is next due when it leaves the last frame, if that goes by time.
                _ if finalized.is_some_and(|finalized| finalized.value(row)) => {
                    if let Extent { range: Some(range), rows: 0, .. } = self.extent[0] {
                        self.register_timer(key, expiry_time(entry.value, range));
                    }
                }
                Some(times) if times.is_valid(row) => self.register_timer(key, times.value(row)),
                None if spec.finality != Finality::AtEndOfInput => {
                    self.register_timer(key, entry.value);
                }
                _ => {}
            }
        }
        Ok(ids)
    }

    pub(super) fn progress(&self, time: BatchTime) -> Watermark {
        match self.spec.finality {
            _ if time.evict == Watermark::End => Watermark::End,
            Finality::AtEndOfInput => Watermark::Unset,
            Finality::ByKey(_) | Finality::ByWatermark => time.evict,
            Finality::ByClock => Watermark::At(time.now),
        }
    }

    /// Queues the partitions whose timers fire, or at the end of input all that have rows.
    fn enqueue_due(&mut self, progress: Watermark) {
        while let timers @ [_, ..] = &self.timers.take_due(progress)[..] {
            self.queue.extend(timers.iter().map(|timer| timer.id));
        }
        if progress == Watermark::End {
            let has_rows = |(_, all): &(u32, &Partition)| all.rows().len() > all.finalized as usize;
            let open: Vec<_> = self.partitions.iter().filter(has_rows).map(|it| it.0).collect();
            open.into_iter().for_each(|key| self.enqueue(key));
        }
        // When many partitions have work, taking them by id goes through memory in order.
        let ids = self.partitions.id_bound();
        if self.queue.len() > SORTED_ROWS.max(ids / 64) {
            self.queue = in_order(self.queue.drain(..), ids).into();
        }
    }

    /// The work on a queued partition, unless it has been done or its timer is stale. The ids of
    /// its retracted rows are added to `gone`.
    #[inline(always)]
    fn task(&mut self, key: u32, progress: Watermark, gone: &mut Vec<u32>) -> Option<Task> {
        let (spec, partition) = (&*self.spec, &mut self.partitions[key]);
        let is_due = partition.timer != AT_END && progress.has_reached(partition.timer);
        // At the end of input, a partition that is not queued has nothing left to emit.
        if !std::mem::take(&mut partition.is_queued) && (!is_due || progress == Watermark::End) {
            return None;
        }
        if is_due {
            partition.timer = AT_END;
        }
        if spec.layout.retracts {
            let before = gone.len();
            partition.remove_retracted(|id| self.slots[id as usize].is_retracted, gone);
            self.retracted -= gone.len() - before;
            if gone.len() > before && spec.finality.is_in_order() {
                partition.timer = AT_END;
            }
        }
        let comparator = Comparator(&spec.order, &self.buffer.store);
        partition.sort(comparator);
        let progress = match spec.finality {
            Finality::ByWatermark | Finality::ByClock => progress,
            _ if is_due || progress == Watermark::End => Watermark::End,
            _ => Watermark::Unset,
        };
        let task = partition.task(comparator, &self.extent, progress, spec.retracts);
        Some(match progress {
            // Nothing comes after, so no running state is to be kept.
            Watermark::End => Task { dropped: usize::MAX, next: None, ..task },
            _ if matches!(spec.finality, Finality::AtEndOfInput | Finality::ByKey(_)) => {
                Task { next: None, ..task }
            }
            _ => task,
        })
    }

    /// Drops the rows that a task has no more need of, and adds their ids to `gone`.
    #[inline(always)]
    fn finish(&mut self, key: u32, task: &Task, gone: &mut Vec<u32>) {
        let (partition, store) = (&mut self.partitions[key], &self.buffer.store);
        let dropped = &partition.rows()[..task.dropped.min(partition.rows().len())];
        dropped.iter().for_each(|row| gone.push(row.id));
        let (count, keeps_prefix) = (dropped.len(), task.dropped != usize::MAX);
        if self.extent[0].is_unbounded && keeps_prefix {
            let peer_groups = dropped.chunk_by(|a, b| self.spec.order.are_peers(store, *a, *b));
            let (rows, groups) = partition.dropped_before;
            partition.dropped_before = (rows + count as u64, groups + peer_groups.count() as u64);
        }
        partition.finish(task, count);
        if !keeps_prefix {
            let prefix_state = std::mem::take(partition).prefix_state;
            self.prefix_states.remove(Some(prefix_state).filter(|it| *it != ABSENT).as_slice());
        } else if partition.is_empty() {
            partition.timer = AT_END;
        } else if let Some(due) = task.next {
            self.register_timer(key, due);
        }
        self.update_is_full(key);
    }

    fn remove_rows(&mut self, ids: &[u32]) {
        if self.spec.retracts {
            let results = ids.iter().map(|id| self.results_of(*id)).filter(|id| *id != ABSENT);
            self.results.remove(&results.collect::<Vec<_>>());
        }
        self.buffer.remove(ids);
    }

    /// Computes the next few queued partitions, and returns roughly how many rows that took. It
    /// stops at a large one, which becomes the `large_task`.
    fn run_round(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<usize> {
        let progress = self.progress(time);
        let (mut tasks, mut gone, mut rows) = (Vec::new(), Vec::new(), 0);
        let (row_bytes, mut bytes) = (self.small_row_bytes(), 0);
        while let Some(key) = self.queue.pop_front_if(|_| rows < ROUND_ROWS && bytes < CHUNK_BYTES)
        {
            self.partitions.prefetch(self.queue.get(PREFETCH_DISTANCE).copied());
            if let Some(nearer) = self.queue.get(PREFETCH_DISTANCE / 2) {
                prefetch(self.partitions[*nearer].rows(), 0);
            }
            if !self.evaluators.is_empty() {
                self.rewind(key)?;
            }
            let Some(task) = self.task(key, progress, &mut gone) else { continue };
            let Some(task_bytes) = self.round_bytes(key, &task, row_bytes)? else {
                self.large_task = Some((key, task));
                break;
            };
            (rows, bytes) = (rows + 1 + task.visible.len(), bytes + task_bytes);
            tasks.push((key, task));
        }
        self.evaluate(&tasks, time, out)?;
        tasks.iter().for_each(|(key, task)| self.finish(*key, task, &mut gone));
        self.remove_rows(&gone);
        Ok(rows)
    }
}

impl Operator for Over {
    fn push(&mut self, _port: usize, mut input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut keys = self.intern(&input)?;
        if self.spec.limit == Some(0) {
            return Ok(Flow::Done);
        }
        if !self.is_full.is_empty() {
            let is_open = |row: usize| self.is_full.get(keys[row] as usize) != Some(&true);
            let is_open = BooleanBuffer::collect_bool(keys.len(), is_open);
            keys = is_open.set_indices().map(|row| keys[row]).collect();
            input = input.filter(&is_open.into())?;
        }
        let ids = self.add(&input, &keys, None)?;
        if self.spec.retracts {
            keys.iter().for_each(|key| self.enqueue(*key));
            let retracted = (0..ids.len()).filter(|row| input.weight(*row) < 0);
            self.retract(&retracted.map(|row| ids[row]).collect::<Vec<_>>(), out)?;
        }
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        if !std::mem::replace(&mut self.is_ending, true) {
            self.enqueue_due(self.progress(time));
        }
        let (mut rows, mut out_rows, mut out_bytes) = (0, 0, 0);
        while !self.queue.is_empty() || self.large_task.is_some() {
            let is_full = out_rows >= OUTPUT_ROWS_PER_CALL || out_bytes >= OUTPUT_BYTES_PER_CALL;
            if is_full || rows >= 2 * OUTPUT_ROWS_PER_CALL {
                return Ok(Flow::More);
            }
            let counted = out.len();
            if let Some((key, task)) = self.large_task.take() {
                rows += 1 + task.targets.len().min(ROUND_ROWS);
                self.large_task = self.run_step(key, task, time, out)?.map(|rest| (key, rest));
            } else {
                rows += self.run_round(time, out)?;
            }
            for chunk in &out[counted..] {
                (out_rows, out_bytes) = (out_rows + chunk.len(), out_bytes + chunk.bytes());
            }
        }
        self.is_ending = false;
        match self.buffer.store.len() + self.prefix_states.len() {
            states if states > 0 && time.evict != Watermark::End => {
                self.partitions.purge(states, |partition| !partition.is_empty(), []);
            }
            _ => *self = Self::new(self.spec.clone()),
        }
        [&mut self.buffer.store, &mut self.results, &mut self.prefix_states]
            .into_iter()
            .for_each(RowStore::compact);
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.save_tables(&(0..self.partitions.id_bound() as u32).collect::<Vec<_>>(), to)
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let mut keys = self.find(keys)?;
        keys.retain(|key| *key != ABSENT);
        self.save_tables(&keys, to)
    }

    fn next_by_watermark(&self, rows: &Changes, _time: BatchTime) -> Result<Vec<i64>> {
        if self.spec.finality == Finality::ByClock {
            return Ok(vec![AT_END; rows.len()]);
        }
        let has_rows = |partition: &&Partition| {
            self.retracted == 0
                || partition.rows().iter().any(|row| !self.slots[row.id as usize].is_retracted)
        };
        let timer = |key| self.partitions.get(key).filter(has_rows).map_or(AT_END, |it| it.timer);
        Ok(self.find(rows)?.into_iter().map(timer).collect())
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        self.load_table(saved)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let stores = self.buffer.bytes() + self.results.bytes() + self.prefix_states.bytes();
        let own = size_of_val(&self.slots[..])
            + self.buffer.store.len() * SortedRows::ROW_BYTES
            + self.partitions.bytes()
            + self.timers.bytes()
            + self.evaluator_bytes
            + self.is_full.len()
            + self.queue.capacity() * size_of::<u32>();
        let by_clock = self.spec.finality == Finality::ByClock;
        StateMetrics {
            rows: (self.buffer.store.len() - self.retracted + self.prefix_states.len()) as u64,
            bytes: (stores + own) as u64,
            next_by_watermark: self.timers.next().filter(|_| !by_clock),
            next_by_clock: self.timers.next().filter(|_| by_clock),
        }
    }

    fn buffered(&self, _time: BatchTime) -> BufferedOutput {
        let waiting = self
            .partitions
            .iter()
            .map(|(_, all)| all.rows().len() as u64 - u64::from(all.finalized));
        BufferedOutput {
            rows: if self.spec.retracts { 0 } else { waiting.sum::<u64>() - self.retracted as u64 },
            ..BufferedOutput::default()
        }
    }
}
