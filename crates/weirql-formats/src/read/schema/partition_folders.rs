//! Columns that are stored in the names of folders, as in `day=2026-03-04/`.

use std::path::Path;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use weirql_types::{Error, Options, Result, Zone, type_name};

use crate::read::decode::column_builder::ColumnBuilder;
use crate::read::decode::excerpt::shorten;
use crate::read::inference::field_profiles::FieldProfiles;
use crate::read::inference::observed_type::ObservedType;
use crate::read::values::rules::ParseRules;

/// The value that stands for null.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// A folder named `key=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    pub(crate) key: String,
    pub(crate) value: Option<String>,
}

impl Folder {
    /// The partition folders on the relative `path` of a file.
    pub fn on_path(path: &Path) -> Vec<Self> {
        let folder = |name: &str| {
            let (key, value) = name.split_once('=').filter(|(key, _)| !key.is_empty())?;
            Some(Self { key: unescape(key), value: (value != NO_VALUE).then(|| unescape(value)) })
        };
        path.parent().into_iter().flatten().filter_map(|name| folder(name.to_str()?)).collect()
    }

    /// The value, as one row of the column `field`.
    pub(crate) fn value_for(&self, field: &Field, zone: Zone) -> Result<ArrayRef> {
        let mut column = ColumnBuilder::new(field.data_type())?;
        match &self.value {
            None => column.push_null(),
            Some(value) if value.is_empty() && *field.data_type() != DataType::Utf8 => {
                column.push_null();
            }
            Some(value) if column.push_text(value.as_bytes(), &rules(zone)) => {}
            Some(value) => {
                let (value, kind) = (shorten(value.as_bytes()), type_name(field.data_type()));
                return Err(Error::data(format!(
                    "its folder gives the column `{}` the value '{value}', which is not a valid {kind}",
                    field.name()
                ))
                .with_help("declare the column as STRING, or leave the folder out with a glob"));
            }
        }
        column.finish()
    }
}

/// The options about values are for what is in the files.
fn rules(zone: Zone) -> ParseRules {
    ParseRules::new(&Options::default(), zone).expect("no option is wrong")
}

/// Undoes `%XX`, unless that gives no text.
fn unescape(name: &str) -> String {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let mut bytes = Vec::new();
    let mut rest = name.as_bytes();
    while let Some(&first) = rest.first() {
        let escaped = match *rest {
            [b'%', high, low, ..] => digit(high).zip(digit(low)),
            _ => None,
        };
        bytes.push(escaped.map_or(first, |(high, low)| high << 4 | low));
        rest = &rest[if escaped.is_some() { 3 } else { 1 }..];
    }
    String::from_utf8(bytes).unwrap_or_else(|_| name.to_owned())
}

pub(crate) fn observe(path: &[Folder], zone: Zone, columns: &mut FieldProfiles) {
    let rules = rules(zone);
    columns.start_object();
    for Folder { key, value } in path {
        let value = value.as_ref().filter(|value| !value.is_empty());
        let observed = value.map(|value| ObservedType::of_text(value.as_bytes(), &rules));
        columns.member(key).widen(observed.unwrap_or_default());
    }
}

/// The one row of `value`, `rows` times.
pub(crate) fn repeat(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from_value(0, rows), None)?)
}
