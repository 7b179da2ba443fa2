//! What is known of one file, and the form in which a checkpoint keeps that.

use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weirql_formats::read::{OpenFile, Position};
use weirql_types::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::listing::{FileId, Stamp};

/// How much of each end of a file tells whether it has been overwritten.
const FINGERPRINT_BYTES: u64 = 4096;

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) stamp: Stamp,
    /// When the file was first seen with that stamp.
    pub(super) seen_micros: i64,
    pub(super) wait: Wait,
    pub(super) read: Option<Progress>,
    /// Since when no listing has had it.
    pub(super) gone_micros: Option<i64>,
}

/// What a file is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// Nothing: it has bytes that have not been looked at.
    Turn,
    /// To change: all of it is read.
    Change,
    /// To be still, so that its last line can be taken.
    Stillness,
    /// To be completed.
    Completion,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "StoredProgress", into = "StoredProgress")]
pub(super) struct Progress {
    pub(super) fingerprint: Fingerprint,
    pub(super) position: Position,
    pub(super) is_packed: bool,
    /// Whether all that the fingerprint covers is read.
    pub(super) is_whole: bool,
}

impl Progress {
    /// About how much is left of a file of `len` bytes, of which this much has been `read`.
    pub(super) fn unread(read: Option<&Self>, len: u64) -> u64 {
        match read {
            Some(read) if read.is_whole && read.fingerprint.len < len => len - read.fingerprint.len,
            Some(read) if !read.is_whole && !read.is_packed => {
                len.saturating_sub(read.position.offset())
            }
            _ => len,
        }
    }
}

/// The length of a file when it was read, and a hash of its first and last bytes then. For an
/// object, the hash is that of its ETag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub(super) len: u64,
    hash: u64,
}

impl Fingerprint {
    pub(super) fn of(file: &OpenFile, len: u64) -> Result<Self> {
        if let Some(hash) = file.file.version() {
            return Ok(Self { len, hash });
        }
        let part = len.min(FINGERPRINT_BYTES);
        let mut ends = file.reader(0).take(part).chain(file.reader(len - part).take(part));
        let mut bytes = Vec::with_capacity(2 * part as usize);
        ends.read_to_end(&mut bytes).map_err(|cause| file.error(cause))?;
        Ok(Self { len, hash: xxh3_64(&bytes) })
    }

    /// Whether `file` starts with the bytes that this was taken of.
    pub(super) fn fits(self, file: &OpenFile) -> Result<bool> {
        Ok(Self::of(file, self.len)? == self)
    }
}

impl Default for Fingerprint {
    fn default() -> Self {
        Self { len: 0, hash: xxh3_64(&[]) }
    }
}

/// The file's identity, length and time of change, since when it is gone, and its progress.
#[derive(Serialize, Deserialize)]
struct StoredEntry(FileId, u64, i64, Option<i64>, Progress);

/// The fingerprint's length and hash, whether the file is packed and whole, and the position.
type StoredProgress = (u64, u64, bool, bool, Position);

impl Entry {
    pub(super) fn unread(stamp: Stamp, now: i64) -> Self {
        Self { stamp, seen_micros: now, wait: Wait::Turn, read: None, gone_micros: None }
    }

    /// Nothing is kept of a file that has not been opened.
    ///
    /// The JSON is held as text, since a tree of values takes ten times the memory for each file.
    pub(super) fn to_value(&self) -> Option<Value> {
        let Stamp { id, len, modified_micros } = self.stamp;
        // A file that has changed since it was read must be looked at again after a restart too.
        let read = self.read.clone()?;
        let read = Progress { is_whole: self.wait == Wait::Change, ..read };
        let stored = StoredEntry(id, len, modified_micros, self.gone_micros, read);
        Some(json!(stored).to_string().into())
    }

    pub(super) fn from_value(value: &Value) -> Result<Self> {
        let StoredEntry(id, len, modified_micros, gone_micros, read) =
            serde_json::from_str(super::recall(value)?).map_err(super::unreadable)?;
        Ok(Self {
            stamp: Stamp { id, len, modified_micros },
            seen_micros: i64::MAX,
            wait: if read.is_whole { Wait::Change } else { Wait::Turn },
            read: Some(read),
            gone_micros,
        })
    }
}

impl From<Progress> for StoredProgress {
    fn from(Progress { fingerprint, position, is_packed, is_whole }: Progress) -> Self {
        (fingerprint.len, fingerprint.hash, is_packed, is_whole, position)
    }
}

impl From<StoredProgress> for Progress {
    fn from((len, hash, is_packed, is_whole, position): StoredProgress) -> Self {
        Self { fingerprint: Fingerprint { len, hash }, position, is_packed, is_whole }
    }
}
