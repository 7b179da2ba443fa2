//! How the state of `OVER` is saved and loaded.
//!
//! Table 0 of its saved state has the rows, each with a [`Standing`] and the results that the output
//! has. Table 1 has, per key, the counts of rows and groups of peers dropped, and their running state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int8Array, UInt64Array};
use arrow::datatypes::{Int8Type, UInt64Type};
use weirql_types::Result;

use super::Over;
use crate::changes::in_pieces;
use crate::keys::ABSENT;
use crate::over::partition::Partition;
use crate::{Changes, Saved};

/// How a saved row stands. The numbers are stored.
enum Standing {
    New = 0,
    Given = 1,
    /// Given, in a partition that has changed since.
    Doubtful = 2,
    Settled = 3,
}

impl Over {
    pub(super) fn save_tables(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        let rows = self.partitions.iter().flat_map(|(_, partition)| {
            partition
                .rows
                .iter()
                .enumerate()
                .map(|(row, id)| (*id, self.standing(partition, row) as i8))
        });
        in_pieces(rows.filter(|(id, _)| !self.slots[*id as usize].is_retracted), |piece| {
            let (ids, standings): (Vec<_>, Vec<_>) = piece.iter().copied().unzip();
            let results: Vec<_> = ids.iter().map(|id| self.slots[*id as usize].results).collect();
            let standings = vec![Arc::new(Int8Array::from(standings)) as _];
            let columns =
                [self.kept.store.gather(&ids)?, standings, self.results.gather(&results)?];
            to(Saved { table: 0, rows: Changes::from_columns(columns.concat(), ids.len())? })
        })?;
        let columns = |all: &[&Partition]| {
            let counts = |count: fn(&&Partition) -> u64| {
                Arc::new(UInt64Array::from_iter_values(all.iter().map(count))) as ArrayRef
            };
            let seeds: Vec<_> = all.iter().map(|partition| partition.seed).collect();
            Ok([
                vec![counts(|it| it.earlier.0), counts(|it| it.earlier.1)],
                self.seeds.gather(&seeds)?,
            ]
            .concat())
        };
        self.partitions.save(1, columns, |partition| partition.seed != ABSENT, to)
    }

    pub(super) fn load_table(&mut self, Saved { table, rows }: Saved) -> Result<()> {
        if table == 0 {
            return self.load_rows(&rows);
        }
        let (keys, rest) = rows.rows.columns().split_at(self.spec.keys);
        let seeds = self.seeds.insert(&rest[2..], &(0..rows.len() as u32).collect::<Vec<_>>())?;
        for (row, key) in self.partitions.open(keys, rows.len())?.into_iter().enumerate() {
            let count = |column: usize| rest[column].as_primitive::<UInt64Type>().value(row);
            let partition = &mut self.partitions[key];
            (partition.earlier, partition.seed) = ((count(0), count(1)), seeds[row]);
        }
        Ok(())
    }

    fn load_rows(&mut self, saved: &Changes) -> Result<()> {
        let width = self.spec.layout.types.len();
        let (standings, results) = (
            saved.rows.column(width).as_primitive::<Int8Type>(),
            &saved.rows.columns()[width + 1..],
        );
        let is = |row: usize, standing: Standing| standings.value(row) == standing as i8;
        let is_given =
            |row: &u32| is(*row as usize, Standing::Given) || is(*row as usize, Standing::Doubtful);
        let given: Vec<_> = (0..saved.len() as u32).filter(is_given).collect();
        let added = self.add(&saved.first_columns(width)?)?;
        for (results, row) in self.results.insert(results, &given)?.into_iter().zip(given) {
            self.slots[added[row as usize].1 as usize].results = results;
        }
        for (row, (key, _)) in added.into_iter().enumerate() {
            let partition = &mut self.partitions[key];
            partition.settled += usize::from(is(row, Standing::Settled));
            // The rows that are not new were saved first, and in order.
            partition.sorted += usize::from(!is(row, Standing::New));
            if is(row, Standing::Doubtful) {
                partition.note_change(partition.settled);
            }
            if self.spec.retracts && (is(row, Standing::Doubtful) || is(row, Standing::New)) {
                self.enqueue(key);
            }
        }
        Ok(())
    }

    fn standing(&self, partition: &Partition, row: usize) -> Standing {
        match self.slots[partition.rows[row] as usize].results {
            _ if row < partition.settled => Standing::Settled,
            ABSENT => Standing::New,
            _ if partition.changed_from.is_some() => Standing::Doubtful,
            _ => Standing::Given,
        }
    }
}
