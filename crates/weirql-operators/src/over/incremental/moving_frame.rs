//! Moves the frame of a [`MovingAggregate`] over a partition's rows.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::concat;
use weirql_aggregates::{FrameMoves, MovingAggregate};
use weirql_types::Result;

use super::rows::{PartitionRows, StoredCall};
use crate::CHUNK_ROWS;
use crate::changes::chunk_len;
use crate::state::RowStore;

pub(super) struct MovingFrame {
    aggregate: Box<dyn MovingAggregate>,
    /// The rows that it has, besides any that the partition has dropped.
    pub(super) range: Range<usize>,
}

/// Moves and reads that have yet to be applied.
#[derive(Default)]
struct Pending {
    ids: Vec<u32>,
    weights: Vec<i64>,
    reads: Vec<usize>,
}

impl MovingFrame {
    pub(super) fn new(aggregate: Box<dyn MovingAggregate>) -> Self {
        Self { aggregate, range: 0..0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.aggregate.size()
    }

    pub(super) fn move_to(
        &mut self,
        call: &StoredCall,
        rows: PartitionRows<'_>,
        frame: Range<usize>,
    ) -> Result<()> {
        self.visit(call, rows, &[frame], false).map(drop)
    }

    /// The result of each of `frames`, of which there is at least one.
    pub(super) fn evaluate(
        &mut self,
        call: &StoredCall,
        rows: PartitionRows<'_>,
        frames: &[Range<usize>],
    ) -> Result<ArrayRef> {
        let results = self.visit(call, rows, frames, true)?;
        Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }

    fn visit(
        &mut self,
        call: &StoredCall,
        rows: PartitionRows<'_>,
        frames: &[Range<usize>],
        reads: bool,
    ) -> Result<Vec<ArrayRef>> {
        let (mut pending, mut results) = (Pending::default(), Vec::new());
        for next in frames {
            let last = std::mem::replace(&mut self.range, next.clone());
            for (from, other, weight) in [(&last, next, -1), (next, &last, 1)] {
                let before = from.start..from.end.min(other.start);
                for row in before.chain(from.start.max(other.end)..from.end) {
                    pending.ids.push(rows.entries[row].id);
                    pending.weights.push(weight);
                    if pending.ids.len() == CHUNK_ROWS {
                        self.apply(call, rows.store, std::mem::take(&mut pending), &mut results)?;
                    }
                }
            }
            pending.reads.extend(reads.then_some(pending.ids.len()));
        }
        self.apply(call, rows.store, pending, &mut results)?;
        Ok(results)
    }

    fn apply(
        &mut self,
        call: &StoredCall,
        store: &RowStore,
        Pending { ids, weights, reads }: Pending,
        results: &mut Vec<ArrayRef>,
    ) -> Result<()> {
        let (mut start, mut unread) = (0, &reads[..]);
        while start < ids.len() || !unread.is_empty() {
            let bytes = |len| call.gathered_bytes(store, ids[start..][..len].iter().copied());
            let end = start + chunk_len(ids.len() - start, &bytes);
            let own;
            (own, unread) = unread.split_at(unread.partition_point(|read| *read <= end));
            let columns = call.gather(store, &ids[start..end])?;
            let (arguments, filter) = columns.split_at(call.call.arguments.len());
            let filter = filter.first().map(|condition| is_true(condition.as_boolean()));
            results.push(self.aggregate.apply(FrameMoves {
                arguments,
                filter: filter.as_ref(),
                weights: &weights[start..end],
                reads: &own.iter().map(|read| read - start).collect::<Vec<_>>(),
            })?);
            start = end;
        }
        Ok(())
    }
}

fn is_true(condition: &BooleanArray) -> BooleanArray {
    let values = condition.values();
    condition.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner()).into()
}
