//! Streamed results against batch DataFusion.
