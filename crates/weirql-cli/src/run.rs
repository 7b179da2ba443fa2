//! Runs a script until it ends, its time is up or a signal comes, and sums it up.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use weirql::{Report, Script, StopSignal};

use crate::arguments::Arguments;
use crate::{FAILED, tell};

pub(crate) fn run(script: Script, arguments: &Arguments) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let report = match runtime.and_then(|rt| rt.block_on(supervise(script, arguments.duration))) {
        Ok(report) => report,
        Err(cause) => {
            tell(format_args!("error: cannot watch for signals: {cause}"));
            return ExitCode::from(FAILED);
        }
    };
    for summary in report.queries.iter().filter(|_| !arguments.quiet) {
        match report.queries.len() {
            1 => tell(format_args!("{summary}")),
            _ => tell(format_args!("{}: {summary}", summary.name)),
        }
    }
    let Some(error) = report.error else { return ExitCode::SUCCESS };
    tell(format_args!("error: {error}"));
    ExitCode::from(FAILED)
}

async fn supervise(script: Script, duration: Option<Duration>) -> io::Result<Report> {
    let mut signals = Signals::new()?;
    let stop = StopSignal::new();
    let mut running = tokio::task::spawn_blocking({
        let stop = stop.clone();
        move || script.run(io::stdout(), &stop, |warning| tell(format_args!("warning: {warning}")))
    });
    let time_is_up = tokio::time::sleep(duration.unwrap_or(Duration::MAX));
    let mut time_is_up = std::pin::pin!(time_is_up);
    let mut was_signalled = false;
    loop {
        tokio::select! {
            report = &mut running => return Ok(report?),
            () = &mut time_is_up, if duration.is_some() && !stop.is_stopped() => stop.stop(),
            () = signals.next() => {
                if std::mem::replace(&mut was_signalled, true) {
                    tell(format_args!("error: stopped again, so the running micro-batch is abandoned"));
                    std::process::exit(FAILED.into());
                }
                stop.stop();
            }
        }
    }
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
