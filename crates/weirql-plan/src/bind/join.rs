//! `JOIN`.
