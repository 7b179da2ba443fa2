//! `--memory-limit`: spilled state gives the same rows, and what cannot spill says so.

mod in_flight;
mod large_values;
mod queries;
mod query_grammar;
mod random_queries;
mod shared_scans;
mod sinks;
mod slow_reader;
mod sort_and_over;
mod stream_joins;

use rand::prelude::*;
use serde_json::Value;

use self::queries::{QUERIES, STREAMS};
use crate::sandbox::{Outcome, Sandbox};

const TINY: [&str; 2] = ["--memory-limit", "128KB"];

/// Three batches of two files. The last has few rows and is far ahead, so most pages only expire.
fn input() -> Sandbox {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(5));
    for (file, (rows, second)) in
        [(1200, 0), (1200, 20), (1200, 40), (1200, 60), (20, 85), (20, 200)].into_iter().enumerate()
    {
        let row = |_| {
            let (k, v) = (random.random_range(0..3000), random.random_range(-50..50));
            let millis = 1_741_003_200_000_i64 + second * 1000 + random.random_range(0..30_000);
            let name =
                if k % 97 == 0 { String::new() } else { format!("{k:0>0$}", k as usize % 24) };
            format!("{millis},{k},{name},{v}\n")
        };
        sandbox.write(&format!("in/{file}.csv"), (0..rows).map(row).collect::<String>());
    }
    sandbox
}

fn run(sandbox: &Sandbox, query: &str, flags: &[&str]) -> Outcome {
    let sql = format!("{STREAMS} {query}");
    sandbox.run(&[&["-c", &sql, "--drain", "--format", "batches"], flags].concat(), "")
}

/// Each row with the number of its batch, sorted.
fn rows(outcomes: &[Outcome]) -> Vec<(u64, String)> {
    let mut rows = Vec::new();
    for outcome in outcomes {
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        for line in outcome.stdout.lines() {
            let batch: Value = serde_json::from_str(line).unwrap();
            let number = batch["batchId"].as_u64().unwrap();
            rows.extend(batch["rows"].as_array().unwrap().iter().map(|r| (number, r.to_string())));
        }
    }
    rows.sort_unstable();
    rows
}

#[test]
fn every_query_spills_and_a_temporary_directory_that_is_missing_is_named() {
    let sandbox = input();
    for query in QUERIES {
        let mut command = sandbox.command();
        command.args(["-c", &format!("{STREAMS} {query}"), "--drain"]).args(TINY);
        let output = command.env("TMPDIR", sandbox.path().join("gone")).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success(), "{query} does not spill");
        assert!(
            ["cannot spill state to", "gone", "TMPDIR"].iter().all(|s| stderr.contains(s)),
            "{stderr}"
        );
    }
}

#[test]
fn spilled_state_gives_the_same_rows_in_the_same_batches() {
    let sandbox = input();
    for query in QUERIES {
        let calm = rows(&[run(&sandbox, query, &[])]);
        assert!(!calm.is_empty(), "{query}");
        for threads in ["1", "3"] {
            let spilled = run(&sandbox, query, &[TINY, ["--threads", threads]].concat());
            assert!(rows(&[spilled]) == calm, "on {threads} threads: {query}");
        }
    }
}

#[test]
fn spilled_state_resumes_from_a_checkpoint() {
    let sandbox = input();
    for (number, query) in QUERIES.iter().enumerate() {
        let directory = format!("checkpoint{number}");
        let legs = [("3", "1"), ("1", "1"), ("2", "9")].map(|(threads, batches)| {
            let own = ["--checkpoint", &directory, "--threads", threads, "--max-batches", batches];
            run(&sandbox, query, &[&TINY[..], &own].concat())
        });
        assert!(rows(&legs) == rows(&[run(&sandbox, query, &[])]), "{query}");
    }
}

/// Each batch has too many keys for memory, so the input waits for a window's end, a stop or a snapshot.
#[test]
fn input_that_is_put_off_gives_the_same_rows_in_the_same_batches() {
    let sandbox = Sandbox::new();
    for file in 0..12_i64 {
        let row = |row: i64| {
            let (millis, k) =
                (1_741_003_200_000 + file * 10_000 + row, (row * 7 + file * 999) % 20_011);
            format!("{millis},{k},,{row}\n")
        };
        sandbox.write(&format!("in/{file:02}.csv"), (0..6000).map(row).collect::<String>());
    }
    for keys in ["k", "window(ts, '80 seconds'), k", "window(ts, '120 seconds', '60 seconds'), k"] {
        let query = format!(
            "SELECT k, count(*), sum(v / 7), last(v) FROM timed GROUP BY {keys}
             HAVING k % 50 = 0 OR count(*) < 0 EMIT APPEND"
        );
        let limited = |more: &[&str]| {
            run(&sandbox, &query, &[&["--memory-limit", "1MB", "--threads", "1"], more].concat())
        };
        let (calm, saved) = (rows(&[run(&sandbox, &query, &[])]), format!("saved{}", keys.len()));
        assert!(!calm.is_empty() && rows(&[limited(&[])]) == calm, "{query}");
        let legs =
            ["3", "9"].map(|batches| limited(&["--checkpoint", &saved, "--max-batches", batches]));
        assert!(rows(&legs) == calm, "{query}");
    }
}

#[test]
fn spilled_state_is_still_reported() {
    let sandbox = input();
    let reports = [&[][..], &TINY].map(|limit| {
        let flags = [limit, &["--max-batches", "2", "--progress", "progress.jsonl"]].concat();
        let summary = run(&sandbox, QUERIES[0], &flags).stderr;
        let progress = std::fs::read_to_string(sandbox.path().join("progress.jsonl")).unwrap();
        let last: Value = serde_json::from_str(progress.lines().last().unwrap()).unwrap();
        let figure = |name: &str| last["stateOperators"][0][name].as_u64().unwrap();
        assert!(figure("memoryUsedBytes") > 128 << 10 && summary.contains("still open"));
        (figure("numRowsTotal"), summary)
    });
    assert_eq!(reports[0], reports[1]);
}

#[test]
fn what_cannot_spill_stops_with_an_error_that_names_it() {
    let sandbox = input();
    for (query, culprit) in [
        (
            "SELECT k, sum(v) OVER () AS total FROM e EMIT CHANGES",
            "the state of `Over sum(v)` cannot",
        ),
        (
            "SELECT k < 0, size(collect_list(repeat(name, 9))) FROM e GROUP BY 1 EMIT UPDATE",
            "one key in `Aggregate",
        ),
    ] {
        assert_eq!(run(&sandbox, query, &[]).status, 0);
        let Outcome { status, stderr, .. } = run(&sandbox, query, &TINY);
        assert!(status != 0 && stderr.contains(culprit), "{stderr}");
        assert!(stderr.contains("64KB of the 128KB; raise --memory-limit"), "{stderr}");
    }
}
