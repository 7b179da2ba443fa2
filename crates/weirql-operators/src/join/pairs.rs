//! Pairs of rows, one from each input of a join: testing them, and making them into output.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use weirql_expr::{EvalContext, Program};
use weirql_types::{Result, taken_bytes, true_rows};

use crate::changes::{chunk_len, is_output_full};
use crate::state::{ABSENT, RowStore};
use crate::{Changes, Flow};

/// An input of a join, 0 or 1, and one of its columns.
pub type JoinColumn = (usize, usize);

/// What a pair must meet, besides having equal keys.
#[derive(Clone, Debug)]
pub struct Condition {
    /// The test.
    pub program: Program,
    /// The columns that it reads.
    pub columns: Vec<JoinColumn>,
}

/// Where the rows of one input lie.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Columns(&'a [ArrayRef]),
    Stored(&'a RowStore),
}

/// Per input, a row of each pair. [`ABSENT`] stands for a row of nulls.
#[derive(Default)]
pub(super) struct Pairs {
    pub(super) rows: [Vec<u32>; 2],
    weights: Vec<i32>,
}

/// Pairs that are emitted over as many calls as their size needs.
#[derive(Default)]
pub(super) struct PendingOutput {
    pairs: Pairs,
    emitted: usize,
    /// Per input, the rows to remove from its buffer once no pair needs them.
    pub(super) removed: [Vec<u32>; 2],
}

impl Pairs {
    pub(super) fn len(&self) -> usize {
        self.weights.len()
    }

    /// Adds the pair of a row of input `side` and one of the other.
    #[inline]
    pub(super) fn push(&mut self, side: usize, own: u32, other: u32, weight: i32) {
        self.rows[side].push(own);
        self.rows[1 - side].push(other);
        self.weights.push(weight);
    }

    /// Keeps the pairs that meet the condition.
    pub(super) fn retain(
        &mut self,
        Condition { program, columns }: &Condition,
        inputs: [Rows<'_>; 2],
        moment: EvalContext,
    ) -> Result<()> {
        let mut passed = BooleanBufferBuilder::new(self.len());
        while passed.len() < self.len() {
            test(program, &self.chunk(passed.len(), columns, inputs)?.rows, moment, &mut passed)?;
        }
        let (Self { rows: [left, right], weights }, mut kept) = (self, 0);
        for pair in passed.finish().set_indices() {
            (left[kept], right[kept], weights[kept]) = (left[pair], right[pair], weights[pair]);
            kept += 1;
        }
        left.truncate(kept);
        right.truncate(kept);
        weights.truncate(kept);
        Ok(())
    }

    /// These columns of as many pairs from `start` on as make a chunk.
    fn chunk(
        &self,
        start: usize,
        columns: &[JoinColumn],
        inputs: [Rows<'_>; 2],
    ) -> Result<Changes> {
        let bytes = |len: usize| -> usize {
            let of = |&(side, column): &JoinColumn| {
                inputs[side].bytes(&self.rows[side][start..start + len], column)
            };
            columns.iter().map(of).sum()
        };
        self.gather(start..start + chunk_len(self.len() - start, &bytes), columns, inputs)
    }

    fn gather(
        &self,
        pairs: Range<usize>,
        columns: &[JoinColumn],
        inputs: [Rows<'_>; 2],
    ) -> Result<Changes> {
        let of = |side: usize| {
            let selected = columns.iter().filter(|source| source.0 == side);
            let selected: Vec<_> = selected.map(|source| source.1).collect();
            inputs[side].gather(&self.rows[side][pairs.clone()], &selected).map(Vec::into_iter)
        };
        let mut sides = [of(0)?, of(1)?];
        let columns = columns.iter().filter_map(|(side, _)| sides[*side].next()).collect();
        Changes::weighted(columns, self.weights[pairs].to_vec())
    }
}

/// Appends whether each row meets a condition, in halves if that makes values that are too large.
fn test(
    condition: &Program,
    rows: &RecordBatch,
    moment: EvalContext,
    passed: &mut BooleanBufferBuilder,
) -> Result<()> {
    let (len, half) = (rows.num_rows(), rows.num_rows() / 2);
    let results = match half {
        0 => condition.evaluate(rows, moment),
        _ => condition.evaluate_bounded(rows, moment),
    };
    if half > 0 && results.as_ref().is_err_and(|error| error.fits_with_fewer_rows()) {
        test(condition, &rows.slice(0, half), moment, passed)?;
        return test(condition, &rows.slice(half, len - half), moment, passed);
    }
    passed.append_buffer(&true_rows(results?.as_boolean()));
    Ok(())
}

impl PendingOutput {
    pub(super) fn new(pairs: Pairs, removed: [Vec<u32>; 2]) -> Self {
        Self { pairs, emitted: 0, removed }
    }

    /// Whether every pair has been emitted.
    pub(super) fn is_done(&self) -> bool {
        self.emitted == self.pairs.len()
    }

    /// Emits these columns of the next pairs. It gives [`Flow::More`] if they have filled `out`,
    /// even if they were the last.
    pub(super) fn emit(
        &mut self,
        columns: &[JoinColumn],
        inputs: [Rows<'_>; 2],
        out: &mut Vec<Changes>,
    ) -> Result<Flow> {
        while !self.is_done() {
            let chunk = self.pairs.chunk(self.emitted, columns, inputs)?;
            self.emitted += chunk.len();
            out.push(chunk);
            if is_output_full(out) {
                return Ok(Flow::More);
            }
        }
        Ok(Flow::Done)
    }
}

impl Rows<'_> {
    /// Roughly the bytes of one column of these rows.
    fn bytes(self, rows: &[u32], column: usize) -> usize {
        match self {
            Self::Columns(arrays) => taken_bytes(&arrays[column], rows),
            Self::Stored(store) => store.column_bytes(column, rows.iter().copied()),
        }
    }

    fn gather(self, rows: &[u32], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let arrays = match self {
            _ if columns.is_empty() => return Ok(Vec::new()),
            Self::Stored(store) => return store.gather_some(rows, columns.iter().copied()),
            Self::Columns(arrays) => arrays,
        };
        let first = rows[0] as usize;
        if rows[0] != ABSENT && rows.iter().zip(first..).all(|(row, next)| *row as usize == next) {
            return Ok(columns
                .iter()
                .map(|column| arrays[*column].slice(first, rows.len()))
                .collect());
        }
        let nulls = rows.contains(&ABSENT).then(|| rows.iter().map(|row| *row != ABSENT).collect());
        let indices = rows.iter().map(|row| if *row == ABSENT { 0 } else { *row });
        let indices = UInt32Array::new(indices.collect(), nulls);
        let column = |column: &usize| match &arrays[*column] {
            empty if empty.is_empty() => {
                Ok(arrow::array::new_null_array(empty.data_type(), rows.len()))
            }
            values => Ok(take(values, &indices, None)?),
        };
        columns.iter().map(column).collect()
    }
}

/// Tells whether a row has a value in every one of the `tested` columns.
pub(super) fn has_values(columns: &[ArrayRef], tested: &[usize]) -> impl Fn(usize) -> bool + use<> {
    let nulls = tested.iter().map(|column| columns[*column].logical_nulls());
    let nulls = nulls.fold(None, |all, own| NullBuffer::union(all.as_ref(), own.as_ref()));
    move |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
}
