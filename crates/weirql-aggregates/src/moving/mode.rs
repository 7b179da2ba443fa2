//! `mode` over a moving frame.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use weirql_types::Result;

use super::value_counts::{Value, ValueCounts};
use super::{FrameMoves, Move, MovingAggregate, merge_multiset};
use crate::codec::Codec;

pub(super) struct MovingMode {
    codec: Codec,
    counts: ValueCounts,
    /// The commonest value first; of several, the least.
    ranked: BTreeSet<(Reverse<i64>, Value)>,
}

impl MovingMode {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        let (counts, ranked) = Default::default();
        Ok(Self { codec: Codec::new(data_type)?, counts, ranked })
    }
}

impl MovingAggregate for MovingMode {
    fn merge(&mut self, state: &[ArrayRef]) -> Result<()> {
        merge_multiset(self, state, |values| vec![values])
    }

    fn apply(&mut self, moves: FrameMoves<'_>) -> Result<ArrayRef> {
        let values = self.codec.encode_keys(&moves.arguments[0])?;
        let mut modes = Vec::with_capacity(moves.reads.len());
        moves.visit(moves.arguments, |step| match step {
            Move::Read => modes.push(self.ranked.first().map(|(_, value)| value.clone())),
            Move::Row { row, weight } => {
                let before = self.counts.add(values.value(row), weight);
                let entry = (Reverse(before), Value::from_slice(values.value(row)));
                self.ranked.remove(&entry);
                if before + weight > 0 {
                    self.ranked.insert((Reverse(before + weight), entry.1));
                }
            }
        });
        self.codec.decode(modes.iter().map(|mode| mode.as_deref()))
    }

    /// The tree has a second copy of each value and count.
    fn size(&self) -> usize {
        2 * self.counts.size()
    }
}
