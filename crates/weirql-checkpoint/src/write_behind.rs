//! Lets the disk work on one batch while the next is computed.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use weirql_types::{Error, Result, lock};

use crate::writer::RESUME_HELP;
use crate::{PreparedRename, Storage, StoredFile};

/// A write is queued in parts of at most this size, which the allocator has at hand.
const PART_BYTES: usize = 256 << 10;
/// What a queued call counts for beside its bytes.
const CALL_BYTES: usize = 256;

/// Storage whose changes, between [`Self::defer`] and [`Self::drain`], are made by another thread.
///
/// They are made one at a time in the order of the calls, and none after one that fails. So the
/// disk goes through the same states as without it, and a crash leaves one of those.
pub struct WriteBehind {
    storage: Arc<dyn Storage>,
    queue: Arc<Queue>,
    worker: Mutex<Option<JoinHandle<()>>>,
}

/// A point in the queue of calls, which [`WriteBehind::wait_for`] waits to be passed.
#[derive(Clone, Copy)]
pub struct WriteBarrier(u64);

struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    capacity: usize,
}

#[derive(Default)]
struct State {
    is_deferring: bool,
    calls: VecDeque<Call>,
    bytes: usize,
    /// How many calls have been queued, and how many of those made.
    queued: u64,
    made: u64,
    failure: Option<(PathBuf, io::Error)>,
}

struct Call {
    path: Arc<Path>,
    bytes: usize,
    make: Box<dyn FnOnce() -> io::Result<()> + Send>,
}

impl WriteBehind {
    /// A caller waits while more than `capacity` bytes are queued.
    pub fn new(storage: Arc<dyn Storage>, capacity: usize) -> Self {
        let queue = Arc::new(Queue { state: Mutex::default(), changed: Condvar::new(), capacity });
        Self { storage, queue, worker: Mutex::default() }
    }

    /// Queues changes from now on, unless no thread can be had.
    pub fn defer(&self) {
        let (mut worker, mut state) = (lock(&self.worker), lock(&self.queue.state));
        if worker.is_none() {
            let queue = self.queue.clone();
            let work = move || queue.work();
            *worker = thread::Builder::new().name("weirql-disk".into()).spawn(work).ok();
            state.is_deferring = worker.is_some();
        }
    }

    /// A barrier after the calls so far, if changes are being queued.
    pub fn barrier(&self) -> Option<WriteBarrier> {
        let state = lock(&self.queue.state);
        state.is_deferring.then_some(WriteBarrier(state.queued))
    }

    /// Waits until the calls before the barrier are made.
    pub fn wait_for(&self, WriteBarrier(calls): WriteBarrier) -> Result<()> {
        let state = self.queue.wait_until(|state| state.made >= calls);
        state.failure.as_ref().filter(|_| state.made < calls).map_or(Ok(()), failed)
    }

    /// Waits until all calls are made. From then on, each is made at once.
    pub fn drain(&self) -> Result<()> {
        if let Some(worker) = lock(&self.worker).take() {
            self.queue.wait_until(|state| state.made == state.queued).is_deferring = false;
            self.queue.changed.notify_all();
            worker.join().map_err(|_| Error::internal("the thread that writes has failed"))?;
        }
        lock(&self.queue.state).failure.as_ref().map_or(Ok(()), failed)
    }

    fn change(
        &self,
        path: &Path,
        make: impl FnOnce(&dyn Storage, &Path) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (storage, path) = (self.storage.clone(), Arc::<Path>::from(path));
        self.queue.submit(path.clone(), 0, move || make(&*storage, &path))
    }

    /// Waits for the queued calls and returns the storage, for a call whose result the caller
    /// needs.
    fn after_queued_calls(&self) -> io::Result<&dyn Storage> {
        self.queue.wait_until(|state| state.made == state.queued).check()?;
        Ok(&*self.storage)
    }
}

impl Drop for WriteBehind {
    fn drop(&mut self) {
        _ = self.drain();
    }
}

impl fmt::Debug for WriteBehind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("WriteBehind").field(&self.storage).finish()
    }
}

impl State {
    /// Fails after a queued call has failed, which [`WriteBehind::drain`] then reports in full.
    fn check(&self) -> io::Result<()> {
        let failure = self.failure.as_ref().filter(|_| self.is_deferring);
        failure.map_or(Ok(()), |(_, cause)| Err(io::Error::other(cause.to_string())))
    }
}

impl Queue {
    /// A failure ends any wait.
    fn wait_until(&self, is_met: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let keeps_waiting = |state: &mut State| state.failure.is_none() && !is_met(state);
        self.changed
            .wait_while(lock(&self.state), keeps_waiting)
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn submit(
        &self,
        path: Arc<Path>,
        bytes: usize,
        make: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let mut state = self.wait_until(|state| state.bytes <= self.capacity);
        if !state.is_deferring {
            drop(state);
            return make();
        }
        state.check()?;
        state.calls.push_back(Call { path, bytes: bytes + CALL_BYTES, make: Box::new(make) });
        (state.bytes, state.queued) = (state.bytes + bytes + CALL_BYTES, state.queued + 1);
        self.changed.notify_all();
        Ok(())
    }

    fn work(&self) {
        loop {
            let has_work = |state: &State| !state.calls.is_empty() || !state.is_deferring;
            let Some(call) = self.wait_until(has_work).calls.pop_front() else { return };
            let outcome = (call.make)();
            let mut state = lock(&self.state);
            match outcome {
                Ok(()) => (state.made, state.bytes) = (state.made + 1, state.bytes - call.bytes),
                Err(cause) => {
                    state.failure = Some((call.path.to_path_buf(), cause));
                    state.calls.clear();
                }
            }
            self.changed.notify_all();
        }
    }
}

impl Storage for WriteBehind {
    fn create(&self, path: &Path) -> io::Result<Box<dyn StoredFile>> {
        let file = Arc::new(Mutex::new(None));
        let slot = file.clone();
        self.change(path, move |storage, path| {
            storage.create(path).map(|made| *lock(&slot) = Some(made))
        })?;
        Ok(Box::new(QueuedFile { queue: self.queue.clone(), path: path.into(), file }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.after_queued_calls()?.open(path)
    }

    fn open_local(&self, path: &Path) -> io::Result<File> {
        self.after_queued_calls()?.open_local(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let from = from.to_owned();
        self.change(to, move |storage, to| storage.rename(&from, to))
    }

    fn prepare_renames(&self, files: &[(PathBuf, PathBuf)]) -> io::Result<Vec<PreparedRename>> {
        self.after_queued_calls()?.prepare_renames(files)
    }

    fn finish_rename(&self, from: &Path, to: &Path, prepared: &PreparedRename) -> io::Result<()> {
        let (from, prepared) = (from.to_owned(), prepared.clone());
        self.change(to, move |storage, to| storage.finish_rename(&from, to, &prepared))
    }

    /// A file that is gone already is no failure.
    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(path, |storage, path| match storage.remove(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        })
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.after_queued_calls()?.exists(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        self.after_queued_calls()?.list(folder)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.after_queued_calls()?.create_folder(path)
    }

    fn create_folders(&self, path: &Path) -> io::Result<()> {
        self.after_queued_calls()?.create_folders(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.after_queued_calls()?.remove_folder(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.change(path, |storage, path| storage.sync_folder(path))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.after_queued_calls()?.lock(path)
    }

    fn lock_epoch(&self) -> u64 {
        self.storage.lock_epoch()
    }

    fn locate(&self, path: &Path) -> PathBuf {
        self.storage.locate(path)
    }

    fn ordered_with(&self, other: Arc<dyn Storage>) -> Arc<dyn Storage> {
        let (storage, queue) = (self.storage.ordered_with(other), self.queue.clone());
        Arc::new(Self { storage, queue, worker: Mutex::default() })
    }
}

struct QueuedFile {
    queue: Arc<Queue>,
    path: Arc<Path>,
    /// None until it has been made.
    file: Arc<Mutex<Option<Box<dyn StoredFile>>>>,
}

impl QueuedFile {
    fn change(
        &self,
        bytes: usize,
        make: impl FnOnce(&mut dyn StoredFile) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let file = self.file.clone();
        self.queue.submit(self.path.clone(), bytes, move || {
            make(lock(&file).as_deref_mut().ok_or(ErrorKind::NotFound)?)
        })
    }
}

impl Write for QueuedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = bytes[..bytes.len().min(PART_BYTES)].to_vec();
        let length = part.len();
        self.change(length, move |file| file.write_all(&part)).map(|()| length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.change(0, |file| file.flush())
    }
}

impl StoredFile for QueuedFile {
    fn sync(&mut self) -> io::Result<()> {
        self.change(0, |file| file.sync())
    }
}

fn failed((path, cause): &(PathBuf, io::Error)) -> Result<()> {
    let error = Error::from_io(format_args!("cannot write {}", path.display()), cause);
    Err(error.with_help(RESUME_HELP))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Disk;

    #[test]
    fn calls_are_made_in_order_and_none_after_a_failure() {
        let folder = tempfile::tempdir().unwrap();
        let (storage, path) = (WriteBehind::new(Arc::new(Disk), 1000), |n| folder.path().join(n));
        let bytes: Vec<_> = (0..3 * PART_BYTES).map(|n| (n % 251) as u8).collect();
        storage.defer();
        storage.create(&path("draft")).unwrap().write_all(&bytes).unwrap();
        storage.rename(&path("draft"), &path("whole")).unwrap();
        let barrier = storage.barrier().unwrap();
        storage.rename(&path("draft"), &path("again")).unwrap();
        _ = storage.remove(&path("whole"));

        storage.wait_for(barrier).unwrap();
        assert!(storage.exists(&path("whole")).is_err());
        assert!(storage.drain().unwrap_err().message().contains("again"));
        assert!(fs::read(path("whole")).unwrap() == bytes);
        storage.remove(&path("whole")).unwrap();
        assert!(!path("whole").exists());
    }
}
