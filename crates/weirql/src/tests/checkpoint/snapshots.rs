//! Every operator saves and loads all of its state. Runs of the binary are too short to show that,
//! since they recover from commits alone.

use std::path::Path;
use std::sync::mpsc;

use serde_json::Value;

use super::disk::SimulatedDisk;
use super::{options, plan, write_files};
use crate::RunOptions;

/// Writes a conformance case's input under `root`, and gives its SQL.
fn lay_out(case: &Value, root: &Path) -> String {
    let mut sql = format!("SET TIME ZONE '{}';", case["timeZone"].as_str().unwrap_or("UTC"));
    let lines =
        |rows: &Value| rows.as_array().unwrap().iter().map(|row| format!("{row}\n")).collect();
    for (name, stream) in case["streams"].as_object().unwrap() {
        write_files(&root.join(name), stream["batches"].as_array().unwrap().iter().map(lines));
        let columns = stream["schema"].as_str().unwrap();
        sql += &format!(
            "CREATE STREAM {name} ({columns}) USING json OPTIONS (path '{name}', maxFilesPerTrigger '1');"
        );
    }
    for (name, table) in case["tables"].as_object().into_iter().flatten() {
        write_files(&root.join(name), [lines(&table["rows"])]);
        let columns = table["schema"].as_str().unwrap();
        sql += &format!("CREATE TABLE {name} ({columns}) USING json OPTIONS (path '{name}');");
    }
    format!("{sql}{}\nEMIT {}", case["query"].as_str().unwrap(), case["mode"].as_str().unwrap())
}

/// The sorted rows of each batch of a run.
fn run(root: &Path, sql: &str, options: &RunOptions) -> Vec<Vec<Vec<Option<String>>>> {
    let (sender, batches) = mpsc::channel();
    let query = plan(root, sql, options).for_each_batch(move |batch| {
        let mut rows = batch.cells()?;
        rows.sort();
        Ok(sender.send(rows)?)
    });
    query.and_then(|query| query.wait()).unwrap_or_else(|error| panic!("{sql}: {error}"));
    batches.try_iter().collect()
}

fn check_folder(name: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance").join(name);
    let read =
        |entry: std::fs::DirEntry| serde_json::from_slice(&std::fs::read(entry.path()).unwrap());
    let cases = std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap()).unwrap());
    let cases: Vec<Value> =
        cases.filter(|case: &Value| case["expect"]["error"].is_null()).collect();
    assert!(!cases.is_empty());
    for (case, has_runs) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
        let directory = tempfile::tempdir().unwrap();
        let (root, disk) = (directory.path(), SimulatedDisk::new(directory.path()));
        let sql = lay_out(case, root);
        let calm = run(root, &sql, &RunOptions { checkpoint: None, ..options(root, &disk, 1, 1) });
        let one_batch = |start: usize| {
            let options = options(root, &disk, 1, 1 + start % 3);
            // Any state is large for such a limit, and so is stored as runs.
            let memory_limit = (start % 5 != 3).then_some(64).filter(|_| has_runs);
            run(root, &sql, &RunOptions { max_batches: Some(1), memory_limit, ..options })
        };
        assert_eq!((0..=calm.len()).flat_map(one_batch).collect::<Vec<_>>(), calm, "{sql}");
        let files = disk.files(root);
        assert!(files.keys().all(|file| file.extension().is_none_or(|kind| kind != "commit")));
    }
}

macro_rules! folders {
    ($($folder:ident),*) => {$(
        #[test]
        fn $folder() {
            check_folder(stringify!($folder));
        }
    )*};
}

folders!(aggregate_functions, aggregates, chained, joins, sessions, watermarks, windows);
