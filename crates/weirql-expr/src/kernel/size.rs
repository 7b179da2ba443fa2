//! Measures values before they are copied.

use std::ops::Range;

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::datatypes::DataType::{self, *};

/// The bytes of an offset, and of an index with which an element is copied.
pub(crate) const INDEX_BYTES: usize = 4;

/// Whether values of the type can be of any size.
pub(crate) fn is_variable_width(data_type: &DataType) -> bool {
    matches!(data_type, Utf8 | Binary) || data_type.is_nested()
}

/// The bytes of all values, without the rest of any buffer that the array is a slice of.
pub(crate) fn bytes_of(array: &dyn Array) -> usize {
    bytes_in(array, 0..array.len())
}

/// The bytes of the values in `range`.
pub(crate) fn bytes_in(array: &dyn Array, range: Range<usize>) -> usize {
    let inner = |offsets: &[i32]| offsets[range.start] as usize..offsets[range.end] as usize;
    let contents = match array.data_type() {
        Utf8 => inner(array.as_string::<i32>().value_offsets()).len(),
        Binary => inner(array.as_binary::<i32>().value_offsets()).len(),
        List(_) => {
            let lists = array.as_list::<i32>();
            bytes_in(lists.values(), inner(lists.value_offsets()))
        }
        Map(..) => bytes_in(array.as_map().entries(), inner(array.as_map().value_offsets())),
        Struct(_) => {
            let fields = array.as_struct().columns().iter();
            return fields.map(|field| bytes_in(field, range.clone())).sum();
        }
        other => return range.len() * other.primitive_width().unwrap_or(1),
    };
    contents + range.len() * INDEX_BYTES
}

/// The bytes that `take(values, indices)` would have.
pub(crate) fn bytes_at(values: &dyn Array, indices: &UInt32Array) -> usize {
    if !is_variable_width(values.data_type()) {
        return indices.len() * values.data_type().primitive_width().unwrap_or(1);
    }
    if let Some(strings) = values.as_string_opt::<i32>().filter(|_| indices.null_count() == 0) {
        let length = |at: &u32| strings.value_length(*at as usize) as usize + INDEX_BYTES;
        return indices.values().iter().map(length).sum();
    }
    // Neighbours are measured together.
    let (mut bytes, mut run) = (0, 0..0);
    for at in indices.iter().flatten().map(|at| at as usize) {
        if at != run.end {
            bytes += bytes_in(values, std::mem::replace(&mut run, at..at));
        }
        run.end += 1;
    }
    bytes + bytes_in(values, run)
}
