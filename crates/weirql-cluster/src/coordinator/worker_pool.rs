//! The workers of one query, as its coordinator sees them: who is left, and a job's way there and back.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::transport::{
    ClusterClient, ClusterSession, ConnectionLost, Event, Job, Message, Running, Security,
};
use serde::Serialize;
use weirql_connectors::sink::new_owner;
use weirql_runtime::dataflow::TableRows;
use weirql_types::{Error, QueryContext, Result};

use super::outages::WorkerOutages;
use crate::protocol::{self, Failure, Header, JobKind, JobSpec, QuerySpec, TaskReport};
use crate::rows::Rows;
use weirql_runtime::dataflow::InputPort;
use weirql_runtime::{Feed, on_own_thread};

/// A job may break this often in a row although every worker answers.
const MOST_UNEXPLAINED: usize = 3;
/// A worker that was started along with the query has this long to open its port.
const TIME_TO_LISTEN: Duration = Duration::from_secs(2);
/// A job takes about this much of a table to the workers, in all. Each waits only ten seconds for
/// its task to arrive.
const BROADCAST_BYTES: usize = 8 << 20;
/// After a failure, the other workers have this long to tell of the files that they have written.
const TIME_TO_REPORT: Duration = Duration::from_secs(10);
/// A micro-batch of the default size has 16 splits, which is two each for this many threads.
const THREADS_PER_DEFAULT_BATCH: usize = 8;
/// The most that a batch grows if the coordinator writes it to a sink alone, as in one transaction.
const MOST_GROWTH_FOR_ONE_WRITER: usize = 4;

/// The workers of one query, with a session on each.
pub struct WorkerPool {
    /// It comes first, so that it is closed while there is a network to say so.
    session: Option<ClusterSession>,
    client: ClusterClient,
    /// Those that are still trusted. A worker's number is its place here.
    pub(super) workers: Vec<String>,
    query: Vec<u8>,
    /// Whether the workers can define each feed's source, and the sink.
    pub(super) has_source: Vec<bool>,
    pub(super) has_sink: bool,
    rounds: usize,
    /// The most threads that a worker has.
    threads: usize,
    /// The least memory that a worker, or the coordinator, has for a shuffle.
    pub(super) buffer_bytes: usize,
    /// It is the query's once that has a coordinator. Until then no worker waits for a server.
    pub(super) context: QueryContext,
    outages: WorkerOutages,
    unexplained: usize,
}

/// Why a job did not finish.
pub(super) enum JobError {
    /// Nothing is wrong with the query, so the job may be tried again.
    ConnectionLost(ConnectionLost),
    Failed(Error),
}

impl From<ConnectionLost> for JobError {
    fn from(lost: ConnectionLost) -> Self {
        Self::ConnectionLost(lost)
    }
}

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Takes what the last round of a job sends.
pub(super) trait Receiver {
    /// `rest` is as [`protocol::read_rows`] takes it.
    fn rows(&mut self, worker: usize, input_port: InputPort, rest: &[u8]) -> Result<()>;

    fn report(&mut self, worker: usize, report: TaskReport) -> Result<()>;
}

/// For the jobs that give no rows.
impl Receiver for Vec<(usize, TaskReport)> {
    fn rows(&mut self, _: usize, _: InputPort, _: &[u8]) -> Result<()> {
        Err(Error::internal("a worker sent rows between two batches"))
    }

    fn report(&mut self, worker: usize, report: TaskReport) -> Result<()> {
        self.push((worker, report));
        Ok(())
    }
}

impl WorkerPool {
    /// Has every worker plan the query, and fails unless all can take part, and can reach the
    /// `checkpoint` if that is on S3.
    pub fn connect(
        addresses: Vec<String>,
        security: Security,
        timeout: Duration,
        query: &QuerySpec<impl Serialize>,
        rounds: usize,
        checkpoint: Option<PathBuf>,
        buffer_bytes: usize,
    ) -> Result<Self> {
        let has_source = query.sources.iter().map(Option::is_some).collect();
        let (has_sink, query) = (query.sink.is_some(), protocol::write(query, Vec::new())?);
        // The caller's thread may be one of an async runtime.
        on_own_thread(move || {
            let client = ClusterClient::new(&security, timeout, buffer_bytes)?;
            client.check(&addresses, TIME_TO_LISTEN).into_iter().collect::<Result<()>>()?;
            let (session, context, outages) = Default::default();
            let mut cluster = Self {
                session,
                client,
                workers: addresses,
                query,
                has_source,
                has_sink,
                rounds,
                threads: 1,
                buffer_bytes,
                context,
                outages,
                unexplained: 0,
            };
            match cluster.open().and_then(|()| cluster.check_access(checkpoint)) {
                Ok(()) => Ok(cluster),
                Err(JobError::Failed(error)) => Err(error),
                Err(JobError::ConnectionLost(lost)) => Err(cluster.diagnose(lost)),
            }
        })
    }

    /// Makes the micro-batches of the sources that workers read large enough for all their threads.
    pub fn scale_batches(&self, feeds: &mut [Feed], writes_to_connector: bool) {
        let mut factor = self.workers.len() * self.threads.div_ceil(THREADS_PER_DEFAULT_BATCH);
        if writes_to_connector && !self.has_sink {
            factor = factor.min(MOST_GROWTH_FOR_ONE_WRITER);
        }
        for (feed, _) in feeds.iter_mut().zip(&self.has_source).filter(|(_, is_read)| **is_read) {
            feed.source.scale_batches(factor as u64);
        }
    }

    /// Has the workers start again, with no state.
    pub(super) fn open(&mut self) -> Result<(), JobError> {
        match self.client.open(&self.workers, self.query.clone().into())? {
            Ok(session) => self.session = Some(session),
            Err(Message { from, body, .. }) => {
                let error = Error::from(protocol::read::<Failure>(&mut body.as_slice())?);
                let worker = &self.workers[from];
                return Err(error
                    .context(format!("the worker at {worker} refuses the query"))
                    .into());
            }
        }
        Ok(())
    }

    /// Has the workers call each other, and try all that they will read and write.
    fn check_access(&mut self, checkpoint: Option<PathBuf>) -> Result<(), JobError> {
        let mut reports: Vec<(usize, TaskReport)> = Vec::new();
        self.run(JobKind::CheckAccess(checkpoint), Vec::new(), &mut reports)?;
        self.threads = reports.iter().map(|(_, report)| report.threads).fold(1, usize::max);
        self.buffer_bytes =
            reports.iter().fold(self.buffer_bytes, |it, (_, own)| it.min(own.buffer_bytes));
        match reports.into_iter().find_map(|(worker, it)| Some((worker, it.access_error?))) {
            Some((worker, access_error)) => {
                Err(self.worker_error(worker, access_error.into()).into())
            }
            None => Ok(()),
        }
    }

    /// Runs a job, in which each worker's first task has one of the `inputs`.
    pub(super) fn run(
        &mut self,
        kind: JobKind,
        mut inputs: Vec<Vec<u8>>,
        receiver: &mut dyn Receiver,
    ) -> Result<(), JobError> {
        let writes = matches!(&kind, JobKind::Run(it) if it.is_last && it.sink.is_some());
        let job = protocol::write(&JobSpec { attempt: new_owner(), kind }, Vec::new())?;
        inputs.resize(self.workers.len(), Vec::new());
        let inputs = inputs.into_iter().map(Into::into).collect();
        let session = self.session.as_ref().ok_or_else(|| Error::internal("no session is open"))?;
        let mut job = session.start(Job { rounds: self.rounds, request: job.into(), inputs })?;
        let outcome = self.receive_results(&mut job, receiver, None);
        if writes && matches!(outcome, Err(JobError::Failed(_))) {
            // The sink deletes only the files that it has been told of.
            let deadline = Some(Instant::now() + TIME_TO_REPORT);
            _ = self.receive_results(&mut job, receiver, deadline);
        }
        outcome
    }

    /// Takes in what a job sends. With a `deadline` the job has failed, and only reports count.
    fn receive_results(
        &mut self,
        job: &mut Running,
        receiver: &mut dyn Receiver,
        deadline: Option<Instant>,
    ) -> Result<(), JobError> {
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            match self.session.as_mut().expect("the job has started in it").wait(job)? {
                Event::Message(Message { from, body, .. }) => {
                    let mut rest = body.as_slice();
                    match protocol::read(&mut rest)? {
                        Header::TaskReport(report) => {
                            receiver
                                .report(from, *report)
                                .map_err(|it| self.worker_error(from, it))?;
                        }
                        _ if deadline.is_some() => {}
                        Header::Rows(input_port) => receiver.rows(from, input_port, rest)?,
                        Header::Failed(failure) => return Err(Error::from(failure).into()),
                    }
                }
                Event::Notice(Message { from, body, .. }) => {
                    let notice = protocol::read(&mut body.as_slice())?;
                    self.outages.pass_on(notice, &self.workers[from], &self.context);
                }
                Event::Tick => self.outages.check_grace_period(&self.context)?,
                Event::Done => break,
            }
        }
        Ok(())
    }

    /// Gives every worker the rows of a static table, for its next batch.
    pub(super) fn send_table(&mut self, table: usize, all: &TableRows) -> Result<(), JobError> {
        let mut chunks = all.chunks().peekable();
        while chunks.peek().is_some() {
            let (mut rows, mut bytes) = (Vec::new(), 0);
            while let Some(chunk) = chunks.next_if(|_| bytes * self.workers.len() < BROADCAST_BYTES)
            {
                let chunk = chunk?;
                bytes += chunk.bytes();
                rows.push(Rows(chunk));
            }
            let inputs = vec![protocol::write(&rows, Vec::new())?; self.workers.len()];
            self.run(JobKind::Broadcast(table), inputs, &mut Vec::new())?;
        }
        Ok(())
    }

    /// Is told that the query has got further, which a job that is only run again does not show.
    pub(super) fn note_progress(&mut self) {
        self.unexplained = 0;
    }

    /// Names the worker whose set-up is the cause of `error`.
    pub(super) fn worker_error(&self, worker: usize, error: Error) -> Error {
        error.context(format!("the worker at {} cannot take part", self.workers[worker]))
    }

    /// After a broken job, lets go of the workers that do not answer, and says what happens next.
    pub(super) fn drop_lost_workers(&mut self, lost: ConnectionLost) -> Result<Vec<String>> {
        self.close();
        let answers = self.client.check(&self.workers, Duration::ZERO);
        let Some(fault) = answers.iter().find_map(|answer| answer.clone().err()) else {
            self.unexplained += 1;
            return match self.unexplained > MOST_UNEXPLAINED {
                true => Err(unexplained(lost)),
                false => Ok(vec![format!("a job was interrupted ({}), and runs again", lost.0)]),
            };
        };
        let mut alive = answers.iter().map(Result::is_ok);
        self.workers.retain(|_| alive.next() == Some(true));
        let rest = match self.workers.len() {
            0 => {
                let help =
                    "start a worker and run the query again; it resumes from its last commit";
                return Err(fault.context("no worker is left").with_help(help));
            }
            1 => "the one that is left".to_owned(),
            count => format!("the {count} that are left"),
        };
        let faults = answers.into_iter().filter_map(Result::err);
        Ok(faults.map(|it| format!("{}; its work goes to {rest}", it.message())).collect())
    }

    /// The error for a broken job that cannot be run again.
    pub(super) fn diagnose(&mut self, lost: ConnectionLost) -> Error {
        self.close();
        let mut faults =
            self.client.check(&self.workers, Duration::ZERO).into_iter().filter_map(Result::err);
        faults.next().unwrap_or_else(|| unexplained(lost))
    }

    fn close(&mut self) {
        self.session = None;
        self.outages.forget(&self.context);
    }
}

fn unexplained(ConnectionLost(cause): ConnectionLost) -> Error {
    Error::io("a job was interrupted, though every worker answers", cause).with_help(
        "workers call each other too: check that each can reach the others at these addresses, \
         and that all have the same token and --tls-ca",
    )
}
