//! Accounts for a stream's malformed rows, and gives up on a stream that has nothing else.

use weirql_connectors::source::PieceReport;
use weirql_types::{Error, Result};

use crate::QuerySummary;

/// A stream that starts with this many malformed rows is misdeclared, not noisy.
const MAX_LEADING_MALFORMED: u64 = 100;
const MAX_REPORTED: usize = 5;

#[derive(Default)]
pub(super) struct Health {
    has_good_row: bool,
    leading_malformed: u64,
    first_fault: Option<Error>,
    reported: usize,
}

impl Health {
    pub(super) fn record(
        &mut self,
        piece: &PieceReport,
        summary: &mut QuerySummary,
        warn: &dyn Fn(&str),
    ) -> Result<()> {
        summary.rows_read += piece.rows + piece.malformed;
        summary.malformed += piece.malformed;
        summary.kept_with_nulls += piece.nulled;
        if !self.has_good_row {
            self.has_good_row = piece.rows > 0;
            self.leading_malformed += piece.leading_malformed;
            let first = || piece.examples.first().map(|example| example.to_error());
            self.first_fault = self.first_fault.take().or_else(first);
            if self.leading_malformed >= MAX_LEADING_MALFORMED {
                self.give_up(&format!("the first {MAX_LEADING_MALFORMED} rows are all malformed"))?;
            }
        }
        for example in piece.examples.iter().take((MAX_REPORTED + 1).saturating_sub(self.reported))
        {
            self.reported += 1;
            match self.reported > MAX_REPORTED {
                true => warn("more rows are malformed; the summary counts them"),
                false => warn(&format!("malformed row: {example}")),
            }
        }
        Ok(())
    }

    /// Checks a stream that has no more to give.
    pub(super) fn finish(&self) -> Result<()> {
        if self.has_good_row { Ok(()) } else { self.give_up("every row is malformed") }
    }

    fn give_up(&self, reason: &str) -> Result<()> {
        self.first_fault.clone().map_or(Ok(()), |fault| Err(fault.context(reason)))
    }
}
