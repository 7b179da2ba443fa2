//! Files that stay hidden until their micro-batch commits.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use weirql_types::{Error, Result};

/// Names and publishes the files of one run. Dropping it deletes those that are still hidden.
pub(super) struct Staging {
    root: PathBuf,
    extension: String,
    /// The start time, so that runs sort in order, and a random part, so that they never collide.
    run: String,
    batch: u64,
    files: Vec<Staged>,
    /// How many files this micro-batch has in each folder.
    counts: HashMap<String, usize>,
    /// If each micro-batch replaces the one before, the files of the one before.
    replaced: Option<HashSet<PathBuf>>,
}

struct Staged {
    hidden: PathBuf,
    target: PathBuf,
}

impl Staging {
    pub(super) fn new(root: &Path, extension: String, replace: bool) -> Result<Self> {
        create_folder(root)?;
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let random = RandomState::new().hash_one(std::process::id()) as u32;
        Ok(Self {
            root: root.to_owned(),
            extension,
            run: format!("{started:013}{random:08x}"),
            batch: 0,
            files: Vec::new(),
            counts: HashMap::new(),
            replaced: replace.then(HashSet::new),
        })
    }

    pub(super) fn begin(&mut self, batch: u64) {
        self.discard();
        // A file that keeps its name is replaced in one step, so no reader sees both versions.
        self.batch = if self.replaced.is_some() { 0 } else { batch };
    }

    /// A new hidden file, which a commit moves into `folder`, a path below the root.
    pub(super) fn create(&mut self, folder: &str) -> Result<File> {
        let Self { root, run, batch, extension, .. } = self;
        let count = self.counts.entry(folder.to_owned()).or_default();
        let target =
            root.join(folder).join(format!("part-{run}-{batch:010}-{count:05}.{extension}"));
        *count += 1;
        // It lies in the root, so that a failed micro-batch leaves no folders either.
        let hidden = root.join(format!(".{run}-{}.tmp", self.files.len()));
        let file = File::create_new(&hidden).map_err(|cause| {
            Error::io(format_args!("cannot create {}", hidden.display()), cause)
        })?;
        self.files.push(Staged { hidden, target });
        Ok(file)
    }

    /// Shows the micro-batch's files, which must be whole and closed.
    pub(super) fn commit(&mut self) -> Result<()> {
        // A partition value may be too long for a name, which has to show before any file does.
        for folder in self.counts.keys() {
            create_folder(&self.root.join(folder))?;
        }
        for (done, Staged { hidden, target }) in self.files.iter().enumerate() {
            if let Err(cause) = fs::rename(hidden, target) {
                if self.replaced.is_none() {
                    remove_quietly(self.files[..done].iter().map(|file| &file.target));
                }
                return Err(Error::io(format_args!("cannot create {}", target.display()), cause));
            }
        }
        let published = self.files.drain(..).map(|file| file.target).collect();
        if let Some(replaced) = &mut self.replaced {
            let old = std::mem::replace(replaced, published);
            old.difference(replaced).try_for_each(|file| remove_outdated(file, &self.root))?;
        }
        Ok(())
    }

    fn discard(&mut self) {
        remove_quietly(self.files.iter().map(|file| &file.hidden));
        self.files.clear();
        self.counts.clear();
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.discard();
    }
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| {
        Error::io(format_args!("cannot create the folder {}", path.display()), cause)
    })
}

/// Cleans up after a failure, whose error matters more than any that comes up here.
fn remove_quietly<'a>(files: impl Iterator<Item = &'a PathBuf>) {
    files.for_each(|file| drop(fs::remove_file(file)));
}

/// Deletes a file, and the folders below `root` that this leaves empty.
fn remove_outdated(file: &Path, root: &Path) -> Result<()> {
    if let Err(cause) = fs::remove_file(file)
        && cause.kind() != ErrorKind::NotFound
    {
        return Err(Error::io(format_args!("cannot delete {}", file.display()), cause));
    }
    for folder in file.ancestors().skip(1).take_while(|folder| *folder != root) {
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}
