//! Queries of one script that read one stream get what each would get alone.

use std::fmt::Write;
use std::fs;

use crate::sandbox::{Sandbox, succeeded};

const STREAM: &str = "CREATE STREAM s (k BIGINT, v BIGINT, w BIGINT) USING csv \
    OPTIONS (path 'in', header 'false', mode 'dropmalformed');";

/// The sorted lines of the files in a folder.
fn lines(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let files = fs::read_dir(sandbox.path().join(folder)).unwrap();
    let text: String = files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_row_is_malformed_only_for_the_queries_that_read_its_bad_column() {
    let sandbox = Sandbox::new();
    for part in 0..3 {
        let mut text = String::new();
        for row in 0..12_000 {
            let w = if part == 1 && row % 5000 == 4999 { "x" } else { "1" };
            writeln!(text, "{},{row},{w}", row % 7).unwrap();
        }
        sandbox.write(&format!("in/p={part}/rows.csv"), text);
    }
    let calls = ["count(*)", "sum(v)", "sum(w)", "sum(v + w)", "sum(w)"];
    let insert = |sink: String, call: &str| {
        format!(
            "CREATE SINK {sink} USING json OPTIONS (path '{sink}'); \
             INSERT INTO {sink} SELECT k, {call} AS n FROM s GROUP BY k EMIT COMPLETE;"
        )
    };
    let run = |sql: &str| {
        let sql = format!("{STREAM} {sql}");
        succeeded(sandbox.run(&["-c", &sql, "--drain", "--memory-limit", "128MB"], ""))
    };
    let together = calls.iter().enumerate().map(|(at, call)| insert(format!("shared{at}"), call));
    run(&together.collect::<String>());
    for (at, call) in calls.iter().enumerate() {
        run(&insert(format!("alone{at}"), call));
        let alone = lines(&sandbox, &format!("alone{at}"));
        assert_eq!(alone.len(), 7);
        assert_eq!(lines(&sandbox, &format!("shared{at}")), alone, "{call}");
    }
}
