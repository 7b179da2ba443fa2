//! A function of small state over a moving frame. The rows between two reads make a group, and
//! each group is merged into the next.

use arrow::array::ArrayRef;
use weirql_types::Result;

use super::{FrameMoves, MovingAggregate};
use crate::{AggregateFunction, Ordinals, Rows};

/// A row has a weight of 1 or -1. It may leave only if the function can subtract.
pub(super) struct RunningTotals {
    function: AggregateFunction,
    /// The state of the frame, once it has had rows.
    state: Option<Vec<ArrayRef>>,
}

impl RunningTotals {
    pub(super) fn new(function: AggregateFunction) -> Self {
        Self { function, state: None }
    }
}

impl MovingAggregate for RunningTotals {
    fn merge(&mut self, state: &[ArrayRef]) -> Result<()> {
        let mut total = self.function.accumulator();
        total.grow(1);
        self.state
            .as_deref()
            .into_iter()
            .chain([state])
            .try_for_each(|it| total.merge(it, &[0]))?;
        self.state = Some(total.state(&[0])?);
        Ok(())
    }

    fn apply(&mut self, moves: FrameMoves<'_>) -> Result<ArrayRef> {
        let FrameMoves { arguments, filter, weights, reads } = moves;
        let mut groups = Vec::with_capacity(weights.len());
        for (group, end) in (0..).zip(reads.iter().chain([&weights.len()])) {
            groups.resize(*end, group);
        }
        let signs: Vec<_> = weights.iter().map(|weight| weight.signum() as i32).collect();
        let weights = signs.contains(&-1).then_some(&signs[..]);
        let mut totals = self.function.accumulator();
        totals.grow(reads.len() + 1);
        if let Some(state) = &self.state {
            totals.merge(state, &[0])?;
        }
        let ordinals = Ordinals::From(0);
        totals.update(Rows { arguments, groups: &groups, filter, weights, ordinals })?;
        let all: Vec<_> = (0..=reads.len() as u32).collect();
        let (read, last) = all.split_at(reads.len());
        totals.merge_groups(read, &all[1..])?;
        self.state = Some(totals.state(last)?);
        totals.evaluate(read)
    }

    fn size(&self) -> usize {
        self.state.iter().flatten().map(|column| column.get_array_memory_size()).sum()
    }
}
