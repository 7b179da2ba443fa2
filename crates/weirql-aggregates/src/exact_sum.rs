//! Sums of doubles from which a value that is retracted leaves no trace.
//!
//! A double is a whole number times a power of two. Those of like size are added as whole numbers,
//! in a bin of their own, and nothing is rounded until the sum is read.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int16Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int16Type};
use smallvec::SmallVec;
use weirql_types::{Result, array_type};

use crate::accumulator::{Accumulator, Rows};
use crate::codec::{item_groups, list_values, lists};
use crate::group_states::{grow, merge_pairs, select};
use crate::kernel::Kernel;

/// The exponents that share a bin. That leaves an `i128` room for 2^42 values.
const BIN_BITS: i32 = 32;
/// The bins that count rows, and values that are not finite.
const ROWS: i16 = -1;
const SPECIAL: [(i16, f64); 3] = [(-2, f64::NAN), (-3, f64::INFINITY), (-4, f64::NEG_INFINITY)];
const TOTAL: DataType = DataType::Decimal128(38, 0);

/// In ascending order, and none is zero.
type Bins = SmallVec<[(i16, i128); 3]>;

pub(crate) fn kernel(is_average: bool) -> Kernel {
    Kernel {
        input_types: vec![DataType::Float64],
        data_type: DataType::Float64,
        state: vec![("bins", array_type(DataType::Int16)), ("totals", array_type(TOTAL))],
        accumulator: Box::new(move || Box::new(ExactSum { is_average, groups: Vec::new() })),
    }
}

struct ExactSum {
    is_average: bool,
    groups: Vec<Bins>,
}

fn add(bins: &mut Bins, bin: i16, amount: i128) {
    match bins.binary_search_by_key(&bin, |(bin, _)| *bin) {
        Ok(at) if bins[at].1 == -amount => _ = bins.remove(at),
        Ok(at) => bins[at].1 += amount,
        Err(at) if amount != 0 => bins.insert(at, (bin, amount)),
        Err(_) => {}
    }
}

fn split(value: f64) -> (i16, i128) {
    if !value.is_finite() {
        return (SPECIAL[usize::from(value > 0.0) + 2 * usize::from(value < 0.0)].0, 1);
    }
    let (exponent, fraction) =
        ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() << 12 >> 12);
    let (whole, exponent) = (fraction | u64::from(exponent > 0) << 52, exponent.max(1));
    let amount = i128::from(whole) << (exponent % BIN_BITS);
    ((exponent / BIN_BITS) as i16, if value < 0.0 { -amount } else { amount })
}

fn bin_value((bin, amount): (i16, i128)) -> f64 {
    if let Some((_, special)) = SPECIAL.iter().find(|(known, _)| *known == bin) {
        return *special;
    }
    // The power itself may be too small for a double.
    let power = i32::from(bin) * BIN_BITS - 1075;
    amount as f64 * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2)
}

impl Accumulator for ExactSum {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Bins::new);
    }

    fn reset(&mut self, groups: &[u32]) {
        groups.iter().for_each(|group| self.groups[*group as usize] = Bins::new());
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let values = rows.arguments[0].as_primitive::<Float64Type>().values();
        rows.visit(rows.arguments, |row, group| {
            let ((bin, amount), weight) = (split(values[row]), i128::from(rows.weight(row)));
            add(&mut self.groups[group], ROWS, weight);
            add(&mut self.groups[group], bin, amount * weight);
        });
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let (bins, totals) = (list_values(&state[0]), list_values(&state[1]));
        let (bins, totals) =
            (bins.as_primitive::<Int16Type>(), totals.as_primitive::<Decimal128Type>());
        for (item, group) in item_groups(&state[0], groups).enumerate() {
            add(&mut self.groups[group], bins.value(item), totals.value(item));
        }
        Ok(())
    }

    fn merge_groups(&mut self, from: &[u32], into: &[u32]) -> Result<()> {
        merge_pairs(&mut self.groups, from, into, |source, target| {
            source.iter().for_each(|(bin, amount)| add(target, *bin, *amount));
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let groups = select(&self.groups, groups);
        let entries = groups.clone().map(Bins::len).sum();
        let (mut bins, mut totals) = (Vec::with_capacity(entries), Vec::with_capacity(entries));
        for (bin, total) in groups.clone().flatten() {
            bins.push(*bin);
            totals.push(*total);
        }
        let totals = Decimal128Array::from(totals).with_data_type(TOTAL);
        let columns: [ArrayRef; 2] = [Arc::new(Int16Array::from(bins)), Arc::new(totals)];
        columns.into_iter().map(|items| lists(groups.clone().map(Bins::len), items, None)).collect()
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let result = |bins: &Bins| {
            let (_, rows) = bins.iter().find(|(bin, _)| *bin == ROWS)?;
            let parts = bins.iter().copied().filter(|(bin, _)| *bin != ROWS);
            let sum = parts.map(bin_value).fold(0.0, |sum, part| sum + part);
            Some(if self.is_average { sum / *rows as f64 } else { sum })
        };
        Ok(Arc::new(select(&self.groups, groups).map(result).collect::<Float64Array>()))
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..])
    }
}
