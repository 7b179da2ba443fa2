//! What all the sessions of an engine share.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use weirql_runtime::ThreadPool;
use weirql_runtime::dataflow::SharedMemory;
use weirql_types::{Result, lock};

use crate::catalog::{Catalog, Change};
use crate::query::QueryRegistry;

#[derive(Default)]
pub(crate) struct EngineState {
    catalog: Mutex<Catalog>,
    next_source_id: AtomicUsize,
    pub(crate) queries: QueryRegistry,
    pub(crate) memory: SharedMemory,
    pub(crate) thread_pool: ThreadPool,
}

impl EngineState {
    /// A copy to plan against, since planning may read files and must not hold up other sessions.
    pub(crate) fn catalog(&self) -> Catalog {
        lock(&self.catalog).clone()
    }

    /// Makes all of these changes to the catalog as it is now, or none.
    pub(crate) fn commit(&self, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut catalog = lock(&self.catalog);
        let mut next = catalog.clone();
        changes.iter().try_for_each(|change| next.apply(change))?;
        let previous = std::mem::replace(&mut *catalog, next);
        // A dropped entry may hold the program's closures, whose destructors may use the engine.
        drop(catalog);
        drop(previous);
        Ok(())
    }

    /// The id by which plans know a new source.
    pub(crate) fn new_source_id(&self) -> usize {
        self.next_source_id.fetch_add(1, Ordering::Relaxed)
    }
}
