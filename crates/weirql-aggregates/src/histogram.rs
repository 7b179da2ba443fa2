//! Functions of how often each value occurs: `collect_set`, `mode`, and the base of the percentiles.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;
use smallvec::SmallVec;
use weirql_types::{Error, Result, array_type};

use crate::call::Call;
use crate::codec::{Codec, item_groups, lists, own_items};
use crate::function::Kernel;
use crate::selection::{grow, select};
use crate::thinning::thin;
use crate::{Accumulator, Rows};

/// A value and the number of times it occurs.
pub(crate) type Bar<'a> = (&'a [u8], i64);

/// Makes results from each group's bars, which are in ascending order of value.
type Finish = dyn Fn(&Codec, &[Vec<Bar<'_>>]) -> Result<ArrayRef> + Send + Sync;

/// The place of `percentile`'s optional argument that says how many times a row counts.
pub(crate) const FREQUENCY: usize = 2;

/// The distinct values, in ascending order.
pub(crate) fn set(call: &Call<'_>) -> Result<Kernel> {
    call.only()?;
    let t = call.comparable(0)?;
    kernel(vec![t.clone()], array_type(t.clone()), None, |codec, groups| {
        let values = codec.decode(groups.iter().flatten().map(|(value, _)| Some(*value)))?;
        lists(groups.iter().map(Vec::len), values, None)
    })
}

/// The commonest value; of several, the least.
pub(crate) fn mode(call: &Call<'_>) -> Result<Kernel> {
    call.takes(1..=2, "value [, deterministic]")?;
    call.flag(1)?;
    let t = call.type_of(0);
    kernel(vec![t.clone()], t.clone(), None, |codec, groups| {
        let commonest = groups.iter().map(|bars| bars.iter().min_by_key(|(_, count)| -count));
        codec.decode(commonest.map(|bar| bar.map(|(value, _)| *value)))
    })
}

/// The kernel that counts the values of the first input: exactly, or thinned to a `width`.
pub(crate) fn kernel(
    input_types: Vec<DataType>,
    data_type: DataType,
    width: Option<usize>,
    finish: impl Fn(&Codec, &[Vec<Bar<'_>>]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<Kernel> {
    let t = input_types[0].clone();
    let rules = Arc::new(Rules { codec: Codec::new(&t)?, width, finish: Box::new(finish) });
    Ok(Kernel {
        input_types,
        data_type,
        state: vec![("values", array_type(t)), ("counts", array_type(DataType::Int64))],
        accumulator: Box::new(move || {
            Box::new(Counting { rules: Arc::clone(&rules), groups: Vec::new(), held: 0 })
        }),
    })
}

struct Rules {
    codec: Codec,
    width: Option<usize>,
    finish: Box<Finish>,
}

/// Numbers, times and short strings are kept inline, with no allocation of their own.
type Value = SmallVec<[u8; 16]>;

fn entry_size(value: &Value) -> usize {
    size_of::<(Value, i64)>() + if value.spilled() { value.len() } else { 0 }
}

#[derive(Default)]
struct Counts {
    of: HashMap<Value, i64>,
    /// How many values the last thinning left. The next waits for twice as many.
    thinned: usize,
}

struct Counting {
    rules: Arc<Rules>,
    groups: Vec<Counts>,
    /// The bytes of all entries.
    held: usize,
}

impl Counting {
    fn add(&mut self, group: usize, value: &[u8], times: i64) {
        let counts = &mut self.groups[group];
        if let Some(count) = counts.of.get_mut(value) {
            *count = count.saturating_add(times);
            return;
        }
        let value = Value::from_slice(value);
        self.held += entry_size(&value);
        counts.of.insert(value, times);
    }

    /// Thins a group, if that is due.
    fn bound(&mut self, group: usize) {
        let counts = &mut self.groups[group];
        if let Some(width) = self.rules.width
            && counts.of.len() / 2 >= width.max(counts.thinned)
        {
            let mut bars: Vec<_> = counts.of.drain().collect();
            self.held -= bars.iter().map(|(value, _)| entry_size(value)).sum::<usize>();
            bars.sort_unstable();
            thin(&mut bars, width);
            self.held += bars.iter().map(|(value, _)| entry_size(value)).sum::<usize>();
            counts.thinned = bars.len();
            counts.of.extend(bars);
        }
    }
}

fn bars(counts: &Counts) -> impl Iterator<Item = Bar<'_>> + Clone {
    counts.of.iter().map(|(value, count)| (value.as_slice(), *count))
}

impl Accumulator for Counting {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Counts::default);
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let values = self.rules.codec.encode_keys(&rows.arguments[0])?;
        let frequencies =
            rows.arguments.get(FREQUENCY).map(|column| column.as_primitive::<Int64Type>());
        let mut negative = None;
        rows.visit(rows.arguments, |row, group| match frequencies.map_or(1, |f| f.value(row)) {
            0 => {}
            times @ 1.. => {
                self.add(group, values.value(row), times);
                self.bound(group);
            }
            times => negative = Some(times),
        });
        negative.map_or(Ok(()), |times| {
            Err(Error::data(format!("the frequency of a percentile cannot be {times}"))
                .with_help("filter out the rows whose frequency is negative"))
        })
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let values = self.rules.codec.encode(&own_items(&state[0]))?;
        let counts = own_items(&state[1]);
        let counts = counts.as_primitive::<Int64Type>().values();
        for (item, (group, count)) in item_groups(&state[0], groups).zip(counts).enumerate() {
            self.add(group, values.value(item), *count);
        }
        // A state's values come in no set order, so thinning among them would vary from run to run.
        groups.iter().for_each(|group| self.bound(*group as usize));
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let groups = select(&self.groups, groups);
        let (values, counts): (Vec<_>, Vec<_>) = groups.clone().flat_map(bars).unzip();
        let columns = [
            self.rules.codec.decode(values.into_iter().map(Some))?,
            Arc::new(Int64Array::from(counts)),
        ];
        columns
            .into_iter()
            .map(|items| lists(groups.clone().map(|counts| counts.of.len()), items, None))
            .collect()
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let sorted = select(&self.groups, groups).map(|counts| {
            let mut bars: Vec<_> = bars(counts).collect();
            bars.sort_unstable();
            bars
        });
        (self.rules.finish)(&self.rules.codec, &sorted.collect::<Vec<_>>())
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.held
    }
}
