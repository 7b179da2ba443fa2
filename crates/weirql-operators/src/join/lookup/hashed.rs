//! A table in memory: its rows, by key.

use arrow::array::{Array, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Int64Type;
use weirql_types::Result;

use super::columns::TableColumns;
use super::index::{Found, KeyIndex};
use super::matches::Matches;
use super::probe::{Probe, ProbeKeys};
use super::{Lookup, LookupKind};
use crate::{Changes, OUTPUT_ROWS_PER_CALL, StepOutput};

pub(super) struct HashedTable {
    columns: TableColumns,
    index: KeyIndex,
    rows: RowsByKey,
    /// For an `ASOF` join, each row's position in time, by which the rows of a key are ordered.
    positions: ScalarBuffer<i64>,
}

/// The rows that can match each id of a [`KeyIndex`].
enum RowsByKey {
    /// Each id is the number of its one row, or no row is ever read.
    Identity,
    /// The one row of each id.
    Unique(Vec<u32>),
    Grouped(Groups),
}

/// The rows of the key `id` are `rows[starts[id]..starts[id + 1]]`.
struct Groups {
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl HashedTable {
    /// Indexes rows that have the columns which a [`super::TableBuilder`] keeps. None if the index
    /// would take more than `room` bytes.
    pub(super) fn new(lookup: &Lookup, all: &Changes, room: usize) -> Result<Option<Self>> {
        let (keys, rest) = all.rows.columns().split_at(lookup.key_types.len());
        let (positions, values) = rest.split_at(usize::from(lookup.as_of_match.is_some()));
        let positions = positions.first().map(|it| it.as_primitive::<Int64Type>().values().clone());
        let positions = positions.unwrap_or_else(|| Vec::new().into());
        let Some((index, ids)) = KeyIndex::new(&lookup.key_types, keys, all.len(), room)? else {
            return Ok(None);
        };
        let rows = match lookup.kind {
            LookupKind::Semi | LookupKind::Anti if lookup.condition.is_none() => {
                RowsByKey::Identity
            }
            _ if lookup.as_of_match.is_some() => {
                RowsByKey::Grouped(Groups::new(&ids, index.len()).ordered_by(&positions))
            }
            _ if ids.iter().zip(0..).all(|(id, row)| *id == row) => RowsByKey::Identity,
            kind if index.len() == ids.len()
                || kind == LookupKind::Any && lookup.condition.is_none() =>
            {
                RowsByKey::Unique(first_rows(&ids, index.len()))
            }
            _ => RowsByKey::Grouped(Groups::new(&ids, index.len())),
        };
        drop(ids);
        let columns = TableColumns::with_dictionaries(lookup, values.to_vec())?;
        Ok(Some(Self { columns, index, rows, positions }))
    }

    pub(super) fn bytes(&self) -> usize {
        let rows = match &self.rows {
            RowsByKey::Identity => 0,
            RowsByKey::Unique(rows) => rows.len(),
            RowsByKey::Grouped(Groups { starts, rows }) => starts.len() + rows.len(),
        };
        let index = self.index.bytes() + rows * size_of::<u32>() + size_of_val(&*self.positions);
        self.columns.bytes() + index
    }

    /// Gives `probe` the pairs that have equal keys.
    pub(super) fn join(
        &self,
        probe: &mut Probe<'_>,
        ProbeKeys { keys, as_of }: ProbeKeys,
        out: StepOutput<'_>,
    ) -> Result<()> {
        let Found { rows: input_rows, mut ids } = self.index.find(&keys, probe.input.len())?;
        let mut candidates = Matches::default();
        match (&self.rows, as_of) {
            (RowsByKey::Identity, _) => candidates = Matches { input_rows, table_rows: ids },
            (RowsByKey::Unique(rows), _) => {
                ids.iter_mut().for_each(|id| *id = rows[*id as usize]);
                candidates = Matches { input_rows, table_rows: ids };
            }
            (RowsByKey::Grouped(groups), Some((order, times))) => {
                let found = input_rows.into_iter().zip(ids);
                for (row, id) in found.filter(|(row, _)| times.is_valid(*row as usize)) {
                    let (all, own) = (groups.of(id), order.position(0, times.value(row as usize)));
                    let earlier = all.partition_point(|it| self.positions[*it as usize] <= own);
                    if let Some(latest) = all[..earlier].last() {
                        candidates.push(row, *latest);
                    }
                }
            }
            (RowsByKey::Grouped(groups), None) => {
                for (row, id) in input_rows.into_iter().zip(ids) {
                    for part in groups.of(id).chunks(OUTPUT_ROWS_PER_CALL) {
                        if candidates.len() >= OUTPUT_ROWS_PER_CALL {
                            probe.emit(&self.columns, std::mem::take(&mut candidates), row, out)?;
                        }
                        part.iter().for_each(|table_row| candidates.push(row, *table_row));
                    }
                }
            }
        }
        probe.emit(&self.columns, candidates, probe.input.len() as u32, out)
    }
}

impl Groups {
    /// A counting sort of the rows by their `ids`, which are below `count`. It is stable.
    fn new(ids: &[u32], count: usize) -> Self {
        let mut starts = vec![0_u32; count + 1];
        ids.iter().for_each(|id| starts[*id as usize] += 1);
        let mut end = 0;
        for size in &mut starts {
            end += *size;
            *size = end;
        }
        // Each group is filled from its end, which leaves its start behind.
        let mut rows = vec![0; ids.len()];
        for (row, id) in ids.iter().enumerate().rev() {
            let start = &mut starts[*id as usize];
            *start -= 1;
            rows[*start as usize] = row as u32;
        }
        Self { starts, rows }
    }

    fn ordered_by(mut self, positions: &[i64]) -> Self {
        for bounds in self.starts.windows(2) {
            let group = &mut self.rows[bounds[0] as usize..bounds[1] as usize];
            group.sort_unstable_by_key(|row| (positions[*row as usize], *row));
        }
        self
    }

    #[inline]
    fn of(&self, id: u32) -> &[u32] {
        &self.rows[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }
}

/// For each of `count` ids, the first row that has it.
pub(super) fn first_rows(ids: &[u32], count: usize) -> Vec<u32> {
    let mut rows = vec![0; count];
    ids.iter().enumerate().rev().for_each(|(row, id)| rows[*id as usize] = row as u32);
    rows
}
