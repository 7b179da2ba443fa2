//! Puts the output of an aggregate's shards together.

use arrow::compute::SortOptions;
use weirql_types::Result;

use super::{AggregateSpec, Timing};
use crate::sort::sorted;
use crate::{Changes, SortKey};

/// Output up to this size is sorted, since a person may be reading it and it costs next to nothing.
const SORTED_ROWS: usize = 2048;

/// Joins small parts into pieces of a good size, and sorts a small output by window and key.
pub(super) fn arrange(spec: &AggregateSpec, parts: Vec<Changes>) -> Result<Vec<Changes>> {
    let is_small = parts.iter().map(Changes::len).sum::<usize>() <= SORTED_ROWS;
    let mut pieces = Changes::coalesce(parts)?;
    let columns = spec.keys + usize::from(matches!(spec.timing, Timing::Windows { .. }));
    if let ([only], true) = (pieces.as_mut_slice(), is_small && columns > 0) {
        let key = |column| SortKey { column, options: SortOptions::default() };
        *only = sorted(only, &(0..columns).map(key).collect::<Vec<_>>(), usize::MAX)?;
    }
    Ok(pieces)
}
