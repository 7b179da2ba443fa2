//! The names of a run's files, and finding those that a folder holds.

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
        Self { owner: new_owner(), extension }
    }

    pub(super) fn published(&self, folder: &str, batch: u64, count: usize) -> String {
        let Self { owner, extension } = self;
        below(folder, &format!("part-{owner}-{batch:010}-{count:05}.{extension}"))
    }

    pub(super) fn hidden(&self, batch: u64, count: usize) -> String {
        format!("{}{batch}-{count}.tmp", self.hidden_start())
    }

    pub(super) fn is_own_hidden(&self, file: &str) -> bool {
        file.starts_with(&self.hidden_start())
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
    root.components().chain(name.as_ref().components()).collect()
}

fn below(folder: &str, name: &str) -> String {
    Path::new(folder).join(name).to_string_lossy().into_owned()
}
