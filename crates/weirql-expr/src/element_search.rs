//! Finds values among the elements of arrays and the keys of maps.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::row::{RowConverter, Rows, SortField};
use weirql_types::{Result, normalize_floats};

use crate::compare::comparator;
use crate::kernel::Args;

/// Up to this many, comparing with each element is faster than hashing.
pub(crate) const FEW_ELEMENTS: usize = 32;
/// What an element takes in a hash table that grows, with its offset in [`Rows`].
const HASHED_BYTES: usize = 64;

/// Elements of one type in a form that can be hashed, and that is equal when Spark's `=` says so.
pub(crate) fn hashable<const N: usize>(a: &Args, parts: [&ArrayRef; N]) -> Result<Vec<Rows>> {
    a.check_working(&parts, HASHED_BYTES)?;
    let converter = RowConverter::new(vec![SortField::new(parts[0].data_type().clone())])?;
    parts.iter().map(|part| Ok(converter.convert_columns(&[normalize_floats(part)])?)).collect()
}

/// For each row, the index of the first of its `elements` that equals the second argument.
pub(crate) fn first_matches(
    a: &Args,
    elements: &ArrayRef,
    range: &impl Fn(usize) -> Range<usize>,
) -> Result<Vec<Option<usize>>> {
    let value = &a.operands[1];
    // All rows search one collection if it is a constant, or a lambda has captured it.
    if a.operands[0].is_scalar()
        && elements.len().min(a.rows) > FEW_ELEMENTS
        && elements.data_type() == value.array.data_type()
    {
        let keys = hashable(a, [elements, &value.array])?;
        let first: HashMap<_, _> = range(0).rev().map(|at| (keys[0].row(at), at)).collect();
        return Ok((0..a.rows)
            .map(|row| first.get(&keys[1].row(value.index(row))).copied())
            .collect());
    }
    let order = comparator(elements, &value.array)?;
    let find = |row| range(row).find(|at| order(*at, value.index(row)).is_eq());
    Ok((0..a.rows).map(|row| if a.skips(row) { None } else { find(row) }).collect())
}
