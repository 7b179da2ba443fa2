//! Flags and commands whose output is no fixed text.

use crate::sandbox::Sandbox;

#[test]
fn progress_has_a_line_for_each_micro_batch_of_each_query() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1.json", "{\"v\":1}\n{\"v\":2}\n");
    sandbox.write("in/2.json", "{\"v\":3}\n");
    sandbox.write("progress.jsonl", "{\"name\":\"earlier\",\"batchId\":7}\n");
    let sql = "CREATE STREAM e USING json OPTIONS (path 'in', maxFilesPerTrigger '1');
        CREATE SINK other USING noop; INSERT INTO other SELECT * FROM e; SELECT * FROM e";
    assert_eq!(sandbox.run(&["-c", sql, "--once", "--progress", "progress.jsonl"], "").status, 0);
    let text = std::fs::read_to_string(sandbox.path().join("progress.jsonl")).unwrap();
    let reports = text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let facts = reports.map(|r| format!("{} {} {}", r["name"], r["batchId"], r["numInputRows"]));
    let mut facts: Vec<_> = facts.collect();
    facts.sort();
    assert_eq!(facts, [r#""other" 0 2"#, r#""other" 1 1"#, r#""stdout" 0 2"#, r#""stdout" 1 1"#]);
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let run = Sandbox::new().run(&["completions", shell], "");
        assert!(run.status == 0 && run.stdout.contains("max-batches"), "{shell}: {}", run.stderr);
    }
}
