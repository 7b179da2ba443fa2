//! The work that a split's job leaves to the driver, once its output has filled its memory.

use std::collections::VecDeque;
use std::ops::Range;

use weirql_operators::Changes;
use weirql_types::{LazySpillFile, Result, packed_bytes};

use crate::dataflow::lineage::Lineage;
use crate::dataflow::stored_rows::StoredRows;
use crate::{SplitLimiter, SplitPermit};

/// Rows that are about to enter a step of a chain.
pub(super) struct Work<Rows = Changes> {
    /// One past the last step is the chain's target.
    pub(super) step: usize,
    /// The passes of that step that are still to be made.
    pub(super) passes: Range<usize>,
    pub(super) rows: Rows,
    pub(super) lineage: Lineage,
}

/// Work in the order in which it is to be done.
#[derive(Default)]
pub(super) struct DeferredWork {
    queue: VecDeque<Work<StoredRows>>,
    /// Of the rows that have been kept in memory.
    bytes: usize,
    file: LazySpillFile,
    /// Where it asks for more memory before it spills, and what it has got.
    pub(super) limiter: Option<SplitLimiter>,
    permits: Vec<SplitPermit>,
}

impl DeferredWork {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Adds work. Its rows go to disk if it has `max_bytes` in memory already, and no
    /// permit for more is free.
    pub(super) fn push(&mut self, work: Work, max_bytes: usize) -> Result<()> {
        let Work { step, passes, rows, lineage } = work;
        let rows = if self.make_room(max_bytes) {
            self.bytes += rows.rows.columns().iter().map(|it| packed_bytes(it)).sum::<usize>();
            StoredRows::InMemory(rows)
        } else {
            StoredRows::spill(&rows, &self.file)?
        };
        self.queue.push_back(Work { step, passes, rows, lineage });
        Ok(())
    }

    fn make_room(&mut self, max_bytes: usize) -> bool {
        let excess = self.bytes.checked_sub(max_bytes);
        while excess >= Some(self.permits.iter().map(SplitPermit::bytes).sum()) {
            match self.limiter.as_ref().and_then(|limiter| limiter.try_acquire(0)) {
                Some(permit) => self.permits.push(permit),
                None => return false,
            }
        }
        true
    }

    pub(super) fn pop(&mut self) -> Result<Option<Work>> {
        let Some(Work { step, passes, rows, lineage }) = self.queue.pop_front() else {
            return Ok(None);
        };
        Ok(Some(Work { step, passes, rows: rows.read()?, lineage }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RuntimeOptions;

    #[test]
    fn it_takes_free_permits_before_it_spills() {
        let options = RuntimeOptions { memory_limit: Some(128 << 20), ..RuntimeOptions::default() };
        let mut deferred =
            DeferredWork { limiter: Some(options.split_limiter()), ..DeferredWork::default() };
        let has_room = [1, 20, 40, 60].map(|megabytes| {
            deferred.bytes = megabytes << 20;
            (deferred.make_room(4 << 20), deferred.permits.len())
        });
        assert_eq!(has_room, [(true, 0), (true, 2), (true, 3), (false, 3)]);
    }
}
