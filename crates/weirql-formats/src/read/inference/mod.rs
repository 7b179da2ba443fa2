//! Schema inference: finding the names and types of columns from the input.

pub(super) mod column_limit;
pub(super) mod digits;
pub(super) mod evidence;
pub(super) mod field_profiles;
pub(super) mod infer;
pub(super) mod null_columns;
pub(super) mod observed_type;
pub(super) mod parallel;
pub(super) mod stored;
