//! The values of one large group on disk, as sorted runs that are merged when the group is read.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::iter::repeat_n;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use weirql_types::{Blob, Error, MAX_CHUNK_BYTES, Result, SpillFile, fan_in};

use crate::accumulator::{Accumulator, StateSink};
use crate::codec::{Codec, list_values};
use crate::multiset_state::PartWriter;

/// A run is written and read in blocks of about this size.
const BLOCK_BYTES: usize = 32 << 10;
/// The most runs that are merged at once.
const MAX_FAN_IN: usize = 64;
/// A group with more runs than this has its smallest merged.
const MAX_RUNS: usize = 96;

/// Takes a value, as its [`Codec`] encodes it, and its count.
pub(crate) type Visitor<'a> = &'a mut dyn FnMut(&[u8], i64) -> Result<()>;

/// The part of a group's state that an accumulator which [`Accumulator::can_spill`] has on disk.
///
/// Runs never change, so a clone shares them.
#[derive(Clone)]
pub struct SpilledValues {
    file: Arc<SpillFile>,
    codec: Arc<Codec>,
    runs: Vec<Arc<Run>>,
}

impl SpilledValues {
    /// No values yet, of the type that `accumulator` keeps.
    pub fn new(accumulator: &dyn Accumulator, file: &Arc<SpillFile>) -> Result<Self> {
        let codec = Codec::new(list_values(&accumulator.state(&[])?[0]).data_type())?;
        Ok(Self { file: file.clone(), codec: Arc::new(codec), runs: Vec::new() })
    }

    /// Moves here the values that `group` has in memory.
    pub fn take_from(&mut self, accumulator: &mut dyn Accumulator, group: u32) -> Result<()> {
        self.copy_from(accumulator, group)?;
        accumulator.reset(&[group]);
        Ok(())
    }

    /// Adds the values of another group.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.runs.extend_from_slice(&other.runs);
        self.compact(MAX_RUNS)
    }

    /// The result of these values together with those that `group` has in memory, as one row.
    pub fn evaluate(&self, accumulator: &dyn Accumulator, group: u32) -> Result<ArrayRef> {
        let mut all = self.clone();
        all.copy_from(accumulator, group)?;
        while all.runs.len() > all.fan_in() {
            all.merge_smallest(all.runs.len() - all.fan_in() + 1)?;
        }
        accumulator.evaluate_spilled(&all)
    }

    /// As [`Accumulator::state_in_parts`].
    pub fn state_in_parts(&self, to: StateSink<'_>) -> Result<()> {
        let mut parts = PartWriter::new(&self.codec, to);
        for run in self.runs.chunks(1) {
            merge_runs(run, &mut |value, count| parts.push(value, count))?;
        }
        parts.flush()
    }

    /// Roughly the memory that it takes to find the values.
    pub fn size(&self) -> usize {
        let run = |run: &Arc<Run>| size_of::<Run>() + run.blocks.capacity() * size_of::<Blob>();
        size_of::<Self>() + self.runs.iter().map(run).sum::<usize>()
    }

    pub(crate) fn file(&self) -> &Arc<SpillFile> {
        &self.file
    }

    /// The sum of the counts.
    pub(crate) fn rows(&self) -> i128 {
        self.runs.iter().map(|run| run.rows).sum()
    }

    /// Visits each distinct value whose count is not zero, in ascending order.
    pub(crate) fn for_each(&self, visit: Visitor<'_>) -> Result<()> {
        merge_runs(&self.runs, visit)
    }

    /// Values that [`Self::for_each`] has given, as a column.
    pub(crate) fn decode(&self, values: &[Option<Vec<u8>>]) -> Result<ArrayRef> {
        self.codec.decode(values.iter().map(Option::as_deref))
    }

    /// The least value if `direction` is `Less`, and the greatest if it is `Greater`, as one row.
    pub(crate) fn min_max(&self, direction: Ordering) -> Result<ArrayRef> {
        let mut best: Option<Vec<u8>> = None;
        self.for_each(&mut |value, _| {
            if best.is_none() || direction.is_gt() {
                value.clone_into(best.get_or_insert_default());
            }
            Ok(())
        })?;
        self.decode(&[best])
    }

    pub(crate) fn distinct_count(&self) -> Result<i64> {
        let mut count = 0;
        self.for_each(&mut |_, _| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    fn copy_from(&mut self, accumulator: &dyn Accumulator, group: u32) -> Result<()> {
        accumulator.state_in_parts(group, &mut |part| {
            let (values, counts) =
                (self.codec.encode(&list_values(&part[0]))?, list_values(&part[1]));
            let counts = counts.as_primitive::<Int64Type>().values();
            let mut order: Vec<_> =
                (0..counts.len()).map(|row| (prefix(values.value(row)), row)).collect();
            order.sort_unstable_by(|a, b| {
                a.0.cmp(&b.0).then_with(|| values.value(a.1).cmp(values.value(b.1)))
            });
            let mut run = RunWriter::new(&self.file);
            order.iter().try_for_each(|(_, row)| run.push(values.value(*row), counts[*row]))?;
            self.runs.push(run.finish()?);
            self.compact(MAX_RUNS)
        })
    }

    /// How many runs may be merged at once, with a block of each in memory.
    fn fan_in(&self) -> usize {
        let largest = self.runs.iter().map(|run| run.largest_block).max().unwrap_or(0);
        fan_in(repeat_n(largest, MAX_FAN_IN), MAX_CHUNK_BYTES)
    }

    fn compact(&mut self, most: usize) -> Result<()> {
        while self.runs.len() > most {
            self.merge_smallest(MAX_FAN_IN)?;
        }
        Ok(())
    }

    /// Makes one run of up to `count` of the smallest.
    fn merge_smallest(&mut self, count: usize) -> Result<()> {
        let count = count.min(self.fan_in());
        self.runs.sort_by_key(|run| Reverse(run.bytes));
        let smallest = self.runs.split_off(self.runs.len() - count);
        let mut run = RunWriter::new(&self.file);
        merge_runs(&smallest, &mut |value, count| run.push(value, count))?;
        self.runs.push(run.finish()?);
        Ok(())
    }
}

/// Entries in ascending order of value. Each is a `u32` of twice the value's length, plus one if
/// the count is not 1; then such a count, as an `i64`; and then the value.
#[derive(Default)]
struct Run {
    blocks: Vec<Blob>,
    bytes: usize,
    largest_block: usize,
    /// The sum of the counts.
    rows: i128,
}

struct RunWriter<'a> {
    file: &'a Arc<SpillFile>,
    block: Vec<u8>,
    run: Run,
}

impl<'a> RunWriter<'a> {
    fn new(file: &'a Arc<SpillFile>) -> Self {
        Self { file, block: Vec::new(), run: Run::default() }
    }

    fn push(&mut self, value: &[u8], count: i64) -> Result<()> {
        if self.block.len() + size_of::<u32>() + size_of::<i64>() + value.len() > BLOCK_BYTES {
            self.write_block()?;
        }
        let header = (value.len() as u32) << 1 | u32::from(count != 1);
        self.block.extend_from_slice(&header.to_ne_bytes());
        if count != 1 {
            self.block.extend_from_slice(&count.to_ne_bytes());
        }
        self.block.extend_from_slice(value);
        self.run.rows += i128::from(count);
        Ok(())
    }

    fn write_block(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            self.run.blocks.push(self.file.write(&self.block)?);
            self.run.bytes += self.block.len();
            self.run.largest_block = self.run.largest_block.max(self.block.len());
            self.block.clear();
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Arc<Run>> {
        self.write_block()?;
        self.run.blocks.shrink_to_fit();
        Ok(Arc::new(self.run))
    }
}

/// The first bytes of a value as a number, which settles most comparisons.
#[inline]
fn prefix(value: &[u8]) -> u128 {
    let mut first = [0; size_of::<u128>()];
    let length = value.len().min(first.len());
    first[..length].copy_from_slice(&value[..length]);
    u128::from_be_bytes(first)
}

/// An entry of a run. Cursors compare by their values.
#[derive(Default)]
struct Cursor<'a> {
    prefix: u128,
    count: i64,
    block: Vec<u8>,
    /// Where the value is in `block`.
    value: Range<usize>,
    later_blocks: std::slice::Iter<'a, Blob>,
}

impl Cursor<'_> {
    fn value(&self) -> &[u8] {
        &self.block[self.value.clone()]
    }

    /// Moves to the next entry, and returns whether there is one.
    fn advance(&mut self) -> Result<bool> {
        let mut at = self.value.end;
        if at == self.block.len() {
            let Some(blob) = self.later_blocks.next() else { return Ok(false) };
            (self.block, at) = (blob.read(0..blob.size())?, 0);
        }
        let cut_short = || Error::internal("spilled values are cut short");
        let header = u32::from_ne_bytes(*self.block[at..].first_chunk().ok_or_else(cut_short)?);
        at += size_of::<u32>();
        self.count = 1;
        if header & 1 == 1 {
            self.count = i64::from_ne_bytes(*self.block[at..].first_chunk().ok_or_else(cut_short)?);
            at += size_of::<i64>();
        }
        self.value = at..at + (header >> 1) as usize;
        self.prefix = prefix(self.block.get(self.value.clone()).ok_or_else(cut_short)?);
        Ok(true)
    }
}

impl Ord for Cursor<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.prefix.cmp(&other.prefix).then_with(|| self.value().cmp(other.value()))
    }
}

impl PartialOrd for Cursor<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor<'_> {}

fn merge_runs(runs: &[Arc<Run>], visit: Visitor<'_>) -> Result<()> {
    let mut cursors = BinaryHeap::with_capacity(runs.len());
    for run in runs {
        let mut cursor = Box::new(Cursor { later_blocks: run.blocks.iter(), ..Cursor::default() });
        if cursor.advance()? {
            cursors.push(Reverse(cursor));
        }
    }
    let (mut value, mut prefix, mut total) = (Vec::new(), 0, 0_i64);
    while let Some(mut least) = cursors.peek_mut() {
        let cursor = &mut least.0;
        if cursor.prefix != prefix || cursor.value() != value {
            if total != 0 {
                visit(&value, mem::take(&mut total))?;
            }
            cursor.value().clone_into(&mut value);
            prefix = cursor.prefix;
        }
        total = total.saturating_add(cursor.count);
        if !cursor.advance()? {
            PeekMut::pop(least);
        }
    }
    if total == 0 { Ok(()) } else { visit(&value, total) }
}
