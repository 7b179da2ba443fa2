//! How many bytes the rows of a row group decode to, which decides how many are decoded at a time.
//!
//! The footer gives averages. They fail for a dictionary with long values, and for a large column
//! whose long values lie together, so those are looked at more closely.

use std::sync::Arc;

use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use weirql_types::MAX_CHUNK_BYTES;

use super::FilePlan;
use crate::read::OpenFile;
use crate::read::decode::output::batch_rows;

/// A column chunk that decodes to no more than this needs no closer look.
const SMALL_CHUNK_BYTES: u64 = 4 * MAX_CHUNK_BYTES as u64;

/// A dictionary with a longer value than this is read as views, which share its bytes.
const LONG_VALUE_BYTES: u64 = 256;

/// A batch has no more rows than any this many pages of a large column chunk.
const PAGES_PER_BATCH: usize = 4;

/// How to decode the columns that are read of one row group.
pub(super) struct GroupSizes {
    /// The rows to decode at a time.
    pub(super) batch_rows: usize,
    /// About the bytes that a row takes in each of the file's columns.
    pub(super) row_bytes: Vec<u64>,
    /// The leaf columns to read as views, in order.
    pub(super) views: Vec<usize>,
    /// The leaf columns whose values repeat the start of the one before, and whose size nothing tells.
    pub(super) unknown: Vec<usize>,
    /// About what one page of each column takes. It counts small columns only if it could pass the
    /// memory limit. If it does, no page has been read, and the other fields are incomplete.
    pub(super) page_bytes: u64,
}

impl GroupSizes {
    pub(super) fn of(plan: &FilePlan, group: usize, file: &OpenFile) -> Result<Self, ParquetError> {
        let decoder = &plan.mapping.decoder;
        let rows = plan.group(group).num_rows().unsigned_abs().max(1);
        let stored = plan.chunks(group).map(stored_bytes).fold(0, u64::saturating_add);
        let mut sizes = Self {
            batch_rows: batch_rows(decoder.fixed_bytes),
            row_bytes: vec![0; plan.metadata.schema().fields().len()],
            views: Vec::new(),
            unknown: Vec::new(),
            page_bytes: 0,
        };
        for (leaf, chunk) in plan.leaf_chunks(group) {
            let root = plan.metadata.parquet_schema().get_column_root_idx(leaf);
            let pages =
                || SerializedPageReader::new(Arc::new(file.clone()), chunk, rows as usize, None);
            let values = chunk.num_values().unsigned_abs();
            if stored_bytes(chunk) > SMALL_CHUNK_BYTES || stored > decoder.max_bytes_at_once() {
                let counts = values_per_page(&mut pages()?)?;
                let page_bytes = stored_bytes(chunk) / counts.len().max(1) as u64;
                sizes.page_bytes = sizes.page_bytes.saturating_add(page_bytes);
                if sizes.page_bytes > decoder.max_bytes_at_once() {
                    return Ok(sizes);
                }
                // Pages may be much smaller than a batch, which then spans more of them.
                let span = PAGES_PER_BATCH.max(MAX_CHUNK_BYTES / page_bytes.max(1) as usize);
                let fewest = counts.windows(span).map(|it| it.iter().sum::<usize>()).min();
                let values_per_row = values.div_ceil(rows).max(1) as usize;
                sizes.limit_rows(fewest.map_or(usize::MAX, |it| it / values_per_row));
            }
            let mut bytes = decoded_bytes(chunk);
            let unencoded = chunk.unencoded_byte_array_data_bytes();
            if chunk.column_type() == Type::BYTE_ARRAY
                && (unencoded.is_none() || bytes > SMALL_CHUNK_BYTES)
            {
                let has = |encoding| chunk.encodings().any(|it| it == encoding);
                let is_packed = plan.reads_as_dictionary(root, chunk);
                if !is_packed && (has(Encoding::RLE_DICTIONARY) || has(Encoding::PLAIN_DICTIONARY))
                {
                    let longest = longest_in_dictionary(&mut pages()?)?;
                    if longest > LONG_VALUE_BYTES {
                        sizes.views.push(leaf);
                    } else if unencoded.is_none() {
                        bytes = bytes.max(values.saturating_mul(longest));
                    }
                }
                if unencoded.is_none() && has(Encoding::DELTA_BYTE_ARRAY) {
                    sizes.unknown.push(leaf);
                }
            }
            sizes.row_bytes[root] = sizes.row_bytes[root].saturating_add(bytes.div_ceil(rows));
        }
        let row_bytes = sizes.row_bytes.iter().copied().fold(0, u64::saturating_add);
        sizes.limit_rows(batch_rows(row_bytes as usize));
        Ok(sizes)
    }

    pub(super) fn limit_rows(&mut self, rows: usize) {
        self.batch_rows = self.batch_rows.min(rows).max(1);
    }
}

/// What a page of a column chunk takes, by the footer alone. Writers end a page at 1 MB, but may
/// look at its size only every 1,024 values.
pub(super) fn likely_page_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let value_bytes = stored_bytes(chunk) / chunk.num_values().unsigned_abs().max(1);
    value_bytes.saturating_mul(1024).max(1 << 20).min(stored_bytes(chunk))
}

fn stored_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    chunk.uncompressed_size().unsigned_abs()
}

/// What a column chunk decodes to, as far as the footer tells.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let (width, text) = match chunk.column_type() {
        Type::BOOLEAN => (1, 0),
        Type::INT32 | Type::FLOAT => (4, 0),
        Type::INT64 | Type::DOUBLE | Type::INT96 => (8, 0),
        Type::FIXED_LEN_BYTE_ARRAY => (chunk.column_descr().type_length().unsigned_abs(), 0),
        Type::BYTE_ARRAY => {
            let unencoded = chunk.unencoded_byte_array_data_bytes();
            (4, unencoded.map_or(stored_bytes(chunk), i64::unsigned_abs))
        }
    };
    chunk.num_values().unsigned_abs().saturating_mul(width.into()).saturating_add(text)
}

/// The length of the longest value, if the first page is a dictionary of byte arrays.
fn longest_in_dictionary(pages: &mut dyn PageReader) -> Result<u64, ParquetError> {
    let Some(Page::DictionaryPage { buf, .. }) = pages.get_next_page()? else { return Ok(0) };
    let (mut rest, mut longest) = (&buf[..], 0);
    while let Some((len, after)) = rest.split_first_chunk() {
        let len = u32::from_le_bytes(*len);
        (rest, longest) = (after.get(len as usize..).unwrap_or_default(), longest.max(len));
    }
    Ok(longest.into())
}

/// The number of values in each data page. It reads only their headers.
fn values_per_page(pages: &mut dyn PageReader) -> Result<Vec<usize>, ParquetError> {
    let mut counts = Vec::new();
    while let Some(page) = pages.peek_next_page()? {
        counts.extend(page.num_levels.filter(|count| !page.is_dict && *count > 0));
        pages.skip_next_page()?;
    }
    Ok(counts)
}
