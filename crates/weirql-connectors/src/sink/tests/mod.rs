mod background;
mod console;
mod files;
mod resume;

use arrow::array::{ArrayRef, Int64Array, StringArray};

use super::*;

/// Rows of `k STRING, n BIGINT`.
fn rows(rows: &[(Option<&str>, i64)]) -> RecordBatch {
    let keys: ArrayRef = Arc::new(rows.iter().map(|row| row.0).collect::<StringArray>());
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)));
    RecordBatch::try_from_iter_with_nullable([("k", keys, true), ("n", numbers, true)]).unwrap()
}

fn schema() -> SchemaRef {
    rows(&[]).schema()
}

/// Begins a micro-batch, and writes its rows one by one and then none.
fn fill(sink: &mut dyn Sink, id: u64, each: &[(Option<&str>, i64)]) {
    sink.begin(&BatchInfo { id, watermark: (id > 0).then_some(1000) }).unwrap();
    each.chunks(1).chain([&[][..]]).for_each(|row| sink.write(&rows(row)).unwrap());
}

fn commit(sink: &mut dyn Sink, id: u64, each: &[(Option<&str>, i64)]) {
    fill(sink, id, each);
    sink.commit().unwrap();
}
