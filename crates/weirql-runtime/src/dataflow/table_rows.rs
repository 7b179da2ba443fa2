//! The rows of a static table on their way from a coordinator to its workers.

use std::sync::Arc;

use weirql_operators::Changes;
use weirql_types::{Blob, Result, SpillFile};

/// A table's rows as they were read. The first are in memory, and the rest on disk.
pub struct TableRows {
    first: Vec<Changes>,
    /// The memory that is left for `first`.
    room: usize,
    rest: Vec<Blob>,
    file: Option<Arc<SpillFile>>,
}

impl TableRows {
    pub(super) fn new(room: usize) -> Self {
        Self { first: Vec::new(), room, rest: Vec::new(), file: None }
    }

    /// Adds rows at the end.
    pub fn push(&mut self, rows: &Changes) -> Result<()> {
        for chunk in rows.chunks() {
            match self.room.checked_sub(chunk.bytes()).filter(|_| self.rest.is_empty()) {
                Some(room) => {
                    self.room = room;
                    self.first.push(chunk);
                }
                None => {
                    let file = self.file.take().map_or_else(SpillFile::create, Ok)?;
                    self.rest.push(chunk.spill(self.file.insert(file))?);
                }
            }
        }
        Ok(())
    }

    /// The rows in order, a chunk at a time.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Changes>> {
        self.first.iter().cloned().map(Ok).chain(self.rest.iter().map(Changes::read))
    }
}
