//! Rows and their weights as bytes.

use std::sync::Arc;

use arrow::array::{AsArray, Int32Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use crate::{Error, Result};

/// The key in a field's metadata that marks it as the weights. They are the last column.
const WEIGHTS: &str = "weirql.weights";

/// Adds the rows to `out` as an Arrow IPC stream of one batch.
pub fn encode_rows(
    rows: &RecordBatch,
    weights: Option<&Int32Array>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut fields = rows.schema_ref().fields().to_vec();
    let mut columns = rows.columns().to_vec();
    if let Some(weights) = weights {
        let metadata = [(WEIGHTS.to_owned(), String::new())];
        fields.push(Field::new("", DataType::Int32, false).with_metadata(metadata.into()).into());
        columns.push(Arc::new(weights.clone()));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    let batch =
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
    let mut writer = StreamWriter::try_new(out, batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.finish()?)
}

/// Reads what [`encode_rows`] wrote. The columns point into `bytes`.
pub fn decode_rows(bytes: Vec<u8>) -> Result<(RecordBatch, Option<Int32Array>)> {
    let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
    let mut rows = batch.ok_or_else(|| Error::internal("stored rows are cut short"))?;
    let last = rows.schema_ref().fields().last();
    if !last.is_some_and(|field| field.metadata().contains_key(WEIGHTS)) {
        return Ok((rows, None));
    }
    let weights = rows.remove_column(rows.num_columns() - 1);
    Ok((rows, weights.as_primitive_opt::<Int32Type>().cloned()))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn rows_come_back_with_or_without_columns_and_weights() {
        let text: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), None, Some("c")]));
        let full = RecordBatch::try_from_iter([("k", text)]).unwrap().slice(1, 2);
        for rows in [full.project(&[]).unwrap(), full.slice(0, 0), full] {
            for weights in [None, Some(Int32Array::from(vec![-1; rows.num_rows()]))] {
                let mut bytes = Vec::new();
                encode_rows(&rows, weights.as_ref(), &mut bytes).unwrap();
                assert_eq!(decode_rows(bytes).unwrap(), (rows.clone(), weights));
            }
        }
    }
}
