//! Makes a lookup's output of the pairs that have equal keys, in chunks of bounded size.

use std::cell::LazyCell;
use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, TimestampMicrosecondArray, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use weirql_expr::EvalContext;
use weirql_types::{CHUNK_BYTES, Result, range_bytes, taken_bytes};

use super::Lookup;
use super::columns::{TableColumns, widest};
use super::matches::Matches;
use crate::changes::chunk_ranges;
use crate::join::{AsOfMatch, Condition, JoinColumn};
use crate::state::ABSENT;
use crate::{Changes, Selection, StepOutput};

/// One batch of input on its way through a lookup.
pub(super) struct Probe<'a> {
    pub(super) lookup: &'a Lookup,
    pub(super) input: &'a Changes,
    moment: EvalContext,
    /// Each row before this one has had a match, or is known to have none.
    undecided: u32,
}

/// What the rows of the input look for.
pub(super) struct ProbeKeys {
    pub(super) keys: Vec<ArrayRef>,
    /// For an `ASOF` join, which match counts, and their times.
    pub(super) as_of: Option<(AsOfMatch, TimestampMicrosecondArray)>,
}

/// Some columns of some pairs.
struct Gather<'a> {
    /// Of each column, its input, its values, and the bytes of the largest if that is known.
    columns: Vec<(usize, &'a ArrayRef, Option<usize>)>,
    rows: [&'a [u32]; 2],
}

impl<'a> Probe<'a> {
    pub(super) fn new(lookup: &'a Lookup, input: &'a Changes, moment: EvalContext) -> Self {
        Self { lookup, input, moment, undecided: 0 }
    }

    /// Emits the result for the next `candidates`, which are pairs with equal keys. The input rows
    /// before `complete` have no more of them.
    pub(super) fn emit(
        &mut self,
        table: &TableColumns,
        candidates: Matches,
        complete: u32,
        out: StepOutput<'_>,
    ) -> Result<()> {
        let matches = self.test(table, candidates)?;
        let matched = matches.input_rows.last().map_or(0, |row| row + 1);
        let decided = self.undecided..self.undecided.max(complete).max(matched);
        self.undecided = decided.end;
        let result = matches.into_result(self.lookup.kind, decided)?;
        let gather = self.gather(table, &self.lookup.output, &table.dictionaries, &result);
        for chunk in chunk_ranges(result.len(), |pairs| gather.bytes(pairs)) {
            let columns = gather.take(chunk.clone())?;
            let rows = &result.input_rows[chunk];
            let mut changes = Changes::from_columns(columns, rows.len())?;
            if rows.len() == self.input.len() && as_run(rows).is_some() {
                changes.weights.clone_from(&self.input.weights);
                out(changes, &[])?;
                continue;
            }
            let rows = UInt32Array::from(rows.to_vec());
            if let Some(weights) = &self.input.weights {
                changes.weights = Some(take(weights, &rows, None)?.as_primitive().clone());
            }
            out(changes, &[Selection::Indices(rows)])?;
        }
        Ok(())
    }

    /// The candidates that meet the condition.
    fn test(&self, table: &TableColumns, candidates: Matches) -> Result<Matches> {
        let Some(Condition { program, columns }) = &self.lookup.condition else {
            return Ok(candidates);
        };
        let (gather, mut matches) =
            (self.gather(table, columns, &[], &candidates), Matches::default());
        let mut chunks = Vec::from_iter(chunk_ranges(candidates.len(), |it| gather.bytes(it)));
        chunks.reverse();
        while let Some(chunk) = chunks.pop() {
            let pairs = Changes::from_columns(gather.take(chunk.clone())?, chunk.len())?;
            match program.evaluate(&pairs.rows, self.moment) {
                Err(error) if error.fits_with_fewer_rows() && chunk.len() > 1 => {
                    let middle = chunk.start.midpoint(chunk.end);
                    chunks.extend([middle..chunk.end, chunk.start..middle]);
                }
                passes => matches.extend_where(&candidates, chunk.start, passes?.as_boolean()),
            }
        }
        Ok(matches)
    }

    /// These `columns` of the pairs. Each of `dictionaries` replaces the table's column at its
    /// position.
    fn gather<'b>(
        &'b self,
        table: &'b TableColumns,
        columns: &[JoinColumn],
        dictionaries: &'b [Option<ArrayRef>],
        pairs: &'b Matches,
    ) -> Gather<'b> {
        let column = |(position, &(side, column)): (usize, &JoinColumn)| match (
            side,
            dictionaries.get(position),
        ) {
            (0, _) => {
                let values = self.input.rows.column(column);
                (side, values, quick_widest(values, pairs.len()))
            }
            (_, Some(Some(encoded))) => (side, encoded, Some(table.widest[column])),
            _ => (side, &table.values[column], Some(table.widest[column])),
        };
        let columns = columns.iter().enumerate().map(column).collect();
        Gather { columns, rows: [&pairs.input_rows, &pairs.table_rows] }
    }
}

impl Gather<'_> {
    /// The bytes of these pairs, or more than that if they are few either way. The bound spares a
    /// look at each value.
    fn bytes(&self, pairs: Range<usize>) -> usize {
        let rows = |side: usize| &self.rows[side][pairs.clone()];
        let input_span = LazyCell::new(|| span_and_repeats(rows(0)));
        let bound = |&(_, values, widest): &(usize, &ArrayRef, Option<usize>)| match widest {
            Some(widest) => widest * pairs.len(),
            None => range_bytes(values, input_span.0.clone()) * input_span.1,
        };
        match self.columns.iter().map(bound).sum() {
            bound if bound <= 2 * CHUNK_BYTES => bound,
            _ => {
                self.columns.iter().map(|(side, values, _)| taken_bytes(values, rows(*side))).sum()
            }
        }
    }

    fn take(&self, pairs: Range<usize>) -> Result<Vec<ArrayRef>> {
        let mut indices = [None, None];
        let column = |&(side, values, _): &(usize, &ArrayRef, _)| {
            let own = || RowIndices::new(&self.rows[side][pairs.clone()]);
            indices[side].get_or_insert_with(own).take(values)
        };
        self.columns.iter().map(column).collect()
    }
}

/// The bytes of a column's largest value, if that takes a look at no more than `most` values.
fn quick_widest(column: &ArrayRef, most: usize) -> Option<usize> {
    match column.as_any_dictionary_opt().map(|packed| packed.values()) {
        // A null key takes an offset.
        Some(values) => (values.len() <= most).then(|| widest(values).max(size_of::<i32>())),
        None => column.data_type().primitive_width(),
    }
}

/// The range that holds `rows`, which never descend, and the most times that one of them occurs.
fn span_and_repeats(rows: &[u32]) -> (Range<usize>, usize) {
    debug_assert!(rows.is_sorted());
    let [first, .., last] = *rows else {
        return (rows.first().map_or(0..0, |row| *row as usize..*row as usize + 1), 1);
    };
    let are_distinct = rows.iter().zip(&rows[1..]).fold(true, |all, (a, b)| all & (a != b));
    let most = || rows.chunk_by(|a, b| a == b).map(<[u32]>::len).max().unwrap_or(1);
    (first as usize..last as usize + 1, if are_distinct { 1 } else { most() })
}

/// Some rows of one input, in the form in which they are fastest to read.
enum RowIndices {
    /// Consecutive rows, which need no copy.
    Run(Range<usize>),
    /// Null stands for a row of nulls.
    Scattered(UInt32Array),
}

impl RowIndices {
    fn new(rows: &[u32]) -> Self {
        if let Some(run) = as_run(rows) {
            return Self::Run(run);
        }
        if !rows.contains(&ABSENT) {
            return Self::Scattered(rows.to_vec().into());
        }
        let is_valid = BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != ABSENT);
        let indices = rows.iter().map(|row| if *row == ABSENT { 0 } else { *row });
        Self::Scattered(UInt32Array::new(indices.collect(), Some(is_valid.into())))
    }

    fn take(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Run(run) => values.slice(run.start, run.len()),
            Self::Scattered(rows) if values.is_empty() => {
                new_null_array(values.data_type(), rows.len())
            }
            Self::Scattered(rows) => take(values, rows, None)?,
        })
    }
}

/// The same rows as a range, if they are consecutive.
fn as_run(rows: &[u32]) -> Option<Range<usize>> {
    let first = *rows.first().filter(|first| **first != ABSENT)?;
    let is_run = rows[rows.len() - 1].wrapping_sub(first) as usize == rows.len() - 1
        && rows.iter().zip(first..).fold(true, |all, (row, next)| all & (*row == next));
    is_run.then_some(first as usize..first as usize + rows.len())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ListArray, StringArray};
    use arrow::compute::cast;
    use arrow::datatypes::{DataType, Int64Type};

    use super::*;

    #[test]
    fn the_bound_on_input_columns_holds_and_is_exact_when_large() {
        let texts = StringArray::from_iter_values([1, 300, 7, 50].map(|len| "x".repeat(len)));
        let packed = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let lists = [2, 90, 0, 5].map(|len| Some((0..len).map(Some)));
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
        for values in [cast(&texts, &packed).unwrap(), Arc::new(lists)] {
            let many = [vec![0; 5], vec![1; 8000], vec![3; 9]].concat();
            for rows in [vec![], vec![1], vec![0, 1, 2, 3], vec![1, 3], vec![1, 1, 1, 2], many] {
                let columns = vec![(0, &values, quick_widest(&values, rows.len()))];
                let bytes = Gather { columns, rows: [&rows, &[]] }.bytes(0..rows.len());
                let exact = taken_bytes(&values, &rows);
                assert!(bytes == exact || (exact..=2 * CHUNK_BYTES).contains(&bytes));
            }
        }
    }
}
