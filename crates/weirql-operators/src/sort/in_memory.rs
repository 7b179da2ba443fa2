//! A stable sort of chunks that are in memory. They are never joined into one, so a column may have
//! any number of bytes.

use arrow::array::UInt32Array;
use weirql_types::Result;

use super::SortKey;
use super::chunk::{Position, SortChunk, encode_keys, gather, positions};
use crate::state::leading_bytes;
use crate::{CHUNK_ROWS, Changes};

/// A row, with the first bytes of its keys. Most comparisons end at those.
type Entry = ([u64; 2], Position);

/// Sorted rows, which are copied out a chunk at a time.
pub(super) struct InMemorySort {
    chunks: Vec<SortChunk>,
    order: std::vec::IntoIter<Entry>,
}

impl InMemorySort {
    /// Finds the first `keep` rows in order.
    pub(super) fn new(chunks: Vec<Changes>, keys: &[SortKey], keep: usize) -> Result<Self> {
        let chunks = Changes::coalesce(chunks)?;
        let order = order(&chunks, keys, keep)?.into_iter();
        Ok(Self { chunks: chunks.into_iter().map(SortChunk::new).collect(), order })
    }

    /// Roughly the memory that `rows` take while they are sorted.
    pub(super) fn bytes_to_sort(rows: &Changes, keys: &[SortKey]) -> usize {
        // An encoded key has a marker for null, and a string is padded to whole blocks.
        let key = |key: &SortKey| {
            let column = rows.rows.column(key.column);
            let padding = if column.data_type().is_primitive() { 1 } else { 16 };
            weirql_types::column_bytes(column) * 9 / 8 + padding * rows.len()
        };
        let arrays = 128 * rows.rows.num_columns();
        let order = rows.len() * (size_of::<Entry>() + size_of::<usize>());
        rows.bytes() + arrays + order + keys.iter().map(key).sum::<usize>()
    }

    /// The next rows, up to the one that brings them to `max_bytes`.
    pub(super) fn next_chunk(&mut self, max_bytes: usize) -> Result<Option<Changes>> {
        let (mut taken, mut bytes) = (Vec::with_capacity(self.order.len().min(CHUNK_ROWS)), 0);
        while taken.len() < CHUNK_ROWS
            && bytes < max_bytes
            && let Some((_, position @ (chunk, row))) = self.order.next()
        {
            bytes += self.chunks[chunk as usize].row_bytes(row as usize);
            taken.push(position);
        }
        (!taken.is_empty()).then(|| gather(&self.chunks, &taken)).transpose()
    }
}

fn order(chunks: &[Changes], keys: &[SortKey], keep: usize) -> Result<Vec<Entry>> {
    let encoded = chunks.iter().map(|chunk| encode_keys(chunk, keys));
    let encoded = encoded.collect::<Result<Vec<_>>>()?;
    let prefix = |bytes: &[u8]| [leading_bytes(bytes), bytes.get(8..).map_or(0, leading_bytes)];
    let mut order = Vec::with_capacity(chunks.iter().map(Changes::len).sum());
    for (chunk, rows) in encoded.iter().enumerate() {
        let prefixes = rows.iter().map(|row| prefix(row.data()));
        order.extend(prefixes.zip(positions(chunk, rows.num_rows())));
    }
    // If the prefixes are the whole keys, rows that tie need not be looked at.
    let are_whole = encoded.iter().all(|rows| rows.iter().all(|row| row.data().len() <= 16));
    let key = |(chunk, row): Position| encoded[chunk as usize].row(row as usize).data();
    let compare = |(a_prefix, a): &Entry, (b_prefix, b): &Entry| {
        let rest = || if are_whole { a.cmp(b) } else { key(*a).cmp(key(*b)).then(a.cmp(b)) };
        a_prefix.cmp(b_prefix).then_with(rest)
    };
    if keep < order.len() {
        order.select_nth_unstable_by(keep, compare);
        order.truncate(keep);
    }
    order.sort_unstable_by(compare);
    Ok(order)
}

/// The first `keep` rows of one chunk, in order.
pub(crate) fn sorted(input: &Changes, keys: &[SortKey], keep: usize) -> Result<Changes> {
    let order = order(std::slice::from_ref(input), keys, keep)?;
    input.take(&UInt32Array::from_iter_values(order.into_iter().map(|(_, (_, row))| row)))
}
