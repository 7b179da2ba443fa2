//! Aggregates over rows that may be retracted, distinct rows, and whole results.
