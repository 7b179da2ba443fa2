//! Spark's types, times and text forms on Arrow, and weirql's error.

mod calendar;
mod convert;
pub mod display;
mod error;
mod floats;
pub mod hash;
mod interval;
mod nearest;
mod options;
mod panics;
pub mod parse;
mod pattern;
mod scanner;
mod types;
mod zone;

pub use calendar::{MAX_TIMESTAMP, MIN_TIMESTAMP};
pub use convert::convert_strictly;
pub use error::{Error, ErrorKind, Position, Result, Span};
pub use floats::normalize_floats;
pub use interval::Interval;
pub use nearest::nearest;
pub use options::Options;
pub use panics::{blame_panic, catch_panic};
pub use pattern::DatePattern;
pub use types::{
    array_type, ddl_type, map_type, sql_type, struct_type, timestamp_ntz_type, timestamp_type,
    type_name,
};
pub use zone::Zone;
