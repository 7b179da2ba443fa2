//! A query's threads.
//!
//! The driver is one of them: while it waits for a job it runs others, so `threads` bounds all the
//! computing. Jobs on state go before decoding, since the driver cannot go on without them.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{Builder, JoinHandle};

use weirql_types::{Error, Result};

/// Planning recurses once per level of SQL, and a flat `a + b + ...` has a level per term. The
/// system commits only the pages that are touched.
const PLANNING_STACK_BYTES: usize = 256 << 20;
const WORKER_STACK_BYTES: usize = 32 << 20;

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queues: Mutex<Queues>,
    ready: Condvar,
}

#[derive(Default)]
struct Queues {
    urgent: VecDeque<Job>,
    ordinary: VecDeque<Job>,
    is_closed: bool,
}

/// The result of a job, to come.
pub(super) struct Pending<T>(Receiver<Result<T>>);

impl Pool {
    pub(super) fn new(threads: usize) -> Result<Self> {
        let mut pool = Self { shared: Arc::default(), workers: Vec::new() };
        for _ in 1..threads {
            let shared = pool.shared.clone();
            let worker = thread(WORKER_STACK_BYTES).spawn(move || shared.work());
            pool.workers.push(worker.map_err(cannot_spawn)?);
        }
        Ok(pool)
    }

    pub(super) fn spawn<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.enqueue(|queues| &mut queues.ordinary, job)
    }

    pub(super) fn wait<T>(&self, pending: Pending<T>) -> Result<T> {
        self.help_until(pending, Queues::next)
    }

    /// Runs `job` on every item, ahead of all spawned jobs, and gives the results in order.
    pub(super) fn map<I: Send + 'static, T: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = I>,
        job: impl Fn(I) -> Result<T> + Send + Copy + 'static,
    ) -> Result<Vec<T>> {
        let enqueue = |item| self.enqueue(|queues| &mut queues.urgent, move || job(item));
        let all: Vec<_> = items.into_iter().map(enqueue).collect();
        all.into_iter()
            .map(|one| self.help_until(one, |queues| queues.urgent.pop_front()))
            .collect()
    }

    fn enqueue<T: Send + 'static>(
        &self,
        queue: fn(&mut Queues) -> &mut VecDeque<Job>,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (sender, receiver) = sync_channel(1);
        queue(&mut self.shared.lock()).push_back(Box::new(move || _ = sender.send(contain(job))));
        self.shared.ready.notify_one();
        Pending(receiver)
    }

    fn help_until<T>(
        &self,
        pending: Pending<T>,
        next: fn(&mut Queues) -> Option<Job>,
    ) -> Result<T> {
        loop {
            match pending.0.try_recv() {
                Ok(result) => return result,
                Err(TryRecvError::Empty | TryRecvError::Disconnected) => {}
            }
            let Some(job) = next(&mut self.shared.lock()) else {
                return pending.0.recv().map_err(|_| Error::internal("a job was lost"))?;
            };
            job();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        *self.shared.lock() = Queues { is_closed: true, ..Queues::default() };
        self.shared.ready.notify_all();
        self.workers.drain(..).for_each(|worker| _ = worker.join());
    }
}

impl Queues {
    fn next(&mut self) -> Option<Job> {
        self.urgent.pop_front().or_else(|| self.ordinary.pop_front())
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().expect("no job runs under the lock")
    }

    fn work(&self) {
        let mut queues = self.lock();
        while !queues.is_closed {
            queues = match queues.next() {
                Some(job) => {
                    drop(queues);
                    job();
                    self.lock()
                }
                None => self.ready.wait(queues).expect("no job runs under the lock"),
            };
        }
    }
}

/// Runs `job` to its end on a thread with a deep stack, whatever the caller's is.
pub(crate) fn on_own_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let spawned = thread(PLANNING_STACK_BYTES).spawn_scoped(scope, || contain(job));
        spawned.map_err(cannot_spawn)?.join().expect("panics are contained")
    })
}

fn thread(stack_bytes: usize) -> Builder {
    Builder::new().name("weirql".to_owned()).stack_size(stack_bytes)
}

fn cannot_spawn(cause: std::io::Error) -> Error {
    Error::io("cannot start a thread", cause).with_help("ask for fewer threads")
}

/// Turns a panic, which is a bug, into the query's error.
fn contain<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::internal(format!("internal error: {text}")))
    })
}
