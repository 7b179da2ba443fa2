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
use crate::moving::{MovingAggregate, MovingSketch};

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

/// The most registers that a sparse sketch lists, since adding one moves those after it.
const MAX_SPARSE: usize = 1024;

/// A register's number in three bytes, big end first, and then its rank.
type SparseEntry = [u8; 4];

/// For each register, the highest rank of its hashes. It is stored as it is kept.
///
/// A dense sketch has a byte for each register. A shorter one is sparse: it has a [`SparseEntry`]
/// for each register that is not zero, in ascending order.
#[derive(Default)]
struct Sketch(Vec<u8>);

/// The register that a hash falls in, of those that so many `bits` number, and its rank there.
#[inline]
pub(crate) fn register_and_rank(hash: u64, bits: u32) -> (usize, u8) {
    ((hash >> (64 - bits)) as usize, (hash << bits | 1 << (bits - 1)).leading_zeros() as u8 + 1)
}

pub(crate) fn sparse_entries(sketch: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let entries: &[SparseEntry] = sketch.as_chunks().0;
    entries.iter().map(|entry| ((u32::from_be_bytes(*entry) >> 8) as usize, entry[3]))
}

impl Sketch {
    /// Raises one of so many `registers` to `rank`, and adds what that allocates to `heap_bytes`.
    #[inline]
    fn raise(&mut self, register: usize, rank: u8, registers: usize, heap_bytes: &mut usize) {
        if self.0.len() == registers {
            self.0[register] = rank.max(self.0[register]);
        } else {
            self.raise_sparse(register, rank, registers, heap_bytes);
        }
    }

    fn raise_sparse(
        &mut self,
        register: usize,
        rank: u8,
        registers: usize,
        heap_bytes: &mut usize,
    ) {
        let entries: &mut [SparseEntry] = self.0.as_chunks_mut().0;
        let number = |entry: &SparseEntry| (u32::from_be_bytes(*entry) >> 8) as usize;
        match entries.binary_search_by_key(&register, number) {
            Ok(at) => entries[at][3] = rank.max(entries[at][3]),
            Err(at) if entries.len() < MAX_SPARSE.min(registers / 8) => {
                let entry = ((register as u32) << 8 | u32::from(rank)).to_be_bytes();
                let (start, end, before) = (at * entry.len(), self.0.len(), self.0.capacity());
                self.0.extend_from_slice(&entry);
                self.0.copy_within(start..end, start + entry.len());
                self.0[start..][..entry.len()].copy_from_slice(&entry);
                *heap_bytes += self.0.capacity() - before;
            }
            Err(_) => self.make_dense(registers, heap_bytes)[register] = rank,
        }
    }

    fn make_dense(&mut self, registers: usize, heap_bytes: &mut usize) -> &mut [u8] {
        if self.0.len() != registers {
            let sparse = mem::replace(&mut self.0, vec![0; registers]);
            sparse_entries(&sparse).for_each(|(register, rank)| self.0[register] = rank);
            *heap_bytes = *heap_bytes + self.0.capacity() - sparse.capacity();
        }
        &mut self.0
    }

    fn merge(&mut self, source: &[u8], registers: usize, heap_bytes: &mut usize) {
        if source.len() == registers {
            let pairs = self.make_dense(registers, heap_bytes).iter_mut().zip(source);
            pairs.for_each(|(target, source)| *target = *source.max(target));
        } else if self.0.is_empty() {
            self.0 = source.to_vec();
            *heap_bytes += self.0.capacity();
        } else {
            for (register, rank) in sparse_entries(source) {
                self.raise(register, rank, registers, heap_bytes);
            }
        }
    }

    fn count(&self, registers: usize) -> f64 {
        if self.0.len() == registers {
            return count(&self.0);
        }
        // With so few registers in use, the dense estimate is by linear counting too.
        linear_count(registers as f64, (registers - self.0.len() / size_of::<SparseEntry>()) as f64)
    }
}

struct HyperLogLogAccumulator {
    precision: u32,
    groups: Vec<Sketch>,
    heap_bytes: usize,
}

impl Accumulator for HyperLogLogAccumulator {
    fn grow(&mut self, groups: usize) {
        grow(&mut self.groups, groups, Sketch::default);
    }

    fn reset(&mut self, groups: &[u32]) {
        for group in groups {
            self.heap_bytes -= mem::take(&mut self.groups[*group as usize]).0.capacity();
        }
    }

    fn update(&mut self, rows: Rows<'_>) -> Result<()> {
        let (hashes, bits) = (hash::xxhash64(rows.arguments, rows.groups.len())?, self.precision);
        rows.visit(rows.arguments, |row, group| {
            let (register, rank) = register_and_rank(hashes[row], bits);
            self.groups[group].raise(register, rank, 1 << bits, &mut self.heap_bytes);
        });
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let registers = 1 << self.precision;
        for (source, group) in state[0].as_binary::<i32>().iter().zip(groups) {
            let Some(source) = source else { continue };
            let is_sparse = || {
                source.len() <= registers / 2
                    && source.len().is_multiple_of(size_of::<SparseEntry>())
                    && sparse_entries(source).all(|(register, _)| register < registers)
            };
            if source.len() != registers && !is_sparse() {
                return Err(Error::internal("sketches of different precisions are merged"));
            }
            self.groups[*group as usize].merge(source, registers, &mut self.heap_bytes);
        }
        Ok(())
    }

    fn merge_groups(&mut self, from: &[u32], into: &[u32]) -> Result<()> {
        merge_pairs(&mut self.groups, from, into, |source, target| {
            target.merge(&source.0, 1 << self.precision, &mut self.heap_bytes);
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let sketches = select(&self.groups, groups).map(|sketch| Some(&sketch.0[..]));
        Ok(vec![Codec::new(&DataType::Binary)?.decode(sketches)?])
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let counts = select(&self.groups, groups).map(|sketch| sketch.count(1 << self.precision));
        Ok(Arc::new(Int64Array::from_iter_values(counts.map(|count| count.round() as i64))))
    }

    fn heap_bytes(&self, groups: &[u32]) -> usize {
        select(&self.groups, groups).map(|sketch| sketch.0.capacity()).sum()
    }

    fn moving(&self) -> Option<Box<dyn MovingAggregate>> {
        Some(Box::new(MovingSketch::new(self.precision)))
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap_bytes
    }
}

/// The estimate from the number of `m` registers that are `unused`.
fn linear_count(m: f64, unused: f64) -> f64 {
    m * (m / unused).ln()
}

/// Two to the power of minus `rank`.
pub(crate) fn weight(rank: u8) -> f64 {
    f64::from_bits((1023 - u64::from(rank)) << 52)
}

fn count(registers: &[u8]) -> f64 {
    let unused = registers.iter().filter(|rank| **rank == 0).count();
    estimate_count(registers.len(), registers.iter().map(|rank| weight(*rank)).sum(), unused)
}

/// The estimate from so many `registers`, the sum of their `weights`, and how many are `unused`.
pub(crate) fn estimate_count(registers: usize, weights: f64, unused: usize) -> f64 {
    let (m, unused) = (registers as f64, unused as f64);
    let alpha = match registers {
        16 => 0.673,
        32 => 0.697,
        64 => 0.709,
        _ => 0.7213 / (1.0 + 1.079 / m),
    };
    let raw = alpha * m * m / weights;
    if unused > 0.0 && raw <= 2.5 * m {
        return linear_count(m, unused);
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
