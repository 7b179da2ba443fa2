//! Spark's recorded answers, micro-batch by micro-batch, in one run and with a restart after
//! every batch. To add a case, add a file.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::sandbox::{Sandbox, check_each};

/// Spark's way of saying that there is no watermark yet.
const EPOCH: &str = "1970-01-01T00:00:00.000Z";

macro_rules! folders {
    ($($folder:ident),*) => {$(
        #[test]
        fn $folder() {
            check_each(concat!("tests/conformance/", stringify!($folder)), "json", check_case);
        }
    )*};
}

folders!(
    aggregate_functions,
    aggregates,
    chained,
    expressions,
    generators,
    joins,
    refused,
    sessions,
    watermarks,
    windows
);

fn check_case(path: &Path) {
    let text = std::fs::read_to_string(path).unwrap();
    let case: Value = serde_json::from_str(&text).unwrap();
    let sandbox = lay_out(&text, &case);
    for threads in ["1", "3"] {
        let flags = ["run", "case.sql", "--once", "--format", "batches", "--threads", threads];
        let outcome = sandbox.run(&flags, "");
        let status = match case["expect"]["error"].as_str() {
            None => 0,
            Some("runtime") => 1,
            Some(_) => 2,
        };
        assert_eq!(outcome.status, status, "{}: {}", path.display(), outcome.stderr);
        match status {
            0 => check_batches(&case, &outcome.stdout),
            1 => assert!(!outcome.stderr.contains("bug in weirql"), "{}", outcome.stderr),
            _ => assert!(outcome.stderr.contains("^") && outcome.stderr.contains("\nhelp: ")),
        }
    }
    if let Some(batches) = case["expect"]["batches"].as_array() {
        // The last start must find nothing to do.
        let starts = (0..=batches.len()).map(|start| one_batch(&sandbox, 1 + start % 3));
        check_batches(&case, &starts.collect::<String>());
    }
}

/// Resumes from the checkpoint for one micro-batch.
fn one_batch(sandbox: &Sandbox, threads: usize) -> String {
    let call = format!(
        "run case.sql --once --format batches --checkpoint saved --max-batches 1 --threads {threads}"
    );
    let outcome = sandbox.run(&call.split(' ').collect::<Vec<_>>(), "");
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome.stdout
}

pub(crate) fn lay_out(text: &str, case: &Value) -> Sandbox {
    // Rows are copied as text, so that numbers keep their spelling.
    let members = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap();
    let sandbox = Sandbox::new();
    let mut script = format!("SET TIME ZONE '{}';\n", case["timeZone"].as_str().unwrap_or("UTC"));
    for (name, stream) in members(members(text)["streams"].get()) {
        let batches: Vec<Vec<&RawValue>> =
            serde_json::from_str(members(stream.get())["batches"].get()).unwrap();
        for (position, rows) in batches.iter().enumerate() {
            let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
            sandbox.write(&format!("{name}/{position:04}.json"), lines);
        }
        script += &format!(
            "CREATE STREAM {name} ({}) USING json \
             OPTIONS (path '{name}', maxFilesPerTrigger '1', mode 'failfast');\n",
            case["streams"][&name]["schema"].as_str().unwrap()
        );
    }
    for (name, table) in members(members(text).get("tables").map_or("{}", |tables| tables.get())) {
        let rows: Vec<&RawValue> =
            serde_json::from_str(members(table.get())["rows"].get()).unwrap();
        let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
        sandbox.write(&format!("{name}/0000.json"), lines);
        let columns = case["tables"][&name]["schema"].as_str().unwrap();
        script += &format!("CREATE TABLE {name} ({columns}) USING json OPTIONS (path '{name}');\n");
    }
    let (query, mode) = (case["query"].as_str().unwrap(), case["mode"].as_str().unwrap());
    sandbox.write("case.sql", format!("{script}{query}\nEMIT {mode};"));
    sandbox
}

pub(crate) fn check_batches(case: &Value, stdout: &str) {
    let (columns, wanted) =
        (&case["expect"]["columns"], case["expect"]["batches"].as_array().unwrap());
    let batches: Vec<Value> = stdout.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    assert_eq!(batches.len(), wanted.len(), "micro-batches in {stdout}");
    let same_row = |want: &Value, got: &Value| {
        columns.as_array().unwrap().iter().all(|column| {
            let (name, kind) = (column[0].as_str().unwrap(), column[1].as_str().unwrap());
            let tolerance = [("float", 1e-6), ("double", 1e-9)].iter().find(|t| kind.contains(t.0));
            got.get(name).is_some_and(|got| same(&want[name], got, tolerance.map_or(0.0, |t| t.1)))
        })
    };
    for (want, got) in wanted.iter().zip(&batches) {
        assert_eq!((&got["batchId"], &got["columns"]), (&want["batchId"], columns));
        assert_eq!(got["watermark"].as_str(), want["watermark"].as_str().filter(|w| *w != EPOCH));
        let mut rest: Vec<_> = got["rows"].as_array().unwrap().iter().collect();
        for row in want["rows"].as_array().unwrap() {
            let found = rest.iter().position(|other| same_row(row, other));
            let found = found.unwrap_or_else(|| panic!("{row} is missing from {got}"));
            assert!(found == 0 || case["ordered"] != true, "{row} is out of order in {got}");
            rest.remove(found);
        }
        assert!(rest.is_empty(), "extra rows {rest:?} in batch {}", got["batchId"]);
    }
}

fn same(want: &Value, got: &Value, tolerance: f64) -> bool {
    match (want, got) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b, tolerance))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b, tolerance))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            (a - b).abs() <= tolerance * a.abs().max(1e-3)
        }
        // Spark's JSON cuts timestamps to milliseconds.
        (Value::String(a), Value::String(b))
            if b.len() == a.len() + 3 && b.get(10..11) == Some("T") =>
        {
            b.get(..23).zip(b.get(26..)).is_some_and(|(head, tail)| *a == format!("{head}{tail}"))
        }
        _ => want == got,
    }
}
