//! Reads overlapping windows off their panes, at a cost that does not depend on the overlap.
//!
//! Panes fall into blocks one window long, so a window is the tail of one block and the head of
//! the next. These are the two stacks of sliding-window aggregation: the *front* holds, per key,
//! the merged state from each pane to the block's end, and the *back* the merged state from there
//! on. A window is then one merge per key. Blocks are aligned to pane 0, which makes the order of
//! merging, and so the rounding of floats, the same whenever a window is read afresh.

use std::ops::Range;

use weirql_types::Result;

use super::AggregateSpec;
use super::panes::Panes;
use super::table::{Accumulators, Groups, Results, State, Table};
use crate::PIECE_ROWS;
use crate::keys::{ABSENT, KeyTable};

/// Reads the windows that start in one block, in order.
pub(super) struct Sweep {
    keys: KeyTable,
    /// Whether keys that are not in `keys` are left out, rather than added.
    restricted: bool,
    block_end: i64,
    /// One entry per pane and key.
    front: Accumulators,
    entries: usize,
    /// Per key, its entry in the earliest pane that is still in the window.
    heads: Vec<u32>,
    /// Per pane, earliest last: its keys, each with the entry that takes over when it leaves.
    leaving: Vec<(i64, Vec<(u32, u32)>)>,
    /// One entry per key.
    back: Accumulators,
    in_back: Vec<bool>,
    /// Panes before this one are merged in.
    read_to: i64,
}

/// The end of the block that holds `pane`.
///
/// State that grows with its rows would be copied into every entry of the front. Its blocks are one
/// pane long, so each window is merged afresh, which costs no more than reading it does.
pub(super) fn block_end(spec: &AggregateSpec, pane: i64) -> i64 {
    let size = if spec.state_grows { 1 } else { spec.grid().size };
    (pane.div_euclid(size) + 1) * size
}

impl Sweep {
    /// A sweep from pane `start`, over `only` those keys if they are given.
    pub(super) fn new(
        spec: &AggregateSpec,
        panes: &Panes,
        start: i64,
        only: Option<KeyTable>,
    ) -> Result<Self> {
        let block_end = block_end(spec, start);
        let mut sweep = Self {
            restricted: only.is_some(),
            keys: only.unwrap_or_else(|| KeyTable::new(&spec.layout)),
            block_end,
            front: Accumulators::new(spec),
            entries: 0,
            heads: Vec::new(),
            leaving: Vec::new(),
            back: Accumulators::new(spec),
            in_back: Vec::new(),
            read_to: block_end,
        };
        let mut entries = 0;
        for (pane, table) in panes.range(start..block_end).rev() {
            let mut successors = Vec::new();
            for piece in sweep.pieces(table) {
                let (groups, ids) = sweep.match_keys(table, piece)?;
                let new: Vec<u32> = (entries..entries + ids.len() as u32).collect();
                entries += ids.len() as u32;
                sweep.front.grow(entries as usize);
                sweep.front.merge(&table.accumulators.state(&groups)?, &new)?;
                let first = successors.len();
                successors.extend(ids.iter().zip(&new).map(|(id, new)| {
                    (*id, std::mem::replace(&mut sweep.heads[*id as usize], *new))
                }));
                let (later, into) =
                    present(successors[first..].iter().map(|(_, later)| *later).zip(new));
                sweep.front.merge(&sweep.front.state(&later)?, &into)?;
            }
            sweep.leaving.push((*pane, successors));
        }
        sweep.entries = entries as usize;
        Ok(sweep)
    }

    /// The number of key ids.
    pub(super) fn len(&self) -> usize {
        self.heads.len()
    }

    /// Roughly the memory that the sweep takes.
    pub(super) fn bytes(&self) -> usize {
        let links = self.entries * size_of::<(u32, u32)>() + self.len() * size_of::<(u32, bool)>();
        self.keys.bytes() + self.front.bytes() + self.back.bytes() + links
    }

    /// Whether a window that starts at this pane is in the sweep's block.
    pub(super) fn reaches(&self, start: i64) -> bool {
        start < self.block_end
    }

    /// Takes in groups that are being added to a pane. If that is in the front, it cannot, and
    /// answers that it is no longer true.
    pub(super) fn absorb(&mut self, pane: i64, groups: &Groups) -> Result<bool> {
        if (self.block_end..self.read_to).contains(&pane) {
            let ids = self.keys.number(&groups.keys, groups.len)?;
            self.merge_into_back(&groups.state, &ids)?;
        }
        Ok(pane >= self.block_end)
    }

    fn merge_into_back(&mut self, state: &State, ids: &[u32]) -> Result<()> {
        self.make_room();
        self.back.grow(self.keys.len());
        ids.iter().for_each(|id| self.in_back[*id as usize] = true);
        self.back.merge(state, ids)
    }

    fn make_room(&mut self) {
        self.heads.resize(self.keys.len(), ABSENT);
        self.in_back.resize(self.keys.len(), false);
    }

    /// The results of the window over these panes, for the `wanted` of a piece of key ids.
    pub(super) fn read(
        &mut self,
        spec: &AggregateSpec,
        panes: &Panes,
        window: Range<i64>,
        first_id: u32,
        wanted: impl Fn(u32) -> bool,
    ) -> Result<Results> {
        self.slide_to(panes, window)?;
        let is_held = |id: usize| self.heads[id] != ABSENT || self.in_back[id];
        let ids: Vec<u32> = (first_id..self.len() as u32)
            .take(PIECE_ROWS)
            .filter(|id| is_held(*id as usize) && wanted(*id))
            .collect();
        let rows: Vec<u32> = (0..ids.len() as u32).collect();
        let mut merged = Accumulators::new(spec);
        merged.grow(ids.len());
        let (heads, into) = present(ids.iter().map(|id| self.heads[*id as usize]).zip(0..));
        merged.merge(&self.front.state(&heads)?, &into)?;
        let in_back = |id: &u32| if self.in_back[*id as usize] { *id } else { ABSENT };
        let (backs, into) = present(ids.iter().map(in_back).zip(0..));
        merged.merge(&self.back.state(&backs)?, &into)?;
        let mut columns = self.keys.columns(&ids)?;
        columns.extend(merged.evaluate(&rows)?);
        Ok(Results { columns, len: ids.len() })
    }

    fn slide_to(&mut self, panes: &Panes, window: Range<i64>) -> Result<()> {
        while let Some((_, successors)) = self.leaving.pop_if(|(pane, _)| *pane < window.start) {
            successors.into_iter().for_each(|(id, later)| self.heads[id as usize] = later);
        }
        for table in panes.range(self.read_to..window.end).map(|(_, table)| table) {
            for piece in self.pieces(table) {
                let (groups, ids) = self.match_keys(table, piece)?;
                self.merge_into_back(&table.accumulators.state(&groups)?, &ids)?;
            }
        }
        self.read_to = window.end;
        Ok(())
    }

    /// Whether it is cheaper to look the sweep's keys up in a pane than the other way round.
    fn leads(&self, table: &Table) -> bool {
        self.restricted && self.keys.len() < table.keys.len()
    }

    /// The pieces in which a pane is matched: ids of whichever side is looked up in the other.
    fn pieces(&self, table: &Table) -> impl Iterator<Item = Vec<u32>> + use<> {
        if self.leads(table) { &self.keys } else { &table.keys }.id_pieces()
    }

    /// The groups of a piece that take part, and the id of each one's key in the sweep.
    fn match_keys(&mut self, table: &Table, piece: Vec<u32>) -> Result<(Vec<u32>, Vec<u32>)> {
        let matched = if self.leads(table) {
            let groups = table.keys.find(&self.keys.columns(&piece)?, piece.len())?;
            present(groups.into_iter().zip(piece))
        } else if self.restricted {
            let ids = self.keys.find(&table.keys.columns(&piece)?, piece.len())?;
            let (ids, groups) = present(ids.into_iter().zip(piece));
            (groups, ids)
        } else {
            let ids = self.keys.number(&table.keys.columns(&piece)?, piece.len())?;
            (piece, ids)
        };
        self.make_room();
        Ok(matched)
    }
}

/// The pairs whose first half is not absent, unzipped.
fn present(pairs: impl Iterator<Item = (u32, u32)>) -> (Vec<u32>, Vec<u32>) {
    pairs.filter(|(first, _)| *first != ABSENT).unzip()
}
