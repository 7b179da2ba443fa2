//! Listing a source's files, and knowing when it is worth listing them again.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use weirql_formats::read::{ObjectInfo, OpenFile};
use weirql_types::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::files::FileSet;
use super::location::{Files, GlobStep};
use super::objects;

/// An unchanged directory is listed this seldom for each entry, which keeps an idle query's cost
/// under a hundredth of a core. Only a listing shows that a file has grown.
const PAUSE_MICROS_PER_ENTRY: u64 = 1000;
const MIN_PAUSE_MICROS: u64 = 50_000;
const MAX_PAUSE_MICROS: u64 = 10_000_000;

/// How many of the most recently changed directories are checked for new files on every poll.
const WATCHED_DIRECTORIES: usize = 8;

/// What stays the same when a file is renamed: its device, its inode and, since inode numbers are
/// reused, its time of birth in nanoseconds. An object has hashes of its address and its ETag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId(u64, u64, Option<u64>);

impl FileId {
    /// The part that a shared file system shows alike on every machine, as a rule.
    pub(super) fn inode(self) -> u64 {
        self.1
    }
}

/// A file as it was at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) id: FileId,
    pub(super) len: u64,
    pub(super) modified_micros: i64,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let micros = metadata.mtime().saturating_mul(1_000_000);
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            id: FileId(metadata.dev(), metadata.ino(), born.map(|it| it.as_nanos() as u64)),
            len: metadata.len(),
            modified_micros: micros.saturating_add(metadata.mtime_nsec() / 1000),
        }
    }

    pub(super) fn of_object(object: &ObjectInfo) -> Self {
        let address = xxh3_64(object.path.as_os_str().as_encoded_bytes());
        let ObjectInfo { len, modified_micros, version, .. } = *object;
        Self { id: FileId(address, version, None), len, modified_micros }
    }

    /// The object at `path` that this was taken of.
    pub(super) fn object(self, path: &Path) -> ObjectInfo {
        let Self { id: FileId(_, version, _), len, modified_micros } = self;
        ObjectInfo { path: path.to_owned(), len, modified_micros, version }
    }
}

/// A source's files at one moment.
#[derive(Debug, Default)]
pub(super) struct Listing {
    /// In order of modification time, then name.
    pub(super) files: Vec<(PathBuf, Stamp)>,
    directories: Vec<(PathBuf, Stamp)>,
    entries: u64,
    /// In a bucket, the least time until the next listing.
    pause_micros: Option<u64>,
}

impl Listing {
    pub(super) fn of(set: &FileSet) -> Result<Self> {
        let mut listing = Self::default();

        match &set.files {
            files if let Some(bucket) = &set.bucket => {
                let (files, pause_micros) = objects::list(&**bucket, files)?;
                (listing.files, listing.pause_micros) = (files, Some(pause_micros));
            }
            Files::One(path) => {
                let found = unless_gone(path, fs::metadata(path))?;
                listing.files.extend(found.map(|found| (path.clone(), Stamp::of(&found))));
            }
            Files::Under { root, steps } => listing.add(root, steps, &mut HashSet::new())?,
        }
        listing.files.sort_by(|(a, at_a), (b, at_b)| {
            at_a.modified_micros.cmp(&at_b.modified_micros).then_with(|| a.cmp(b))
        });
        // A glob with `**` can lead to a file in more than one way.
        listing.files.dedup_by(|(a, _), (b, _)| a == b);
        listing.directories.sort_by_key(|(_, stamp)| Reverse(stamp.modified_micros));
        listing.directories.truncate(WATCHED_DIRECTORIES);
        Ok(listing)
    }

    /// Whether to list again, `age_micros` after this listing was made, and `quiet_micros` after
    /// the last that had anything new.
    pub(super) fn is_stale(&self, age_micros: u64, quiet_micros: u64) -> bool {
        if let Some(pause_micros) = self.pause_micros {
            return age_micros >= pause_micros.max(objects::quiet_pause(quiet_micros));
        }
        let has_changed = |(path, stamp): &(PathBuf, Stamp)| {
            fs::metadata(path).ok().is_none_or(|now| Stamp::of(&now) != *stamp)
        };
        let least = if self.directories.is_empty() { 0 } else { MIN_PAUSE_MICROS };
        age_micros >= (self.entries * PAUSE_MICROS_PER_ENTRY).clamp(least, MAX_PAUSE_MICROS)
            || self.directories.iter().any(has_changed)
    }

    /// Adds the files that `steps` lead to from `path`. What vanishes meanwhile is left out.
    ///
    /// `visited` holds each directory with its number of steps left, since links can make loops.
    fn add(
        &mut self,
        path: &Path,
        steps: &[GlobStep],
        visited: &mut HashSet<(FileId, usize)>,
    ) -> Result<()> {
        let Some(found) = unless_gone(path, fs::metadata(path))? else { return Ok(()) };
        let stamp = Stamp::of(&found);
        let is_any_depth = steps.first().is_some_and(|step| step.spells("**"));
        if is_any_depth {
            self.add(path, &steps[1..], visited)?;
        }
        if found.is_file() && steps.is_empty() {
            self.files.push((path.to_owned(), stamp));
        } else if found.is_dir() && visited.insert((stamp.id, steps.len())) {
            self.directories.push((path.to_owned(), stamp));
            let rest = if is_any_depth { steps } else { steps.get(1..).unwrap_or_default() };
            for entry in unless_gone(path, fs::read_dir(path))?.into_iter().flatten() {
                let Some(name) = unless_gone(path, entry)?.map(|entry| entry.file_name()) else {
                    continue;
                };
                self.entries += 1;
                if is_wanted(&name.to_string_lossy(), steps.first()) {
                    self.add(&path.join(name), rest, visited)?;
                }
            }
        }
        Ok(())
    }
}

/// Whether a listing would hold the file at `path`, or may hold files that appear under it.
pub(super) fn covers(files: &Files, path: &Path) -> bool {
    let path = resolved(path);
    match files {
        Files::One(file) => resolved(file) == path,
        Files::Under { root, steps } => path
            .strip_prefix(resolved(root))
            .is_ok_and(|below| leads_to(steps, below, path.is_file())),
    }
}

/// Whether `steps` lead to the relative `path`, or through it unless it `is_file`.
pub(super) fn leads_to(steps: &[GlobStep], path: &Path, is_file: bool) -> bool {
    let is_any_depth = steps.first().is_some_and(|step| step.spells("**"));
    if is_any_depth && leads_to(&steps[1..], path, is_file) {
        return true;
    }
    let mut names = path.iter();
    let Some(name) = names.next() else { return steps.is_empty() || !is_file };
    let rest = if is_any_depth { steps } else { steps.get(1..).unwrap_or_default() };
    is_wanted(&name.to_string_lossy(), steps.first()) && leads_to(rest, names.as_path(), is_file)
}

/// The absolute path without `..`, and without links as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let mut full = PathBuf::new();
    for part in path::absolute(path).as_deref().unwrap_or(path).components() {
        if part == Component::ParentDir {
            full.pop();
        } else {
            full.push(part);
            full = fs::canonicalize(&full).unwrap_or(full);
        }
    }
    full
}

fn is_wanted(name: &str, step: Option<&GlobStep>) -> bool {
    match step {
        Some(step) if step.spells(name) => true,
        step => !is_skipped(name) && step.is_none_or(|step| step.matches(name)),
    }
}

/// Whether a name is that of a hidden or unfinished file.
fn is_skipped(name: &str) -> bool {
    name.starts_with(['.', '_'])
        || [".tmp", ".part", ".crdownload", "._COPYING_"].iter().any(|end| name.ends_with(end))
}

/// Opens all of a file, unless it is gone. Messages name it from `base_dir`.
pub(super) fn open(path: &Path, base_dir: &Path) -> Result<Option<(OpenFile, Stamp)>> {
    let Some(file) = unless_gone(path, File::open(path))? else { return Ok(None) };
    let stamp = Stamp::of(&file.metadata().map_err(|cause| open_error(path, cause))?);
    let name = display_name(path, base_dir).into();
    Ok(Some((OpenFile { name, file: Arc::new(file), len: stamp.len }, stamp)))
}

pub(super) fn display_name(path: &Path, base_dir: &Path) -> String {
    let name = path.strip_prefix(base_dir).unwrap_or(path).to_string_lossy();
    name.replace(char::is_control, "?")
}

fn unless_gone<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|cause| open_error(path, cause)),
    }
}

pub(super) fn open_error(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::io(format!("cannot open {}", display_name(path, Path::new(""))), cause)
}
