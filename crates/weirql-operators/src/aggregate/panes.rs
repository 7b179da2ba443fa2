//! Tables by pane number, with their total size kept up to date.

use std::collections::BTreeMap;
use std::ops::Deref;

use weirql_types::Result;

use super::AggregateSpec;
use super::table::Table;

#[derive(Default)]
pub(super) struct Panes {
    tables: BTreeMap<i64, Table>,
    pub(super) rows: usize,
    pub(super) bytes: usize,
}

impl Panes {
    /// Changes a pane, which starts out empty. One that ends up empty is dropped.
    pub(super) fn edit<T>(
        &mut self,
        spec: &AggregateSpec,
        number: i64,
        change: impl FnOnce(&mut Table) -> Result<T>,
    ) -> Result<T> {
        let (rows, bytes) = self.tables.get(&number).map_or((0, 0), size);
        let table = self.tables.entry(number).or_insert_with(|| Table::new(spec));
        let result = change(table);
        let (new_rows, new_bytes) = if table.keys.len() == 0 { (0, 0) } else { size(table) };
        (self.rows, self.bytes) = (self.rows + new_rows - rows, self.bytes + new_bytes - bytes);
        if new_rows == 0 {
            self.tables.remove(&number);
        }
        result
    }

    pub(super) fn drop_before(&mut self, number: i64) {
        while let Some(first) = self.tables.first_entry().filter(|first| *first.key() < number) {
            let (rows, bytes) = size(&first.remove());
            (self.rows, self.bytes) = (self.rows - rows, self.bytes - bytes);
        }
    }
}

impl Deref for Panes {
    type Target = BTreeMap<i64, Table>;

    fn deref(&self) -> &Self::Target {
        &self.tables
    }
}

fn size(table: &Table) -> (usize, usize) {
    (table.keys.len(), table.bytes())
}
