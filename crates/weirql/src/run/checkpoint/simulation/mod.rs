//! Queries on a simulated disk that fails, or loses power, at every call in turn.
