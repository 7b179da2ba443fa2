//! The groups of one pane.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use weirql_types::Result;

use super::accumulators::{Accumulators, State};
use super::partial::{self, PartialSink};
use super::{AggregateSpec, Timing};
use crate::CHUNK_ROWS;
use crate::changes::{chunk_len, chunk_ranges};
use crate::lateness::times_of;
use crate::state::KeyTable;

/// Picks some of a table's ids.
type Pick<'a> = &'a dyn Fn(&Table, Vec<u32>) -> Result<Vec<u32>>;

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
    /// The number of groups that retractions have left with no rows.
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

    pub(super) fn merge(&mut self, groups: &Groups) -> Result<()> {
        let ids = self.intern(&groups.keys, groups.len)?;
        self.accumulators.merge(&groups.state, &ids)
    }

    /// Moves the state of the groups `from` of `source` into the groups `into`, of which those
    /// below `known` have had rows.
    pub(super) fn absorb(
        &mut self,
        spec: &AggregateSpec,
        source: &mut Self,
        (from, into): (&[u32], &[u32]),
        known: u32,
    ) -> Result<()> {
        if self.emptied > 0 {
            let old = into.iter().copied().filter(|id| *id < known).collect();
            self.emptied = self.emptied.saturating_sub(self.count_empty(spec, old)?);
        }
        self.accumulators.merge_from(spec, &source.accumulators, from, into)?;
        source.accumulators.release(from);
        if spec.can_delete_groups() {
            self.emptied += self.count_empty(spec, into.to_vec())?;
        }
        Ok(())
    }

    /// Moves in those groups of `source` that `pick` leaves of each chunk of its ids.
    pub(super) fn absorb_table(
        &mut self,
        spec: &AggregateSpec,
        source: &mut Self,
        pick: Pick<'_>,
    ) -> Result<()> {
        let (known, mut next) = (self.keys.len() as u32, Some(0));
        while let Some(first_id) = next {
            let ids;
            (ids, next) = source.chunk(first_id);
            let from = pick(source, ids)?;
            let into = self.intern(&source.keys.columns(&from)?, from.len())?;
            self.absorb(spec, source, (&from, &into), known)?;
        }
        Ok(())
    }

    /// Keeps only the groups that have rows, and that `keep` picks from each chunk of ids.
    pub(super) fn retain(
        &mut self,
        spec: &AggregateSpec,
        keep: impl Fn(&Self, Vec<u32>) -> Result<Vec<u32>>,
    ) -> Result<()> {
        let mut old = std::mem::replace(self, Self::new(spec));
        self.absorb_table(spec, &mut old, &|old, ids| old.non_empty(keep(old, ids)?))
    }

    /// Roughly the bytes of the keys and the state of these groups.
    pub(super) fn gathered_bytes(&self, ids: &[u32]) -> usize {
        self.keys.gathered_bytes(ids.iter().copied()) + self.accumulators.gathered_bytes(ids)
    }

    /// One chunk of ids from `first_id` on, and the id that the next starts at.
    pub(super) fn chunk(&self, first_id: u32) -> (Vec<u32>, Option<u32>) {
        let end = self.keys.len() as u32;
        let mut ids: Vec<_> = (first_id..end).take(CHUNK_ROWS).collect();
        ids.truncate(chunk_len(ids.len(), &|len| self.gathered_bytes(&ids[..len])));
        let next = first_id + ids.len() as u32;
        (ids, (next < end).then_some(next))
    }

    /// Passes on those of these groups that have rows, as partial aggregates of this `pane`.
    pub(super) fn partials(
        &self,
        spec: &AggregateSpec,
        pane: i64,
        ids: &[u32],
        to: PartialSink<'_>,
    ) -> Result<()> {
        let ids = self.non_empty(ids.to_vec())?;
        chunk_ranges(ids.len(), |run| self.gathered_bytes(&ids[run])).try_for_each(|run| {
            let ids = &ids[run];
            let keys = (self.keys.columns(ids)?, vec![pane; ids.len()]);
            partial::encode(spec, keys, &self.accumulators, ids, to)
        })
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

    /// Those of the groups that retractions have not left with no rows.
    fn non_empty(&self, ids: Vec<u32>) -> Result<Vec<u32>> {
        if self.emptied == 0 { Ok(ids) } else { self.with_rows(ids) }
    }

    /// Those of the groups that have rows, where the last call counts them.
    fn with_rows(&self, mut ids: Vec<u32>) -> Result<Vec<u32>> {
        let counts = self.accumulators.calls.last().expect("a call counts rows").evaluate(&ids)?;
        let mut counts = counts.as_primitive::<Int64Type>().values().iter();
        ids.retain(|_| counts.next() != Some(&0));
        Ok(ids)
    }

    /// How many of the groups have no rows, and are therefore not in the result.
    pub(super) fn count_empty(&self, spec: &AggregateSpec, ids: Vec<u32>) -> Result<usize> {
        Ok(if spec.can_delete_groups() { ids.len() - self.with_rows(ids)?.len() } else { 0 })
    }

    pub(super) fn results(&self, ids: &[u32]) -> Result<Results> {
        let mut columns = self.keys.columns(ids)?;
        columns.extend(self.accumulators.evaluate(ids)?);
        Ok(Results { columns, len: ids.len() })
    }
}
