//! The binary under SIGKILL.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{EVENTS, TOTALS, event, files, resume, run};
use crate::sandbox::Sandbox;

const FILES: u32 = 300;
pub(crate) const FLAGS: &str = "--once --rejects out/rejects";
pub(crate) const JOB: &str =
    "CREATE SINK copied USING csv OPTIONS (path 'out/copied', header 'false');
    CREATE SINK closed USING json OPTIONS (path 'out/closed') PARTITIONED BY (k);
    CREATE SINK totals USING json OPTIONS (path 'out/totals');
    INSERT INTO copied SELECT v, batch_id() AS batch FROM ev;
    INSERT INTO closed SELECT window.start, k, sum(v) AS total, first(v) AS earliest
      FROM ev WATERMARK ts DELAY OF INTERVAL 1 MINUTE
      GROUP BY window(ts, '4 minutes', '2 minutes'), k;
    INSERT INTO totals SELECT k, count(*) AS n, sum(v) AS total FROM ev GROUP BY k EMIT COMPLETE";

/// Rows that are up to four minutes out of order, and some that are malformed.
pub(crate) fn with_input() -> Sandbox {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(1));
    for file in 0..FILES {
        let row = |line: u32| {
            let minute = (file / 5).saturating_sub(random.random_range(0..5));
            event(minute, ["a", "b", "c"][random.random_range(0..3)], (file * 10 + line).into())
        };
        let rows: String = (0..10).map(row).collect();
        sandbox
            .write(&format!("ev/{file}.json"), rows + if file % 7 == 0 { "broken\n" } else { "" });
    }
    sandbox
}

/// Every line of the sinks and the rejects, after the name of its folder.
pub(crate) fn output(sandbox: &Sandbox) -> Vec<String> {
    lines(files(&sandbox.path().join("out")))
}

/// The same without hidden files.
pub(crate) fn shown(sandbox: &Sandbox) -> Vec<String> {
    let mut files = files(&sandbox.path().join("out"));
    files.retain(|path, _| !path.file_name().unwrap().to_str().unwrap().starts_with(['.', '_']));
    lines(files)
}

fn lines(files: BTreeMap<PathBuf, Vec<u8>>) -> Vec<String> {
    let mut lines = Vec::new();
    for (path, bytes) in files {
        let folder = path.parent().unwrap().display();
        lines
            .extend(str::from_utf8(&bytes).unwrap().lines().map(|line| format!("{folder} {line}")));
    }
    lines.sort();
    lines
}

/// Runs the job again and again, killing it within about `longest`, until a run gets to the end.
/// Gives the number of kills.
fn run_under_fire(
    sandbox: &Sandbox,
    (job, flags): (&str, &str),
    mut longest: Duration,
    random: &mut StdRng,
) -> u32 {
    let (sql, mut kills) = (format!("{EVENTS} {job}"), 0);
    loop {
        let mut command = sandbox.command();
        command.args(["-c", &sql, "--checkpoint", "saved", "--quiet"]).args(flags.split(' '));
        let mut child = command.arg(format!("--threads={}", 1 + kills % 3)).spawn().unwrap();
        std::thread::sleep(random.random_range(Duration::ZERO..=longest));
        child.kill().unwrap();
        let outcome = child.wait_with_output().unwrap();
        match outcome.status.code() {
            None => (kills, longest) = (kills + 1, longest.mul_f64(1.02)),
            Some(0) => return kills,
            Some(_) => panic!("{}", String::from_utf8_lossy(&outcome.stderr)),
        }
    }
}

#[test]
fn kills_at_random_moments_leave_every_row_exactly_once() {
    let (calm, started) = (with_input(), Instant::now());
    run(&calm, &format!("{EVENTS} {JOB}"), FLAGS).rows();
    // The machine's speed only sets the scale of the delays; any delay must give the same result.
    let (mut longest, expected) = (started.elapsed() / 10, output(&calm));
    let count = |folder: &str| expected.iter().filter(|line| line.starts_with(folder)).count();
    assert_eq!((count("copied"), count("totals")), (FILES as usize * 10, 3));
    assert!(count("closed/k=a") > 20 && count("rejects") > 100);
    let (mut random, mut kills) = (StdRng::seed_from_u64(2), 0);
    while kills < 50 {
        let sandbox = with_input();
        kills += run_under_fire(&sandbox, (JOB, FLAGS), longest, &mut random);
        assert!(output(&sandbox) == expected, "the output differs after {kills} kills");
        longest /= 2;
    }
}

/// The state spills, and snapshots and compactions are written beside the queries.
#[test]
fn kills_while_state_spills_leave_every_row_exactly_once() {
    let job = "CREATE SINK totals USING json OPTIONS (path 'out/totals');
        CREATE SINK visits USING json OPTIONS (path 'out/visits');
        INSERT INTO totals SELECT v % 701 AS g, sum(v) AS total, length(max(repeat(k, 200))) AS wide
          FROM ev GROUP BY g EMIT CHANGES;
        INSERT INTO visits SELECT session_window.end, v % 997 AS g, length(max(repeat(k, 200))) AS wide
          FROM ev WATERMARK ts DELAY OF INTERVAL 5 MINUTES GROUP BY session_window(ts, '9 minutes'), g";
    let (calm, flags) = (with_input(), format!("{FLAGS} --memory-limit 128KB"));
    run(&calm, &format!("{EVENTS} {job}"), FLAGS).rows();
    let (expected, spilled, started) = (output(&calm), with_input(), Instant::now());
    run(&spilled, &format!("{EVENTS} {job}"), &flags).rows();
    let (mut longest, runs) =
        (started.elapsed() / 10, files(&spilled.path().join("saved/totals/parts")));
    assert!(output(&spilled) == expected && (1..24).contains(&runs.len()), "{} runs", runs.len());
    let (mut random, mut kills) = (StdRng::seed_from_u64(3), 0);
    while kills < 25 {
        let sandbox = with_input();
        kills += run_under_fire(&sandbox, (job, &flags), longest, &mut random);
        assert!(output(&sandbox) == expected, "the output differs after {kills} kills");
        longest /= 2;
    }
}

#[test]
fn a_second_process_fails_at_once_and_a_killed_one_leaves_no_lock() {
    let (sandbox, sql) = (Sandbox::new(), format!("{EVENTS} {TOTALS}"));
    sandbox.write("ev/1.json", event(1, "a", 1));
    let mut command = sandbox.command();
    command.args([
        "-c",
        &sql,
        "--checkpoint",
        "saved",
        "--for",
        "60s",
        "--progress",
        "/dev/stderr",
    ]);
    let mut first = command.stdout(Stdio::null()).spawn().unwrap();
    // Progress is reported once the batch is committed.
    let mut reports = BufReader::new(first.stderr.take().unwrap()).lines();
    assert!(reports.next().unwrap().unwrap().contains("\"batchId\":0"));
    let before = files(sandbox.path());
    resume(&sandbox, TOTALS).fails_with(1, &["saved/stdout", "still running"]);
    assert!(files(sandbox.path()) == before);
    first.kill().unwrap();
    first.wait().unwrap();
    sandbox.write("ev/2.json", event(1, "a", 10));
    assert_eq!(resume(&sandbox, TOTALS).rows(), ["k:a,n:2,total:11"]);
}
