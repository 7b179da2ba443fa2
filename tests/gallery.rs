//! Every example in `queries/`, run as its `Try:` comment says.

use std::path::Path;

use crate::sandbox::{Outcome, Sandbox, check_each};

/// Each file's rows as CSV, and a part of its stderr.
const ANSWERS: &[(&str, &str, &str)] = &[
    ("changes.sql", "home_clicks,_diff 2,1 2,-1 3,1 3,-1 5,1", "read 8 rows"),
    ("late_rows.sql", "start,n 12:00,3 12:10,3 12:20,1", "would have kept"),
    ("malformed_rows.sql", "meter,total north,12 south,15", "line 4"),
    ("reduce.sql", "total 55", "read 2 rows"),
    ("reduce_by_window.sql", "line,n 10,10 10,10", "read 10 rows"),
    ("side_by_side.sql", "name,takings Oslo,17 cake,17 Lima,12 tea,12", "by_item: read 5 rows"),
    ("subtotals.sql", "place,takings Lima,12 Oslo,17 all,29", "read 5 rows"),
    ("word_count.sql", "word,n the,4 river,2 weir,2", "read 2 rows"),
];

/// The tests of their connectors run these.
const NEED_SERVERS: &[&str] = &["kafka_sink.sql", "kafka_source.sql", "socket_word_count.sql"];

#[test]
fn gallery() {
    check_each("queries", "sql", |file| {
        let name = file.file_name().unwrap().to_str().unwrap();
        if name == "sliding_window.sql" {
            return counts_each_row_twice(&run(file, "batches"));
        }
        if NEED_SERVERS.contains(&name) {
            return;
        }
        let (_, rows, message) =
            ANSWERS.iter().find(|(file, ..)| *file == name).expect("an answer");
        let Outcome { stdout, stderr, .. } = run(file, "csv");
        assert_eq!(stdout.lines().collect::<Vec<_>>().join(" "), *rows);
        assert!(stderr.contains(message), "{stderr}");
    });
}

fn run(file: &Path, format: &str) -> Outcome {
    let sql = std::fs::read_to_string(file).unwrap();
    let call = format!("-- Try: weirql run queries/{}", file.file_name().unwrap().display());
    let flags = sql.lines().find_map(|line| line.strip_prefix(&call)).expect("a Try: comment");
    let mut arguments = vec!["run", file.to_str().unwrap(), "--format", format];
    arguments.extend(flags.split_whitespace());
    let outcome = Sandbox::new().run(&arguments, "");
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome
}

/// The number of rows depends on the clock.
fn counts_each_row_twice(outcome: &Outcome) {
    let last: serde_json::Value =
        serde_json::from_str(outcome.stdout.lines().last().unwrap()).unwrap();
    let counts = last["rows"].as_array().unwrap().iter().map(|row| row["n"].as_u64().unwrap());
    let rows = counts.sum::<u64>() / 2;
    assert!(
        rows > 0 && outcome.stderr.starts_with(&format!("read {rows} rows")),
        "{}",
        outcome.stderr
    );
}
