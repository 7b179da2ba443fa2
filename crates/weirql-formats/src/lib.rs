//! Bytes to Arrow batches and back.

pub mod read;
pub mod write;
