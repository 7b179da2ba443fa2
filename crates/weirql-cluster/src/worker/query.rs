//! What a worker keeps for one query.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::transport::{NoticeSender, Task, TaskRunner, WorkerSlot};
use weirql_connectors::sink::{SinkFactory, SinkSpec};
use weirql_connectors::source::{SourceFactory, SourceSpec};
use weirql_runtime::dataflow::TableRows;
use weirql_types::{Error, QueryContext, QueryHooks, Result};

use super::compute_lock::ComputeLock;
use super::planner::QueryPlanner;
use super::round::Round;
use super::task_output::TaskOutput;
use crate::protocol::{self, JobKind, JobSpec, Notice, QuerySpec};
use weirql_runtime::Monitor;
use weirql_runtime::dataflow::{Dataflow, Share};
use weirql_runtime::{JobQueue, RuntimeOptions, contain, spawn};

pub(super) struct WorkerQuery {
    pub(super) worker: usize,
    /// Each has its stages, and leaves the others empty.
    rounds: Vec<Monitor<Round>>,
    /// By round and table, the rows that have come for the next batch.
    pub(super) broadcast_tables: Monitor<Vec<BTreeMap<usize, TableRows>>>,
    pub(super) sources: Vec<Option<SourceSpec>>,
    pub(super) sink: Option<SinkSpec>,
    pub(super) define_source: fn(SourceSpec) -> Result<Arc<dyn SourceFactory>>,
    pub(super) define_sink: fn(SinkSpec) -> Result<Arc<dyn SinkFactory>>,
    pub(super) options: RuntimeOptions,
    pub(super) pool: JobQueue,
    compute_lock: ComputeLock,
    /// The context holds it weakly. It comes last, so that a call which still waits for a server
    /// hears of the end while the other fields are dropped.
    reporter: Arc<OutageReporter>,
}

/// Tells the coordinator when a worker waits for a broker or a store.
struct OutageReporter {
    notices: NoticeSender,
    /// Whether the query is past its start.
    is_running: AtomicBool,
}

impl WorkerQuery {
    /// Plans the query, to run on the threads and memory of `own`.
    pub(super) fn open<P: QueryPlanner>(
        planner: &P,
        own: &RuntimeOptions,
        query: QuerySpec<P::SerializedPlan>,
        WorkerSlot { worker, workers }: WorkerSlot,
        notices: NoticeSender,
    ) -> Result<Self> {
        let QuerySpec { plan, sources, base_dirs, sink, max_lead, keeps_rejects, until } = query;
        let (plan, mut environment) = planner.plan(&plan)?;
        (environment.max_lead, environment.share) = (max_lead, Share { worker, workers }.into());
        for (id, base_dir) in base_dirs {
            environment.sources.entry(id).and_modify(|source| source.base_dir = base_dir);
        }
        environment.memory = environment.memory.for_rounds();
        let reporter = Arc::new(OutageReporter { notices, is_running: false.into() });
        let context = QueryContext::default();
        context.attach(&reporter);
        let options = RuntimeOptions {
            context,
            until,
            // They go to the coordinator, so only whether there is a folder counts.
            rejects: keeps_rejects.then(Default::default),
            ..own.clone()
        };
        let mut rounds = Vec::new();
        loop {
            let dataflow = Dataflow::compile(&plan, &environment, &options)?;
            let count = dataflow.round_count();
            rounds.push(Monitor::new(Round::new(rounds.len(), dataflow)));
            if rounds.len() == count {
                break;
            }
        }
        let (pool, compute_lock) = (options.job_queue()?, ComputeLock::default());
        let broadcast_tables = Monitor::new(rounds.iter().map(|_| BTreeMap::new()).collect());
        Ok(Self {
            worker,
            rounds,
            broadcast_tables,
            sources,
            sink,
            define_source: P::define_source,
            define_sink: P::define_sink,
            options,
            pool,
            compute_lock,
            reporter,
        })
    }

    fn execute(&self, Task { round, request, input, inbox, outbox }: Task) {
        let mut output = TaskOutput::new(
            self.compute_lock.take(),
            outbox,
            self.worker,
            round,
            self.rounds.len(),
        );
        let outcome = contain(|| {
            let round =
                self.rounds.get(round).ok_or_else(|| Error::internal("there is no such round"))?;
            let job: JobSpec = protocol::read(&mut &request[..])?;
            self.reporter
                .is_running
                .store(!matches!(job.kind, JobKind::CheckAccess(_)), Ordering::Relaxed);
            round.update_quietly(|round| round.execute(self, job, &input, inbox, &mut output))
        });
        output.finish(outcome);
    }
}

impl TaskRunner for WorkerQuery {
    fn start(self: Arc<Self>, task: Task) {
        // Without a thread the task is dropped, which breaks its job.
        _ = spawn(move || self.execute(task));
    }
}

impl OutageReporter {
    fn tell(&self, notice: &Notice) {
        protocol::write(notice, Vec::new()).into_iter().for_each(|body| self.notices.send(body));
    }
}

impl QueryHooks for OutageReporter {
    fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Relaxed)
    }

    fn is_stopping(&self) -> bool {
        self.notices.is_closed()
    }

    fn warn(&self, warning: &str) {
        self.tell(&Notice::Warning(warning.to_owned()));
    }

    fn set_waiting(&self, peer: &str, is_waiting: bool) {
        self.tell(&Notice::WaitsFor(peer.to_owned(), is_waiting));
    }
}
