//! Reads object container files.
//!
//! The library's own reader takes a cut block for the end of the file, ignores sync markers, and
//! never returns from a block that has more bytes than rows. So the blocks are found here.

use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::errors::AvroError;
use arrow_avro::reader::read_header_info;
use arrow_avro::schema::AvroSchema;
use serde_json::{Value, json};

use super::records::RecordDecoder;
use super::schema::prepare;
use crate::read::OpenFile;
use crate::read::blocks::{
    Block, BlockDecoder, BlockFile, BlockFormat, FileFault, MAX_BLOCK_BYTES, bytes_at,
};

pub(super) const FILES: BlockFormat = BlockFormat { magic: &[b"Obj\x01"], open };

const SYNC_BYTES: u64 = 16;
/// The most that a block's count of rows and its length take.
const HEAD_BYTES: u64 = 20;
/// A block is in memory as its plain bytes, as the library's copy of them, and as arrays.
const COPIES: u64 = 3;
const IN_BLOCK: &str = "it ends within a block";

/// Decodes a block as one record that has an array of its rows, which is encoded alike. That way
/// the library checks that the rows fill the block exactly.
struct Blocks {
    as_array: AvroSchema,
    /// Whether the rows are records. Otherwise each is the column `value`.
    has_records: bool,
    schema: SchemaRef,
    codec: Option<CompressionCodec>,
}

fn open(file: &OpenFile) -> Result<BlockFile, FileFault> {
    let fault = |cause| match cause {
        AvroError::EOF(_) => FileFault::CutShort("it ends within its header"),
        other => FileFault::Invalid(other.to_string()),
    };
    let header = read_header_info(BufReader::new(file.reader(0))).map_err(fault)?;
    let items: Value = serde_json::from_str(&header.writer_schema().map_err(fault)?.json_string)
        .map_err(|cause| format!("its schema is not JSON: {cause}"))?;
    let has_records = items["type"] == "record";
    let rows = json!({"name": "rows", "type": {"type": "array", "items": items}});
    let as_array = prepare(json!({"type": "record", "name": "weirql_block", "fields": [rows]}))?;
    let outer = RecordDecoder::new(&as_array, None)?.fields();
    let DataType::List(row) = outer.field(0).data_type() else {
        return Err("its schema cannot be used".into());
    };
    let schema = Arc::new(match row.data_type() {
        DataType::Struct(fields) if has_records => Schema::new(fields.clone()),
        other => Schema::new(vec![Field::new("value", other.clone(), true)]),
    });
    let codec = header.compression().map_err(fault)?;
    let decoder = Box::new(Blocks { as_array, has_records, schema: schema.clone(), codec });
    let blocks = find_blocks(file, header.header_len(), header.sync(), codec)?;
    Ok(BlockFile { schema, blocks, decoder })
}

/// The blocks from `at` on, each of which ends with the file's `sync` marker.
fn find_blocks(
    file: &OpenFile,
    mut at: u64,
    sync: [u8; 16],
    codec: Option<CompressionCodec>,
) -> Result<Vec<Block>, FileFault> {
    let mut blocks = Vec::new();
    while at < file.len {
        let head = bytes_at(file, at, HEAD_BYTES.min(file.len - at), IN_BLOCK)?;
        let mut rest = &head[..];
        let (rows, len) = (read_count(&mut rest)?, read_count(&mut rest)?);
        let start = at + (head.len() - rest.len()) as u64;
        let end = start.saturating_add(len);
        if bytes_at(file, end, SYNC_BYTES, IN_BLOCK)? != sync {
            return Err(format!("the block at byte {at} is damaged").into());
        }
        if rows == 0 {
            // Such a block is never decoded, so rows in it would be lost.
            let mut plain = Vec::new();
            decompress(codec, &bytes_at(file, start, len, IN_BLOCK)?, u64::MAX, &mut plain)?;
            if !plain.is_empty() {
                return Err(format!("the block at byte {at} has rows, and claims none").into());
            }
        }
        blocks.push(Block { bytes: start..end, rows });
        at = end + SYNC_BYTES;
    }
    Ok(blocks)
}

/// Takes a `long` that is not negative from the start of `bytes`.
fn read_count(bytes: &mut &[u8]) -> Result<u64, FileFault> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(FileFault::CutShort(IN_BLOCK))?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && zigzag & 1 == 0 {
            return Ok(zigzag >> 1);
        } else if byte < 0x80 {
            break;
        }
    }
    Err("the length of a block is damaged".into())
}

fn write_count(count: u64, out: &mut Vec<u8>) {
    let mut zigzag = count << 1;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Appends the plain bytes of a block to `out`, unless decoding them would take over `max_bytes`.
fn decompress(
    codec: Option<CompressionCodec>,
    block: &[u8],
    max_bytes: u64,
    out: &mut Vec<u8>,
) -> Result<(), FileFault> {
    let limit = MAX_BLOCK_BYTES.min(max_bytes / COPIES);
    let check = |len: u64| match len {
        _ if len > MAX_BLOCK_BYTES => Err(FileFault::Huge),
        _ if len > limit => Err(FileFault::TooLarge(COPIES * len + block.len() as u64)),
        _ => Ok(()),
    };
    let failed = |cause: &dyn ToString| format!("a block is damaged: {}", cause.to_string());
    let plain: Box<dyn Read> = match codec {
        None => Box::new(block),
        Some(CompressionCodec::Deflate) => Box::new(flate2::read::DeflateDecoder::new(block)),
        Some(CompressionCodec::ZStandard) => Box::new(zstd::Decoder::with_buffer(block)?),
        Some(CompressionCodec::Snappy) => {
            let (packed, checksum) =
                block.split_last_chunk().ok_or("a block lacks its checksum")?;
            check(snap::raw::decompress_len(packed).unwrap_or(0) as u64)?;
            let plain =
                snap::raw::Decoder::new().decompress_vec(packed).map_err(|it| failed(&it))?;
            if crc32fast::hash(&plain) != u32::from_be_bytes(*checksum) {
                return Err("a block does not match its checksum".into());
            }
            out.extend(plain);
            return Ok(());
        }
        Some(other) => {
            let codecs = "deflate, snappy or zstandard";
            return Err(format!("its codec is {other:?}; write it with {codecs}").into());
        }
    };
    check(plain.take(limit + 1).read_to_end(out).map_err(|it| failed(&it))? as u64)
}

impl BlockDecoder for Blocks {
    fn decode(
        &self,
        _index: usize,
        block: Vec<u8>,
        rows: u64,
        columns: &[usize],
        max_bytes: u64,
    ) -> Result<RecordBatch, FileFault> {
        let mut array = Vec::new();
        write_count(rows, &mut array);
        decompress(self.codec, &block, max_bytes, &mut array)?;
        drop(block);
        write_count(0, &mut array);
        let record = RecordDecoder::new(&self.as_array, None)?.decode([&array[..]]);
        let record = record.map_err(|cause| format!("a block does not fit the schema: {cause}"))?;
        let items = record.column(0).as_list::<i32>().values();
        let all = match self.has_records {
            true => items.as_struct().columns().to_vec(),
            false => vec![items.clone()],
        };
        let options = RecordBatchOptions::new().with_row_count(Some(items.len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), all, &options)?
            .project(columns)?)
    }
}
