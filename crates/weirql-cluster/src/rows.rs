//! Rows inside a message.

use std::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use weirql_operators::Changes;
use weirql_types::{decode_rows, encode_rows};

/// Changes, which travel as Arrow IPC.
#[derive(Clone)]
pub(crate) struct Rows(pub(crate) Changes);

impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.0.bytes() + 1024);
        encode_rows(&self.0.rows, self.0.weights.as_ref(), &mut bytes)
            .map_err(ser::Error::custom)?;
        to.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Rows {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Ipc;

        impl Visitor<'_> for Ipc {
            type Value = Rows;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("rows")
            }

            fn visit_byte_buf<E: de::Error>(self, bytes: Vec<u8>) -> Result<Rows, E> {
                let (rows, weights) = decode_rows(bytes).map_err(E::custom)?;
                Ok(Rows(Changes { rows, weights }))
            }
        }

        from.deserialize_byte_buf(Ipc)
    }
}
