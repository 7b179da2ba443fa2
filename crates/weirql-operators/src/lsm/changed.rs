//! What has changed in a shard since the last snapshot.

use std::mem::take;
use std::sync::Arc;

use weirql_types::Result;

use super::Allowance;
use super::cursor::{Cursor, Wanted};
use super::key_set::KeySet;
use super::run::{Label, Level};
use super::slot::{Pager, Slots, SlottedRows};
use super::sorter::Sorter;
use crate::{BatchTime, CHUNK_ROWS, Changes};

/// How many times the bytes of its key a row of state is taken to have.
const STATE_PER_KEY: usize = 8;

pub(super) struct Changed {
    /// The number of key columns.
    width: usize,
    /// The key of each row that the state in memory has been given. To sort these at the snapshot
    /// costs less than a hash table of them, which would not fit in the processor's cache.
    keys: Sorter,
    /// The state that has gone to disk, oldest first.
    pub(super) levels: Vec<Level>,
}

impl Changed {
    pub(super) fn new(width: usize) -> Self {
        Self { width, keys: Sorter::default(), levels: Vec::new() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.keys.buffered_bytes
    }

    /// Notes the keys of these rows.
    pub(super) fn add(&mut self, rows: &Changes, allowance: &Allowance) -> Result<()> {
        let keys = Changes::from_columns(rows.rows.columns()[..self.width].to_vec(), rows.len())?;
        self.keys.add(Label::Tombstones, SlottedRows::new(keys, self.width)?, allowance)
    }

    /// Passes on the distinct keys that it has noted, page by page, and forgets them.
    pub(super) fn drain_keys(
        &mut self,
        slots: &Slots,
        allowance: &Allowance,
        to: &mut dyn FnMut(&KeySet) -> Result<()>,
    ) -> Result<()> {
        let run = take(&mut self.keys).finish(BatchTime::default(), None, allowance)?;
        let mut cursor = Cursor::new(Level::new(Arc::new(run), slots.clone()));
        let page_bytes = allowance.page_bytes() / STATE_PER_KEY;
        let mut pager = Pager::new(slots.clone(), cursor.level.size().1, page_bytes);
        while let Some((_, mut found)) =
            pager.next(|at, left| cursor.find(at, Wanted::All, left))?
        {
            let mut keys = KeySet::with_capacity(
                self.width,
                found.iter().map(|it| it.slots.len()).sum::<usize>().min(CHUNK_ROWS),
            );
            while let Some((_, rows)) = cursor.read(&mut found)? {
                keys.insert(&rows.rows)?;
            }
            to(&keys)?;
        }
        Ok(())
    }
}
