//! How the state of `OVER` is saved and loaded.
//!
//! Table 0 of its saved state has the rows, each with a [`RowStatus`] and its emitted results.
//! Table 1 has, per key, the counts of dropped rows and peer groups, and their prefix state.

use std::iter::once;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int8Array, UInt64Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::not;
use arrow::datatypes::{Int8Type, UInt64Type};
use weirql_types::Result;

use super::Over;
use crate::changes::in_chunks;
use crate::over::OverSpec;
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

/// Rows of the input that have not been emitted, as they are saved.
pub(in crate::over) fn new_rows_as_state(spec: &OverSpec, rows: &Changes) -> Result<StateChunk> {
    let statuses = Arc::new(Int8Array::from_value(RowStatus::New as i8, rows.len())) as ArrayRef;
    let results = spec.result_types.iter().map(|it| new_null_array(it, rows.len()));
    Ok(StateChunk { table: 0, rows: rows.and_columns(once(statuses).chain(results))? })
}

/// Takes the rows that have not been emitted out of saved state, as rows of the input.
pub(in crate::over) fn split_new_rows(
    spec: &OverSpec,
    saved: StateChunk,
) -> Result<(StateChunk, Option<Changes>)> {
    if saved.table != 0 {
        return Ok((saved, None));
    }
    let width = spec.layout.types.len();
    let statuses = saved.rows.rows.column(width).as_primitive::<Int8Type>();
    let is_new = BooleanArray::from_unary(statuses, |status| status == RowStatus::New as i8);
    let rest = StateChunk { table: 0, rows: saved.rows.filter(&not(&is_new)?)? };
    Ok((rest, Some(saved.rows.first_columns(width)?.filter(&is_new)?)))
}

impl Over {
    /// Saves the partitions with these ids.
    pub(super) fn save_tables(
        &self,
        keys: &[u32],
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        self.save_rows(keys, to)?;
        let prefix_of = |key: &u32| self.partitions[*key].prefix_state;
        let prefixed = keys.iter().copied().filter(|key| prefix_of(key) != ABSENT);
        let bytes = |keys: &[u32]| {
            self.partitions.gathered_bytes(keys.iter().copied())
                + self.prefix_states.gathered_bytes(keys.iter().map(prefix_of))
        };
        let stored = prefixed.clone().filter(|key| !self.evaluators.contains_key(key));
        in_chunks(stored, bytes, |keys| {
            let ids: Vec<_> = keys.iter().map(prefix_of).collect();
            to(self.saved_prefixes(keys, self.prefix_states.gather(&ids)?)?)
        })?;
        for key in prefixed {
            if let Some((evaluator, _)) = self.evaluators.get(&key) {
                to(self.saved_prefixes(&[key], evaluator.prefix_states()?)?)?;
            }
        }
        Ok(())
    }

    fn save_rows(&self, keys: &[u32], to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        let rows = keys.iter().flat_map(|key| {
            let partition = &self.partitions[*key];
            let rows = partition.rows().iter().enumerate();
            rows.map(|(row, entry)| (entry.id, self.status(partition, row) as i8))
        });
        let is_retracted = |id: u32| self.slots.get(id as usize).is_some_and(|it| it.is_retracted);
        let bytes = |some: &[(u32, i8)]| {
            let ids = some.iter().map(|(id, _)| *id);
            self.buffer.store.gathered_bytes(ids.clone())
                + self.results.gathered_bytes(ids.map(|id| self.results_of(id)))
        };
        in_chunks(rows.filter(|(id, _)| !is_retracted(*id)), bytes, |chunk| {
            let (ids, statuses): (Vec<_>, Vec<_>) = chunk.iter().copied().unzip();
            let results: Vec<_> = ids.iter().map(|id| self.results_of(*id)).collect();
            let statuses = vec![Arc::new(Int8Array::from(statuses)) as _];
            let rows = self.buffer.store.gather_some(&ids, 0..self.spec.layout.types.len())?;
            let columns = [rows, statuses, self.results.gather(&results)?];
            to(StateChunk { table: 0, rows: Changes::from_columns(columns.concat(), ids.len())? })
        })
    }

    fn saved_prefixes(&self, keys: &[u32], states: Vec<ArrayRef>) -> Result<StateChunk> {
        let (rows, groups): (Vec<_>, Vec<_>) =
            keys.iter().map(|key| self.partitions[*key].dropped_before).unzip();
        let counts = [rows, groups].map(|counts| Arc::new(UInt64Array::from(counts)) as ArrayRef);
        let columns = [self.partitions.columns(keys)?, counts.to_vec(), states].concat();
        Ok(StateChunk { table: 1, rows: Changes::from_columns(columns, keys.len())? })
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
        let finalized =
            BooleanBuffer::collect_bool(keys.len(), |row| is(row, RowStatus::Finalized));
        let ids = self.add(&saved.first_columns(width)?, &keys, Some(&finalized))?;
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
        match self.results_of(partition.rows()[row].id) {
            _ if row < partition.finalized as usize => RowStatus::Finalized,
            ABSENT => RowStatus::New,
            _ if partition.is_changed() => RowStatus::Stale,
            _ => RowStatus::Emitted,
        }
    }
}
