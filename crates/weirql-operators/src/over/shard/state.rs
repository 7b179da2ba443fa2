//! How the state of `OVER` is saved and loaded.
//!
//! Table 0 of its saved state has the rows, each with a [`RowStatus`] and its emitted results.
//! Table 1 has, per key, the counts of dropped rows and peer groups, and their prefix state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int8Array, UInt64Array};
use arrow::datatypes::{Int8Type, UInt64Type};
use weirql_types::Result;

use super::Over;
use crate::changes::in_chunks;
use crate::over::partition::Partition;
use crate::state::ABSENT;
use crate::{Changes, StateChunk};

/// Whether a saved row has been emitted, and is final. The numbers are stored in checkpoints.
enum RowStatus {
    New = 0,
    Emitted = 1,
    /// Emitted, in a partition that has changed since.
    Stale = 2,
    Finalized = 3,
}

impl Over {
    pub(super) fn save_tables(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        let rows = self.partitions.iter().flat_map(|(_, partition)| {
            partition
                .rows
                .iter()
                .enumerate()
                .map(|(row, entry)| (entry.id, self.status(partition, row) as i8))
        });
        let is_retracted = |id: u32| self.slots.get(id as usize).is_some_and(|it| it.is_retracted);
        in_chunks(rows.filter(|(id, _)| !is_retracted(*id)), |chunk| {
            let (ids, statuses): (Vec<_>, Vec<_>) = chunk.iter().copied().unzip();
            let results: Vec<_> = ids.iter().map(|id| self.results_of(*id)).collect();
            let statuses = vec![Arc::new(Int8Array::from(statuses)) as _];
            let rows = self.buffer.store.gather_some(&ids, 0..self.spec.layout.types.len())?;
            let columns = [rows, statuses, self.results.gather(&results)?];
            to(StateChunk { table: 0, rows: Changes::from_columns(columns.concat(), ids.len())? })
        })?;
        let columns = |all: &[&Partition]| {
            let counts = |count: fn(&&Partition) -> u64| {
                Arc::new(UInt64Array::from_iter_values(all.iter().map(count))) as ArrayRef
            };
            let prefix_states: Vec<_> =
                all.iter().map(|partition| partition.prefix_state).collect();
            Ok([
                vec![counts(|it| it.dropped_before.0), counts(|it| it.dropped_before.1)],
                self.prefix_states.gather(&prefix_states)?,
            ]
            .concat())
        };
        self.partitions.save(1, columns, |partition| partition.prefix_state != ABSENT, to)
    }

    pub(super) fn load_table(&mut self, StateChunk { table, rows }: StateChunk) -> Result<()> {
        if table == 0 {
            return self.load_rows(&rows);
        }
        let (keys, rest) = rows.rows.columns().split_at(self.spec.keys);
        let prefix_states =
            self.prefix_states.insert(&rest[2..], &(0..rows.len() as u32).collect::<Vec<_>>())?;
        for (row, key) in self.partitions.intern(keys, rows.len())?.into_iter().enumerate() {
            let count = |column: usize| rest[column].as_primitive::<UInt64Type>().value(row);
            let partition = &mut self.partitions[key];
            (partition.dropped_before, partition.prefix_state) =
                ((count(0), count(1)), prefix_states[row]);
            self.update_is_full(key);
        }
        Ok(())
    }

    fn load_rows(&mut self, saved: &Changes) -> Result<()> {
        let width = self.spec.layout.types.len();
        let (statuses, results) = (
            saved.rows.column(width).as_primitive::<Int8Type>(),
            &saved.rows.columns()[width + 1..],
        );
        let is = |row: usize, status: RowStatus| statuses.value(row) == status as i8;
        let is_emitted = |row: &u32| {
            is(*row as usize, RowStatus::Emitted) || is(*row as usize, RowStatus::Stale)
        };
        let emitted: Vec<_> = (0..saved.len() as u32).filter(is_emitted).collect();
        let keys = self.intern(saved)?;
        let ids = self.add(&saved.first_columns(width)?, &keys)?;
        for (results, row) in self.results.insert(results, &emitted)?.into_iter().zip(emitted) {
            self.slots[ids[row as usize] as usize].results = results;
        }
        for (row, key) in keys.into_iter().enumerate() {
            let partition = &mut self.partitions[key];
            partition.finalized += u32::from(is(row, RowStatus::Finalized));
            // The rows that are not new were saved first, and in order.
            partition.sorted += u32::from(!is(row, RowStatus::New));
            if is(row, RowStatus::Stale) {
                partition.mark_changed_from(partition.finalized as usize);
            }
            if self.spec.retracts && (is(row, RowStatus::Stale) || is(row, RowStatus::New)) {
                self.enqueue(key);
            }
        }
        Ok(())
    }

    fn status(&self, partition: &Partition, row: usize) -> RowStatus {
        match self.results_of(partition.rows[row].id) {
            _ if row < partition.finalized as usize => RowStatus::Finalized,
            ABSENT => RowStatus::New,
            _ if partition.is_changed() => RowStatus::Stale,
            _ => RowStatus::Emitted,
        }
    }
}
