//! The names of a run's files, and finding those that a folder holds.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use weirql_checkpoint::Storage;
use weirql_types::{Error, Result};

/// The extension of rejects, which no sink's files have.
pub(super) const REJECTS: &str = "jsonl";

/// Names the files of one sink, or of one query's rejects. The two may share a folder.
pub(super) struct Names {
    /// The checkpoint's owner, or else what tells this run from all others.
    pub(super) owner: String,
    /// The run's [`Storage::turn`]. Above 0, an earlier or a later run may be writing too.
    pub(super) turn: u64,
    /// In a process that writes a share of the rows, what tells it from all others.
    pub(super) author: Option<String>,
    extension: String,
}

/// A name for a run or a checkpoint. The time makes them sort in order, and the random part keeps
/// them from colliding.
pub fn new_owner() -> String {
    let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let random = RandomState::new().hash_one(std::process::id()) as u32;
    format!("{started:013}{random:08x}")
}

impl Names {
    pub(super) fn new(extension: String) -> Self {
        Self { owner: new_owner(), turn: 0, author: None, extension }
    }

    pub(super) fn published(&self, folder: &str, batch: u64, count: usize) -> String {
        let Self { owner, extension, .. } = self;
        below(folder, &format!("part-{owner}-{batch:010}-{count:05}.{extension}"))
    }

    /// The one of the `shown` files that differs from a [`Self::published`] only in its batch.
    pub(super) fn among(
        &self,
        shown: &BTreeSet<String>,
        folder: &str,
        count: usize,
    ) -> Option<String> {
        let start = below(folder, &format!("part-{}-", self.owner));
        let end = format!("-{count:05}.{}", self.extension);
        let mut alike = shown.range(start.clone()..).take_while(|file| file.starts_with(&start));
        alike.find(|file| file.ends_with(&end)).cloned()
    }

    pub(super) fn hidden(&self, batch: u64, count: usize) -> String {
        let turn = if self.turn > 0 { format!("@{}", self.turn) } else { String::new() };
        let author = self.author.as_ref().map(|it| format!("-{it}")).unwrap_or_default();
        format!("{}{batch}-{count}{author}{turn}.tmp", self.hidden_start())
    }

    /// Whether it is a hidden file of this owner, and not of a run that has taken over from this.
    pub(super) fn is_own_hidden(&self, file: &str) -> bool {
        let turn = || file.strip_suffix(".tmp")?.rsplit_once('@')?.1.parse().ok();
        file.starts_with(&self.hidden_start()) && turn().is_none_or(|turn: u64| turn <= self.turn)
    }

    /// The owner and the batch of a published file, if it is of this kind: results or rejects.
    pub(super) fn origin<'a>(&self, file: &'a str) -> Option<(&'a str, u64)> {
        let (stem, extension) = file.rsplit('/').next()?.strip_prefix("part-")?.split_once('.')?;
        let (owner, numbers) = stem.split_once('-')?;
        let batch = numbers.split_once('-')?.0.parse().ok()?;
        ((extension == REJECTS) == self.is_for_rejects()).then_some((owner, batch))
    }

    fn hidden_start(&self) -> String {
        format!(".{}-{}-", self.owner, if self.is_for_rejects() { "rejects" } else { "rows" })
    }

    fn is_for_rejects(&self) -> bool {
        self.extension == REJECTS
    }
}

/// The files in `root` and in its folders of partitions, as sorted paths from `root`.
pub(super) fn files_under(storage: &dyn Storage, root: &Path) -> Result<Vec<String>> {
    let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        let path = within(root, &folder);
        let names = match storage.list(&path) {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            names => names.map_err(|cause| {
                Error::io(format_args!("cannot list {}", path.display()), cause)
            })?,
        };
        for name in names.iter().filter_map(|name| name.to_str()) {
            let found = if name.contains('=') { &mut folders } else { &mut files };
            found.push(below(&folder, name));
        }
    }
    files.sort();
    Ok(files)
}

/// The path of `name` below `root`, which is `root` itself for an empty one.
pub(super) fn within(root: &Path, name: impl AsRef<Path>) -> PathBuf {
    let mut path = root.components().as_path().to_owned();
    path.extend(name.as_ref());
    path
}

fn below(folder: &str, name: &str) -> String {
    Path::new(folder).join(name).to_string_lossy().into_owned()
}
