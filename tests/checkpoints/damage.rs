//! A file that is damaged, cut or missing is recovered from or named, and never passed over.

use std::fs;
use std::path::Path;

use super::{EVENTS, TOTALS, event, files, pad, restore, resume, run};
use crate::sandbox::Sandbox;

/// Spoils each file in turn, and gives the names of those that some run could do without.
fn spoil_each_file(sandbox: &Sandbox, right: &str) -> Vec<String> {
    let folder = sandbox.path().join("saved/stdout");
    let (whole, mut needless) = (files(&folder), Vec::new());
    for (name, bytes) in whole.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let mut flipped = bytes.clone();
        flipped[bytes.len() * 2 / 3] ^= 4;
        let name = name.to_str().unwrap();
        let halved = &bytes[..bytes.len() / 2];
        for (spoiled, cause) in
            [(Some(&*flipped), "damaged"), (Some(halved), "cut short"), (None, "missing")]
        {
            restore(&folder, &whole);
            let path = folder.join(name);
            spoiled
                .map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
            let (before, outcome) = (files(&folder), resume(sandbox, TOTALS));
            if outcome.status == 0 {
                assert_eq!(outcome.rows().last().unwrap(), right, "{name} was {cause}");
                needless.push(format!("{name} {cause}"));
                continue;
            }
            let is_unknown = spoiled.is_none() && name.ends_with(".snapshot");
            let named = format!("saved/stdout/{}", if is_unknown { "*.snapshot" } else { name });
            outcome.fails_with(1, &[&named, cause]);
            assert!(files(&folder) == before, "a run wrote though {name} was {cause}");
        }
    }
    needless
}

#[test]
fn after_one_batch() {
    let sandbox = Sandbox::new();
    sandbox.write("ev/1.json", event(1, "a", 1) + &event(1, "a", 10));
    resume(&sandbox, TOTALS).rows();
    sandbox.write("ev/2.json", event(1, "a", 100));
    assert_eq!(
        spoil_each_file(&sandbox, "k:a,n:3,total:111"),
        ["0.commit missing", "0.intent damaged", "0.intent cut short", "0.intent missing"]
    );
}

#[test]
fn after_a_snapshot() {
    let sandbox = Sandbox::new();
    sandbox.write("ev/1.json", event(1, "a", 1));
    pad(&sandbox, "ev");
    sandbox.write("ev/2.json", event(1, "a", 10));
    resume(&sandbox, TOTALS).rows();
    assert!(!sandbox.path().join("saved/stdout/0.snapshot").exists());
    sandbox.write("ev/3.json", event(1, "a", 100));
    assert_eq!(
        spoil_each_file(&sandbox, "k:a,n:3,total:111"),
        ["65.commit missing", "65.intent damaged", "65.intent cut short", "65.intent missing"]
    );
}

#[test]
fn after_a_snapshot_of_runs() {
    let sandbox = Sandbox::new();
    let keys = (0..500).map(|key| event(1, &format!("key {key}"), 1));
    sandbox.write("ev/1.json", keys.collect::<String>() + &event(1, "a", 1));
    sandbox.write("ev/2.json", event(1, "a", 10));
    run(&sandbox, &format!("{EVENTS} {TOTALS}"), "--once --memory-limit 16KB").rows();
    assert_eq!(files(&sandbox.path().join("saved/stdout/parts")).len(), 2);
    sandbox.write("ev/3.json", event(1, "a", 100));
    assert_eq!(
        spoil_each_file(&sandbox, "k:a,n:3,total:111"),
        ["1.intent damaged", "1.intent cut short", "1.intent missing"]
    );
}

#[test]
fn a_batch_that_lost_its_commit_is_redone_exactly() {
    let sandbox = Sandbox::new();
    let query = "SELECT v, batch_id() AS batch, unix_micros(now()) AS clock FROM ev";
    sandbox.write("ev/b.json", event(1, "a", 1));
    let first = resume(&sandbox, query).rows();
    fs::remove_file(sandbox.path().join("saved/stdout/0.commit")).unwrap();
    sandbox.write("ev/a.json", event(1, "a", 2));
    let intent = sandbox.path().join("saved/stdout/0.intent");
    let whole = fs::read(&intent).unwrap();
    fs::write(&intent, &whole[1..]).unwrap();
    resume(&sandbox, query).fails_with(1, &["0.intent", "delete the file"]);
    fs::write(&intent, whole).unwrap();
    let again = resume(&sandbox, query).rows();
    assert!(
        again.len() == 2 && again[0] == first[0] && again[1].starts_with("v:2,batch:1,"),
        "{again:?}"
    );
}

#[test]
fn a_newer_version_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("ev/1.json", event(1, "a", 1));
    let newer = include_bytes!("newer_manifest");
    restore(
        &sandbox.path().join("saved/stdout"),
        &[(Path::new("manifest").into(), newer.into())].into(),
    );
    resume(&sandbox, TOTALS).fails_with(1, &["manifest", "format version 1000", "newer weirql"]);
}
