//! Files that stay hidden until their micro-batch commits.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Deserialize;
use serde_json::{Value, json};
use weirql_checkpoint::{Storage, StoredFile};
use weirql_types::{Error, Result, lock};

use super::Resumption;
use super::names::{Names, files_under};
use super::receipt::{self, Receipt, failure};
use crate::store;

/// An object is closed once it has this many bytes. It is shown by a copy, which S3 limits to 5 GiB.
const FULL_BYTES: u64 = 512 << 20;

/// Names and publishes the files of one run. Dropping it deletes those that are not committed.
pub(super) struct Staging {
    storage: Arc<dyn Storage>,
    /// The same place, without a checkpoint's queue of changes in between.
    direct: Arc<dyn Storage>,
    names: Names,
    /// Whether a checkpoint commits between [`Self::commit`] and [`Self::publish`].
    is_resumed: bool,
    is_remote: bool,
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
pub(super) struct StagedFile(Arc<Mutex<Counted>>);

struct Counted {
    file: Box<dyn StoredFile>,
    bytes: u64,
}

impl Staging {
    pub(super) fn new(
        root: &Path,
        endpoint: Option<String>,
        extension: String,
        replace: bool,
    ) -> Result<Self> {
        let (storage, is_remote) =
            (store::storage_at(root, endpoint.as_deref())?, store::is_remote(root));
        if is_remote {
            storage.create_folders(root).map_err(failure("write to", root))?;
        } else if !root.is_dir() {
            let made = storage.create_folders(root).and_then(|()| storage.list(root));
            made.map_err(failure("create the folder", root))?;
        }
        let empty = Receipt { root: root.to_owned(), endpoint, files: Vec::new() };
        Ok(Self {
            direct: storage.clone(),
            storage,
            is_remote,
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
        (self.storage, self.is_resumed) = (from.storage.beside(self.storage.clone()), true);
        self.names.turn = from.storage.turn();
        self.names.owner.clone_from(&from.owner);
        let (storage, root) = (&*self.storage.clone(), self.staged.root.clone());
        storage.create_folders(&root).map_err(failure("create the folder", &root))?;
        let files = files_under(storage, &root)?;
        let origins = files.iter().filter_map(|file| Some((file, self.names.origin(file)?)));
        let (own, others): (Vec<_>, Vec<_>) = origins.partition(|(_, it)| it.0 == from.owner);
        let ahead = own.iter().find(|(_, (_, batch))| *batch >= from.next_batch);
        if let Some((file, (_, batch))) = ahead.filter(|_| self.replaced.is_none()) {
            return Err(lost_commit(&root.join(file), *batch, from.next_batch));
        }
        if let Some(replaced) = &mut self.replaced {
            // The others are those of a run that has taken over from this one.
            let earlier =
                own.iter().filter(|(_, it)| self.names.turn == 0 || it.1 < from.next_batch);
            replaced.extend(earlier.map(|(file, _)| (*file).clone()));
        }

        if let Some(last) = from.receipt.as_ref().map(Receipt::read).transpose()?.flatten() {
            // The folder may have been moved with its files, or another may have taken its place.
            let has = |name| files.binary_search(name).is_ok();
            if last.files.is_empty() || last.files.iter().any(|it| has(&it.0) || has(&it.1)) {
                let last = self.staged.with(last.files);
                last.publish_rest(storage)?;
                self.replace_with(&last)?;
            } else {
                last.publish_rest(&*last.storage(&*from.storage)?)?;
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
        // A share leaves the name to the run that adopts the file.
        let target =
            if self.names.author.is_some() { folder.to_owned() } else { self.target(folder) };
        // It lies in the root, so that a failed micro-batch leaves no folders either.
        let hidden = self.names.hidden(self.batch, self.staged.files.len());
        let path = self.staged.root.join(&hidden);
        self.staged.files.push((hidden, target));
        let file = self.storage.create(&path).map_err(failure("create", &path))?;
        let file = StagedFile(Arc::new(Mutex::new(Counted { file, bytes: 0 })));
        self.open = Some((path, file.clone()));
        Ok(file)
    }

    /// What the micro-batch's next file in `folder` is to become.
    fn target(&mut self, folder: &str) -> String {
        let count = self.counts.entry(folder.to_owned()).or_default();
        let target = match &self.replaced {
            None => self.names.published(folder, self.batch, *count),
            // A file that keeps its name is replaced in one step, so no reader sees both versions.
            Some(_) if self.names.turn == 0 => self.names.published(folder, 0, *count),
            // A run that has been taken over may yet delete a name that once fell out of use.
            Some(shown) => (self.names.among(shown, folder, *count))
                .unwrap_or_else(|| self.names.published(folder, self.batch, *count)),
        };
        *count += 1;
        target
    }

    /// What [`Self::share`] takes in another process.
    pub(super) fn terms(&self) -> Value {
        json!((&self.names.owner, self.names.turn, self.is_resumed))
    }

    /// Only writes hidden files, for the run with these terms to [`Self::adopt`].
    pub(super) fn share(&mut self, terms: &Value, author: &str) -> Result<()> {
        let terms = Deserialize::deserialize(terms);
        (self.names.owner, self.names.turn, self.is_resumed) =
            terms.map_err(|cause| Error::internal(format!("a sink has no terms: {cause}")))?;
        self.names.author = Some(author.to_owned());
        Ok(())
    }

    /// Takes the files of a share as if they had been created here.
    pub(super) fn adopt(&mut self, receipt: &Value) -> Result<()> {
        let files = Receipt::read(receipt)?.map_or(Vec::new(), |it| it.files);
        // After a commit, a file that is not there would pass for one that its reader has taken.
        if let Some(path) = files.first().map(|(hidden, _)| self.staged.root.join(hidden))
            && !receipt::exists(&*self.direct, &path)?
        {
            return Err(store::not_shared(&self.staged.root));
        }
        for (hidden, folder) in files {
            let target = self.target(&folder);
            self.staged.files.push((hidden, target));
        }
        Ok(())
    }

    /// Whether further rows belong in another file than the newest.
    pub(super) fn is_full(&self) -> bool {
        self.is_remote && self.open.as_ref().is_some_and(|it| it.1.lock().bytes >= FULL_BYTES)
    }

    /// Shows the micro-batch's files, which must be whole. Once resumed, it makes them durable.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.close()?;
        if self.names.author.is_some() {
            self.committed.files = mem::take(&mut self.staged.files);
            return Ok(());
        }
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
        let shown = mem::take(&mut self.staged.files);
        self.replace_with(&self.staged.with(shown))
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
        let Some((path, file)) = self.open.take().filter(|_| self.is_resumed || self.is_remote)
        else {
            return Ok(());
        };
        file.lock()
            .file
            .sync()
            .map_err(failure(if self.is_remote { "write" } else { "sync" }, &path))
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
    fn lock(&self) -> MutexGuard<'_, Counted> {
        lock(&self.0)
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut counted = self.lock();
        counted.file.write(bytes).inspect(|written| counted.bytes += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lock().file.flush()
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
