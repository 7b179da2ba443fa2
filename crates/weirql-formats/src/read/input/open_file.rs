//! An open file, and the errors of reading it.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use weirql_types::{Error, Result};

use super::content::{Content, PrefetchedContent};

/// The first `len` bytes of an open file. What is written after them is left for another time.
#[derive(Clone, Debug)]
pub struct OpenFile {
    /// What messages call it.
    pub name: Arc<str>,
    /// Its bytes. A local file stays readable if it is renamed or deleted.
    pub file: Arc<dyn Content>,
    /// How much of it to read.
    pub len: u64,
}

impl OpenFile {
    /// A reader of the bytes from `start` on, which leaves the file's cursor alone.
    pub fn reader(&self, start: u64) -> FileRange {
        FileRange { file: self.file.clone(), at: start, end: self.len }
    }

    /// The same file, with these ranges in memory if reading them bit by bit would be expensive.
    pub fn with_fetched(&self, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        ranges.retain(|range| !range.is_empty() && range.end <= self.len);
        ranges.sort_by_key(|range| range.start);
        let Some(bytes) = self.file.fetch(&ranges).map_err(|cause| self.error(cause))? else {
            return Ok(self.clone());
        };
        let segments = ranges.iter().map(|range| range.start).zip(bytes).collect();
        Ok(Self {
            file: Arc::new(PrefetchedContent { segments, rest: self.file.clone() }),
            ..self.clone()
        })
    }

    /// The error for a failure to read the file.
    pub fn error(&self, cause: io::Error) -> Error {
        read_error(&self.name, cause)
    }
}

/// The error for a failure to read the [`Unpacked`](crate::read::Unpacked) text of `input`.
pub fn read_error(input: &str, cause: io::Error) -> Error {
    if cause.kind() == io::ErrorKind::UnexpectedEof {
        cut_short(input, "its compressed data stops before its end")
    } else {
        Error::from_io(format!("cannot read {input}"), cause)
    }
}

pub(crate) fn cut_short(input: &str, sign: &str) -> Error {
    Error::data(format!("{input} is cut short: {sign}"))
        .with_help("copy or write it again in full, or move it out of the source")
}

/// The error for a file of which some `part` needs this many `bytes` at once.
pub(crate) fn too_large(input: &str, part: &str, bytes: u64, remedy: &str) -> Error {
    let megabytes = bytes.div_ceil(1 << 20);
    Error::data(format!(
        "the Scan of {input} needs at least {megabytes} MiB at once for {part}, which is more than \
         the memory limit allows"
    ))
    .with_help(format!("raise --memory-limit, or {remedy}"))
}

/// A range of a file.
pub struct FileRange {
    file: Arc<dyn Content>,
    pub(in crate::read) at: u64,
    end: u64,
}

impl Read for FileRange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.end.saturating_sub(self.at).min(buffer.len() as u64);
        let read = self.file.read_some(&mut buffer[..len as usize], self.at)?;
        self.at += read as u64;
        Ok(read)
    }
}
