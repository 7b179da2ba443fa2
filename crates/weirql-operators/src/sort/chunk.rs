//! The chunks that a sort reads: their encoded keys, and the gathering of their rows.

use std::iter::repeat_n;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashMap;
use weirql_types::{Result, normalize_floats, range_bytes};

use super::SortKey;
use crate::Changes;

/// Where no row is wider than this, each counts as the widest, which needs no look at it.
const NARROW_BYTES: usize = 256;

/// The index of a [`SortChunk`], and of a row in it.
pub(super) type Position = (u32, u32);

/// A chunk of rows, with an upper bound on their size.
pub(super) struct SortChunk {
    pub(super) rows: Changes,
    widest: usize,
}

impl SortChunk {
    pub(super) fn new(rows: Changes) -> Self {
        Self { widest: rows.rows.columns().iter().map(widest_value).sum(), rows }
    }

    /// At least the bytes of a row.
    #[inline]
    pub(super) fn row_bytes(&self, row: usize) -> usize {
        match self.widest {
            narrow @ ..=NARROW_BYTES => narrow,
            _ => self.rows.range_bytes(row..row + 1),
        }
    }
}

fn widest_value(column: &ArrayRef) -> usize {
    let longest = |offsets: &[i32]| {
        let lengths = offsets.windows(2).map(|pair| pair[1] - pair[0]);
        size_of::<i32>() + lengths.max().unwrap_or(0) as usize
    };
    match column.data_type() {
        DataType::Utf8 => longest(column.as_string::<i32>().value_offsets()),
        DataType::Binary => longest(column.as_binary::<i32>().value_offsets()),
        DataType::Null | DataType::Boolean => 1,
        other => other.primitive_width().unwrap_or_else(|| {
            (0..column.len()).map(|row| range_bytes(column, row..row + 1)).max().unwrap_or(0)
        }),
    }
}

/// The keys of the rows, as bytes that compare in the order of the sort.
pub(super) fn encode_keys(input: &Changes, keys: &[SortKey]) -> Result<Rows> {
    let columns: Vec<_> =
        keys.iter().map(|key| normalize_floats(input.rows.column(key.column))).collect();
    let fields = keys.iter().zip(&columns);
    let fields = fields
        .map(|(key, column)| SortField::new_with_options(column.data_type().clone(), key.options));
    Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
}

/// The rows at these positions, of which there is at least one.
pub(super) fn gather(chunks: &[SortChunk], positions: &[Position]) -> Result<Changes> {
    let mut indices: Vec<_> =
        positions.iter().map(|(chunk, row)| (*chunk as usize, *row as usize)).collect();
    let mut used: Vec<&Changes> = Vec::new();
    // Interleaving takes time for each chunk, so where most are not read they are left out.
    if chunks.len() > positions.len() {
        let mut numbers = HashMap::new();
        for (chunk, _) in &mut indices {
            *chunk = *numbers.entry(*chunk).or_insert_with(|| {
                used.push(&chunks[*chunk].rows);
                used.len() - 1
            });
        }
    } else {
        used.extend(chunks.iter().map(|chunk| &chunk.rows));
    }
    let columns = (0..used[0].rows.num_columns()).map(|column| {
        let arrays: Vec<&dyn Array> =
            used.iter().map(|chunk| chunk.rows.column(column).as_ref()).collect();
        interleave(&arrays, &indices)
    });
    let columns = columns.collect::<Result<_, _>>()?;
    if used.iter().all(|chunk| chunk.weights.is_none()) {
        return Changes::from_columns(columns, indices.len());
    }
    let weights = indices.iter().map(|(chunk, row)| used[*chunk].weight(*row));
    Changes::weighted(columns, weights.collect())
}

/// The position of every row of a chunk.
pub(super) fn positions(chunk: usize, rows: usize) -> impl Iterator<Item = Position> {
    repeat_n(chunk as u32, rows).zip(0..)
}
