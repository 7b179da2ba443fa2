//! Reads either form of Arrow IPC. A block is a record batch.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow_ipc::convert::fb_to_schema;
use arrow_ipc::reader::{read_dictionary, read_footer_length, read_record_batch};
use arrow_ipc::{MessageHeader, MetadataVersion, root_as_footer, root_as_message};
use weirql_types::{MAX_CHUNK_BYTES, try_rows_that_fit};

use super::stored_array::{StoredBody, stored_arrays};
use super::validate::{DAMAGED, buffer_lengths, check_schema};
use crate::read::OpenFile;
use crate::read::blocks::{Block, BlockDecoder, BlockFile, BlockFormat, FileFault, bytes_at};

/// A file begins and ends with the first, and each message begins with the second.
const FILE_MAGIC: &[u8] = b"ARROW1\0\0";
const MESSAGE_MAGIC: &[u8] = &[0xff; 4];
/// The magic of a message, and the length of its header.
const PREFIX_BYTES: u64 = 8;
/// The length of the footer, and the magic without its padding.
const TRAILER_BYTES: u64 = 10;

const IN_MESSAGE: &str = "it ends within a message";
const NO_FOOTER: &str = "it lacks the footer of an Arrow file";

pub(super) const FILES: BlockFormat = BlockFormat { magic: &[FILE_MAGIC, MESSAGE_MAGIC], open };

/// A part of a large batch has up to this many rows. Each part checks its dictionaries anew.
const PART_ROWS: u64 = 1 << 18;

type Dictionaries = Arc<HashMap<i64, ArrayRef>>;

/// A message, without its body.
struct Message {
    header: Vec<u8>,
    body: Range<u64>,
}

/// What is known of the record batches before their bodies are read.
struct Batches {
    schema: SchemaRef,
    /// Each one's header, and the dictionaries that hold where it stands.
    headers: Vec<(Vec<u8>, Dictionaries)>,
}

fn open(file: &OpenFile) -> Result<BlockFile, FileFault> {
    let is_stream = bytes_at(file, 0, 4, IN_MESSAGE)? == MESSAGE_MAGIC;
    let (schema, messages) = if is_stream { scan_stream(file)? } else { read_footer(file)? };
    let (mut blocks, mut headers, mut dictionaries) =
        (Vec::new(), Vec::new(), Dictionaries::default());
    for Message { header, body } in messages {
        let message = parse(&header)?;
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            let bytes = bytes_at(file, body.start, body.end - body.start, IN_MESSAGE)?;
            dictionary.data().map(|values| buffer_lengths(values, &bytes)).transpose()?;
            let (bytes, known) = (Buffer::from_vec(bytes), Arc::make_mut(&mut dictionaries));
            read_dictionary(&bytes, dictionary, &schema, known, &message.version())?;
        } else if let Some(batch) = message.header_as_record_batch() {
            let rows = u64::try_from(batch.length()).or(Err("a batch has a negative length"))?;
            blocks.push(Block { bytes: body, rows });
            headers.push((header, dictionaries.clone()));
        } else if message.header_type() == MessageHeader::Schema {
            return Err("it has a second schema".into());
        } else {
            return Err("it has a message that is neither rows nor a dictionary".into());
        }
    }
    Ok(BlockFile { schema: schema.clone(), blocks, decoder: Box::new(Batches { schema, headers }) })
}

/// The schema of a stream, and the messages after it.
fn scan_stream(file: &OpenFile) -> Result<(SchemaRef, Vec<Message>), FileFault> {
    let first = message_at(file, 0)?.ok_or("it has no schema")?;
    let schema = schema(parse(&first.header)?.header_as_schema())?;
    let (mut at, mut messages) = (first.body.end, Vec::new());
    // The end may be marked, or not.
    while at < file.len {
        match message_at(file, at)? {
            Some(message) => {
                at = message.body.end;
                messages.push(message);
            }
            None if at + PREFIX_BYTES == file.len => break,
            None => return Err("it goes on after the end of its stream".into()),
        }
    }
    Ok((schema, messages))
}

/// The schema of a file, and its dictionaries and record batches.
fn read_footer(file: &OpenFile) -> Result<(SchemaRef, Vec<Message>), FileFault> {
    let end = file.len.checked_sub(TRAILER_BYTES).ok_or(FileFault::CutShort(NO_FOOTER))?;
    let mut trailer = [0; TRAILER_BYTES as usize];
    file.file.read_all(&mut trailer, end)?;
    let len = read_footer_length(trailer).or(Err(FileFault::CutShort(NO_FOOTER)))? as u64;
    let start = end.checked_sub(len).ok_or("its footer is longer than the file")?;
    let footer = bytes_at(file, start, len, NO_FOOTER)?;
    let footer = root_as_footer(&footer).or(Err("its footer is damaged"))?;
    let mut messages = Vec::new();
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        match message_at(file, block.offset() as u64) {
            Ok(Some(message)) => messages.push(message),
            Ok(None) | Err(FileFault::CutShort(_)) => {
                return Err("its footer names a message that it lacks".into());
            }
            Err(fault) => return Err(fault),
        }
    }
    Ok((schema(footer.schema())?, messages))
}

fn schema(stored: Option<arrow_ipc::Schema>) -> Result<SchemaRef, FileFault> {
    let stored = stored.ok_or("it has no schema")?;
    check_schema(stored)?;
    match stored.endianness().equals_to_target_endianness() {
        true => Ok(Arc::new(fb_to_schema(stored))),
        false => Err("it was written on a machine with another byte order".into()),
    }
}

/// The message that begins at `at`, unless the end of the stream is marked there.
fn message_at(file: &OpenFile, at: u64) -> Result<Option<Message>, FileFault> {
    let [0xff, 0xff, 0xff, 0xff, a, b, c, d] = bytes_at(file, at, PREFIX_BYTES, IN_MESSAGE)?[..]
    else {
        return Err(format!("no message begins at byte {at}").into());
    };
    let len = u64::from(u32::from_le_bytes([a, b, c, d]));
    if len == 0 {
        return Ok(None);
    }
    let header = bytes_at(file, at + PREFIX_BYTES, len, IN_MESSAGE)?;
    let (start, body_len) = (at + PREFIX_BYTES + len, parse(&header)?.bodyLength());
    match u64::try_from(body_len) {
        Ok(len) if len <= file.len - start => {
            Ok(Some(Message { header, body: start..start + len }))
        }
        Ok(_) => Err(FileFault::CutShort(IN_MESSAGE)),
        Err(_) => Err("a message has a negative length".into()),
    }
}

fn parse(header: &[u8]) -> Result<arrow_ipc::Message<'_>, FileFault> {
    root_as_message(header).map_err(|_| "the header of a message is damaged".into())
}

impl BlockDecoder for Batches {
    fn decode(
        &self,
        index: usize,
        body: Vec<u8>,
        _rows: u64,
        columns: &[usize],
        max_bytes: u64,
    ) -> Result<RecordBatch, FileFault> {
        let (header, dictionaries) = &self.headers[index];
        let message = parse(header)?;
        let batch = message.header_as_record_batch().expect("only batches are blocks");
        let lengths = buffer_lengths(batch, &body)?;
        // Before version 5, a union had one more buffer.
        if message.version() >= MetadataVersion::V5 {
            let arrays = stored_arrays(batch, self.schema.fields())?;
            if !arrays.iter().all(|array| array.has_null_bits(&lengths)) {
                return Err(DAMAGED.into());
            }
            let plain: u64 = columns.iter().map(|it| arrays[*it].plain_bytes(&lengths)).sum();
            if batch.compression().is_some() && plain > max_bytes {
                return Err(FileFault::TooLarge(plain + body.len() as u64));
            }
        }
        // The library searches the projection for each field.
        let projection = (columns.len() < self.schema.fields().len()).then_some(columns);
        let (body, schema, version) =
            (Buffer::from_vec(body), self.schema.clone(), message.version());
        Ok(read_record_batch(&body, batch, schema, dictionaries, projection, &version)?)
    }

    fn decode_part(
        &self,
        file: &OpenFile,
        index: usize,
        block: &Block,
        start: u64,
        columns: &[usize],
    ) -> Result<Option<RecordBatch>, FileFault> {
        let (header, dictionaries) = &self.headers[index];
        let message = parse(header)?;
        let batch = message.header_as_record_batch().expect("only batches are blocks");
        if batch.compression().is_some() || message.version() < MetadataVersion::V5 {
            return Ok(None);
        }
        let arrays = stored_arrays(batch, self.schema.fields())?;
        let arrays = Vec::from_iter(columns.iter().map(|column| &arrays[*column]));
        if !arrays.iter().all(|array| array.is_in_row_order()) {
            return Ok(None);
        }
        let buffers = batch.buffers().into_iter().flatten().copied().collect();
        let body = StoredBody { file, bytes: block.bytes.clone(), buffers, dictionaries };
        let size = |len: usize| {
            arrays.iter().try_fold(0, |sum: usize, array| {
                let bytes = body.size(array, start..start + len as u64)?;
                Ok::<_, FileFault>(sum.saturating_add(bytes.try_into().unwrap_or(usize::MAX)))
            })
        };
        let max_rows = PART_ROWS.min(block.rows - start) as usize;
        let len = try_rows_that_fit(max_rows, MAX_CHUNK_BYTES, size)? as u64;
        let parts = arrays.iter().map(|array| body.read(array, start..start + len).map(make_array));
        let parts = parts.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(len as usize));
        let schema = Arc::new(self.schema.project(columns)?);
        Ok(Some(RecordBatch::try_new_with_options(schema, parts, &options)?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{
        DataType, Field, IntervalUnit, Schema, TimeUnit, UnionFields, UnionMode,
    };
    use arrow_ipc::writer::StreamWriter;

    use super::{PREFIX_BYTES, parse, schema};

    #[test]
    fn no_damaged_byte_of_a_schema_makes_the_library_panic() {
        let field = |data_type: DataType| Field::new("f", data_type, true);
        let branches = UnionFields::from_fields([DataType::Utf8, DataType::Null].map(field));
        let types = [
            DataType::Int16,
            DataType::Float32,
            DataType::Decimal128(9, 2),
            DataType::Date32,
            DataType::Time64(TimeUnit::Microsecond),
            DataType::Timestamp(TimeUnit::Millisecond, None),
            DataType::Duration(TimeUnit::Second),
            DataType::Interval(IntervalUnit::DayTime),
            DataType::new_list(DataType::Boolean, true),
            DataType::new_fixed_size_list(DataType::FixedSizeBinary(2), 3, true),
            DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8)),
            DataType::Union(branches, UnionMode::Dense),
        ];
        let written = Schema::new(Vec::from(types.map(field)));
        let stream = StreamWriter::try_new(Vec::<u8>::new(), &written).unwrap();
        let whole = &stream.get_ref()[PREFIX_BYTES as usize..];
        let is_read =
            |header: &[u8]| parse(header).and_then(|it| schema(it.header_as_schema())).is_ok();
        assert!(is_read(whole));
        for at in 0..whole.len() {
            for bits in [0x01_u8, 0x04, 0x80, 0x7e] {
                let mut header = whole.to_vec();
                header[at] ^= bits;
                is_read(&header);
            }
        }
    }
}
