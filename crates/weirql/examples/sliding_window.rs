//! Counts generated rows for three seconds, in 10-minute windows that start every 5 minutes. Each
//! row counts in two windows.
//!
//! `queries/sliding_window.sql` does the same from the command line.

use std::io::Write;
use std::time::Duration;

use weirql::{BoxError, Engine, Format, OutputMode, RunOptions, Status};

const COUNTS: &str = "SELECT window, count(*) AS n FROM events
GROUP BY window(timestamp, '10 minutes', '5 minutes')";

fn main() -> Result<(), BoxError> {
    println!("{}", run(std::io::stdout())?);
    Ok(())
}

pub(crate) fn run(mut out: impl Write + Send + 'static) -> Result<Status, BoxError> {
    let engine = Engine::new();
    engine.execute("CREATE STREAM events USING rate OPTIONS (rowsPerSecond '10')")?;

    // Append mode gives a window once it is finished, and only a watermark can tell when that is.
    let mut options = RunOptions::default();
    options.output_mode = Some(OutputMode::Append);
    if let Err(refusal) = engine.query(COUNTS, &options) {
        writeln!(out, "Append mode is refused: {refusal}\n")?;
    }

    options.output_mode = Some(OutputMode::Complete);
    let query = engine.query(COUNTS, &options)?.write_to(out, Format::Table)?;
    query.await_termination(Duration::from_millis(3500))?;
    query.stop()?;
    Ok(query.status())
}
