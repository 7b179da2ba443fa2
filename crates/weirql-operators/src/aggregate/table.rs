//! The groups of one pane.

use arrow::array::ArrayRef;
use weirql_aggregates::Accumulator;
use weirql_types::Result;

use super::AggregateSpec;
use crate::keys::KeyTable;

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
#[derive(Default)]
pub(super) struct Results {
    pub(super) columns: Vec<ArrayRef>,
    pub(super) len: usize,
}

/// Keys, and the accumulated state of each under the key's id.
pub(super) struct Table {
    pub(super) keys: KeyTable,
    pub(super) accumulators: Accumulators,
}

impl Table {
    pub(super) fn new(spec: &AggregateSpec) -> Self {
        Self { keys: KeyTable::new(&spec.layout), accumulators: Accumulators::new(spec) }
    }

    /// The id of each key. A new key gets a group that has seen no rows.
    pub(super) fn open(&mut self, keys: &[ArrayRef], len: usize) -> Result<Vec<u32>> {
        let ids = self.keys.number(keys, len)?;
        self.accumulators.grow(self.keys.len());
        Ok(ids)
    }

    /// Roughly the memory that the table takes.
    pub(super) fn bytes(&self) -> usize {
        let states: usize = self.accumulators.0.iter().map(|accumulator| accumulator.size()).sum();
        size_of::<Self>() + self.keys.bytes() + states
    }

    pub(super) fn merge(&mut self, groups: &Groups) -> Result<()> {
        let ids = self.open(&groups.keys, groups.len)?;
        self.accumulators.merge(&groups.state, &ids)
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
