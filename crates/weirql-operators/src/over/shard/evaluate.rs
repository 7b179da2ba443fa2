//! Evaluates the functions for a round of partitions, and emits the results.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, NullArray};
use arrow::datatypes::Int32Type;
use arrow::row::{RowConverter, SortField};
use weirql_types::Result;

use super::Over;
use crate::changes::chunk_ranges;
use crate::over::functions::{Run, Runs};
use crate::over::partition::Task;
use crate::state::ABSENT;
use crate::{BatchTime, Changes};

impl Over {
    pub(super) fn evaluate(
        &mut self,
        tasks: &[(u32, Task)],
        time: BatchTime,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        let (order, store) = (&self.spec.order, &self.buffer.store);
        let (mut runs, mut visible, mut values, mut is_first, mut targets) =
            <(Vec<_>, Vec<u32>, Vec<i64>, Vec<bool>, Vec<u32>)>::default();
        let (mut prefixed_runs, mut prefix_states, mut folding) =
            <(Vec<_>, Vec<_>, Vec<_>)>::default();
        for (key, task) in tasks {
            if !self.has_work(task) {
                continue;
            }
            let folds = self.folds(task);
            let (partition, first) = (&self.partitions[*key], task.visible.start);
            let rows = &partition.rows()[task.visible.clone()];
            for (at, row) in rows.iter().enumerate() {
                visible.push(row.id);
                values.push(row.value);
                is_first.push(at == 0 || !order.are_peers(store, rows[at - 1], *row));
            }
            partition.rows()[task.targets.clone()].iter().for_each(|row| targets.push(row.id));
            if partition.prefix_state != ABSENT {
                prefixed_runs.push(runs.len());
                prefix_states.push(partition.prefix_state);
            }
            folding.extend(folds.then_some(*key));
            runs.push(Run {
                length: rows.len(),
                targets: task.targets.start - first..task.targets.end - first,
                dropped: if folds { task.dropped } else { 0 },
                dropped_before: partition.dropped_before,
            });
        }
        if runs.is_empty() {
            return Ok(());
        }
        let (results, new_prefix_states) = Runs {
            runs,
            columns: self.arguments(&visible)?,
            values,
            is_first,
            prefixed_runs: &prefixed_runs,
            prefix_states: &self.prefix_states.gather(&prefix_states)?,
            first_ordinal: super::first_ordinal(time),
        }
        .evaluate(&self.spec.functions)?;
        self.replace_prefix_states(&folding, &new_prefix_states)?;
        self.emit_results(&targets, results, out)
    }

    /// Whether a task evaluates any function.
    #[inline]
    pub(super) fn has_work(&self, task: &Task) -> bool {
        !task.targets.is_empty() || self.folds(task)
    }

    /// Whether a task drops rows that have to be folded into a prefix state, for the frames that
    /// have no start.
    #[inline]
    pub(super) fn folds(&self, task: &Task) -> bool {
        self.extent[0].is_unbounded && !matches!(task.dropped, 0 | usize::MAX)
    }

    pub(super) fn emit_results(
        &mut self,
        ids: &[u32],
        results: Vec<ArrayRef>,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        match self.spec.retracts {
            true => self.replace_results(ids, results, out),
            false => self.emit(ids, results, 1, out),
        }
    }

    /// The columns of these rows. Those that no function reads are stand-ins.
    fn arguments(&self, ids: &[u32]) -> Result<Vec<ArrayRef>> {
        let unread = Arc::new(NullArray::new(ids.len())) as ArrayRef;
        let column = |column: usize| match self.spec.functions.iter().any(|it| it.reads(column)) {
            true => Ok(self.buffer.store.gather_some(ids, [column])?.remove(0)),
            false => Ok(unread.clone()),
        };
        (0..self.spec.layout.types.len()).map(column).collect()
    }

    pub(super) fn replace_prefix_states(
        &mut self,
        keys: &[u32],
        states: &[ArrayRef],
    ) -> Result<()> {
        let rows: Vec<u32> = (0..keys.len() as u32).collect();
        let mut ids = self.prefix_states.insert(states, &rows)?;
        for (id, key) in ids.iter_mut().zip(keys) {
            std::mem::swap(id, &mut self.partitions[*key].prefix_state);
        }
        ids.retain(|old| *old != ABSENT);
        self.prefix_states.remove(&ids);
        Ok(())
    }

    /// Retracts and emits again the rows whose results differ from those last emitted.
    fn replace_results(
        &mut self,
        ids: &[u32],
        results: Vec<ArrayRef>,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        let emitted: Vec<_> = ids.iter().map(|id| self.results_of(*id)).collect();
        let converter = RowConverter::new(
            self.spec.result_types.iter().cloned().map(SortField::new).collect(),
        )?;
        let old = converter.convert_columns(&self.results.gather(&emitted)?)?;
        let new = converter.convert_columns(&results)?;
        let differs = |row: &usize| emitted[*row] == ABSENT || old.row(*row) != new.row(*row);
        let (rows, ids): (Vec<_>, Vec<_>) =
            (0..ids.len()).filter(differs).map(|row| (row as u32, ids[row])).unzip();
        self.retract(&ids, out)?;
        let stored = self.results.insert(&results, &rows)?;
        ids.iter()
            .zip(&stored)
            .for_each(|(id, results)| self.slots[*id as usize].results = *results);
        self.emit(&ids, self.results.gather(&stored)?, 1, out)
    }

    /// Retracts those of the rows that have been emitted.
    pub(super) fn retract(&mut self, ids: &[u32], out: &mut Vec<Changes>) -> Result<()> {
        let taken = ids
            .iter()
            .map(|id| (*id, std::mem::replace(&mut self.slots[*id as usize].results, ABSENT)));
        let (ids, emitted): (Vec<_>, Vec<_>) =
            taken.filter(|(_, emitted)| *emitted != ABSENT).unzip();
        let bytes = |run: Range<usize>| self.results.gathered_bytes(emitted[run].iter().copied());
        for run in chunk_ranges(ids.len(), bytes) {
            self.emit(&ids[run.clone()], self.results.gather(&emitted[run])?, -1, out)?;
        }
        self.results.remove(&emitted);
        Ok(())
    }

    fn emit(
        &self,
        ids: &[u32],
        results: Vec<ArrayRef>,
        weight: i32,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        let (output, width) = (&self.spec.output, self.spec.layout.types.len());
        let mut columns =
            self.buffer.store.gather_some(ids, output.iter().copied().filter(|c| *c < width))?;
        columns.extend(
            output.iter().filter_map(|column| Some(results[column.checked_sub(width)?].clone())),
        );
        let mut rows = Changes::with_weight(columns, ids.len(), weight)?;
        if let Some(limit) = self.spec.limit {
            let ranks = results[0].as_primitive::<Int32Type>();
            rows = rows.filter(&BooleanArray::from_unary(ranks, |rank| rank as u64 <= limit))?;
        }
        out.extend(rows.chunks());
        Ok(())
    }
}
