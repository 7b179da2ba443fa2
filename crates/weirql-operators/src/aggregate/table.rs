//! The groups of one pane.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use weirql_aggregates::Accumulator;
use weirql_types::Result;

use super::{AggregateSpec, Timing};
use crate::lateness::times_of;
use crate::state::KeyTable;

/// What an accumulator takes before it has any group.
const ACCUMULATOR_BYTES: usize = 96;

/// The state columns of each call, for some groups.
pub(super) type State = Vec<Vec<ArrayRef>>;

/// The accumulator of each call, over the same groups.
pub(super) struct Accumulators(pub(super) Vec<Box<dyn Accumulator>>);

impl Accumulators {
    pub(super) fn new(spec: &AggregateSpec) -> Self {
        Self(spec.calls.iter().map(|call| call.function.accumulator()).collect())
    }

    pub(super) fn grow(&mut self, groups: usize) {
        self.0.iter_mut().for_each(|accumulator| accumulator.grow(groups));
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|accumulator| ACCUMULATOR_BYTES + accumulator.size()).sum()
    }

    pub(super) fn merge(&mut self, state: &State, groups: &[u32]) -> Result<()> {
        self.0.iter_mut().zip(state).try_for_each(|(into, state)| into.merge(state, groups))
    }

    pub(super) fn state(&self, groups: &[u32]) -> Result<State> {
        self.0.iter().map(|accumulator| accumulator.state(groups)).collect()
    }

    pub(super) fn evaluate(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        self.0.iter().map(|accumulator| accumulator.evaluate(groups)).collect()
    }
}

/// Keys with their state, as columns.
pub(super) struct Groups {
    pub(super) keys: Vec<ArrayRef>,
    pub(super) state: State,
    pub(super) len: usize,
}

/// Keys with their results, as columns.
pub(super) struct Results {
    pub(super) columns: Vec<ArrayRef>,
    pub(super) len: usize,
}

/// Keys, and the accumulated state of each under the key's id.
pub(super) struct Table {
    pub(super) keys: KeyTable,
    pub(super) accumulators: Accumulators,
    /// The key that is a time, if one is.
    time_key: Option<usize>,
    /// The earliest value of that key.
    pub(super) earliest: Option<i64>,
    /// How often retractions have left a group with no rows.
    pub(super) emptied: usize,
    /// Its rows and bytes as the total of the panes has them. Reading a group can change its bytes.
    pub(super) counted: (usize, usize),
}

impl Table {
    pub(super) fn new(spec: &AggregateSpec) -> Self {
        Self {
            keys: KeyTable::new(&spec.layout),
            accumulators: Accumulators::new(spec),
            time_key: if let Timing::Key(key) = spec.timing { Some(key) } else { None },
            earliest: None,
            emptied: 0,
            counted: (0, 0),
        }
    }

    /// The id of each key. A new key gets a group that has seen no rows.
    pub(super) fn intern(&mut self, keys: &[ArrayRef], len: usize) -> Result<Vec<u32>> {
        let ids = self.keys.intern(keys, len)?;
        self.accumulators.grow(self.keys.len());
        let earliest = self.time_key.and_then(|key| arrow::compute::min(&times_of(&keys[key])));
        self.earliest = self.earliest.into_iter().chain(earliest).min();
        Ok(ids)
    }

    /// Roughly the memory that the table takes.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.keys.bytes() + self.accumulators.bytes()
    }

    /// Merges groups in, and returns their ids.
    pub(super) fn merge(&mut self, groups: &Groups) -> Result<Vec<u32>> {
        let ids = self.intern(&groups.keys, groups.len)?;
        self.accumulators.merge(&groups.state, &ids)?;
        Ok(ids)
    }

    /// Keeps only the groups that `keep` picks from each chunk of ids.
    pub(super) fn retain(
        &mut self,
        spec: &AggregateSpec,
        keep: impl Fn(&Self, Vec<u32>) -> Result<Vec<u32>>,
    ) -> Result<()> {
        let old = std::mem::replace(self, Self::new(spec));
        old.keys
            .id_chunks()
            .try_for_each(|ids| self.merge(&old.groups(&keep(&old, ids)?)?).map(drop))
    }

    /// Those of the groups whose time, which is a key, passes `test`.
    pub(super) fn filter_by_time(
        &self,
        mut ids: Vec<u32>,
        test: impl Fn(i64) -> bool,
    ) -> Result<Vec<u32>> {
        let times = times_of(&self.keys.columns(&ids)?[self.time_key.expect("the time is a key")]);
        let mut times = times.values().iter();
        ids.retain(|_| times.next().is_some_and(|time| test(*time)));
        Ok(ids)
    }

    /// Those of the groups that still have rows, where the last call counts them.
    pub(super) fn non_empty(&self, mut ids: Vec<u32>) -> Result<Vec<u32>> {
        let counts = self.accumulators.0.last().expect("a call counts the rows").evaluate(&ids)?;
        let mut counts = counts.as_primitive::<Int64Type>().values().iter();
        ids.retain(|_| counts.next() != Some(&0));
        Ok(ids)
    }

    /// Counts those of these updated groups that now have no rows.
    pub(super) fn count_emptied(&mut self, spec: &AggregateSpec, ids: &[u32]) -> Result<()> {
        if spec.can_delete_groups() {
            self.emptied += ids.len() - self.non_empty(ids.to_vec())?.len();
        }
        Ok(())
    }

    pub(super) fn groups(&self, ids: &[u32]) -> Result<Groups> {
        let (keys, state) = (self.keys.columns(ids)?, self.accumulators.state(ids)?);
        Ok(Groups { keys, state, len: ids.len() })
    }

    pub(super) fn results(&self, ids: &[u32]) -> Result<Results> {
        let mut columns = self.keys.columns(ids)?;
        columns.extend(self.accumulators.evaluate(ids)?);
        Ok(Results { columns, len: ids.len() })
    }
}
