//! Rows as JSON objects.

use arrow::array::{Array, RecordBatch, StructArray};
use weirql_types::{Result, Zone, display};

/// Appends each row as a JSON object, with nulls written out, and `terminator` after it.
pub fn json_objects(
    rows: &RecordBatch,
    zone: Zone,
    terminator: u8,
    out: &mut Vec<u8>,
) -> Result<()> {
    let rows = StructArray::from(rows.clone());
    let object = display::json(&rows, zone)?;
    for row in 0..rows.len() {
        object(row, out);
        out.push(terminator);
    }
    Ok(())
}
