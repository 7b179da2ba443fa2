//! Pairs of rows, one from each input of a join: testing them, and making them into output.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use weirql_expr::{EvalContext, Program};
use weirql_types::{Result, true_rows};

use crate::state::{ABSENT, RowStore};
use crate::{CHUNK_ROWS, Changes};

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

    /// Keeps the pairs whose positions pass `keep`.
    pub(super) fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        let (Self { rows: [left, right], weights }, mut kept) = (self, 0);
        for pair in 0..weights.len() {
            (left[kept], right[kept], weights[kept]) = (left[pair], right[pair], weights[pair]);
            kept += usize::from(keep(pair));
        }
        left.truncate(kept);
        right.truncate(kept);
        weights.truncate(kept);
    }

    /// Whether each pair meets the condition, unless there is none.
    pub(super) fn test(
        &self,
        condition: Option<&Condition>,
        inputs: [Rows<'_>; 2],
        moment: EvalContext,
    ) -> Result<impl Fn(usize) -> bool + use<>> {
        let mut passed: Vec<BooleanBuffer> = Vec::new();
        if let Some(Condition { program, columns }) = condition {
            self.for_each_chunk(columns, inputs, &mut |pairs| {
                let results = program.evaluate(&pairs.rows, moment)?;
                passed.push(true_rows(results.as_boolean()));
                Ok(())
            })?;
        }
        Ok(move |pair: usize| {
            passed.is_empty() || passed[pair / CHUNK_ROWS].value(pair % CHUNK_ROWS)
        })
    }

    /// Passes these columns of the pairs to `out`, a chunk at a time.
    pub(super) fn for_each_chunk(
        &self,
        columns: &[JoinColumn],
        inputs: [Rows<'_>; 2],
        out: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<()> {
        for start in (0..self.len()).step_by(CHUNK_ROWS) {
            let chunk = start..self.len().min(start + CHUNK_ROWS);
            let of = |side: usize| {
                let selected = columns.iter().filter(|source| source.0 == side);
                let selected: Vec<_> = selected.map(|source| source.1).collect();
                inputs[side].gather(&self.rows[side][chunk.clone()], &selected).map(Vec::into_iter)
            };
            let mut sides = [of(0)?, of(1)?];
            let columns = columns.iter().filter_map(|(side, _)| sides[*side].next()).collect();
            out(Changes::weighted(columns, self.weights[chunk].to_vec())?)?;
        }
        Ok(())
    }

    pub(super) fn emit(
        &self,
        columns: &[JoinColumn],
        inputs: [Rows<'_>; 2],
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        self.for_each_chunk(columns, inputs, &mut |chunk| {
            out.push(chunk);
            Ok(())
        })
    }
}

impl Rows<'_> {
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
