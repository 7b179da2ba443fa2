//! Functions of how often each value occurs: `collect_set` and `mode`.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;
use smallvec::SmallVec;
use weirql_types::{Result, array_type};

use crate::accumulator::{Accumulator, Rows};
use crate::call::Call;
use crate::codec::{Codec, item_groups, list_values, lists};
use crate::group_states::{grow, select};
use crate::kernel::Kernel;
use crate::multiset_state::state_fields;

/// A value and the number of times it occurs.
type Bucket<'a> = (&'a [u8], i64);

/// Makes results from each group's buckets, which are in ascending order of value.
type Finish = dyn Fn(&Codec, &[Vec<Bucket<'_>>]) -> Result<ArrayRef> + Send + Sync;

/// The distinct values, in ascending order.
pub(crate) fn set(call: &Call<'_>) -> Result<Kernel> {
    call.only()?;
    let t = call.comparable(0)?;
    kernel(t, array_type(t.clone()), |codec, groups| {
        let values = codec.decode(groups.iter().flatten().map(|(value, _)| Some(*value)))?;
        lists(groups.iter().map(Vec::len), values, None)
    })
}

/// The commonest value; of several, the least.
pub(crate) fn mode(call: &Call<'_>) -> Result<Kernel> {
    call.takes(1..=2, "value [, deterministic]")?;
    call.flag(1)?;
    let t = call.type_of(0);
    kernel(t, t.clone(), |codec, groups| {
        let commonest = groups.iter().map(|buckets| buckets.iter().min_by_key(|(_, count)| -count));
        codec.decode(commonest.map(|bucket| bucket.map(|(value, _)| *value)))
    })
}

/// The kernel that counts values of type `t`.
fn kernel(
    t: &DataType,
    data_type: DataType,
    finish: impl Fn(&Codec, &[Vec<Bucket<'_>>]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<Kernel> {
    let config = Arc::new(Config { codec: Codec::new(t)?, finish: Box::new(finish) });
    Ok(Kernel {
        input_types: vec![t.clone()],
        data_type,
        state: state_fields(t),
        accumulator: Box::new(move || {
            Box::new(HistogramAccumulator {
                config: Arc::clone(&config),
                groups: Vec::new(),
                heap_bytes: 0,
            })
        }),
    })
}

struct Config {
    codec: Codec,
    finish: Box<Finish>,
}

/// Numbers, times and short strings are kept inline, with no allocation of their own.
type Value = SmallVec<[u8; 16]>;

fn entry_size(value: &Value) -> usize {
    size_of::<(Value, i64)>() + if value.spilled() { value.len() } else { 0 }
}

type Counts = HashMap<Value, i64>;

struct HistogramAccumulator {
    config: Arc<Config>,
    groups: Vec<Counts>,
    /// The bytes of all entries.
    heap_bytes: usize,
}

impl HistogramAccumulator {
    fn add(&mut self, group: usize, value: &[u8], times: i64) {
        let counts = &mut self.groups[group];
        if let Some(count) = counts.get_mut(value) {
            *count = count.saturating_add(times);
            return;
        }
        let value = Value::from_slice(value);
        self.heap_bytes += entry_size(&value);
        counts.insert(value, times);
    }
}

fn buckets(counts: &Counts) -> impl Iterator<Item = Bucket<'_>> + Clone {
    counts.iter().map(|(value, count)| (value.as_slice(), *count))
}

impl Accumulator for HistogramAccumulator {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Counts::default);
    }

    fn reset(&mut self, groups: &[u32]) {
        for group in groups {
            let counts = mem::take(&mut self.groups[*group as usize]);
            self.heap_bytes -= counts.keys().map(entry_size).sum::<usize>();
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let values = self.config.codec.encode_keys(&rows.arguments[0])?;
        rows.visit(rows.arguments, |row, group| self.add(group, values.value(row), 1));
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let values = self.config.codec.encode(&list_values(&state[0]))?;
        let counts = list_values(&state[1]);
        let counts = counts.as_primitive::<Int64Type>().values();
        for (item, (group, count)) in item_groups(&state[0], groups).zip(counts).enumerate() {
            self.add(group, values.value(item), *count);
        }
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let groups = select(&self.groups, groups);
        let (values, counts): (Vec<_>, Vec<_>) = groups.clone().flat_map(buckets).unzip();
        let columns = [
            self.config.codec.decode(values.into_iter().map(Some))?,
            Arc::new(Int64Array::from(counts)),
        ];
        columns
            .into_iter()
            .map(|items| lists(groups.clone().map(Counts::len), items, None))
            .collect()
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let sorted = select(&self.groups, groups).map(|counts| {
            let mut buckets: Vec<_> = buckets(counts).collect();
            buckets.sort_unstable();
            buckets
        });
        (self.config.finish)(&self.config.codec, &sorted.collect::<Vec<_>>())
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap_bytes
    }
}
