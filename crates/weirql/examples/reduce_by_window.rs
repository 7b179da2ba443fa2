//! Every 5 seconds, gives the last line and the number of lines that two watched directories got in
//! the past 10 seconds. It prints `(10,10)`.
//!
//! `queries/reduce_by_window.sql` does the same in SQL.

use std::io::Write;
use std::time::Duration;

use weirql::typed::StreamingContext;
use weirql::{BoxError, RunOptions};

fn main() -> Result<(), BoxError> {
    run(std::io::stdout())
}

pub(crate) fn run(out: impl Write + Send + 'static) -> Result<(), BoxError> {
    let (low, high) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (length, slide) = (Duration::from_secs(10), Duration::from_secs(5));

    let context = StreamingContext::new(Duration::from_secs(1));
    context
        .text_file_stream(low.path())
        .union(&context.text_file_stream(high.path()))
        .filter(|line| !line.is_empty())
        .map(|line| (line, 1))
        .reduce_by_window(|(_, v1), (k2, v2)| (k2, v1 + v2), length, slide)
        .print_to(out)?;

    // The function keeps the later line, so order matters. Files that are there at the start all
    // land in the first batch, and within a batch a union gives its first stream first.
    std::fs::write(low.path().join("lines.txt"), "1\n2\n3\n4\n5\n")?;
    std::fs::write(high.path().join("lines.txt"), "6\n7\n8\n9\n10\n")?;

    // The fifth batch ends the first slide.
    let mut options = RunOptions::default();
    options.max_batches = Some(5);
    Ok(context.start_with_options(&options)?.wait()?)
}
