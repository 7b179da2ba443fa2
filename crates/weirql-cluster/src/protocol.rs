//! What the processes of a cluster say to each other, as CBOR. None of it is stored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weirql_checkpoint::{LogHandle, Part, PartStore};
use weirql_connectors::sink::{BatchInfo, SinkSpec};
use weirql_connectors::source::SourceSpec;
use weirql_operators::{BatchTime, BufferedOutput, Changes};
use weirql_types::{Error, ErrorKind, Result};

use crate::decoded::DecodedBatch;
use crate::rows::Rows;
use weirql_runtime::checkpoint::DroppedColumns;
use weirql_runtime::dataflow::{InputPort, RoundMetrics};
use weirql_runtime::{RemoteSplitReport, RowCounts, Until};

/// All that a worker needs in order to take part in a query.
#[derive(Serialize, Deserialize)]
pub struct QuerySpec<P> {
    /// What its [`crate::QueryPlanner`] makes the plan from.
    pub plan: P,
    /// By feed, for those that workers can read.
    pub sources: Vec<Option<SourceSpec>>,
    /// By source id, where the relative names of its files start.
    pub base_dirs: BTreeMap<usize, PathBuf>,
    /// The sink, if workers can write to it.
    pub sink: Option<SinkSpec>,
    /// As [`weirql_runtime::dataflow::Environment::max_lead`].
    pub max_lead: Option<i64>,
    /// Whether the coordinator keeps the rows that are set aside.
    pub keeps_rejects: bool,
    /// How much input the query processes.
    pub until: Until,
}

/// What every task of a job is told.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobSpec {
    /// Tells the files of this job from those of any other, in any run.
    pub(crate) attempt: String,
    pub(crate) kind: JobKind,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum JobKind {
    /// Find out whether you can use the sources, the sink, and this checkpoint on S3.
    CheckAccess(Option<PathBuf>),
    /// Restore the state of your key groups, and keep a journal from now on.
    Restore(LogHandle, PartStore, DroppedColumns),
    /// Keep more rows of the static table with this number. They are the input of round 0.
    Broadcast(usize),
    Run(Box<BatchStep>),
    /// Write your parts of the snapshot before this batch.
    Save(u64),
    /// Tell which results are still open.
    CountUnemitted,
}

/// All of a micro-batch, or some of a large one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BatchStep {
    pub(crate) info: BatchInfo,
    pub(crate) time: BatchTime,
    pub(crate) is_first: bool,
    pub(crate) is_last: bool,
    /// Above the number of any chain runner so far.
    pub(crate) counter: u64,
    /// The static tables that come into force, with the rows that have been broadcast.
    pub(crate) tables: Vec<usize>,
    /// The configuration of the sink's parallel writers. With none, output goes to the coordinator.
    pub(crate) sink: Option<(Value,)>,
}

/// A split of input.
#[derive(Serialize, Deserialize)]
pub(crate) struct SplitTask {
    /// Its place among those of the job, and among those of the query.
    pub(crate) step: u64,
    pub(crate) number: u64,
    pub(crate) feed: usize,
    pub(crate) content: SplitContent,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SplitContent {
    /// Where the worker finds it.
    At(Value),
    /// The coordinator alone could read it.
    Rows(Vec<DecodedBatch>),
}

/// The head of a message. That of [`Header::Rows`] is followed by a list of [`Rows`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Header {
    Rows(InputPort),
    TaskReport(Box<TaskReport>),
    /// The query has failed, here in the order of its input.
    Failed(Failure),
}

/// What one task has done.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TaskReport {
    /// Each with its step.
    pub(crate) splits: Vec<(u64, RemoteSplitReport)>,
    pub(crate) counts: RowCounts,
    pub(crate) warnings: Vec<String>,
    pub(crate) metrics: RoundMetrics,
    /// By stage, after a [`JobKind::CountUnemitted`].
    pub(crate) buffered: Vec<BufferedOutput>,
    /// What stood in the way of a [`JobKind::CheckAccess`].
    pub(crate) access_error: Option<Failure>,
    /// The threads of its worker.
    pub(crate) threads: usize,
    /// The memory that its worker has for a shuffle.
    pub(crate) buffer_bytes: usize,
    /// The bytes that it has sent to other workers.
    pub(crate) shuffled: u64,
    pub(crate) part: Option<Part>,
    /// The committable of its share of the sink.
    pub(crate) written: Option<Value>,
}

/// What a worker tells of an outage.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Warning(String),
    WaitsFor(String, bool),
}

/// An [`Error`], by the place of its kind in [`KINDS`], its message and its help.
#[derive(Serialize, Deserialize)]
pub(crate) struct Failure(usize, String, Option<String>);

const KINDS: [ErrorKind; 5] =
    [ErrorKind::Query, ErrorKind::Data, ErrorKind::Io, ErrorKind::Callback, ErrorKind::Internal];

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(KINDS.len());
        Self(kind, error.message().to_owned(), error.help().map(str::to_owned))
    }
}

impl From<Failure> for Error {
    fn from(Failure(kind, message, help): Failure) -> Self {
        let error = Error::new(KINDS.get(kind).copied().unwrap_or(ErrorKind::Internal), message);
        help.into_iter().fold(error, Error::with_help)
    }
}

/// Reads the rows that follow the head of a message.
pub(crate) fn read_rows(mut rest: &[u8]) -> Result<Vec<Changes>> {
    Ok(read::<Vec<Rows>>(&mut rest)?.into_iter().map(|rows| rows.0).collect())
}

/// Adds a value to a message.
pub(crate) fn write(value: &impl Serialize, mut message: Vec<u8>) -> Result<Vec<u8>> {
    ciborium::into_writer(value, &mut message)
        .map_err(|cause| Error::query(format!("this cannot be sent to a worker: {cause}")))?;
    Ok(message)
}

/// Takes the next value off a message.
pub(crate) fn read<T: DeserializeOwned>(message: &mut &[u8]) -> Result<T> {
    ciborium::from_reader(message).map_err(|cause| {
        Error::io("a message between coordinator and worker cannot be read", cause)
            .with_help("install the same build of weirql on every machine")
    })
}
