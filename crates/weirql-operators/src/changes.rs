//! The one format in which rows move between operators.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch};
use arrow::array::{RecordBatchOptions, UInt32Array};
use arrow::compute::{FilterBuilder, concat, take, take_arrays};
use arrow::datatypes::{Field, Schema};
use weirql_types::{Blob, CHUNK_BYTES, MAX_CHUNK_BYTES, Result, SpillFile};
use weirql_types::{range_bytes, taken_bytes};

/// The number of rows that operators aim to emit at a time.
pub(crate) const CHUNK_ROWS: usize = 8192;

/// An operator returns [`crate::Flow::More`] once one call has emitted this many rows.
pub(crate) const OUTPUT_ROWS_PER_CALL: usize = 4 * CHUNK_ROWS;

/// Or this many bytes.
pub(crate) const OUTPUT_BYTES_PER_CALL: usize = 2 * CHUNK_BYTES;

/// Rows, each inserted into the result or retracted from it.
///
/// Operators know columns by position, so the batch's field names mean nothing.
#[derive(Clone, Debug)]
pub struct Changes {
    /// The rows.
    pub rows: RecordBatch,
    /// Per row, 1 to insert it or -1 to retract it. None means that all are inserted.
    pub weights: Option<Int32Array>,
}

impl From<RecordBatch> for Changes {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, weights: None }
    }
}

impl Changes {
    /// Insertions of `rows` rows, which may have no columns.
    pub fn from_columns(columns: Vec<ArrayRef>, rows: usize) -> Result<Self> {
        let field = |column: &ArrayRef| Field::new("", column.data_type().clone(), true);
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(schema, columns, &options)?.into())
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The decoded bytes of the rows, less the rest of any buffers that they share.
    pub fn bytes(&self) -> usize {
        self.range_bytes(0..self.len())
    }

    /// The same, of a range of the rows.
    pub fn range_bytes(&self, rows: Range<usize>) -> usize {
        self.rows.columns().iter().map(|column| range_bytes(column, rows.clone())).sum()
    }

    /// The same, of what [`Self::take`] would make of these rows.
    pub fn taken_bytes(&self, rows: &[u32]) -> usize {
        self.rows.columns().iter().map(|column| taken_bytes(column, rows)).sum()
    }

    /// Writes the rows to a spill file.
    pub fn spill(&self, file: &Arc<SpillFile>) -> Result<Blob> {
        file.write_rows(&self.rows, self.weights.as_ref())
    }

    /// Reads what [`Self::spill`] wrote.
    pub fn read(blob: &Blob) -> Result<Self> {
        blob.read_rows().map(|(rows, weights)| Self { rows, weights })
    }

    /// The weight of every row, spelled out.
    pub fn all_weights(&self) -> Int32Array {
        self.weights.clone().unwrap_or_else(|| Int32Array::from_value(1, self.len()))
    }

    /// The weight of one row.
    #[inline]
    pub(crate) fn weight(&self, row: usize) -> i32 {
        self.weights.as_ref().map_or(1, |weights| weights.value(row))
    }

    /// Rows with these weights, which are omitted if all are 1.
    pub(crate) fn weighted(columns: Vec<ArrayRef>, weights: Vec<i32>) -> Result<Self> {
        let rows = Self::from_columns(columns, weights.len())?;
        Ok(Self { weights: weights.contains(&-1).then(|| weights.into()), ..rows })
    }

    /// `rows` rows that all have this weight.
    pub(crate) fn with_weight(columns: Vec<ArrayRef>, rows: usize, weight: i32) -> Result<Self> {
        let weights = (weight != 1).then(|| Int32Array::from_value(weight, rows));
        Ok(Self { weights, ..Self::from_columns(columns, rows)? })
    }

    /// The same rows with more columns at the end.
    pub(crate) fn and_columns(&self, more: impl IntoIterator<Item = ArrayRef>) -> Result<Self> {
        self.with_columns(self.rows.columns().iter().cloned().chain(more).collect())
    }

    /// The same rows with only the first `width` columns.
    pub(crate) fn first_columns(&self, width: usize) -> Result<Self> {
        self.with_columns(self.rows.columns()[..width].to_vec())
    }

    /// The same rows and weights with other columns.
    pub fn with_columns(&self, columns: Vec<ArrayRef>) -> Result<Self> {
        Ok(Self { weights: self.weights.clone(), ..Self::from_columns(columns, self.len())? })
    }

    /// The rows for which `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        if keep.true_count() == self.len() {
            return Ok(self.clone());
        }
        let filter = FilterBuilder::new(keep).optimize().build();
        let weights = self.weights.as_ref().map(|weights| filter.filter(weights)).transpose()?;
        Ok(Self {
            rows: filter.filter_record_batch(&self.rows)?,
            weights: weights.map(|weights| weights.as_primitive().clone()),
        })
    }

    /// The rows at these positions.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let weights = self.weights.as_ref().map(|weights| take(weights, rows, None)).transpose()?;
        Ok(Self {
            weights: weights.map(|weights| weights.as_primitive().clone()),
            ..Self::from_columns(take_arrays(self.rows.columns(), rows, None)?, rows.len())?
        })
    }

    /// A range of the rows.
    pub fn slice(&self, offset: usize, length: usize) -> Self {
        Self {
            rows: self.rows.slice(offset, length),
            weights: self.weights.as_ref().map(|weights| weights.slice(offset, length)),
        }
    }

    /// The rows in order, in chunks that are bounded in rows and in bytes.
    pub fn chunks(&self) -> impl Iterator<Item = Self> {
        chunk_ranges(self.len(), |rows| self.range_bytes(rows))
            .map(|rows| self.slice(rows.start, rows.len()))
    }

    /// The same rows in order, with small parts joined as far as the bounds of a chunk allow.
    pub fn coalesce(parts: Vec<Self>) -> Result<Vec<Self>> {
        if parts.len() < 2 {
            return Ok(parts);
        }
        let (mut chunks, mut pending, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        for part in parts {
            let own = part.bytes();
            if rows + part.len() > CHUNK_ROWS || bytes + own > MAX_CHUNK_BYTES {
                chunks.extend(Self::concat(&std::mem::take(&mut pending))?);
                (rows, bytes) = (0, 0);
            }
            (rows, bytes) = (rows + part.len(), bytes + own);
            pending.push(part);
        }
        chunks.extend(Self::concat(&pending)?);
        Ok(chunks)
    }

    /// All of `parts` in order, or none if there are no parts.
    pub fn concat(parts: &[Self]) -> Result<Option<Self>> {
        let [first, rest @ ..] = parts else { return Ok(None) };
        if rest.is_empty() {
            return Ok(Some(first.clone()));
        }
        let columns = (0..first.rows.num_columns()).map(|column| {
            let arrays: Vec<&dyn Array> =
                parts.iter().map(|part| part.rows.column(column).as_ref()).collect();
            concat(&arrays)
        });
        let rows = parts.iter().map(Self::len).sum();
        let mut all = Self::from_columns(columns.collect::<Result<_, _>>()?, rows)?;
        if parts.iter().any(|part| part.weights.is_some()) {
            let weights = parts.iter().flat_map(|part| part.all_weights().values().to_vec());
            all.weights = Some(Int32Array::from_iter_values(weights));
        }
        Ok(Some(all))
    }
}

/// Whether one call of an operator has emitted enough, and should return [`crate::Flow::More`].
pub(crate) fn is_output_full(out: &[Changes]) -> bool {
    out.iter().map(Changes::len).sum::<usize>() >= OUTPUT_ROWS_PER_CALL
        || out.iter().map(Changes::bytes).sum::<usize>() >= OUTPUT_BYTES_PER_CALL
}

/// How many of `rows` rows make the next chunk, given the `bytes` of any number of the first ones.
/// That is at least one, if there are any. For ordinary rows it asks once.
pub(crate) fn chunk_len(rows: usize, bytes: &dyn Fn(usize) -> usize) -> usize {
    let most = rows.min(CHUNK_ROWS);
    if most <= 1 || bytes(most) <= MAX_CHUNK_BYTES {
        return most;
    }
    let mut len = 1;
    while 2 * len < most && bytes(2 * len) <= 2 * CHUNK_BYTES {
        len *= 2;
    }
    len
}

/// Cuts `rows` rows into chunks, given the `bytes` of any range of them.
///
/// To gather by id, those are the `gathered_bytes` of a `RowStore`, `KeyTable` or `KeyMap`.
pub(crate) fn chunk_ranges(
    rows: usize,
    bytes: impl Fn(Range<usize>) -> usize,
) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        end += chunk_len(rows - start, &|len| bytes(start..start + len));
        (start < end).then_some(start..end)
    })
}

/// Calls `each` with the items in order, a chunk at a time, given the `bytes` of any range of them.
pub(crate) fn in_chunks<T>(
    mut items: impl Iterator<Item = T>,
    bytes: impl Fn(&[T]) -> usize,
    mut each: impl FnMut(&[T]) -> Result<()>,
) -> Result<()> {
    loop {
        let some: Vec<_> = items.by_ref().take(CHUNK_ROWS).collect();
        if some.is_empty() {
            return Ok(());
        }
        chunk_ranges(some.len(), |range| bytes(&some[range]))
            .try_for_each(|range| each(&some[range]))?;
    }
}
