//! The states of aligned runs of a partition's rows, from which that of any range is merged. A node
//! is built when it is first needed, and kept until its rows change or are dropped.

use std::collections::BTreeMap;
use std::ops::Range;

use weirql_aggregates::Accumulator;
use weirql_types::{CHUNK_BYTES, Result};

use super::rows::{PartitionRows, StoredCall};

const MIN_LEAF_ROWS: u64 = 128;

pub(super) struct SegmentTree {
    leaf_rows: u64,
    /// What the states may take. It grows with the rows, to a chunk more than their arguments take.
    /// If the states take more, as lists do, the leaves are made longer.
    room: usize,
    /// Each node's group, by the ordinal at which it ends and its number of rows.
    nodes: BTreeMap<(u64, u64), u32>,
    states: Box<dyn Accumulator>,
    groups: u32,
    free: Vec<u32>,
}

impl SegmentTree {
    pub(super) fn new(call: &StoredCall) -> Self {
        let (states, (nodes, free)) = (call.call.function.accumulator(), Default::default());
        Self { leaf_rows: MIN_LEAF_ROWS, room: CHUNK_BYTES, nodes, states, groups: 0, free }
    }

    pub(super) fn bytes(&self) -> usize {
        self.states.size() + 2 * size_of::<((u64, u64), u32)>() * self.nodes.len()
    }

    /// Adds a `range` of the rows to the only group of `total`.
    pub(super) fn add_range(
        &mut self,
        call: &StoredCall,
        rows: PartitionRows<'_>,
        range: Range<usize>,
        total: &mut dyn Accumulator,
    ) -> Result<()> {
        let first = rows.ordinal(range.start).next_multiple_of(self.leaf_rows);
        let end = rows.ordinal(range.end) / self.leaf_rows * self.leaf_rows;
        if first >= end {
            return call.update(rows, range, total, 0);
        }
        let (mut start, mut groups) = (first, Vec::new());
        while start < end {
            let length = 1 << start.trailing_zeros().min((end - start).ilog2());
            let Some(group) = self.node(call, rows, start, length)? else {
                let stored = call.gathered_bytes(rows.store, rows.ids(0..rows.entries.len()));
                self.room = CHUNK_BYTES + stored.max(rows.entries.len());
                if 2 * self.states.size() > self.room + CHUNK_BYTES {
                    *self =
                        Self { leaf_rows: 2 * self.leaf_rows, room: self.room, ..Self::new(call) };
                }
                return self.add_range(call, rows, range, total);
            };
            groups.push(group);
            start += length;
        }
        call.update(rows, range.start..(first - rows.origin) as usize, total, 0)?;
        total.merge(&self.states.state(&groups)?, &vec![0; groups.len()])?;
        call.update(rows, (end - rows.origin) as usize..range.end, total, 0)
    }

    /// The group of a node, unless the tree has outgrown its room.
    fn node(
        &mut self,
        call: &StoredCall,
        rows: PartitionRows<'_>,
        start: u64,
        length: u64,
    ) -> Result<Option<u32>> {
        if let Some(group) = self.nodes.get(&(start + length, length)) {
            return Ok(Some(*group));
        }
        let mut children = Vec::new();
        if length > self.leaf_rows {
            for start in [start, start + length / 2] {
                let Some(child) = self.node(call, rows, start, length / 2)? else {
                    return Ok(None);
                };
                children.push(child);
            }
        }
        let group = self.free.pop().unwrap_or(self.groups);
        self.groups = self.groups.max(group + 1);
        self.states.grow(self.groups as usize);
        if children.is_empty() {
            let first = (start - rows.origin) as usize;
            call.update(rows, first..first + length as usize, &mut *self.states, group)?;
        } else {
            self.states.merge_groups(&children, &[group; 2])?;
        }
        self.nodes.insert((start + length, length), group);
        Ok((self.states.size() <= self.room).then_some(group))
    }

    /// Forgets the nodes that have a row with this ordinal or a later one.
    pub(super) fn forget_from(&mut self, ordinal: u64) {
        let gone = self.nodes.split_off(&(ordinal + 1, 0));
        self.release(gone);
    }

    /// Forgets the nodes that have only rows before this ordinal.
    pub(super) fn forget_before(&mut self, ordinal: u64) {
        let kept = self.nodes.split_off(&(ordinal + 1, 0));
        let gone = std::mem::replace(&mut self.nodes, kept);
        self.release(gone);
    }

    fn release(&mut self, nodes: BTreeMap<(u64, u64), u32>) {
        let groups: Vec<_> = nodes.into_values().collect();
        self.states.reset(&groups);
        self.free.extend(groups);
    }
}
