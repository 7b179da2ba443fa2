//! The build side of a lookup: a table's rows, by key.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, Int32Array, UInt32Array, new_empty_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::DataType;
use weirql_expr::EvalContext;
use weirql_types::{Error, Result};

use super::index::KeyIndex;
use super::{Lookup, LookupKind};
use crate::lateness::times_of;
use crate::state::{KeyLayout, KeyTable};
use crate::{CHUNK_ROWS, Changes};

/// An aggregate keeps an id for each entry of a dictionary, so a longer one saves nothing.
const MAX_DICTIONARY_ENTRIES: usize = 1 << 14;

/// A table's rows, by key.
pub struct Table {
    /// Those that are neither emitted nor tested are empty.
    pub(super) columns: Vec<ArrayRef>,
    /// By position in the output, those of [`Lookup::dictionaries`] that have few distinct values.
    pub(super) dictionaries: Vec<Option<ArrayRef>>,
    pub(super) index: KeyIndex,
    pub(super) rows: RowsByKey,
    /// For an `ASOF` join, each row's position in time, by which the rows of a key are ordered.
    pub(super) positions: Vec<i64>,
}

/// The rows that can match each id of a [`KeyIndex`].
pub(super) enum RowsByKey {
    /// Each id is the number of its one row, or no row is ever read.
    Identity,
    /// The one row of each id.
    Unique(Vec<u32>),
    Grouped(Groups),
}

/// The rows of the key `id` are `rows[starts[id]..starts[id + 1]]`.
pub(super) struct Groups {
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Table {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let columns = self.columns.iter().chain(self.dictionaries.iter().flatten());
        let columns: usize = columns.map(|column| column.get_array_memory_size()).sum();
        let rows = match &self.rows {
            RowsByKey::Identity => 0,
            RowsByKey::Unique(rows) => rows.len(),
            RowsByKey::Grouped(Groups { starts, rows }) => starts.len() + rows.len(),
        };
        columns + self.index.bytes() + rows * size_of::<u32>() + size_of_val(&*self.positions)
    }
}

impl Lookup {
    /// Indexes the table.
    pub fn table(&self, parts: &[Changes], moment: EvalContext) -> Result<Table> {
        let none =
            || Changes::from_columns(self.table_types.iter().map(new_empty_array).collect(), 0);
        let (rows, mut keys) =
            self.matchable(Changes::concat(parts)?.map_or_else(none, Ok)?, moment)?;
        if i32::try_from(rows.len()).is_err() {
            return Err(Error::data("a table in a join has over 2 billion rows")
                .with_help("filter it, or declare it as a stream"));
        }
        let as_of = self.as_of_match.and_then(|order| Some((order, times_of(&keys.pop()?))));
        let positions: Vec<_> = as_of.map_or(Vec::new(), |(order, times)| {
            times.values().iter().map(|time| order.position(1, *time)).collect()
        });
        let (index, ids) = KeyIndex::new(&self.key_types, &keys, rows.len())?;
        let dictionaries = self.encode_dictionaries(rows.rows.columns())?;
        let columns = self.used_columns(rows.rows.columns(), &dictionaries);
        let rows = match self.kind {
            LookupKind::Semi | LookupKind::Anti if self.condition.is_none() => RowsByKey::Identity,
            _ if self.as_of_match.is_some() => {
                RowsByKey::Grouped(Groups::new(&ids, index.len()).ordered_by(&positions))
            }
            _ if ids.iter().zip(0..).all(|(id, row)| *id == row) => RowsByKey::Identity,
            kind if index.len() == ids.len()
                || kind == LookupKind::Any && self.condition.is_none() =>
            {
                RowsByKey::Unique(first_rows(&ids, index.len()))
            }
            _ => RowsByKey::Grouped(Groups::new(&ids, index.len())),
        };
        Ok(Table { columns, dictionaries, index, rows, positions })
    }

    /// The rows that can have a match, and their keys. A null key thus finds nothing in the index.
    fn matchable(&self, rows: Changes, moment: EvalContext) -> Result<(Changes, Vec<ArrayRef>)> {
        let keys = self.evaluate_keys(1, &rows, moment)?;
        let strict = self.strict_keys.iter().map(|key| &keys[*key]);
        let nulls = strict.chain(&keys[self.key_types.len()..]).map(|key| key.logical_nulls());
        let nulls = nulls.fold(None, |all, own| NullBuffer::union(all.as_ref(), own.as_ref()));
        let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else {
            return Ok((rows, keys));
        };
        let keep = BooleanArray::from(nulls.into_inner());
        let keys = keys.iter().map(|key| filter(key, &keep)).collect::<Result<_, _>>()?;
        Ok((rows.filter(&keep)?, keys))
    }

    fn encode_dictionaries(&self, all: &[ArrayRef]) -> Result<Vec<Option<ArrayRef>>> {
        let encoded = |position: usize| match self.output[position] {
            (1, column) if self.dictionaries.contains(&position) => {
                dictionary_encoded(&all[column])
            }
            _ => Ok(None),
        };
        (0..self.output.len()).map(encoded).collect()
    }

    fn used_columns(&self, all: &[ArrayRef], dictionaries: &[Option<ArrayRef>]) -> Vec<ArrayRef> {
        let emitted = self.output.iter().zip(dictionaries).filter(|(_, it)| it.is_none());
        let mut read: Vec<_> = emitted.map(|(column, _)| *column).collect();
        read.extend(self.condition.iter().flat_map(|condition| &condition.columns));
        let stored = |(index, column): (usize, &ArrayRef)| match read.contains(&(1, index)) {
            true => column.clone(),
            false => new_empty_array(column.data_type()),
        };
        all.iter().enumerate().map(stored).collect()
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
    pub(super) fn of(&self, id: u32) -> &[u32] {
        &self.rows[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }
}

/// For each of `count` ids, the first row that has it.
fn first_rows(ids: &[u32], count: usize) -> Vec<u32> {
    let mut rows = vec![0; count];
    ids.iter().enumerate().rev().for_each(|(row, id)| rows[*id as usize] = row as u32);
    rows
}

/// A column of strings as a dictionary, unless it is empty or has many distinct values.
fn dictionary_encoded(column: &ArrayRef) -> Result<Option<ArrayRef>> {
    if column.is_empty() || *column.data_type() != DataType::Utf8 {
        return Ok(None);
    }
    let mut entries = KeyTable::new(&KeyLayout::new(&[DataType::Utf8]));
    let mut ids = Vec::with_capacity(column.len());
    for start in (0..column.len()).step_by(CHUNK_ROWS) {
        let rows = CHUNK_ROWS.min(column.len() - start);
        ids.extend(entries.intern(&[column.slice(start, rows)], rows)?);
        if entries.len() > MAX_DICTIONARY_ENTRIES {
            return Ok(None);
        }
    }
    let values = take(column, &UInt32Array::from(first_rows(&ids, entries.len())), None)?;
    let keys =
        Int32Array::new(ids.into_iter().map(|id| id as i32).collect(), column.logical_nulls());
    Ok(Some(Arc::new(DictionaryArray::try_new(keys, values)?)))
}
