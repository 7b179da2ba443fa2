//! Columns and fields that had only nulls when their types were inferred.
//!
//! They are `STRING`, which keeps any later text. A later number is refused, since as text it would
//! sort and compare wrongly. A schema "as found" has `VOID` in their places.

use arrow::datatypes::{DataType, Field};
use weirql_types::{Result, array_type, map_type, struct_type};

use crate::read::decode::column_builder::{ColumnBuilder, Values};
use crate::read::schema::map_entries::entry_fields;

/// The type that is read, for one as it was found.
pub(crate) fn as_text(found: &DataType) -> DataType {
    match found {
        DataType::Null => DataType::Utf8,
        DataType::List(item) => array_type(as_text(item.data_type())),
        DataType::Map(entries, _) => {
            map_type(DataType::Utf8, as_text(entry_fields(entries)[1].data_type()))
        }
        DataType::Struct(fields) => {
            struct_type(fields.iter().map(|field| (field.name(), as_text(field.data_type()))))
        }
        other => other.clone(),
    }
}

/// The fields that are read, for some as they were found.
pub(crate) fn fields_as_text(found: &[Field]) -> Vec<Field> {
    found.iter().map(|field| Field::new(field.name(), as_text(field.data_type()), true)).collect()
}

/// The column that a decoder fills for `field`, whose type was `found` so.
pub(crate) fn column(field: &Field, found: Option<&DataType>) -> Result<ColumnBuilder> {
    let mut column = ColumnBuilder::new(field.data_type())?;
    if let Some(found) = found {
        refuse_numbers(&mut column, found);
    }
    Ok(column)
}

fn refuse_numbers(column: &mut ColumnBuilder, found: &DataType) {
    match (&mut column.values, found) {
        (_, DataType::Null) => column.refuses_numbers = true,
        (Values::List(_, items), DataType::List(item)) => refuse_numbers(items, item.data_type()),
        (Values::Map(_, pair), DataType::Map(entries, _)) => {
            refuse_numbers(&mut pair[1], entry_fields(entries)[1].data_type())
        }
        (Values::Struct(columns, ..), DataType::Struct(fields)) => {
            let pairs = columns.iter_mut().zip(fields);
            pairs.for_each(|(column, field)| refuse_numbers(column, field.data_type()));
        }
        _ => {}
    }
}
