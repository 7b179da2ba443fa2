//! The calling side: checks workers, opens sessions, and runs jobs.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use datafusion::error::DataFusionError;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    ChannelResolver, DistributedExt, GetWorkerInfoRequest, RouteTasksEvent, RouteTasksEventResponse,
};
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};
use url::Url;
use uuid::Uuid;
use weirql_types::{Error, Result};

use super::call::Call;
use super::channels::{Channels, url};
use super::message::{self, Merge, Next};
use super::node::Codec;
use super::task::{NOTICE, OPENED, arrived};
use super::{ConnectionLost, Message, Runtime, Security, plan, root_message};

/// How long [`ClusterSession::wait`] waits.
const TICK: Duration = Duration::from_millis(100);

const SHARE_THE_TOKEN: &str = "put the same token in WEIRQL_TOKEN for every process; without it, \
    each user on each machine has their own, in ~/.local/state/weirql/token";

/// A coordinator's connections.
pub(crate) struct ClusterClient {
    pub(super) channels: Channels,
    timeout: Duration,
    uses_token_certificate: bool,
    runtime: Arc<Runtime>,
}

/// What the workers keep for one query. They let go of it when this is dropped, or its process dies.
pub(crate) struct ClusterSession {
    id: u128,
    workers: usize,
    context: Arc<TaskContext>,
    /// The answer to the call that opened it, which does not end.
    notices: SendableRecordBatchStream,
    runtime: Arc<Runtime>,
}

/// Work for every runner of a session.
pub(crate) struct Job {
    /// At least one.
    pub(crate) rounds: usize,
    /// What every task is told.
    pub(crate) request: Bytes,
    /// Per worker, what its first task is told besides.
    pub(crate) inputs: Vec<Bytes>,
}

/// A job that has started. Dropping it gives it up.
pub(crate) struct Running {
    stream: SendableRecordBatchStream,
    merge: Merge,
}

/// What comes of waiting for a job.
pub(crate) enum Event {
    /// Its last round has sent this. Messages come in order of step, and then of worker.
    Message(Message),
    /// A runner has sent this notice.
    Notice(Message),
    /// Nothing has come for a moment.
    Tick,
    /// It has finished.
    Done,
}

impl ClusterClient {
    /// A worker that is silent for `timeout` counts as dead.
    pub(crate) fn new(security: &Security, timeout: Duration, buffer_bytes: usize) -> Result<Self> {
        let channels = Channels::new(security, timeout, buffer_bytes)?;
        let uses_token_certificate = security.authority.is_none();
        Ok(Self { channels, timeout, uses_token_certificate, runtime: Arc::new(Runtime::new(1)?) })
    }

    /// Whether each of these workers answers on a new connection, and would take our calls.
    /// One whose port is shut is given `grace` to start listening.
    pub(crate) fn check(&self, workers: &[String], grace: Duration) -> Vec<Result<()>> {
        let began = Instant::now();
        let ask = async |address: &String| loop {
            let url = url(address)?;
            self.channels.forget(&url);
            let call = async {
                let mut worker = self.channels.get_worker_client_for_url(&url).await?;
                worker.get_worker_info(GetWorkerInfoRequest {}).await
            };
            match timeout(self.timeout, call).await {
                Ok(Err(error)) if is_shut(&error) && began.elapsed() < grace => sleep(TICK).await,
                Ok(answer) => {
                    return answer
                        .map(drop)
                        .map_err(|error| explain(address, &error, self.uses_token_certificate));
                }
                Err(_) => return Err(unreachable(address, "it does not answer")),
            }
        };
        self.runtime.handle().block_on(join_all(workers.iter().map(ask)))
    }

    /// Has each worker open a runner by `request`. One that will not, says why.
    pub(crate) fn open(
        &self,
        workers: &[String],
        request: Bytes,
    ) -> Result<Result<ClusterSession, Message>, ConnectionLost> {
        let urls = workers.iter().map(|address| url(address));
        let urls =
            urls.collect::<Result<_>>().map_err(|error| ConnectionLost(error.to_string()))?;
        let (id, context) = (Uuid::new_v4().as_u128(), self.context(urls)?);
        let call = Call { session: id, round: 0, rounds: 0, request, input: Bytes::new() };
        self.runtime.handle().block_on(async {
            let plan = plan::distributed(&call, vec![Bytes::new(); workers.len()])?;
            let (mut notices, mut opened) = (plan.execute(0, context.clone())?, 0);
            while opened < workers.len() {
                for message in message::open(&arrived(notices.next().await)?) {
                    match message.step {
                        OPENED => opened += 1,
                        NOTICE => {}
                        _ => return Ok(Err(message)),
                    }
                }
            }
            Ok(Ok(ClusterSession {
                id,
                workers: opened,
                context,
                notices,
                runtime: self.runtime.clone(),
            }))
        })
    }

    fn context(&self, urls: Vec<Url>) -> Result<Arc<TaskContext>, DataFusionError> {
        // Task i of every round runs on worker i, which holds its state.
        let pin =
            move |_: RouteTasksEvent<'_>| Some(Ok(RouteTasksEventResponse::new(urls.clone())));
        let config = SessionConfig::new()
            .with_distributed_channel_resolver(self.channels.clone())
            .with_distributed_route_tasks_handler(pin)
            .with_distributed_user_codec(Codec)
            .with_distributed_worker_connection_buffer_budget_bytes(self.channels.received_bytes())?
            .with_distributed_metrics_collection(false)?
            .with_distributed_compression(None)?;
        Ok(Arc::new(TaskContext::default().with_session_config(config)))
    }
}

impl ClusterSession {
    /// Starts a job.
    pub(crate) fn start(
        &self,
        Job { rounds, request, inputs }: Job,
    ) -> Result<Running, ConnectionLost> {
        let _inside = self.runtime.handle().enter();
        let call = Call {
            session: self.id,
            round: 0,
            rounds: rounds as u32,
            request,
            input: Bytes::new(),
        };
        let stream = plan::distributed(&call, inputs)?.execute(0, self.context.clone())?;
        Ok(Running { stream, merge: Merge::new(self.workers) })
    }

    /// Waits a moment for news of a job.
    pub(crate) fn wait(&mut self, job: &mut Running) -> Result<Event, ConnectionLost> {
        self.runtime.handle().block_on(async {
            loop {
                match job.merge.next() {
                    Next::Message(message) => return Ok(Event::Message(message)),
                    Next::Done => return Ok(Event::Done),
                    Next::Waiting => {}
                }
                tokio::select! {
                    biased;
                    rows = self.notices.next() => {
                        let notice = message::open(&arrived(rows)?).next();
                        return Ok(notice.map_or(Event::Tick, Event::Notice));
                    }
                    rows = job.stream.next() => job.merge.add(&arrived(rows)?),
                    () = sleep(TICK) => return Ok(Event::Tick),
                }
            }
        })
    }
}

fn is_shut(error: &(dyn std::error::Error + 'static)) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(io::ErrorKind::ConnectionRefused) || error.source().is_some_and(is_shut)
}

fn explain(address: &str, error: &DataFusionError, uses_token_certificate: bool) -> Error {
    let status = match error {
        DataFusionError::External(cause) => cause.downcast_ref::<Status>(),
        _ => None,
    };
    let cause = root_message(error);
    let refusal = format!("the worker at {address} refuses the call");
    match status.map(Status::code) {
        Some(Code::Unauthenticated) => Error::io(refusal, cause).with_help(SHARE_THE_TOKEN),
        Some(Code::FailedPrecondition) => {
            Error::io(refusal, cause).with_help("install the same version on every machine")
        }
        // The certificates of two tokens have the same name, and differ in their keys.
        _ if uses_token_certificate && cause.contains("BadSignature") => {
            Error::io(format_args!("cannot use the worker at {address}"), "it has another token")
                .with_help(SHARE_THE_TOKEN)
        }
        _ => unreachable(address, &cause),
    }
}

fn unreachable(address: &str, cause: &str) -> Error {
    let help = match cause.contains("certificate") {
        true => {
            "a worker's --tls-cert has to name that host, and be signed by the authority in \
             --tls-ca; for a worker that has none, leave --tls-ca out"
        }
        false => "check that `weirql worker` listens there, and is of this version",
    };
    Error::io(format_args!("cannot reach the worker at {address}"), cause).with_help(help)
}
