//! The most columns that are inferred.

use weirql_types::{Error, Result};

use crate::read::ReadOptions;

/// More keys than this are data.
pub(crate) const MAX_COLUMNS: usize = 500_000;

/// About what a column takes in schemas, plans and decoders, before it has any value.
const BYTES_PER_COLUMN: u64 = 2500;

/// The most columns and struct fields that may be inferred.
pub(super) fn max_columns(options: &ReadOptions) -> usize {
    let fitting = options.memory_limit.map_or(u64::MAX, |limit| limit / BYTES_PER_COLUMN);
    // A limit that is far too small for the process still allows for a wide table.
    fitting.clamp(50_000, MAX_COLUMNS as u64) as usize
}

/// Refuses an input of which this many columns and struct fields have been seen.
pub(crate) fn check_columns(count: usize, options: &ReadOptions) -> Result<()> {
    let max = max_columns(options);
    if count <= max {
        return Ok(());
    }
    let cause = format!("the input has more than {max} columns and fields");
    let declare = "declare those that the query needs, and a MAP for an object whose keys are data";
    Err(match max {
        MAX_COLUMNS => Error::query(cause).with_help(declare),
        _ => Error::query(format!("{cause}, which is all that the memory limit allows"))
            .with_help(format!("raise --memory-limit, or {declare}")),
    })
}
