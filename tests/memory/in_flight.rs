//! Rows in flight: a split whose output outgrows its memory gives the same rows in the same order.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, succeeded};

const SMALL: [&str; 4] = ["--memory-limit", "128MB", "--threads", "64"];

fn numbers(name: &str, count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let rows: String = (0..count).map(|id| format!("{id},0\n")).collect();
    sandbox.write(name, format!("id,k\n{rows}"));
    sandbox
}

fn rows(sandbox: &Sandbox, sql: &str, flags: &[&str]) -> Vec<Value> {
    let outcome = succeeded(sandbox.run(&[&["-c", sql, "--drain"], flags].concat(), ""));
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_projection_that_inflates_keeps_its_rows_in_order() {
    let sandbox = numbers("a.csv", 300);
    let sql = "SELECT id, repeat(concat(k, 'x'), 25000) AS s FROM 'a.csv'";
    let rows = rows(&sandbox, sql, &SMALL);
    assert!(rows.iter().map(|row| row["id"].as_u64().unwrap()).eq(0..300));
    assert!(rows.iter().all(|row| row["s"].as_str().unwrap().len() == 50_000));
}

#[test]
fn an_error_in_a_later_slice_names_its_line() {
    let sandbox = numbers("a.csv", 600);
    let sql = "CREATE SINK o USING noop; INSERT INTO o \
               SELECT repeat(concat(k, 'x'), 25000) AS s, 1 DIV (id - 500) AS q FROM 'a.csv'";
    let outcome = sandbox.run(&[&["-c", sql][..], &SMALL].concat(), "");
    let place = |text: &str| text.contains("a.csv") && text.contains("502");
    assert!(outcome.status != 0 && place(&outcome.stderr), "{}", outcome.stderr);
}

#[test]
fn one_row_may_have_more_matches_than_a_split_can_keep() {
    let sandbox = numbers("in/a.csv", 3);
    let table: String = (0..3000).map(|id| format!("{id},0,{id:x>3000}\n")).collect();
    sandbox.write("b.csv", format!("id,k,s\n{table}"));
    let sql = "CREATE STREAM a USING csv OPTIONS (path 'in'); \
               CREATE TABLE b USING csv OPTIONS (path 'b.csv'); \
               SELECT count(*) AS n, first(a.id) AS f, last(a.id) AS l, \
                      sum(length(concat(b.s, a.k))) AS bytes \
               FROM a JOIN b ON a.k = b.k EMIT COMPLETE";
    let expected = json!({"n": 9000, "f": 0, "l": 2, "bytes": 9000 * 3001});
    assert_eq!(rows(&sandbox, sql, &SMALL).last(), Some(&expected));
}

#[test]
fn partial_aggregates_that_are_passed_on_early_add_up() {
    let sandbox = numbers("a.csv", 4000);
    let sql = "SELECT count(*) AS g, sum(n) AS n, sum(f) AS f FROM ( \
                 SELECT count(*) AS n, first(id) AS f \
                 FROM (SELECT id, repeat(concat(id % 2000, '.'), 500) AS a, id % 2 AS b, k FROM 'a.csv') \
                 GROUP BY CUBE (a, b, k))";
    let expected = json!({"g": 8006, "n": 32_000, "f": 4 * 1_999_000 + 2});
    assert_eq!(rows(&sandbox, sql, &SMALL).last(), Some(&expected));
}
