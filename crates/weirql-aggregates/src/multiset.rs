//! Functions that keep each group's arguments, with how often each occurs: those with `DISTINCT`,
//! and those that cannot subtract a row that is retracted.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StructArray};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;
use hashbrown::hash_map::RawEntryMut;
use smallvec::SmallVec;
use weirql_types::{Result, struct_type};

use crate::accumulator::{Accumulator, Rows, StateSink};
use crate::codec::{Codec, list_values, lists};
use crate::group_states::{grow, select};
use crate::kernel::Kernel;
use crate::multiset_state::{PartWriter, state_fields};
use crate::recompute::{Recomputation, takes_any_number};
use crate::spilled::SpilledValues;

/// Numbers, times and short strings are kept inline, with no allocation of their own.
type Value = SmallVec<[u8; 16]>;
type Hashed = HashMap<Value, i64>;
type Ordered = BTreeMap<Value, i64>;

/// Values and their counts, none of which is zero. In a part of a group's state they may be
/// negative.
trait Multiset: Default + Send + Sync + 'static {
    /// What it allocates for its first entry, beyond the entry itself.
    const FIRST_BYTES: usize;

    fn add(&mut self, value: &[u8], times: i64);
    fn entries(&self) -> impl ExactSizeIterator<Item = (&Value, &i64)>;

    /// Prepares for so many different values to be added.
    fn reserve_for(&mut self, _values: usize) {}
}

impl Multiset for Hashed {
    const FIRST_BYTES: usize = 3 * size_of::<(Value, i64)>();

    #[inline]
    fn add(&mut self, value: &[u8], times: i64) {
        let hash = self.hasher().hash_one(value);
        match self.raw_entry_mut().from_key_hashed_nocheck(hash, value) {
            RawEntryMut::Occupied(entry) if *entry.get() == -times => _ = entry.remove(),
            RawEntryMut::Occupied(entry) => *entry.into_mut() += times,
            RawEntryMut::Vacant(entry) => {
                entry.insert_hashed_nocheck(hash, Value::from_slice(value), times);
            }
        }
    }

    fn entries(&self) -> impl ExactSizeIterator<Item = (&Value, &i64)> {
        self.iter()
    }

    fn reserve_for(&mut self, values: usize) {
        self.reserve(values.saturating_sub(self.len()));
    }
}

impl Multiset for Ordered {
    const FIRST_BYTES: usize = 10 * size_of::<(Value, i64)>();

    fn add(&mut self, value: &[u8], times: i64) {
        match self.get_mut(value) {
            Some(count) if *count != -times => *count += times,
            Some(_) => _ = self.remove(value),
            None => _ = self.insert(Value::from_slice(value), times),
        }
    }

    fn entries(&self) -> impl ExactSizeIterator<Item = (&Value, &i64)> {
        self.iter()
    }
}

/// A map is about half empty.
fn entry_size(value: &[u8]) -> usize {
    2 * size_of::<(Value, i64)>() + if value.len() > 16 { value.len() } else { 0 }
}

/// `count(DISTINCT ...)`.
pub(crate) fn count(base: &Kernel) -> Result<Kernel> {
    let finish_spilled: Box<FinishSpilled> =
        Box::new(|_, values| Ok(Arc::new(Int64Array::from(vec![values.distinct_count()?]))));
    kernel::<Hashed>(base, true, Some(finish_spilled), |_, multisets| {
        Ok(Arc::new(Int64Array::from_iter_values(
            multisets.iter().map(|multiset| multiset.len() as i64),
        )))
    })
}

/// `min` or `max` of values that are not numbers or times.
pub(crate) fn min_max(base: &Kernel, direction: Ordering) -> Result<Kernel> {
    let finish_spilled: Box<FinishSpilled> = Box::new(move |_, values| values.min_max(direction));
    kernel::<Ordered>(base, true, Some(finish_spilled), move |codec, multisets| {
        codec.decode(multisets.iter().map(|multiset| {
            let best = if direction.is_lt() {
                multiset.first_key_value()
            } else {
                multiset.last_key_value()
            };
            best.map(|(value, _)| value.as_slice())
        }))
    })
}

/// Any function, which is given the values in ascending order, each `once` or as often as it
/// occurs.
pub(crate) fn recomputed(base: &Arc<Kernel>, once: bool) -> Result<Kernel> {
    let times = move |count: i64| if once { 1 } else { count };
    let function = Arc::clone(base);
    let finish_spilled: Box<FinishSpilled> = Box::new(move |codec, values| {
        let mut result = Recomputation::new(&function, codec, 1).spilling_to(values.file())?;
        values.for_each(&mut |value, count| result.add(0, value, times(count)))?;
        result.finish()
    });
    let (function, finish_spilled) =
        (Arc::clone(base), takes_any_number(base).then_some(finish_spilled));
    kernel::<Hashed>(base, false, finish_spilled, move |codec, multisets| {
        let mut results = Recomputation::new(&function, codec, multisets.len());
        let mut entries = Vec::new();
        for (group, multiset) in (0..).zip(multisets) {
            entries.extend(multiset.iter().map(|(value, count)| (value.as_slice(), *count)));
            entries.sort_unstable();
            for (value, count) in entries.drain(..) {
                results.add(group, value, times(count))?;
            }
        }
        results.finish()
    })
}

type Finish<B> = dyn Fn(&Codec, &[&B]) -> Result<ArrayRef> + Send + Sync;
type FinishSpilled = dyn Fn(&Codec, &SpilledValues) -> Result<ArrayRef> + Send + Sync;

struct Config<B> {
    codec: Codec,
    /// The type of a value, which is a struct unless it is one argument that is never null.
    value_type: DataType,
    skips_nulls: bool,
    finish: Box<Finish<B>>,
    /// None if the function cannot spill.
    finish_spilled: Option<Box<FinishSpilled>>,
}

fn kernel<B: Multiset>(
    base: &Kernel,
    skips_nulls: bool,
    finish_spilled: Option<Box<FinishSpilled>>,
    finish: impl Fn(&Codec, &[&B]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<Kernel> {
    let value_type = match base.input_types.as_slice() {
        [only] if skips_nulls => only.clone(),
        all => struct_type(all.iter().enumerate().map(|(n, t)| (n.to_string(), t.clone()))),
    };
    let state = state_fields(&value_type);
    let (codec, finish) = (Codec::new(&value_type)?, Box::new(finish));
    let config = Arc::new(Config { codec, value_type, skips_nulls, finish, finish_spilled });
    Ok(Kernel {
        input_types: base.input_types.clone(),
        data_type: base.data_type.clone(),
        state,
        accumulator: Box::new(move || {
            Box::new(MultisetAccumulator {
                config: config.clone(),
                groups: Vec::new(),
                heap_bytes: 0,
            })
        }),
    })
}

#[derive(Default)]
struct Group<B> {
    multiset: B,
    /// The bytes of its entries.
    entry_bytes: usize,
}

impl<B: Multiset> Group<B> {
    #[inline]
    fn heap_bytes(&self) -> usize {
        self.entry_bytes + usize::from(self.entry_bytes > 0) * B::FIRST_BYTES
    }
}

struct MultisetAccumulator<B> {
    config: Arc<Config<B>>,
    groups: Vec<Group<B>>,
    heap_bytes: usize,
}

impl<B: Multiset> MultisetAccumulator<B> {
    #[inline]
    fn add(&mut self, group: usize, value: &[u8], times: i64) {
        let (group, size) = (&mut self.groups[group], entry_size(value));
        let (entries, bytes) = (group.multiset.entries().len(), group.heap_bytes());
        group.multiset.add(value, times);
        group.entry_bytes =
            group.entry_bytes + size * group.multiset.entries().len() - size * entries;
        self.heap_bytes = self.heap_bytes + group.heap_bytes() - bytes;
    }
}

impl<B: Multiset> Accumulator for MultisetAccumulator<B> {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Group::default);
    }

    fn reset(&mut self, groups: &[u32]) {
        for group in groups {
            self.heap_bytes -= mem::take(&mut self.groups[*group as usize]).heap_bytes();
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let Config { codec, value_type, skips_nulls, .. } = &*self.config;
        let values = match (rows.arguments, value_type) {
            ([only], _) if *skips_nulls => codec.encode_keys(only)?,
            (all, DataType::Struct(fields)) => {
                let length = rows.groups.len();
                let all =
                    StructArray::try_new_with_length(fields.clone(), all.to_vec(), None, length)?;
                codec.encode_keys(&(Arc::new(all) as ArrayRef))?
            }
            _ => unreachable!("several arguments make a struct"),
        };
        let required = if *skips_nulls { rows.arguments } else { &[] };
        rows.visit(required, |row, group| self.add(group, values.value(row), rows.weight(row)));
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let (values, counts) =
            (self.config.codec.encode(&list_values(&state[0]))?, list_values(&state[1]));
        let counts = counts.as_primitive::<Int64Type>().values();
        let mut start = 0;
        for (group, length) in groups.iter().zip(state[0].as_list::<i32>().offsets().lengths()) {
            let group = *group as usize;
            self.groups[group].multiset.reserve_for(length);
            (start..start + length).for_each(|at| self.add(group, values.value(at), counts[at]));
            start += length;
        }
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let multisets = select(&self.groups, groups).map(|group| &group.multiset);
        let entries = multisets.clone().flat_map(B::entries);
        let (values, counts): (Vec<_>, Vec<_>) =
            entries.map(|(value, count)| (Some(value.as_slice()), *count)).unzip();
        let columns = [self.config.codec.decode(values)?, Arc::new(Int64Array::from(counts))];
        let cut =
            |items| lists(multisets.clone().map(|multiset| multiset.entries().len()), items, None);
        columns.into_iter().map(cut).collect()
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let multisets = select(&self.groups, groups).map(|group| &group.multiset);
        (self.config.finish)(&self.config.codec, &multisets.collect::<Vec<_>>())
    }

    fn heap_bytes(&self, groups: &[u32]) -> usize {
        select(&self.groups, groups).map(Group::heap_bytes).sum()
    }

    fn state_in_parts(&self, group: u32, to: StateSink<'_>) -> Result<()> {
        let mut parts = PartWriter::new(&self.config.codec, to);
        let mut entries = self.groups[group as usize].multiset.entries();
        entries.try_for_each(|(value, count)| parts.push(value, *count))?;
        parts.flush()
    }

    fn can_spill(&self) -> bool {
        self.config.finish_spilled.is_some()
    }

    fn evaluate_spilled(&self, values: &SpilledValues) -> Result<ArrayRef> {
        let finish = self.config.finish_spilled.as_ref().expect("it is spilled only if it can be");
        finish(&self.config.codec, values)
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap_bytes
    }
}
