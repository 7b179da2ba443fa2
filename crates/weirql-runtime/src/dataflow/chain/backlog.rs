//! The work that a split's job leaves to the driver, once its output has filled its memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weirql_operators::Changes;
use weirql_types::{Blob, Result, SpillFile, packed_bytes};

use crate::dataflow::lineage::Lineage;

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
pub(super) struct Backlog {
    queue: VecDeque<Work<Stored>>,
    /// Of the rows that have been kept in memory.
    bytes: usize,
    file: Option<Arc<SpillFile>>,
}

enum Stored {
    InMemory(Changes),
    Spilled(Blob),
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Adds work. Its rows go to disk if the backlog has `max_bytes` in memory already.
    pub(super) fn push(&mut self, work: Work, max_bytes: usize) -> Result<()> {
        let Work { step, passes, rows, lineage } = work;
        let rows = if self.bytes < max_bytes {
            self.bytes += rows.rows.columns().iter().map(|it| packed_bytes(it)).sum::<usize>();
            Stored::InMemory(rows)
        } else {
            let file = self.file.take().map_or_else(SpillFile::create, Ok)?;
            Stored::Spilled(rows.spill(self.file.insert(file))?)
        };
        self.queue.push_back(Work { step, passes, rows, lineage });
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Result<Option<Work>> {
        let Some(Work { step, passes, rows, lineage }) = self.queue.pop_front() else {
            return Ok(None);
        };
        let rows = match rows {
            Stored::InMemory(rows) => rows,
            Stored::Spilled(blob) => Changes::read(&blob)?,
        };
        Ok(Some(Work { step, passes, rows, lineage }))
    }
}
