//! A request that runs in the background, and is made again until it succeeds.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use object_store::aws::AmazonS3;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use weirql_types::Error;
use weirql_types::outage::{self, Fault};

use crate::failure::{Failure, Verdict};
use crate::settings::Client;

/// How long a request may take before the server has ever answered, and from then on.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(20);
/// It doubles whenever it runs out, up to this, so that a slow line or a long copy gets through.
const MOST_PATIENCE: Duration = Duration::from_secs(320);

/// These threads only move bytes, encrypt them and sign them.
const MOST_THREADS: usize = 4;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |it| it.get().min(MOST_THREADS));
    Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("weirql-s3")
        .enable_all()
        .build()
});

/// The permission that a request needs.
#[derive(Clone, Copy)]
pub(crate) enum Right {
    List,
    Read,
    Write,
    Delete,
}

/// One user's dealings with a bucket.
pub(crate) struct Line {
    pub(crate) bucket: String,
    pub(crate) client: Arc<Client>,
    /// Which [`Right`]s have been granted.
    granted: [AtomicBool; 4],
    /// Whether a query that is stopping has ceased to wait, so that it does not wait to tidy up.
    has_given_up: AtomicBool,
}

type Request<T> = Box<dyn Fn(AmazonS3) -> BoxFuture<'static, object_store::Result<T>> + Send>;

/// Dropping it abandons the request.
pub(crate) struct Call<T> {
    line: Arc<Line>,
    right: Right,
    request: Request<T>,
    patience: Duration,
    running: Option<(Receiver<Result<T, Failure>>, AbortHandle)>,
}

impl Line {
    pub(crate) fn new(bucket: &str, client: Arc<Client>) -> Arc<Self> {
        let (granted, has_given_up) = Default::default();
        Arc::new(Self { bucket: bucket.to_owned(), client, granted, has_given_up })
    }

    /// Sends a request, which must do no harm if it is made twice.
    pub(crate) fn start<T: Send + 'static, F>(
        self: &Arc<Self>,
        right: Right,
        request: impl Fn(AmazonS3) -> F + Send + 'static,
    ) -> Call<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let is_known = self.granted.iter().any(|granted| granted.load(Relaxed));
        let mut call = Call {
            line: self.clone(),
            right,
            request: Box::new(move |store| Box::pin(request(store))),
            patience: if is_known { PATIENCE } else { FIRST_PATIENCE },
            running: None,
        };
        call.send();
        call
    }
}

impl<T: Send + 'static> Call<T> {
    /// The answer. A query that is running sits out passing faults here.
    pub(crate) fn wait(&mut self) -> io::Result<T> {
        let (line, mut kind) = (self.line.clone(), io::ErrorKind::Other);
        let is_stopping = || outage::waiter().is_some_and(|query| query.is_stopping());
        if line.has_given_up.load(Relaxed) && is_stopping() {
            return Err(io::Error::other(format!(
                "stopped while waiting for {}",
                line.client.peer
            )));
        }
        let mut was_passing = false;
        let outcome = outage::persist(&line.client.peer, || {
            self.attempt().map_err(|verdict| {
                (kind, was_passing) = (verdict.kind, verdict.is_passing);
                let error = Error::data(line.client.hide(verdict.message));
                if was_passing { Fault::Passing(error) } else { Fault::Lasting(error) }
            })
        });
        outcome.map_err(|error| {
            line.has_given_up.fetch_or(was_passing && is_stopping(), Relaxed);
            io::Error::new(kind, error.message())
        })
    }

    /// The answer to one attempt, for a request that is not worth a wait.
    pub(crate) fn wait_briefly(mut self) -> Option<T> {
        let (answer, _) =
            self.running.as_ref().filter(|_| !self.line.has_given_up.load(Relaxed))?;
        let answer = answer.recv_timeout(FIRST_PATIENCE).ok()?.ok();
        self.running = None;
        answer
    }

    fn attempt(&mut self) -> Result<T, Verdict> {
        if self.running.is_none() {
            self.send();
        }
        let answer = self.running.take().and_then(|(answer, _)| answer.recv().ok());
        let granted = &self.line.granted[self.right as usize];
        let failure = match answer.unwrap_or(Err(Failure::Lost)) {
            Ok(value) => {
                granted.store(true, Relaxed);
                return Ok(value);
            }
            Err(failure) => failure,
        };
        if let Failure::Silence(_) = failure {
            self.patience = MOST_PATIENCE.min(2 * self.patience);
        }
        Err(failure.judge(&self.line.client.peer, &self.line.bucket, granted.load(Relaxed)))
    }

    fn send(&mut self) {
        let Ok(runtime) = &*RUNTIME else { return };
        let (client, patience) = (self.line.client.clone(), self.patience);
        let request = (self.request)(client.store.clone());
        let attempt = async move {
            // They are cached. Asking first tells a lack of them from a fault of the store.
            if client.signs {
                let found = timeout(FIRST_PATIENCE, client.store.credentials().get_credential());
                let late =
                    |_| object_store::Error::Generic { store: "S3", source: "no answer".into() };
                found.await.map_err(late).flatten().map_err(Failure::Credentials)?;
            }
            let answer =
                timeout(patience, request).await.map_err(|_| Failure::Silence(patience))?;
            answer.map_err(Failure::Store)
        };
        let (sender, answer) = sync_channel(1);
        let task = runtime.spawn(async move { _ = sender.send(attempt.await) });
        self.running = Some((answer, task.abort_handle()));
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, task)| task.abort());
    }
}
