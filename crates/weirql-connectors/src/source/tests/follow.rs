//! The option `follow`.

use super::*;

/// A reading of `path`, which has given the first row of the file `log`.
fn following(path: &str) -> Bench {
    let mut bench = Bench::new();
    bench.append("log", "a,1\n");
    bench.open(bench.spec(&[("path", path), ("follow", "true")]), false);
    assert_eq!(bench.polls(), ["a,1", "Idle"]);
    bench
}

#[test]
fn a_last_line_waits_for_its_line_break() {
    let mut bench = following("log");
    bench.append("log", "b,2");
    assert_eq!([bench.after(100), bench.after(60_000)], ["Idle", "Idle"]);
    assert!(bench.source.as_ref().unwrap().has_unread());
    bench.append("log", "5\nc,3");
    assert_eq!(bench.polls(), ["b,25", "Idle"]);

    bench.open(bench.spec(&[("path", "log"), ("follow", "true")]), true);
    assert_eq!(bench.polls(), ["a,1 b,25", "CaughtUp"]);
    assert!(bench.warnings()[0].starts_with("the last line of log is not read"));
}

#[test]
fn a_renamed_log_is_read_to_its_end() {
    for path in ["log", "l?g", "."] {
        let mut bench = following(path);
        bench.append("log", "b,2\n");
        bench.rename("log", "log.1");
        assert_eq!(bench.polls(), ["b,2", "Idle"], "{path}");
        bench.append("log.1", "c,3\n");
        bench.now_millis += 1;
        bench.append("log", "d,4\n");
        assert_eq!(bench.polls(), ["c,3 d,4", "Idle"], "{path}");
        bench.rename("log.1", "log.2");
        bench.rename("log", "log.1");
        bench.append("log", "e,5\n");
        assert_eq!([bench.after(100), bench.after(60_000)], ["e,5", "Idle"], "{path}");
        assert!(bench.warnings().is_empty());
    }
}

#[test]
fn the_last_line_of_a_log_that_is_gone_is_taken_in_the_end() {
    let mut bench = following("log");
    bench.append("log", "b,2");
    fs::remove_file(bench.path("log")).unwrap();
    assert_eq!(
        [100, 5000, 5000, 100].map(|millis| bench.after(millis)),
        ["Idle", "Idle", "b,2", "Idle"]
    );
    assert!(!bench.source.as_ref().unwrap().has_unread() && bench.warnings().is_empty());
}

#[test]
fn a_log_that_is_copied_and_truncated_loses_and_repeats_nothing() {
    for (path, looks_between) in [("log", false), (".", false), ("log", true), (".", true)] {
        let mut bench = following(path);
        bench.append("log", "b,2\n");
        bench.append("log.1", "a,1\nb,2\n");
        let mut seen = Vec::new();
        if looks_between {
            seen.push(bench.after(100));
        }
        File::create(bench.path("log")).unwrap();
        bench.now_millis += 1;
        bench.append("log", "c,3\nd,4\ne,5\n");
        seen.extend(bench.polls::<2>());
        assert_eq!(seen.join(" "), "b,2 c,3 d,4 e,5 Idle", "{path}");
        assert!(bench.warnings().is_empty());
    }
}

#[test]
fn a_log_that_is_only_truncated_starts_again() {
    let mut bench = following("log");
    File::create(bench.path("log")).unwrap();
    bench.append("log", "b,2\n");
    assert_eq!(bench.polls(), ["b,2", "Idle"]);
    assert_eq!(bench.warnings(), ["log was truncated, and is read as a new file"]);
}
