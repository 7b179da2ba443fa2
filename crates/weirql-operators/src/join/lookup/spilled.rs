//! A table on disk: its rows in order of their keys' hashes, with a sparse index in memory.
//!
//! A row of the stream reads the records of the index entries that its hash falls in, which is one
//! entry unless the key has many rows. Only the rows that have its key are decoded.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashMap;
use weirql_types::{Blob, CHUNK_BYTES, Result, SpillFile, unpack_dictionary};
use xxhash_rust::xxh3::xxh3_64;

use super::columns::TableColumns;
use super::matches::Matches;
use super::probe::{Probe, ProbeKeys};
use super::records::{BlockWriter, Record, RecordSorter};
use super::{Lookup, LookupKind};
use crate::{Changes, OUTPUT_ROWS_PER_CALL, StepOutput};

/// Reading less than this saves little of the system call. An entry covers more if the index would not fit.
const MIN_COVERED_BYTES: usize = 1 << 10;
/// The least and the most memory for the sort, and after it for the index.
const ROOM: Range<usize> = 16 << 10..256 << 20;
/// The rows that have been fetched are joined once they take this much.
const FETCHED_BYTES: usize = 2 * CHUNK_BYTES;

pub(super) struct SpilledTable {
    format: RowFormat,
    blocks: Vec<Blob>,
    entries: Vec<IndexEntry>,
    /// For an `ASOF` join, the position of each entry's first record.
    positions: Vec<i64>,
}

/// It covers consecutive records of one block, up to where the next entry begins.
struct IndexEntry {
    first_hash: u32,
    last_hash: u32,
    block: u32,
    offset: u32,
}

/// No key is a prefix of another in Arrow's row format, so a row has a key if it starts with it.
struct RowFormat {
    keys: RowConverter,
    values: RowConverter,
}

pub(super) struct SpilledTableWriter {
    format: RowFormat,
    file: Arc<SpillFile>,
    sorter: RecordSorter,
    room: usize,
    /// Of all the records.
    bytes: usize,
    key_count: usize,
    has_positions: bool,
    /// Whether a row that repeats another changes no result.
    drops_repeats: bool,
}

/// The table's rows that some rows of the stream have fetched.
#[derive(Default)]
struct Fetched<'a> {
    /// The columns of each, less its key.
    values: Vec<u8>,
    ends: Vec<usize>,
    /// The rows of each key that has been fetched whole.
    by_key: HashMap<&'a [u8], Range<u32>>,
    candidates: Matches,
}

impl SpilledTableWriter {
    /// `room` is the memory that the table may take.
    pub(super) fn new(lookup: &Lookup, room: usize) -> Result<Self> {
        use LookupKind::{Anti, Any, Semi};
        let converter = |types: Vec<DataType>| {
            RowConverter::new(types.into_iter().map(SortField::new).collect())
        };
        let stored = lookup.stored_columns().into_iter().map(|it| lookup.table_types[it].clone());
        let (file, room) = (SpillFile::create()?, (room / 3).clamp(ROOM.start, ROOM.end));
        Ok(Self {
            format: RowFormat {
                keys: converter(lookup.key_types.clone())?,
                values: converter(stored.collect())?,
            },
            sorter: RecordSorter::new(&file, room),
            file,
            room,
            bytes: 0,
            key_count: lookup.key_types.len(),
            has_positions: lookup.as_of_match.is_some(),
            drops_repeats: matches!(lookup.kind, Semi | Anti | Any) && lookup.as_of_match.is_none(),
        })
    }

    /// The most memory that it takes, which is when the last merge writes the index.
    pub(super) fn bytes(&self) -> usize {
        2 * self.room
    }

    /// Adds a chunk, which has the columns that a [`super::TableBuilder`] keeps.
    pub(super) fn push(&mut self, chunk: &Changes) -> Result<()> {
        let (keys, rest) = chunk.rows.columns().split_at(self.key_count);
        let (positions, values) = rest.split_at(usize::from(self.has_positions));
        let positions = positions.first().map(|it| it.as_primitive::<Int64Type>());
        let (keys, values) =
            (encode(&self.format.keys, keys)?, encode(&self.format.values, values)?);
        let mut bytes = Vec::new();
        for row in 0..chunk.len() {
            let key = bytes_of(&keys, row);
            bytes.clear();
            bytes.extend_from_slice(key);
            bytes.extend_from_slice(bytes_of(&values, row));
            let position = positions.map(|positions| positions.value(row));
            let record = Record { hash: hash(key), position, row: &bytes };
            self.bytes += record.size();
            self.sorter.push(record)?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<SpilledTable> {
        let entry_bytes =
            size_of::<IndexEntry>() + usize::from(self.has_positions) * size_of::<i64>();
        let covered_bytes = (self.bytes / (self.room / entry_bytes)).max(MIN_COVERED_BYTES);
        let (mut blocks, mut previous) = (BlockWriter::new(&self.file), Vec::new());
        let (mut entries, mut positions) = (Vec::<IndexEntry>::new(), Vec::new());
        self.sorter.finish(&mut |record| {
            if self.drops_repeats {
                if !entries.is_empty() && previous == record.row {
                    return Ok(());
                }
                record.row.clone_into(&mut previous);
            }
            let ((block, offset), hash) = (blocks.push(record)?, record.hash);
            let fits = |entry: &&mut IndexEntry| {
                entry.block == block
                    && (offset - entry.offset) as usize + record.size() <= covered_bytes
            };
            match entries.last_mut().filter(fits) {
                Some(entry) => entry.last_hash = hash,
                None => {
                    entries.push(IndexEntry { first_hash: hash, last_hash: hash, block, offset });
                    positions.extend(record.position);
                }
            }
            Ok(())
        })?;
        Ok(SpilledTable { format: self.format, blocks: blocks.finish()?, entries, positions })
    }
}

impl SpilledTable {
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.blocks) + size_of_val(&*self.entries) + size_of_val(&*self.positions)
    }

    /// Gives `probe` the pairs that have equal keys.
    pub(super) fn join(
        &self,
        probe: &mut Probe<'_>,
        ProbeKeys { keys, as_of }: ProbeKeys,
        out: StepOutput<'_>,
    ) -> Result<()> {
        let (keys, end) = (encode(&self.format.keys, &keys)?, probe.input.len() as u32);
        let mut fetched = Fetched::default();
        let mut emit = |fetched: &mut Fetched<'_>, complete: u32| {
            let Fetched { values, ends, candidates, .. } = std::mem::take(fetched);
            let parser = self.format.values.parser();
            let starts = std::iter::once(&0).chain(&ends);
            let rows = starts.zip(&ends).map(|(start, end)| parser.parse(&values[*start..*end]));
            let columns = self.format.values.convert_rows(rows)?;
            drop(values);
            probe.emit(&TableColumns::plain(probe.lookup, columns), candidates, complete, out)
        };
        for row in 0..end {
            if fetched.candidates.len() >= OUTPUT_ROWS_PER_CALL || fetched.is_full() {
                emit(&mut fetched, row)?;
            }
            let key = bytes_of(&keys, row as usize);
            if let Some((order, times)) = &as_of {
                if times.is_valid(row as usize) {
                    let position = order.position(0, times.value(row as usize));
                    self.fetch_latest(key, position, row, &mut fetched)?;
                }
            } else if let Some(rows) = fetched.by_key.get(key) {
                rows.clone().for_each(|table_row| fetched.candidates.push(row, table_row));
            } else {
                let (hash, mut first) = (hash(key), Some(fetched.len()));
                for entry in self.entries_of(hash) {
                    if fetched.is_full() {
                        emit(&mut fetched, row)?;
                        first = None;
                    }
                    let bytes = self.read(entry)?;
                    with_key(&bytes, key, hash).for_each(|(_, values)| fetched.push(row, values));
                }
                if let Some(first) = first {
                    let rows = first..fetched.len();
                    fetched.by_key.insert(key, rows);
                }
            }
        }
        emit(&mut fetched, end)
    }

    /// Fetches the last row with this key that is not after `position`.
    fn fetch_latest(
        &self,
        key: &[u8],
        position: i64,
        row: u32,
        fetched: &mut Fetched<'_>,
    ) -> Result<()> {
        let hash = hash(key);
        let entries = self.entries_of(hash);
        if entries.is_empty() {
            return Ok(());
        }
        // Every entry but the first begins with this hash, so their positions are in order.
        let later = &self.positions[entries.start + 1..entries.end];
        let last = entries.start + later.partition_point(|first| *first <= position);
        for entry in (entries.start..=last).rev() {
            let bytes = self.read(entry)?;
            let earlier = with_key(&bytes, key, hash).filter(|(own, _)| *own <= Some(position));
            if let Some((_, values)) = earlier.last() {
                fetched.push(row, values);
                break;
            }
        }
        Ok(())
    }

    /// The entries that may have records with this hash.
    fn entries_of(&self, hash: u32) -> Range<usize> {
        let start = self.entries.partition_point(|entry| entry.last_hash < hash);
        let has_hash = |entry: &IndexEntry| entry.first_hash <= hash;
        match self.entries.get(start + 1).is_some_and(has_hash) {
            true => start..start + self.entries[start..].partition_point(has_hash),
            false => start..start + usize::from(self.entries.get(start).is_some_and(has_hash)),
        }
    }

    fn read(&self, entry: usize) -> Result<Vec<u8>> {
        let IndexEntry { block, offset, .. } = self.entries[entry];
        let next = self.entries.get(entry + 1).filter(|next| next.block == block);
        let block = &self.blocks[block as usize];
        block.read(offset as usize..next.map_or(block.size(), |next| next.offset as usize))
    }
}

impl Fetched<'_> {
    fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    fn is_full(&self) -> bool {
        self.values.len() >= FETCHED_BYTES || self.ends.len() >= 2 * OUTPUT_ROWS_PER_CALL
    }

    /// Adds a row of the table, as a candidate for a row of the stream.
    fn push(&mut self, input_row: u32, values: &[u8]) {
        self.candidates.push(input_row, self.len());
        self.values.extend_from_slice(values);
        self.ends.push(self.values.len());
    }
}

/// The position and the other columns of each record in `bytes` that has this key.
fn with_key<'a>(
    bytes: &'a [u8],
    key: &'a [u8],
    hash: u32,
) -> impl Iterator<Item = (Option<i64>, &'a [u8])> {
    let records = Record::all(bytes).skip_while(move |record| record.hash < hash);
    let records = records.take_while(move |record| record.hash == hash);
    records.filter_map(move |record| Some((record.position, record.row.strip_prefix(key)?)))
}

fn hash(key: &[u8]) -> u32 {
    xxh3_64(key) as u32
}

/// None if there are no columns.
fn encode(converter: &RowConverter, columns: &[ArrayRef]) -> Result<Option<Rows>> {
    let columns = columns.iter().map(unpack_dictionary).collect::<Result<Vec<_>, _>>()?;
    Ok((!columns.is_empty()).then(|| converter.convert_columns(&columns)).transpose()?)
}

fn bytes_of(rows: &Option<Rows>, row: usize) -> &[u8] {
    rows.as_ref().map_or(&[], |rows| rows.row(row).data())
}
