//! A reader that takes its time holds the input back.

use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sandbox::Sandbox;

const LINE_BYTES: usize = 64 << 10;
/// 192 MiB of input, of which the queues on the way may hold half.
const LINES: usize = 3072;

#[test]
fn input_is_taken_only_a_little_ahead_of_the_reader() {
    let sandbox = Sandbox::new();
    let sql = "CREATE STREAM e USING text OPTIONS (path '-'); SELECT substr(value, 1, 4000) FROM e";
    let mut child = sandbox.command().args(["-c", sql, "--threads", "2"]).spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (line, written) = ("x".repeat(LINE_BYTES) + "\n", &AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for _ in 0..LINES {
                stdin.write_all(line.as_bytes()).unwrap();
                written.fetch_add(1, Relaxed);
            }
        });
        // Nothing is read until the writer is stuck, or done. Too short a wait can only pass.
        let mut before = usize::MAX;
        while std::mem::replace(&mut before, written.load(Relaxed)) != before || before == 0 {
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        assert_eq!(BufReader::new(stdout).lines().count(), LINES);
        assert!(before < LINES / 2, "{before} lines were taken before any was read");
    });
    assert!(child.wait().unwrap().success());
}
