//! The source of a query without `FROM`.

use arrow::array::RecordBatch;
use weirql_connectors::source::{Availability, Piece, PieceReport, Source};
use weirql_operators::Changes;
use weirql_types::Result;

/// Gives one row with no columns, and ends.
#[derive(Default)]
pub(super) struct OneRow {
    is_taken: bool,
}

impl Source for OneRow {
    fn begin_batch(&mut self, _now: i64) -> Result<Availability> {
        Ok(if self.is_taken { Availability::Ended } else { Availability::Batch })
    }

    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        let was_taken = std::mem::replace(&mut self.is_taken, true);
        Ok((!was_taken).then(|| Box::new(Self::default()) as Box<dyn Piece>))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}

impl Piece for OneRow {
    /// The row is not input, so the report counts nothing.
    fn decode(
        self: Box<Self>,
        out: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<PieceReport> {
        out(Changes::from_columns(Vec::new(), 1)?.rows)?;
        Ok(PieceReport::default())
    }
}
