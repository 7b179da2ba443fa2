//! Which input rows the output of a stateless step was made of.

use arrow::array::{Array, BooleanArray, UInt32Array};
use weirql_types::Result;

use crate::Changes;

/// Takes the output of a stateless step, with the selections that lead from its input rows to
/// these. With none, they match row for row.
pub type StepOutput<'a> = &'a mut dyn FnMut(Changes, &[Selection]) -> Result<()>;

/// Some rows, in their order, perhaps with repeats. It is whatever the step had at hand.
#[derive(Clone, Debug)]
pub enum Selection {
    /// Those for which this is true.
    Mask(BooleanArray),
    /// Those at these positions.
    Indices(UInt32Array),
    /// Those from this position on.
    From(u32),
}

impl Selection {
    /// Maps indices among the selected rows to indices among the input rows.
    pub fn trace_back(&self, rows: &mut [u32]) {
        let mut replace = |by: &[u32]| rows.iter_mut().for_each(|row| *row = by[*row as usize]);
        match self {
            Self::Mask(mask) => replace(&true_rows(mask)),
            Self::Indices(indices) => replace(indices.values()),
            Self::From(first) => rows.iter_mut().for_each(|row| *row += first),
        }
    }
}

/// The positions at which `mask` is true, and so not null.
pub fn true_rows(mask: &BooleanArray) -> Vec<u32> {
    let rows = mask.values().set_indices().filter(|row| mask.is_valid(*row));
    rows.map(|row| row as u32).collect()
}
