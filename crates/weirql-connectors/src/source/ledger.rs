//! Which files have been read, how far, and which are due to be read on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::mem;
use std::path::{Path, PathBuf};

use serde_json::Value;
use weirql_formats::read::{COMPRESSIONS, OpenFile, Position};
use weirql_types::Result;

use super::entry::{Entry, Progress, Wait};
use super::listing::Stamp;

/// A last line without a line break is taken once its file has been still for this long.
const STILL_MICROS: i64 = 1_000_000;

/// A file that is cut short is given up on once it has been still for this long.
pub(super) const ABANDONED_MICROS: i64 = 10_000_000;

/// A file is forgotten once it has been gone for this long.
const FORGOTTEN_MICROS: i64 = 7 * 24 * 3600 * 1_000_000;

/// A file that is due to be read.
#[derive(Debug)]
pub(super) struct Job {
    pub(super) path: PathBuf,
    pub(super) stamp: Stamp,
    /// About how many of its bytes have not been read.
    pub(super) unread: u64,
    /// Whether it has never been read, and so counts towards a batch even if it is empty.
    pub(super) is_new: bool,
    /// Whether its last line needs no line break.
    pub(super) ends_line: bool,
    pub(super) is_abandoned: bool,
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
    /// The entries that differ from those in the checkpoint, if there is one.
    changed: Option<BTreeSet<PathBuf>>,
}

impl Ledger {
    /// A ledger that goes on from what a checkpoint holds, and keeps track of its changes.
    pub(super) fn restored(entries: HashMap<PathBuf, Entry>) -> Self {
        let is_waiting = |entry: &Entry| entry.wait != Wait::Change && entry.gone_micros.is_none();
        let waiting = entries.iter().filter(|(_, entry)| is_waiting(entry));
        let waiting = waiting.map(|(path, _)| path.clone()).collect();
        Self { entries, waiting, lost: Vec::new(), changed: Some(BTreeSet::new()) }
    }

    /// The stored form of each entry that has changed since the last call, if it still has one.
    pub(super) fn take_changes(&mut self) -> impl Iterator<Item = (PathBuf, Option<Value>)> {
        let paths = self.changed.as_mut().map(mem::take).unwrap_or_default();
        paths.into_iter().map(|path| {
            let value = self.entries.get(&path).and_then(Entry::to_value);
            (path, value)
        })
    }

    fn note_change(&mut self, path: &Path) {
        if let Some(changed) = &mut self.changed {
            changed.insert(path.to_owned());
        }
    }

    /// Takes in a listing and gives the files to read, in its order.
    ///
    /// If it `is_final`, no file is waited for. A last line needs its line break all the same,
    /// unless its file `may_end` without one.
    pub(super) fn due(
        &mut self,
        files: &[(PathBuf, Stamp)],
        now: i64,
        is_final: bool,
        may_end: impl Fn(&Path) -> bool,
    ) -> Vec<Job> {
        self.follow_renames(files);
        if !self.waiting.is_empty() {
            files.iter().for_each(|(path, _)| _ = self.waiting.remove(path));
            self.lost.extend(self.waiting.drain().filter(|path| self.entries.contains_key(path)));
        }
        let job = |(path, stamp): (PathBuf, Stamp)| {
            let entry = self.entries.entry(path.clone()).or_insert(Entry::unread(stamp, now));
            entry.seen_micros = entry.seen_micros.min(now);
            if let (Some(_), Some(changed)) = (entry.gone_micros.take(), &mut self.changed) {
                changed.insert(path.clone());
            }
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
                unread: Progress::unread(entry.read.as_ref(), stamp.len),
                is_new: entry.read.is_none(),
                ends_line,
                is_abandoned,
            })
        };
        let jobs = files.iter().cloned().filter_map(job).collect();
        self.forget_gone(files, now);
        jobs
    }

    /// Notes which files are not among `files`, and forgets those that have long been so.
    fn forget_gone(&mut self, files: &[(PathBuf, Stamp)], now: i64) {
        if self.entries.len() == files.len() {
            return;
        }
        let listed: HashSet<_> = files.iter().map(|(path, _)| path).collect();
        self.entries.retain(|path, entry| {
            if listed.contains(path) {
                return true;
            }
            let is_news = entry.gone_micros.is_none();
            let gone_for = now.saturating_sub(*entry.gone_micros.get_or_insert(now));
            let is_half_read = entry.read.is_some() && entry.wait != Wait::Change;
            let is_kept = gone_for < FORGOTTEN_MICROS || is_half_read;
            if let Some(changed) = self.changed.as_mut().filter(|_| is_news || !is_kept) {
                changed.insert(path.clone());
            }
            is_kept
        });
    }

    pub(super) fn progress(&self, path: &Path) -> Option<&Progress> {
        self.entries.get(path)?.read.as_ref()
    }

    pub(super) fn resume(&self, path: &Path, file: &OpenFile) -> Result<Resumption> {
        let read = self.progress(path);
        let kept = match read {
            Some(read) if read.fingerprint.fits(file)? => Some(read),
            _ => None,
        };
        Ok(Resumption {
            position: kept.map(|read| read.position.clone()).unwrap_or_default(),
            is_overwritten: read.is_some() && kept.is_none(),
        })
    }

    /// Notes how far the file of `job` has been read, and what the rest of it waits for.
    pub(super) fn record(&mut self, job: &Job, progress: Progress, wait: Wait) {
        if let Some(entry) = self.entries.get_mut(&job.path) {
            (entry.stamp, entry.read, entry.wait) = (job.stamp, Some(progress), wait);
        }
        if matches!(wait, Wait::Turn | Wait::Change) {
            self.waiting.remove(&job.path);
        } else {
            self.waiting.insert(job.path.clone());
        }
        self.note_change(&job.path);
    }

    /// Takes on a file that no listing will show, so that a restart looks for it too.
    pub(super) fn adopt(&mut self, path: &Path, stamp: Stamp, now: i64) {
        let entry = Entry { read: Some(Progress::default()), ..Entry::unread(stamp, now) };
        self.entries.insert(path.to_owned(), entry);
        self.note_change(path);
    }

    /// The files that the last listing had, as they were then.
    pub(super) fn present(&self) -> impl Iterator<Item = (&PathBuf, Stamp)> {
        let present = self.entries.iter().filter(|(_, entry)| entry.gone_micros.is_none());
        present.map(|(path, entry)| (path, entry.stamp))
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
        self.note_change(path);
    }

    /// Forgets a file if all of it is read, and says whether it is.
    pub(super) fn forget_if_read(&mut self, path: &Path) -> bool {
        let is_read = self.entries.get(path).is_none_or(|entry| entry.wait == Wait::Change);
        if is_read {
            self.entries.remove(path);
            self.note_change(path);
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
        sources.iter().chain(&targets).for_each(|path| self.note_change(path));
        self.entries.extend(targets.into_iter().zip(moved));
    }
}
