//! Listing a source's files.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use weirql_types::Result;

use super::location::{Files, GlobStep, is_wanted, open_error, unless_gone};
use super::{FileId, FileSet, ListingHints, Stamp, objects, rotation, spark_log};
use crate::store::SPARK_LOG;

/// A source's files at one moment. A file with several names is in it once, or once for each
/// partition, since those make other rows of it.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// In order of modification time, then name.
    pub(crate) files: Vec<(PathBuf, Stamp)>,
    /// With `follow`, the rotations of those files that the source's path leaves out.
    pub(crate) rotated: Vec<(PathBuf, Stamp)>,
    /// Where each of the `files` that is a symbolic link leads.
    pub(crate) targets: HashMap<PathBuf, PathBuf>,
    pub(crate) hints: ListingHints,
}

/// One pass through a tree of folders.
struct Walk<'a> {
    set: &'a FileSet,
    listing: Listing,
    /// Each directory with its number of steps left, since links can make loops.
    visited: HashSet<(FileId, usize)>,
    /// In a folder that Spark has written, the names of the files that count.
    committed: Option<HashSet<OsString>>,
}

impl Listing {
    pub(crate) fn of(set: &FileSet) -> Result<Self> {
        let mut walk =
            Walk { set, listing: Self::default(), visited: HashSet::new(), committed: None };
        match &set.files {
            files if let Some(bucket) = &set.bucket => {
                (walk.listing.files, walk.listing.hints) =
                    objects::list(&**bucket, files, set.folder_filter.as_ref())?;
            }
            Files::One(path) => {
                walk.add(path, &[])?;
                if set.follows {
                    walk.add_rotations(std::slice::from_ref(path))?;
                    walk.listing.hints.stamps.extend(walk.listing.files.clone());
                }
            }
            Files::Under { root, steps } => {
                // One partition of Spark's output has its log further up.
                if let Some(sink) = spark_log::above_partitions(root) {
                    walk.committed = walk.read_spark_log(sink)?;
                }
                walk.add(root, steps)?;
            }
        }
        if set.follows {
            walk.add_rotations(&Vec::from_iter(walk.listing.targets.values().cloned()))?;
        }
        Ok(walk.listing.in_order(set))
    }

    fn in_order(mut self, set: &FileSet) -> Self {
        let mut seen: HashMap<FileId, Vec<PathBuf>> = HashMap::with_capacity(self.files.len());
        let is_other_partition = |a: &Path, b: &Path| {
            let (a, b) = (set.folders(a), set.folders(b));
            a != b && !a.is_empty() && !b.is_empty()
        };
        for files in [&mut self.files, &mut self.rotated] {
            // A file's own name comes before a link to it.
            let key = |(path, stamp): &(PathBuf, Stamp)| {
                (stamp.modified_micros, self.targets.contains_key(path))
            };
            files.sort_by(|a, b| key(a).cmp(&key(b)).then_with(|| a.0.cmp(&b.0)));
            files.retain(|(path, stamp)| {
                let names = seen.entry(stamp.id).or_default();
                let is_new = names.iter().all(|name| is_other_partition(name, path));
                names.extend(is_new.then(|| path.clone()));
                is_new
            });
        }
        self.hints.stamps.sort_by_key(|(_, stamp)| Reverse(stamp.modified_micros));
        self
    }
}

impl Walk<'_> {
    /// Adds the files that `steps` lead to from `path`. What vanishes meanwhile is left out.
    fn add(&mut self, path: &Path, steps: &[GlobStep]) -> Result<()> {
        let Some(own) = unless_gone(path, fs::symlink_metadata(path))? else { return Ok(()) };
        let is_link = own.is_symlink();
        let found = if is_link { unless_gone(path, fs::metadata(path))? } else { Some(own) };
        let Some(found) = found else { return Ok(()) };
        let stamp = Stamp::of(&found);
        let is_any_depth = steps.first().is_some_and(|step| step.spells("**"));
        if is_any_depth {
            self.add(path, &steps[1..])?;
        }
        let is_committed =
            |names: &HashSet<_>| names.contains(path.file_name().unwrap_or_default());
        if found.is_file() && steps.is_empty() && self.committed.as_ref().is_none_or(is_committed) {
            self.listing.files.push((path.to_owned(), stamp));
            if let Some(target) = is_link.then(|| self.target_of(path)).flatten() {
                let folder = target.parent().map(|folder| Path::new(".").join(folder));
                let stamped = folder.and_then(|it| Some((Stamp::of(&fs::metadata(&it).ok()?), it)));
                self.listing.hints.linked_folders.extend(stamped.map(|(stamp, it)| (it, stamp)));
                self.listing.targets.insert(path.to_owned(), target);
            }
        } else if found.is_dir() && self.is_pruned(path) {
            self.listing.hints.has_pruned = true;
        } else if found.is_dir() && self.visited.insert((stamp.id, steps.len())) {
            self.listing.hints.stamps.push((path.to_owned(), stamp));
            let rest = if is_any_depth { steps } else { steps.get(1..).unwrap_or_default() };
            self.add_entries(path, steps.first(), rest)?;
        }
        Ok(())
    }

    fn is_pruned(&self, folder: &Path) -> bool {
        self.set.folder_filter.as_ref().is_some_and(|it| it.prunes(self.set.root(), folder))
    }

    fn add_entries(
        &mut self,
        folder: &Path,
        step: Option<&GlobStep>,
        rest: &[GlobStep],
    ) -> Result<()> {
        let names = names_in(folder)?;
        self.listing.hints.entries += names.len() as u64;
        let has_log = names.iter().any(|name| name == SPARK_LOG);
        let log = if has_log { self.read_spark_log(folder)? } else { None };
        let outer = log.map(|log| self.committed.replace(log));
        let is_wanted = |path: &Path| {
            is_wanted(&path.file_name().unwrap_or_default().to_string_lossy(), step, || {
                path.is_dir()
            })
        };
        let may_hold_logs = self.set.follows && rest.is_empty() && step.is_some();
        for path in names.into_iter().map(|name| folder.join(name)) {
            if is_wanted(&path) {
                self.add(&path, rest)?;
            } else if may_hold_logs && rotation::bases(&path, true).iter().any(|it| is_wanted(it)) {
                self.add_rotation(path);
            }
        }
        if let Some(outer) = outer {
            self.committed = outer;
        }
        Ok(())
    }

    /// Adds the rotations that lie beside the `logs`.
    fn add_rotations(&mut self, logs: &[PathBuf]) -> Result<()> {
        let by_folder: HashMap<_, _> = logs.iter().map(|log| (log.parent(), log)).collect();
        let logs: HashSet<_> = logs.iter().collect();
        for (folder, log) in by_folder {
            let folder = Path::new(".").join(folder.unwrap_or(log));
            let found = unless_gone(&folder, fs::metadata(&folder))?;
            self.listing.hints.stamps.extend(found.map(|it| (folder, Stamp::of(&it))));
            for path in rotation::siblings(log) {
                self.listing.hints.entries += 1;
                if rotation::bases(&path, true).iter().any(|base| logs.contains(base)) {
                    self.add_rotation(path);
                }
            }
        }
        Ok(())
    }

    fn add_rotation(&mut self, path: PathBuf) {
        let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file);
        self.listing.rotated.extend(found.map(|found| (path, Stamp::of(&found))));
    }

    /// Where a link leads, spelt from the source's root if it stays below that.
    fn target_of(&self, link: &Path) -> Option<PathBuf> {
        let (root, target) = (self.set.root(), fs::canonicalize(link).ok()?);
        let real_root = fs::canonicalize(Path::new(".").join(root)).ok()?;
        Some(target.strip_prefix(real_root).map(|below| root.join(below)).unwrap_or(target))
    }

    /// The files that Spark has committed to `folder`, if it keeps a log there.
    fn read_spark_log(&mut self, folder: &Path) -> Result<Option<HashSet<OsString>>> {
        let log = folder.join(SPARK_LOG);
        let Some(found) = fs::metadata(&log).ok().filter(fs::Metadata::is_dir) else {
            return Ok(None);
        };
        let files = names_in(&log)?.into_iter().map(|name| log.join(name));
        let open = |path: &Path| File::open(path).map_err(|cause| open_error(path, cause));
        let committed = spark_log::committed(files, open)?;
        self.listing.hints.stamps.push((log, Stamp::of(&found)));
        Ok(Some(committed))
    }
}

fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    let entries = unless_gone(folder, fs::read_dir(folder))?.into_iter().flatten();
    let names = entries.map(|entry| unless_gone(folder, entry.map(|entry| entry.file_name())));
    names.filter_map(Result::transpose).collect()
}
