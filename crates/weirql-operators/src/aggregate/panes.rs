//! Tables by pane number, with their total size kept up to date.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use weirql_types::{Result, SpillFile};

use super::partial::PartialSink;
use super::table::Table;
use super::{AggregateSpec, partial};
use crate::Changes;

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
        let table = self.tables.entry(number).or_insert_with(|| Table::new(spec));
        let (rows, bytes) = table.counted;
        let result = change(table);
        let is_empty = table.keys.len() == 0;
        table.counted = if is_empty {
            (0, 0)
        } else {
            (table.keys.len().saturating_sub(table.emptied), table.bytes())
        };
        let (new_rows, new_bytes) = table.counted;
        (self.rows, self.bytes) = (self.rows + new_rows - rows, self.bytes + new_bytes - bytes);
        if is_empty {
            self.tables.remove(&number);
        }
        result
    }

    /// Merges in partial aggregates.
    pub(super) fn merge(&mut self, spec: &AggregateSpec, partials: &Changes) -> Result<()> {
        partial::decode(partials, spec, &mut |number, groups| {
            self.edit(spec, number, |table| table.merge(&groups))
        })
    }

    /// Passes the groups that have rows to `to` as partial aggregates, a chunk at a time.
    pub(super) fn partials(&self, spec: &AggregateSpec, to: PartialSink<'_>) -> Result<()> {
        self.tables.iter().try_for_each(|(pane, table)| {
            table.keys.id_chunks().try_for_each(|ids| table.partials(spec, *pane, &ids, to))
        })
    }

    /// Moves to `file` the values that take over `least` bytes in one group.
    pub(super) fn spill(
        &mut self,
        spec: &AggregateSpec,
        least: usize,
        file: &Arc<SpillFile>,
    ) -> Result<()> {
        let large = self.tables.iter().filter(|(_, table)| table.counted.1 > least);
        for number in large.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.edit(spec, number, |table| {
                table.accumulators.spill(table.keys.len(), least, file)
            })?;
        }
        Ok(())
    }

    /// Drops a pane's groups that have no rows, once they may be half of it.
    pub(super) fn purge(&mut self, spec: &AggregateSpec, number: i64) -> Result<()> {
        if self.tables.get(&number).is_some_and(|table| table.emptied * 2 >= table.keys.len()) {
            self.edit(spec, number, |table| table.retain(spec, |_, ids| Ok(ids)))?;
        }
        Ok(())
    }

    /// Seals the keys of a pane, which is only read from now on.
    pub(super) fn seal(&mut self, spec: &AggregateSpec, number: i64) -> Result<()> {
        self.edit(spec, number, |table| {
            table.keys.seal();
            Ok(())
        })
    }

    pub(super) fn pop_first(&mut self) -> Option<Table> {
        let (_, table) = self.tables.pop_first()?;
        let (rows, bytes) = table.counted;
        (self.rows, self.bytes) = (self.rows - rows, self.bytes - bytes);
        Some(table)
    }

    pub(super) fn drop_before(&mut self, number: i64) {
        while self.tables.first_key_value().is_some_and(|(first, _)| *first < number) {
            self.pop_first();
        }
    }
}

impl Deref for Panes {
    type Target = BTreeMap<i64, Table>;

    fn deref(&self) -> &Self::Target {
        &self.tables
    }
}
