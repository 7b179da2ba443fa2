//! Whichever call to the disk goes wrong, the output ends up as that of a calm run.

use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::disk::{INJECTED, SimulatedDisk};
use super::{options, plan, write_files};
use crate::{Error, RunOptions};

/// Per file, rows as a minute and a key. `x` makes a row malformed, and the last `02` is late.
const INPUT: [&str; 4] = ["01a 02b", "12a xxa 03a", "25b 13c", "02a 26b"];
const WINDOWS: &str = "SELECT minute(window.start) AS m, k, count(*) AS n \
    FROM ev WATERMARK ts DELAY OF INTERVAL 0 SECONDS GROUP BY window(ts, '10 minutes'), k";
const TOTALS: &str = "SELECT k, count(*) AS n, max(minute(ts)) AS m FROM ev GROUP BY k";

/// A run stops after three batches and snapshots come after two, so a calm history has a
/// compaction, and a recovery from both a snapshot and a commit.
const BATCHES_PER_RUN: u64 = 3;
const SNAPSHOT_EVERY: u64 = 2;

/// The lines of each file that a reader sees, with its folder, in the order of their names.
type Output = Vec<(PathBuf, Vec<String>)>;

struct Scenario {
    root: TempDir,
    sql: String,
    until: crate::Until,
    /// Where the rejects end up. Only a folder outside the checkpoint is named in the options.
    rejects: &'static str,
    memory_limit: Option<u64>,
}

impl Scenario {
    fn new(partitions: &str, query: &str, mode: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let row = |row: &str| {
            format!("{{\"ts\":\"2025-03-03T12:{}:00Z\",\"k\":\"{}\"}}\n", &row[..2], &row[2..])
        };
        write_files(&root.path().join("in"), INPUT.map(|rows| rows.split(' ').map(row).collect()));
        let sql = format!(
            "CREATE STREAM ev (ts TIMESTAMP, k STRING) USING json \
               OPTIONS (path 'in', maxFilesPerTrigger '1');
             CREATE SINK out USING json OPTIONS (path 'out') {partitions};
             INSERT INTO out {query} EMIT {mode}"
        );
        Self { root, sql, until: crate::Until::CaughtUp, rejects: "rejects", memory_limit: None }
    }

    /// Runs and restarts the query until it has nothing more to do, or fails.
    fn run(&self, disk: &SimulatedDisk, random: &mut StdRng) -> Result<(), Error> {
        let root = self.root.path();
        loop {
            let options = RunOptions {
                until: self.until,
                max_batches: Some(BATCHES_PER_RUN),
                memory_limit: self.memory_limit,
                rejects: (!self.rejects.starts_with("checkpoint")).then(|| root.join(self.rejects)),
                ..options(root, disk, SNAPSHOT_EVERY, random.random_range(1..=2))
            };
            let query = plan(root, &self.sql, &options).start()?;
            query.wait()?;
            if query.status().batches < BATCHES_PER_RUN {
                return Ok(());
            }
        }
    }

    /// Runs on a disk that may fail, which must be the only thing that goes wrong.
    fn attempt(&self, disk: &SimulatedDisk, random: &mut StdRng) -> bool {
        let outcome = self.run(disk, random);
        disk.fail(0, 0);
        outcome
            .inspect_err(|error| assert!(error.to_string().contains(INJECTED), "{error}"))
            .is_ok()
    }

    fn output(&self, disk: &SimulatedDisk) -> Output {
        let files = disk.files(self.root.path()).into_iter();
        let is_output = |path: &Path| path.starts_with("out") || path.starts_with(self.rejects);
        let shown = files.filter(|(path, _)| is_output(path) && !is_hidden(path));
        let lines = |(path, bytes): (PathBuf, Vec<u8>)| {
            let mut lines: Vec<_> =
                str::from_utf8(&bytes).unwrap().lines().map(String::from).collect();
            lines.sort();
            (path.parent().unwrap().to_owned(), lines)
        };
        shown.map(lines).collect()
    }

    /// Checks every call, given how many rows a calm run writes to the sink and to the rejects.
    fn check(&self, written: usize, rejected: usize) {
        let calm_disk = SimulatedDisk::new(self.root.path());
        self.run(&calm_disk, &mut StdRng::seed_from_u64(0)).unwrap();
        let (calm, calls) = (self.output(&calm_disk), calm_disk.calls());
        let rows = |folder| {
            calm.iter().filter(move |file| file.0.starts_with(folder)).flat_map(|file| &file.1)
        };
        assert_eq!(
            (rows("out").count(), rows(self.rejects).count()),
            (written, rejected),
            "{calm:?}"
        );
        let kept = calm_disk.files(self.root.path()).len();
        let mut failures = 0;
        for (call, loses_power) in (0..calls).flat_map(|call| [(call, false), (call, true)]) {
            let case = format!("call {call} of {calls}, loses power: {loses_power}");
            let (disk, random) =
                (&SimulatedDisk::new(self.root.path()), &mut StdRng::seed_from_u64(call));
            disk.fail(call, if loses_power { u64::MAX } else { 1 });
            failures += u64::from(!self.attempt(disk, random));
            if loses_power {
                disk.lose_power(0.0, random);
            }
            self.check_shows_only(&calm, disk, &case);

            // Then the power goes during recovery, and some of what is not synced survives.
            disk.fail(random.random_range(0..calls / 3), u64::MAX);
            self.attempt(disk, random);
            disk.lose_power(0.5, random);
            self.check_shows_only(&calm, disk, &case);

            self.run(disk, random).unwrap_or_else(|error| panic!("{case}: {error}"));
            assert_eq!(self.output(disk), calm, "{case}");
            let left = disk.files(self.root.path());
            // A crash between a commit and its snapshot puts the snapshot off.
            assert!(
                left.len() <= kept + 4 && !left.keys().any(|path| is_hidden(path)),
                "{case}: {:?}",
                left.keys()
            );
        }
        assert!(failures > calls * 3 / 2, "only {failures} faults were noticed in {calls} calls");
    }

    /// Even before recovery, a reader sees no file that is partial, repeated or not to stay.
    fn check_shows_only(&self, calm: &Output, disk: &SimulatedDisk, case: &str) {
        let mut expected = calm.clone();
        let is_replaced =
            |folder: &Path| self.sql.ends_with("COMPLETE") && folder.starts_with("out");
        for file in self.output(disk).iter().filter(|(folder, _)| !is_replaced(folder)) {
            let place = expected.iter().position(|other| other == file);
            expected.remove(place.unwrap_or_else(|| panic!("{case}: {file:?} is not in {calm:?}")));
        }
    }
}

fn is_hidden(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "tmp")
}

#[test]
fn append_mode_with_partitions_and_rejects() {
    Scenario::new("PARTITIONED BY (k)", WINDOWS, "APPEND").check(4, 2);
}

#[test]
fn rejects_in_the_checkpoint() {
    let scenario = Scenario::new("", WINDOWS, "APPEND");
    Scenario { rejects: "checkpoint/out/rejects", ..scenario }.check(4, 2);
}

#[test]
fn update_mode() {
    Scenario::new("", TOTALS, "UPDATE").check(7, 1);
}

#[test]
fn complete_mode_with_partitions_that_come_and_go() {
    Scenario::new("PARTITIONED BY (n)", TOTALS, "COMPLETE").check(3, 1);
}

#[test]
fn changes_mode() {
    Scenario::new("", TOTALS, "CHANGES").check(11, 1);
}

/// With a batch of their input, three keys take more than their room. So they spill, and every snapshot is made of runs.
#[test]
fn state_that_spills() {
    let wide = |query: &str| query.replace("AS n", "AS n, length(max(repeat(k, 7000))) AS wide");
    for (query, mode, written, rejected) in [(TOTALS, "CHANGES", 11, 1), (WINDOWS, "APPEND", 4, 2)]
    {
        let scenario = Scenario::new("", &wide(query), mode);
        let scenario = Scenario { memory_limit: Some(64 << 10), ..scenario };
        let disk = SimulatedDisk::new(scenario.root.path());
        scenario.run(&disk, &mut StdRng::seed_from_u64(0)).unwrap();
        let files = disk.files(scenario.root.path());
        assert!(files.keys().any(|path| path.starts_with("checkpoint/out/parts")), "{query}");
        scenario.check(written, rejected);
    }
}

#[test]
fn the_end_of_input() {
    Scenario { until: crate::Until::Drained, ..Scenario::new("", WINDOWS, "APPEND") }.check(5, 2);
}

/// The earlier output stays whole until all the new is there, and none of it is left in the end.
#[test]
fn overwriting_an_earlier_run() {
    for (query, mode) in [(TOTALS, "UPDATE"), (TOTALS, "COMPLETE")] {
        let new = Scenario::new("PARTITIONED BY (n)", query, mode);
        let earlier = new.sql.replace("SINK out", "SINK old").replace("INTO out", "INTO old");
        let earlier = earlier.replace("count(*)", "-count(*)");
        let new = Scenario { sql: new.sql.replace("INTO", "OVERWRITE"), ..new };
        let root = new.root.path();
        let results = |disk: &SimulatedDisk| {
            Vec::from_iter(new.output(disk).into_iter().filter(|file| file.0.starts_with("out")))
        };
        let prepare = || {
            let disk = SimulatedDisk::new(root);
            let options = RunOptions { until: new.until, ..options(root, &disk, u64::MAX, 1) };
            plan(root, &earlier, &options).start().unwrap().wait().unwrap();
            disk
        };
        let calm_disk = prepare();
        let (old, first_call) = (results(&calm_disk), calm_disk.calls());
        new.run(&calm_disk, &mut StdRng::seed_from_u64(0)).unwrap();
        let calm = results(&calm_disk);
        assert!(!old.is_empty() && !calm.is_empty() && old.iter().all(|it| !calm.contains(it)));
        for call in 0..calm_disk.calls() - first_call {
            let (disk, random) = (&prepare(), &mut StdRng::seed_from_u64(call));
            disk.fail(call, u64::MAX);
            new.attempt(disk, random);
            disk.lose_power(0.5, random);
            let shown = results(disk);
            let is_whole = |output: &Output| output.iter().all(|file| shown.contains(file));
            assert!(is_whole(&old) || is_whole(&calm), "{mode}, call {call}: {shown:?}");
            new.run(disk, random).unwrap_or_else(|error| panic!("{mode}, call {call}: {error}"));
            assert_eq!(results(disk), calm, "{mode}, call {call}");
            assert!(!disk.files(root).keys().any(|path| is_hidden(path)), "{mode}, call {call}");
        }
    }
}

/// The manifest that drops a call is in place before any commit that lacks it.
#[test]
fn dropping_an_aggregate_function() {
    let old = Scenario::new("", TOTALS, "UPDATE");
    let earlier = old.sql.clone();
    let new = Scenario { sql: earlier.replace("count(*) AS n,", ""), ..old };
    let root = new.root.path();
    let prepare = || {
        let disk = SimulatedDisk::new(root);
        let options = RunOptions {
            max_batches: Some(BATCHES_PER_RUN),
            rejects: Some(root.join(new.rejects)),
            ..options(root, &disk, SNAPSHOT_EVERY, 1)
        };
        plan(root, &earlier, &options).start().unwrap().wait().unwrap();
        disk
    };
    let calm_disk = prepare();
    let first_call = calm_disk.calls();
    new.run(&calm_disk, &mut StdRng::seed_from_u64(0)).unwrap();
    let calm = new.output(&calm_disk);
    let last = [r#"{"k":"a","m":12}"#, r#"{"k":"b","m":26}"#];
    assert!(calm.iter().any(|file| file.1 == last), "{calm:?}");
    for call in 0..calm_disk.calls() - first_call {
        let (disk, random) = (&prepare(), &mut StdRng::seed_from_u64(call));
        disk.fail(call, u64::MAX);
        new.attempt(disk, random);
        disk.lose_power(0.5, random);
        new.run(disk, random).unwrap_or_else(|error| panic!("call {call}: {error}"));
        assert_eq!(new.output(disk), calm, "call {call}");
    }
}
