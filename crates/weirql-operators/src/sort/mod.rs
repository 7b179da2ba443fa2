//! `ORDER BY`, over the result of one micro-batch or over all input.

mod chunk;
mod external;
mod in_memory;
mod merge;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::compute::SortOptions;
use weirql_types::{Result, SpillFile};

pub(crate) use self::external::{ExternalSorter, SortedChunks};
pub(crate) use self::in_memory::sorted;
use crate::changes::is_output_full;
use crate::{
    BatchTime, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics, Watermark,
};

/// A column to sort by.
#[derive(Clone, Copy, Debug)]
pub struct SortKey {
    /// The column.
    pub column: usize,
    /// Its direction, and where its nulls go.
    pub options: SortOptions,
}

/// Buffers rows and emits them in order. Rows that tie keep their order of arrival.
pub struct Sort {
    keys: Vec<SortKey>,
    keep: usize,
    every_batch: bool,
}

impl Sort {
    /// A sort that emits when `every_batch` ends, or else only at the end of input. It emits no
    /// more than the first `keep` rows.
    pub fn new(keys: Vec<SortKey>, keep: Option<usize>, every_batch: bool) -> Self {
        Self { keys, keep: keep.unwrap_or(usize::MAX), every_batch }
    }
}

impl OperatorSpec for Sort {
    fn keys(&self) -> usize {
        0
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        let sorter = ExternalSorter::new(self.keys.clone(), self.keep);
        Box::new(SortOperator { sorter, every_batch: self.every_batch, output: None })
    }
}

struct SortOperator {
    sorter: ExternalSorter,
    every_batch: bool,
    /// The rows that are left to emit, while a batch ends.
    output: Option<SortedChunks>,
}

impl Operator for SortOperator {
    fn push(&mut self, _port: usize, input: Changes, _out: &mut Vec<Changes>) -> Result<Flow> {
        self.sorter.push(input)?;
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut output = match self.output.take() {
            Some(output) => output,
            None if self.every_batch || time.evict == Watermark::End => self.sorter.finish()?,
            None => return Ok(Flow::Done),
        };
        while let Some(chunk) = output.next_chunk()? {
            out.push(chunk);
            if is_output_full(out) {
                self.output = Some(output);
                return Ok(Flow::More);
            }
        }
        Ok(Flow::Done)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let emitting = self.output.as_ref().map_or(0, SortedChunks::bytes);
        StateMetrics {
            rows: self.sorter.len() as u64,
            bytes: (self.sorter.bytes() + emitting) as u64,
            ..StateMetrics::default()
        }
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.sorter.save(&mut |rows| to(StateChunk { table: 0, rows }))
    }

    fn spill(&mut self, file: &Arc<SpillFile>, room: usize) -> Result<()> {
        self.sorter.spill(file, room)
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        self.sorter.push(saved.rows)
    }
}
