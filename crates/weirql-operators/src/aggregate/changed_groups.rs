//! Reads only the groups that a micro-batch changes, at a cost in proportion to their number.

use std::iter::Peekable;
use std::vec::IntoIter;

use weirql_types::Result;

use super::AggregateSpec;
use super::panes::Panes;
use super::table::Results;
use super::two_stacks::{TwoStacks, block_end};
use crate::state::KeyTable;

/// A [`TwoStacks`] over only the keys in the `delta` panes, which have this batch's input.
pub(super) struct ChangedGroups {
    pub(super) stacks: TwoStacks,
    /// The delta panes that no window has reached yet, with their keys' ids in `stacks`.
    ahead: Peekable<IntoIter<(i64, Vec<u32>)>>,
    /// Per key, the latest delta pane that has it, of those reached.
    last_changed_pane: Vec<i64>,
}

impl ChangedGroups {
    /// For the windows of the block that pane `start` is in.
    pub(super) fn new(
        spec: &AggregateSpec,
        panes: &Panes,
        delta: &Panes,
        start: i64,
    ) -> Result<Self> {
        let (mut keys, mut changed_keys) = (KeyTable::new(&spec.layout), Vec::new());
        for (pane, table) in delta.range(start..block_end(spec, start) + spec.grid().size) {
            for ids in table.keys.id_chunks() {
                changed_keys.push((*pane, keys.intern(&table.keys.columns(&ids)?, ids.len())?));
            }
        }
        Ok(Self {
            last_changed_pane: vec![i64::MIN; keys.len()],
            stacks: TwoStacks::new(spec, panes, start, Some(keys))?,
            ahead: changed_keys.into_iter().peekable(),
        })
    }

    /// This window's results for one chunk of key ids, less the keys that have no delta pane in it.
    pub(super) fn read(
        &mut self,
        spec: &AggregateSpec,
        panes: &Panes,
        window: i64,
        first_id: u32,
    ) -> Result<(Results, Option<u32>)> {
        let span = spec.grid().panes(window);
        while let Some((pane, ids)) = self.ahead.next_if(|(pane, _)| *pane < span.end) {
            ids.iter().for_each(|id| self.last_changed_pane[*id as usize] = pane);
        }
        let is_changed = |id| self.last_changed_pane[id as usize] >= span.start;
        self.stacks.read(spec, panes, span.clone(), first_id, is_changed)
    }
}
