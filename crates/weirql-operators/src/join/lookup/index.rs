//! Gives each distinct key of a table a dense id, and finds the ids of other keys.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use weirql_types::{Result, range_bytes};

use crate::changes::chunk_ranges;
use crate::state::{ABSENT, KeyLayout, KeyTable};

/// A bitmap of this many bits for each row takes about as much memory as a hash table.
const MAX_BITS_PER_ROW: u64 = 128;
/// A bitmap of this many bits is small, however few rows it has.
const SMALL_BITMAP: u64 = 1 << 16;

pub(super) enum KeyIndex {
    Hashed(Box<KeyTable>),
    /// For one integer key whose values lie close together.
    Direct(RankedBitmap),
}

/// The rows of a batch whose keys are in the index, in ascending order, and the id of each one's key.
pub(super) struct Found {
    pub(super) rows: Vec<u32>,
    pub(super) ids: Vec<u32>,
}

/// A set of integers, in which the id of each is the number of smaller ones. That is a perfect hash
/// function, and a key that is absent costs one bit of memory traffic.
pub(super) struct RankedBitmap {
    least: i64,
    /// Bit `n` stands for `least + n`.
    words: Vec<u64>,
    /// By word, how many bits are set before it.
    ranks: Vec<u32>,
    len: usize,
    /// Whether no integer between the least and the greatest is missing, so ids need no counting.
    is_full: bool,
}

impl KeyIndex {
    /// The index of `rows` keys, and the id of each. None if it would take more than `room` bytes.
    pub(super) fn new(
        types: &[DataType],
        keys: &[ArrayRef],
        rows: usize,
        room: usize,
    ) -> Result<Option<(Self, Vec<u32>)>> {
        use DataType::{Date32, Int8, Int16, Int32, Int64};
        if matches!(types, [Int8 | Int16 | Int32 | Int64 | Date32]) && keys[0].null_count() == 0 {
            let keys = integers(&keys[0])?;
            if let Some(bitmap) = RankedBitmap::new(&keys, room) {
                let ids = keys.values().iter().map(|key| bitmap.id(bitmap.bit(*key))).collect();
                return Ok(Some((Self::Direct(bitmap), ids)));
            }
        }
        let mut table = KeyTable::new(&KeyLayout::new(types));
        let mut ids = Vec::with_capacity(rows);
        let bytes = |rows: Range<usize>| keys.iter().map(|it| range_bytes(it, rows.clone())).sum();
        for chunk in chunk_ranges(rows, bytes) {
            let keys: Vec<_> = keys.iter().map(|it| it.slice(chunk.start, chunk.len())).collect();
            ids.extend(table.intern(&keys, chunk.len())?);
            if table.bytes() > room {
                return Ok(None);
            }
        }
        Ok(Some((Self::Hashed(Box::new(table)), ids)))
    }

    /// The number of ids.
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Hashed(table) => table.len(),
            Self::Direct(bitmap) => bitmap.len,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Hashed(table) => table.bytes(),
            Self::Direct(bitmap) => size_of_val(&*bitmap.words) + size_of_val(&*bitmap.ranks),
        }
    }

    pub(super) fn find(&self, keys: &[ArrayRef], rows: usize) -> Result<Found> {
        Ok(match self {
            Self::Direct(bitmap) => bitmap.find(&integers(&keys[0])?),
            Self::Hashed(table) => {
                let ids = table.find(keys, rows)?;
                let rows = positions(&ids, |id| id != ABSENT);
                match rows.len() == ids.len() {
                    true => Found { rows, ids },
                    false => {
                        Found { ids: rows.iter().map(|row| ids[*row as usize]).collect(), rows }
                    }
                }
            }
        })
    }
}

impl RankedBitmap {
    /// None if the keys, of which none is null, lie too far apart for their number or for `room`.
    fn new(keys: &Int64Array, room: usize) -> Option<Self> {
        let (least, greatest) = (min(keys)?, max(keys)?);
        let last = greatest.abs_diff(least);
        let bytes = last / 64 * (size_of::<u64>() + size_of::<u32>()) as u64;
        if last >= SMALL_BITMAP + MAX_BITS_PER_ROW * keys.len() as u64 || bytes > room as u64 {
            return None;
        }
        let mut words = vec![0_u64; (last / 64) as usize + 1];
        for key in keys.values() {
            let bit = key.wrapping_sub(least) as u64;
            words[(bit / 64) as usize] |= 1 << (bit % 64);
        }
        let (mut ranks, mut len) = (Vec::with_capacity(words.len()), 0);
        for word in &words {
            ranks.push(len);
            len += word.count_ones();
        }
        Some(Self { least, words, ranks, len: len as usize, is_full: u64::from(len) == last + 1 })
    }

    /// A key below the least wraps around to a bit beyond that of the greatest.
    #[inline]
    fn bit(&self, key: i64) -> u64 {
        key.wrapping_sub(self.least) as u64
    }

    #[inline]
    fn contains(&self, bit: u64) -> bool {
        self.words.get((bit / 64) as usize).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    /// The id of a bit that is set.
    #[inline]
    fn id(&self, bit: u64) -> u32 {
        if self.is_full {
            return bit as u32;
        }
        let word = (bit / 64) as usize;
        self.ranks[word] + (self.words[word] & ((1 << (bit % 64)) - 1)).count_ones()
    }

    fn find(&self, keys: &Int64Array) -> Found {
        let values: &[i64] = keys.values();
        let mut rows = match self.is_full {
            true => positions(values, |key| self.bit(key) < self.len as u64),
            false => positions(values, |key| self.contains(self.bit(key))),
        };
        if let Some(nulls) = keys.nulls() {
            rows.retain(|row| nulls.is_valid(*row as usize));
        }
        let ids = rows.iter().map(|row| self.id(self.bit(values[*row as usize]))).collect();
        Found { rows, ids }
    }
}

fn integers(column: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// Where the values that pass `test` are. It does not branch on the test, which is hard to predict.
#[inline]
fn positions<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> Vec<u32> {
    let (mut rows, mut count) = (vec![0; values.len()], 0);
    for (row, value) in values.iter().enumerate() {
        rows[count] = row as u32;
        count += usize::from(test(*value));
    }
    rows.truncate(count);
    rows
}
