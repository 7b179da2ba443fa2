//! `min` and `max` of numbers and times that may be retracted.
//!
//! Only the greatest few values of a group are kept in order, and only once it has been read. The
//! others are kept unsorted, and the next greatest are selected from them when those run out.
//! `min` is the `max` of keys in reverse order.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;
use std::sync::Mutex;

use arrow::array::{ArrayRef, NullBufferBuilder};
use arrow::datatypes::DataType;
use weirql_types::{Result, lock};

use crate::accumulator::{Accumulator, Rows, StateSink};
use crate::group_states::{grow, select};
use crate::kernel::Kernel;
use crate::multiset;
use crate::multiset_state::{StateBuilder, read_state, state_fields, write_key_parts};
use crate::sort_key::{NormalizedKey, fits_i64};
use crate::spilled::SpilledValues;
use crate::unsorted_multiset::UnsortedMultiset;

/// One in so many of the unsorted entries is put in order at a time.
const ORDERED_SHARE: usize = 32;
/// Up to this many unsorted entries are read by sorting them.
const FEW_ENTRIES: usize = 32;

/// The least value if `direction` is `Less`, and the greatest if it is `Greater`.
pub(crate) fn kernel(base: &Kernel, direction: Ordering) -> Result<Kernel> {
    let data_type = base.data_type.clone();
    let new = match &data_type {
        DataType::Decimal128(..) => RetractableMinMax::<i128>::boxed,
        other if fits_i64(other) => RetractableMinMax::<i64>::boxed,
        _ => return multiset::min_max(base, direction),
    };
    Ok(Kernel {
        input_types: base.input_types.clone(),
        data_type: data_type.clone(),
        state: state_fields(&data_type),
        accumulator: Box::new(move || new(data_type.clone(), direction.is_lt())),
    })
}

#[derive(Default)]
struct Group<K> {
    /// The keys from this one up are in `greatest`, and all others in `unsorted`.
    threshold: Option<K>,
    /// Keys and their counts, none of which is zero.
    greatest: BTreeMap<K, i64>,
    unsorted: UnsortedMultiset<K>,
}

fn add_ordered<K: Ord>(counts: &mut BTreeMap<K, i64>, key: K, count: i64) {
    match counts.entry(key) {
        Entry::Occupied(entry) if *entry.get() == -count => _ = entry.remove(),
        Entry::Occupied(entry) => *entry.into_mut() += count,
        Entry::Vacant(entry) => _ = entry.insert(count),
    }
}

impl<K: NormalizedKey> Group<K> {
    /// A tree is about half empty.
    #[inline]
    fn heap_bytes(&self) -> usize {
        self.unsorted.heap_bytes() + 2 * size_of::<(K, i64)>() * self.greatest.len()
    }

    #[inline]
    fn add(&mut self, key: K, count: i64) {
        if self.threshold.is_some_and(|threshold| key >= threshold) {
            self.add_greatest(key, count);
        } else {
            self.unsorted.push(key, count);
        }
    }

    #[inline(never)]
    fn add_greatest(&mut self, key: K, count: i64) {
        add_ordered(&mut self.greatest, key, count);
        // The threshold has become too low. The next read sets another.
        if self.greatest.len() > FEW_ENTRIES + 2 * self.unsorted.len() / ORDERED_SHARE {
            self.threshold = None;
            for (key, count) in mem::take(&mut self.greatest) {
                self.unsorted.push(key, count);
            }
        }
    }

    #[inline]
    fn shrink_if_due(&mut self) {
        if self.unsorted.is_check_due() && self.unsorted.is_mostly_duplicates() {
            self.unsorted.consolidate();
        }
    }

    /// A pass over the unsorted entries takes a fixed share of them out, which pays for the pass.
    fn max(&mut self) -> Option<K> {
        while self.greatest.is_empty() {
            if self.unsorted.len() <= FEW_ENTRIES {
                self.threshold = None;
                return self.unsorted.consolidate().last().map(|(key, _)| *key);
            }
            let mut keys: Vec<_> = self.unsorted.entries().map(|(key, _)| key).collect();
            let at = keys.len() - keys.len().div_ceil(ORDERED_SHARE);
            let threshold = *keys.select_nth_unstable(at).1;
            self.threshold = Some(threshold);
            self.unsorted
                .drain_from(threshold, |key, count| add_ordered(&mut self.greatest, key, count));
            if self.greatest.is_empty() {
                self.unsorted.consolidate();
            }
        }
        self.greatest.last_key_value().map(|(key, _)| *key)
    }
}

#[derive(Default)]
struct Groups<K> {
    each: Vec<Group<K>>,
    heap_bytes: usize,
}

impl<K: NormalizedKey> Groups<K> {
    #[inline(always)]
    fn edit<T>(&mut self, group: usize, edit: impl FnOnce(&mut Group<K>) -> T) -> T {
        let group = &mut self.each[group];
        let before = group.heap_bytes();
        let result = edit(group);
        self.heap_bytes = self.heap_bytes + group.heap_bytes() - before;
        result
    }
}

struct RetractableMinMax<K> {
    data_type: DataType,
    is_min: bool,
    /// Reading a group rearranges it.
    groups: Mutex<Groups<K>>,
}

impl<K: NormalizedKey> RetractableMinMax<K> {
    fn boxed(data_type: DataType, is_min: bool) -> Box<dyn Accumulator> {
        Box::new(Self { data_type, is_min, groups: Mutex::default() })
    }

    /// Turns a value's key into the one that is kept, or back.
    #[inline]
    fn orient(&self, key: K) -> K {
        if self.is_min { !key } else { key }
    }
}

impl<K: NormalizedKey> Accumulator for RetractableMinMax<K> {
    fn grow(&mut self, groups: usize) {
        grow(&mut lock(&self.groups).each, groups, Group::default);
    }

    fn reset(&mut self, groups: &[u32]) {
        let mut all = lock(&self.groups);
        groups.iter().for_each(|group| all.edit(*group as usize, |it| *it = Group::default()));
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let (keys, mut all) = (K::encode(&rows.arguments[0]), lock(&self.groups));
        rows.visit(rows.arguments, |row, group| {
            all.edit(group, |group| {
                group.add(self.orient(keys[row]), rows.weight(row));
                group.shrink_if_due();
            });
        });
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let mut all = lock(&self.groups);
        read_state(state, groups, |group, keys, counts| {
            all.edit(group, |group| {
                for (key, count) in keys.iter().zip(counts) {
                    group.add(self.orient(*key), *count);
                }
                group.shrink_if_due();
            });
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let all = lock(&self.groups);
        let groups = select(&all.each, groups);
        let entries = groups.clone().map(|group| group.unsorted.len() + group.greatest.len()).sum();
        let mut state = StateBuilder::with_capacity(entries);
        for group in groups {
            state.push(&group.unsorted, group.greatest.iter().map(|(key, count)| (*key, *count)));
        }
        state.keys.iter_mut().for_each(|key| *key = self.orient(*key));
        state.finish(&self.data_type)
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let (mut all, mut nulls) = (lock(&self.groups), NullBufferBuilder::new(groups.len()));
        let keys = groups.iter().map(|group| {
            let key = all.edit(*group as usize, Group::max);
            nulls.append(key.is_some());
            key.map_or_else(K::default, |key| self.orient(key))
        });
        K::decode(keys.collect(), nulls.finish(), &self.data_type)
    }

    fn heap_bytes(&self, groups: &[u32]) -> usize {
        select(&lock(&self.groups).each, groups).map(Group::heap_bytes).sum()
    }

    fn state_in_parts(&self, group: u32, to: StateSink<'_>) -> Result<()> {
        let all = lock(&self.groups);
        let group = &all.each[group as usize];
        let greatest = group.greatest.iter().map(|(key, count)| (*key, *count));
        let entries = greatest.chain(group.unsorted.entries());
        let mut entries = entries.map(|(key, count)| (self.orient(key), count));
        write_key_parts(&mut entries, &self.data_type, to)
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn evaluate_spilled(&self, values: &SpilledValues) -> Result<ArrayRef> {
        values.min_max(if self.is_min { Ordering::Less } else { Ordering::Greater })
    }

    fn size(&self) -> usize {
        let all = lock(&self.groups);
        size_of_val(&all.each[..]) + all.heap_bytes
    }
}
