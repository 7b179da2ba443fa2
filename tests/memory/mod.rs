//! The memory limit.
