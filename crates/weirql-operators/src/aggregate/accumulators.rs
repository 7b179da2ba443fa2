//! The state of every call for the same groups: in memory, and for large groups partly on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use weirql_aggregates::{Accumulator, SpilledValues};
use weirql_types::{CHUNK_BYTES, MAX_CHUNK_BYTES, Result, SpillFile};

use super::AggregateSpec;
use crate::changes::chunk_ranges;

/// What an accumulator takes before it has any group.
const ACCUMULATOR_BYTES: usize = 96;

/// The state of some groups, with a row for each.
pub(super) struct State {
    /// The columns of each call.
    pub(super) columns: Vec<Vec<ArrayRef>>,
    /// What else they have on disk, after the row and the call that it belongs to.
    pub(super) spilled: Vec<(usize, usize, SpilledValues)>,
}

impl State {
    pub(super) fn in_memory(columns: Vec<Vec<ArrayRef>>) -> Self {
        Self { columns, spilled: Vec::new() }
    }

    /// The state of one group that has seen no rows. Merging it changes nothing.
    pub(super) fn blank(spec: &AggregateSpec) -> Result<Self> {
        let mut accumulators = Accumulators::new(spec);
        accumulators.grow(1);
        accumulators.state(&[0])
    }

    /// The same, but with other columns for one call.
    pub(super) fn with_call(&self, call: usize, columns: Vec<ArrayRef>) -> Self {
        let mut state = Self::in_memory(self.columns.clone());
        state.columns[call] = columns;
        state
    }
}

/// The accumulator of each call, over the same groups.
pub(super) struct Accumulators {
    pub(super) calls: Vec<Box<dyn Accumulator>>,
    /// The values on disk, by group and call.
    spilled: BTreeMap<(u32, usize), SpilledValues>,
    spilled_bytes: usize,
    /// The bytes of the largest group, if that is larger than a chunk. Reading it makes a copy.
    largest: usize,
    /// What the state of any group takes, besides what it allocates.
    group_bytes: usize,
}

impl Accumulators {
    pub(super) fn new(spec: &AggregateSpec) -> Self {
        Self {
            calls: spec.calls.iter().map(|call| call.function.accumulator()).collect(),
            spilled: BTreeMap::new(),
            spilled_bytes: 0,
            largest: 0,
            group_bytes: spec.group_bytes,
        }
    }

    pub(super) fn grow(&mut self, groups: usize) {
        self.calls.iter_mut().for_each(|accumulator| accumulator.grow(groups));
    }

    /// Roughly the memory that the state takes, with that which reading it needs.
    pub(super) fn bytes(&self) -> usize {
        let calls = self.calls.iter().map(|accumulator| ACCUMULATOR_BYTES + accumulator.size());
        calls.sum::<usize>() + self.spilled_bytes + self.largest
    }

    /// Roughly the bytes of the state or the results of `groups`, by which they are cut into chunks.
    pub(super) fn gathered_bytes(&self, groups: &[u32]) -> usize {
        groups.len() * self.group_bytes + self.heap_bytes(groups)
    }

    fn heap_bytes(&self, groups: &[u32]) -> usize {
        self.calls.iter().map(|accumulator| accumulator.heap_bytes(groups)).sum()
    }

    pub(super) fn merge(&mut self, state: &State, groups: &[u32]) -> Result<()> {
        for (accumulator, columns) in self.calls.iter_mut().zip(&state.columns) {
            accumulator.merge(columns, groups)?;
        }
        for (row, call, values) in &state.spilled {
            self.add_spilled(groups[*row], *call, values)?;
        }
        self.note_largest(groups);
        Ok(())
    }

    /// Merges each of the groups `from` of `source` into that of `into`, a chunk at a time.
    pub(super) fn merge_from(
        &mut self,
        spec: &AggregateSpec,
        source: &Self,
        from: &[u32],
        into: &[u32],
    ) -> Result<()> {
        chunk_ranges(from.len(), |run| source.gathered_bytes(&from[run])).try_for_each(|run| {
            let into = &into[run.clone()];
            source.state_in_parts(spec, &from[run], &mut |state| self.merge(&state, into))
        })
    }

    /// Merges each of the groups `from` into that of `into`. No group is in both.
    pub(super) fn merge_groups(&mut self, from: &[u32], into: &[u32]) -> Result<()> {
        let runs: Vec<_> =
            chunk_ranges(from.len(), |run| self.gathered_bytes(&from[run])).collect();
        runs.into_iter()
            .try_for_each(|run| self.merge(&self.state(&from[run.clone()])?, &into[run]))
    }

    /// Frees what `groups` have allocated. They are not read again.
    pub(super) fn release(&mut self, groups: &[u32]) {
        let holders = self.calls.iter_mut().filter(|call| call.heap_bytes(groups) > 0);
        holders.for_each(|accumulator| accumulator.reset(groups));
    }

    fn state(&self, groups: &[u32]) -> Result<State> {
        let columns = self.calls.iter().map(|accumulator| accumulator.state(groups));
        Ok(State { columns: columns.collect::<Result<_>>()?, spilled: self.spilled_of(groups) })
    }

    /// Passes on the state of one chunk of groups. If that is one very large group, it comes as
    /// several states that merge into it.
    pub(super) fn state_in_parts(
        &self,
        spec: &AggregateSpec,
        groups: &[u32],
        to: &mut dyn FnMut(State) -> Result<()>,
    ) -> Result<()> {
        if groups.len() != 1 || self.heap_bytes(groups) <= MAX_CHUNK_BYTES {
            return to(self.state(groups)?);
        }
        let (blank, mut large) = (State::blank(spec)?, Vec::new());
        let mut first = State { columns: blank.columns.clone(), spilled: self.spilled_of(groups) };
        for (call, accumulator) in self.calls.iter().enumerate() {
            if accumulator.heap_bytes(groups) > MAX_CHUNK_BYTES / self.calls.len() {
                large.push(call);
            } else {
                first.columns[call] = accumulator.state(groups)?;
            }
        }
        to(first)?;
        large.into_iter().try_for_each(|call| {
            self.calls[call].state_in_parts(groups[0], &mut |part| to(blank.with_call(call, part)))
        })
    }

    pub(super) fn evaluate(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let evaluate = |(call, accumulator): (usize, &dyn Accumulator)| {
            if self.spilled.is_empty() || groups.is_empty() {
                return accumulator.evaluate(groups);
            }
            let spilled = |group: &u32| self.spilled.get(&(*group, call));
            let runs = groups.chunk_by(|a, b| spilled(a).is_none() && spilled(b).is_none());
            let results = runs.map(|run| match spilled(&run[0]) {
                Some(values) => values.evaluate(accumulator, run[0]),
                None => accumulator.evaluate(run),
            });
            let results = results.collect::<Result<Vec<_>>>()?;
            Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
        };
        self.calls.iter().map(Box::as_ref).enumerate().map(evaluate).collect()
    }

    /// Moves to `file` the values of each call and group that take over `least` bytes, if the
    /// function allows. There are `groups` groups.
    pub(super) fn spill(
        &mut self,
        groups: usize,
        least: usize,
        file: &Arc<SpillFile>,
    ) -> Result<()> {
        let is_candidate = |call: &dyn Accumulator| call.can_spill() && call.size() > least;
        if !self.calls.iter().map(Box::as_ref).any(is_candidate) {
            return Ok(());
        }
        let groups = Vec::from_iter(0..groups as u32);
        for call in 0..self.calls.len() {
            let (accumulator, mut large) = (&*self.calls[call], Vec::new());
            if is_candidate(accumulator) {
                find_large(&groups, least, &|groups| accumulator.heap_bytes(groups), &mut large);
            }
            for (group, _) in large {
                let mut values = SpilledValues::new(&*self.calls[call], file)?;
                values.take_from(&mut *self.calls[call], group)?;
                self.add_spilled(group, call, &values)?;
            }
        }
        self.largest = 0;
        self.note_largest(&groups);
        Ok(())
    }

    fn add_spilled(&mut self, group: u32, call: usize, values: &SpilledValues) -> Result<()> {
        let all = match self.spilled.remove(&(group, call)) {
            Some(mut known) => {
                self.spilled_bytes -= known.size();
                known.merge(values)?;
                known
            }
            None => values.clone(),
        };
        self.spilled_bytes += all.size();
        self.spilled.insert((group, call), all);
        Ok(())
    }

    fn spilled_of(&self, groups: &[u32]) -> Vec<(usize, usize, SpilledValues)> {
        if self.spilled.is_empty() {
            return Vec::new();
        }
        let own = groups.iter().enumerate().flat_map(|(row, group)| {
            let calls = self.spilled.range((*group, 0)..(*group, self.calls.len()));
            calls.map(move |((_, call), values)| (row, *call, values.clone()))
        });
        own.collect()
    }

    fn note_largest(&mut self, groups: &[u32]) {
        let (least, mut large) = (self.largest.max(CHUNK_BYTES), Vec::new());
        find_large(groups, least, &|groups| self.heap_bytes(groups), &mut large);
        self.largest = large.into_iter().map(|(_, bytes)| bytes).fold(self.largest, usize::max);
    }
}

/// Appends to `found` those of `groups` that take over `least` bytes, with their sizes. It asks for
/// the `bytes` of many at once, since few are that large.
fn find_large(
    groups: &[u32],
    least: usize,
    bytes: &dyn Fn(&[u32]) -> usize,
    found: &mut Vec<(u32, usize)>,
) {
    match (groups, bytes(groups)) {
        (_, total) if total <= least => {}
        ([group], total) => found.push((*group, total)),
        (_, total) => {
            let parts = groups.chunks(groups.len().div_ceil(2 * total.div_ceil(least)));
            parts.for_each(|part| find_large(part, least, bytes, found));
        }
    }
}
