//! What the formats with types of their own share: bringing stored columns to the declared ones.

mod common_schema;
mod common_type;
mod convert;
mod inferred_type;
mod mapping;
mod nested_fields;
mod slices;
mod sql_type;
mod unions;

pub(crate) use self::common_schema::{CommonSchema, StoredColumn};
pub(crate) use self::convert::Converter;
pub(crate) use self::mapping::ColumnMapping;
pub(crate) use self::slices::{Slices, unpacked_bytes};
pub(crate) use self::sql_type::sql_type;
