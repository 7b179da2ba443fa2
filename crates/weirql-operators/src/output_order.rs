//! Puts a small output in order, since a person may be reading it and it costs next to nothing.

use arrow::compute::SortOptions;
use weirql_types::Result;

use crate::sort::sorted;
use crate::{Changes, SortKey};

/// An output of up to this many rows is small.
pub(crate) const SORTED_ROWS: usize = 2048;

/// Joins small parts into chunks of a good size, and sorts a small output by its first `columns`.
pub(crate) fn coalesce_and_sort(parts: Vec<Changes>, columns: usize) -> Result<Vec<Changes>> {
    let is_small = parts.iter().map(Changes::len).sum::<usize>() <= SORTED_ROWS;
    let mut chunks = Changes::coalesce(parts)?;
    if let ([only], true) = (chunks.as_mut_slice(), is_small && columns > 0) {
        let key = |column| SortKey { column, options: SortOptions::default() };
        *only = sorted(only, &(0..columns).map(key).collect::<Vec<_>>(), usize::MAX)?;
    }
    Ok(chunks)
}
