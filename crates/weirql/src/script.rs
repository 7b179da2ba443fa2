//! A planned script, and running its queries side by side.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::RecordBatch;
use weirql_connectors::sink::{self, BatchInfo, Sink, SinkFactory};
use weirql_types::{Error, Result, Zone};

use crate::dataflow::Dataflow;
use crate::run::{Controls, on_own_thread, run_query};
use crate::{QuerySummary, Report, RunOptions, StopSignal, Until};

/// Planned statements that are ready to run.
pub struct Script {
    options: RunOptions,
    tasks: Vec<Task>,
}

/// What a statement leaves to be done at run time.
pub(crate) enum Task {
    Text(String),
    Rows(RecordBatch),
    Query(Box<Query>),
}

pub(crate) struct Query {
    pub(crate) name: String,
    /// None for the script's output.
    pub(crate) sink: Option<Arc<dyn SinkFactory>>,
    pub(crate) zone: Zone,
    pub(crate) dataflow: Dataflow,
}

impl Task {
    fn query(&self) -> Option<&Query> {
        match self {
            Self::Query(query) => Some(query),
            Self::Text(_) | Self::Rows(_) => None,
        }
    }

    fn has_sink(&self) -> bool {
        self.query().is_some_and(|query| query.sink.is_some())
    }

    fn is_live(&self, options: &RunOptions) -> bool {
        options.until == Until::Stopped && self.query().is_some_and(|query| !query.dataflow.ends)
    }
}

impl Script {
    pub(crate) fn new(options: RunOptions) -> Self {
        Self { options, tasks: Vec::new() }
    }

    /// Adds a task, unless it cannot run beside the others.
    pub(crate) fn add(&mut self, task: Task) -> Result<()> {
        self.tasks.push(task);
        let queries: Vec<_> = self.tasks.iter().filter_map(Task::query).collect();
        let to_stdout = self.tasks.iter().filter(|task| !task.has_sink());
        if to_stdout.filter(|task| task.is_live(&self.options)).count() > 1 {
            return Err(Error::query("only one live query can write to stdout")
                .with_help("send this one to a sink with INSERT INTO"));
        }
        let feeds = queries.iter().flat_map(|query| &query.dataflow.feeds);
        if feeds.filter(|feed| feed.reads_stdin()).count() > 1 {
            return Err(Error::query("stdin can be read by only one stream of one query")
                .with_help("declare one stream over it, and combine its uses with UNION ALL"));
        }
        if let [earlier @ .., last] = queries.as_slice()
            && last.sink.is_some()
            && earlier.iter().any(|query| query.name == last.name)
        {
            return Err(Error::query(format!("another query already writes to `{}`", last.name))
                .with_help("give each query its own sink, or combine them with UNION ALL"));
        }
        Ok(())
    }

    /// Runs the script, and returns when every query has stopped.
    ///
    /// Queries that write to sinks run side by side. Whatever has no sink writes to `output`, one
    /// statement after another, with a live query last. If one query fails, the others stop.
    pub fn run(
        self,
        output: impl Write + Send + 'static,
        stop: &StopSignal,
        warn: impl Fn(&str) + Sync,
    ) -> Report {
        let Self { options, tasks } = self;
        let failure = OnceLock::new();
        let should_stop = || stop.is_stopped() || failure.get().is_some();
        let controls = Controls { options: &options, should_stop: &should_stop, warn: &warn };
        let output = SharedOutput(Arc::new(Mutex::new(output)));

        let (to_sinks, mut to_output): (Vec<_>, Vec<_>) =
            tasks.into_iter().enumerate().partition(|(_, task)| task.has_sink());
        to_output.sort_by_key(|(_, task)| task.is_live(&options));
        let run_in_turn = |tasks: Vec<(usize, Task)>| {
            let mut summaries = Vec::new();
            for (position, task) in tasks.into_iter().take_while(|_| !should_stop()) {
                let mut summary = None;
                if let Err(error) =
                    on_own_thread(|| run_task(task, &output, controls, &mut summary))
                {
                    _ = failure.set(error);
                }
                summaries.extend(summary.map(|summary| (position, summary)));
            }
            summaries
        };
        let mut summaries: Vec<_> = std::thread::scope(|scope| {
            let lanes = to_sinks.into_iter().map(|task| vec![task]).chain([to_output]);
            let lanes: Vec<_> = lanes.map(|tasks| scope.spawn(|| run_in_turn(tasks))).collect();
            let summaries = lanes.into_iter().map(|lane| lane.join().expect("tasks catch panics"));
            summaries.flatten().collect()
        });
        summaries.sort_by_key(|(position, _)| *position);
        Report {
            queries: summaries.into_iter().map(|(_, summary)| summary).collect(),
            error: failure.into_inner().map(crate::Error::new),
        }
    }
}

fn run_task(
    task: Task,
    output: &SharedOutput,
    controls: Controls<'_>,
    summary: &mut Option<QuerySummary>,
) -> Result<()> {
    let format = controls.options.format.console();
    let console = |schema, zone, headings| -> Result<Box<dyn Sink>> {
        sink::console(Box::new(output.clone()), format, schema, zone, headings)
    };
    match task {
        Task::Text(text) => {
            let mut output = output.clone();
            match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
                Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                    Err(Error::io("cannot write the output", cause))
                }
                _ => Ok(()),
            }
        }
        Task::Rows(rows) => {
            let mut sink = console(rows.schema(), Zone::UTC, false)?;
            sink.begin(&BatchInfo { id: 0, watermark: None })?;
            sink.write(&rows)?;
            sink.commit()
        }
        Task::Query(query) => {
            let Query { name, sink, zone, dataflow } = *query;
            let schema = dataflow.output.schema.clone();
            let sink = match sink {
                Some(factory) => factory.open(schema, dataflow.output.replaces)?,
                None => console(schema, zone, true)?,
            };
            let summary = summary.insert(QuerySummary { name, ..QuerySummary::default() });
            run_query(dataflow, sink, controls, summary)
        }
    }
}

/// The script's output, which each statement borrows in turn.
#[derive(Clone)]
struct SharedOutput(Arc<Mutex<dyn Write + Send>>);

impl Write for SharedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).flush()
    }
}
