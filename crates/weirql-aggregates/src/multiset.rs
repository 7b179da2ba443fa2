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

use crate::accumulator::{Accumulator, Ordinals, Rows};
use crate::codec::{Codec, list_values, lists};
use crate::group_states::{grow, select};
use crate::kernel::Kernel;
use crate::multiset_state::state_fields;

/// Numbers, times and short strings are kept inline, with no allocation of their own.
type Value = SmallVec<[u8; 16]>;
type Hashed = HashMap<Value, i64>;
type Ordered = BTreeMap<Value, i64>;

/// Values and their counts, none of which is zero. In a part of a group's state they may be
/// negative.
trait Multiset: Default + Send + Sync + 'static {
    fn add(&mut self, value: &[u8], times: i64);
    fn entries(&self) -> impl ExactSizeIterator<Item = (&Value, &i64)>;

    /// Prepares for so many different values to be added.
    fn reserve_for(&mut self, _values: usize) {}
}

impl Multiset for Hashed {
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
    kernel::<Hashed>(base, true, |_, multisets| {
        Ok(Arc::new(Int64Array::from_iter_values(
            multisets.iter().map(|multiset| multiset.len() as i64),
        )))
    })
}

/// `min` or `max` of values that are not numbers or times.
pub(crate) fn min_max(base: &Kernel, direction: Ordering) -> Result<Kernel> {
    kernel::<Ordered>(base, true, move |codec, multisets| {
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
    let function = Arc::clone(base);
    kernel::<Hashed>(base, false, move |codec, multisets| {
        let (mut values, mut groups) = (Vec::new(), Vec::new());
        for (group, multiset) in (0..).zip(multisets) {
            let start = values.len();
            for (value, count) in *multiset {
                let times = if once { 1 } else { (*count).max(0) as usize };
                values.extend(std::iter::repeat_n(Some(value.as_slice()), times));
            }
            values[start..].sort_unstable();
            groups.resize(values.len(), group);
        }
        let (values, mut results) = (codec.decode(values)?, (function.accumulator)());
        let arguments = values.as_struct().columns();
        results.grow(multisets.len());
        let rows = Rows {
            arguments,
            groups: &groups,
            filter: None,
            weights: None,
            ordinals: Ordinals::From(0),
        };
        results.update(rows)?;
        results.evaluate(&(0..multisets.len() as u32).collect::<Vec<_>>())
    })
}

type Finish<B> = dyn Fn(&Codec, &[&B]) -> Result<ArrayRef> + Send + Sync;

struct Config<B> {
    codec: Codec,
    /// The type of a value, which is a struct unless it is one argument that is never null.
    value_type: DataType,
    skips_nulls: bool,
    finish: Box<Finish<B>>,
}

fn kernel<B: Multiset>(
    base: &Kernel,
    skips_nulls: bool,
    finish: impl Fn(&Codec, &[&B]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<Kernel> {
    let value_type = match base.input_types.as_slice() {
        [only] if skips_nulls => only.clone(),
        all => struct_type(all.iter().enumerate().map(|(n, t)| (n.to_string(), t.clone()))),
    };
    let state = state_fields(&value_type);
    let (codec, finish) = (Codec::new(&value_type)?, Box::new(finish));
    let config = Arc::new(Config { codec, value_type, skips_nulls, finish });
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

struct MultisetAccumulator<B> {
    config: Arc<Config<B>>,
    groups: Vec<B>,
    /// The bytes of all entries.
    heap_bytes: usize,
}

impl<B: Multiset> MultisetAccumulator<B> {
    #[inline]
    fn add(&mut self, group: usize, value: &[u8], times: i64) {
        let (multiset, size) = (&mut self.groups[group], entry_size(value));
        let before = multiset.entries().len();
        multiset.add(value, times);
        self.heap_bytes = self.heap_bytes + size * multiset.entries().len() - size * before;
    }
}

impl<B: Multiset> Accumulator for MultisetAccumulator<B> {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, B::default);
    }

    fn reset(&mut self, groups: &[u32]) {
        for group in groups {
            let multiset = mem::take(&mut self.groups[*group as usize]);
            self.heap_bytes -= multiset.entries().map(|(it, _)| entry_size(it)).sum::<usize>();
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
            self.groups[group].reserve_for(length);
            (start..start + length).for_each(|at| self.add(group, values.value(at), counts[at]));
            start += length;
        }
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let multisets = select(&self.groups, groups);
        let entries = multisets.clone().flat_map(B::entries);
        let (values, counts): (Vec<_>, Vec<_>) =
            entries.map(|(value, count)| (Some(value.as_slice()), *count)).unzip();
        let columns = [self.config.codec.decode(values)?, Arc::new(Int64Array::from(counts))];
        let cut =
            |items| lists(multisets.clone().map(|multiset| multiset.entries().len()), items, None);
        columns.into_iter().map(cut).collect()
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        (self.config.finish)(&self.config.codec, &select(&self.groups, groups).collect::<Vec<_>>())
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap_bytes
    }
}
