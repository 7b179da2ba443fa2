//! Where a file's bytes lie: on this machine, or in an object store.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use weirql_types::QueryContext;

/// The bytes of a file, which any number of threads may read at once.
pub trait Content: Send + Sync + Debug {
    /// Reads bytes from `offset` on, and returns their number, which is 0 only at the end.
    fn read_some(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Fills all of `buffer` from `offset` on.
    fn read_all(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_some(&mut buffer[filled..], offset + filled as u64)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                more => filled += more,
            }
        }
        Ok(())
    }

    /// The file, if it is on this machine.
    fn as_file(&self) -> Option<&File> {
        None
    }

    /// An object's [`ObjectInfo::version`].
    fn version(&self) -> Option<u64> {
        None
    }

    /// The kind of error with which its store has failed to give a part of an object, if it has.
    /// `NotFound` means that the object has been replaced or deleted.
    fn failure(&self) -> Option<ErrorKind> {
        None
    }

    /// Whether the ETag of an `earlier` object proves that this one starts with all of it.
    fn starts_with(&self, _earlier: &ObjectInfo) -> io::Result<bool> {
        Ok(false)
    }

    /// A hint that its start will soon be read.
    fn prefetch(&self) {}

    /// Gets these ranges all at once, if that is cheaper than reading them bit by bit. They lie
    /// within the file, and none is empty.
    fn fetch(&self, _ranges: &[Range<u64>]) -> io::Result<Option<Vec<Bytes>>> {
        Ok(None)
    }
}

impl Content for File {
    fn read_some(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.read_at(buffer, offset)
    }

    fn read_all(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn as_file(&self) -> Option<&File> {
        Some(self)
    }
}

/// A file of which some ranges are in memory.
#[derive(Debug)]
pub(crate) struct PrefetchedContent {
    /// Each with its offset, in order.
    pub(crate) segments: Vec<(u64, Bytes)>,
    pub(crate) rest: Arc<dyn Content>,
}

impl PrefetchedContent {
    /// What is in memory from `offset` on.
    fn buffered_at(&self, offset: u64) -> Option<&[u8]> {
        let before = self.segments.partition_point(|(start, _)| *start <= offset);
        let (start, bytes) = &self.segments[before.checked_sub(1)?];
        bytes.get((offset - start) as usize..).filter(|buffered| !buffered.is_empty())
    }
}

impl Content for PrefetchedContent {
    /// It stops at the end of a range, so that a buffer's look ahead costs no request.
    fn read_some(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match self.buffered_at(offset) {
            Some(mut buffered) => io::Read::read(&mut buffered, buffer),
            None => self.rest.read_some(buffer, offset),
        }
    }
}

/// An object as it was at one moment. It never grows, and is only ever replaced as a whole.
#[derive(Clone, Debug)]
pub struct ObjectInfo {
    /// Its whole address.
    pub path: PathBuf,
    /// Its size in bytes.
    pub len: u64,
    /// When it was written.
    pub modified_micros: i64,
    /// A hash of its ETag.
    pub version: u64,
}

/// A store of objects, as a source sees it.
pub trait Objects: Send + Sync + Debug {
    /// The same store, whose outages the query of `context` waits out.
    fn for_query(&self, context: &QueryContext) -> Arc<dyn Objects>;

    /// The object at `path`, if there is one.
    fn find(&self, path: &Path) -> io::Result<Option<ObjectInfo>>;

    /// Whether anything lies below `folder`.
    fn has_any(&self, folder: &Path) -> io::Result<bool>;

    /// All objects whose path from `folder` begins with `start`.
    fn list_all(&self, folder: &Path, start: &str) -> io::Result<Vec<ObjectInfo>>;

    /// The objects and the folders that lie directly in `folder`.
    fn list_children(&self, folder: &Path) -> io::Result<(Vec<ObjectInfo>, Vec<PathBuf>)>;

    /// All objects below `folder`, or none if the credentials may not list it.
    fn list_if_allowed(&self, folder: &Path) -> io::Result<Vec<ObjectInfo>>;

    /// Makes no request. Reading fails with `NotFound` once that version is no longer there.
    fn content(&self, object: &ObjectInfo) -> io::Result<Arc<dyn Content>>;
}
