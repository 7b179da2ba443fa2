//! The temporary file that holds a query's spilled state.
//!
//! It has no name, so nothing is left of it however the process ends.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use arrow::array::{Int32Array, RecordBatch};

use crate::{Error, Result, decode_rows, encode_rows, lock};

/// A file of [`Blob`]s, which any thread may write and read.
#[derive(Debug)]
pub struct SpillFile {
    file: File,
    space: Mutex<Space>,
}

#[derive(Debug, Default)]
struct Space {
    end: u64,
    /// The size and offset of each extent that is free.
    free: BTreeSet<(u64, u64)>,
}

/// Bytes in the file. Dropping this frees their place.
#[derive(Debug)]
pub struct Blob {
    file: Arc<SpillFile>,
    /// The size and offset of their place.
    extent: (u64, u64),
    length: usize,
}

impl SpillFile {
    /// Makes one in the directory for temporary files.
    pub fn create() -> Result<Arc<Self>> {
        let file = tempfile::tempfile().map_err(|error| failure("spill state to", &error))?;
        Ok(Arc::new(Self { file, space: Mutex::default() }))
    }

    /// Stores bytes.
    pub fn write(self: &Arc<Self>, bytes: &[u8]) -> Result<Blob> {
        let extent = self.space().take(bytes.len() as u64);
        let blob = Blob { file: self.clone(), extent, length: bytes.len() };
        self.file.write_all_at(bytes, extent.1).map_err(|e| failure("spill state to", &e))?;
        Ok(blob)
    }

    /// Stores rows and their weights, for [`Blob::read_rows`].
    pub fn write_rows(
        self: &Arc<Self>,
        rows: &RecordBatch,
        weights: Option<&Int32Array>,
    ) -> Result<Blob> {
        let mut bytes = Vec::new();
        encode_rows(rows, weights, &mut bytes)?;
        self.write(&bytes)
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        lock(&self.space)
    }
}

/// A spill file that exists only while something is in it. Clones share it.
#[derive(Clone, Default)]
pub struct LazySpillFile(Arc<Mutex<Weak<SpillFile>>>);

impl LazySpillFile {
    /// The file, which is made if there is none.
    pub fn get(&self) -> Result<Arc<SpillFile>> {
        let mut known = lock(&self.0);
        let file = known.upgrade().map_or_else(SpillFile::create, Ok)?;
        *known = Arc::downgrade(&file);
        Ok(file)
    }
}

impl Space {
    /// Sizes come in four classes per doubling, so that one blob's place soon fits another.
    fn take(&mut self, length: u64) -> (u64, u64) {
        let size = length.next_multiple_of((length.next_power_of_two() / 8).max(512));
        if let Some(extent) = self.free.range((size, 0)..(size * 4, 0)).next().copied() {
            self.free.remove(&extent);
            return extent;
        }
        self.end += size;
        (size, self.end - size)
    }
}

impl Blob {
    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.length
    }

    /// Reads a range of the bytes.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        assert!(range.end <= self.length, "the range is within the blob");
        let mut bytes = vec![0; range.len()];
        let read = self.file.file.read_exact_at(&mut bytes, self.extent.1 + range.start as u64);
        read.map_err(|error| failure("read spilled state from", &error))?;
        Ok(bytes)
    }

    /// Reads what [`SpillFile::write_rows`] stored.
    pub fn read_rows(&self) -> Result<(RecordBatch, Option<Int32Array>)> {
        decode_rows(self.read(0..self.length)?)
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.file.space().free.insert(self.extent);
    }
}

/// How many of the first runs of an external sort are merged at once, given the memory that reading
/// each takes. Two always are, if there are two.
pub fn fan_in(run_bytes: impl ExactSizeIterator<Item = usize>, max_bytes: usize) -> usize {
    let (runs, mut total) = (run_bytes.len(), 0);
    let fits = |bytes: &usize| {
        total += bytes;
        total <= max_bytes
    };
    run_bytes.take_while(fits).count().max(2).min(runs)
}

fn failure(action: &str, error: &io::Error) -> Error {
    let help = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "free some space, set TMPDIR to a directory on a larger disk, or raise --memory-limit"
        }
        _ => "set TMPDIR to a directory that can be written, or raise --memory-limit",
    };
    let action = format!("cannot {action} {}", std::env::temp_dir().display());
    Error::from_io(action, error).with_help(help)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewriting_blobs_does_not_grow_the_file() {
        let (file, bytes) = (SpillFile::create().unwrap(), |n: usize| vec![n as u8; 8 * n]);
        let mut blobs: Vec<_> = (0..10).map(|i| file.write(&bytes(1000 + i)).unwrap()).collect();
        for n in 1010..1200 {
            assert_eq!(blobs[n % 10].read(0..8 * (n - 10)).unwrap(), bytes(n - 10));
            blobs[n % 10] = file.write(&bytes(n)).unwrap();
        }
        assert!(file.space().end < 30 * 10_000);
    }
}
