//! Writes a run, one page after another.

use std::collections::BTreeMap;

use weirql_types::{Result, encode_rows, narrow};

use super::SpillContext;
use super::run::{Block, BlockHandle, Contents, Location, Run, RunTimes, Segment, SegmentKind};
use super::slot::{NO_TIMER, SlottedRows};
use crate::{BatchTime, CHUNK_ROWS};

const MAX_PAGE_BYTES: usize = 4 << 20;

/// Puts bytes on disk.
type Store<'a> = Box<dyn FnMut(&[u8]) -> Result<Location> + Send + 'a>;

/// A run that is being written, in order of slot.
pub struct RunWriter<'a> {
    blocks: BlockWriter<'a>,
    segments: Vec<Segment>,
    /// The rows of the current page, which are not sorted yet, and their bytes.
    page: BTreeMap<SegmentKind, Vec<SlottedRows>>,
    page_bytes: usize,
}

/// Cuts sorted rows into blocks, and notes their first timers.
pub(super) struct BlockWriter<'a> {
    store: Store<'a>,
    /// Blocks stay in memory until they have taken so many bytes.
    pub(super) memory_bytes: usize,
    block_bytes: usize,
    pub(super) times: RunTimes,
}

impl<'a> RunWriter<'a> {
    /// A run whose bytes go to `write`. Its [`Run::index`] then opens it.
    pub fn to_file(
        context: &SpillContext,
        mut write: impl FnMut(&[u8]) -> Result<BlockHandle> + Send + 'a,
    ) -> Self {
        let store: Store = Box::new(move |bytes| write(bytes).map(Location::Stored));
        Self::new(BlockWriter::new(store, context.unpacked_block_bytes()))
    }

    pub(super) fn to_spill_file(context: &SpillContext) -> Self {
        Self::new(BlockWriter::to_spill_file(context, context.unpacked_block_bytes()))
    }

    pub(super) fn to_memory_or_spill_file(context: &SpillContext) -> Self {
        let mut writer = Self::to_spill_file(context);
        writer.blocks.memory_bytes = context.buffer_bytes();
        writer
    }

    fn new(blocks: BlockWriter<'a>) -> Self {
        Self { blocks, segments: Vec::new(), page: BTreeMap::new(), page_bytes: 0 }
    }

    /// Adds rows of the current page, in any order.
    pub(super) fn add(&mut self, kind: SegmentKind, rows: SlottedRows) -> Result<()> {
        self.page_bytes += rows.bytes();
        self.page.entry(kind).or_default().push(rows);
        if self.page_bytes < MAX_PAGE_BYTES { Ok(()) } else { self.end_page() }
    }

    /// Sorts and writes the rows. Only a page that is too large to wait whole starts new segments.
    pub(super) fn end_page(&mut self) -> Result<()> {
        self.page_bytes = 0;
        for (kind, parts) in std::mem::take(&mut self.page) {
            let Some(rows) = SlottedRows::concat(parts)? else { continue };
            let rows = rows.sorted()?;
            let last = self.segments.iter_mut().rfind(|segment| segment.kind == kind);
            let precedes =
                |it: &&mut Segment| it.blocks.last().is_none_or(|it| it.last <= rows.slots[0]);
            let segment = match last.filter(precedes) {
                Some(segment) => segment,
                None => self.segments.push_mut(Segment { kind, blocks: Vec::new(), packing: None }),
            };
            self.blocks.write(&rows, &mut segment.blocks)?;
        }
        Ok(())
    }

    /// Notes when the clock next closes something of the rows.
    pub(super) fn note_clock_timer(&mut self, next: Option<i64>) {
        let earliest = &mut self.blocks.times.next_by_clock;
        *earliest = next.into_iter().chain(*earliest).min();
    }

    /// The run, as the state after the batch at `saved`, unless it has no rows.
    pub fn finish(self, saved: BatchTime) -> Option<Run> {
        let segments = self.segments;
        (!segments.is_empty()).then(|| Run::new(segments, RunTimes { saved, ..self.blocks.times }))
    }
}

impl<'a> BlockWriter<'a> {
    fn new(store: Store<'a>, block_bytes: usize) -> Self {
        Self { store, memory_bytes: 0, block_bytes, times: RunTimes::default() }
    }

    pub(super) fn to_spill_file(context: &SpillContext, block_bytes: usize) -> Self {
        let file = context.file.clone();
        let store: Store = Box::new(move |bytes| file.get()?.write(bytes).map(Location::Spilled));
        Self::new(store, block_bytes)
    }

    /// Writes sorted rows, as blocks of about equal size.
    pub(super) fn write(&mut self, rows: &SlottedRows, blocks: &mut Vec<Block>) -> Result<()> {
        let earliest = rows.timers.iter().flatten().copied().min().filter(|it| *it != NO_TIMER);
        let next = &mut self.times.next_by_watermark;
        *next = earliest.into_iter().chain(*next).min();
        let count = rows.bytes().div_ceil(self.block_bytes).max(rows.len().div_ceil(CHUNK_ROWS));
        let length = rows.len().div_ceil(count);
        for start in (0..rows.len()).step_by(length) {
            let block = rows.slice(start..rows.len().min(start + length));
            let (first, last) = (block.slots[0], block.slots[block.len() - 1]);
            let (rows, bytes) = (block.len(), block.bytes());
            blocks.push(Block { first, last, rows, bytes, contents: self.contents(block, bytes)? });
        }
        Ok(())
    }

    fn contents(&mut self, block: SlottedRows, bytes: usize) -> Result<Contents> {
        self.memory_bytes = self.memory_bytes.saturating_sub(bytes);
        if self.memory_bytes > 0 {
            return Ok(Contents::Memory(Box::new(block)));
        }
        let store = &mut self.store;
        let slots = Vec::from_iter(block.slots.iter().map(|slot| slot.to_le_bytes()));
        let timers = block.timers.map(|it| Vec::from_iter(it.iter().map(|at| at.to_le_bytes())));
        let mut rows = Vec::with_capacity(self.block_bytes);
        encode_rows(&narrow(&block.rows.rows)?, block.rows.weights.as_ref(), &mut rows)?;
        Ok(Contents::Disk {
            slots: store(slots.as_flattened())?,
            timers: timers.map(|timers| store(timers.as_flattened())).transpose()?,
            rows: store(&rows)?,
        })
    }
}
