//! Incremental operators and their state.
