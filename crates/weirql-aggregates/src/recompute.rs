//! Computes a function afresh from the values that a multiset keeps for it.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use weirql_types::{CHUNK_BYTES, MAX_CHUNK_BYTES, Result, SpillFile};

use crate::accumulator::{Accumulator, Ordinals, Rows};
use crate::codec::Codec;
use crate::kernel::Kernel;
use crate::spilled::SpilledValues;

/// What a pending row takes besides its value, once it is decoded.
const ROW_BYTES: usize = 48;

/// Whether a function takes any number of rows in bounded memory, and gives the same result however
/// they are cut.
pub(crate) fn takes_any_number(function: &Kernel) -> bool {
    let is_nested = |(_, t): &(_, DataType)| matches!(t, DataType::List(_) | DataType::Struct(_));
    !function.state.iter().any(is_nested) || (function.accumulator)().can_spill()
}

/// Gives a function its rows, each of which is the encoded struct of its arguments.
pub(crate) struct Recomputation<'a> {
    codec: &'a Codec,
    results: Box<dyn Accumulator>,
    group_count: u32,
    /// The pending rows are given to the function once they take this much.
    most_bytes: usize,
    /// The values of the pending rows, end to end.
    values: Vec<u8>,
    ends: Vec<usize>,
    groups: Vec<u32>,
    next_ordinal: u64,
    spilled: Option<SpilledValues>,
}

impl<'a> Recomputation<'a> {
    pub(crate) fn new(function: &Kernel, codec: &'a Codec, group_count: usize) -> Self {
        let mut results = (function.accumulator)();
        results.grow(group_count);
        Self {
            codec,
            results,
            group_count: group_count as u32,
            most_bytes: if takes_any_number(function) { CHUNK_BYTES } else { usize::MAX },
            values: Vec::new(),
            ends: Vec::new(),
            groups: Vec::new(),
            next_ordinal: 0,
            spilled: None,
        }
    }

    /// Lets the function spill the values of group 0, which is the only one, if it keeps them.
    pub(crate) fn spilling_to(mut self, file: &Arc<SpillFile>) -> Result<Self> {
        if self.results.can_spill() {
            self.spilled = Some(SpilledValues::new(&*self.results, file)?);
        }
        Ok(self)
    }

    pub(crate) fn add(&mut self, group: u32, value: &[u8], times: i64) -> Result<()> {
        for _ in 0..times {
            self.values.extend_from_slice(value);
            self.ends.push(self.values.len());
            self.groups.push(group);
            if self.values.len() + ROW_BYTES * self.ends.len() >= self.most_bytes {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<ArrayRef> {
        self.flush()?;
        match &self.spilled {
            Some(spilled) => spilled.evaluate(&*self.results, 0),
            None => self.results.evaluate(&Vec::from_iter(0..self.group_count)),
        }
    }

    fn flush(&mut self) -> Result<()> {
        let mut start = 0;
        let values =
            self.ends.iter().map(|end| Some(&self.values[mem::replace(&mut start, *end)..*end]));
        let values = self.codec.decode(values)?;
        self.results.update(Rows {
            arguments: values.as_struct().columns(),
            groups: &self.groups,
            filter: None,
            weights: None,
            ordinals: Ordinals::From(self.next_ordinal),
        })?;
        self.next_ordinal += self.groups.len() as u64;
        self.values.clear();
        self.ends.clear();
        self.groups.clear();
        match &mut self.spilled {
            Some(spilled) if self.results.size() > MAX_CHUNK_BYTES => {
                spilled.take_from(&mut *self.results, 0)
            }
            _ => Ok(()),
        }
    }
}
