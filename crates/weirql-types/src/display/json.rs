//! Values as Spark's `to_json` writes them, but with nulls and microseconds kept.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, TimeUnit, TimestampMicrosecondType};

use super::text::{each, text};
use super::{Cells, number, or_null, runs, separated, time};
use crate::{Result, Zone};

/// A writer that appends a row of `array`, null or not, as JSON.
pub fn json<'a>(array: &'a dyn Array, zone: Zone) -> Result<Cells<'a>> {
    let cells: Cells<'a> = match array.data_type() {
        DataType::Float32 => each::<Float32Type>(array, |value, out| {
            quoted_if(!value.is_finite(), out, |out| number::float(value, out));
        }),
        DataType::Float64 => each::<Float64Type>(array, |value, out| {
            quoted_if(!value.is_finite(), out, |out| number::double(value, out));
        }),
        DataType::Timestamp(TimeUnit::Microsecond, label) => {
            let zone = label.as_ref().map(|_| zone);
            each::<TimestampMicrosecondType>(array, move |micros, out| {
                quoted_if(true, out, |out| time::iso(micros, zone, out));
            })
        }
        DataType::Date32 | DataType::Duration(_) | DataType::Interval(_) => {
            let plain = text(array, zone)?;
            Box::new(move |row, out| quoted_if(true, out, |out| plain(row, out)))
        }
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            Box::new(|row, out| json_string(values.value(row), out))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            Box::new(|row, out| quoted_if(true, out, |out| base64(values.value(row), out)))
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            runs(list.value_offsets(), *b"[]", ",", json(list.values(), zone)?)
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (keys, values) = (text(map.keys(), zone)?, json(map.values(), zone)?);
            let entries = Box::new(move |entry, out: &mut Vec<u8>| {
                let start = out.len();
                out.push(b'"');
                keys(entry, out);
                if out[start + 1..].iter().any(needs_escape) {
                    escape(&out.split_off(start + 1), out);
                }
                out.extend_from_slice(b"\":");
                values(entry, out);
            });
            runs(map.value_offsets(), *b"{}", ",", entries)
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns()).map(|(field, column)| {
                let mut key = Vec::new();
                json_string(field.name(), &mut key);
                key.push(b':');
                Ok((key, json(column, zone)?))
            });
            let members = members.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                out.push(b'{');
                separated(&members, ",", out, |(key, value), out| {
                    out.extend_from_slice(key);
                    value(row, out);
                });
                out.push(b'}');
            })
        }
        _ => text(array, zone)?,
    };
    Ok(or_null(array, cells))
}

/// Appends `value` as a JSON string, with its quotes.
pub fn json_string(value: &str, out: &mut Vec<u8>) {
    quoted_if(true, out, |out| escape(value.as_bytes(), out));
}

fn quoted_if(quoted: bool, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend(quoted.then_some(b'"'));
    write(out);
    out.extend(quoted.then_some(b'"'));
}

fn needs_escape(byte: &u8) -> bool {
    matches!(byte, 0..0x20 | b'"' | b'\\')
}

fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(needs_escape) {
        out.extend_from_slice(&text[..at]);
        out.push(b'\\');
        match text[at] {
            0x08 => out.push(b'b'),
            0x0c => out.push(b'f'),
            b'\n' => out.push(b'n'),
            b'\r' => out.push(b'r'),
            b'\t' => out.push(b't'),
            byte @ (b'"' | b'\\') => out.push(byte),
            byte => {
                let low = b"0123456789ABCDEF"[usize::from(byte & 15)];
                out.extend_from_slice(&[b'u', b'0', b'0', b'0' + (byte >> 4), low]);
            }
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for chunk in bytes.chunks(3) {
        let bits = (0..3).fold(0, |bits, at| bits << 8 | usize::from(*chunk.get(at).unwrap_or(&0)));
        out.extend(
            (0..4).map(
                |at| {
                    if at <= chunk.len() { LETTERS[bits >> (18 - 6 * at) & 63] } else { b'=' }
                },
            ),
        );
    }
}
