//! Spark's types, times and text forms on Arrow, and weirql's error.

mod error;
mod nearest;
mod options;

pub use error::{Error, ErrorKind, Position, Result, Span};
pub use nearest::nearest;
pub use options::Options;
