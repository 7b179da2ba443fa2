//! Makes a run of rows that come in any order, in bounded memory.

use std::mem::take;
use std::sync::Arc;

use weirql_types::Result;

use super::cursor::{Cursor, Wanted};
use super::packing::Packing;
use super::run::{Run, RunTimes, RunView, Segment, SegmentKind};
use super::run_writer::BlockWriter;
use super::slot::{Pager, SlottedRows, slots_of};
use super::{RunWriter, SpillContext, first_to_compact};
use crate::{BatchTime, KEY_GROUPS};

const MAX_SEGMENTS: usize = 48;
/// No more than this is sorted at once, however much may wait in memory.
const SEGMENT_BYTES: usize = 64 << 20;

/// Sorts each bufferful into segments of its own. The last stays in memory.
#[derive(Default)]
pub(super) struct RunBuilder {
    segments: Vec<Segment>,
    next_by_watermark: Option<i64>,
    /// The rows of each segment to come, and their bytes.
    buffer: Vec<(SegmentKind, Vec<SlottedRows>, usize)>,
    pub(super) buffered_bytes: usize,
}

impl RunBuilder {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.buffer.is_empty()
    }

    /// Adds rows. Those of one key keep their order in each table, and across ports.
    pub(super) fn add(
        &mut self,
        kind: SegmentKind,
        rows: SlottedRows,
        to: &SpillContext,
    ) -> Result<()> {
        if rows.len() == 0 {
            return Ok(());
        }
        let bytes = rows.bytes();
        let last = match kind {
            SegmentKind::Port(_) => self.buffer.last_mut(),
            _ => self.buffer.iter_mut().rfind(|segment| segment.0 == kind),
        };
        match last.filter(|(own, _, so_far)| *own == kind && so_far + bytes <= SEGMENT_BYTES) {
            Some((_, parts, so_far)) => {
                parts.push(rows);
                *so_far += bytes;
            }
            None => self.buffer.push((kind, vec![rows], bytes)),
        }
        self.buffered_bytes += bytes;
        if self.buffered_bytes < to.buffer_bytes() {
            return Ok(());
        }
        self.flush(BlockWriter::to_spill_file(to, to.block_bytes() / 3))?;
        self.merge_segments(to)
    }

    /// Merges the newest segments if there are many of one kind, since a reader holds a block of each.
    fn merge_segments(&mut self, context: &SpillContext) -> Result<()> {
        let Some(last) = self.segments.chunk_by(|a, b| a.kind == b.kind).next_back() else {
            return Ok(());
        };
        let sizes = Vec::from_iter(last.iter().map(|segment| segment.blocks.len() as u64));
        let first = first_to_compact(&sizes, u64::MAX / 2).filter(|_| last.len() >= MAX_SEGMENTS);
        let Some(first) = first.map(|first| self.segments.len() - last.len() + first) else {
            return Ok(());
        };
        let packing = self.segments[first].packing.clone();
        let run = Run::new(self.segments.split_off(first), RunTimes::default());
        let mut cursor = Cursor::new(RunView::new(Arc::new(run), slots_of(&(0..KEY_GROUPS))));
        let (slots, bytes) = (cursor.view.slots.clone(), cursor.view.size().1);
        let mut pager = Pager::new(slots, bytes, context.page_bytes());
        let mut merged = RunWriter::to_spill_file(context);
        while let Some((_, mut found)) =
            pager.next(|at, left| cursor.find(at, Wanted::All, left))?
        {
            while let Some((kind, rows)) = cursor.read_packed(&mut found)? {
                merged.add(kind, rows)?;
            }
            merged.end_page()?;
        }
        let merged = merged.finish(BatchTime::default()).into_iter().flat_map(|run| run.segments);
        self.segments.extend(merged.map(|segment| Segment { packing: packing.clone(), ..segment }));
        Ok(())
    }

    fn flush(&mut self, mut writer: BlockWriter<'_>) -> Result<()> {
        writer.times.next_by_watermark = self.next_by_watermark;
        for (kind, mut parts, _) in take(&mut self.buffer) {
            let known =
                self.segments.iter().filter(|it| it.kind == kind).find_map(|it| it.packing.clone());
            let packing = known.or_else(|| Packing::of(parts.first()?).map(Arc::new));
            if let Some(packing) = &packing {
                parts = parts.into_iter().map(|rows| packing.pack(rows)).collect::<Result<_>>()?;
            }
            let Some(rows) = SlottedRows::concat(parts)? else { continue };
            let segment = self.segments.push_mut(Segment { kind, blocks: Vec::new(), packing });
            writer.write(&rows.sorted()?, &mut segment.blocks)?;
        }
        (self.buffered_bytes, self.next_by_watermark) = (0, writer.times.next_by_watermark);
        Ok(())
    }

    /// The run, as the state after the batch at `saved`.
    pub(super) fn finish(
        mut self,
        saved: BatchTime,
        next_by_clock: Option<i64>,
        context: &SpillContext,
    ) -> Result<Run> {
        let mut writer = BlockWriter::to_spill_file(context, context.block_bytes());
        writer.memory_bytes = usize::MAX;
        self.flush(writer)?;
        let times = RunTimes { saved, next_by_watermark: self.next_by_watermark, next_by_clock };
        Ok(Run::new(self.segments, times))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::*;
    use crate::Changes;

    #[test]
    fn segments_stay_few_and_the_rows_of_a_key_keep_their_order() {
        check(2, 1000);
    }

    #[test]
    fn so_do_those_of_rows_that_are_packed() {
        check(70, 40);
    }

    /// Adds 200 chunks of so many columns and rows. The last column numbers the rows.
    fn check(width: usize, length: i64) {
        let (mut builder, context) =
            (RunBuilder::default(), SpillContext { max_bytes: 0, ..Default::default() });
        for numbers in (0..200).map(|chunk| length * chunk..length * (chunk + 1)) {
            let keys = Int64Array::from_iter_values(numbers.clone().map(|number| number % 777));
            let keys: ArrayRef = Arc::new(keys);
            let mut columns = vec![keys; width - 1];
            columns.push(Arc::new(Int64Array::from_iter_values(numbers)));
            let rows = Changes::from_columns(columns, length as usize);
            let rows = SlottedRows::new(rows.unwrap(), 1).unwrap();
            builder.add(SegmentKind::Port(0), rows, &context).unwrap();
        }
        let run = builder.finish(BatchTime::default(), None, &context).unwrap();
        assert!(run.segments.len() < MAX_SEGMENTS, "{}", run.segments.len());
        let slots = slots_of(&(0..KEY_GROUPS));
        let mut cursor = Cursor::new(RunView::new(Arc::new(run), slots.clone()));
        let mut bytes_left = usize::MAX;
        let mut found = cursor.find(&slots, Wanted::All, &mut bytes_left).unwrap().unwrap();
        let mut next = Vec::from_iter(0..777);
        while let Some((_, SlottedRows { rows, .. })) = cursor.read(&mut found).unwrap() {
            for number in rows.rows.column(width - 1).as_primitive::<Int64Type>().values() {
                assert_eq!(
                    std::mem::replace(&mut next[*number as usize % 777], number + 777),
                    *number
                );
            }
        }
        assert!(next.iter().all(|next| *next >= 200 * length));
    }
}
