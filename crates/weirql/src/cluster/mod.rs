//! Connects queries and engines to `weirql-cluster`.

mod query_spec;
mod token;
mod worker;

use std::sync::Arc;

use weirql_cluster::{Coordinator, Security, WorkerPool};
use weirql_connectors::sink::Sink;
use weirql_connectors::store::is_remote;
use weirql_runtime::dataflow::Dataflow;
use weirql_runtime::{Feed, QueryControl, QueryRun, SystemClock};
use weirql_types::Result;

pub(crate) use self::query_spec::check_workers;
use self::query_spec::query_spec;
pub use self::worker::{Worker, WorkerOptions};
use crate::Workers;
use crate::query::{Destination, QueryDefinition};

/// Processes of different versions do not work together.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The workers of one query, each of which has planned it.
pub(crate) struct Cluster(WorkerPool);

impl Cluster {
    /// Has every worker plan the query, and fails unless all can take part.
    pub(crate) fn connect(workers: &Workers, definition: &QueryDefinition) -> Result<Self> {
        let Workers { addresses, token, tls_ca, timeout } = workers.clone();
        let (query, rounds) = (query_spec(definition)?, definition.dataflow.round_count());
        let (version, token) = (VERSION.to_owned(), token::resolve(token)?);
        let security = Security { version, token, authority: tls_ca, identity: None };
        let checkpoint = definition.options.checkpoint.clone().filter(|folder| is_remote(folder));
        let buffer_bytes = definition.options.buffer_bytes();
        WorkerPool::connect(addresses, security, timeout, &query, rounds, checkpoint, buffer_bytes)
            .map(Self)
    }

    /// Makes the micro-batches large enough for all the workers' threads.
    pub(crate) fn scale_batches(&self, feeds: &mut [Feed], destination: &Destination) {
        self.0.scale_batches(feeds, matches!(destination, Destination::Connector(..)));
    }

    /// Runs the query to its end, with this thread as its coordinator.
    pub(crate) fn drive(
        self,
        run: QueryRun,
        dataflow: Dataflow,
        sink: Box<dyn Sink>,
        control: Arc<dyn QueryControl>,
    ) -> Result<()> {
        let coordinator = Coordinator::new(self.0, dataflow, sink, &run.options);
        run.drive(coordinator, control, &SystemClock::new())
    }
}
