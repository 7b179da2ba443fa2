//! The one Arrow type that stands for each of Spark's types.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};

/// `TIMESTAMP`: an instant. It is labelled UTC whatever the SQL time zone.
pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// `TIMESTAMP_NTZ`: a reading of a wall clock.
pub fn timestamp_ntz_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, None)
}

/// `ARRAY<item>`.
pub fn array_type(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("item", item, true)))
}

/// `MAP<key, value>`.
pub fn map_type(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
}

/// `STRUCT<name: type, ...>`.
pub fn struct_type<S: Into<String>>(fields: impl IntoIterator<Item = (S, DataType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, t)| Field::new(name, t, true)).collect())
}

/// Spark's short name of a type, such as `bigint` or `struct<start:timestamp,end:timestamp>`.
pub fn type_name(t: &DataType) -> String {
    let name = match t {
        DataType::Null => "void",
        DataType::Boolean => "boolean",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "string",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "binary",
        DataType::Date32 => "date",
        DataType::Timestamp(_, Some(_)) => "timestamp",
        DataType::Timestamp(_, None) => "timestamp_ntz",
        DataType::Duration(_) => "interval day to second",
        DataType::Interval(IntervalUnit::YearMonth) => "interval year to month",
        DataType::Interval(_) => "interval",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::Dictionary(_, values) => return type_name(values),
        DataType::List(item) => return format!("array<{}>", type_name(item.data_type())),
        DataType::Struct(fields) => {
            let fields =
                fields.iter().map(|f| format!("{}:{}", f.name(), type_name(f.data_type())));
            return format!("struct<{}>", fields.collect::<Vec<_>>().join(","));
        }
        DataType::Map(entries, _) if let DataType::Struct(entry) = entries.data_type() => {
            let parts = entry.iter().map(|part| type_name(part.data_type()));
            return format!("map<{}>", parts.collect::<Vec<_>>().join(","));
        }
        other => return other.to_string().to_lowercase(),
    };
    name.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_nest() {
        let t = struct_type([
            ("at", timestamp_type()),
            ("m", map_type(DataType::Utf8, array_type(DataType::Decimal128(5, 2)))),
        ]);
        assert_eq!(type_name(&t), "struct<at:timestamp,m:map<string,array<decimal(5,2)>>>");
    }
}
