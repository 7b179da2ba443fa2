//! The values at given positions in a group's ascending order, from which percentiles are made.

use std::sync::Arc;
use std::{iter, mem};

use arrow::array::{ArrayRef, AsArray, NullBufferBuilder};
use arrow::datatypes::{DataType, Int64Type};
use weirql_types::{Error, Result};

use crate::accumulator::{Accumulator, Rows};
use crate::compaction::compact_if_large;
use crate::group_states::{grow, select};
use crate::kernel::Kernel;
use crate::multiset_state::{StateBuilder, read_state, state_fields};
use crate::sort_key::{NormalizedKey, fits_i64};
use crate::unsorted_multiset::UnsortedMultiset;

/// The position of `percentile`'s optional argument that says how many times a row counts.
pub(crate) const FREQUENCY: usize = 2;

/// A function of some order statistics.
pub(crate) trait OrderFunction: Send + Sync + 'static {
    /// Appends the positions that it needs in a group of so many `rows`, which are as many for any
    /// group. They count from 0, and one that is out of range stands for the nearest.
    fn positions(&self, rows: f64, positions: &mut Vec<f64>);

    /// The results of groups with these numbers of `rows`, from the values at their positions.
    /// Those of a group with no rows are null.
    fn finish(&self, values: ArrayRef, rows: &[f64]) -> Result<ArrayRef>;
}

/// The kernel that keeps the values of the first input: exactly, or compacted to a `width`.
pub(crate) fn kernel(
    input_types: Vec<DataType>,
    data_type: DataType,
    width: Option<usize>,
    function: Box<dyn OrderFunction>,
) -> Result<Kernel> {
    let value_type = input_types[0].clone();
    let new = match &value_type {
        DataType::Decimal128(..) => OrderStatistics::<i128>::boxed,
        other if fits_i64(other) => OrderStatistics::<i64>::boxed,
        other => return Err(Error::internal(format!("a percentile is given the type {other}"))),
    };
    let state = state_fields(&value_type);
    let config = Arc::new(Config { value_type, width, function });
    Ok(Kernel { input_types, data_type, state, accumulator: Box::new(move || new(config.clone())) })
}

struct Config {
    value_type: DataType,
    width: Option<usize>,
    function: Box<dyn OrderFunction>,
}

struct OrderStatistics<K> {
    config: Arc<Config>,
    groups: Vec<UnsortedMultiset<K>>,
    /// With a width, how many entries each group takes before it may have to be compacted.
    room: Vec<usize>,
    heap_bytes: usize,
}

impl<K: NormalizedKey> OrderStatistics<K> {
    fn boxed(config: Arc<Config>) -> Box<dyn Accumulator> {
        Box::new(Self { config, groups: Vec::new(), room: Vec::new(), heap_bytes: 0 })
    }

    #[inline(always)]
    fn edit(&mut self, group: usize, add: impl FnOnce(&mut UnsortedMultiset<K>)) {
        let multiset = &mut self.groups[group];
        let (before, len) = (multiset.heap_bytes(), multiset.len());
        add(multiset);
        if let Some(room) = self.room.get_mut(group) {
            *room = room.saturating_sub(multiset.len() - len);
        }
        if multiset.is_check_due() && multiset.is_mostly_duplicates() {
            multiset.consolidate();
        }
        self.heap_bytes = self.heap_bytes + multiset.heap_bytes() - before;
    }

    /// Compacts those of `groups` that have run out of room.
    fn compact(&mut self, groups: &[u32]) {
        let Some(width) = self.config.width else { return };
        for group in groups.iter().map(|group| *group as usize) {
            if self.room[group] == 0 {
                let multiset = &mut self.groups[group];
                self.heap_bytes -= multiset.heap_bytes();
                multiset
                    .consolidate_with(|all| self.room[group] = compact_if_large(all, width).max(1));
                self.heap_bytes += multiset.heap_bytes();
            }
        }
    }
}

/// Puts the keys that belong at `positions` there. Those ascend, and `keys` starts at `offset`.
fn select_positions<K: Ord>(keys: &mut [K], offset: usize, positions: &[usize]) {
    let (before, [middle, after @ ..]) = positions.split_at(positions.len() / 2) else { return };
    let (lower, _, upper) = keys.select_nth_unstable(middle - offset);
    select_positions(lower, offset, before);
    select_positions(upper, middle + 1, after);
}

/// Finds order statistics, with buffers that serve one group after another.
#[derive(Default)]
struct Selector<K> {
    keys: Vec<K>,
    indices: Vec<usize>,
    /// For each distinct key, the number of rows up to and including it.
    ends: Vec<f64>,
}

impl<K: NormalizedKey> Selector<K> {
    /// Appends to `found` the keys at `positions` of a `multiset` that is not empty.
    fn find(&mut self, multiset: &UnsortedMultiset<K>, positions: &[f64], found: &mut Vec<K>) {
        if let Some(keys) = multiset.as_keys() {
            let indices = positions.iter().map(|at| (*at as usize).min(keys.len() - 1));
            self.indices.clear();
            self.indices.extend(indices.clone());
            self.indices.sort_unstable();
            self.indices.dedup();
            keys.clone_into(&mut self.keys);
            select_positions(&mut self.keys, 0, &self.indices);
            return found.extend(indices.map(|at| self.keys[at]));
        }
        let (mut multiset, mut rows) = (multiset.clone(), 0.0);
        let buckets = multiset.consolidate();
        self.ends.clear();
        self.ends.extend(buckets.iter().map(|(_, count)| {
            rows += *count as f64;
            rows
        }));
        found.extend(positions.iter().map(|at| {
            let bucket = buckets.get(self.ends.partition_point(|end| end <= at));
            bucket.or(buckets.last()).map_or_else(K::default, |(key, _)| *key)
        }));
    }
}

impl<K: NormalizedKey> Accumulator for OrderStatistics<K> {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, UnsortedMultiset::default);
        if let Some(width) = self.config.width {
            grow(&mut self.room, groups, || 2 * width);
        }
    }

    fn reset(&mut self, groups: &[u32]) {
        for group in groups {
            self.heap_bytes -= mem::take(&mut self.groups[*group as usize]).heap_bytes();
            if let Some(width) = self.config.width {
                self.room[*group as usize] = 2 * width;
            }
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let keys = K::encode(&rows.arguments[0]);
        let Some(frequencies) = rows.arguments.get(FREQUENCY) else {
            rows.visit(rows.arguments, |row, group| {
                self.edit(group, |multiset| multiset.push(keys[row], 1))
            });
            self.compact(rows.groups);
            return Ok(());
        };
        let (frequencies, mut negative) = (frequencies.as_primitive::<Int64Type>().values(), None);
        rows.visit(rows.arguments, |row, group| match frequencies[row] {
            0 => {}
            times @ 1.. => self.edit(group, |multiset| multiset.push(keys[row], times)),
            times => negative = Some(times),
        });
        negative.map_or(Ok(()), |times| {
            Err(Error::data(format!("the frequency of a percentile cannot be {times}"))
                .with_help("filter out the rows whose frequency is negative"))
        })
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        read_state(state, groups, |group, keys, counts| {
            self.edit(group, |multiset| multiset.extend(keys, counts));
        });
        self.compact(groups);
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let multisets = select(&self.groups, groups);
        let mut state =
            StateBuilder::with_capacity(multisets.clone().map(UnsortedMultiset::len).sum());
        multisets.for_each(|multiset| state.push(multiset, iter::empty()));
        state.finish(&self.config.value_type)
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let Config { value_type, function, .. } = &*self.config;
        let (mut selector, mut positions) = (Selector::default(), Vec::new());
        let (mut found, mut nulls) = (Vec::new(), NullBufferBuilder::new(groups.len()));
        let mut row_counts = Vec::with_capacity(groups.len());
        for multiset in select(&self.groups, groups) {
            let rows = match multiset.as_keys() {
                Some(keys) => keys.len() as f64,
                None => multiset.entries().map(|(_, count)| i128::from(count)).sum::<i128>() as f64,
            };
            row_counts.push(rows);
            positions.clear();
            function.positions(rows, &mut positions);
            if rows == 0.0 {
                found.resize(found.len() + positions.len(), K::default());
                nulls.append_n_nulls(positions.len());
            } else {
                selector.find(multiset, &positions, &mut found);
                nulls.append_n_non_nulls(positions.len());
            }
        }
        function.finish(K::decode(found, nulls.finish(), value_type)?, &row_counts)
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + size_of_val(&self.room[..]) + self.heap_bytes
    }
}
