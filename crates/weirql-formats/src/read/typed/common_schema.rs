//! The columns that hold the values of several files.

use arrow::datatypes::{DataType, Field, Fields};

use super::common_type::{common_type, match_fields};
use super::sql_type;
use crate::read::schema::name_index::NameIndex;

/// A column of one file.
pub(crate) struct StoredColumn {
    pub(crate) field: Field,
    /// Whether it is known to have a whole number that a `DOUBLE` would round.
    pub(crate) has_long_numbers: bool,
}

/// The columns of the files that have been added.
#[derive(Default)]
pub(crate) struct CommonSchema {
    columns: Vec<CommonColumn>,
    names: NameIndex,
}

struct CommonColumn {
    name: String,
    /// Each type that it has in some file.
    types: Vec<DataType>,
    has_long_numbers: bool,
}

impl CommonSchema {
    pub(crate) fn add(&mut self, file: Vec<StoredColumn>) {
        let fields: Fields = file.iter().map(|column| column.field.clone()).collect();
        let places = match_fields(&self.names, &|at| self.columns[at].name.as_str(), &fields);
        for (StoredColumn { field, has_long_numbers }, place) in file.into_iter().zip(places) {
            let data_type = sql_type(field.data_type());
            let place = place.unwrap_or_else(|| {
                let name = field.name().clone();
                self.names.add(&name, self.columns.len());
                self.columns.push(CommonColumn {
                    name,
                    types: Vec::new(),
                    has_long_numbers: false,
                });
                self.columns.len() - 1
            });
            let column = &mut self.columns[place];
            column.has_long_numbers |= has_long_numbers;
            if !column.types.contains(&data_type) {
                column.types.push(data_type);
            }
        }
    }

    /// Of two types that have no common one the first is taken, and the other fails when it is read.
    pub(crate) fn into_fields(self) -> Vec<Field> {
        let field = |CommonColumn { name, types, has_long_numbers }| {
            let widen = |all, next| common_type(&all, &next, has_long_numbers).unwrap_or(all);
            Field::new(name, types.into_iter().fold(DataType::Null, widen), true)
        };
        self.columns.into_iter().map(field).collect()
    }
}
