//! A file's columns, as inference needs them.

use std::collections::HashSet;

use arrow::datatypes::{Field, FieldRef};
use parquet::file::statistics::Statistics;
use weirql_types::{Result, Zone};

use super::corrections::Corrections;
use super::footer::Footer;
use super::magic::check_ends;
use crate::read::OpenFile;
use crate::read::typed::StoredColumn;

/// A `DOUBLE` tells apart all whole numbers up to this one.
const DOUBLE_WHOLE: u64 = 1 << 53;

pub(crate) fn columns(file: &OpenFile) -> Result<Vec<StoredColumn>> {
    check_ends(file)?.map_or(Ok(()), Err)?;
    let footer = Footer::load(file)?;
    let (corrections, long_numbers) = (Corrections::of(&footer, Zone::UTC), long_numbers(&footer));
    let column = |(root, field): (usize, &FieldRef)| {
        let field = Field::new(field.name(), corrections.data_type(root, field.data_type())?, true);
        Ok(StoredColumn { field, has_long_numbers: long_numbers.contains(&root) })
    };
    footer.metadata.schema().fields().iter().enumerate().map(column).collect()
}

/// The columns whose statistics show a whole number that a `DOUBLE` would round.
fn long_numbers(footer: &Footer) -> HashSet<usize> {
    let (columns, groups) =
        (footer.metadata.parquet_schema(), footer.metadata.metadata().row_groups());
    let is_long = |leaf: &usize| {
        groups.iter().any(|group| {
            let Some(Statistics::Int64(range)) = group.column(*leaf).statistics() else {
                return false;
            };
            range
                .min_opt()
                .into_iter()
                .chain(range.max_opt())
                .any(|it| it.unsigned_abs() > DOUBLE_WHOLE)
        })
    };
    (0..columns.num_columns()).filter(is_long).map(|it| columns.get_column_root_idx(it)).collect()
}
