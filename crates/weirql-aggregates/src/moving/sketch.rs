//! `approx_count_distinct` over a moving frame. It counts the rows of each register and rank, so a
//! register falls back to its next highest rank when rows leave.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use weirql_types::{Result, hash};

use super::{FrameMoves, Move, MovingAggregate};
use crate::approx_distinct::{estimate_count, register_and_rank, sparse_entries, weight};

pub(crate) struct MovingSketch {
    precision: u32,
    /// By register and rank. None is zero.
    counts: BTreeMap<(u32, u8), i64>,
    /// By rank, how many registers have that as their highest.
    histogram: [u32; 64],
    /// The result, until a register changes.
    estimate: Option<i64>,
}

impl MovingSketch {
    pub(crate) fn new(precision: u32) -> Self {
        let mut histogram = [0; 64];
        histogram[0] = 1 << precision;
        Self { precision, counts: BTreeMap::new(), histogram, estimate: None }
    }

    fn highest_rank(&self, register: u32) -> usize {
        let highest = self.counts.range((register, 0)..(register + 1, 0)).next_back();
        highest.map_or(0, |((_, rank), _)| usize::from(*rank))
    }

    fn add(&mut self, register: usize, rank: u8, times: i64) {
        let register = register as u32;
        let key = (register, rank);
        if let Some(count) = self.counts.get_mut(&key).filter(|count| **count != -times) {
            *count += times;
            return;
        }
        let before = self.highest_rank(register);
        if self.counts.remove(&key).is_none() {
            self.counts.insert(key, times);
        }
        let after = self.highest_rank(register);
        if before != after {
            self.histogram[before] -= 1;
            self.histogram[after] += 1;
            self.estimate = None;
        }
    }

    fn read(&mut self) -> i64 {
        *self.estimate.get_or_insert_with(|| {
            let weights = (0..).zip(self.histogram).map(|(rank, n)| f64::from(n) * weight(rank));
            let unused = self.histogram[0] as usize;
            estimate_count(1 << self.precision, weights.sum(), unused).round() as i64
        })
    }
}

impl MovingAggregate for MovingSketch {
    fn merge(&mut self, state: &[ArrayRef]) -> Result<()> {
        for sketch in state[0].as_binary::<i32>().iter().flatten() {
            if sketch.len() == 1 << self.precision {
                let used = sketch.iter().enumerate().filter(|(_, rank)| **rank > 0);
                used.for_each(|(register, rank)| self.add(register, *rank, 1));
            } else {
                sparse_entries(sketch).for_each(|(register, rank)| self.add(register, rank, 1));
            }
        }
        Ok(())
    }

    fn apply(&mut self, moves: FrameMoves<'_>) -> Result<ArrayRef> {
        let hashes = hash::xxhash64(moves.arguments, moves.weights.len())?;
        let mut results = Vec::with_capacity(moves.reads.len());
        moves.visit(moves.arguments, |step| match step {
            Move::Read => results.push(self.read()),
            Move::Row { row, weight } => {
                let (register, rank) = register_and_rank(hashes[row], self.precision);
                self.add(register, rank, weight);
            }
        });
        Ok(Arc::new(Int64Array::from(results)))
    }

    /// A node is about half empty.
    fn size(&self) -> usize {
        size_of::<Self>() + 2 * size_of::<((u32, u8), i64)>() * self.counts.len()
    }
}
