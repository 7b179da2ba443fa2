//! The sizes by which work is cut, so that it stays within the memory limit.

use std::convert::Infallible;
use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{ArrowNativeType, DataType, Int32Type};

/// The decoded bytes that a chunk of rows aims at. Only a single row may be much larger.
pub const CHUNK_BYTES: usize = 1 << 20;

/// A chunk is left whole up to this many decoded bytes, so that ordinary rows are cut by count alone.
pub const MAX_CHUNK_BYTES: usize = 4 * CHUNK_BYTES;

/// Halves `rows` until their `bytes` are at most `max_bytes`, or one row is left.
pub fn rows_that_fit(rows: usize, max_bytes: usize, bytes: impl Fn(usize) -> usize) -> usize {
    let Ok(rows) = try_rows_that_fit::<Infallible>(rows, max_bytes, |rows| Ok(bytes(rows)));
    rows
}

/// As [`rows_that_fit`], where measuring can fail.
pub fn try_rows_that_fit<E>(
    mut rows: usize,
    max_bytes: usize,
    bytes: impl Fn(usize) -> Result<usize, E>,
) -> Result<usize, E> {
    while rows > 1 && bytes(rows)? > max_bytes {
        rows /= 2;
    }
    Ok(rows)
}

/// The decoded bytes of a column's values and offsets, less the rest of any buffers that it shares.
///
/// A dictionary counts as what it unpacks to, which takes a look at each key. No other type takes
/// time for each row.
pub fn column_bytes(column: &dyn Array) -> usize {
    range_bytes(column, 0..column.len())
}

/// As [`column_bytes`], but a column that is a dictionary counts as its keys and its values.
pub fn packed_bytes(column: &dyn Array) -> usize {
    match column.as_any_dictionary_opt() {
        Some(packed) => column_bytes(packed.keys()) + column_bytes(packed.values()),
        None => column_bytes(column),
    }
}

/// The [`column_bytes`] of a range of rows.
pub fn range_bytes(column: &dyn Array, rows: Range<usize>) -> usize {
    let count = rows.len();
    if let Some(width) = fixed_width(column.data_type()) {
        return count * width;
    }
    match column.data_type() {
        DataType::Utf8 => 4 * count + span(column.as_string::<i32>().offsets(), rows).len(),
        DataType::Binary => 4 * count + span(column.as_binary::<i32>().offsets(), rows).len(),
        DataType::LargeUtf8 => 8 * count + span(column.as_string::<i64>().offsets(), rows).len(),
        DataType::LargeBinary => 8 * count + span(column.as_binary::<i64>().offsets(), rows).len(),
        DataType::Utf8View => view_bytes(&column.as_string_view().views()[rows]),
        DataType::BinaryView => view_bytes(&column.as_binary_view().views()[rows]),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            4 * count + range_bytes(lists.values(), span(lists.offsets(), rows))
        }
        DataType::LargeList(_) => {
            let lists = column.as_list::<i64>();
            8 * count + range_bytes(lists.values(), span(lists.offsets(), rows))
        }
        DataType::Map(..) => {
            let maps = column.as_map();
            4 * count + range_bytes(maps.entries(), span(maps.offsets(), rows))
        }
        DataType::Struct(_) => {
            column.as_struct().columns().iter().map(|field| range_bytes(field, rows.clone())).sum()
        }
        DataType::Dictionary(key, _) if **key == DataType::Int32 => {
            let packed = column.as_dictionary::<Int32Type>();
            let keys = packed.keys().values()[rows.clone()].iter().map(|key| *key as usize);
            let Some(nulls) = packed.keys().nulls() else { return sum_rows(packed.values(), keys) };
            let key = |(key, row)| if nulls.is_valid(row) { key } else { usize::MAX };
            sum_rows(packed.values(), keys.zip(rows).map(key))
        }
        DataType::Dictionary(..) if count > 0 => {
            let slice = column.slice(rows.start, count);
            let packed = slice.as_any_dictionary();
            match packed.values().is_empty() {
                true => 4 * count,
                false => sum_rows(packed.values(), packed.normalized_keys().into_iter()),
            }
        }
        // A slice of these keeps all its children, so each row counts as an equal part.
        DataType::Union(..) | DataType::ListView(_) | DataType::LargeListView(_) => {
            column.get_buffer_memory_size().div_ceil(column.len().max(1)) * count
        }
        DataType::RunEndEncoded(..) => {
            let values = arrow::array::make_array(column.to_data().child_data()[1].clone());
            column_bytes(&values).div_ceil(values.len().max(1)) * count
        }
        _ => {
            let slice = column.slice(rows.start, count);
            slice.to_data().get_slice_memory_size().unwrap_or(slice.get_buffer_memory_size())
        }
    }
}

/// The [`column_bytes`] of what `take` would make of these rows. One past the end counts as a null.
pub fn taken_bytes(column: &dyn Array, rows: &[u32]) -> usize {
    sum_rows(column, rows.iter().map(|row| *row as usize))
}

fn sum_rows(column: &dyn Array, rows: impl ExactSizeIterator<Item = usize>) -> usize {
    let offsets = match column.data_type() {
        DataType::Utf8 => column.as_string::<i32>().value_offsets(),
        DataType::Binary => column.as_binary::<i32>().value_offsets(),
        other => {
            let bytes =
                |row| if row < column.len() { range_bytes(column, row..row + 1) } else { 4 };
            let count = rows.len();
            return fixed_width(other).map_or_else(|| rows.map(bytes).sum(), |width| count * width);
        }
    };
    let ends = &offsets[1..];
    rows.map(|row| 4 + ends.get(row).map_or(0, |end| (end - offsets[row]) as usize)).sum()
}

/// A boolean or a null counts as a byte, so that no row is free.
fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Null | DataType::Boolean => Some(1),
        other => other.primitive_width(),
    }
}

/// The items or bytes that these rows have.
fn span<O: ArrowNativeType>(offsets: &[O], rows: Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

fn view_bytes(views: &[u128]) -> usize {
    views.iter().map(|view| size_of::<u128>() + *view as u32 as usize).sum()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        ArrayRef, DictionaryArray, Int32Array, ListArray, StringArray, StructArray,
    };
    use arrow::buffer::OffsetBuffer;
    use arrow::datatypes::Field;

    use super::*;

    fn texts() -> ArrayRef {
        Arc::new(StringArray::from_iter_values([1, 10, 100, 1000].map(|n| "x".repeat(n))))
    }

    #[test]
    fn a_slice_of_nested_values_counts_only_its_own() {
        let item = Arc::new(Field::new("item", DataType::Utf8, true));
        let lists: ArrayRef =
            Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([1, 2, 1]), texts(), None));
        let structs = StructArray::try_from(vec![("lists", lists)]).unwrap();
        assert_eq!(column_bytes(&structs.slice(1, 1)), 4 + 14 + 104);
        assert_eq!(taken_bytes(&structs, &[0, 0, u32::MAX]), 2 * (4 + 5) + 4);
    }

    #[test]
    fn a_dictionary_counts_as_unpacked_or_as_packed() {
        let packed = DictionaryArray::new(Int32Array::from(vec![Some(3), None, Some(3)]), texts());
        assert_eq!(column_bytes(&packed), 2 * 1004 + 4);
        assert_eq!(packed_bytes(&packed), 3 * 4 + 4 * 4 + 1111);
    }
}
