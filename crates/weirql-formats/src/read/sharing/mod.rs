//! Cutting and decoding a file once for all the queries that read it.
//!
//! Each query keeps a reader and a position of its own. Before it cuts a split, it looks in a cache
//! for one that another query has cut at the same position of the same file. Whatever is not in the
//! cache, or would not be exactly what the query gets alone, it reads for itself.
//!
//! | File | Its job |
//! |---|---|
//! | `scan` | the cache, and how long a query that is ahead waits for the others |
//! | `reader` | cutting splits through the cache |
//! | `split` | decoding a split once |

pub(super) mod reader;
pub(super) mod scan;
mod split;
