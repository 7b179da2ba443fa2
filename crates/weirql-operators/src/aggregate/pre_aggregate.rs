//! Partial aggregation of one split of the input. This is the only place where a row is aggregated.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::take_arrays;
use hashbrown::HashMap;
use weirql_aggregates::{Accumulator, Ordinals, Rows};
use weirql_types::{
    Result, column_bytes, normalize_floats, taken_bytes, true_rows, unpack_dictionary,
};

use super::accumulators::Accumulators;
use super::spec::NULL_TIME_PANE;
use super::{AggregateCall, AggregateSpec, partial};
use crate::changes::chunk_ranges;
use crate::lateness::times_of;
use crate::state::{ABSENT, KeyTable, rows_by_owner};
use crate::{Changes, DroppedRows, Watermark};

/// A split of a stream seldom spans more panes than this; the rest share a hash table.
const DENSE_PANES: usize = 16;

/// Grouping is judged over this many rows at a time.
const SAMPLE_ROWS: usize = 1 << 15;
/// If at least nine in ten of those open a group, this many rows are then passed on ungrouped.
const UNGROUPED_ROWS: usize = 3 * SAMPLE_ROWS;

/// Reduces rows to partial aggregates: one row of state per pane and key.
///
/// Where keys seldom repeat within a split, looking them up would save nothing. Each row then
/// becomes a partial aggregate of its own. That depends on the rows alone, and not on the shards.
pub struct PreAggregate {
    spec: Arc<AggregateSpec>,
    late: Watermark,
    next_ordinal: u64,
    keys: KeyTable,
    slots: Slots,
    accumulators: Accumulators,
    /// The rows grouped since grouping was last judged, and the slots that there were then.
    sample: (usize, usize),
    /// How many more rows are to be passed on ungrouped.
    to_pass_on: usize,
    /// Per shard, the partial aggregates of those rows.
    ungrouped: Vec<Vec<Changes>>,
    ungrouped_bytes: usize,
}

impl PreAggregate {
    /// For a split whose rows are numbered from `first_ordinal`, and go to this many `shards`. The
    /// watermark `late` decides which rows are late.
    pub fn new(
        spec: Arc<AggregateSpec>,
        late: Watermark,
        first_ordinal: u64,
        shards: usize,
    ) -> Self {
        Self {
            late,
            next_ordinal: first_ordinal,
            keys: KeyTable::new(&spec.layout),
            slots: Slots::default(),
            accumulators: Accumulators::new(&spec),
            sample: (0, 0),
            to_pass_on: 0,
            ungrouped: vec![Vec::new(); shards],
            ungrouped_bytes: 0,
            spec,
        }
    }

    /// Adds rows, and reports those that miss a group because they are late or have no event time.
    pub fn push(&mut self, input: Changes) -> Result<Option<DroppedRows>> {
        let times = self.spec.time_column(input.rows.columns());
        let dropped = times.and_then(|times| self.spec.lateness().check(times, self.late));
        let input = match &dropped {
            Some(dropped) => input.filter(&dropped.keep_mask())?,
            None => input,
        };
        match self.to_pass_on {
            0 => self.group(&input)?,
            _ => self.pass_on(&input)?,
        }
        self.next_ordinal += input.len() as u64;
        Ok(dropped)
    }

    /// Roughly the memory that the partial aggregates take so far. It is the same for any number of
    /// shards.
    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.slots.bytes() + self.accumulators.bytes() + self.ungrouped_bytes
    }

    /// The input for each shard so far. Later rows go into new partial aggregates.
    pub fn flush(&mut self) -> Result<Vec<Vec<Changes>>> {
        let next = Self::new(self.spec.clone(), self.late, self.next_ordinal, self.ungrouped.len());
        let next = Self { to_pass_on: self.to_pass_on, ..next };
        std::mem::replace(self, next).finish()
    }

    /// The input for each shard.
    pub fn finish(self) -> Result<Vec<Vec<Changes>>> {
        let (mut shards, owners) = (self.ungrouped, &self.slots.owners);
        let (panes, ids): (Vec<_>, Vec<_>) = owners.iter().copied().unzip();
        let keys = self.keys.columns(&ids)?;
        let grouped = partials(&self.spec, &keys, &panes, &self.accumulators, shards.len())?;
        for (shard, rows) in shards.iter_mut().zip(grouped) {
            shard.splice(..0, rows);
        }
        Ok(shards)
    }

    fn group(&mut self, input: &Changes) -> Result<()> {
        let (spec, columns) = (&*self.spec, input.rows.columns());
        let mut groups = self.keys.intern(&columns[..spec.keys], input.len())?;
        for_each_pane(spec, input, |pane, rows| {
            self.slots.assign(pane, &mut groups[rows], self.keys.len());
        })?;
        self.accumulators.grow(self.slots.owners.len());
        update(spec, &mut self.accumulators, input, &groups, self.next_ordinal)?;
        let (rows, slots) = (self.sample.0 + input.len(), self.slots.owners.len());
        self.sample.0 = rows;
        if rows >= SAMPLE_ROWS {
            let is_futile = 10 * (slots - self.sample.1) >= 9 * rows;
            self.to_pass_on = if is_futile { UNGROUPED_ROWS } else { 0 };
            self.sample = (0, slots);
        }
        Ok(())
    }

    fn pass_on(&mut self, input: &Changes) -> Result<()> {
        let (spec, mut panes) = (&*self.spec, Vec::with_capacity(input.len()));
        for_each_pane(spec, input, |pane, rows| panes.resize(rows.end, pane))?;
        let mut accumulators = Accumulators::new(spec);
        accumulators.grow(input.len());
        let groups: Vec<_> = (0..input.len() as u32).collect();
        update(spec, &mut accumulators, input, &groups, self.next_ordinal)?;
        let key = |key: &ArrayRef| Ok(normalize_floats(&unpack_dictionary(key)?));
        let keys: Vec<_> =
            input.rows.columns()[..spec.keys].iter().map(key).collect::<Result<_>>()?;
        let key_bytes: usize = keys.iter().map(|key| column_bytes(key)).sum();
        self.ungrouped_bytes += key_bytes + size_of_val(&panes[..]) + accumulators.bytes();
        let all = partials(spec, &keys, &panes, &accumulators, self.ungrouped.len())?;
        self.ungrouped.iter_mut().zip(all).for_each(|(shard, rows)| shard.extend(rows));
        self.to_pass_on = self.to_pass_on.saturating_sub(input.len());
        Ok(())
    }
}

/// Per shard, its groups as chunks of partial aggregates. Each group has a row of `keys`.
fn partials(
    spec: &AggregateSpec,
    keys: &[ArrayRef],
    panes: &[i64],
    accumulators: &Accumulators,
    shards: usize,
) -> Result<Vec<Vec<Changes>>> {
    let bytes = |groups: &[u32]| {
        let keys = keys.iter().map(|key| taken_bytes(key, groups));
        keys.sum::<usize>() + accumulators.gathered_bytes(groups)
    };
    let encode = |mut groups: Vec<u32>| {
        groups.sort_by_key(|group| panes[*group as usize]);
        let mut chunks = Vec::new();
        for run in chunk_ranges(groups.len(), |run| bytes(&groups[run])) {
            let groups = &groups[run];
            let panes = groups.iter().map(|group| panes[*group as usize]).collect();
            let keys = take_arrays(keys, &UInt32Array::from(groups.to_vec()), None)?;
            partial::encode(spec, (keys, panes), accumulators, groups, &mut |rows| {
                chunks.push(rows);
                Ok(())
            })?;
        }
        Ok(chunks)
    };
    rows_by_owner(keys, panes.len(), shards)?.into_iter().map(encode).collect()
}

fn update(
    spec: &AggregateSpec,
    accumulators: &mut Accumulators,
    input: &Changes,
    groups: &[u32],
    first_ordinal: u64,
) -> Result<()> {
    let weights = input.weights.as_ref().map(|weights| &weights.values()[..]);
    spec.calls.iter().zip(&mut accumulators.calls).try_for_each(|(call, accumulator)| {
        call.with_rows(input.rows.columns(), groups, Ordinals::From(first_ordinal), |rows| {
            accumulator.update(Rows { weights, ..rows })
        })
    })
}

/// Calls `each` with the runs of rows that share a pane, in order.
fn for_each_pane(
    spec: &AggregateSpec,
    input: &Changes,
    mut each: impl FnMut(i64, Range<usize>),
) -> Result<()> {
    let Some(times) = spec.time_column(input.rows.columns()).map(|times| times_of(times)) else {
        each(0, 0..input.len());
        return Ok(());
    };
    let (values, nulls) = (times.values(), times.nulls().filter(|n| n.null_count() > 0));
    let mut start = 0;
    // Neighbouring rows mostly share a pane, so the division is done once per run.
    while start < values.len() {
        let (pane, length) = match nulls {
            Some(nulls) if nulls.is_null(start) => (NULL_TIME_PANE, 1),
            Some(_) => (spec.locate(values[start])?.0, 1),
            None => {
                let (pane, span) = spec.locate(values[start])?;
                let more = values[start + 1..].iter().take_while(|time| span.contains(time));
                (pane, 1 + more.count())
            }
        };
        each(pane, start..start + length);
        start += length;
    }
    Ok(())
}

impl AggregateCall {
    /// Adds the rows of `columns` to their groups.
    pub(crate) fn update(
        &self,
        accumulator: &mut dyn Accumulator,
        columns: &[ArrayRef],
        groups: &[u32],
        ordinals: Ordinals<'_>,
    ) -> Result<()> {
        self.with_rows(columns, groups, ordinals, |rows| accumulator.update(rows))
    }

    fn with_rows(
        &self,
        columns: &[ArrayRef],
        groups: &[u32],
        ordinals: Ordinals<'_>,
        then: impl FnOnce(Rows<'_>) -> Result<()>,
    ) -> Result<()> {
        let arguments: Vec<_> = self.arguments.iter().map(|i| columns[*i].clone()).collect();
        let filter =
            self.filter.map(|i| BooleanArray::new(true_rows(columns[i].as_boolean()), None));
        then(Rows {
            arguments: &arguments,
            groups,
            filter: filter.as_ref(),
            weights: None,
            ordinals,
        })
    }
}

/// Numbers the pairs of a pane and a key id.
#[derive(Default)]
struct Slots {
    /// The pane and key id of each slot.
    owners: Vec<(i64, u32)>,
    /// For the first panes seen, the slot by key id.
    dense: Vec<(i64, Vec<u32>)>,
    sparse: HashMap<(i64, u32), u32>,
}

impl Slots {
    fn bytes(&self) -> usize {
        let dense: usize = self.dense.iter().map(|(_, slots)| size_of_val(&slots[..])).sum();
        size_of_val(&self.owners[..]) + dense + 2 * size_of::<(i64, u64)>() * self.sparse.len()
    }

    /// Replaces ids below `keys` with their slots in `pane`.
    fn assign(&mut self, pane: i64, ids: &mut [u32], keys: usize) {
        let mut open = |id: u32| {
            self.owners.push((pane, id));
            self.owners.len() as u32 - 1
        };
        let known = self.dense.iter().position(|(dense, _)| *dense == pane);
        if known.is_none() && self.dense.len() == DENSE_PANES {
            for id in ids {
                *id = *self.sparse.entry((pane, *id)).or_insert_with(|| open(*id));
            }
            return;
        }
        let index = known.unwrap_or_else(|| {
            self.dense.push((pane, Vec::new()));
            self.dense.len() - 1
        });
        let slots = &mut self.dense[index].1;
        slots.resize(keys, ABSENT);
        for id in ids {
            let slot = &mut slots[*id as usize];
            if *slot == ABSENT {
                *slot = open(*id);
            }
            *id = *slot;
        }
    }
}
