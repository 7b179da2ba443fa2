//! Pairs of an input row and a table row, and what each join type makes of them.

use std::ops::Range;

use arrow::array::BooleanArray;
use weirql_types::{Error, Result};

use super::LookupKind;
use crate::state::ABSENT;
use crate::true_rows;

/// Pairs in the order of their input rows.
#[derive(Default)]
pub(super) struct Matches {
    pub(super) input_rows: Vec<u32>,
    /// [`ABSENT`] stands for a row of nulls. A semi or anti join's result has none.
    pub(super) table_rows: Vec<u32>,
}

impl Matches {
    pub(super) fn len(&self) -> usize {
        self.input_rows.len()
    }

    #[inline]
    pub(super) fn push(&mut self, input_row: u32, table_row: u32) {
        self.input_rows.push(input_row);
        self.table_rows.push(table_row);
    }

    /// Adds the pairs of `from` that start at `first` and for which `passes` is true.
    pub(super) fn extend_where(&mut self, from: &Self, first: usize, passes: &BooleanArray) {
        let passed = true_rows(passes);
        self.input_rows.extend(passed.iter().map(|pair| from.input_rows[first + *pair as usize]));
        self.table_rows.extend(passed.iter().map(|pair| from.table_rows[first + *pair as usize]));
    }

    /// The result of a join of this `kind`, given the first matches of the input rows in `range`.
    /// Any before those are further matches of the row before it.
    pub(super) fn into_result(mut self, kind: LookupKind, range: Range<u32>) -> Result<Self> {
        let further = self.input_rows.partition_point(|row| *row < range.start);
        if matches!(kind, LookupKind::Semi | LookupKind::Anti | LookupKind::Any) {
            self.input_rows.drain(..further);
            self.table_rows.drain(..further);
        }
        let repeats = || further > 0 || self.input_rows.windows(2).any(|rows| rows[0] == rows[1]);
        match kind {
            LookupKind::Inner => Ok(self),
            LookupKind::Semi => {
                self.input_rows.dedup();
                Ok(Self { input_rows: self.input_rows, table_rows: Vec::new() })
            }
            LookupKind::Anti => {
                let mut is_matched = vec![false; range.len()];
                self.input_rows
                    .iter()
                    .for_each(|row| is_matched[(row - range.start) as usize] = true);
                let unmatched = range.zip(is_matched).filter(|(_, is_matched)| !is_matched);
                Ok(Self { input_rows: unmatched.map(|(row, _)| row).collect(), ..Self::default() })
            }
            LookupKind::Only if repeats() => {
                Err(Error::data("a scalar subquery returns more than one row")
                    .with_help("aggregate it, as with max(), or test it with IN"))
            }
            LookupKind::Outer if repeats() => Ok(self.padded(range)),
            LookupKind::Outer | LookupKind::Any | LookupKind::Only => Ok(self.first_of_each(range)),
        }
    }

    /// One pair for each row in `range`: its first, or one with nulls.
    fn first_of_each(self, range: Range<u32>) -> Self {
        let mut table_rows = vec![ABSENT; range.len()];
        for (row, table_row) in self.input_rows.iter().zip(self.table_rows).rev() {
            table_rows[(row - range.start) as usize] = table_row;
        }
        Self { input_rows: range.collect(), table_rows }
    }

    /// The same pairs, and one with nulls for each row in `range` that has none.
    fn padded(self, range: Range<u32>) -> Self {
        let (mut all, mut next) = (Self::default(), range.start);
        for (row, table_row) in self.input_rows.into_iter().zip(self.table_rows) {
            (next..row).for_each(|unmatched| all.push(unmatched, ABSENT));
            all.push(row, table_row);
            next = row + 1;
        }
        (next..range.end).for_each(|unmatched| all.push(unmatched, ABSENT));
        all
    }
}
