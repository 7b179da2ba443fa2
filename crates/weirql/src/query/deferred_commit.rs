//! Lets a query run ahead of the program that takes its results, and commit only behind it.
//!
//! A checkpoint's file counts once it is renamed. So files are written at once, while the calls
//! that put them in place or delete others wait, in order, for the program to handle the batch.
//! Each batch adds a few calls, so the limits of the outbox are those of this queue too.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};

use weirql_checkpoint::{PreparedRename, Storage, StoredFile};
use weirql_types::{Error, QueryHooks, Result, lock};

use super::SharedQuery;
use weirql_runtime::{contain, spawn};

/// When a batch counts as committed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum CommitPoint {
    /// When the query says so, as with any sink.
    #[default]
    Reported,
    /// When the program has handled it, as with results and no checkpoint.
    Handled,
    /// When the calls that waited for that have been made.
    Deferred,
}

/// How far the commits of a query's results have come.
#[derive(Debug, Default)]
pub(crate) struct CommitState {
    pub(super) point: CommitPoint,
    /// The steps that have been queued and not done.
    pub(super) pending: usize,
    /// The batches that the program may take, since all before them is committed; those that it has
    /// taken; and those that it has handled.
    pub(super) released: u64,
    pub(super) taken: u64,
    pub(super) handled: u64,
    /// Whether no further batch will be handled.
    pub(super) is_abandoned: bool,
    pub(super) failure: Option<crate::Error>,
}

/// The queue of one query's steps. A thread of its own does them.
#[derive(Clone, Debug, Default)]
pub(super) struct CommitQueue {
    started: Arc<OnceLock<(Arc<SharedQuery>, Sender<Step>)>>,
    /// The bytes written since the last batch to files that stay in memory until their turn.
    buffered_bytes: Arc<AtomicU64>,
}

enum Step {
    AwaitHandled,
    /// With what lets the call wait for a store that is down, even once the driver has ended.
    Call(PathBuf, Box<dyn FnOnce() -> io::Result<()> + Send>, Option<Arc<dyn QueryHooks>>),
}

impl CommitState {
    /// Whether every batch that has been handled is committed, as far as the query has asked.
    pub(super) fn is_up_to_date(&self) -> bool {
        self.pending == 0 || self.released > self.handled
    }

    /// Whether every call so far has been made. After a batch that was not committed, none is.
    fn is_idle(&self) -> bool {
        self.pending == 0 && !self.is_abandoned
    }

    /// The most batches that count as committed, of those that the query has reported.
    pub(super) fn limit(&self) -> u64 {
        match self.point {
            CommitPoint::Reported => u64::MAX,
            CommitPoint::Handled => self.handled,
            CommitPoint::Deferred if self.is_idle() => u64::MAX,
            CommitPoint::Deferred => self.released.saturating_sub(1),
        }
    }
}

impl CommitQueue {
    /// `storage`, with its commits made through this queue.
    pub(super) fn wrap(&self, storage: Arc<dyn Storage>) -> Arc<dyn Storage> {
        Arc::new(Deferred { storage, queue: self.clone() })
    }

    pub(super) fn start(&self, control: &Arc<SharedQuery>) -> Result<()> {
        let ((sender, steps), own) = (channel(), control.clone());
        spawn(move || work(&own, steps))?;
        self.started
            .set((control.clone(), sender))
            .map_err(|_| Error::internal("a query starts once"))
    }

    /// Has the calls from now on wait for the batch that is about to be posted.
    ///
    /// Gives the bytes that may stay in memory until then.
    pub(super) fn await_handled(&self) -> u64 {
        self.push(Step::AwaitHandled);
        self.buffered_bytes.swap(0, Ordering::Relaxed)
    }

    fn push(&self, step: Step) {
        let (control, steps) = self.started.get().expect("the query has started");
        control.state.update_quietly(|state| state.commits.pending += 1);
        steps.send(step).expect("the thread outlives the queue");
    }

    fn call(
        &self,
        path: &Path,
        call: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let control = self.started.get().map(|(control, _)| control);
        let Some(control) = control.filter(|it| !it.state.read(|state| state.commits.is_idle()))
        else {
            return call();
        };
        self.push(Step::Call(path.to_owned(), Box::new(call), control.context.hooks()));
        Ok(())
    }
}

fn work(control: &SharedQuery, steps: Receiver<Step>) {
    let mut is_committing = true;
    for step in steps {
        match step {
            _ if !is_committing => drop(step),
            Step::AwaitHandled => {
                control.state.update(|state| state.commits.released += 1);
                is_committing = control.state.wait(|state| {
                    let is_handled = state.commits.handled == state.commits.released;
                    (is_handled || state.commits.is_abandoned).then_some(is_handled)
                });
            }
            Step::Call(path, call, _query) => {
                let cannot = |cause: io::Error| {
                    Error::from_io(format_args!("cannot commit {}", path.display()), cause)
                };
                if let Err(error) = contain(|| call().map_err(cannot)) {
                    is_committing = false;
                    let error = control.error(error);
                    control.update_and_wake(|state| {
                        (state.commits.failure, state.commits.is_abandoned) = (Some(error), true);
                        state.is_stopping = true;
                    });
                }
            }
        }
        control.state.update(|state| state.commits.pending -= 1);
    }
}

#[derive(Debug)]
struct Deferred {
    storage: Arc<dyn Storage>,
    queue: CommitQueue,
}

impl Deferred {
    fn defer(
        &self,
        path: &Path,
        call: impl FnOnce(&dyn Storage, &Path) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (storage, own) = (self.storage.clone(), path.to_owned());
        self.queue.call(path, move || call(&*storage, &own))
    }
}

impl Storage for Deferred {
    fn create(&self, path: &Path) -> io::Result<Box<dyn StoredFile>> {
        let file = self.storage.create(path)?;
        // Only a checkpoint on S3 has lock epochs, and there a file counts as soon as it is synced.
        if self.lock_epoch() == 0 {
            return Ok(file);
        }
        let (file, queue) = (Arc::new(Mutex::new(file)), self.queue.clone());
        Ok(Box::new(DeferredFile { file, path: path.to_owned(), queue }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.storage.open(path)
    }

    fn open_local(&self, path: &Path) -> io::Result<File> {
        self.storage.open_local(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let from = from.to_owned();
        self.defer(to, move |storage, to| storage.rename(&from, to))
    }

    /// It prepares none itself, since its files may not be synced yet.
    fn finish_rename(&self, from: &Path, to: &Path, prepared: &PreparedRename) -> io::Result<()> {
        let (from, prepared) = (from.to_owned(), prepared.clone());
        self.defer(to, move |storage, to| storage.finish_rename(&from, to, &prepared))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.defer(path, |storage, path| match storage.remove(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        })
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.storage.exists(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        self.storage.list(folder)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.storage.create_folder(path)
    }

    fn create_folders(&self, path: &Path) -> io::Result<()> {
        self.storage.create_folders(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.storage.remove_folder(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.defer(path, |storage, path| storage.sync_folder(path))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let (buffered, queue) = (Some(self.storage.lock(path)?), self.queue.clone());
        Ok(Box::new(DeferredLock { buffered, path: path.to_owned(), queue }))
    }

    fn lock_epoch(&self) -> u64 {
        self.storage.lock_epoch()
    }

    fn locate(&self, path: &Path) -> PathBuf {
        self.storage.locate(path)
    }

    fn ordered_with(&self, other: Arc<dyn Storage>) -> Arc<dyn Storage> {
        self.queue.wrap(self.storage.ordered_with(other))
    }
}

struct DeferredFile {
    file: Arc<Mutex<Box<dyn StoredFile>>>,
    path: PathBuf,
    queue: CommitQueue,
}

impl Write for DeferredFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = lock(&self.file).write(bytes)?;
        self.queue.buffered_bytes.fetch_add(written as u64, Ordering::Relaxed);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.file).flush()
    }
}

impl StoredFile for DeferredFile {
    fn sync(&mut self) -> io::Result<()> {
        let file = self.file.clone();
        self.queue.call(&self.path, move || lock(&file).sync())
    }
}

/// Keeps the checkpoint locked until the last commit is made or discarded.
struct DeferredLock {
    buffered: Option<Box<dyn Send + Sync>>,
    path: PathBuf,
    queue: CommitQueue,
}

impl Drop for DeferredLock {
    fn drop(&mut self) {
        let buffered = self.buffered.take();
        _ = self.queue.call(&self.path, move || {
            drop(buffered);
            Ok(())
        });
    }
}
