//! Partial aggregates with no key on disk, as runs that are sorted by pane.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use weirql_types::{Blob, Result, SpillFile, rows_that_fit};

use super::{AggregateSpec, partial};
use crate::Changes;

/// A block has at most this many rows, and unless it is one row, this many bytes.
const BLOCK_ROWS: usize = 1024;
const BLOCK_BYTES: usize = 128 << 10;

/// Rows in order of pane.
pub(super) struct Block {
    /// From the first pane to the last.
    pub(super) span: Range<i64>,
    /// The number of distinct panes.
    pub(super) panes: usize,
    blob: Blob,
}

/// Blocks in order of pane.
pub(super) type Run = Vec<Arc<Block>>;

impl Block {
    /// Roughly the memory that its panes take as tables.
    pub(super) fn loaded_bytes(&self) -> usize {
        self.panes * 512 + 8 * self.blob.size()
    }

    pub(super) fn read(&self) -> Result<Changes> {
        Changes::read(&self.blob)
    }
}

/// Passes on the rows that a run has in these panes.
pub(super) fn read_panes(
    spec: &AggregateSpec,
    run: &Run,
    panes: &Range<i64>,
    to: partial::PartialSink<'_>,
) -> Result<()> {
    let first = run.partition_point(|block| block.span.end <= panes.start);
    for block in run[first..].iter().take_while(|block| block.span.start < panes.end) {
        let rows = block.read()?;
        let [start, end] = [panes.start, panes.end]
            .map(|bound| partial::panes(&rows, spec).partition_point(|pane| *pane < bound));
        to(rows.slice(start, end - start))?;
    }
    Ok(())
}

/// Rows that wait in memory until there are enough to write.
#[derive(Default)]
pub(super) struct RunBuffer {
    pub(super) chunks: Vec<Changes>,
    pub(super) bytes: usize,
    pub(super) rows: usize,
    pub(super) first_pane: Option<i64>,
}

impl RunBuffer {
    pub(super) fn push(&mut self, spec: &AggregateSpec, rows: Changes) {
        self.first_pane = partial::panes(&rows, spec).iter().copied().chain(self.first_pane).min();
        self.rows += rows.len();
        // A chunk of one row is mostly overhead.
        self.bytes += rows.bytes() + 256 * rows.rows.num_columns();
        self.chunks.push(rows);
    }

    /// Writes the rows as a run. Those of one pane keep their order.
    pub(super) fn write(&mut self, spec: &AggregateSpec, file: &Arc<SpillFile>) -> Result<Run> {
        let (mut run, mut start) = (Run::new(), 0);
        let Some(rows) = Changes::concat(&mem::take(self).chunks)? else { return Ok(run) };
        let rows = partial::sort_by_pane(&rows, spec)?;
        while start < rows.len() {
            let bytes = |len| rows.range_bytes(start..start + len);
            let len = rows_that_fit(BLOCK_ROWS.min(rows.len() - start), BLOCK_BYTES, bytes);
            let panes = &partial::panes(&rows, spec)[start..start + len];
            run.push(Arc::new(Block {
                span: panes[0]..panes[len - 1] + 1,
                panes: panes.chunk_by(|a, b| a == b).count(),
                blob: rows.slice(start, len).spill(file)?,
            }));
            start += len;
        }
        Ok(run)
    }
}
