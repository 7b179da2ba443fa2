//! Statements to checked streaming plans.
