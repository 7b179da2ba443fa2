//! Which files have been read, how far, and which are due to be read on.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use weirql_formats::read::{COMPRESSIONS, FileReader, OpenFile, Position};
use weirql_types::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::listing::Stamp;

/// A last line without a line break is taken once its file has been still for this long.
const STILL_MICROS: i64 = 1_000_000;

/// A file that is cut short is given up on once it has been still for this long.
pub(super) const ABANDONED_MICROS: i64 = 10_000_000;

/// How much of each end of a file tells whether it has been overwritten.
const FINGERPRINT_BYTES: u64 = 4096;

/// A file that is due to be read.
#[derive(Debug)]
pub(super) struct Job {
    pub(super) path: PathBuf,
    pub(super) stamp: Stamp,
    /// Whether it has never been read, and so counts towards a batch even if it is empty.
    pub(super) is_new: bool,
    /// Whether its last line needs no line break.
    pub(super) ends_line: bool,
    pub(super) is_abandoned: bool,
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

/// Where to go on reading a file.
pub(super) struct Resumption {
    pub(super) position: Position,
    /// Whether that is its start, because what was read before is no longer there.
    pub(super) is_overwritten: bool,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    entries: HashMap<PathBuf, Entry>,
    /// The files with bytes that cannot be read yet.
    waiting: HashSet<PathBuf>,
    /// Those that were gone before they could be.
    pub(super) lost: Vec<PathBuf>,
}

#[derive(Debug)]
struct Entry {
    stamp: Stamp,
    /// When the file was first seen with that stamp.
    seen_micros: i64,
    wait: Wait,
    read: Option<Progress>,
}

#[derive(Debug)]
struct Progress {
    fingerprint: Fingerprint,
    position: Position,
    is_packed: bool,
}

/// The length of a file when it was read, and a hash of its first and last bytes then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint {
    len: u64,
    hash: u64,
}

impl Fingerprint {
    pub(super) fn of(file: &OpenFile, len: u64) -> Result<Self> {
        let part = len.min(FINGERPRINT_BYTES);
        let mut ends = file.reader(0).take(part).chain(file.reader(len - part).take(part));
        let mut bytes = Vec::with_capacity(2 * part as usize);
        ends.read_to_end(&mut bytes).map_err(|cause| file.error(cause))?;
        Ok(Self { len, hash: xxh3_64(&bytes) })
    }
}

impl Ledger {
    /// Takes in a listing and gives the files to read, in its order.
    ///
    /// If it `is_final`, no file is waited for. A last line needs its line break all the same,
    /// unless its file `may_end` without one.
    pub(super) fn due(
        &mut self,
        files: Vec<(PathBuf, Stamp)>,
        now: i64,
        is_final: bool,
        may_end: impl Fn(&Path) -> bool,
    ) -> Vec<Job> {
        self.follow_renames(&files);
        if !self.waiting.is_empty() {
            files.iter().for_each(|(path, _)| _ = self.waiting.remove(path));
            self.lost.extend(self.waiting.drain().filter(|path| self.entries.contains_key(path)));
        }
        let job = |(path, stamp): (PathBuf, Stamp)| {
            let unread = Entry { stamp, seen_micros: now, wait: Wait::Turn, read: None };
            let entry = self.entries.entry(path.clone()).or_insert(unread);
            if entry.stamp != stamp {
                (entry.stamp, entry.seen_micros, entry.wait) = (stamp, now, Wait::Turn);
            }
            // A file's own time may be ahead of our clock.
            let quiet = now.saturating_sub(stamp.modified_micros.min(entry.seen_micros));
            let is_still = is_final || quiet >= STILL_MICROS;
            let ends_line = is_still && may_end(&path);
            let is_abandoned = is_final || quiet >= ABANDONED_MICROS;
            // An empty file is most likely about to be written, and a packed one is
            // costly to resume.
            let is_packed = entry.read.as_ref().is_some_and(|read| read.is_packed);
            let is_due = match entry.wait {
                Wait::Turn => is_still || !(stamp.len == 0 || is_packed),
                Wait::Change => false,
                Wait::Stillness => ends_line,
                Wait::Completion => is_abandoned,
            };
            if !is_due && entry.wait != Wait::Change && stamp.len > 0 {
                self.waiting.insert(path.clone());
            }
            is_due.then_some(Job {
                path,
                stamp,
                is_new: entry.read.is_none(),
                ends_line,
                is_abandoned,
            })
        };
        files.into_iter().filter_map(job).collect()
    }

    pub(super) fn resume(&self, path: &Path, file: &OpenFile) -> Result<Resumption> {
        let read = self.entries.get(path).and_then(|entry| entry.read.as_ref());
        let kept = match read {
            Some(read) if Fingerprint::of(file, read.fingerprint.len)? == read.fingerprint => {
                Some(read)
            }
            _ => None,
        };
        Ok(Resumption {
            position: kept.map(|read| read.position.clone()).unwrap_or_default(),
            is_overwritten: read.is_some() && kept.is_none(),
        })
    }

    /// Notes that `reader` has gone as far as it can in the file that had this `fingerprint`.
    pub(super) fn record(
        &mut self,
        path: &Path,
        fingerprint: Fingerprint,
        reader: &FileReader,
        wait: Wait,
    ) {
        if let Some(entry) = self.entries.get_mut(path) {
            let (position, is_packed) = (reader.position(), reader.is_packed());
            entry.read = Some(Progress { fingerprint, position, is_packed });
            entry.wait = wait;
        }
        if wait != Wait::Change {
            self.waiting.insert(path.to_owned());
        }
    }

    /// A file that has been read, and whose path differs from this one by a compression's suffix.
    pub(super) fn twin_of(&self, path: &Path) -> Option<PathBuf> {
        let is_packed =
            path.extension().is_some_and(|it| COMPRESSIONS.iter().any(|end| it == *end));
        let packed = COMPRESSIONS.into_iter().map(|end| {
            let mut name = path.as_os_str().to_owned();
            name.extend([".", end].map(OsStr::new));
            PathBuf::from(name)
        });
        let mut twins = is_packed.then(|| path.with_extension("")).into_iter().chain(packed);
        twins.find(|twin| self.entries.get(twin).is_some_and(|entry| entry.read.is_some()))
    }

    pub(super) fn knows(&self, path: &Path) -> bool {
        self.entries.contains_key(path)
    }

    pub(super) fn is_unchanged(&self, path: &Path, stamp: Stamp) -> bool {
        self.entries.get(path).is_some_and(|entry| entry.stamp == stamp)
    }

    /// Makes what has been read of `path` count for its copy, as if it had been renamed to that.
    pub(super) fn hand_over(&mut self, path: &Path, copy: Stamp) {
        if let Some(entry) = self.entries.get_mut(path) {
            (entry.stamp, entry.wait) = (copy, Wait::Turn);
        }
    }

    /// Forgets a file if all of it is read, and says whether it is.
    pub(super) fn forget_if_read(&mut self, path: &Path) -> bool {
        let is_read = self.entries.get(path).is_none_or(|entry| entry.wait == Wait::Change);
        if is_read {
            self.entries.remove(path);
        }
        is_read
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Moves the entry of each file that now has another name and no longer its old one.
    fn follow_renames(&mut self, files: &[(PathBuf, Stamp)]) {
        let is_known = |(path, stamp): &&(PathBuf, Stamp)| {
            self.entries.get(path).is_some_and(|entry| entry.stamp.id == stamp.id)
        };
        let mut arrivals: HashMap<_, _> = files
            .iter()
            .filter(|file| !is_known(file))
            .map(|(path, stamp)| (stamp.id, path))
            .collect();
        if arrivals.is_empty() {
            return;
        }
        let in_place: HashSet<_> = files.iter().filter(is_known).map(|(path, _)| path).collect();
        let mut targets = Vec::new();
        let moved = self.entries.extract_if(|path, entry| {
            let has_moved = arrivals.contains_key(&entry.stamp.id) && !in_place.contains(path);
            if has_moved {
                targets.extend(arrivals.remove(&entry.stamp.id).cloned());
            }
            has_moved
        });
        let (sources, moved): (Vec<_>, Vec<_>) = moved.unzip();
        sources.iter().for_each(|path| _ = self.waiting.remove(path));
        self.entries.extend(targets.into_iter().zip(moved));
    }
}
