//! What has changed in a shard since the last snapshot.

use std::mem::take;
use std::sync::Arc;

use weirql_types::Result;

use super::SpillContext;
use super::cursor::{Cursor, Wanted};
use super::key_set::KeySet;
use super::run::{RunView, SegmentKind};
use super::run_builder::RunBuilder;
use super::slot::{Pager, Slots, SlottedRows};
use crate::{BatchTime, CHUNK_ROWS, Changes};

/// How many times the bytes of its key a row of state is taken to have.
const STATE_PER_KEY: usize = 8;

pub(super) struct DirtyState {
    /// The number of key columns.
    width: usize,
    /// The key of each row that the state in memory has been given. To sort these at the snapshot
    /// costs less than a hash table of them, which would not fit in the processor's cache.
    keys: RunBuilder,
    /// The state that has gone to disk, oldest first.
    pub(super) runs: Vec<RunView>,
}

impl DirtyState {
    pub(super) fn new(width: usize) -> Self {
        Self { width, keys: RunBuilder::default(), runs: Vec::new() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.keys.buffered_bytes
    }

    /// Notes the keys of these rows.
    pub(super) fn add(&mut self, rows: &Changes, context: &SpillContext) -> Result<()> {
        let keys = Changes::from_columns(rows.rows.columns()[..self.width].to_vec(), rows.len())?;
        self.keys.add(SegmentKind::Tombstones, SlottedRows::new(keys, self.width)?, context)
    }

    /// Passes on the distinct keys that it has noted, page by page, and forgets them.
    pub(super) fn drain_keys(
        &mut self,
        slots: &Slots,
        context: &SpillContext,
        to: &mut dyn FnMut(&KeySet) -> Result<()>,
    ) -> Result<()> {
        let run = take(&mut self.keys).finish(BatchTime::default(), None, context)?;
        let mut cursor = Cursor::new(RunView::new(Arc::new(run), slots.clone()));
        let page_bytes = context.page_bytes() / STATE_PER_KEY;
        let mut pager = Pager::new(slots.clone(), cursor.view.size().1, page_bytes);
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
