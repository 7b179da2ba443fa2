//! A stable k-way merge of sorted runs in the spill file, with one block of each in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::row::Rows;
use weirql_types::{Blob, Result, SpillFile};

use super::SortKey;
use super::chunk::{SortChunk, encode_keys, gather};
use crate::{CHUNK_ROWS, Changes};

/// Rows in order, as blocks in the spill file. No block is empty.
#[derive(Default)]
pub(super) struct Run {
    pub(super) blocks: VecDeque<Blob>,
    pub(super) rows: usize,
    largest_block: usize,
}

impl Run {
    /// Writes the blocks that `next` yields.
    pub(super) fn write(
        file: &Arc<SpillFile>,
        next: &mut dyn FnMut() -> Result<Option<Changes>>,
    ) -> Result<Self> {
        let mut run = Self::default();
        while let Some(block) = next()? {
            run.rows += block.len();
            run.largest_block = run.largest_block.max(block.bytes());
            run.blocks.push_back(block.spill(file)?);
        }
        Ok(run)
    }

    /// What a merge needs for it: a block, that block's keys, and the block before.
    pub(super) fn bytes_to_merge(&self) -> usize {
        4 * self.largest_block
    }
}

/// The next row of a run.
struct Cursor {
    /// The run's number. Of rows that tie, that of the earlier run comes first.
    run: usize,
    /// Its block among the chunks, and that block's keys.
    chunk: usize,
    keys: Rows,
    row: usize,
}

impl Cursor {
    #[inline]
    fn key(&self) -> (&[u8], usize) {
        (self.keys.row(self.row).data(), self.run)
    }
}

pub(super) struct Merge {
    keys: Vec<SortKey>,
    runs: Vec<Run>,
    chunks: Vec<SortChunk>,
    /// By run, while it has rows.
    cursors: Vec<Option<Cursor>>,
    /// The runs that have rows, with the one whose row comes next at the end.
    queue: Vec<usize>,
    /// How many more rows are wanted.
    wanted: usize,
}

impl Merge {
    /// A merge that yields the first `keep` rows.
    pub(super) fn new(runs: Vec<Run>, keys: &[SortKey], keep: usize) -> Result<Self> {
        let cursors = runs.iter().map(|_| None).collect();
        let (keys, chunks, queue) = (keys.to_vec(), Vec::new(), Vec::new());
        let mut merge = Self { keys, runs, chunks, cursors, queue, wanted: keep };
        for run in 0..merge.runs.len() {
            merge.read_block(run)?;
            merge.enqueue(run);
        }
        Ok(merge)
    }

    /// The next rows, up to the one that brings them to `max_bytes`.
    pub(super) fn next_chunk(&mut self, max_bytes: usize) -> Result<Option<Changes>> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < CHUNK_ROWS.min(self.wanted)
            && bytes < max_bytes
            && let Some(run) = self.queue.pop()
        {
            let cursor = self.cursors[run].as_mut().expect("a queued run has rows");
            bytes += self.chunks[cursor.chunk].row_bytes(cursor.row);
            taken.push((cursor.chunk as u32, cursor.row as u32));
            cursor.row += 1;
            if cursor.row == cursor.keys.num_rows() {
                self.read_block(run)?;
            }
            self.enqueue(run);
        }
        self.wanted -= taken.len();
        let merged = (!taken.is_empty()).then(|| gather(&self.chunks, &taken)).transpose()?;
        let mut chunks: Vec<_> = self.chunks.drain(..).map(Some).collect();
        for cursor in self.cursors.iter_mut().flatten() {
            self.chunks.extend(chunks[cursor.chunk].take());
            cursor.chunk = self.chunks.len() - 1;
        }
        Ok(merged)
    }

    fn read_block(&mut self, run: usize) -> Result<()> {
        self.cursors[run] = None;
        if let Some(blob) = self.runs[run].blocks.pop_front() {
            let rows = Changes::read(&blob)?;
            let (chunk, keys) = (self.chunks.len(), encode_keys(&rows, &self.keys)?);
            self.cursors[run] = Some(Cursor { run, chunk, keys, row: 0 });
            self.chunks.push(SortChunk::new(rows));
        }
        Ok(())
    }

    #[inline]
    fn enqueue(&mut self, run: usize) {
        let key = |run: usize| self.cursors[run].as_ref().map(Cursor::key);
        let own @ Some(_) = key(run) else { return };
        let is_later = |other: &usize| key(*other) > own;
        // Input that was nearly in order stays with one run for long.
        let at = match self.queue.last().is_none_or(is_later) {
            true => self.queue.len(),
            false => self.queue.partition_point(is_later),
        };
        self.queue.insert(at, run);
    }
}
