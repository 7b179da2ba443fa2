//! Spark's aggregate functions as mergeable column kernels.
