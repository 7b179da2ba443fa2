//! Columns in a form that serde can send to another process.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use weirql_types::{decode_rows, encode_rows};

/// Writes them as Arrow IPC.
pub fn serialize<S: Serializer>(columns: &Option<SchemaRef>, to: S) -> Result<S::Ok, S::Error> {
    let encode = |columns: &SchemaRef| {
        let mut bytes = Vec::new();
        encode_rows(&RecordBatch::new_empty(columns.clone()), None, &mut bytes).map(|()| bytes)
    };
    columns.as_ref().map(encode).transpose().map_err(ser::Error::custom)?.serialize(to)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SchemaRef>, D::Error> {
    let rows = Option::<Vec<u8>>::deserialize(from)?.map(decode_rows).transpose();
    Ok(rows.map_err(de::Error::custom)?.map(|(rows, _)| rows.schema()))
}
