//! Cuts stored rows into batches that stay small once views and dictionaries are unpacked.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::error::ArrowError;
use weirql_types::{MAX_CHUNK_BYTES, range_bytes, rows_that_fit};

/// The rows of a batch, in order.
pub(crate) struct Slices {
    all: RecordBatch,
    max_rows: usize,
    /// The first row of the next slice, and the number of rows that is tried for it.
    start: usize,
    len: usize,
}

impl Slices {
    /// A slice has up to `max_rows`, and passes [`MAX_CHUNK_BYTES`] only if it is one row.
    pub(crate) fn new(all: RecordBatch, max_rows: usize) -> Self {
        Self { all, max_rows, start: 0, len: max_rows }
    }
}

impl Iterator for Slices {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.start;
        let bytes = |len| unpacked_bytes(&self.all, start..start + len);
        let len = rows_that_fit(self.len.min(self.all.num_rows() - start), MAX_CHUNK_BYTES, bytes);
        (self.start, self.len) = (start + len, self.max_rows.min(2 * len));
        (len > 0).then(|| slice(&self.all, start..start + len))
    }
}

/// The bytes that some `rows` take once they are unpacked.
pub(crate) fn unpacked_bytes(all: &RecordBatch, rows: Range<usize>) -> usize {
    all.columns().iter().map(|column| range_bytes(column, rows.clone())).sum()
}

/// A slice of a list keeps all its items, which would be converted each time, so it is copied.
fn slice(all: &RecordBatch, rows: Range<usize>) -> Result<RecordBatch, ArrowError> {
    if rows.len() == all.num_rows() {
        return Ok(all.clone());
    }
    let indices = UInt32Array::from_iter_values(rows.start as u32..rows.end as u32);
    let column = |array: &ArrayRef| match array.data_type().is_nested() {
        true => take(array, &indices, None),
        false => Ok(array.slice(rows.start, rows.len())),
    };
    let columns = all.columns().iter().map(column).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(all.schema(), columns, &options)
}
