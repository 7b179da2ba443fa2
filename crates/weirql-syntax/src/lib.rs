//! SQL text to statements, with source spans.
