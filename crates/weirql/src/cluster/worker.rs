//! A process, or a part of one, that serves other processes' queries.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use weirql_cluster::{QueryPlanner, Security, Server};
use weirql_connectors::sink::{SinkFactory, SinkSpec};
use weirql_connectors::source::{SourceFactory, SourceSpec};
use weirql_plan::StreamingPlan;
use weirql_runtime::RuntimeOptions;
use weirql_runtime::dataflow::Environment;
use weirql_types::Result;

use crate::planner::replan::replan;
use crate::serialized_plan::SerializedQuery;
use crate::{Engine, Error, connect};

/// How a [`Worker`] listens and computes.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// The secret that callers must show; by default that in `WEIRQL_TOKEN`, or else the one that
    /// weirql makes for the user and keeps in `~/.local/state/weirql/token`.
    pub token: Option<String>,
    /// The PEM file of a certificate to use in place of the one that follows from the token.
    /// It needs the next two.
    pub tls_cert: Option<PathBuf>,
    /// The PEM file of that certificate's key.
    pub tls_key: Option<PathBuf>,
    /// The PEM file of the authority that has signed the other workers' certificates.
    pub tls_ca: Option<PathBuf>,
    /// The threads that each query computes on. The default is one per core.
    pub threads: Option<NonZeroUsize>,
    /// As [`crate::RunOptions::memory_limit`].
    pub memory_limit: Option<u64>,
}

/// Takes part in the queries of those who name its address in [`crate::Workers`].
///
/// It reads and writes files for any caller that has its token. Dropping it stops it, without
/// waiting: its port closes a moment later, and a task that has begun may still finish.
#[must_use = "dropping a worker stops it"]
pub struct Worker(Server);

struct WorkerPlanner {
    engine: Engine,
    memory_limit: Option<u64>,
}

impl Engine {
    /// Starts a worker at `HOST:PORT`, or at a bare port on loopback. Port 0 takes a free one.
    ///
    /// Its queries can call the functions that are registered here, and see nothing else of this
    /// engine.
    pub fn serve(&self, listen: &str, options: &WorkerOptions) -> Result<Worker, Error> {
        let WorkerOptions { token, tls_cert, tls_key, tls_ca, threads, memory_limit } =
            options.clone();
        let given = [&tls_cert, &tls_key, &tls_ca].into_iter().flatten().count();
        if !matches!(given, 0 | 3) {
            let error = weirql_types::Error::query(
                "a worker with a certificate of its own needs its key, and the authority of the others",
            );
            return Err(Error::new(
                error.with_help("give all of --tls-cert, --tls-key and --tls-ca"),
            ));
        }
        let (version, identity) = (super::VERSION.to_owned(), tls_cert.zip(tls_key));
        let token = super::token::resolve(token).map_err(Error::new)?;
        let security = Security { version, token, authority: tls_ca, identity };
        let thread_pool = self.state.thread_pool.clone();
        let options =
            RuntimeOptions { threads, thread_pool, memory_limit, ..RuntimeOptions::default() };
        weirql_cluster::serve(
            listen,
            &security,
            options,
            WorkerPlanner { engine: self.clone(), memory_limit },
        )
        .map(Worker)
        .map_err(Error::new)
    }
}

impl Worker {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }
}

impl QueryPlanner for WorkerPlanner {
    type SerializedPlan = SerializedQuery;

    fn plan(&self, serialized: &SerializedQuery) -> Result<(StreamingPlan, Environment)> {
        replan(&self.engine.state, serialized, self.memory_limit)
    }

    fn define_source(spec: SourceSpec) -> Result<Arc<dyn SourceFactory>> {
        connect::define_source(spec)
    }

    fn define_sink(spec: SinkSpec) -> Result<Arc<dyn SinkFactory>> {
        connect::define_sink(spec)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.address()).finish()
    }
}

/// The token is left out.
impl fmt::Debug for WorkerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("WorkerOptions").field("tls_cert", &self.tls_cert))
            .field("threads", &self.threads)
            .field("memory_limit", &self.memory_limit)
            .finish_non_exhaustive()
    }
}
