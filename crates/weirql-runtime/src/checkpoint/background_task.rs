//! Work that a checkpoint does beside its query.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;

use weirql_types::{Error, Result};

use crate::{contain, spawn};

/// A thread with a result to come. Dropping it cancels the work, and waits for the thread.
pub(super) struct BackgroundTask<T> {
    thread: Option<JoinHandle<()>>,
    result: Receiver<Result<T>>,
    is_cancelled: Arc<AtomicBool>,
}

/// Tells whether a task's result is no longer wanted.
pub(super) type IsCancelled<'a> = &'a (dyn Fn() -> bool + Sync);

impl<T: Send + 'static> BackgroundTask<T> {
    /// Starts the work. If it `is_synchronous`, as in a simulation, it is done on return.
    pub(super) fn start(
        is_synchronous: bool,
        work: impl FnOnce(IsCancelled<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let ((sender, result), is_cancelled) = (channel(), Arc::new(AtomicBool::new(false)));
        let flag = is_cancelled.clone();
        let thread = spawn(move || {
            _ = sender.send(contain(|| work(&|| flag.load(Ordering::Relaxed))));
        })?;
        let mut task = Self { thread: Some(thread), result, is_cancelled };
        if is_synchronous {
            task.join();
        }
        Ok(task)
    }
}

impl<T> BackgroundTask<T> {
    pub(super) fn is_done(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub(super) fn wait(mut self) -> Result<T> {
        self.join();
        self.result.try_recv().map_err(|_| Error::internal("a checkpoint's thread has failed"))?
    }

    /// Its result, if it comes to one before it hears that it is cancelled.
    pub(super) fn cancel(self) -> Result<T> {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.wait()
    }

    fn join(&mut self) {
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl<T> Drop for BackgroundTask<T> {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.join();
    }
}
