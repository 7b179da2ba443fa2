//! Sources, sinks and typed streams across restarts.
