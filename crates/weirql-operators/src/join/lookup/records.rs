//! The rows of a spilled table as bytes, and the external merge sort that puts them in order.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::sync::Arc;

use weirql_types::{Blob, Error, Result, SpillFile};

/// Records are written, and merged, this many bytes at a time.
const BLOCK_BYTES: usize = 32 << 10;

/// One row. It is stored as its hash, a word with its length and whether it has a position, any
/// position, and its bytes.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    /// Of its key.
    pub(super) hash: u32,
    /// In time, for an `ASOF` join.
    pub(super) position: Option<i64>,
    /// Its key and then its other columns, in Arrow's row format.
    pub(super) row: &'a [u8],
}

type SortKey = (u32, Option<i64>);

impl<'a> Record<'a> {
    /// The records that `bytes` consists of.
    #[inline]
    pub(super) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let record = Self::first(bytes)?;
            bytes = &bytes[record.size()..];
            Some(record)
        })
    }

    #[inline]
    fn first(bytes: &'a [u8]) -> Option<Self> {
        let (hash, rest) = bytes.split_first_chunk()?;
        let (word, mut rest) = rest.split_first_chunk()?;
        let (hash, word) = (u32::from_ne_bytes(*hash), u32::from_ne_bytes(*word));
        let mut position = None;
        if word & 1 == 1 {
            let (own, after) = rest.split_first_chunk()?;
            (position, rest) = (Some(i64::from_ne_bytes(*own)), after);
        }
        Some(Self { hash, position, row: rest.get(..(word >> 1) as usize)? })
    }

    /// The bytes that it is stored in.
    #[inline]
    pub(super) fn size(&self) -> usize {
        8 + self.position.map_or(0, |_| 8) + self.row.len()
    }

    fn sort_key(&self) -> SortKey {
        (self.hash, self.position)
    }

    fn write(&self, out: &mut Vec<u8>) {
        let word = (self.row.len() as u32) << 1 | u32::from(self.position.is_some());
        out.extend_from_slice(&self.hash.to_ne_bytes());
        out.extend_from_slice(&word.to_ne_bytes());
        if let Some(position) = self.position {
            out.extend_from_slice(&position.to_ne_bytes());
        }
        out.extend_from_slice(self.row);
    }
}

/// Writes records in blocks, each of which has whole records.
pub(super) struct BlockWriter {
    file: Arc<SpillFile>,
    blocks: Vec<Blob>,
    block: Vec<u8>,
}

impl BlockWriter {
    pub(super) fn new(file: &Arc<SpillFile>) -> Self {
        Self { file: file.clone(), blocks: Vec::new(), block: Vec::new() }
    }

    /// Gives the record's block, and its offset there.
    pub(super) fn push(&mut self, record: Record<'_>) -> Result<(u32, u32)> {
        if self.block.len() + record.size() > BLOCK_BYTES {
            self.flush()?;
        }
        let place = (self.blocks.len() as u32, self.block.len() as u32);
        record.write(&mut self.block);
        Ok(place)
    }

    pub(super) fn finish(mut self) -> Result<Vec<Blob>> {
        self.flush()?;
        Ok(self.blocks)
    }

    fn flush(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            self.blocks.push(self.file.write(&self.block)?);
            self.block.clear();
        }
        Ok(())
    }
}

/// A stable sort of records by hash and then by position.
pub(super) struct RecordSorter {
    file: Arc<SpillFile>,
    /// The memory that it may take.
    room: usize,
    /// The records that are in no run yet.
    buffer: Vec<u8>,
    /// Their hashes, offsets and positions.
    entries: Vec<(u32, u32, i64)>,
    /// The blocks of each sorted run, from the oldest run on.
    runs: Vec<Vec<Blob>>,
}

/// Reads a run, and frees each block that it has read.
struct RunReader {
    blocks: std::vec::IntoIter<Blob>,
    block: Vec<u8>,
    offset: usize,
}

impl RecordSorter {
    pub(super) fn new(file: &Arc<SpillFile>, room: usize) -> Self {
        let (buffer, entries, runs) = Default::default();
        Self { file: file.clone(), room, buffer, entries, runs }
    }

    pub(super) fn push(&mut self, record: Record<'_>) -> Result<()> {
        if i32::try_from(record.row.len()).is_err() {
            return Err(Error::data("one row of a table in a join takes over 2 GiB")
                .with_help("join fewer of the table's columns"));
        }
        self.entries.push((record.hash, self.buffer.len() as u32, record.position.unwrap_or(0)));
        record.write(&mut self.buffer);
        if self.buffer.len() + size_of_val(&*self.entries) >= self.room {
            self.write_run()?;
        }
        Ok(())
    }

    /// Calls `each` with all the records, in order.
    pub(super) fn finish(mut self, each: &mut dyn FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        self.write_run()?;
        let Self { file, room, mut runs, buffer, entries } = self;
        drop((buffer, entries));
        while fan_in(&runs, room) < runs.len() {
            let mut rest = std::mem::take(&mut runs);
            while !rest.is_empty() {
                let (mut blocks, count) = (BlockWriter::new(&file), fan_in(&rest, room));
                merge(rest.drain(..count).collect(), &mut |record| blocks.push(record).map(drop))?;
                runs.push(blocks.finish()?);
            }
        }
        merge(runs, each)
    }

    fn write_run(&mut self) -> Result<()> {
        self.entries.sort_unstable_by_key(|&(hash, offset, position)| (hash, position, offset));
        let mut blocks = BlockWriter::new(&self.file);
        for (_, offset, _) in self.entries.drain(..) {
            let record = Record::first(&self.buffer[offset as usize..]);
            blocks.push(record.expect("an entry is the start of a record"))?;
        }
        self.buffer.clear();
        self.runs.push(blocks.finish()?);
        Ok(())
    }
}

/// How many of the first `runs` are merged at once. That takes a block of each.
fn fan_in(runs: &[Vec<Blob>], room: usize) -> usize {
    let largest_block = |run: &Vec<Blob>| run.iter().map(Blob::size).max().unwrap_or(0);
    weirql_types::fan_in(runs.iter().map(largest_block), room)
}

/// Of equal records, those of an earlier run come first.
fn merge(runs: Vec<Vec<Blob>>, each: &mut dyn FnMut(Record<'_>) -> Result<()>) -> Result<()> {
    let reader =
        |run: Vec<Blob>| RunReader { blocks: run.into_iter(), block: Vec::new(), offset: 0 };
    let mut readers: Vec<_> = runs.into_iter().map(reader).collect();
    let mut heads = BinaryHeap::new();
    for (run, reader) in readers.iter_mut().enumerate() {
        heads.extend(reader.peek()?.map(|record| Reverse((record.sort_key(), run))));
    }
    while let Some(mut head) = heads.peek_mut() {
        let reader = &mut readers[head.0.1];
        let record = reader.peek()?.expect("a run in the heap has a record");
        let size = record.size();
        each(record)?;
        reader.offset += size;
        match reader.peek()? {
            Some(next) => head.0.0 = next.sort_key(),
            None => _ = PeekMut::pop(head),
        }
    }
    Ok(())
}

impl RunReader {
    fn peek(&mut self) -> Result<Option<Record<'_>>> {
        if self.offset == self.block.len()
            && let Some(block) = self.blocks.next()
        {
            (self.block, self.offset) = (block.read(0..block.size())?, 0);
        }
        Ok(Record::first(&self.block[self.offset..]))
    }
}
