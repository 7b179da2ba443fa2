//! An immutable set of rows, sorted by slot and cut into blocks.

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};
use weirql_types::{Blob, Result, decode_rows, widen};

use super::packing::Packing;
use super::slot::{Slots, SlottedRows};
use crate::{BatchTime, Changes, Watermark};

/// Where some bytes are in a [`RunFile`], and what they are checked by.
pub type BlockHandle = [u64; 2];

/// The file of a run in a checkpoint.
pub trait RunFile: Send + Sync {
    /// The bytes that were written there. It fails if they are damaged.
    fn read(&self, handle: BlockHandle) -> Result<Vec<u8>>;

    /// Stored rows of state, with the columns that the query has now.
    fn migrate(&self, rows: Changes) -> Result<Changes>;
}

/// What some rows are to an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SegmentKind {
    /// Saved state, of this table.
    Table(usize),
    /// Keys that have no state, whatever older runs have of them.
    Tombstones,
    /// Input that it has yet to take, on this port.
    Port(usize),
}

/// The state of some keys, as it was after one micro-batch.
pub struct Run {
    /// The rows of one key and kind are in the order of these.
    pub(super) segments: Vec<Segment>,
    pub(super) times: RunTimes,
    file: Option<Arc<dyn RunFile>>,
}

/// The batch after which a run was saved, and the first of its timers.
#[derive(Clone, Copy, Default)]
pub(super) struct RunTimes {
    pub(super) saved: BatchTime,
    pub(super) next_by_watermark: Option<i64>,
    pub(super) next_by_clock: Option<i64>,
}

/// Rows of one kind, in order of slot.
pub(super) struct Segment {
    pub(super) kind: SegmentKind,
    pub(super) blocks: Vec<Block>,
    /// It is the same for all of a kind. Only a `RunBuilder` packs rows, so no stored run has it.
    pub(super) packing: Option<Arc<Packing>>,
}

pub(super) struct Block {
    /// The slots of its first and last rows.
    pub(super) first: u32,
    pub(super) last: u32,
    pub(super) rows: usize,
    /// What the rows take once they are decoded.
    pub(super) bytes: usize,
    pub(super) contents: Contents,
}

pub(super) enum Contents {
    Memory(Box<SlottedRows>),
    /// Each is read only if it is needed.
    Disk {
        slots: Location,
        timers: Option<Location>,
        rows: Location,
    },
}

pub(super) enum Location {
    Spilled(Blob),
    Stored(BlockHandle),
}

/// All that a checkpoint stores of a run besides its blocks. No stored name changes.
#[derive(Serialize, Deserialize)]
pub struct RunIndex {
    batch: u64,
    now: i64,
    watermark: Option<i64>,
    next_by_watermark: Option<i64>,
    next_by_clock: Option<i64>,
    /// Each with its table, or none for tombstones.
    segments: Vec<(Option<usize>, Vec<StoredBlock>)>,
}

/// The fields of a [`Block`], in order.
type StoredBlock = (u32, u32, usize, usize, BlockHandle, Option<BlockHandle>, BlockHandle);

impl Run {
    pub(super) fn new(segments: Vec<Segment>, times: RunTimes) -> Self {
        Self { segments, times, file: None }
    }

    /// The run that has this index and this file. No block is read.
    pub fn open(index: RunIndex, file: Arc<dyn RunFile>) -> Self {
        let RunIndex { batch, now, watermark, next_by_watermark, next_by_clock, segments } = index;
        let block = |(first, last, rows, bytes, slots, timers, stored): StoredBlock| {
            let (slots, timers) = (Location::Stored(slots), timers.map(Location::Stored));
            let contents = Contents::Disk { slots, timers, rows: Location::Stored(stored) };
            Block { first, last, rows, bytes, contents }
        };
        let segment = |(table, blocks): (Option<usize>, Vec<StoredBlock>)| Segment {
            kind: table.map_or(SegmentKind::Tombstones, SegmentKind::Table),
            blocks: blocks.into_iter().map(block).collect(),
            packing: None,
        };
        let evict = watermark.map_or(Watermark::Unset, Watermark::At);
        let saved = BatchTime { batch_id: batch, now, evict, ..BatchTime::default() };
        Self {
            segments: segments.into_iter().map(segment).collect(),
            times: RunTimes { saved, next_by_watermark, next_by_clock },
            file: Some(file),
        }
    }

    /// The index of a run that [`super::RunWriter::to_file`] has written.
    pub fn index(&self) -> RunIndex {
        let handle = |location: &Location| match location {
            Location::Stored(handle) => *handle,
            Location::Spilled(_) => unreachable!("the run is in a file"),
        };
        let block = |it: &Block| match &it.contents {
            Contents::Disk { slots, timers, rows } => {
                let timers = timers.as_ref().map(handle);
                (it.first, it.last, it.rows, it.bytes, handle(slots), timers, handle(rows))
            }
            Contents::Memory(_) => unreachable!("the run is in a file"),
        };
        let segment = |segment: &Segment| {
            let table =
                if let SegmentKind::Table(table) = segment.kind { Some(table) } else { None };
            (table, segment.blocks.iter().map(block).collect())
        };
        let RunTimes { saved, next_by_watermark, next_by_clock } = self.times;
        RunIndex {
            batch: saved.batch_id,
            now: saved.now,
            watermark: saved.evict.instant(),
            next_by_watermark,
            next_by_clock,
            segments: self.segments.iter().map(segment).collect(),
        }
    }

    /// The number of rows, tombstones included.
    pub fn rows(&self) -> u64 {
        self.size_in(&(0..u64::MAX)).0
    }

    /// The rows and the decoded bytes of the blocks that overlap these slots.
    pub(super) fn size_in(&self, slots: &Slots) -> (u64, u64) {
        let blocks = self.segments.iter().flat_map(|it| &it.blocks[it.blocks_in(slots)]);
        blocks.fold((0, 0), |(rows, bytes), it| (rows + it.rows as u64, bytes + it.bytes as u64))
    }

    pub(super) fn read_slots(&self, block: &Block) -> Result<ScalarBuffer<u32>> {
        Ok(match &block.contents {
            Contents::Memory(rows) => rows.slots.clone(),
            Contents::Disk { slots, .. } => {
                self.read(slots)?.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect()
            }
        })
    }

    pub(super) fn read_timers(&self, block: &Block) -> Result<Option<ScalarBuffer<i64>>> {
        Ok(match &block.contents {
            Contents::Memory(rows) => rows.timers.clone(),
            Contents::Disk { timers: None, .. } => None,
            Contents::Disk { timers: Some(timers), .. } => Some(
                self.read(timers)?.as_chunks().0.iter().map(|it| i64::from_le_bytes(*it)).collect(),
            ),
        })
    }

    /// A block's rows as they are stored. Those that are picked of them go through [`Self::decode`].
    pub(super) fn read_rows(&self, block: &Block) -> Result<Changes> {
        match &block.contents {
            Contents::Memory(rows) => Ok(rows.rows.clone()),
            Contents::Disk { rows, .. } => {
                decode_rows(self.read(rows)?).map(|(rows, weights)| Changes { rows, weights })
            }
        }
    }

    pub(super) fn decode(&self, kind: SegmentKind, stored: Changes) -> Result<Changes> {
        let rows = Changes { rows: widen(&stored.rows)?, weights: stored.weights };
        match &self.file {
            Some(file) if kind != SegmentKind::Tombstones => file.migrate(rows),
            _ => Ok(rows),
        }
    }

    fn read(&self, location: &Location) -> Result<Vec<u8>> {
        match location {
            Location::Spilled(blob) => blob.read(0..blob.size()),
            Location::Stored(handle) => self.file.as_ref().expect("it is open").read(*handle),
        }
    }
}

impl Segment {
    /// The blocks that may have rows in these slots.
    pub(super) fn blocks_in(&self, slots: &Slots) -> std::ops::Range<usize> {
        let start = self.blocks.partition_point(|block| u64::from(block.last) < slots.start);
        let end = self.blocks.partition_point(|block| u64::from(block.first) < slots.end);
        start..if slots.is_empty() { start } else { end }
    }
}

/// A run as one shard sees it.
#[derive(Clone)]
pub(super) struct RunView {
    pub(super) run: Arc<Run>,
    /// Those of the run's slots that count.
    pub(super) slots: Slots,
    /// Whether it was saved within the batch that is running, which its keys have yet to end.
    pub(super) is_mid_batch: bool,
    /// Its timers up to this watermark have fired, and the next is that of `next_by_watermark`.
    pub(super) fired: Watermark,
    pub(super) next_by_watermark: Option<i64>,
}

impl RunView {
    pub(super) fn new(run: Arc<Run>, slots: Slots) -> Self {
        let next_by_watermark = run.times.next_by_watermark;
        Self { run, slots, is_mid_batch: false, fired: Watermark::Unset, next_by_watermark }
    }

    /// Roughly its rows, and their decoded bytes.
    pub(super) fn size(&self) -> (u64, u64) {
        self.run.size_in(&self.slots)
    }
}
