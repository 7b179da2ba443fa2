//! The input for keys that are on disk.

use weirql_types::Result;

use super::SpillContext;
use super::run::SegmentKind;
use super::run_builder::RunBuilder;
use super::slot::SlottedRows;
use crate::{CHUNK_ROWS, OperatorSpec, Watermark};

/// How many times the bytes of its rows a key is taken to need in memory.
const EXPANSION: u64 = 2;
/// Fewer rows than this are never put off, so the size of small state is always exact.
const MIN_DEFERRED_ROWS: u64 = CHUNK_ROWS as u64;

/// It waits for the end of its batch, or if it has no output yet, perhaps for a later batch.
#[derive(Default)]
pub(super) struct PendingInput {
    pub(super) builder: RunBuilder,
    pub(super) rows: u64,
    bytes: u64,
    /// The rows and bytes of the batches that have ended.
    deferred: (u64, u64),
    /// The least watermark at which any of it is due, and whether some is due in any case.
    pub(super) due: Option<i64>,
    is_urgent: bool,
}

impl PendingInput {
    pub(super) fn add(
        &mut self,
        (kind, rows): (SegmentKind, SlottedRows),
        spec: &dyn OperatorSpec,
        context: &SpillContext,
    ) -> Result<()> {
        let due =
            matches!(kind, SegmentKind::Port(_)).then(|| spec.input_is_due(&rows.rows)).flatten();
        self.is_urgent |= due.is_none();
        self.due = due.filter(|due| *due < i64::MAX).into_iter().chain(self.due).min();
        (self.rows, self.bytes) = (self.rows + rows.len() as u64, self.bytes + rows.bytes() as u64);
        self.builder.add(kind, rows, context)
    }

    /// Puts it off past the batch that ends at `watermark`, if that has had too many keys for them to
    /// come into memory. One sweep then serves several batches. It never waits for more than
    /// `most_bytes`.
    pub(super) fn defer(
        &mut self,
        watermark: Watermark,
        most_bytes: u64,
        context: &SpillContext,
    ) -> bool {
        let (rows, bytes) = (self.rows - self.deferred.0, self.bytes - self.deferred.1);
        self.deferred = (self.rows, self.bytes);
        let is_due = self.is_urgent || watermark.has_reached(self.due.unwrap_or(i64::MAX));
        let is_many = rows >= MIN_DEFERRED_ROWS && !is_few(bytes, context);
        !is_due && is_many && self.bytes < most_bytes
    }
}

/// Whether the keys of rows with so many bytes can all come into memory.
pub(super) fn is_few(bytes: u64, context: &SpillContext) -> bool {
    bytes * EXPANSION < context.max_bytes as u64 / 2
}
