//! `count(DISTINCT ...)` of one number or time. Its state is that of [`crate::multiset::count`].
//!
//! A group's values are only appended until it is read or they repeat, so that the partial state of
//! a split hashes none that its shard would hash again.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use weirql_types::{Result, lock};

use crate::accumulator::{Accumulator, Rows, StateSink};
use crate::group_states::{grow, select};
use crate::kernel::Kernel;
use crate::multiset_state::{StateBuilder, read_state, write_key_parts};
use crate::sort_key::{NormalizedKey, fits_i64};
use crate::spilled::SpilledValues;
use crate::unsorted_multiset::UnsortedMultiset;

/// A multiset is hashed once less than about this share of its values are distinct.
const MIN_DISTINCT_SHARE: f64 = 0.6;

/// Replaces the accumulator of a distinct count with a faster one, if its argument type allows.
pub(crate) fn specialise(count: Kernel) -> Kernel {
    let [only] = &count.input_types[..] else { return count };
    if !fits_i64(only) {
        return count;
    }
    let data_type = only.clone();
    let accumulator = move || {
        Box::new(PrimitiveDistinctCount { data_type: data_type.clone(), groups: Mutex::default() })
            as _
    };
    Kernel { accumulator: Box::new(accumulator), ..count }
}

/// Keys and their counts, none of which is zero.
type Counts = HashMap<i64, i64>;

enum Group {
    Appended(UnsortedMultiset<i64>),
    Hashed(Counts),
}

#[inline]
fn add_hashed(counts: &mut Counts, key: i64, count: i64) {
    match counts.entry(key) {
        Entry::Occupied(entry) if *entry.get() == -count => _ = entry.remove(),
        Entry::Occupied(entry) => *entry.into_mut() += count,
        Entry::Vacant(entry) => _ = entry.insert(count),
    }
}

impl Group {
    fn new() -> Self {
        Self::Appended(UnsortedMultiset::default())
    }

    fn len(&self) -> usize {
        match self {
            Self::Appended(multiset) => multiset.len(),
            Self::Hashed(counts) => counts.len(),
        }
    }

    /// A map is about half empty, and starts with room for four. Values that are appended count as
    /// the map that reading makes of them.
    #[inline]
    fn heap_bytes(&self) -> usize {
        let len = self.len();
        2 * size_of::<(i64, i64)>() * (len + 2 * usize::from(len > 0))
    }

    #[inline]
    fn hash_if_repetitive(&mut self) {
        if let Self::Appended(multiset) = self
            && multiset.is_check_due()
            && multiset.would_shrink_to(MIN_DISTINCT_SHARE)
        {
            self.hash(0);
        }
    }

    /// Moves the multiset into a map, which starts with this `capacity`.
    #[inline(never)]
    fn hash(&mut self, capacity: usize) {
        if let Self::Appended(multiset) = self {
            let mut counts = Counts::with_capacity(capacity);
            multiset.entries().for_each(|(key, count)| add_hashed(&mut counts, key, count));
            *self = Self::Hashed(counts);
        }
    }
}

#[derive(Default)]
struct Groups {
    each: Vec<Group>,
    heap_bytes: usize,
}

impl Groups {
    #[inline(always)]
    fn edit(&mut self, group: usize, edit: impl FnOnce(&mut Group)) {
        let group = &mut self.each[group];
        let before = group.heap_bytes();
        edit(group);
        group.hash_if_repetitive();
        self.heap_bytes = self.heap_bytes + group.heap_bytes() - before;
    }
}

struct PrimitiveDistinctCount {
    data_type: DataType,
    /// Reading a group hashes it.
    groups: Mutex<Groups>,
}

impl Accumulator for PrimitiveDistinctCount {
    fn grow(&mut self, groups: usize) {
        grow(&mut lock(&self.groups).each, groups, Group::new);
    }

    fn reset(&mut self, groups: &[u32]) {
        let mut all = lock(&self.groups);
        groups.iter().for_each(|group| all.edit(*group as usize, |it| *it = Group::new()));
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let (keys, mut all) = (i64::encode(&rows.arguments[0]), lock(&self.groups));
        rows.visit(rows.arguments, |row, group| {
            all.edit(group, |group| match group {
                Group::Appended(multiset) => multiset.push(keys[row], rows.weight(row)),
                Group::Hashed(counts) => add_hashed(counts, keys[row], rows.weight(row)),
            });
        });
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let mut all = lock(&self.groups);
        read_state(state, groups, |group, keys, counts| {
            all.edit(group, |group| match group {
                Group::Appended(multiset) => multiset.extend(keys, counts),
                Group::Hashed(hashed) => {
                    keys.iter().zip(counts).for_each(|(key, n)| add_hashed(hashed, *key, *n));
                }
            });
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let (all, empty) = (lock(&self.groups), UnsortedMultiset::default());
        let groups = select(&all.each, groups);
        let mut state = StateBuilder::with_capacity(groups.clone().map(Group::len).sum());
        for group in groups {
            match group {
                Group::Appended(multiset) => state.push(multiset, std::iter::empty()),
                Group::Hashed(counts) => state.push(&empty, counts.iter().map(|(k, n)| (*k, *n))),
            }
        }
        state.finish(&self.data_type)
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let mut all = lock(&self.groups);
        let counts = groups.iter().map(|group| {
            all.edit(*group as usize, |group| group.hash(group.len()));
            all.each[*group as usize].len() as i64
        });
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }

    fn heap_bytes(&self, groups: &[u32]) -> usize {
        select(&lock(&self.groups).each, groups).map(Group::heap_bytes).sum()
    }

    fn state_in_parts(&self, group: u32, to: StateSink<'_>) -> Result<()> {
        let all = lock(&self.groups);
        let entries: &mut dyn Iterator<Item = _> = match &all.each[group as usize] {
            Group::Appended(multiset) => &mut multiset.entries(),
            Group::Hashed(counts) => &mut counts.iter().map(|(key, count)| (*key, *count)),
        };
        write_key_parts(entries, &self.data_type, to)
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn evaluate_spilled(&self, values: &SpilledValues) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(vec![values.distinct_count()?])))
    }

    fn size(&self) -> usize {
        let all = lock(&self.groups);
        size_of_val(&all.each[..]) + all.heap_bytes
    }
}
