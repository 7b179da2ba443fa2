//! `--metrics`: what the queries are doing, for Prometheus and for health checks.

mod address;
mod series;
mod server;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::Histogram;
use weirql::{Progress, Query, Status};

pub(crate) use self::address::parse_address;
pub(crate) use self::server::serve;
use crate::lock::lock;

/// The upper bounds of the buckets of batch times, in seconds.
const BUCKETS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];

/// The latest query of each name. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics(Arc<Mutex<BTreeMap<String, Entry>>>);

type Entry = (Arc<Query>, Commits);

/// One query's micro-batches. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Commits {
    durations: Histogram,
    latest: Arc<Mutex<Option<Instant>>>,
}

/// One query at one moment.
#[derive(Debug)]
struct Reading {
    name: String,
    status: Status,
    is_running: bool,
    has_failed: bool,
    durations: Histogram,
    since_commit: Option<Duration>,
}

impl Metrics {
    /// Lists a query, in the place of one of its name that has stopped.
    pub(crate) fn add(&self, query: Arc<Query>, commits: Commits) {
        let mut queries = lock(&self.0);
        if !queries.get(query.name()).is_some_and(|(earlier, _)| earlier.is_active()) {
            queries.insert(query.name().to_owned(), (query, commits));
        }
    }

    fn read(&self) -> Vec<Reading> {
        let reading = |(query, commits): &Entry| {
            let outcome = query.await_termination(Duration::ZERO);
            Reading {
                name: query.name().to_owned(),
                status: query.status(),
                is_running: matches!(outcome, Ok(false)),
                has_failed: outcome.is_err(),
                durations: commits.durations.clone(),
                since_commit: lock(&commits.latest).map(|latest| latest.elapsed()),
            }
        };
        lock(&self.0).values().map(reading).collect()
    }

    /// Whether no query has failed, and the text of `/healthz`. It names no server and quotes no
    /// error, since anyone who can reach the port may read it.
    fn health(&self) -> (bool, String) {
        let readings = self.read();
        let is_well = !readings.iter().any(|reading| reading.has_failed);
        let mut text = if is_well { "ok\n" } else { "failed\n" }.to_owned();
        for Reading { name, status, has_failed, .. } in &readings {
            if *has_failed {
                text += &format!("{name}: failed\n");
            } else if status.waiting_for.is_some() {
                text += &format!("{name}: waiting\n");
            }
        }
        (is_well, text)
    }
}

impl Commits {
    pub(crate) fn new() -> Self {
        Self { durations: Histogram::new(BUCKETS), latest: Arc::default() }
    }

    pub(crate) fn record(&self, progress: &Progress) {
        self.durations.observe(progress.duration.as_secs_f64());
        *lock(&self.latest) = Some(Instant::now());
    }
}
