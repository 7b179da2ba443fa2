//! A compiled lambda, which is applied to the elements of many rows at once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Int32Array, Int32DictionaryArray, RecordBatch, RecordBatchOptions,
    UInt32Array, new_empty_array,
};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use weirql_types::{CHUNK_BYTES, Result};

use super::args::{Args, Operand};
use super::limit::PartialResults;
use super::size::{bytes_in, is_variable_width};
use crate::compiled_arg::CompiledArg;
use crate::error::from_datafusion;

/// The most elements that a lambda is applied to at once.
const MAX_ELEMENTS: usize = 1 << 17;
/// Copying this much takes about as long as evaluating a lambda for one row on its own.
const MAX_COPIED_PER_ROW: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Closure {
    pub(crate) root: CompiledArg,
    /// Where each column of `schema` comes from.
    pub(crate) sources: Vec<Source>,
    pub(crate) schema: SchemaRef,
    pub(crate) is_random: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Parameter(usize),
    /// An index into the values that all the lambdas of the call capture. One of variable width
    /// comes as a dictionary, which stands for a scalar if it has a single value.
    Captured(usize),
}

impl Closure {
    pub(super) fn captures(&self) -> usize {
        self.sources.iter().filter(|source| matches!(source, Source::Captured(_))).count()
    }
}

impl Args<'_> {
    /// A lambda's value for each element of `parameters`. `rows` has the row that each belongs to.
    pub(crate) fn apply(
        &self,
        lambda: usize,
        rows: &[u32],
        parameters: &[ArrayRef],
    ) -> Result<ArrayRef> {
        let closure = &self.closures[lambda];
        let Closure { root, sources, schema, .. } = closure;
        if rows.is_empty() {
            return Ok(new_empty_array(&root.expr.data_type(schema).map_err(from_datafusion)?));
        }
        let evaluate = |range: Range<usize>| -> Result<ArrayRef> {
            let columns = sources.iter().map(|source| match *source {
                Source::Parameter(place) => Ok(parameters[place].slice(range.start, range.len())),
                Source::Captured(place) => captured(&self.captured[place], &rows[range.clone()]),
            });
            let options = RecordBatchOptions::new().with_row_count(Some(range.len()));
            let columns = columns.collect::<Result<_>>()?;
            let input = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
            root.on_all(&input).map_err(from_datafusion)
        };
        let check = |bytes| self.check_bytes(bytes);
        let (mut results, mut start) = (PartialResults::new(&check), 0);
        while start < rows.len() {
            let next = &rows[start..rows.len().min(start + MAX_ELEMENTS)];
            let end = start + self.batch_length(closure, next);
            results.evaluate(start..end, &evaluate)?;
            start = end;
        }
        results.finish()
    }

    /// How many of the first elements to evaluate together, given their `rows`.
    ///
    /// Elements of several rows each get a copy of what they capture. So a row for which that is
    /// much goes alone, and its captured values are scalars.
    fn batch_length(&self, closure: &Closure, rows: &[u32]) -> usize {
        let copied = closure.sources.iter().filter_map(|source| match *source {
            Source::Captured(place) => Some(&self.captured[place].array),
            Source::Parameter(_) => None,
        });
        let copied: Vec<_> = copied
            .filter(|values| values.len() > 1 && is_variable_width(values.data_type()))
            .collect();
        if copied.is_empty() {
            return rows.len();
        }
        let (mut length, mut total) = (0, 0);
        for run in rows.chunk_by(|a, b| a == b) {
            let row = run[0] as usize;
            let each: usize = copied.iter().map(|values| bytes_in(values, row..row + 1)).sum();
            total += each * run.len();
            if each * run.len() > MAX_COPIED_PER_ROW || total > CHUNK_BYTES {
                return if length == 0 { run.len() } else { length };
            }
            length += run.len();
        }
        length
    }
}

/// The column that gives a lambda the value of `outer` in each of `rows`.
fn captured(outer: &Operand, rows: &[u32]) -> Result<ArrayRef> {
    let places = rows.iter().map(|row| outer.index(*row as usize));
    if !is_variable_width(outer.array.data_type()) {
        let places = UInt32Array::from_iter_values(places.map(|at| at as u32));
        return Ok(take(&outer.array, &places, None)?);
    }
    let first = outer.index(rows[0] as usize);
    let (keys, values) = match places.clone().all(|at| at == first) {
        true => (Int32Array::from_value(0, rows.len()), outer.array.slice(first, 1)),
        false => (Int32Array::from_iter_values(places.map(|at| at as i32)), outer.array.clone()),
    };
    Ok(Arc::new(Int32DictionaryArray::try_new(keys, values)?))
}
