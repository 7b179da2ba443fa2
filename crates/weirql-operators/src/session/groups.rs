//! The accumulators of sessions, in which a session's id is its group.

use arrow::array::ArrayRef;
use weirql_aggregates::{Accumulator, Ordinals};
use weirql_types::Result;

use crate::AggregateCall;

pub(super) struct Groups(Vec<Box<dyn Accumulator>>);

impl Groups {
    pub(super) fn new(calls: &[AggregateCall]) -> Self {
        Self(calls.iter().map(|call| call.function.accumulator()).collect())
    }

    pub(super) fn grow(&mut self, groups: usize) {
        self.0.iter_mut().for_each(|accumulator| accumulator.grow(groups));
    }

    pub(super) fn update(
        &mut self,
        calls: &[AggregateCall],
        columns: &[ArrayRef],
        groups: &[u32],
        ordinals: Ordinals<'_>,
    ) -> Result<()> {
        let mut each = self.0.iter_mut().zip(calls);
        each.try_for_each(|(into, call)| call.update(&mut **into, columns, groups, ordinals))
    }

    /// The state columns of every call, end to end.
    pub(super) fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let states = self.0.iter().map(|accumulator| accumulator.state(groups));
        Ok(states.collect::<Result<Vec<_>>>()?.concat())
    }

    pub(super) fn merge(
        &mut self,
        calls: &[AggregateCall],
        mut state: &[ArrayRef],
        groups: &[u32],
    ) -> Result<()> {
        for (into, call) in self.0.iter_mut().zip(calls) {
            let own;
            (own, state) = state.split_at(call.function.state_fields().len());
            into.merge(own, groups)?;
        }
        Ok(())
    }

    /// Merges groups into others, pair by pair.
    pub(super) fn merge_groups(&mut self, from: &[u32], into: &[u32]) -> Result<()> {
        self.0.iter_mut().try_for_each(|accumulator| accumulator.merge_groups(from, into))
    }

    pub(super) fn evaluate(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        self.0.iter().map(|accumulator| accumulator.evaluate(groups)).collect()
    }

    pub(super) fn reset(&mut self, groups: &[u32]) {
        self.0.iter_mut().for_each(|accumulator| accumulator.reset(groups));
    }

    /// Roughly the bytes of the state or the results of these groups.
    pub(super) fn gathered_bytes(&self, groups: &[u32]) -> usize {
        self.0.iter().map(|it| groups.len() * size_of::<u64>() + it.heap_bytes(groups)).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|accumulator| accumulator.size()).sum()
    }
}
