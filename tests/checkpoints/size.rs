//! How much a checkpoint writes and keeps.

use super::{EVENTS, TOTALS, event, files, pad, resume, run};
use crate::sandbox::Sandbox;

#[test]
fn touching_few_of_many_keys_writes_few() {
    let sandbox = Sandbox::new();
    let keys =
        |count: u32| (0..count).map(|key| event(1, &format!("key {key}"), 1)).collect::<String>();
    sandbox.write("ev/1.json", keys(50_000));
    resume(&sandbox, TOTALS).rows();
    let before = files(&sandbox.path().join("saved"));
    sandbox.write("ev/2.json", keys(100));
    let updated = resume(&sandbox, TOTALS).rows();
    assert!(updated.len() == 100 && updated.iter().all(|row| row.ends_with("n:2,total:2")));
    let after = files(&sandbox.path().join("saved"));
    let new = after.iter().filter(|(name, bytes)| before.get(*name) != Some(bytes));
    let written: usize = new.map(|(_, bytes)| bytes.len()).sum();
    let held: usize = before.values().map(Vec::len).sum();
    assert!(written * 20 < held, "{written} bytes were written beside {held}");
}

#[test]
fn old_files_are_removed() {
    let sandbox = Sandbox::new();
    sandbox.write("ev/1.json", event(1, "a", 1));
    (0..3).for_each(|folder| pad(&sandbox, &format!("ev/{folder}")));
    resume(&sandbox, TOTALS).rows();
    let kept = files(&sandbox.path().join("saved/stdout"));
    let count =
        |kind: &str| kept.keys().filter(|name| name.extension().is_some_and(|e| e == kind)).count();
    assert!(kept.contains_key(std::path::Path::new("192.intent")), "{:?}", kept.keys());
    assert!(count("snapshot") == 1 && count("intent") == 1 && count("commit") < 64);
}

#[test]
fn the_runs_of_state_that_has_expired_are_removed() {
    let (sandbox, parts) =
        (Sandbox::new(), |it: &Sandbox| files(&it.path().join("saved/stdout/parts")));
    let sql = format!(
        "{EVENTS} SELECT count(*) AS n FROM (SELECT window, k FROM ev WATERMARK ts DELAY OF INTERVAL 0 SECONDS
         GROUP BY window(ts, '10 minutes'), k) GROUP BY window"
    );
    sandbox
        .write("ev/1.json", (0..9000).map(|key| event(1, &key.to_string(), 1)).collect::<String>());
    assert!(run(&sandbox, &sql, "--once --memory-limit 1MB").rows().is_empty());
    assert!(!parts(&sandbox).is_empty());
    sandbox.write("ev/2.json", event(30, "a", 1));
    assert_eq!(run(&sandbox, &sql, "--once --memory-limit 1MB").rows(), ["n:9000"]);
    assert!(parts(&sandbox).is_empty());
}
