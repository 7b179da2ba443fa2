//! Files that stay hidden until their micro-batch commits.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use weirql_checkpoint::{Disk, Storage, StoredFile, create_folders};
use weirql_types::{Error, Result};

use super::Resumption;
use super::names::{Names, files_under};
use super::receipt::{self, Receipt, failure};

/// Names and publishes the files of one run. Dropping it deletes those that are not committed.
pub(super) struct Staging {
    storage: Arc<dyn Storage>,
    names: Names,
    /// Whether a checkpoint commits between [`Self::commit`] and [`Self::publish`].
    is_resumed: bool,
    batch: u64,
    staged: Receipt,
    /// The newest staged file, until it is synced.
    open: Option<(PathBuf, StagedFile)>,
    /// How many files this micro-batch has in each folder.
    counts: HashMap<String, usize>,
    /// The files that a checkpoint may name, which only the next run can judge.
    committed: Receipt,
    /// If each micro-batch replaces the one before, the files of the one before.
    replaced: Option<BTreeSet<String>>,
}

/// A file that its writer owns, and that is synced once the writer is done with it.
#[derive(Clone)]
pub(super) struct StagedFile(Arc<Mutex<Box<dyn StoredFile>>>);

impl Staging {
    pub(super) fn new(root: &Path, extension: String, replace: bool) -> Result<Self> {
        if !root.is_dir() {
            create_folders(&Disk, root)
                .and_then(|()| Disk.list(root))
                .map_err(failure("create the folder", root))?;
        }
        let empty = Receipt { root: root.to_owned(), files: Vec::new() };
        Ok(Self {
            storage: Arc::new(Disk),
            names: Names::new(extension),
            is_resumed: false,
            batch: 0,
            staged: empty.clone(),
            open: None,
            counts: HashMap::new(),
            committed: empty,
            replaced: replace.then(BTreeSet::new),
        })
    }

    /// Brings the folder in line with the checkpoint, and says whether it has files of others.
    pub(super) fn resume(&mut self, from: &Resumption) -> Result<bool> {
        (self.storage, self.is_resumed) = (from.storage.clone(), true);
        self.names.owner.clone_from(&from.owner);
        let (storage, root) = (&*from.storage, self.staged.root.clone());
        create_folders(storage, &root).map_err(failure("create the folder", &root))?;
        let files = files_under(storage, &root)?;
        let origins = files.iter().filter_map(|file| Some((file, self.names.origin(file)?)));
        let (own, others): (Vec<_>, Vec<_>) = origins.partition(|(_, it)| it.0 == from.owner);
        let ahead = own.iter().find(|(_, (_, batch))| *batch >= from.next_batch);
        if let Some((file, (_, batch))) = ahead.filter(|_| self.replaced.is_none()) {
            return Err(lost_commit(&root.join(file), *batch, from.next_batch));
        }
        if let Some(replaced) = &mut self.replaced {
            replaced.extend(own.iter().map(|(file, _)| (*file).clone()));
        }

        if let Some(last) = from.receipt.as_ref().map(Receipt::read).transpose()?.flatten() {
            // The folder may have been moved with its files, or another may have taken its place.
            let has = |name| files.binary_search(name).is_ok();
            if last.files.is_empty() || last.files.iter().any(|it| has(&it.0) || has(&it.1)) {
                let last = Receipt { root: root.clone(), ..last };
                last.publish_rest(storage)?;
                self.replace_with(&last)?;
            } else {
                last.publish_rest(storage)?;
            }
        }
        for leftover in files.iter().filter(|file| self.names.is_own_hidden(file)) {
            receipt::remove(storage, &root, leftover)?;
        }
        Ok(!others.is_empty())
    }

    pub(super) fn begin(&mut self, batch: u64) {
        self.discard();
        self.batch = batch;
    }

    /// A new hidden file, which a commit moves into `folder`, a path below the root. The file
    /// before it must be whole.
    pub(super) fn create(&mut self, folder: &str) -> Result<StagedFile> {
        self.close()?;
        let count = self.counts.entry(folder.to_owned()).or_default();
        // A file that keeps its name is replaced in one step, so no reader sees both versions.
        let batch = if self.replaced.is_some() { 0 } else { self.batch };
        let target = self.names.published(folder, batch, *count);
        *count += 1;
        // It lies in the root, so that a failed micro-batch leaves no folders either.
        let hidden = self.names.hidden(self.batch, self.staged.files.len());
        let path = self.staged.root.join(&hidden);
        self.staged.files.push((hidden, target));
        let file = self.storage.create(&path).map_err(failure("create", &path))?;
        let file = StagedFile(Arc::new(Mutex::new(file)));
        self.open = Some((path, file.clone()));
        Ok(file)
    }

    /// Shows the micro-batch's files, which must be whole. Once resumed, it makes them durable.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.close()?;
        let (storage, staged) = (&*self.storage, &self.staged);
        // A partition value may be too long for a name, which has to show before any file does.
        staged.create_folders(storage)?;
        if self.is_resumed {
            staged.sync_hidden(storage)?;
            self.committed.files = mem::take(&mut self.staged.files);
            return Ok(());
        }
        for (done, file) in staged.files.iter().enumerate() {
            staged.rename(storage, file).inspect_err(|_| {
                if self.replaced.is_none() {
                    self.remove_quietly(staged.targets().take(done));
                }
            })?;
        }
        let shown = Receipt { root: staged.root.clone(), files: mem::take(&mut self.staged.files) };
        self.replace_with(&shown)
    }

    pub(super) fn receipt(&self) -> Value {
        self.committed.to_value()
    }

    /// Shows the files that the checkpoint has committed.
    pub(super) fn publish(&mut self) -> Result<()> {
        if !self.is_resumed {
            return Ok(());
        }
        self.committed.publish(&*self.storage)?;
        self.replace_with(&self.committed.clone())
    }

    /// Deletes the files that those `shown` have outdated, if each micro-batch replaces the last.
    fn replace_with(&mut self, shown: &Receipt) -> Result<()> {
        let Some(replaced) = &mut self.replaced else { return Ok(()) };
        let old = mem::replace(replaced, shown.targets().cloned().collect());
        let mut folders = BTreeSet::new();
        for file in old.difference(replaced) {
            folders.insert(receipt::remove(&*self.storage, &shown.root, file)?);
        }
        for folder in folders.iter().filter(|_| self.is_resumed) {
            if receipt::exists(&*self.storage, folder)? {
                receipt::sync(&*self.storage, folder)?;
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some((path, file)) = self.open.take().filter(|_| self.is_resumed) else {
            return Ok(());
        };
        file.lock().sync().map_err(failure("sync", &path))
    }

    fn discard(&mut self) {
        self.open = None;
        self.remove_quietly(self.staged.files.iter().map(|(hidden, _)| hidden));
        self.staged.files.clear();
        self.counts.clear();
    }

    /// Cleans up after a failure, whose error matters more than any that comes up here.
    fn remove_quietly<'a>(&self, files: impl Iterator<Item = &'a String>) {
        files.for_each(|file| drop(self.storage.remove(&self.staged.root.join(file))));
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.discard();
    }
}

impl StagedFile {
    fn lock(&self) -> MutexGuard<'_, Box<dyn StoredFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lock().flush()
    }
}

/// A file is shown only after its batch is committed, so the checkpoint has lost that commit.
fn lost_commit(file: &Path, batch: u64, next_batch: u64) -> Error {
    Error::data(format!(
        "the checkpoint lacks the commit of batch {batch}, though {} shows that there was one",
        file.display()
    ))
    .with_help(format!(
        "restore the checkpoint's newest files; or delete the files of that name whose batch \
         number is {next_batch:010} or more, and their rows are written again"
    ))
}
