//! Restarts, kills and stored checkpoints.
