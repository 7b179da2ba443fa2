//! The columns of a table that a lookup emits or tests.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int32Array, UInt32Array, new_empty_array,
};
use arrow::compute::take;
use arrow::datatypes::DataType;
use weirql_types::{MAX_CHUNK_BYTES, Result, packed_bytes, range_bytes};

use super::Lookup;
use super::hashed::first_rows;
use crate::changes::chunk_ranges;
use crate::state::{KeyLayout, KeyTable};

/// An aggregate keeps an id for each entry of a dictionary, so a longer one saves nothing.
const MAX_DICTIONARY_ENTRIES: usize = 1 << 14;

pub(super) struct TableColumns {
    /// By column of the table. Those that are not read are empty.
    pub(super) values: Vec<ArrayRef>,
    /// By position in the output, those of [`Lookup::dictionaries`] that have few distinct values.
    pub(super) dictionaries: Vec<Option<ArrayRef>>,
    /// By column of the table, the bytes of its largest value.
    pub(super) widest: Vec<usize>,
}

impl TableColumns {
    /// `stored` are the [`Lookup::stored_columns`].
    pub(super) fn plain(lookup: &Lookup, stored: Vec<ArrayRef>) -> Self {
        let mut values: Vec<_> = lookup.table_types.iter().map(new_empty_array).collect();
        lookup.stored_columns().into_iter().zip(stored).for_each(|(at, own)| values[at] = own);
        Self { widest: values.iter().map(widest).collect(), values, dictionaries: Vec::new() }
    }

    /// The same, with dictionaries in place of the columns that may be emitted as such.
    pub(super) fn with_dictionaries(lookup: &Lookup, stored: Vec<ArrayRef>) -> Result<Self> {
        let Self { mut values, widest, .. } = Self::plain(lookup, stored);
        let encoded = |position: usize| match lookup.output[position] {
            (1, column) if lookup.dictionaries.contains(&position) => {
                dictionary_encoded(&values[column])
            }
            _ => Ok(None),
        };
        let dictionaries = (0..lookup.output.len()).map(encoded).collect::<Result<Vec<_>>>()?;
        let emitted = lookup.output.iter().zip(&dictionaries).filter(|(_, it)| it.is_none());
        let mut read: Vec<_> = emitted.map(|(column, _)| *column).collect();
        read.extend(lookup.condition.iter().flat_map(|condition| &condition.columns));
        for (index, column) in values.iter_mut().enumerate() {
            if !read.contains(&(1, index)) {
                *column = new_empty_array(column.data_type());
            }
        }
        Ok(Self { values, dictionaries, widest })
    }

    pub(super) fn bytes(&self) -> usize {
        let columns = self.values.iter().chain(self.dictionaries.iter().flatten());
        columns.map(|column| packed_bytes(column)).sum()
    }
}

/// The bytes of the largest value.
pub(super) fn widest(column: &ArrayRef) -> usize {
    if let Some(texts) = column.as_string_opt::<i32>() {
        return size_of::<i32>() + texts.offsets().lengths().max().unwrap_or(0);
    }
    let sizes = (0..column.len()).map(|row| range_bytes(column, row..row + 1));
    column.data_type().primitive_width().or_else(|| sizes.max()).unwrap_or(0)
}

/// A column of strings as a dictionary, unless it is empty or its distinct values are many or long.
fn dictionary_encoded(column: &ArrayRef) -> Result<Option<ArrayRef>> {
    if column.is_empty() || *column.data_type() != DataType::Utf8 {
        return Ok(None);
    }
    let mut entries = KeyTable::new(&KeyLayout::new(&[DataType::Utf8]));
    let mut ids = Vec::with_capacity(column.len());
    for rows in chunk_ranges(column.len(), |rows| range_bytes(column, rows)) {
        ids.extend(entries.intern(&[column.slice(rows.start, rows.len())], rows.len())?);
        if entries.len() > MAX_DICTIONARY_ENTRIES || entries.bytes() > MAX_CHUNK_BYTES {
            return Ok(None);
        }
    }
    let values = take(column, &UInt32Array::from(first_rows(&ids, entries.len())), None)?;
    let keys =
        Int32Array::new(ids.into_iter().map(|id| id as i32).collect(), column.logical_nulls());
    Ok(Some(Arc::new(DictionaryArray::try_new(keys, values)?)))
}
