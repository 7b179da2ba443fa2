//! Random queries over random input give the same rows under a small memory limit as without one.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::prelude::*;
use serde_json::Value;

use super::query_grammar::{DECLARATIONS, random_query};
use crate::sandbox::{Outcome, Sandbox, succeeded};

const BATCHES: i64 = 4;
const LIMITS: [&str; 5] = ["128KB", "128KB", "128KB", "256KB", "1MB"];
/// A seed draws queries until the planner accepts one.
const MAX_REFUSALS: usize = 20;

/// By batch, place in the batch if the query sorts, and row: how often it is emitted, less how often
/// it is retracted.
type Rows = BTreeMap<(u64, usize, String), i64>;

/// A file for each micro-batch, and the table. No two rows of a stream or a table have the same time.
fn input(random: &mut StdRng) -> Sandbox {
    let (sandbox, keys) = (Sandbox::new(), random.random_range(1500..4000));
    let mut lines = |rows: usize, seconds: i64, offset: i64| -> String {
        let times = rand::seq::index::sample(random, 30_000 / BATCHES as usize, rows);
        let line = |time: usize| {
            let millis = 1_741_003_200_000 + seconds * 1000 + time as i64 * BATCHES + offset;
            let (k, v) = (random.random_range(0..keys), random.random_range(-50..50));
            let values = [k.to_string(), format!("{k:0>0$}", k % 40), v.to_string()];
            let values = values.map(|it| if random.random_bool(0.01) { String::new() } else { it });
            format!("{millis},{}\n", values.join(","))
        };
        times.into_iter().map(line).collect()
    };
    // Some rows are late. The last batch has few rows and is far ahead, so most state only expires.
    for batch in 0..BATCHES {
        let (rows, seconds) = if batch + 1 < BATCHES { (1000, 16 * batch) } else { (30, 100) };
        sandbox.write(&format!("in/{batch}.csv"), lines(rows, seconds, batch));
    }
    sandbox.write("t.csv", lines(2500, 10, 0));
    sandbox
}

fn run(sandbox: &Sandbox, query: &str, flags: &str) -> Outcome {
    let sql = format!("{DECLARATIONS} {query}");
    let mut arguments = vec!["-c", &sql, "--drain", "--format", "batches"];
    arguments.extend(flags.split_whitespace());
    sandbox.run(&arguments, "")
}

fn rows(query: &str, outcomes: impl IntoIterator<Item = Outcome>) -> Rows {
    let (mut rows, is_sorted) = (Rows::new(), query.contains("ORDER BY ALL"));
    let printed: String = outcomes.into_iter().map(|it| succeeded(it).stdout).collect();
    for line in printed.lines() {
        let mut batch: Value = serde_json::from_str(line).unwrap();
        let number = batch["batchId"].as_u64().unwrap();
        for (place, row) in batch["rows"].as_array_mut().unwrap().iter_mut().enumerate() {
            let weight = row.as_object_mut().unwrap().remove("_diff");
            let key = (number, if is_sorted { place } else { 0 }, row.to_string());
            *rows.entry(key).or_default() += weight.map_or(1, |it| it.as_i64().unwrap());
        }
    }
    rows.retain(|_, count| *count != 0);
    rows
}

/// The flags of each run under a limit. Several runs share a checkpoint.
fn limited_runs(random: &mut StdRng) -> Vec<String> {
    let restarts = *[0, 0, 1, 2].choose(random).unwrap();
    let flags = |run: usize| {
        let (limit, threads) = (LIMITS.choose(random).unwrap(), random.random_range(1..=4));
        let checkpoint = if restarts > 0 { "--checkpoint checkpoint" } else { "" };
        let stop = match run < restarts {
            true => format!("--max-batches {}", random.random_range(1..=2 - run)),
            false => String::new(),
        };
        format!("--memory-limit {limit} --threads {threads} {checkpoint} {stop}")
    };
    (0..=restarts).map(flags).collect()
}

/// Sessions and the first rows of a ranking spill only by key.
fn is_refused_as_documented(Outcome { stderr, .. }: &Outcome) -> bool {
    stderr.contains("give it fewer rows, or a key")
        && (stderr.contains("the state of `Top ") || stderr.contains(" by sessions on "))
}

/// Notes in `trace` what it is running.
fn check(seed: u64, trace: &mut String) {
    let mut random = StdRng::seed_from_u64(seed);
    let sandbox = input(&mut random);
    let accepted = (0..MAX_REFUSALS).find_map(|_| {
        let query = random_query(&mut random);
        trace.clone_from(&query);
        let is_accepted = run(&sandbox, &format!("EXPLAIN {query}"), "").status == 0;
        is_accepted.then_some(query)
    });
    let query = accepted.expect("the planner accepts one of the queries");
    let expected = rows(&query, [run(&sandbox, &query, "")]);
    let runs = limited_runs(&mut random);
    trace.push_str(&format!("\nwith {runs:#?}"));
    let outcomes = Vec::from_iter(runs.iter().map(|flags| run(&sandbox, &query, flags)));
    if outcomes.iter().any(is_refused_as_documented) {
        return;
    }
    let found = rows(&query, outcomes);
    let differs = |row: &&_| expected.get(*row) != found.get(*row);
    if let Some(row) = expected.keys().chain(found.keys()).filter(differs).min() {
        panic!("{row:?} comes {:?} times, and not {:?}", found.get(row), expected.get(row));
    }
}

/// `WEIRQL_SEEDS=0..1000` sets the range of seeds.
#[test]
fn a_memory_limit_changes_no_rows() {
    let seeds = std::env::var("WEIRQL_SEEDS").unwrap_or("0..24".to_owned());
    let (from, to) = seeds.split_once("..").expect("a range of seeds");
    let fails = |seed: &u64| {
        let mut trace = String::new();
        let outcome = catch_unwind(AssertUnwindSafe(|| check(*seed, &mut trace)));
        outcome.inspect_err(|_| println!("seed {seed}: {trace}")).is_err()
    };
    let seeds = from.parse::<u64>().unwrap()..to.parse().unwrap();
    assert_eq!(Vec::from_iter(seeds.filter(fails).take(5)), [0; 0], "these seeds fail");
}
