//! Cuts a file of blocks into splits, and decodes them.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use weirql_types::{Error, MAX_CHUNK_BYTES, Result};

use super::{Block, BlockFile, FileFault, MAX_BLOCK_BYTES, bytes_at};
use crate::read::decode::output::batch_rows;
use crate::read::splitting::extent::ExtentKind;
use crate::read::typed::{ColumnMapping, Slices, unpacked_bytes};
use crate::read::{
    Decoder, Extent, LocatedOutput, OpenFile, Output, Position, SizedSplit, Split, SplitReport,
};

/// Rows that compress to nothing still take about this much memory once decoded.
const BYTES_PER_ROW: u64 = 16;

/// A block of more stored bytes than this is read in parts, if its format allows.
const LARGE_BLOCK_BYTES: u64 = MAX_CHUNK_BYTES as u64;

/// About how many times its stored size a block takes while it is decoded.
const BLOCK_EXPANSION: u64 = 5;

/// What the splits of one file share.
struct FilePlan {
    stored: BlockFile,
    mapping: ColumnMapping,
}

pub(crate) struct BlockReader {
    plan: Arc<FilePlan>,
    /// The first block that is in no split yet, and the rows before it.
    next: usize,
    rows_emitted: u64,
}

impl BlockReader {
    /// Reads the blocks of `file` that follow its first `rows_emitted` rows.
    pub(crate) fn new(
        decoder: &Arc<Decoder>,
        file: &OpenFile,
        stored: BlockFile,
        rows_emitted: u64,
    ) -> Result<Self> {
        let fields = stored.schema.fields();
        let type_of = |index: usize| Ok(fields[index].data_type().clone());
        let mapping = ColumnMapping::new(decoder, file, fields, type_of)?;
        let (mut next, mut rows) = (0, 0);
        while let Some(block) = stored.blocks.get(next).filter(|_| rows < rows_emitted) {
            (next, rows) = (next + 1, rows + block.rows);
        }
        if rows > rows_emitted {
            return Err(Error::data(format!(
                "{} cannot be resumed from where reading stopped",
                file.name
            ))
            .with_help("put back the file as it was, or move it out of the source"));
        }
        Ok(Self { plan: Arc::new(FilePlan { stored, mapping }), next, rows_emitted })
    }

    pub(crate) fn next_split(&mut self) -> Option<SizedSplit> {
        let (first, before, mut bytes) = (self.next, self.rows_emitted, 0);
        let split_size = self.plan.mapping.decoder.options().split_size as u64;
        for block in &self.plan.stored.blocks[first..] {
            if bytes >= split_size && self.rows_emitted > before {
                break;
            }
            bytes += (block.bytes.end - block.bytes.start).max(block.rows * BYTES_PER_ROW);
            (self.next, self.rows_emitted) = (self.next + 1, self.rows_emitted + block.rows);
        }
        let len = Some(self.rows_emitted - before).filter(|rows| *rows > 0)?;
        let start = Position { offset: before, ..Position::default() };
        let split = BlockSplit { plan: self.plan.clone(), blocks: first..self.next, before };
        let extent = Some(Extent { start, len, form: ExtentKind::Rows });
        Some(SizedSplit { split: Box::new(split), bytes, extent })
    }

    /// The fraction of the blocks that is in the splits emitted so far.
    pub(crate) fn fraction_emitted(&self) -> f64 {
        self.next as f64 / self.plan.stored.blocks.len().max(1) as f64
    }

    pub(crate) fn rows_emitted(&self) -> u64 {
        self.rows_emitted
    }
}

struct BlockSplit {
    plan: Arc<FilePlan>,
    blocks: Range<usize>,
    /// The rows of the file before these.
    before: u64,
}

impl Split for BlockSplit {
    fn working_bytes(&self) -> u64 {
        let blocks = self.plan.stored.blocks[self.blocks.clone()].iter();
        BLOCK_EXPANSION * blocks.map(|it| it.bytes.end - it.bytes.start).max().unwrap_or(0)
    }

    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        self.decode_located(&mut |rows, _| out(rows))
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        let FilePlan { stored, mapping } = &*self.plan;
        let blocks = &stored.blocks[self.blocks.clone()];
        let is_small = |block: &Block| block.bytes.end - block.bytes.start <= LARGE_BLOCK_BYTES;
        let small = blocks.iter().filter(|it| is_small(it)).map(|it| it.bytes.clone());
        let file = mapping.file.with_fetched(small.collect())?;
        let explain = |fault: FileFault| fault.into_error(mapping.decoder.format(), &file);
        let mut pending = PendingRows::new(mapping, self.before);
        for (index, block) in self.blocks.clone().zip(blocks) {
            let mut start = 0;
            while start < block.rows {
                let decoded = FileFault::guard(|| {
                    let part = match is_small(block) {
                        true => None,
                        false => {
                            stored.decoder.decode_part(&file, index, block, start, &mapping.read)?
                        }
                    };
                    part.map_or_else(|| self.decode_whole(&file, index), Ok)
                });
                let rows = decoded.map_err(explain)?;
                start += rows.num_rows() as u64;
                pending.push(rows, out)?;
            }
        }
        pending.emit(out)?;
        Ok(pending.report)
    }
}

impl BlockSplit {
    fn decode_whole(&self, file: &OpenFile, index: usize) -> Result<RecordBatch, FileFault> {
        let FilePlan { stored, mapping } = &*self.plan;
        let Block { bytes: Range { start, end }, rows } = stored.blocks[index];
        if end - start > MAX_BLOCK_BYTES {
            return Err(FileFault::Huge);
        }
        let room = mapping.decoder.max_bytes_at_once().checked_sub(end - start);
        let room = room.ok_or(FileFault::TooLarge(end - start))?;
        let is_large = end - start > LARGE_BLOCK_BYTES;
        let fetched = is_large.then(|| file.file.fetch(slice::from_ref(&(start..end))));
        let bytes = match fetched.transpose()?.flatten().and_then(|mut all| all.pop()) {
            Some(fetched) => fetched.into(),
            None => bytes_at(file, start, end - start, "it ends within a block")?,
        };
        let decoded = stored.decoder.decode(index, bytes, rows, &mapping.read, room)?;
        match decoded.num_rows() as u64 == rows {
            true => Ok(decoded),
            false => Err("a block has the wrong number of rows".into()),
        }
    }
}

/// Puts small blocks together, since operators work best on full batches, and cuts large ones.
struct PendingRows<'a> {
    mapping: &'a ColumnMapping,
    /// The rows of the file before the split.
    before: u64,
    max_rows: usize,
    parts: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    report: SplitReport,
}

impl<'a> PendingRows<'a> {
    fn new(mapping: &'a ColumnMapping, before: u64) -> Self {
        let max_rows = batch_rows(mapping.decoder.fixed_bytes);
        let (parts, rows, bytes, report) = Default::default();
        Self { mapping, before, max_rows, parts, rows, bytes, report }
    }

    fn push(&mut self, stored: RecordBatch, out: LocatedOutput) -> Result<()> {
        for part in Slices::new(stored, self.max_rows) {
            let part = part?;
            let (rows, bytes) = (part.num_rows(), unpacked_bytes(&part, 0..part.num_rows()));
            if self.rows + rows > self.max_rows || self.bytes + bytes > MAX_CHUNK_BYTES {
                self.emit(out)?;
            }
            (self.rows, self.bytes) = (self.rows + rows, self.bytes + bytes);
            self.parts.push(part);
        }
        Ok(())
    }

    fn emit(&mut self, out: LocatedOutput) -> Result<()> {
        let stored = match &self.parts[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            parts => concat_batches(parts[0].schema_ref(), parts)?,
        };
        (self.parts, self.rows, self.bytes) = (Vec::new(), 0, 0);
        let (rows, locator) =
            self.mapping.convert(&stored, self.before, &mut self.report, |_, _| None)?;
        if rows.num_rows() > 0 {
            out(rows, Some(Arc::new(locator)))?;
        }
        Ok(())
    }
}
