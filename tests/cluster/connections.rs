//! Connections that break, while the worker at their end goes on answering.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use super::Crew;
use crate::checkpoints::event;
use crate::running::Running;
use crate::sandbox::Sandbox;

const TOTAL: &str = "CREATE STREAM ev (v BIGINT) USING json OPTIONS (path 'ev');
    SELECT sum(v) AS total FROM ev EMIT COMPLETE";
/// More pieces than one job gives a worker, so the batch has two jobs.
const FILES: usize = 1030;
const LAST_FILE: &str = "the-last-file.json";

/// Passes connections on to `worker`, but breaks the first `cuts` that name [`LAST_FILE`].
fn relay(worker: &str, cuts: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, worker) = (listener.local_addr().unwrap(), worker.to_owned());
    let seen = Arc::new(AtomicUsize::new(0));
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let (worker, seen) = (TcpStream::connect(&worker).unwrap(), seen.clone());
            let (mut answers, mut back) =
                (worker.try_clone().unwrap(), caller.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut answers, &mut back));
            thread::spawn(move || {
                _ = pass_on(&caller, &worker, || seen.fetch_add(1, SeqCst) < cuts);
                [caller, worker].iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
            });
        }
    });
    format!("--workers={address}")
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, is_cut: impl Fn() -> bool) -> io::Result<()> {
    let (mut buffer, mut recent) = ([0; 4096], Vec::new());
    while let read @ 1.. = from.read(&mut buffer)? {
        recent.drain(..recent.len().saturating_sub(LAST_FILE.len() - 1));
        recent.extend(&buffer[..read]);
        if String::from_utf8_lossy(&recent).contains(LAST_FILE) && is_cut() {
            break;
        }
        to.write_all(&buffer[..read])?;
    }
    Ok(())
}

#[test]
fn a_broken_batch_runs_again_three_times_and_no_more() {
    for cuts in [3, usize::MAX] {
        let (sandbox, crew) = (Sandbox::new(), Crew::of(1));
        (0..FILES).for_each(|it| sandbox.write(&format!("ev/{it}.json"), event(1, "a", 1)));
        sandbox.write(&format!("ev/{LAST_FILE}"), event(1, "a", 1_000_000));
        let start = |workers: &str| {
            Running::start(&sandbox, &["-c", TOTAL, "--once", "--checkpoint=saved", workers])
        };
        let mut query = start(&relay(&crew.addresses[0], cuts));
        (0..3).for_each(|_| assert!(query.says("broke off").contains("and runs again")));
        if cuts > 3 {
            // The first job succeeds every time, which must not count as progress.
            assert!(query.says("broke off").contains("though every worker answers"));
            assert_eq!(query.child.wait().unwrap().code(), Some(1));
            assert_eq!(query.stdout.recv().ok(), None);
            query = start(&crew.flag(..));
        }
        assert_eq!(query.line(), r#"{"total":1001030}"#);
        assert!(query.child.wait().unwrap().success());
    }
}
