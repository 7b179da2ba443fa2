//! Window functions over rows in order of event time.
