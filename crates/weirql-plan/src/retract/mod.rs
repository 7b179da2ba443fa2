//! Nodes that take retractions: aggregates, distinct rows and whole results.
