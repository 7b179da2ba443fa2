//! Turns an operator's state into the rows of a run.

use weirql_types::Result;

use super::key_set::KeySet;
use super::run::SegmentKind;
use super::slot::SlottedRows;
use crate::{BatchTime, Operator, StateChunk};

/// Takes the rows of a run, in any order.
pub(super) type RowSink<'a> = &'a mut dyn FnMut(SegmentKind, SlottedRows) -> Result<()>;

/// One saving of an operator.
pub(super) struct Save<'a> {
    pub(super) operator: &'a dyn Operator,
    /// The number of key columns.
    pub(super) width: usize,
    /// The batch that has ended. None if one is running, so that there are no timers to ask for.
    pub(super) after: Option<BatchTime>,
    /// The keys that get a tombstone if they have no state.
    pub(super) keys: &'a KeySet,
}

impl Save<'_> {
    /// Saves all the state.
    pub(super) fn all(&self, to: RowSink<'_>) -> Result<()> {
        self.run(|each| self.operator.save(each), to)
    }

    /// Saves the state of `keys` alone.
    pub(super) fn only_keys(&self, to: RowSink<'_>) -> Result<()> {
        let save = |each: &mut dyn FnMut(StateChunk) -> Result<()>| {
            self.keys.for_each(&|_| true, &mut |keys| self.operator.save_keys(&keys, each))
        };
        self.run(save, to)
    }

    fn run(
        &self,
        save: impl FnOnce(&mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()>,
        to: RowSink<'_>,
    ) -> Result<()> {
        let has_timers = |time: &BatchTime| {
            self.width > 0 && self.operator.measure(*time).next_by_watermark.is_some()
        };
        let (time, mut has_state) = (self.after.filter(has_timers), vec![false; self.keys.len()]);
        save(&mut |StateChunk { table, rows }| {
            if rows.is_empty() {
                return Ok(());
            }
            if !has_state.is_empty() {
                for id in self.keys.find(&rows)? {
                    has_state.get_mut(id as usize).into_iter().for_each(|it| *it = true);
                }
            }
            let timers = time.map(|time| self.operator.next_by_watermark(&rows, time));
            let timers = timers.transpose()?.map(Into::into);
            to(
                SegmentKind::Table(table),
                SlottedRows { timers, ..SlottedRows::new(rows, self.width)? },
            )
        })?;
        self.keys.for_each(&|id| !has_state[id as usize], &mut |keys| {
            to(SegmentKind::Tombstones, SlottedRows::new(keys, self.width)?)
        })
    }
}
