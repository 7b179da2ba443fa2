//! What a format supplies, so that its files can be read.

use std::io;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use weirql_types::Result;

use crate::read::OpenFile;

/// The most bytes in a block that is decoded whole, compressed or not. A damaged length must not exhaust the memory.
pub(crate) const MAX_BLOCK_BYTES: u64 = 2 << 30;

/// The part of a format's declaration that is about reading files.
pub(crate) struct BlockFormat {
    /// Each way in which a file can begin.
    pub(crate) magic: &'static [&'static [u8]],
    /// Finds the columns and the blocks of a file that begins so.
    pub(crate) open: fn(&OpenFile) -> Result<BlockFile, FileFault>,
}

/// A file's columns and blocks.
pub(crate) struct BlockFile {
    pub(crate) schema: SchemaRef,
    pub(crate) blocks: Vec<Block>,
    pub(crate) decoder: Box<dyn BlockDecoder>,
}

/// Some rows, which can be decoded without those around them.
pub(crate) struct Block {
    /// Where it lies, which is within the file.
    pub(crate) bytes: Range<u64>,
    pub(crate) rows: u64,
}

/// Decodes the blocks of one file, on any thread.
pub(crate) trait BlockDecoder: Send + Sync {
    /// The `columns` of the block at `index`, which has these `bytes` and `rows`. It may take
    /// `max_bytes` more.
    fn decode(
        &self,
        index: usize,
        bytes: Vec<u8>,
        rows: u64,
        columns: &[usize],
        max_bytes: u64,
    ) -> Result<RecordBatch, FileFault>;

    /// The `columns` of one batch of the rows of the block at `index`, from its row `start` on, if
    /// they can be read from `file` without the rest of the block.
    fn decode_part(
        &self,
        _file: &OpenFile,
        _index: usize,
        _block: &Block,
        _start: u64,
        _columns: &[usize],
    ) -> Result<Option<RecordBatch>, FileFault> {
        Ok(None)
    }
}

/// Why a file cannot be read.
pub(crate) enum FileFault {
    /// It lacks its end, and may still be being written. This is the sign of it.
    CutShort(&'static str),
    /// It is not what its format prescribes, or uses what cannot be decoded.
    Invalid(String),
    /// A block needs at least this many bytes, which the memory limit does not allow.
    TooLarge(u64),
    /// A block that is decoded whole has over [`MAX_BLOCK_BYTES`].
    Huge,
    Io(io::Error),
}

impl From<io::Error> for FileFault {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl From<ArrowError> for FileFault {
    fn from(cause: ArrowError) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<String> for FileFault {
    fn from(cause: String) -> Self {
        Self::Invalid(cause)
    }
}

impl From<&str> for FileFault {
    fn from(cause: &str) -> Self {
        Self::Invalid(cause.to_owned())
    }
}

/// The `len` bytes from `start` on. A file that ends before them is cut short, with this `sign`.
pub(crate) fn bytes_at(
    file: &OpenFile,
    start: u64,
    len: u64,
    sign: &'static str,
) -> Result<Vec<u8>, FileFault> {
    if len > file.len.saturating_sub(start) {
        return Err(FileFault::CutShort(sign));
    }
    let mut bytes = vec![0; len as usize];
    file.file.read_all(&mut bytes, start)?;
    Ok(bytes)
}
