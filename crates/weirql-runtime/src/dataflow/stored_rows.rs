//! A chunk of rows that is kept for later, in memory or on disk.

use weirql_operators::Changes;
use weirql_types::{Blob, LazySpillFile, Result};

pub(super) enum StoredRows {
    InMemory(Changes),
    Spilled(Blob),
}

impl StoredRows {
    pub(super) fn spill(rows: &Changes, file: &LazySpillFile) -> Result<Self> {
        rows.spill(&file.get()?).map(Self::Spilled)
    }

    pub(super) fn read(&self) -> Result<Changes> {
        match self {
            Self::InMemory(rows) => Ok(rows.clone()),
            Self::Spilled(blob) => Changes::read(blob),
        }
    }
}
