//! Tells the partitions that are too large for a round, and takes each through its task in steps.

use std::iter::once;
use std::ops::Range;

use weirql_aggregates::AggregateFunction;
use weirql_types::{CHUNK_BYTES, Result};

use super::{Over, ROUND_ROWS};
use crate::over::frames::has_fixed_state;
use crate::over::incremental::{IncrementalEvaluator, PartitionRows};
use crate::over::partition::{Comparator, Task};
use crate::over::{Function, OverSpec};
use crate::state::ABSENT;
use crate::{BatchTime, Changes, Watermark};

/// A round reads no more rows of a partition than this just because they are in a frame.
const MAX_CONTEXT_ROWS: usize = 512;
/// Nor does it merge a larger prefix state.
const MAX_PREFIX_BYTES: usize = 4 << 10;
/// Nor does it take more for one partition, if states grow with their frames.
const MAX_GROWING_BYTES: usize = CHUNK_BYTES / 4;

/// What evaluating a row in a round takes, besides the row.
#[derive(Clone, Copy)]
pub(super) struct RowCost {
    /// The most copies of a column that are made.
    copies: usize,
    /// The copies that `max` and the like make of a value of no fixed size, which may be any row's.
    selected_copies: usize,
    /// The results and the groups.
    bytes: usize,
    /// Whether the state of a frame may be as large as its rows.
    grows: bool,
    /// Whether a round and an evaluator may differ in their results.
    depends_on_merge_order: bool,
}

impl RowCost {
    pub(super) fn of(spec: &OverSpec) -> Self {
        let (mut shifts, mut calls) = (vec![0; spec.layout.types.len()], Vec::new());
        for function in &spec.functions {
            match function {
                Function::Shift { column, .. } => shifts[*column] += 1,
                Function::Aggregate(call, _) => calls.push(&call.function),
                _ => {}
            }
        }
        let groups = calls.iter().copied().map(AggregateFunction::group_bytes).max().unwrap_or(0);
        let variable = || calls.iter().filter(|function| !has_fixed_state(function));
        Self {
            copies: 1 + shifts.into_iter().max().unwrap_or(0),
            // Two are in the tree, and one is the result.
            selected_copies: 3 * variable().filter(|function| function.keeps_one_row()).count(),
            bytes: size_of::<u64>() * spec.functions.len() + groups,
            grows: variable().any(|function| !function.keeps_one_row()),
            depends_on_merge_order: calls.iter().any(|function| function.depends_on_merge_order()),
        }
    }
}

impl Over {
    /// At least what any row takes in a round, if that is known, and so little that a task of
    /// [`MAX_CONTEXT_ROWS`] fits.
    pub(super) fn small_row_bytes(&self) -> Option<usize> {
        let RowCost { copies, selected_copies, bytes, grows, .. } = self.cost;
        let row = self.buffer.store.estimated_row_bytes()?;
        let prefix =
            if selected_copies > 0 { self.prefix_states.estimated_row_bytes()? } else { 0 };
        Some(row * copies + row.max(prefix) * selected_copies + bytes)
            .filter(|bytes| !grows && bytes * MAX_CONTEXT_ROWS <= CHUNK_BYTES)
    }

    /// Roughly the memory that a task takes in a round, or none if it is for an evaluator.
    #[inline(always)]
    pub(super) fn round_bytes(
        &mut self,
        key: u32,
        task: &Task,
        small_row_bytes: Option<usize>,
    ) -> Result<Option<usize>> {
        match small_row_bytes {
            Some(each) if task.visible.len() <= MAX_CONTEXT_ROWS && self.evaluators.is_empty() => {
                Ok(Some(each * task.visible.len()))
            }
            _ => self.measure_task(key, task),
        }
    }

    /// As [`Self::round_bytes`]. Where the choice shows in the results, it is made from what is saved
    /// of this partition alone, so that it is the same after a restart and in any shard.
    fn measure_task(&mut self, key: u32, task: &Task) -> Result<Option<usize>> {
        let is_in_task = self.evaluators.get(&key).map(|(evaluator, _)| evaluator.is_in_task);
        if !self.has_work(task) {
            return Ok(is_in_task.is_none().then_some(0));
        }
        let RowCost { copies, selected_copies, grows, depends_on_merge_order, .. } = self.cost;
        // A replay has to repeat the results that are retracted, as a round has rounded them.
        let needs_round = depends_on_merge_order && self.spec.retracts;
        let (visible, dropped) = (task.visible.len(), self.partitions[key].dropped_before.0);
        let has_many_rows = visible > ROUND_ROWS
            || visible > task.targets.len() + MAX_CONTEXT_ROWS
            || depends_on_merge_order && grows && dropped > ROUND_ROWS as u64;
        let stays = is_in_task.is_some_and(|is_in_task| is_in_task || !depends_on_merge_order);
        if stays || has_many_rows && !needs_round {
            return Ok(None);
        }
        if is_in_task.is_some()
            && let Some(evaluator) = self.remove_evaluator(key)
        {
            self.store_prefix_states(key, &evaluator)?;
        }
        let (partition, store) = (&self.partitions[key], &self.buffer.store);
        let ids = partition.rows()[task.visible.clone()].iter().map(|row| row.id);
        let prefix = match partition.prefix_state {
            ABSENT => 0,
            id => self.prefix_states.exact_bytes(once(id)),
        };
        let mut bytes = store.exact_bytes(ids.clone()) * copies + visible * self.cost.bytes;
        if selected_copies > 0 {
            let widest = ids.map(|id| store.exact_bytes(once(id))).fold(prefix, usize::max);
            bytes += visible * widest * selected_copies;
        }
        let mut fits = bytes <= CHUNK_BYTES;
        if grows {
            bytes = (bytes + prefix) * (1 + task.targets.len());
            fits = bytes <= MAX_GROWING_BYTES
                && prefix <= MAX_PREFIX_BYTES * self.spec.functions.len();
        }
        Ok((fits || needs_round).then_some(bytes))
    }

    /// Prepares a partition's evaluator for the rows that have been inserted and retracted.
    pub(super) fn rewind(&mut self, key: u32) -> Result<()> {
        let Some(mut evaluator) = self.remove_evaluator(key) else { return Ok(()) };
        let comparator = Comparator(&self.spec.order, &self.buffer.store);
        if let Some(from) = self.partitions[key].first_change(comparator) {
            evaluator.rewind(self.rows_of(key, evaluator.origin), from)?;
        }
        self.keep_evaluator(key, evaluator);
        Ok(())
    }

    /// Does one step of a large partition's task, and returns what is left of the task.
    pub(super) fn run_step(
        &mut self,
        key: u32,
        mut task: Task,
        time: BatchTime,
        out: &mut Vec<Changes>,
    ) -> Result<Option<Task>> {
        let mut evaluator = self.take_evaluator(key, time)?;
        if self.has_work(&task) {
            evaluator.begin_task(task.visible.start)?;
        }
        if !task.targets.is_empty() {
            let rows = self.rows_of(key, evaluator.origin);
            let step_end = task.targets.start + evaluator.step_len(rows, task.targets.clone())?;
            self.emit_step(key, &mut evaluator, task.targets.start..step_end, out)?;
            task.targets.start = step_end;
        }
        let is_closing = task.dropped == usize::MAX;
        if !task.targets.is_empty() {
            if !self.spec.retracts && !self.extent[1].is_unbounded {
                let dropped = self.first_needed(key, task.targets.start).min(task.dropped);
                let done = Task::finalizing(task.targets.start, dropped);
                self.finish_step(key, &mut evaluator, &done, is_closing)?;
                task.skip(dropped);
            }
            self.keep_evaluator(key, evaluator);
            return Ok(Some(task));
        }
        self.finish_step(key, &mut evaluator, &task, is_closing)?;
        evaluator.is_in_task = false;
        let partition = &self.partitions[key];
        let is_large = partition.rows().len() > MAX_CONTEXT_ROWS / 2
            || evaluator.largest_prefix_bytes() > MAX_PREFIX_BYTES;
        if is_large && !partition.is_empty() {
            self.keep_evaluator(key, evaluator);
        } else {
            self.store_prefix_states(key, &evaluator)?;
        }
        Ok(None)
    }

    /// For an operator with no key, whose input comes in order and is final: emits one step of rows
    /// and drops those before, if it has rows enough. Returns whether it did.
    ///
    /// The steps are those that [`Self::run_step`] would take if it had all the rows.
    pub(in crate::over) fn advance(
        &mut self,
        time: BatchTime,
        out: &mut Vec<Changes>,
    ) -> Result<bool> {
        let Some((key, _)) = self.partitions.iter().next() else { return Ok(false) };
        self.rewind(key)?;
        let comparator = Comparator(&self.spec.order, &self.buffer.store);
        let partition = &mut self.partitions[key];
        partition.sort(comparator);
        let targets = partition.complete_rows(comparator, &self.extent[1]);
        if targets.is_empty() {
            return Ok(false);
        }
        // This is part of the batch's task, which is large if this is.
        let first = partition.first_visible(comparator, &self.extent[0], targets.start);
        let visible = first..targets.end;
        let task = Task { visible, targets: targets.clone(), ..Task::finalizing(targets.end, 0) };
        if self.measure_task(key, &task)?.is_some() {
            return Ok(false);
        }
        let mut evaluator = self.take_evaluator(key, time)?;
        evaluator.begin_task(first)?;
        let len = evaluator.step_len(self.rows_of(key, evaluator.origin), targets.clone())?;
        let has_enough = 2 * len < targets.len();
        if has_enough {
            let step_end = targets.start + len;
            self.emit_step(key, &mut evaluator, targets.start..step_end, out)?;
            let done = Task::finalizing(step_end, self.first_needed(key, step_end));
            self.finish_step(key, &mut evaluator, &done, time.evict == Watermark::End)?;
            self.buffer.store.compact();
        }
        self.keep_evaluator(key, evaluator);
        Ok(has_enough)
    }

    fn emit_step(
        &mut self,
        key: u32,
        evaluator: &mut IncrementalEvaluator,
        step: Range<usize>,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        let rows = self.rows_of(key, evaluator.origin);
        let ids: Vec<_> = rows.entries[step.clone()].iter().map(|row| row.id).collect();
        let results = evaluator.evaluate(rows, step)?;
        self.emit_results(&ids, results, out)
    }

    /// Finalizes and drops rows, as a task says.
    fn finish_step(
        &mut self,
        key: u32,
        evaluator: &mut IncrementalEvaluator,
        task: &Task,
        is_closing: bool,
    ) -> Result<()> {
        if task.dropped != usize::MAX {
            evaluator.drop_rows(self.rows_of(key, evaluator.origin), task.dropped, is_closing)?;
        }
        if self.folds(task) && self.partitions[key].prefix_state == ABSENT {
            self.clear_prefix_state(key)?;
        }
        let mut gone = Vec::new();
        self.finish(key, task, &mut gone);
        self.remove_rows(&gone);
        Ok(())
    }

    fn first_needed(&self, key: u32, row: usize) -> usize {
        let comparator = Comparator(&self.spec.order, &self.buffer.store);
        self.partitions[key].first_needed(comparator, &self.extent[0], row)
    }

    fn rows_of(&self, key: u32, origin: u64) -> PartitionRows<'_> {
        let partition = &self.partitions[key];
        PartitionRows {
            spec: &self.spec,
            store: &self.buffer.store,
            entries: &partition.rows()[..partition.sorted as usize],
            dropped_before: partition.dropped_before,
            origin,
        }
    }

    /// Takes out a partition's evaluator, or makes one, which takes over its prefix states.
    fn take_evaluator(&mut self, key: u32, time: BatchTime) -> Result<IncrementalEvaluator> {
        if let Some(evaluator) = self.remove_evaluator(key) {
            return Ok(evaluator);
        }
        let (id, mut states) = (self.partitions[key].prefix_state, None);
        if id != ABSENT {
            states = Some(self.prefix_states.gather(&[id])?);
            self.clear_prefix_state(key)?;
        }
        IncrementalEvaluator::new(&self.spec, states.as_deref(), super::first_ordinal(time))
    }

    /// Takes back the prefix states of an evaluator that is not kept.
    fn store_prefix_states(&mut self, key: u32, evaluator: &IncrementalEvaluator) -> Result<()> {
        match self.partitions[key].prefix_state {
            ABSENT => Ok(()),
            _ => self.replace_prefix_states(&[key], &evaluator.prefix_states()?),
        }
    }

    /// Stores a row of nulls, which stands for the prefix states that an evaluator has.
    fn clear_prefix_state(&mut self, key: u32) -> Result<()> {
        let nulls = self.prefix_states.gather(&[ABSENT])?;
        self.replace_prefix_states(&[key], &nulls)
    }

    fn remove_evaluator(&mut self, key: u32) -> Option<IncrementalEvaluator> {
        let (evaluator, bytes) = self.evaluators.remove(&key)?;
        self.evaluator_bytes -= bytes;
        Some(evaluator)
    }

    fn keep_evaluator(&mut self, key: u32, evaluator: IncrementalEvaluator) {
        let bytes = evaluator.bytes();
        self.evaluator_bytes += bytes;
        self.evaluators.insert(key, (evaluator, bytes));
    }
}
