//! Adds up the numbers in each batch of a watched directory. It prints `55`.
//!
//! `queries/reduce.sql` does the same in SQL.

use std::io::Write;
use std::time::Duration;

use weirql::typed::StreamingContext;
use weirql::{BoxError, RunOptions, Until};

fn main() -> Result<(), BoxError> {
    run(std::io::stdout())
}

pub(crate) fn run(out: impl Write + Send + 'static) -> Result<(), BoxError> {
    let directory = tempfile::tempdir()?;

    let context = StreamingContext::new(Duration::from_secs(1));
    context
        .text_file_stream(directory.path())
        .flat_map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>())
        .filter(|word| !word.is_empty())
        .map(|word| word.parse::<i64>().expect("the files hold only numbers"))
        .reduce(|a, b| a + b)
        .print_to(out)?;

    std::fs::write(directory.path().join("numbers.txt"), "1 2 3 4 5\n6 7 8 9 10\n")?;

    // With a plain start(), the query would go on watching for more files.
    let mut options = RunOptions::default();
    options.until = Until::CaughtUp;
    Ok(context.start_with_options(&options)?.wait()?)
}
