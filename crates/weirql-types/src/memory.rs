//! The sizes by which work is cut, so that it stays within the memory limit.

use arrow::array::Array;

/// The decoded bytes that a chunk of rows aims at. Only a single row may be much larger.
pub const CHUNK_BYTES: usize = 1 << 20;

/// Roughly the memory that a column's values take, less the rest of any buffers that it shares.
pub fn column_bytes(column: &dyn Array) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or(column.get_buffer_memory_size())
}
