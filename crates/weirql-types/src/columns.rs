//! Reads dictionaries and conditions in their plain form.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::error::ArrowError;

/// The value of each row, whether or not `column` is a dictionary.
pub fn unpack_dictionary(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match column.as_any_dictionary_opt() {
        Some(dictionary) => take(dictionary.values(), dictionary.keys(), None),
        None => Ok(column.clone()),
    }
}

/// The rows in which `condition` is true, and so not null.
pub fn true_rows(condition: &BooleanArray) -> BooleanBuffer {
    let values = condition.values();
    condition.nulls().map_or_else(|| values.clone(), |valid| values & valid.inner())
}
