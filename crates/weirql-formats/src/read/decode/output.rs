//! The size of decoded batches, and where they go.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields};
use weirql_types::{MAX_CHUNK_BYTES, Result};

/// The most rows in a decoded batch. It has fewer if they would pass [`MAX_CHUNK_BYTES`].
pub const BATCH_ROWS: usize = 8192;

/// Where decoded batches go.
pub type Output<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// How many rows make a batch, if each takes `row_bytes`.
pub(crate) fn batch_rows(row_bytes: usize) -> usize {
    (MAX_CHUNK_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS)
}

/// The bytes that a row of these `fields` takes, even if it has only nulls.
pub(crate) fn fixed_bytes(fields: &Fields) -> usize {
    let bytes = |data_type: &DataType| match data_type {
        DataType::Struct(fields) => fixed_bytes(fields),
        other => other.primitive_width().unwrap_or(size_of::<i32>()),
    };
    fields.iter().map(|field| bytes(field.data_type())).sum()
}
