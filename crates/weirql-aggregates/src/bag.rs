//! Functions that keep each group's arguments, with how often each occurs: those with `DISTINCT`,
//! and those that cannot subtract a row that is taken back.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StructArray};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;
use smallvec::SmallVec;
use weirql_types::{Result, array_type, struct_type};

use crate::codec::{Codec, item_groups, lists, own_items};
use crate::function::Kernel;
use crate::selection::{grow, select};
use crate::{Accumulator, AggregateFunction, Ordinals, Rows};

/// Numbers, times and short strings are kept inline, with no allocation of their own.
type Value = SmallVec<[u8; 16]>;
type Hashed = HashMap<Value, i64>;
type Ordered = BTreeMap<Value, i64>;

/// Values and their counts, none of which is zero. In a part of a group's state they may be negative.
trait Bag: Default + Send + Sync + 'static {
    fn count_mut(&mut self, value: &[u8]) -> Option<&mut i64>;
    fn insert(&mut self, value: Value, count: i64);
    fn remove(&mut self, value: &[u8]);
    fn entries(&self) -> impl ExactSizeIterator<Item = (&Value, &i64)>;
}

macro_rules! bags {
    ($($map:ty),*) => {$(
        impl Bag for $map {
            fn count_mut(&mut self, value: &[u8]) -> Option<&mut i64> {
                self.get_mut(value)
            }
            fn insert(&mut self, value: Value, count: i64) {
                self.insert(value, count);
            }
            fn remove(&mut self, value: &[u8]) {
                self.remove(value);
            }
            fn entries(&self) -> impl ExactSizeIterator<Item = (&Value, &i64)> {
                self.iter()
            }
        }
    )*};
}

bags!(Hashed, Ordered);

/// `count(DISTINCT ...)`.
pub(crate) fn count(plain: &AggregateFunction) -> Result<Kernel> {
    kernel::<Hashed>(plain, true, |_, bags| {
        Ok(Arc::new(Int64Array::from_iter_values(bags.iter().map(|bag| bag.len() as i64))))
    })
}

/// `min` or `max`.
pub(crate) fn extreme(plain: &AggregateFunction, wanted: Ordering) -> Result<Kernel> {
    kernel::<Ordered>(plain, true, move |codec, bags| {
        codec.decode(bags.iter().map(|bag| {
            let best = if wanted.is_lt() { bag.first_key_value() } else { bag.last_key_value() };
            best.map(|(value, _)| value.as_slice())
        }))
    })
}

/// Any function, which is given the values in ascending order, each `once` or as often as it occurs.
pub(crate) fn recomputed(plain: &AggregateFunction, once: bool) -> Result<Kernel> {
    let function = plain.clone();
    kernel::<Hashed>(plain, false, move |codec, bags| {
        let (mut values, mut groups) = (Vec::new(), Vec::new());
        for (group, bag) in (0..).zip(bags) {
            let start = values.len();
            for (value, count) in *bag {
                let times = if once { 1 } else { (*count).max(0) as usize };
                values.extend(std::iter::repeat_n(Some(value.as_slice()), times));
            }
            values[start..].sort_unstable();
            groups.resize(values.len(), group);
        }
        let (values, mut results) = (codec.decode(values)?, function.accumulator());
        let arguments = values.as_struct().columns();
        results.grow(bags.len());
        let rows = Rows {
            arguments,
            groups: &groups,
            filter: None,
            weights: None,
            ordinals: Ordinals::From(0),
        };
        results.update(rows)?;
        results.evaluate(&(0..bags.len() as u32).collect::<Vec<_>>())
    })
}

type Finish<B> = dyn Fn(&Codec, &[&B]) -> Result<ArrayRef> + Send + Sync;

struct Rules<B> {
    codec: Codec,
    /// The type of a value, which is a struct unless it is one argument that is never null.
    value_type: DataType,
    skips_nulls: bool,
    finish: Box<Finish<B>>,
}

fn kernel<B: Bag>(
    plain: &AggregateFunction,
    skips_nulls: bool,
    finish: impl Fn(&Codec, &[&B]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<Kernel> {
    let value_type = match plain.input_types() {
        [only] if skips_nulls => only.clone(),
        all => struct_type(all.iter().enumerate().map(|(n, t)| (n.to_string(), t.clone()))),
    };
    let state =
        vec![("values", array_type(value_type.clone())), ("counts", array_type(DataType::Int64))];
    let (codec, finish) = (Codec::new(&value_type)?, Box::new(finish));
    let rules = Arc::new(Rules { codec, value_type, skips_nulls, finish });
    Ok(Kernel {
        input_types: plain.input_types().to_vec(),
        data_type: plain.data_type().clone(),
        state,
        accumulator: Box::new(move || {
            Box::new(Bags { rules: rules.clone(), groups: Vec::new(), held: 0 })
        }),
    })
}

struct Bags<B> {
    rules: Arc<Rules<B>>,
    groups: Vec<B>,
    /// The bytes of all entries.
    held: usize,
}

impl<B: Bag> Bags<B> {
    #[inline]
    fn add(&mut self, group: usize, value: &[u8], times: i64) {
        // A map is about half empty.
        let size = 2 * size_of::<(Value, i64)>() + if value.len() > 16 { value.len() } else { 0 };
        let bag = &mut self.groups[group];
        match bag.count_mut(value) {
            Some(count) if *count != -times => *count += times,
            Some(_) => {
                bag.remove(value);
                self.held -= size;
            }
            None => {
                bag.insert(Value::from_slice(value), times);
                self.held += size;
            }
        }
    }
}

impl<B: Bag> Accumulator for Bags<B> {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, B::default);
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let Rules { codec, value_type, skips_nulls, .. } = &*self.rules;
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
            (self.rules.codec.encode(&own_items(&state[0]))?, own_items(&state[1]));
        let counts = counts.as_primitive::<Int64Type>().values();
        for (item, group) in item_groups(&state[0], groups).enumerate() {
            self.add(group, values.value(item), counts[item]);
        }
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let bags = select(&self.groups, groups);
        let entries = bags.clone().flat_map(B::entries);
        let (values, counts): (Vec<_>, Vec<_>) =
            entries.map(|(value, count)| (Some(value.as_slice()), *count)).unzip();
        let columns = [self.rules.codec.decode(values)?, Arc::new(Int64Array::from(counts))];
        let cut = |items| lists(bags.clone().map(|bag| bag.entries().len()), items, None);
        columns.into_iter().map(cut).collect()
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        (self.rules.finish)(&self.rules.codec, &select(&self.groups, groups).collect::<Vec<_>>())
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.held
    }
}
