//! A stable external merge sort. It sorts in memory until it is told to spill. From then on it
//! writes a sorted run each time that its room is full, and merges the runs at the end.

use std::sync::Arc;

use weirql_types::{CHUNK_BYTES, MAX_CHUNK_BYTES, Result, SpillFile, fan_in};

use super::SortKey;
use super::in_memory::InMemorySort;
use super::merge::{Merge, Run};
use crate::{CHUNK_ROWS, Changes};

/// A block is this share of the room, so that 64 runs are merged at once.
const BLOCKS_PER_ROOM: usize = 256;
const MIN_BLOCK_BYTES: usize = 4 << 10;
/// Each column of a block has a fixed cost, which some dozens of values repay.
const MIN_COLUMN_BYTES: usize = 256;

pub(crate) struct ExternalSorter {
    keys: Vec<SortKey>,
    /// Only this many of the first rows are needed, so no more are kept for long.
    keep: usize,
    /// Oldest first. The buffered rows came after them all.
    runs: Vec<Run>,
    buffered: Vec<Changes>,
    buffered_rows: usize,
    buffered_bytes: usize,
    columns: usize,
    spill: Option<Spill>,
}

#[derive(Clone)]
struct Spill {
    file: Arc<SpillFile>,
    room: usize,
}

impl Spill {
    fn block_bytes(&self, columns: usize) -> usize {
        let bytes = (self.room / BLOCKS_PER_ROOM).max(columns * MIN_COLUMN_BYTES);
        bytes.clamp(MIN_BLOCK_BYTES, CHUNK_BYTES)
    }

    /// How many of the first `runs` can be merged at once. Two always can.
    fn fan_in(&self, runs: &[Run]) -> usize {
        fan_in(runs.iter().map(Run::bytes_to_merge), self.room)
    }
}

impl ExternalSorter {
    /// A sorter for the first `keep` rows by `keys`, of which there is at least one.
    pub(crate) fn new(keys: Vec<SortKey>, keep: usize) -> Self {
        let (runs, buffered, buffered_rows, buffered_bytes) = Default::default();
        Self { keys, keep, runs, buffered, buffered_rows, buffered_bytes, columns: 0, spill: None }
    }

    /// The number of rows, in memory and on disk.
    pub(crate) fn len(&self) -> usize {
        self.buffered_rows + self.runs.iter().map(|run| run.rows).sum::<usize>()
    }

    /// The memory that the rows take, with what sorting them will add.
    pub(crate) fn bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub(crate) fn push(&mut self, rows: Changes) -> Result<()> {
        self.buffer(rows);
        let is_large =
            self.buffered_rows > 2 * CHUNK_ROWS || self.buffered_bytes > 2 * MAX_CHUNK_BYTES;
        if is_large && self.buffered_rows / 2 > self.keep {
            self.drop_unwanted()?;
        }
        self.spill_if_full()
    }

    /// Stays within `room` from now on.
    pub(crate) fn spill(&mut self, file: &Arc<SpillFile>, room: usize) -> Result<()> {
        self.spill = Some(Spill { file: file.clone(), room });
        self.spill_if_full()
    }

    /// Passes on every row. Those that tie come in their order of arrival.
    pub(crate) fn save(&self, to: &mut dyn FnMut(Changes) -> Result<()>) -> Result<()> {
        let mut blocks = self.runs.iter().flat_map(|run| &run.blocks);
        blocks.try_for_each(|block| to(Changes::read(block)?))?;
        self.buffered.iter().flat_map(Changes::chunks).try_for_each(to)
    }

    /// Takes out all the rows, in order.
    pub(crate) fn finish(&mut self) -> Result<SortedChunks> {
        let Some(spill) = self.spill.clone().filter(|_| !self.runs.is_empty()) else {
            let bytes = self.buffered_bytes;
            return Ok(SortedChunks { rows: Sorted::InMemory(self.sort_buffered()?), bytes });
        };
        self.write_run(&spill)?;
        let (mut runs, mut first) = (std::mem::take(&mut self.runs), 0);
        // Only neighbours are merged, which keeps ties in order, and no more of them than need be.
        while let excess @ 1.. = runs.len() - spill.fan_in(&runs) {
            if first + 1 >= runs.len() {
                first = 0;
            }
            let count = spill.fan_in(&runs[first..]).min(excess + 1);
            let mut merge =
                Merge::new(runs.drain(first..first + count).collect(), &self.keys, self.keep)?;
            let block_bytes = spill.block_bytes(self.columns);
            let merged = Run::write(&spill.file, &mut || merge.next_chunk(block_bytes))?;
            runs.insert(first, merged);
            first += 1;
        }
        let bytes = runs.iter().map(Run::bytes_to_merge).sum::<usize>().min(spill.room);
        Ok(SortedChunks { rows: Sorted::Merged(Merge::new(runs, &self.keys, self.keep)?), bytes })
    }

    fn buffer(&mut self, rows: Changes) {
        if !rows.is_empty() {
            self.columns = rows.rows.num_columns();
            self.buffered_rows += rows.len();
            self.buffered_bytes += InMemorySort::bytes_to_sort(&rows, &self.keys);
            self.buffered.push(rows);
        }
    }

    fn sort_buffered(&mut self) -> Result<InMemorySort> {
        (self.buffered_rows, self.buffered_bytes) = (0, 0);
        InMemorySort::new(std::mem::take(&mut self.buffered), &self.keys, self.keep)
    }

    fn drop_unwanted(&mut self) -> Result<()> {
        let mut first = self.sort_buffered()?;
        while let Some(rows) = first.next_chunk(CHUNK_BYTES)? {
            self.buffer(rows);
        }
        Ok(())
    }

    fn spill_if_full(&mut self) -> Result<()> {
        let is_full = |spill: &Spill| self.buffered_bytes > spill.room;
        let Some(spill) = self.spill.clone().filter(is_full) else { return Ok(()) };
        if self.buffered_rows / 4 > self.keep {
            self.drop_unwanted()?;
            if self.buffered_bytes <= spill.room / 2 {
                return Ok(());
            }
        }
        self.write_run(&spill)
    }

    fn write_run(&mut self, spill: &Spill) -> Result<()> {
        let (mut sorted, block_bytes) = (self.sort_buffered()?, spill.block_bytes(self.columns));
        let run = Run::write(&spill.file, &mut || sorted.next_chunk(block_bytes))?;
        self.runs.extend((run.rows > 0).then_some(run));
        Ok(())
    }
}

/// The output of an [`ExternalSorter`].
pub(crate) struct SortedChunks {
    rows: Sorted,
    bytes: usize,
}

enum Sorted {
    InMemory(InMemorySort),
    Merged(Merge),
}

impl SortedChunks {
    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn next_chunk(&mut self) -> Result<Option<Changes>> {
        match &mut self.rows {
            Sorted::InMemory(sorted) => sorted.next_chunk(2 * CHUNK_BYTES),
            Sorted::Merged(merge) => merge.next_chunk(2 * CHUNK_BYTES),
        }
    }
}
