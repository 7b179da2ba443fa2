//! Rows as the bodies of requests. A value is only ever data in a body.

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Schema};
use weirql_types::{Error, Result, Zone, display};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyFormat {
    JsonObject,
    JsonArray,
    Text,
}

impl BodyFormat {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; charset=utf-8",
            _ => "application/json",
        }
    }

    /// Refuses columns of which no body can be made.
    pub(super) fn check(self, schema: &Schema) -> Result<()> {
        match &schema.fields()[..] {
            _ if self != Self::Text => Ok(()),
            [only] if *only.data_type() == DataType::Utf8 => Ok(()),
            _ => Err(Error::query("with format 'text', the http sink takes one STRING column")
                .with_help("make it with concat(), or use format 'json'")),
        }
    }

    /// Gives the text of each row to `take`, in order.
    pub(super) fn for_each(
        self,
        rows: &RecordBatch,
        zone: Zone,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if self == Self::Text {
            let null = || {
                Error::data("a row for the http sink is null").with_help(
                    "give such rows a text with coalesce(), or leave them out with WHERE",
                )
            };
            let mut texts = rows.column(0).as_string::<i32>().iter();
            return texts.try_for_each(|text| take(text.ok_or_else(null)?.as_bytes()));
        }
        let (rows, mut text) = (StructArray::from(rows.clone()), Vec::new());
        let object = display::json(&rows, zone)?;
        (0..rows.len()).try_for_each(|row| {
            text.clear();
            object(row, &mut text);
            take(&text)
        })
    }
}

/// The body of the next request.
#[derive(Default)]
pub(super) struct Body {
    bytes: Vec<u8>,
    pub(super) rows: usize,
}

impl Body {
    pub(super) fn push(&mut self, format: BodyFormat, row: &[u8]) {
        if format == BodyFormat::JsonArray {
            self.bytes.push(if self.rows == 0 { b'[' } else { b',' });
        }
        self.bytes.extend_from_slice(row);
        self.rows += 1;
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn finish(mut self, format: BodyFormat) -> Vec<u8> {
        self.bytes.extend((format == BodyFormat::JsonArray).then_some(b']'));
        self.bytes
    }
}
