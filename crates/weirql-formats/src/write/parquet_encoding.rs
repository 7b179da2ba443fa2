//! Chooses the encoding of a Parquet column from a sample of its values.
//!
//! Left to itself, the writer hashes every column into a dictionary, and gives that up in each row
//! group where it outgrows its page.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use foldhash::fast::FixedState;
use parquet::file::properties::DEFAULT_DICTIONARY_PAGE_SIZE_LIMIT;

/// The rows that a sample should have.
pub(super) const SAMPLE_ROWS: usize = 4096;
/// Fewer values tell too little.
const MIN_SAMPLE_VALUES: usize = 1024;
/// A dictionary of up to so many values is quick, and its indices have runs that compress well.
const SMALL_DICTIONARY: f64 = 256.0;
/// The rows that are taken to share the cost of a dictionary.
const ROWS_PER_DICTIONARY: f64 = 500_000.0;
/// Deltas are so much quicker to write than a dictionary that they may take this many bits more.
const DELTA_ALLOWANCE: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ColumnEncoding {
    Dictionary,
    /// `DELTA_BINARY_PACKED`.
    Delta,
    Plain,
}

impl ColumnEncoding {
    /// The encoding for a column that starts with these `parts`.
    pub(super) fn choose<'a>(parts: impl Iterator<Item = &'a ArrayRef>) -> Self {
        let mut sample = Sample::default();
        for part in parts {
            let wanted = SAMPLE_ROWS.saturating_sub(sample.values.len());
            sample.add(&part.slice(0, part.len().min(wanted)));
        }
        if sample.values.len() < MIN_SAMPLE_VALUES {
            return Self::Dictionary;
        }
        let value_bytes = sample.plain_bytes as f64 / sample.values.len() as f64;
        let delta_bits = sample.delta_bits().filter(|bits| *bits <= 6.0 * value_bytes);
        let distinct = estimate_distinct(sample.values);
        let dictionary_bytes = distinct * value_bytes;
        let dictionary_bits = distinct.log2() + 8.0 * dictionary_bytes / ROWS_PER_DICTIONARY;
        // The estimate is rough, and a dictionary that nearly fits still saves much.
        let overflows = dictionary_bytes > 2.0 * DEFAULT_DICTIONARY_PAGE_SIZE_LIMIT as f64;
        match delta_bits {
            _ if distinct <= SMALL_DICTIONARY => Self::Dictionary,
            Some(bits) if overflows || bits <= dictionary_bits + DELTA_ALLOWANCE => Self::Delta,
            _ if overflows => Self::Plain,
            _ => Self::Dictionary,
        }
    }
}

#[derive(Default)]
struct Sample {
    /// The values that are not null: integers as they are, and others as their bits or hashes.
    values: Vec<i64>,
    are_integers: bool,
    /// Their size in the plain encoding.
    plain_bytes: usize,
}

impl Sample {
    /// Adds nothing of a type that is always left to the dictionary.
    fn add(&mut self, column: &ArrayRef) {
        match column.data_type() {
            DataType::Int32 | DataType::Date32 => self.add_integers(column, 4),
            DataType::Int64 | DataType::Timestamp(..) => self.add_integers(column, 8),
            // Parquet stores these as integers.
            DataType::Decimal128(precision @ 2..=18, _) => {
                let values = column.as_primitive::<Decimal128Type>().iter().flatten();
                self.are_integers = true;
                values.for_each(|it| self.push(it as i64, if *precision <= 9 { 4 } else { 8 }));
            }
            DataType::Float64 => {
                let values = column.as_primitive::<Float64Type>().iter().flatten();
                values.for_each(|it| self.push(it.to_bits() as i64, 8));
            }
            DataType::Utf8 => {
                column
                    .as_string::<i32>()
                    .iter()
                    .flatten()
                    .for_each(|it| self.add_bytes(it.as_bytes()));
            }
            DataType::Binary => {
                column.as_binary::<i32>().iter().flatten().for_each(|it| self.add_bytes(it));
            }
            _ => {}
        }
    }

    fn add_integers(&mut self, column: &ArrayRef, width: usize) {
        let Ok(integers) = cast(column, &DataType::Int64) else { return };
        self.are_integers = true;
        integers.as_primitive::<Int64Type>().iter().flatten().for_each(|it| self.push(it, width));
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        self.push(FixedState::default().hash_one(bytes) as i64, size_of::<u32>() + bytes.len());
    }

    fn push(&mut self, value: i64, plain_bytes: usize) {
        self.values.push(value);
        self.plain_bytes += plain_bytes;
    }

    /// The bits that the difference of two neighbours needs, if the values are integers.
    fn delta_bits(&self) -> Option<f64> {
        let deltas = self.values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let range = deltas.clone().max()?.abs_diff(deltas.min()?);
        self.are_integers.then(|| f64::from(u64::BITS - range.leading_zeros()))
    }
}

/// The Chao1 estimate of the number of distinct values in what `sample` is drawn from.
fn estimate_distinct(mut sample: Vec<i64>) -> f64 {
    sample.sort_unstable();
    let runs = sample.chunk_by(|a, b| a == b);
    let seen = |times: usize| runs.clone().filter(|run| run.len() == times).count() as f64;
    let (once, twice) = (seen(1), seen(2));
    runs.count() as f64 + once * (once - 1.0) / (2.0 * (twice + 1.0))
}
