//! Joins of a stream with a static table.
