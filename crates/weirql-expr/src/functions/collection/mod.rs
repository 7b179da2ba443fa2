//! Functions of arrays, maps and structs.

pub(super) mod build;
pub(super) mod map;
pub(super) mod reshape;
pub(super) mod search;
mod sequence;

use arrow::datatypes::DataType;
use weirql_types::{Error, Result, array_type};

use super::call::Call;
use crate::coerce::tightest_type;
use crate::compare::check_ordered;
use crate::types::sql_name;

impl Call {
    /// The type of the elements of the first argument, which is an array.
    fn item_type(&self) -> DataType {
        match self.args[0].data_type() {
            DataType::List(item) => item.data_type().clone(),
            _ => DataType::Null,
        }
    }

    /// The common type of a collection's `items` and the second argument. A string is not
    /// converted.
    fn type_with_second(&self, items: &DataType) -> Result<DataType> {
        let value = self.args[1].data_type();
        let is_text = |data_type: &DataType| *data_type == DataType::Utf8;
        let alike = is_text(items) == is_text(value) || items.is_null() || value.is_null();
        tightest_type(items, value).filter(|_| alike).ok_or_else(|| {
            let (items, value) = (sql_name(items), sql_name(value));
            Error::query(format!("{} cannot match {value} with elements of {items}", self.name))
                .with_help("CAST one of them to the other's type")
        })
    }

    /// Coerces an array's elements and the second argument to one type.
    fn match_element(&mut self) -> Result<&mut Self> {
        let item = self.type_with_second(&self.item_type())?;
        self.cast_explicitly(0, &array_type(item.clone()))?.cast_explicitly(1, &item)
    }

    /// Refuses an array whose elements cannot be compared.
    fn ordered(&mut self) -> Result<&mut Self> {
        check_ordered(self.args[0].data_type())?;
        Ok(self)
    }
}

fn indices(range: impl Iterator<Item = usize>) -> impl Iterator<Item = u32> {
    range.map(|index| index as u32)
}
