//! The join of a stream with a table, which is indexed once and shared by all threads.

mod index;
mod matches;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use weirql_expr::{EvalContext, Program};
use weirql_types::{Result, normalize_floats};

use self::index::Found;
use self::matches::Matches;
use self::table::RowsByKey;
pub use self::table::Table;
use super::{AsOfMatch, Condition, JoinColumn};
use crate::lateness::times_of;
use crate::state::ABSENT;
use crate::{CHUNK_ROWS, Changes, OUTPUT_ROWS_PER_CALL, Selection, StepOutput};

/// The join type: what is emitted for a row of the stream. A match is a table row that joins
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupKind {
    /// A pair with each match.
    Inner,
    /// The same, or itself with nulls if it has none.
    Outer,
    /// Itself, if it has a match.
    Semi,
    /// Itself, if it has none.
    Anti,
    /// A pair with any one match, or with nulls.
    Any,
    /// The same, where a second match is an error.
    Only,
}

/// How the rows of a stream, input 0, find their matches in a table, input 1.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The join type.
    pub kind: LookupKind,
    /// Per input, its keys. For an `ASOF` join, its time comes after them.
    pub keys: [Vec<Program>; 2],
    /// The types of the keys.
    pub key_types: Vec<DataType>,
    /// The keys compared with `=`, in which null matches nothing.
    pub strict_keys: Vec<usize>,
    /// For an `ASOF` join, which match counts.
    pub as_of_match: Option<AsOfMatch>,
    /// The join condition, apart from the keys.
    pub condition: Option<Condition>,
    /// The types of the table's columns.
    pub table_types: Vec<DataType>,
    /// The columns that are emitted.
    pub output: Vec<JoinColumn>,
    /// The positions in `output` at which a string may be emitted as a dictionary.
    pub dictionaries: Vec<usize>,
}

/// One batch of input on its way through a lookup.
struct Probe<'a> {
    lookup: &'a Lookup,
    table: &'a Table,
    input: &'a Changes,
    moment: EvalContext,
}

impl Lookup {
    /// Joins `input` with the table, and emits the result to `out`.
    pub fn run(
        &self,
        table: &Table,
        input: &Changes,
        moment: EvalContext,
        out: StepOutput<'_>,
    ) -> Result<()> {
        let (probe, end) = (Probe { lookup: self, table, input, moment }, input.len() as u32);
        let mut keys = self.evaluate_keys(0, input, moment)?;
        let as_of = self.as_of_match.and_then(|order| Some((order, times_of(&keys.pop()?))));
        let Found { rows: input_rows, mut ids } = table.index.find(&keys, input.len())?;
        let (mut candidates, mut start) = (Matches::default(), 0);
        match (&table.rows, as_of) {
            (RowsByKey::Identity, _) => candidates = Matches { input_rows, table_rows: ids },
            (RowsByKey::Unique(rows), _) => {
                ids.iter_mut().for_each(|id| *id = rows[*id as usize]);
                candidates = Matches { input_rows, table_rows: ids };
            }
            (RowsByKey::Grouped(groups), Some((order, times))) => {
                let found = input_rows.into_iter().zip(ids);
                for (row, id) in found.filter(|(row, _)| times.is_valid(*row as usize)) {
                    let (all, own) = (groups.of(id), order.position(0, times.value(row as usize)));
                    let earlier = all.partition_point(|it| table.positions[*it as usize] <= own);
                    if let Some(latest) = all[..earlier].last() {
                        candidates.push(row, *latest);
                    }
                }
            }
            (RowsByKey::Grouped(groups), None) => {
                for (row, id) in input_rows.into_iter().zip(ids) {
                    if candidates.len() >= OUTPUT_ROWS_PER_CALL {
                        probe.finish(std::mem::take(&mut candidates), start..row, out)?;
                        start = row;
                    }
                    groups.of(id).iter().for_each(|table_row| candidates.push(row, *table_row));
                }
            }
        }
        probe.finish(candidates, start..end, out)
    }

    /// The keys of some rows of this input, and then their time if this is an `ASOF` join.
    fn evaluate_keys(
        &self,
        side: usize,
        rows: &Changes,
        moment: EvalContext,
    ) -> Result<Vec<ArrayRef>> {
        let key = |key: &Program| Ok(normalize_floats(&key.evaluate(&rows.rows, moment)?));
        self.keys[side].iter().map(key).collect()
    }
}

impl Probe<'_> {
    /// Emits the result for the input rows in `range`, given all their pairs that have equal keys.
    fn finish(&self, candidates: Matches, range: Range<u32>, out: StepOutput<'_>) -> Result<()> {
        let result = self.test(candidates)?.into_result(self.lookup.kind, range)?;
        for chunk in chunks(result.len()) {
            let (output, dictionaries) = (&self.lookup.output, &self.table.dictionaries);
            let columns = self.gather(output, dictionaries, &result, chunk.clone())?;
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
    fn test(&self, candidates: Matches) -> Result<Matches> {
        let Some(Condition { program, columns }) = &self.lookup.condition else {
            return Ok(candidates);
        };
        let mut matches = Matches::default();
        for chunk in chunks(candidates.len()) {
            let columns = self.gather(columns, &[], &candidates, chunk.clone())?;
            let pairs = Changes::from_columns(columns, chunk.len())?;
            let passes = program.evaluate(&pairs.rows, self.moment)?;
            matches.extend_where(&candidates, chunk.start, passes.as_boolean());
        }
        Ok(matches)
    }

    /// These `columns` of a `chunk` of the pairs. Each of `dictionaries` replaces the table's column
    /// at its position.
    fn gather(
        &self,
        columns: &[JoinColumn],
        dictionaries: &[Option<ArrayRef>],
        pairs: &Matches,
        chunk: Range<usize>,
    ) -> Result<Vec<ArrayRef>> {
        let mut rows = [None, None];
        let column = |(position, (side, column)): (usize, &JoinColumn)| {
            let (values, all) = match (side, dictionaries.get(position)) {
                (0, _) => (self.input.rows.column(*column), &pairs.input_rows),
                (_, Some(Some(encoded))) => (encoded, &pairs.table_rows),
                _ => (&self.table.columns[*column], &pairs.table_rows),
            };
            rows[*side].get_or_insert_with(|| RowIndices::new(&all[chunk.clone()])).take(values)
        };
        columns.iter().enumerate().map(column).collect()
    }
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

fn chunks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(CHUNK_ROWS).map(move |start| start..rows.min(start + CHUNK_ROWS))
}
