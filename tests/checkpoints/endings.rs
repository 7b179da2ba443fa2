//! Restarts after the input, a `LIMIT` or the reader of the output has come to an end.

use super::{EVENTS, TOTALS, event, files, resume, run};
use crate::sandbox::Sandbox;

const WINDOWS: &str = "SELECT minute(window.start) AS m, count(*) AS n \
    FROM ev WATERMARK ts DELAY OF INTERVAL 0 SECONDS GROUP BY window(ts, '10 minutes') EMIT APPEND";

#[test]
fn an_end_that_closed_windows_is_final() {
    let (sandbox, sql) = (Sandbox::new(), format!("{EVENTS} {WINDOWS}"));
    sandbox.write("ev/1.json", event(1, "a", 1) + &event(11, "a", 1));
    assert_eq!(run(&sandbox, &sql, "--once").rows(), ["m:0,n:1"]);
    assert_eq!(run(&sandbox, &sql, "--drain").rows(), ["m:10,n:1"]);
    let saved = files(&sandbox.path().join("saved"));
    sandbox.write("ev/empty.json", "");
    for flags in ["--drain", "--once"] {
        let outcome = run(&sandbox, &sql, &format!("{flags} --format batches"));
        assert_eq!(
            (outcome.rows(), &*outcome.stderr),
            (vec![], "read 0 rows, 0 late, 0 malformed\n")
        );
    }
    sandbox.write("ev/2.json", event(21, "a", 1));
    for flags in ["--drain", "--once", "--for 60s"] {
        run(&sandbox, &sql, flags).fails_with(1, &["`ev` has new rows", "is final"]);
    }
    assert!(files(&sandbox.path().join("saved")) == saved);
}

#[test]
fn an_end_that_closed_nothing_runs_once_and_is_not_final() {
    let (sandbox, sql) = (Sandbox::new(), format!("{EVENTS} {WINDOWS}"));
    sandbox.write("ev/empty.json", "");
    assert_eq!(run(&sandbox, &sql, "--drain --format batches").rows().len(), 2);
    assert!(run(&sandbox, &sql, "--drain --format batches").rows().is_empty());
    sandbox.write("ev/1.json", event(1, "a", 1));
    assert!(run(&sandbox, &sql, "--once").rows().is_empty());
    sandbox.write("ev/2.json", event(2, "a", 1));
    assert_eq!(run(&sandbox, &sql, "--drain").rows(), ["m:0,n:2"]);
}

#[test]
fn a_query_with_nothing_to_close_reads_on_in_a_file_that_grew() {
    let (sandbox, sql) =
        (Sandbox::new(), format!("{} {TOTALS}", EVENTS.replace("'ev'", "'ev.json'")));
    sandbox.write("ev.json", event(1, "a", 1));
    assert_eq!(run(&sandbox, &sql, "").rows(), ["k:a,n:1,total:1"]);
    assert!(run(&sandbox, &sql, "--format batches").rows().is_empty());
    sandbox.write("ev.json", event(1, "a", 1) + &event(2, "a", 10));
    assert_eq!(run(&sandbox, &sql, "").rows(), ["k:a,n:2,total:11"]);
}

#[test]
fn a_spent_limit_stays_spent() {
    let (sandbox, sql) = (Sandbox::new(), format!("{EVENTS} SELECT v FROM ev LIMIT 2"));
    sandbox.write("ev/1.json", event(1, "a", 1));
    assert_eq!(run(&sandbox, &sql, "--once").rows(), ["v:1"]);
    sandbox.write("ev/2.json", event(1, "a", 2) + &event(1, "a", 3));
    assert_eq!(run(&sandbox, &sql, "--for 60s").rows(), ["v:2"]);
    for flags in ["--for 60s", "--once"] {
        assert!(run(&sandbox, &sql, flags).rows().is_empty());
    }
}

#[test]
fn a_batch_that_nobody_read_comes_again() {
    let (sandbox, sql) = (Sandbox::new(), format!("{EVENTS} {TOTALS}"));
    sandbox.write("ev/1.json", event(1, "a", 1));
    // A socket that is shut stays shut, even if a child of another test holds a copy of its end.
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    ours.shutdown(std::net::Shutdown::Both).unwrap();
    let mut command = sandbox.command();
    command
        .args(["-c", &sql, "--checkpoint", "saved", "--once"])
        .stdout(std::os::fd::OwnedFd::from(theirs));
    assert!(command.output().unwrap().status.success());
    assert_eq!(resume(&sandbox, TOTALS).rows(), ["k:a,n:1,total:1"]);
}

#[test]
fn a_stream_that_once_had_a_good_row_is_not_given_up_on() {
    let sandbox = Sandbox::new();
    sandbox.write("ev/1.json", event(1, "a", 1));
    resume(&sandbox, TOTALS).rows();
    sandbox.write("ev/2.json", "broken\n");
    let outcome = resume(&sandbox, TOTALS);
    assert!(outcome.rows().is_empty() && outcome.stderr.contains("1 malformed"));
}
