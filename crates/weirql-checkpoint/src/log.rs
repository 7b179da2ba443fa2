//! One query's folder: which files it has, and the order in which they come and go.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::mem::take;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weirql_types::{Error, Result};

use crate::help::restore_help;
use crate::names::{Name, folder_name, is_log_file, query_name};
use crate::part::PARTS;
use crate::reader::missing;
use crate::writer::cannot_write;
use crate::{LogReplay, Part, ReadOnly, Reader, RunName, Storage, Writer, part_store};

/// What a commit counts for beside its bytes, since each takes a block and time to replay.
const COMMIT_WEIGHT: u64 = 16 << 10;

/// A snapshot, and the commits of the batches after it. Only one process has it open.
///
/// The first snapshot is written before the manifest, and the latest intent always stays, so the
/// loss of no one file makes a folder that has been used look new.
pub struct Log {
    storage: Arc<dyn Storage>,
    folder: PathBuf,
    _lock: Box<dyn Send + Sync>,
    /// The files that were there at the start, and whether each is an unfinished draft.
    found: Vec<(Name, bool)>,
    /// The batch before which the snapshot was taken, and the first that is not committed.
    snapshot: u64,
    next: u64,
    intent: Option<u64>,
    snapshot_bytes: u64,
    journal_weight: u64,
    /// The weight of the commits that snapshots have replaced since it was opened.
    replaced_weight: u64,
    /// The files in the folder of parts that the snapshot and the commits name.
    parts: HashSet<String>,
    has_unindexed_rows: bool,
    /// Without a lock, what each file is stored as, or none if it has several versions.
    stored_as: HashMap<String, Option<String>>,
}

/// The place between two batches in a [`Log`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPosition {
    /// The number of the next batch.
    pub batch: u64,
    weight: u64,
}

impl Log {
    /// Locks the folder of `query` in `directory`, and makes it if it is missing.
    pub fn open(storage: Arc<dyn Storage>, directory: &Path, query: &str) -> Result<Self> {
        let folder = directory.join(folder_name(query));
        let fail = |cause: io::Error| match cause.raw_os_error() {
            Some(_) => cannot_open(&folder, cause)
                .with_help("a checkpoint needs a directory or a bucket that can be written in"),
            // An object store's error names its own fix, such as other credentials.
            None => cannot_open(&folder, cause),
        };
        storage.create_folders(directory).map_err(fail)?;
        storage.create_folders(&folder).map_err(fail)?;
        let lock = storage.lock(&folder.join("lock")).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Error::io(
                format_args!("cannot open the checkpoint at {}", folder.display()),
                "a query that is still running has locked it",
            )
            .caused_by_io(&cause)
            .with_help("stop that one first, or give this one another checkpoint directory"),
            _ => fail(cause),
        })?;
        // A run that was killed may have renamed a file and not synced that. Once this run has
        // acted on the file, it must not vanish.
        storage.sync_folder(&folder).map_err(fail)?;
        let names = storage.list(&folder).map_err(fail)?;
        Ok(Self::with_files(storage, folder, lock, &names))
    }

    /// Opens a query's `folder` only to read it, with no lock. A query that is running may delete
    /// any file before it is read, which [`Self::has_changed`] then tells.
    pub fn open_read_only(storage: Arc<dyn Storage>, folder: &Path) -> Result<Self> {
        let fail = |cause| cannot_open(folder, cause);
        // On S3, to open a file by its plain name takes a listing of the whole folder each time.
        let mut stored_as = HashMap::new();
        let objects = storage.list(folder).map_err(fail)?;
        for object in objects.iter().filter_map(|object| object.to_str()) {
            let name = object.split_once('@').map_or(object, |(name, _)| name);
            let entry = stored_as.entry(name.to_owned());
            entry.and_modify(|only| *only = None).or_insert_with(|| Some(object.to_owned()));
        }
        let names = storage.list_unlocked(folder).map_err(fail)?;
        let storage = Arc::new(ReadOnly(storage));
        Ok(Self { stored_as, ..Self::with_files(storage, folder.to_owned(), Box::new(()), &names) })
    }

    fn with_files(
        storage: Arc<dyn Storage>,
        folder: PathBuf,
        lock: Box<dyn Send + Sync>,
        names: &[OsString],
    ) -> Self {
        let found = names.iter().filter_map(|name| {
            let (name, draft) = (name.to_str()?, name.to_str()?.strip_suffix(".tmp"));
            Some((Name::parse(draft.unwrap_or(name))?, draft.is_some()))
        });
        let (mut snapshot, mut next, mut intent) = (0, 0, None);
        let found: Vec<_> = found.collect();
        for (name, _) in found.iter().filter(|(_, is_draft)| !is_draft) {
            match *name {
                Name::Manifest | Name::Precommit => {}
                Name::Snapshot(batch) => snapshot = snapshot.max(batch),
                Name::Commit(batch) => next = next.max(batch.saturating_add(1)),
                Name::Intent(batch) => intent = intent.max(Some(batch)),
            }
        }
        let next = next.max(snapshot).max(intent.unwrap_or(0));
        let (snapshot_bytes, journal_weight) = (0, 0);
        Self {
            storage,
            folder,
            _lock: lock,
            found,
            snapshot,
            next,
            intent,
            snapshot_bytes,
            journal_weight,
            replaced_weight: 0,
            parts: HashSet::new(),
            has_unindexed_rows: false,
            stored_as: HashMap::new(),
        }
    }

    /// The query's folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The number of the first batch that is not committed.
    pub fn next_batch(&self) -> u64 {
        self.next
    }

    /// Whether another process has begun or committed a batch since this one, with no lock, opened it.
    pub fn has_changed(&self) -> bool {
        let names = self.storage.list(&self.folder).unwrap_or_default();
        names.iter().filter_map(|name| Name::parse(name.to_str()?)).any(|name| match name {
            Name::Manifest | Name::Precommit => false,
            Name::Intent(batch) => Some(batch) > self.intent,
            Name::Commit(batch) => batch >= self.next,
            Name::Snapshot(batch) => batch > self.snapshot,
        })
    }

    /// The manifest, or none if the folder is new.
    pub fn manifest<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let is_new = self.next == 0 && self.intent.is_none() && !self.has(Name::Manifest);
        (!is_new).then(|| self.read_note(Name::Manifest)).transpose()
    }

    /// Gives a new folder the snapshot of no state, and a manifest.
    pub fn create(&mut self, start: &impl Serialize, manifest: &impl Serialize) -> Result<()> {
        self.write_note(Name::Snapshot(0), start)?;
        self.found.push((Name::Snapshot(0), false));
        self.replace_manifest(manifest)
    }

    /// Puts a manifest in place of the old one.
    pub fn replace_manifest(&self, manifest: &impl Serialize) -> Result<()> {
        self.write_note(Name::Manifest, manifest)
    }

    /// The batches that have been committed since the snapshot.
    pub fn commits(&self) -> Range<u64> {
        self.snapshot..self.next
    }

    /// Whether the next batch has begun.
    pub fn has_unfinished(&self) -> bool {
        self.intent == Some(self.next)
    }

    /// The intent of a batch that began and was not committed.
    pub fn unfinished<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let batch = self.intent.filter(|batch| *batch == self.next);
        batch.map(|batch| self.read_note(Name::Intent(batch))).transpose()
    }

    /// Deletes what an earlier run did not get to delete. Call it once all has been read.
    pub fn remove_leftovers(&mut self) -> Result<()> {
        for (name, is_draft) in take(&mut self.found) {
            match name {
                _ if is_draft => self.remove(format_args!("{name}.tmp"))?,
                Name::Commit(batch) | Name::Snapshot(batch) if batch < self.snapshot => {
                    self.remove(name)?;
                }
                Name::Intent(batch) if Some(batch) < self.intent => self.remove(name)?,
                _ => {}
            }
        }
        part_store::remove_unreferenced(&*self.storage, &self.folder, &self.parts)
    }

    /// Logs the intent of the next batch, and starts its commit.
    pub fn begin(&mut self, intent: &impl Serialize) -> Result<Writer> {
        self.write_note(Name::Intent(self.next), intent)?;
        let outdated = self.intent.replace(self.next).filter(|batch| *batch < self.next);
        outdated.map_or(Ok(()), |batch| self.remove(Name::Intent(batch)))?;
        self.writer(Name::Commit(self.next))
    }

    /// Commits the batch that has begun.
    pub fn commit(&mut self, mut commit: Writer) -> Result<()> {
        let parts = take(&mut commit.parts);
        self.journal_weight += commit.finish()? + COMMIT_WEIGHT + self.retain_parts(parts);
        self.next += 1;
        Ok(())
    }

    /// Commits the batch that has begun by a snapshot, which `save` writes.
    pub fn commit_snapshot(&mut self, save: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        self.skip_commit();
        self.compact(save)
    }

    /// Leaves the batch that has begun to be committed by the snapshot that is written next.
    pub fn skip_commit(&mut self) {
        self.next += 1;
    }

    /// What the commits since the snapshot weigh.
    pub fn journal_weight(&self) -> u64 {
        self.journal_weight
    }

    /// Whether [`Reader::skip_rows`] has found rows that every worker would have to read, and no
    /// snapshot has replaced them since.
    pub fn has_unindexed_rows(&self) -> bool {
        self.has_unindexed_rows
    }

    /// What a new snapshot is taken to weigh, if the state takes this much memory.
    pub fn snapshot_cost(&self, state_bytes: u64) -> u64 {
        state_bytes.max(self.snapshot_bytes)
    }

    /// Lets `save` write a snapshot of the committed state, and deletes the files that it replaces.
    pub fn compact(&mut self, save: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        self.compact_until(self.position(), save)
    }

    /// How far the log has come.
    pub fn position(&self) -> LogPosition {
        LogPosition { batch: self.next, weight: self.replaced_weight + self.journal_weight }
    }

    /// Where the snapshot stands.
    pub fn snapshot_position(&self) -> LogPosition {
        LogPosition { batch: self.snapshot, weight: self.replaced_weight }
    }

    /// What the commits since a position weigh.
    pub fn weight_since(&self, position: LogPosition) -> u64 {
        self.position().weight - position.weight
    }

    /// As [`Self::compact`], with the state at an earlier `position`. No commit since has a part.
    pub fn compact_until(
        &mut self,
        position: LogPosition,
        save: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<()> {
        let mut file = self.writer(Name::Snapshot(position.batch))?;
        save(&mut file)?;
        let (parts, runs, bytes) = (take(&mut file.parts), take(&mut file.runs), file.finish()?);
        let (has_workers, old_parts) = (!parts.is_empty(), take(&mut self.parts));
        self.snapshot_bytes = bytes + self.retain_parts(parts);
        self.retain_runs(runs);
        (self.journal_weight, self.replaced_weight) =
            (self.weight_since(position), position.weight);
        self.has_unindexed_rows = false;
        let old = std::mem::replace(&mut self.snapshot, position.batch);
        assert!(old < position.batch, "a snapshot follows a commit");
        self.remove(Name::Snapshot(old))?;
        (old..position.batch).try_for_each(|batch| self.remove(Name::Commit(batch)))?;
        // A worker that is lost may leave parts that nothing has named.
        if has_workers {
            return part_store::remove_unreferenced(&*self.storage, &self.folder, &self.parts);
        }
        let mut outdated = Vec::from_iter(old_parts.difference(&self.parts));
        outdated.sort();
        outdated.into_iter().try_for_each(|name| self.remove(format_args!("{PARTS}/{name}")))
    }

    fn retain_runs(&mut self, runs: Vec<RunName>) {
        self.parts.extend(runs.into_iter().map(|run| run.name));
    }

    /// Keeps these parts from being deleted, and returns their weight.
    fn retain_parts(&mut self, parts: Vec<Part>) -> u64 {
        let weight = parts.iter().map(|part| part.bytes + COMMIT_WEIGHT).sum();
        self.parts.extend(parts.into_iter().map(|part| part.name));
        weight
    }

    fn has(&self, name: Name) -> bool {
        self.found.contains(&(name, false))
    }

    fn reader(&self, name: Name) -> Result<Reader<'_>> {
        let help = match name {
            Name::Intent(_) => "its batch was never committed, so delete the file".to_owned(),
            Name::Commit(batch) if self.intent == Some(batch) && batch + 1 == self.next => {
                "restore it from a backup, or delete it, and its batch runs again".to_owned()
            }
            _ => restore_help(&self.folder),
        };
        let name = name.to_string();
        let object = self.stored_as.get(&name).and_then(Option::as_ref).unwrap_or(&name);
        Reader::open_as(&*self.storage, self.folder.join(object), &name, help)
    }

    fn read_note<T: DeserializeOwned>(&self, name: Name) -> Result<T> {
        let mut file = self.reader(name)?;
        let note = file.note()?;
        file.finish().map(|_| note)
    }

    fn writer(&self, name: Name) -> Result<Writer> {
        Writer::create(&self.storage, &self.folder, &name.to_string())
    }

    fn write_note(&self, name: Name, note: &impl Serialize) -> Result<()> {
        let mut file = self.writer(name)?;
        file.note(note)?;
        file.finish().map(drop)
    }

    fn remove(&self, name: impl std::fmt::Display) -> Result<()> {
        let path = self.folder.join(name.to_string());
        match self.storage.remove(&path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cannot_write(&path, &cause)),
            _ => Ok(()),
        }
    }
}

impl LogReplay for Log {
    fn read_snapshot<T>(&mut self, load: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T> {
        if !self.has(Name::Snapshot(self.snapshot)) {
            return Err(missing(&self.folder.join("*.snapshot"), &restore_help(&self.folder)));
        }
        let mut file = self.reader(Name::Snapshot(self.snapshot))?;
        let loaded = load(&mut file)?;
        let (parts, is_unindexed) = (take(&mut file.parts), file.has_unindexed_rows);
        let runs = take(&mut file.runs);
        self.snapshot_bytes = file.finish()? + self.retain_parts(parts);
        self.retain_runs(runs);
        self.has_unindexed_rows |= is_unindexed;
        Ok(loaded)
    }

    fn read_commits(
        &mut self,
        mut replay: impl FnMut(&mut Reader<'_>) -> Result<()>,
    ) -> Result<()> {
        for batch in self.commits() {
            let mut file = self.reader(Name::Commit(batch))?;
            replay(&mut file)?;
            let (parts, is_unindexed) = (take(&mut file.parts), file.has_unindexed_rows);
            self.journal_weight += file.finish()? + COMMIT_WEIGHT + self.retain_parts(parts);
            self.has_unindexed_rows |= is_unindexed;
        }
        Ok(())
    }
}

fn cannot_open(folder: &Path, cause: io::Error) -> Error {
    Error::from_io(format_args!("cannot open the checkpoint at {}", folder.display()), cause)
}

/// The folders of the queries in `directory`, in the order of their names, or `directory` itself if
/// it is one. It takes no lock.
pub fn query_folders(storage: &dyn Storage, directory: &Path) -> Result<Vec<PathBuf>> {
    let has_log = |folder: &Path| match storage.list_unlocked(folder) {
        // A sink named `manifest` has a folder of that name, so only numbered files count.
        Ok(names) => Ok(names
            .iter()
            .filter_map(|name| name.to_str())
            .any(|name| name.contains('.') && is_log_file(name))),
        Err(cause) if cause.kind() == ErrorKind::NotADirectory => Ok(false),
        Err(cause) => Err(cannot_open(folder, cause)),
    };
    if has_log(directory)? {
        return Ok(vec![directory.to_owned()]);
    }
    let mut names = storage.list(directory).map_err(|cause| cannot_open(directory, cause))?;
    names.retain(|name| name.to_str().and_then(query_name).is_some());
    names.sort();
    let mut folders = Vec::new();
    for folder in names.iter().map(|name| directory.join(name)) {
        if has_log(&folder)? {
            folders.push(folder);
        }
    }
    Ok(folders)
}

/// The manifests of all the queries in `directory`, in the order of their names. It takes no lock,
/// and skips what it cannot read, which [`Log`] reports to the query that needs it.
pub fn manifests<T: DeserializeOwned>(storage: &dyn Storage, directory: &Path) -> Vec<T> {
    let mut queries = storage.list(directory).unwrap_or_default();
    queries.sort();
    queries.into_iter().filter_map(|query| manifest_in(storage, &directory.join(query))).collect()
}

/// Like [`manifests`], for the one query of this `name`.
pub fn manifest_of<T: DeserializeOwned>(
    storage: &dyn Storage,
    directory: &Path,
    name: &str,
) -> Option<T> {
    manifest_in(storage, &directory.join(crate::names::folder_name(name)))
}

fn manifest_in<T: DeserializeOwned>(storage: &dyn Storage, folder: &Path) -> Option<T> {
    Reader::open(storage, folder, &Name::Manifest.to_string(), String::new()).ok()?.note().ok()
}
