//! The files of a micro-batch as a checkpoint logs them, and finding them again to redo it.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::entry::Progress;
use super::files::FileSet;
use super::ledger::{Job, Ledger};
use super::listing::{FileId, Stamp};

/// A file's key, identity and length, whether that ends a line, and whether it must be whole.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Range(String, FileId, u64, bool, bool);

impl Range {
    pub(super) fn of(job: &Job, set: &FileSet) -> Self {
        Self(set.key(&job.path), job.stamp.id, job.stamp.len, job.ends_line, job.is_abandoned)
    }
}

/// An unfinished batch, among the files as they are now.
#[derive(Default)]
pub(super) struct Redo {
    pub(super) jobs: Vec<Job>,
    /// The files that these jobs read all of.
    pub(super) covered: HashSet<PathBuf>,
    pub(super) missing: Vec<PathBuf>,
}

impl Redo {
    /// Finds each file by its identity, or else by its path, as in a folder that was copied.
    pub(super) fn find(
        ranges: &[Range],
        files: &[(PathBuf, Stamp)],
        set: &FileSet,
        ledger: &Ledger,
    ) -> Self {
        let by_id: HashMap<_, _> = files.iter().map(|file| (file.1.id, file)).collect();
        let by_path: HashMap<_, _> = files.iter().map(|file| (&file.0, file)).collect();
        let (mut redo, mut taken) = (Self::default(), HashSet::new());
        for Range(key, id, logged, ends_line, is_abandoned) in ranges {
            let path = set.path(key);
            let at_path = by_path.get(&path);
            let found = at_path.filter(|file| file.1.id == *id).or(by_id.get(id)).or(at_path);
            let Some((path, stamp)) = found else {
                redo.missing.push(path);
                continue;
            };
            if !taken.insert(path) {
                continue;
            }
            let read = ledger.progress(path);
            let len = read.map_or(0, |read| read.fingerprint.len).max(*logged).min(stamp.len);
            // In a file that has changed, the logged length may lie within a line.
            let is_same = stamp.len == *logged;
            if is_same {
                redo.covered.insert(path.clone());
            }
            redo.jobs.push(Job {
                path: path.clone(),
                stamp: Stamp { len, ..*stamp },
                unread: Progress::unread(read, len),
                is_new: read.is_none(),
                ends_line: is_same && *ends_line,
                is_abandoned: is_same && *is_abandoned,
            });
        }
        redo
    }
}
