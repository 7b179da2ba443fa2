//! Turns very wide rows into one column while they are sorted. A page takes a few rows of each
//! segment, and every such piece would cost time and memory for each of its columns.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::row::{RowConverter, SortField};
use weirql_types::Result;

use super::slot::SlottedRows;

/// Rows with up to so many columns are left as they are.
const MAX_UNPACKED_COLUMNS: usize = 64;

/// How the rows of a segment are packed.
pub(super) struct Packing(RowConverter);

impl Packing {
    /// For rows like these, if they are wide.
    pub(super) fn of(rows: &SlottedRows) -> Option<Self> {
        let columns =
            Some(rows.rows.rows.columns()).filter(|all| all.len() > MAX_UNPACKED_COLUMNS)?;
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        RowConverter::new(fields.collect()).ok().map(Self)
    }

    pub(super) fn pack(&self, rows: SlottedRows) -> Result<SlottedRows> {
        let packed = self.0.convert_columns(rows.rows.rows.columns())?.try_into_binary()?;
        Ok(SlottedRows { rows: rows.rows.with_columns(vec![Arc::new(packed)])?, ..rows })
    }

    pub(super) fn unpack(&self, rows: SlottedRows) -> Result<SlottedRows> {
        let (packed, parser) = (rows.rows.rows.column(0).as_binary::<i32>(), self.0.parser());
        let columns =
            self.0.convert_rows((0..rows.len()).map(|row| parser.parse(packed.value(row))))?;
        Ok(SlottedRows { rows: rows.rows.with_columns(columns)?, ..rows })
    }
}
