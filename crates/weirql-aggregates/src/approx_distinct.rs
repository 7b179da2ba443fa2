//! `approx_count_distinct`: HyperLogLog++, with the registers that Spark fills.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Float64Type};
use weirql_types::{Error, Result, hash};

use crate::accumulator::{Accumulator, Rows};
use crate::call::Call;
use crate::codec::Codec;
use crate::group_states::{grow, merge_pairs, select};
use crate::kernel::Kernel;

/// How many bits of a hash may choose its register.
const PRECISIONS: RangeInclusive<f64> = 4.0..=20.0;

pub(crate) fn estimate(call: &Call<'_>) -> Result<Kernel> {
    const WHAT: &str = "a relative error from 0.0011 to 0.39";
    call.takes(1..=2, "value [, relative_error]")?;
    let mut error = 0.05;
    if call.arguments.len() > 1 {
        call.number(1)?;
        error = call.constant(1, &DataType::Float64, WHAT)?.as_primitive::<Float64Type>().value(0);
    }
    let precision = (2.0 * (1.106 / error).ln() / 2_f64.ln()).ceil();
    if !PRECISIONS.contains(&precision) {
        return Err(call.wrong_constant(1, WHAT));
    }
    Ok(Kernel {
        input_types: vec![call.type_of(0).clone()],
        data_type: DataType::Int64,
        state: vec![("registers", DataType::Binary)],
        accumulator: Box::new(move || {
            Box::new(HyperLogLogAccumulator {
                precision: precision as u32,
                groups: Vec::new(),
                heap_bytes: 0,
            })
        }),
    })
}

struct HyperLogLogAccumulator {
    precision: u32,
    /// For each register, the highest rank of its hashes. Empty until the group has a value.
    groups: Vec<Box<[u8]>>,
    heap_bytes: usize,
}

impl HyperLogLogAccumulator {
    fn registers(&mut self, group: usize) -> &mut [u8] {
        let registers = &mut self.groups[group];
        if registers.is_empty() {
            *registers = vec![0; 1 << self.precision].into();
            self.heap_bytes += registers.len();
        }
        registers
    }
}

fn merge_registers(source: &[u8], target: &mut [u8]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target = *source.max(target));
}

impl Accumulator for HyperLogLogAccumulator {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Box::default);
    }

    fn reset(&mut self, groups: &[u32]) {
        for group in groups {
            self.heap_bytes -= mem::take(&mut self.groups[*group as usize]).len();
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let (hashes, bits) = (hash::xxhash64(rows.arguments, rows.groups.len())?, self.precision);
        rows.visit(rows.arguments, |row, group| {
            let rank = (hashes[row] << bits | 1 << (bits - 1)).leading_zeros() as u8 + 1;
            let register = &mut self.registers(group)[(hashes[row] >> (64 - bits)) as usize];
            *register = rank.max(*register);
        });
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        for (source, group) in state[0].as_binary::<i32>().iter().zip(groups) {
            let Some(source @ [_, ..]) = source else { continue };
            let target = self.registers(*group as usize);
            if target.len() != source.len() {
                return Err(Error::internal("sketches of different precisions are merged"));
            }
            merge_registers(source, target);
        }
        Ok(())
    }

    fn merge_groups(&mut self, from: &[u32], into: &[u32]) -> Result<()> {
        merge_pairs(&mut self.groups, from, into, |source, target| {
            if target.is_empty() {
                self.heap_bytes += source.len();
                target.clone_from(source);
            } else {
                merge_registers(source, target);
            }
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let sketches = select(&self.groups, groups).map(|registers| Some(&**registers));
        Ok(vec![Codec::new(&DataType::Binary)?.decode(sketches)?])
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let counts = select(&self.groups, groups).map(|registers| count(registers).round() as i64);
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap_bytes
    }
}

fn count(registers: &[u8]) -> f64 {
    let m = registers.len() as f64;
    let alpha = match registers.len() {
        0 => return 0.0,
        16 => 0.673,
        32 => 0.697,
        64 => 0.709,
        _ => 0.7213 / (1.0 + 1.079 / m),
    };
    let weights = registers.iter().map(|rank| f64::from_bits((1023 - u64::from(*rank)) << 52));
    let raw = alpha * m * m / weights.sum::<f64>();
    let unused = registers.iter().filter(|rank| **rank == 0).count() as f64;
    if unused > 0.0 && raw <= 2.5 * m {
        return m * (m / unused).ln();
    }
    if raw >= 5.0 * m || m > f64::from(1 << 18) {
        return raw;
    }
    // Spark looks the bias up in measured tables. Here it is worked out, by finding the count that
    // is expected to give this raw estimate.
    (0..8).fold(raw, |count, _| count + raw - 0.5 / 2_f64.ln() * m / expected_weight(count / m))
}

/// The mean of 2 to the minus rank of a register that gets `load` values on average.
fn expected_weight(load: f64) -> f64 {
    let halves = (0..32).map(|rank| 0.5_f64.powi(rank));
    halves.map(|half| (-load * half).exp() * half / 2.0).sum()
}
