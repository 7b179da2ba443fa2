//! Makes a run of rows that come in any order, in bounded memory.

use std::mem::take;

use weirql_types::Result;

use super::Allowance;
use super::run::{Label, Run, RunTimes, Segment};
use super::run_writer::BlockWriter;
use super::slot::SlottedRows;
use crate::BatchTime;

/// No more than this is sorted at once, however much may wait in memory.
const SEGMENT_BYTES: usize = 64 << 20;

/// Sorts each bufferful into segments of its own. The last stays in memory.
#[derive(Default)]
pub(super) struct Sorter {
    segments: Vec<Segment>,
    next_by_watermark: Option<i64>,
    /// The rows of each segment to come, and their bytes.
    buffer: Vec<(Label, Vec<SlottedRows>, usize)>,
    pub(super) buffered_bytes: usize,
}

impl Sorter {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.buffer.is_empty()
    }

    /// Adds rows. Those of one key keep their order in each table, and across ports.
    pub(super) fn add(&mut self, label: Label, rows: SlottedRows, to: &Allowance) -> Result<()> {
        let bytes = rows.bytes();
        let last = match label {
            Label::Port(_) => self.buffer.last_mut(),
            _ => self.buffer.iter_mut().rfind(|segment| segment.0 == label),
        };
        match last.filter(|(own, _, so_far)| *own == label && so_far + bytes <= SEGMENT_BYTES) {
            Some((_, parts, so_far)) => {
                parts.push(rows);
                *so_far += bytes;
            }
            None => self.buffer.push((label, vec![rows], bytes)),
        }
        self.buffered_bytes += bytes;
        if self.buffered_bytes < to.buffer_bytes() {
            return Ok(());
        }
        // A reader holds a block of each segment.
        self.flush(BlockWriter::to_spill_file(to, to.block_bytes() / 4))
    }

    fn flush(&mut self, mut writer: BlockWriter<'_>) -> Result<()> {
        writer.times.next_by_watermark = self.next_by_watermark;
        for (label, parts, _) in take(&mut self.buffer) {
            let Some(rows) = SlottedRows::concat(parts)? else { continue };
            let blocks = &mut self.segments.push_mut(Segment { label, blocks: Vec::new() }).blocks;
            writer.write(&rows.sorted()?, blocks)?;
        }
        (self.buffered_bytes, self.next_by_watermark) = (0, writer.times.next_by_watermark);
        Ok(())
    }

    /// The run, as the state after the batch at `saved`.
    pub(super) fn finish(
        mut self,
        saved: BatchTime,
        next_by_clock: Option<i64>,
        allowance: &Allowance,
    ) -> Result<Run> {
        self.flush(BlockWriter::new(None, allowance.block_bytes()))?;
        let times = RunTimes { saved, next_by_watermark: self.next_by_watermark, next_by_clock };
        Ok(Run::new(self.segments, times))
    }
}
