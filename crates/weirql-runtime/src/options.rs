//! The options that the runtime acts on.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weirql_checkpoint::Storage;
use weirql_connectors::store::is_remote;
use weirql_types::{QueryContext, Result};

use crate::dataflow::default_memory_limit;
use crate::memory_limit::MemoryLimit;
use crate::{JobQueue, SplitLimiter, ThreadPool};

/// On S3, each micro-batch makes an object and about ten requests that are billed.
const S3_INTERVAL: Duration = Duration::from_secs(10);

/// How one query runs and stops.
#[derive(Clone, Default)]
pub struct RuntimeOptions {
    /// How much input to process.
    pub until: Until,
    /// Stop after this many micro-batches.
    pub max_batches: Option<u64>,
    /// Start one micro-batch per interval.
    pub trigger: Option<Duration>,
    /// The most threads to compute on. The default is one per core.
    pub threads: Option<NonZeroUsize>,
    /// Where those threads come from, but for the driver's.
    pub thread_pool: ThreadPool,
    /// The query's handle for its connectors and stores.
    pub context: QueryContext,
    /// Where to keep the rows that are set aside. By default they go to the checkpoint directory.
    pub rejects: Option<PathBuf>,
    /// Whether to end with an error if any row was set aside.
    pub strict: bool,
    /// The directory to resume from and commit to.
    pub checkpoint: Option<PathBuf>,
    /// The checkpoint directory, if the query has no state to keep there. Its rejects still go there.
    pub unused_checkpoint: Option<PathBuf>,
    /// The most bytes of memory for all the process's queries.
    pub memory_limit: Option<u64>,
    /// Whether other processes decode the splits, so that the sources need only plan them.
    pub has_workers: bool,
    /// For simulations: the checkpoint's storage, and the batches between two snapshots.
    pub simulated: Option<(Arc<dyn Storage>, u64)>,
}

/// How much input a query processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Until {
    /// All of it: the query runs until its streams end or it is stopped.
    #[default]
    Stopped,
    /// What is there at the start. Stopping then closes no window.
    CaughtUp,
    /// What is there at the start, after which every stream counts as ended.
    Drained,
}

impl RuntimeOptions {
    pub(crate) fn checkpoint_directory(&self) -> Option<&PathBuf> {
        self.checkpoint.as_ref().or(self.unused_checkpoint.as_ref())
    }

    /// The least time between the micro-batches of a query with this `sink`, while it keeps up.
    pub fn min_interval(&self, sink: Option<&PathBuf>) -> Duration {
        let mut places = sink.into_iter().chain(&self.checkpoint).chain(&self.rejects);
        let is_live = self.trigger.is_none() && self.until == Until::Stopped;
        if is_live && places.any(|place| is_remote(place)) { S3_INTERVAL } else { Duration::ZERO }
    }

    /// Whether the rows that are set aside have a folder to go to.
    pub fn keeps_rejects(&self) -> bool {
        self.rejects.is_some() || self.checkpoint_directory().is_some()
    }

    /// Opens the query's queue in the pool of threads.
    pub fn job_queue(&self) -> Result<JobQueue> {
        JobQueue::new(&self.thread_pool, self.thread_count(), self.context.clone())
    }

    /// What grants the query its splits in flight.
    pub fn split_limiter(&self) -> SplitLimiter {
        SplitLimiter::new(self.thread_pool.permits.clone(), self.limit(), self.thread_count())
    }

    /// [`QueryContext::buffer_bytes`] for a query that has the memory limit to itself.
    pub fn buffer_bytes(&self) -> usize {
        self.limit().buffer(1)
    }

    /// The number of threads, with the default filled in, as far as the memory limit has room.
    pub fn thread_count(&self) -> usize {
        let wanted = self.threads.or_else(|| std::thread::available_parallelism().ok());
        wanted.map_or(1, NonZeroUsize::get).min(self.limit().max_splits())
    }

    /// The memory limit, with the default filled in.
    pub(crate) fn limit(&self) -> MemoryLimit {
        MemoryLimit(self.memory_limit.unwrap_or_else(default_memory_limit))
    }
}
