//! Cuts rows into slices that make a bounded amount of text.

use arrow::array::RecordBatch;
use weirql_types::{CHUNK_BYTES, range_bytes, rows_that_fit};

const MAX_ROWS: usize = 4096;

/// The rows in order, in slices that are not empty. Only a slice of one row may be large.
pub fn text_slices(rows: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    // JSON repeats the names in every row.
    let names: usize = rows.schema_ref().fields().iter().map(|field| field.name().len()).sum();
    let mut start = 0;
    std::iter::from_fn(move || {
        let bytes = |len: usize| {
            let values = rows.columns().iter().map(|it| range_bytes(it, start..start + len));
            values.sum::<usize>() + len * names
        };
        let len = rows_that_fit(MAX_ROWS.min(rows.num_rows() - start), CHUNK_BYTES, bytes);
        start += len;
        (len > 0).then(|| rows.slice(start - len, len))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn a_large_value_gets_a_slice_of_its_own() {
        let text = |row| "x".repeat(if row == 5000 { 2 * CHUNK_BYTES } else { 1 });
        let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..9000).map(text)));
        let rows = RecordBatch::try_from_iter([("text", texts)]).unwrap();
        let lengths: Vec<_> = text_slices(&rows).map(|slice| slice.num_rows()).collect();
        assert_eq!(lengths, [4096, 512, 256, 128, 7, 1, 1, 3999]);
        assert_eq!(text_slices(&rows.slice(0, 0)).count(), 0);
    }
}
