//! A set of keys, whose types are those of the first rows that it is given.

use weirql_types::Result;

use crate::Changes;
use crate::state::{ABSENT, KeyLayout, KeyTable};

pub(super) struct KeySet {
    /// How many of the first columns of a row are its key.
    width: usize,
    table: Option<KeyTable>,
    /// The keys that the table is made with room for.
    capacity: usize,
}

impl KeySet {
    pub(super) fn new(width: usize) -> Self {
        Self::with_capacity(width, 0)
    }

    pub(super) fn with_capacity(width: usize, capacity: usize) -> Self {
        Self { width, table: None, capacity }
    }

    /// Gives the keys, and leaves none.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.width))
    }

    pub(super) fn len(&self) -> usize {
        self.table.as_ref().map_or(0, KeyTable::len)
    }

    pub(super) fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, KeyTable::bytes)
    }

    /// Adds the key of each row, and gives its place in the order in which the keys were added.
    pub(super) fn insert(&mut self, rows: &Changes) -> Result<Vec<u32>> {
        let columns = &rows.rows.columns()[..self.width];
        let table = self.table.get_or_insert_with(|| {
            let types = Vec::from_iter(columns.iter().map(|column| column.data_type().clone()));
            let mut table = KeyTable::new(&KeyLayout::new(&types));
            table.reserve(self.capacity);
            table
        });
        table.intern(columns, rows.len())
    }

    /// The place of each row's key, or [`ABSENT`].
    pub(super) fn find(&self, rows: &Changes) -> Result<Vec<u32>> {
        match &self.table {
            Some(table) => table.find(&rows.rows.columns()[..self.width], rows.len()),
            None => Ok(vec![ABSENT; rows.len()]),
        }
    }

    /// Passes on the keys whose place passes `test`, a chunk at a time.
    pub(super) fn for_each(
        &self,
        test: &dyn Fn(u32) -> bool,
        to: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<()> {
        let Some(table) = &self.table else { return Ok(()) };
        for mut ids in table.id_chunks() {
            ids.retain(|id| test(*id));
            if !ids.is_empty() {
                to(Changes::from_columns(table.columns(&ids)?, ids.len())?)?;
            }
        }
        Ok(())
    }
}
