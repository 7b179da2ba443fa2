//! Joins give the same rows under every plan: ordered by cost, by rules alone, and on workers.

use std::fmt::Write;

use crate::cluster::WorkerPool;
use crate::sandbox::{Sandbox, succeeded};

const TABLES: &str = "
    CREATE TABLE large USING parquet OPTIONS (path 'large.parquet');
    CREATE TABLE medium USING parquet OPTIONS (path 'medium.parquet');
    CREATE TABLE small USING parquet OPTIONS (path 'small.parquet');
    CREATE SINK shown USING console;";

/// Each is what follows `FROM`, with DuckDB's answer to [`select`].
const QUERIES: &[(&str, &str)] = &[
    ("small s, large l WHERE s.id = l.s", "54545,1063635,1636336365"),
    (
        "small s, medium m, large l WHERE s.id = l.s AND m.id = l.m AND m.v < 3",
        "15181,298509,455347347",
    ),
    (
        "small s, medium m, large l WHERE s.id = l.s AND l.v = m.v AND m.id = l.m AND m.v = s.v AND s.id < 29",
        "1277,16503,38346009",
    ),
    (
        "small s, large l WHERE s.id = l.s AND s.v = 1 AND l.v < 5 OR l.s = s.id AND s.v = 2 AND l.v > 3",
        "8181,169151,245424473",
    ),
    (
        "small s, medium m, large l WHERE s.id = l.m AND m.id = l.id AND m.v > 0 AND l.s / m.v > s.v",
        "15,249,17879",
    ),
    ("small s JOIN large l ON s.s <=> l.m JOIN medium m ON l.m = m.id", "995,19739,29945443"),
    (
        "small s, large l WHERE s.id = l.s AND l.m IN (SELECT id FROM medium WHERE v = 4)",
        "5065,98215,151984145",
    ),
    (
        "small s, large l WHERE s.id = l.s AND l.m NOT IN (SELECT id FROM medium WHERE v = 4)",
        "45284,883430,1358466330",
    ),
    ("small s LEFT JOIN large l ON s.id = l.m AND l.v > 3", "661,13100,19876100"),
    ("large l RIGHT JOIN small s ON s.s = l.m", "999,19805,29945443"),
    (
        "small s, small l WHERE s.id = l.id AND EXISTS (SELECT 1 FROM large x WHERE x.m = s.id AND x.v < l.v)",
        "20,390,390",
    ),
    (
        "small s, small l WHERE s.id = l.id AND NOT EXISTS (SELECT 1 FROM large x WHERE x.id = s.s AND x.m > 600)",
        "25,491,491",
    ),
];

/// Writes a table whose `s` and `m` are ids of `small` and `medium`, or null.
fn write_table(sandbox: &Sandbox, name: &str, rows: u64) {
    let mut text = String::from("id,s,m,v\n");
    for id in 0..rows {
        let key = |every: u64, value: u64| match id % every {
            0 => String::new(),
            _ => value.to_string(),
        };
        let (s, m) = (key(11, id * 7 % 40), key(13, id * 31 % 2000));
        _ = writeln!(text, "{id},{s},{m},{}", id / 3 % 10);
    }
    sandbox.write(&format!("{name}.csv"), text);
    let copy = format!("COPY (SELECT * FROM '{name}.csv') TO '{name}.parquet'");
    succeeded(sandbox.run(&["-c", &copy], ""));
}

fn run(sandbox: &Sandbox, sql: &str, flags: &[&str]) -> String {
    let arguments = [&["-c", sql, "--quiet", "--format=csv"][..], flags].concat();
    succeeded(sandbox.run(&arguments, "")).stdout
}

fn with_tables() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, rows) in [("large", 60_000), ("medium", 2000), ("small", 40)] {
        write_table(&sandbox, name, rows);
    }
    sandbox
}

fn select(from: &str) -> String {
    format!("SELECT count(*) AS n, sum(s.id) AS a, sum(l.id) AS b FROM {from}")
}

#[test]
fn every_plan_gives_the_same_rows() {
    let (sandbox, pool) = (with_tables(), WorkerPool::of(2));
    for (number, (from, row)) in QUERIES.iter().enumerate() {
        let sql = format!("{TABLES} INSERT INTO shown {}", select(from));
        for flag in ["--threads=2", &format!("--checkpoint=saved{number}"), &pool.flag(..)] {
            let output = run(&sandbox, &sql, &[flag]);
            assert_eq!(output.lines().last(), Some(*row), "{from}, with {flag}");
        }
    }
}

#[test]
fn sizes_choose_the_hashed_side_unless_there_is_a_checkpoint() {
    let sandbox = with_tables();
    let sql = format!("{TABLES} EXPLAIN INSERT INTO shown {}", select(QUERIES[0].0));
    let hashes_small = |flags: &[&str]| {
        let plan = run(&sandbox, &sql, flags);
        plan.find("Scan large").unwrap() < plan.find("Scan small").unwrap()
    };
    assert!(hashes_small(&[]));
    assert!(!hashes_small(&["--checkpoint=saved"]));
}

#[test]
fn a_query_resumes_after_its_tables_have_changed_size() {
    let sandbox = with_tables();
    let sql = format!(
        "{TABLES} CREATE STREAM e (k BIGINT) USING json OPTIONS (path 'e');
         SELECT count(*) AS n, sum(j.v) AS total
         FROM e JOIN (SELECT l.id, s.v FROM small s, large l WHERE s.id = l.id) j ON e.k = j.id
         EMIT UPDATE"
    );
    let flags = ["--checkpoint=saved", "--once"];
    sandbox.write("e/1.json", "{\"k\":7}\n");
    assert_eq!(run(&sandbox, &sql, &flags).lines().last(), Some("1,2"));
    write_table(&sandbox, "small", 60_000);
    write_table(&sandbox, "large", 40);
    sandbox.write("e/2.json", "{\"k\":10}\n");
    assert_eq!(run(&sandbox, &sql, &flags).lines().last(), Some("2,5"));
}

#[test]
fn a_key_that_can_fail_is_not_taken_out_of_the_branches_that_guard_it() {
    let sandbox = Sandbox::new();
    sandbox
        .write("d.csv", "state,valid_to\nopen,9999-12-31 00:00:00\nclosed,2026-01-01 00:00:00\n");
    sandbox.write("e.csv", "id,ts\n7,2026-01-02 00:00:00\n");
    let sql = "
        CREATE TABLE d (state STRING, valid_to TIMESTAMP) USING csv
            OPTIONS (path 'd.csv', header 'true');
        CREATE TABLE e (id INT, ts TIMESTAMP) USING csv OPTIONS (path 'e.csv', header 'true');
        SELECT d.state, e.id FROM d LEFT JOIN e
            ON (d.state = 'closed' AND e.ts = d.valid_to + INTERVAL 1 DAY)
            OR (d.state = 'expired' AND e.ts = d.valid_to + INTERVAL 1 DAY)
        ORDER BY d.state";
    assert_eq!(run(&sandbox, sql, &[]), "state,id\nclosed,7\nopen,\n");
}
