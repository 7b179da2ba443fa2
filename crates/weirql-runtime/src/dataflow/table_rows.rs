//! The rows of a static table on their way from a coordinator to its workers.

use weirql_operators::Changes;
use weirql_types::{LazySpillFile, Result};

use super::stored_rows::StoredRows;

/// A table's rows as they were read. The first are in memory, and the rest on disk.
pub struct TableRows {
    chunks: Vec<StoredRows>,
    /// The memory that is left. None once a chunk has not fitted.
    room: Option<usize>,
    file: LazySpillFile,
}

impl TableRows {
    pub(super) fn new(room: usize) -> Self {
        Self { chunks: Vec::new(), room: Some(room), file: LazySpillFile::default() }
    }

    /// Adds rows at the end.
    pub fn push(&mut self, rows: &Changes) -> Result<()> {
        for chunk in rows.chunks() {
            self.room = self.room.and_then(|room| room.checked_sub(chunk.bytes()));
            self.chunks.push(match self.room {
                Some(_) => StoredRows::InMemory(chunk),
                None => StoredRows::spill(&chunk, &self.file)?,
            });
        }
        Ok(())
    }

    /// The rows in order, a chunk at a time.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Changes>> {
        self.chunks.iter().map(StoredRows::read)
    }
}
