//! Reads the groups that a micro-batch's input touches, at the cost of those groups alone.

use std::iter::Peekable;
use std::vec::IntoIter;

use weirql_types::Result;

use super::AggregateSpec;
use super::panes::Panes;
use super::sweep::{Sweep, block_end};
use super::table::Results;
use crate::keys::KeyTable;

/// A [`Sweep`] over the keys that some `fresh` panes hold.
pub(super) struct Touched {
    pub(super) sweep: Sweep,
    /// The fresh panes that no window has reached yet, with their keys' ids in the sweep.
    ahead: Peekable<IntoIter<(i64, Vec<u32>)>>,
    /// Per key, the latest fresh pane that holds it, of those reached.
    last_touch: Vec<i64>,
}

impl Touched {
    /// For the windows of the block that pane `start` is in.
    pub(super) fn new(
        spec: &AggregateSpec,
        panes: &Panes,
        fresh: &Panes,
        start: i64,
    ) -> Result<Self> {
        let (mut keys, mut touches) = (KeyTable::new(&spec.layout), Vec::new());
        for (pane, table) in fresh.range(start..block_end(spec, start) + spec.grid().size) {
            for ids in table.keys.id_pieces() {
                touches.push((*pane, keys.number(&table.keys.columns(&ids)?, ids.len())?));
            }
        }
        Ok(Self {
            last_touch: vec![i64::MIN; keys.len()],
            sweep: Sweep::new(spec, panes, start, Some(keys))?,
            ahead: touches.into_iter().peekable(),
        })
    }

    /// What `panes` holds for those of a piece of key ids that have a fresh pane in this window.
    pub(super) fn read(
        &mut self,
        spec: &AggregateSpec,
        panes: &Panes,
        window: i64,
        first_id: u32,
    ) -> Result<Results> {
        let span = spec.grid().panes(window);
        while let Some((pane, ids)) = self.ahead.next_if(|(pane, _)| *pane < span.end) {
            ids.iter().for_each(|id| self.last_touch[*id as usize] = pane);
        }
        let is_touched = |id| self.last_touch[id as usize] >= span.start;
        self.sweep.read(spec, panes, span.clone(), first_id, is_touched)
    }
}
