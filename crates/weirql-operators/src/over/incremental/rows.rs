//! Reads a partition's rows where they are stored.

use std::ops::Range;

use arrow::array::ArrayRef;
use weirql_aggregates::{Accumulator, Ordinals};
use weirql_types::Result;

use crate::AggregateCall;
use crate::changes::chunk_ranges;
use crate::over::{Frame, OverSpec};
use crate::state::{Entry, RowStore};

/// The rows that a partition has, in order.
#[derive(Clone, Copy)]
pub(in crate::over) struct PartitionRows<'a> {
    pub(in crate::over) spec: &'a OverSpec,
    pub(in crate::over) store: &'a RowStore,
    pub(in crate::over) entries: &'a [Entry],
    /// The rows that it has dropped, and their groups of peers.
    pub(in crate::over) dropped_before: (u64, u64),
    /// The ordinal of the first. A row's ordinal stays the same when earlier rows are dropped.
    pub(in crate::over) origin: u64,
}

impl PartitionRows<'_> {
    pub(super) fn ids(&self, rows: Range<usize>) -> impl ExactSizeIterator<Item = u32> + Clone {
        self.entries[rows].iter().map(|entry| entry.id)
    }

    pub(super) fn ordinal(&self, row: usize) -> u64 {
        self.origin + row as u64
    }

    /// A row and its peers. It takes time in the logarithm of their number.
    pub(super) fn peers(&self, row: usize) -> Range<usize> {
        let (all, own) = (self.entries, self.entries[row]);
        let is_peer = |other: &Entry| self.spec.order.are_peers(self.store, own, *other);
        let (mut back, mut ahead) = (1, 1);
        while back <= row && is_peer(&all[row - back]) {
            back *= 2;
        }
        while all.get(row + ahead).is_some_and(is_peer) {
            ahead *= 2;
        }
        let (first, end) = ((row + 1).saturating_sub(back), (row + ahead).min(all.len()));
        let start = first + all[first..row].partition_point(|other| !is_peer(other));
        start..row + 1 + all[row + 1..end].partition_point(is_peer)
    }

    pub(super) fn frame(&self, frame: Frame, row: usize, peers: Range<usize>) -> Range<usize> {
        frame.around(row, self.entries, |entry| entry.value, peers)
    }
}

/// An aggregate function, and the stored columns that it reads.
pub(super) struct StoredCall {
    /// Its columns are numbered as [`Self::gather`] returns them.
    pub(super) call: AggregateCall,
    columns: Vec<usize>,
}

impl StoredCall {
    pub(super) fn new(call: &AggregateCall) -> Self {
        let count = call.arguments.len();
        Self {
            columns: call.arguments.iter().copied().chain(call.filter).collect(),
            call: AggregateCall {
                function: call.function.clone(),
                arguments: (0..count).collect(),
                filter: call.filter.map(|_| count),
            },
        }
    }

    /// The arguments of these rows, and then their `FILTER` condition.
    pub(super) fn gather(&self, store: &RowStore, ids: &[u32]) -> Result<Vec<ArrayRef>> {
        store.gather_some(ids, self.columns.iter().copied())
    }

    pub(super) fn gathered_bytes(
        &self,
        store: &RowStore,
        ids: impl ExactSizeIterator<Item = u32> + Clone,
    ) -> usize {
        self.columns.iter().map(|column| store.exact_column_bytes(*column, ids.clone())).sum()
    }

    /// An accumulator with one group.
    pub(super) fn accumulator(&self) -> Box<dyn Accumulator> {
        let mut accumulator = self.call.function.accumulator();
        accumulator.grow(1);
        accumulator
    }

    /// Adds a `range` of the rows to a group.
    pub(super) fn update(
        &self,
        rows: PartitionRows<'_>,
        range: Range<usize>,
        accumulator: &mut dyn Accumulator,
        group: u32,
    ) -> Result<()> {
        let ids = |part: Range<usize>| rows.ids(range.start + part.start..range.start + part.end);
        for part in chunk_ranges(range.len(), |part| self.gathered_bytes(rows.store, ids(part))) {
            let ordinals = Ordinals::From(rows.ordinal(range.start + part.start));
            let ids: Vec<_> = ids(part).collect();
            let columns = self.gather(rows.store, &ids)?;
            self.call.update(accumulator, &columns, &vec![group; ids.len()], ordinals)?;
        }
        Ok(())
    }
}
