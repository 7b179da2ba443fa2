//! Spark's expressions: typing, casts, operators and scalar functions.
