//! The values at given positions in a group's ascending order, from which percentiles are made.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, NullBufferBuilder};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;
use weirql_types::{Error, Result, lock};

use crate::accumulator::{Accumulator, Rows, StateSink};
use crate::compaction::compact_if_large;
use crate::group_states::{grow, select};
use crate::kernel::Kernel;
use crate::moving::{MovingAggregate, MovingPercentile};
use crate::multiset_state::{StateBuilder, read_state, state_fields, write_key_parts};
use crate::ranked_runs::RankedRuns;
use crate::sort_key::{NormalizedKey, fits_i64};
use crate::spilled::SpilledValues;
use crate::unsorted_multiset::UnsortedMultiset;

/// The position of `percentile`'s optional argument that says how many times a row counts.
pub(crate) const FREQUENCY: usize = 2;

/// A group of this many entries or more is put in order once it is read twice with few new ones.
const MIN_RANKED_LEN: usize = 4096;
/// That is, with less than one new entry in so many.
const FEW_NEW: usize = 16;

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

pub(crate) struct Config {
    pub(crate) value_type: DataType,
    width: Option<usize>,
    pub(crate) function: Box<dyn OrderFunction>,
}

pub(crate) fn negative_frequency(times: i64) -> Error {
    Error::data(format!("the frequency of a percentile cannot be {times}"))
        .with_help("filter out the rows whose frequency is negative")
}

struct OrderStatistics<K> {
    config: Arc<Config>,
    /// Reading a large group may put it in order.
    groups: Mutex<Groups<K>>,
}

#[derive(Default)]
struct Groups<K> {
    unsorted: Vec<UnsortedMultiset<K>>,
    /// The other entries of the groups that have been put in order.
    ranked: HashMap<u32, RankedRuns<K>>,
    /// The length of each large group that has not, when it was last read.
    read_lens: HashMap<u32, usize>,
    /// With a width, how many entries each group takes before it may have to be compacted.
    room: Vec<usize>,
    heap_bytes: usize,
}

impl<K: NormalizedKey> OrderStatistics<K> {
    fn boxed(config: Arc<Config>) -> Box<dyn Accumulator> {
        Box::new(Self { config, groups: Mutex::default() })
    }

    fn groups_mut(&mut self) -> (&mut Groups<K>, Option<usize>) {
        (self.groups.get_mut().unwrap_or_else(PoisonError::into_inner), self.config.width)
    }
}

impl<K: NormalizedKey> Groups<K> {
    #[inline(always)]
    fn edit(&mut self, group: usize, add: impl FnOnce(&mut UnsortedMultiset<K>)) {
        let multiset = &mut self.unsorted[group];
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
    #[inline]
    fn compact(&mut self, groups: &[u32], width: Option<usize>) {
        let Some(width) = width else { return };
        for group in groups.iter().map(|group| *group as usize) {
            if self.room[group] == 0 {
                let multiset = &mut self.unsorted[group];
                self.heap_bytes -= multiset.heap_bytes();
                multiset
                    .consolidate_with(|all| self.room[group] = compact_if_large(all, width).max(1));
                self.heap_bytes += multiset.heap_bytes();
            }
        }
    }

    fn ranked_entries(&self, group: u32) -> impl Iterator<Item = (K, i64)> {
        self.ranked.get(&group).into_iter().flat_map(RankedRuns::entries)
    }

    /// All the entries of a group that is being read, if it is or should now be kept in order.
    fn rank(&mut self, group: u32) -> Option<&RankedRuns<K>> {
        let multiset = &mut self.unsorted[group as usize];
        if !self.ranked.contains_key(&group) {
            let len = Some(multiset.len()).filter(|len| *len >= MIN_RANKED_LEN)?;
            self.read_lens.insert(group, len).filter(|read| read.abs_diff(len) * FEW_NEW < len)?;
        }
        let ranked = self.ranked.entry(group).or_default();
        self.heap_bytes -= multiset.heap_bytes() + ranked.heap_bytes();
        ranked.add(mem::take(multiset));
        self.heap_bytes += ranked.heap_bytes();
        Some(ranked)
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
        let (all, width) = self.groups_mut();
        grow(&mut all.unsorted, groups, UnsortedMultiset::default);
        if let Some(width) = width {
            grow(&mut all.room, groups, || 2 * width);
        }
    }

    fn reset(&mut self, groups: &[u32]) {
        let (all, width) = self.groups_mut();
        for group in groups {
            all.heap_bytes -= mem::take(&mut all.unsorted[*group as usize]).heap_bytes();
            if !all.read_lens.is_empty() && all.read_lens.remove(group).is_some() {
                all.heap_bytes -= all.ranked.remove(group).map_or(0, |runs| runs.heap_bytes());
            }
            if let Some(width) = width {
                all.room[*group as usize] = 2 * width;
            }
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let (keys, (all, width)) = (K::encode(&rows.arguments[0]), self.groups_mut());
        let Some(frequencies) = rows.arguments.get(FREQUENCY) else {
            rows.visit(rows.arguments, |row, group| {
                all.edit(group, |multiset| multiset.push(keys[row], 1))
            });
            all.compact(rows.groups, width);
            return Ok(());
        };
        let (frequencies, mut negative) = (frequencies.as_primitive::<Int64Type>().values(), None);
        rows.visit(rows.arguments, |row, group| match frequencies[row] {
            0 => {}
            times @ 1.. => all.edit(group, |multiset| multiset.push(keys[row], times)),
            times => negative = Some(times),
        });
        negative.map_or(Ok(()), |times| Err(negative_frequency(times)))
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let (all, width) = self.groups_mut();
        // Compacting after each row makes the result the same however the rows are cut into calls.
        read_state(state, groups, |group, keys, counts| {
            all.edit(group, |multiset| multiset.extend(keys, counts));
            all.compact(&[group as u32], width);
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let all = lock(&self.groups);
        let multisets = select(&all.unsorted, groups);
        let mut state =
            StateBuilder::with_capacity(multisets.clone().map(UnsortedMultiset::len).sum());
        for (multiset, group) in multisets.zip(groups) {
            state.push(multiset, all.ranked_entries(*group));
        }
        state.finish(&self.config.value_type)
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let Config { value_type, function, width } = &*self.config;
        let (mut selector, mut positions) = (Selector::default(), Vec::new());
        let (mut found, mut nulls) = (Vec::new(), NullBufferBuilder::new(groups.len()));
        let (mut all, mut row_counts) = (lock(&self.groups), Vec::with_capacity(groups.len()));
        for group in groups {
            positions.clear();
            if width.is_none()
                && let Some(ranked) = all.rank(*group)
            {
                row_counts.push(ranked.rows());
                function.positions(ranked.rows(), &mut positions);
                found.extend(positions.iter().map(|at| ranked.find(*at)));
                nulls.append_n_non_nulls(positions.len());
                continue;
            }
            let multiset = &all.unsorted[*group as usize];
            let rows = match multiset.as_keys() {
                Some(keys) => keys.len() as f64,
                None => multiset.entries().map(|(_, count)| i128::from(count)).sum::<i128>() as f64,
            };
            row_counts.push(rows);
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

    fn heap_bytes(&self, groups: &[u32]) -> usize {
        let all = lock(&self.groups);
        let ranked = groups.iter().filter_map(|group| all.ranked.get(group));
        let unsorted = select(&all.unsorted, groups).map(UnsortedMultiset::heap_bytes);
        unsorted.chain(ranked.map(RankedRuns::heap_bytes)).sum()
    }

    fn state_in_parts(&self, group: u32, to: StateSink<'_>) -> Result<()> {
        // A sketch that is merged in parts could be compacted differently.
        if self.config.width.is_some() {
            return to(self.state(&[group])?);
        }
        let all = lock(&self.groups);
        let mut entries = all.ranked_entries(group).chain(all.unsorted[group as usize].entries());
        write_key_parts(&mut entries, &self.config.value_type, to)
    }

    fn can_spill(&self) -> bool {
        self.config.width.is_none()
    }

    fn evaluate_spilled(&self, values: &SpilledValues) -> Result<ArrayRef> {
        let (function, rows) = (&self.config.function, values.rows() as f64);
        let mut positions = Vec::new();
        function.positions(rows, &mut positions);
        // Those that are yet to be found, the least last.
        let mut ahead = Vec::from_iter(0..positions.len());
        ahead.sort_by(|a, b| positions[*b].total_cmp(&positions[*a]));
        let (mut found, mut end) = (vec![None; positions.len()], 0.0);
        let mut greatest: Option<Vec<u8>> = None;
        values.for_each(&mut |value, count| {
            end += count as f64;
            while let Some(at) = ahead.pop_if(|at| positions[*at] < end) {
                found[at] = Some(value.to_vec());
            }
            value.clone_into(greatest.get_or_insert_default());
            Ok(())
        })?;
        ahead.into_iter().for_each(|at| found[at].clone_from(&greatest));
        function.finish(values.decode(&found)?, &[rows])
    }

    fn moving(&self) -> Option<Box<dyn MovingAggregate>> {
        Some(Box::new(MovingPercentile::<K>::new(self.config.clone())))
    }

    fn size(&self) -> usize {
        let all = lock(&self.groups);
        size_of_val(&all.unsorted[..]) + size_of_val(&all.room[..]) + all.heap_bytes
    }
}
