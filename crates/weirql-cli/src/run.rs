//! Runs a script until it ends, its time is up or a signal comes, and sums it up.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use weirql::{Action, Error, Format, PlannedQuery, Query, Reply};

use crate::arguments::Arguments;
use crate::{FAILED, tell};

/// How often the running queries are checked for one that has failed.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) fn run(actions: Vec<Action>, arguments: &Arguments) -> ExitCode {
    let mut queries = Vec::new();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.and_then(|rt| rt.block_on(supervise(actions, arguments, &mut queries)));
    for query in queries.iter().filter(|_| !arguments.quiet) {
        let prefix = if queries.len() > 1 { format!("{}: ", query.name()) } else { String::new() };
        tell(format_args!("{prefix}{}", query.status()));
    }
    match outcome {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => tell(format_args!("error: {error}")),
        Err(cause) => tell(format_args!("error: cannot watch for signals: {cause}")),
    }
    ExitCode::from(FAILED)
}

async fn supervise(
    actions: Vec<Action>,
    arguments: &Arguments,
    queries: &mut Vec<Query>,
) -> io::Result<Result<(), Error>> {
    let mut signals = Signals::new()?;
    let outcome = tokio::select! {
        outcome = run_all(actions, arguments.format(), queries) => outcome,
        () = tokio::time::sleep(arguments.duration.unwrap_or(Duration::MAX)) => Ok(()),
        () = signals.next() => Ok(()),
    };
    queries.iter().for_each(Query::request_stop);
    Ok(queries.iter().map(Query::wait).fold(outcome, Result::and))
}

async fn run_all(
    mut actions: Vec<Action>,
    format: Format,
    queries: &mut Vec<Query>,
) -> Result<(), Error> {
    let warning =
        |query: PlannedQuery| query.on_warning(|text| tell(format_args!("warning: {text}")));
    actions.sort_by_key(|action| match action {
        Action::Query(query) if query.has_sink() => 0,
        Action::Query(query) if query.is_live() => 2,
        _ => 1,
    });
    for action in actions {
        match action {
            Action::Query(query) if query.has_sink() => queries.push(warning(query).start()?),
            Action::Query(query) => {
                queries.push(warning(query).write_to(io::stdout(), format)?);
                finish(&queries[queries.len() - 1], queries).await?;
            }
            Action::Analyze(query) => {
                queries.push(warning(query).start()?);
                finish(&queries[queries.len() - 1], queries).await?;
                _ = write!(io::stdout(), "{}", queries[queries.len() - 1].explain());
            }
            Action::Command(command) => match command.run()? {
                Reply::Text(text) => _ = write!(io::stdout(), "{text}"),
                Reply::Rows(rows) => rows.write_to(io::stdout(), format)?,
                _ => {}
            },
            _ => {}
        }
    }
    for query in &*queries {
        finish(query, queries).await?;
    }
    Ok(())
}

/// Waits for one query to stop, or for any to fail.
async fn finish(query: &Query, all: &[Query]) -> Result<(), Error> {
    while tokio::time::timeout(CHECK_INTERVAL, query.wait_async()).await.is_err() {
        all.iter().try_for_each(|other| other.await_termination(Duration::ZERO).map(drop))?;
    }
    query.wait()
}

/// SIGINT and SIGTERM.
struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
