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
use super::accumulators::Accumulators;
use super::panes::Panes;
use super::table::{Groups, Results, Table};
use crate::CHUNK_ROWS;
use crate::changes::chunk_len;
use crate::state::{ABSENT, KeyTable};

/// Reads the windows that start in one block, in order.
pub(super) struct TwoStacks {
    keys: KeyTable,
    /// Whether keys that are not in `keys` are skipped, rather than added.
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

impl TwoStacks {
    /// Stacks that start at pane `start`. If `only` is set, they cover just those keys.
    pub(super) fn new(
        spec: &AggregateSpec,
        panes: &Panes,
        start: i64,
        only: Option<KeyTable>,
    ) -> Result<Self> {
        let block_end = block_end(spec, start);
        let mut stacks = Self {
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
            for chunk in stacks.chunks(table) {
                let (groups, ids) = stacks.match_keys(table, chunk)?;
                let new: Vec<u32> = (entries..entries + ids.len() as u32).collect();
                entries += ids.len() as u32;
                stacks.front.grow(entries as usize);
                stacks.front.merge_from(spec, &table.accumulators, &groups, &new)?;
                let first = successors.len();
                successors.extend(ids.iter().zip(&new).map(|(id, new)| {
                    (*id, std::mem::replace(&mut stacks.heads[*id as usize], *new))
                }));
                let (later, into) =
                    present(successors[first..].iter().map(|(_, later)| *later).zip(new));
                stacks.front.merge_groups(&later, &into)?;
            }
            stacks.leaving.push((*pane, successors));
        }
        stacks.entries = entries as usize;
        Ok(stacks)
    }

    /// The number of key ids.
    fn len(&self) -> usize {
        self.heads.len()
    }

    /// Roughly the memory that the stacks take.
    pub(super) fn bytes(&self) -> usize {
        let links = self.entries * size_of::<(u32, u32)>() + self.len() * size_of::<(u32, bool)>();
        self.keys.bytes() + self.front.bytes() + self.back.bytes() + links
    }

    /// Whether a window that starts at this pane is in this block.
    pub(super) fn covers(&self, start: i64) -> bool {
        start < self.block_end
    }

    /// Merges groups that are being added to a pane. Returns false if the pane is in the front
    /// stack, which cannot be updated: the stacks are then stale.
    pub(super) fn try_merge(&mut self, pane: i64, groups: &Groups) -> Result<bool> {
        if (self.block_end..self.read_to).contains(&pane) {
            let ids = self.keys.intern(&groups.keys, groups.len)?;
            self.open_in_back(&ids).merge(&groups.state, &ids)?;
        }
        Ok(pane >= self.block_end)
    }

    /// The back stack, with an entry for each of these keys.
    fn open_in_back(&mut self, ids: &[u32]) -> &mut Accumulators {
        self.grow();
        self.back.grow(self.keys.len());
        ids.iter().for_each(|id| self.in_back[*id as usize] = true);
        &mut self.back
    }

    fn grow(&mut self) {
        self.heads.resize(self.keys.len(), ABSENT);
        self.in_back.resize(self.keys.len(), false);
    }

    /// The results of the window over these panes, for those of one chunk of key ids that pass
    /// `include`. It also returns the id that the next chunk starts at.
    pub(super) fn read(
        &mut self,
        spec: &AggregateSpec,
        panes: &Panes,
        window: Range<i64>,
        first_id: u32,
        include: impl Fn(u32) -> bool,
    ) -> Result<(Results, Option<u32>)> {
        self.slide_to(spec, panes, window)?;
        let has_state = |id: usize| self.heads[id] != ABSENT || self.in_back[id];
        let end = self.len().min(first_id as usize + CHUNK_ROWS) as u32;
        let ids: Vec<u32> =
            (first_id..end).filter(|id| has_state(*id as usize) && include(*id)).collect();
        let (heads, head_rows) = present(ids.iter().map(|id| self.heads[*id as usize]).zip(0..));
        let in_back = |id: &u32| if self.in_back[*id as usize] { *id } else { ABSENT };
        let (backs, back_rows) = present(ids.iter().map(in_back).zip(0..));
        let before = |rows: &[u32], len: usize| rows.partition_point(|row| (*row as usize) < len);
        let len = chunk_len(ids.len(), &|len| {
            self.keys.gathered_bytes(ids[..len].iter().copied())
                + self.front.gathered_bytes(&heads[..before(&head_rows, len)])
                + self.back.gathered_bytes(&backs[..before(&back_rows, len)])
        });
        let mut merged = Accumulators::new(spec);
        merged.grow(len);
        for (stack, entries, rows) in
            [(&self.front, heads, head_rows), (&self.back, backs, back_rows)]
        {
            let count = before(&rows, len);
            merged.merge_from(spec, stack, &entries[..count], &rows[..count])?;
        }
        let mut columns = self.keys.columns(&ids[..len])?;
        columns.extend(merged.evaluate(&Vec::from_iter(0..len as u32))?);
        let next = ids.get(len).copied().or(((end as usize) < self.len()).then_some(end));
        Ok((Results { columns, len }, next))
    }

    fn slide_to(&mut self, spec: &AggregateSpec, panes: &Panes, window: Range<i64>) -> Result<()> {
        while let Some((_, successors)) = self.leaving.pop_if(|(pane, _)| *pane < window.start) {
            successors.into_iter().for_each(|(id, later)| self.heads[id as usize] = later);
        }
        for table in panes.range(self.read_to..window.end).map(|(_, table)| table) {
            for chunk in self.chunks(table) {
                let (groups, ids) = self.match_keys(table, chunk)?;
                self.open_in_back(&ids).merge_from(spec, &table.accumulators, &groups, &ids)?;
            }
        }
        self.read_to = window.end;
        Ok(())
    }

    /// Whether it is cheaper to look the stacks' keys up in a pane than the other way round.
    fn probes_pane(&self, table: &Table) -> bool {
        self.restricted && self.keys.len() < table.keys.len()
    }

    /// The chunks in which a pane is matched: ids of whichever side is looked up in the other.
    fn chunks(&self, table: &Table) -> impl Iterator<Item = Vec<u32>> + use<> {
        if self.probes_pane(table) { &self.keys } else { &table.keys }.id_chunks()
    }

    /// The groups of a chunk that take part, and the id of each one's key in the stacks.
    fn match_keys(&mut self, table: &Table, chunk: Vec<u32>) -> Result<(Vec<u32>, Vec<u32>)> {
        let matched = if self.probes_pane(table) {
            let groups = table.keys.find(&self.keys.columns(&chunk)?, chunk.len())?;
            present(groups.into_iter().zip(chunk))
        } else if self.restricted {
            let ids = self.keys.find(&table.keys.columns(&chunk)?, chunk.len())?;
            let (ids, groups) = present(ids.into_iter().zip(chunk));
            (groups, ids)
        } else {
            let ids = self.keys.intern(&table.keys.columns(&chunk)?, chunk.len())?;
            (chunk, ids)
        };
        self.grow();
        Ok(matched)
    }
}

/// The pairs whose first half is not absent, unzipped.
fn present(pairs: impl Iterator<Item = (u32, u32)>) -> (Vec<u32>, Vec<u32>) {
    pairs.filter(|(first, _)| *first != ABSENT).unzip()
}
