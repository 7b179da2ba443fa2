//! The join of a stream with a table, which is indexed once and shared by all threads.

mod builder;
mod columns;
mod hashed;
mod index;
mod matches;
mod probe;
mod records;
mod spilled;
#[cfg(test)]
mod tests;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use weirql_expr::{EvalContext, Program};
use weirql_types::{Result, normalize_floats};

pub use self::builder::TableBuilder;
use self::hashed::HashedTable;
use self::probe::{Probe, ProbeKeys};
use self::spilled::SpilledTable;
use super::{AsOfMatch, Condition, JoinColumn};
use crate::lateness::times_of;
use crate::{Changes, StepOutput};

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

/// A table's rows, by key. A [`TableBuilder`] makes it.
pub struct Table(Storage);

enum Storage {
    Hashed(Box<HashedTable>),
    Spilled(Box<SpilledTable>),
}

impl Table {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Storage::Hashed(table) => table.bytes(),
            Storage::Spilled(table) => table.bytes(),
        }
    }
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
        let mut keys = self.evaluate_keys(0, input, moment)?;
        let as_of = self.as_of_match.and_then(|order| Some((order, times_of(&keys.pop()?))));
        let (mut probe, keys) = (Probe::new(self, input, moment), ProbeKeys { keys, as_of });
        match &table.0 {
            Storage::Hashed(table) => table.join(&mut probe, keys, out),
            Storage::Spilled(table) => table.join(&mut probe, keys, out),
        }
    }

    /// The columns of the table that are emitted or tested, in ascending order.
    fn stored_columns(&self) -> Vec<usize> {
        let tested = self.condition.iter().flat_map(|condition| &condition.columns);
        let read = self.output.iter().chain(tested).filter(|(side, _)| *side == 1);
        let mut columns: Vec<_> = read.map(|(_, column)| *column).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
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
