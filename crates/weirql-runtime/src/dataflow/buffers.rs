//! Shares the memory for the buffers of sources, sinks and shuffles among an engine's queries.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use weirql_types::{QueryContext, lock};

use crate::memory_limit::MemoryLimit;

type Queries = BTreeMap<u64, (QueryContext, MemoryLimit)>;

/// The queries that have been planned, and have not ended.
#[derive(Clone, Debug, Default)]
pub(super) struct BufferShares(Arc<Mutex<Queries>>);

/// Keeps one query's [`QueryContext::buffer_bytes`] at an equal share, until it is dropped.
pub(super) struct BufferShare {
    shares: BufferShares,
    id: u64,
}

impl BufferShares {
    pub(super) fn join(&self, context: QueryContext, limit: MemoryLimit) -> BufferShare {
        context.set_memory_limit(limit.for_readers());
        let mut queries = lock(&self.0);
        let id = queries.last_key_value().map_or(0, |(id, _)| id + 1);
        queries.insert(id, (context, limit));
        divide(&queries);
        BufferShare { shares: self.clone(), id }
    }
}

impl BufferShare {
    pub(super) fn bytes(&self) -> usize {
        lock(&self.shares.0)[&self.id].0.buffer_bytes()
    }
}

impl Drop for BufferShare {
    fn drop(&mut self) {
        let mut queries = lock(&self.shares.0);
        queries.remove(&self.id);
        divide(&queries);
    }
}

fn divide(queries: &Queries) {
    for (context, limit) in queries.values() {
        context.set_buffer_bytes(limit.buffer(queries.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_shrinks_while_another_query_lives() {
        let (shares, context, limit) =
            (BufferShares::default(), QueryContext::default(), MemoryLimit(256 << 20));
        let _own = shares.join(context.clone(), limit);
        let other = shares.join(QueryContext::default(), limit);
        assert_eq!(context.buffer_bytes(), 8 << 20);
        drop(other);
        assert_eq!(context.buffer_bytes(), 16 << 20);
    }
}
