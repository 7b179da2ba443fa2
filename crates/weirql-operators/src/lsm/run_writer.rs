//! Writes a run, one page after another.

use std::collections::BTreeMap;

use weirql_types::{Result, encode_rows, narrow};

use super::Allowance;
use super::run::{Block, Contents, Extent, Label, Location, Run, RunTimes, Segment};
use super::slot::{NO_TIMER, Slots, SlottedRows};
use crate::{BatchTime, CHUNK_ROWS};

/// Puts bytes on disk.
type Store<'a> = Box<dyn FnMut(&[u8]) -> Result<Location> + Send + 'a>;

/// A run that is being written, in order of slot.
pub struct RunWriter<'a> {
    blocks: BlockWriter<'a>,
    segments: BTreeMap<Label, Vec<Block>>,
    /// The rows of the current page, which are not sorted yet.
    page: BTreeMap<Label, Vec<SlottedRows>>,
}

/// Cuts sorted rows into blocks, and notes their first timers.
pub(super) struct BlockWriter<'a> {
    /// With none, the blocks stay in memory.
    store: Option<Store<'a>>,
    block_bytes: usize,
    pub(super) times: RunTimes,
}

impl<'a> RunWriter<'a> {
    /// A run whose bytes go to `write`. Its [`Run::index`] then opens it.
    pub fn to_file(
        allowance: &Allowance,
        mut write: impl FnMut(&[u8]) -> Result<Extent> + Send + 'a,
    ) -> Self {
        let store: Store = Box::new(move |bytes| write(bytes).map(Location::Stored));
        Self::new(BlockWriter::new(Some(store), allowance.block_bytes()))
    }

    pub(super) fn to_spill_file(allowance: &Allowance) -> Self {
        Self::new(BlockWriter::to_spill_file(allowance, allowance.block_bytes()))
    }

    fn new(blocks: BlockWriter<'a>) -> Self {
        Self { blocks, segments: BTreeMap::new(), page: BTreeMap::new() }
    }

    /// Adds rows of this `page` in any order. Those of a single slot, which may be many, do not wait.
    pub(super) fn add(&mut self, page: &Slots, label: Label, rows: SlottedRows) -> Result<()> {
        self.page.entry(label).or_default().push(rows);
        if page.end - page.start == 1 { self.end_page() } else { Ok(()) }
    }

    pub(super) fn end_page(&mut self) -> Result<()> {
        for (label, parts) in std::mem::take(&mut self.page) {
            let Some(rows) = SlottedRows::concat(parts)? else { continue };
            self.blocks.write(&rows.sorted()?, self.segments.entry(label).or_default())?;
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
        let segment = |(label, blocks)| Segment { label, blocks };
        let segments = Vec::from_iter(self.segments.into_iter().map(segment));
        (!segments.is_empty()).then(|| Run::new(segments, RunTimes { saved, ..self.blocks.times }))
    }
}

impl<'a> BlockWriter<'a> {
    pub(super) fn new(store: Option<Store<'a>>, block_bytes: usize) -> Self {
        Self { store, block_bytes, times: RunTimes::default() }
    }

    pub(super) fn to_spill_file(allowance: &Allowance, block_bytes: usize) -> Self {
        let disk = allowance.disk.clone();
        let store: Store = Box::new(move |bytes| disk.get()?.write(bytes).map(Location::Spilled));
        Self::new(Some(store), block_bytes)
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
            blocks.push(Block { first, last, rows, bytes, contents: self.contents(block)? });
        }
        Ok(())
    }

    fn contents(&mut self, block: SlottedRows) -> Result<Contents> {
        let Some(store) = &mut self.store else { return Ok(Contents::Memory(Box::new(block))) };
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
