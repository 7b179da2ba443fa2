//! The programs in `crates/weirql/examples`. They are included here, and not run as binaries, since
//! each binary links DataFusion again.

#![expect(dead_code, reason = "the examples' `main` functions are not called")]

#[path = "../crates/weirql/examples/push_latency.rs"]
mod push_latency;
#[path = "../crates/weirql/examples/reduce.rs"]
mod reduce;
#[path = "../crates/weirql/examples/reduce_by_window.rs"]
mod reduce_by_window;
#[path = "../crates/weirql/examples/sliding_window.rs"]
mod sliding_window;

use std::fs::File;

use weirql::BoxError;

/// What an example gives, and what it prints.
fn outcome<T>(run: impl FnOnce(File) -> Result<T, BoxError>) -> (T, String) {
    let out = tempfile::NamedTempFile::new().unwrap();
    let result = run(out.reopen().unwrap()).unwrap();
    (result, std::fs::read_to_string(out.path()).unwrap())
}

fn assert_one_batch(printed: &str, element: &str) {
    let lines: Vec<_> = printed.lines().collect();
    assert!(lines[1].starts_with("Time: ") && lines[1].ends_with("000 ms"), "{printed}");
    assert_eq!(lines[3..], [element, ""]);
}

#[test]
fn reduce_prints_the_sum() {
    assert_one_batch(&outcome(reduce::run).1, "55");
}

#[test]
fn reduce_by_window_prints_the_last_line_and_the_count() {
    assert_one_batch(&outcome(reduce_by_window::run).1, "(10,10)");
}

#[test]
fn sliding_window_counts_each_row_twice_and_is_refused_append_mode() {
    let (status, printed) = outcome(sliding_window::run);
    let (refusal, tables) = printed.split_once("\n\n").unwrap();
    assert!(refusal.starts_with("Append mode is refused") && refusal.contains("watermark"));
    let last_table = tables.rsplit("Batch").next().unwrap();
    let windows = last_table.lines().filter(|line| line.contains('{'));
    let count =
        |line: &str| line.rsplit(|c: char| !c.is_ascii_digit()).find_map(|n| n.parse::<u64>().ok());
    assert!(status.rows_read > 0);
    assert_eq!(windows.filter_map(count).sum::<u64>(), 2 * status.rows_read, "{printed}");
}

#[test]
fn push_latency_gets_the_right_count_for_each_push() {
    assert_eq!(push_latency::run(250).unwrap().len(), 250);
}
