//! What sinks hold counts against the limit.

use std::sync::mpsc;

use weirql::{Engine, RunOptions};

use crate::sandbox::Sandbox;

/// 20 MB of text in one micro-batch.
const ROWS: &str =
    "SELECT repeat('x', 200) || n AS text FROM (SELECT explode(sequence(1, 100000)) AS n)";

#[test]
fn a_memory_sink_that_outgrows_the_limit_is_named() {
    let sql = format!("CREATE SINK kept USING memory; INSERT INTO kept {ROWS}");
    let outcome = Sandbox::new().run(&["-c", &sql, "--memory-limit", "8MB"], "");
    assert_ne!(outcome.status, 0);
    let parts = ["the memory sink `kept`", "--memory-limit", "files"];
    assert!(parts.iter().all(|part| outcome.stderr.contains(part)), "{}", outcome.stderr);
}

#[test]
fn a_large_micro_batch_comes_in_parts_that_have_all_its_rows() {
    let mut options = RunOptions::default();
    options.memory_limit = Some(128 << 20);
    let (sender, parts) = mpsc::channel();
    let planned = Engine::new().query(ROWS, &options).unwrap();
    let query = planned.for_each_part(move |part| Ok(sender.send(part.num_rows())?)).unwrap();
    query.wait().unwrap();
    let parts: Vec<_> = parts.try_iter().collect();
    assert_eq!(parts.iter().sum::<usize>(), 100_000);
    assert!(parts.iter().all(|rows| *rows < 50_000), "{parts:?}");
}
