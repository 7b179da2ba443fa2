//! Operators with more keys, rows and timers than fit one chunk, against plain recomputations.

use std::collections::BTreeMap;
use std::fmt::Write;

use rand::prelude::*;
use serde_json::Value;

use crate::sandbox::{Sandbox, succeeded};

const ROWS: i64 = 90_000;
/// In milliseconds, of which each row takes one.
const GAP: i64 = 20_000;

/// The time and value of each key's rows, in order of time.
type Keys = BTreeMap<i64, Vec<(i64, i64)>>;

/// Three files of rows that are a little out of order, with one hot key, and then two rows far ahead.
fn input() -> (Sandbox, Keys) {
    let (sandbox, mut random, mut keys) = (Sandbox::new(), StdRng::seed_from_u64(1), Keys::new());
    let mut times: Vec<_> = (0..ROWS).collect();
    times.chunks_mut(700).for_each(|near| near.shuffle(&mut random));
    for (file, times) in times.chunks(30_000).chain([&[10 * ROWS][..], &[11 * ROWS]]).enumerate() {
        let mut text = String::new();
        for time in times {
            let key = if time % 200 == 0 { 0 } else { random.random_range(1..40_000) };
            let value = random.random_range(0..1000);
            keys.entry(key).or_default().push((*time, value));
            writeln!(text, "{time},{key},{value}").unwrap();
        }
        sandbox.write(&format!("in/{file}.csv"), text);
    }
    keys.values_mut().for_each(|rows| rows.sort_unstable());
    (sandbox, keys)
}

/// The sorted rows of a query that gives a key and a number.
fn run(sandbox: &Sandbox, query: &str) -> Vec<(i64, i64)> {
    let sql = format!(
        "CREATE STREAM raw (ms BIGINT, k BIGINT, v BIGINT) USING csv \
         OPTIONS (path 'in', header 'false', maxFilesPerTrigger '1'); \
         CREATE VIEW e AS SELECT * FROM (SELECT timestamp_millis(ms) AS ts, k, v FROM raw) \
         WATERMARK ts DELAY OF INTERVAL 1 SECOND; {query}"
    );
    let flags = ["--drain", "--format", "csv", "--threads", "2", "--progress", "progress"];
    let stdout = succeeded(sandbox.run(&[&["-c", &sql], &flags[..]].concat(), "")).stdout;
    let pair = |line: &str| {
        let (key, number) = line.split_once(',').unwrap();
        (key.parse().unwrap(), number.parse().unwrap())
    };
    let mut rows: Vec<_> = stdout.lines().skip(1).map(pair).collect();
    rows.sort_unstable();
    rows
}

fn check(query: &str, of_key: impl Fn(&[(i64, i64)]) -> Vec<i64>) -> Sandbox {
    let (sandbox, keys) = input();
    let numbers = keys.iter().flat_map(|(key, rows)| of_key(rows).into_iter().map(|n| (*key, n)));
    let mut expected: Vec<_> = numbers.collect();
    expected.sort_unstable();
    assert!(run(&sandbox, query) == expected, "{query}");
    sandbox
}

/// The values of the rows from `GAP` before `time` up to it.
fn recent(rows: &[(i64, i64)], time: i64) -> impl Iterator<Item = i64> {
    rows.iter().filter(move |row| (time - GAP..=time).contains(&row.0)).map(|row| row.1)
}

#[test]
fn sessions() {
    check("SELECT k, sum(v) FROM e GROUP BY session_window(ts, '20 seconds'), k", |rows| {
        let sessions = rows.chunk_by(|a, b| b.0 - a.0 <= GAP);
        sessions.map(|session| session.iter().map(|row| row.1).sum()).collect()
    });
}

#[test]
fn moving_sums_and_first_rows() {
    check(
        "SELECT k, sum(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL 20 SECONDS PRECEDING) FROM e",
        |rows| rows.iter().map(|row| recent(rows, row.0).sum()).collect(),
    );
    check(
        "SELECT k, v FROM e QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts) = 1",
        |rows| vec![rows[0].1],
    );
}

#[test]
fn as_of_joins() {
    check("SELECT a.k, b.v FROM e a ASOF JOIN e b ON a.k = b.k AND a.ts > b.ts", |rows| {
        rows[..rows.len() - 1].iter().map(|row| row.1).collect()
    });
}

#[test]
fn a_join_gives_its_memory_back_when_few_rows_are_left() {
    let sandbox = check(
        "SELECT a.k, b.v FROM e a JOIN e b \
         ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL 20 SECONDS AND a.ts",
        |rows| rows.iter().flat_map(|row| recent(rows, row.0)).collect(),
    );
    let progress = std::fs::read_to_string(sandbox.path().join("progress")).unwrap();
    let state = |line: &str| {
        let state = &serde_json::from_str::<Value>(line).unwrap()["stateOperators"][0];
        ["numRowsTotal", "memoryUsedBytes"].map(|name| state[name].as_u64().unwrap())
    };
    let states: Vec<_> = progress.lines().map(state).collect();
    let [_, bytes] = states.iter().find(|[rows, _]| (1..10).contains(rows)).unwrap();
    assert!(*bytes < 100_000 && states.iter().any(|[_, bytes]| *bytes > 5_000_000), "{states:?}");
}
