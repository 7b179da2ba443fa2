//! Writes and reads the state of an aggregate that keeps a multiset of values.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use weirql_types::{CHUNK_BYTES, Result, array_type};

use crate::accumulator::StateSink;
use crate::codec::{Codec, list_values, lists};
use crate::sort_key::NormalizedKey;
use crate::unsorted_multiset::UnsortedMultiset;

/// The columns of a state that is a multiset of values of `data_type`.
pub(crate) fn state_fields(data_type: &DataType) -> Vec<(&'static str, DataType)> {
    vec![("values", array_type(data_type.clone())), ("counts", array_type(DataType::Int64))]
}

/// Calls `merge` with the group, keys and counts of each row of `state`.
pub(crate) fn read_state<K: NormalizedKey>(
    state: &[ArrayRef],
    groups: &[u32],
    mut merge: impl FnMut(usize, &[K], &[i64]),
) {
    let (keys, counts) = (K::encode(&list_values(&state[0])), list_values(&state[1]));
    let (counts, mut start) = (counts.as_primitive::<Int64Type>().values(), 0);
    for (group, length) in groups.iter().zip(state[0].as_list::<i32>().offsets().lengths()) {
        merge(*group as usize, &keys[start..start + length], &counts[start..start + length]);
        start += length;
    }
}

/// Builds the columns of [`state_fields`], a group at a time.
pub(crate) struct StateBuilder<K> {
    pub(crate) keys: Vec<K>,
    counts: Vec<i64>,
    ends: Vec<usize>,
}

impl<K: NormalizedKey> StateBuilder<K> {
    pub(crate) fn with_capacity(entries: usize) -> Self {
        let (keys, counts) = (Vec::with_capacity(entries), Vec::with_capacity(entries));
        Self { keys, counts, ends: vec![0] }
    }

    /// Adds a row with the entries of `multiset` and of `more`.
    pub(crate) fn push(
        &mut self,
        multiset: &UnsortedMultiset<K>,
        more: impl Iterator<Item = (K, i64)>,
    ) {
        let (counted, added, retracted) = multiset.parts();
        for (key, count) in more.chain(counted.iter().copied()) {
            self.keys.push(key);
            self.counts.push(count);
        }
        for (keys, count) in [(added, 1), (retracted, -1)] {
            self.keys.extend_from_slice(keys);
            self.counts.resize(self.keys.len(), count);
        }
        self.ends.push(self.keys.len());
    }

    pub(crate) fn finish(self, data_type: &DataType) -> Result<Vec<ArrayRef>> {
        let lengths = self.ends.windows(2).map(|ends| ends[1] - ends[0]);
        let columns =
            [K::decode(self.keys, None, data_type)?, Arc::new(Int64Array::from(self.counts))];
        columns.into_iter().map(|items| lists(lengths.clone(), items, None)).collect()
    }
}

/// Passes on one group's keys and counts as rows of state of bounded size.
pub(crate) fn write_key_parts<K: NormalizedKey>(
    entries: &mut dyn Iterator<Item = (K, i64)>,
    data_type: &DataType,
    to: StateSink<'_>,
) -> Result<()> {
    loop {
        let mut state = StateBuilder::with_capacity(0);
        let part = (&mut *entries).take(CHUNK_BYTES / size_of::<(K, i64)>());
        state.push(&UnsortedMultiset::default(), part);
        if state.keys.is_empty() {
            return Ok(());
        }
        to(state.finish(data_type)?)?;
    }
}

/// Passes on one group's encoded values and counts as rows of state of bounded size.
pub(crate) struct PartWriter<'a> {
    codec: &'a Codec,
    to: StateSink<'a>,
    /// The values of the next row, end to end.
    values: Vec<u8>,
    ends: Vec<usize>,
    counts: Vec<i64>,
}

impl<'a> PartWriter<'a> {
    pub(crate) fn new(codec: &'a Codec, to: StateSink<'a>) -> Self {
        Self { codec, to, values: Vec::new(), ends: Vec::new(), counts: Vec::new() }
    }

    pub(crate) fn push(&mut self, value: &[u8], count: i64) -> Result<()> {
        self.values.extend_from_slice(value);
        self.ends.push(self.values.len());
        self.counts.push(count);
        if self.values.len() + size_of_val(&self.counts[..]) < CHUNK_BYTES {
            return Ok(());
        }
        self.flush()
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let (length, mut start) = (self.ends.len(), 0);
        if length == 0 {
            return Ok(());
        }
        let value = |end: usize| Some(&self.values[mem::replace(&mut start, end)..end]);
        let values = self.codec.decode(self.ends.drain(..).map(value))?;
        self.values.clear();
        let columns = [values, Arc::new(Int64Array::from(mem::take(&mut self.counts)))];
        let row = columns.into_iter().map(|items| lists([length].into_iter(), items, None));
        (self.to)(row.collect::<Result<_>>()?)
    }
}
