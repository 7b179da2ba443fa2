//! The one format in which rows move between operators.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch};
use arrow::array::{RecordBatchOptions, UInt32Array};
use arrow::compute::{FilterBuilder, concat, take, take_arrays};
use arrow::datatypes::{Field, Schema};
use weirql_types::{Blob, Result, SpillFile, column_bytes};

/// The number of rows that operators aim to emit at a time.
pub(crate) const CHUNK_ROWS: usize = 8192;

/// An operator returns [`crate::Flow::More`] once one call has emitted this many rows.
pub(crate) const OUTPUT_ROWS_PER_CALL: usize = 4 * CHUNK_ROWS;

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

    /// Roughly the memory that the rows take, less the rest of any buffers that they share.
    pub fn bytes(&self) -> usize {
        self.rows.columns().iter().map(|column| column_bytes(column)).sum()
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

    /// A run of the rows.
    pub fn slice(&self, offset: usize, length: usize) -> Self {
        Self {
            rows: self.rows.slice(offset, length),
            weights: self.weights.as_ref().map(|weights| weights.slice(offset, length)),
        }
    }

    /// The rows in order, a chunk at a time.
    pub fn chunks(&self) -> impl Iterator<Item = Self> {
        let chunk = |start: usize| self.slice(start, CHUNK_ROWS.min(self.len() - start));
        (0..self.len()).step_by(CHUNK_ROWS).map(chunk)
    }

    /// The same rows in order, with small parts joined.
    pub fn coalesce(parts: Vec<Self>) -> Result<Vec<Self>> {
        let (mut chunks, mut start, mut rows) = (Vec::new(), 0, 0);
        for (index, part) in parts.iter().enumerate() {
            rows += part.len();
            if parts.get(index + 1).is_none_or(|next| rows + next.len() > CHUNK_ROWS) {
                chunks.extend(Self::concat(&parts[start..=index])?);
                (start, rows) = (index + 1, 0);
            }
        }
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

/// Calls `each` with the items in order, a chunk at a time.
pub(crate) fn in_chunks<T>(
    mut items: impl Iterator<Item = T>,
    mut each: impl FnMut(&[T]) -> Result<()>,
) -> Result<()> {
    loop {
        match items.by_ref().take(CHUNK_ROWS).collect::<Vec<_>>().as_slice() {
            [] => return Ok(()),
            chunk => each(chunk)?,
        }
    }
}
