use std::io::{self, Write};

use super::super::console::Console;
use super::*;

/// What `run` prints.
fn printed(format: ConsoleFormat, max_buffered: usize, run: impl FnOnce(&mut dyn Sink)) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let out = Box::new(file.reopen().unwrap());
    let mut sink = Console::new(out, format, schema(), Zone::UTC, true, max_buffered);
    run(&mut sink);
    std::fs::read_to_string(file.path()).unwrap()
}

const TABLES: &str = "\
Batch: 0
+------+----+
| k    |  n |
+------+----+
| a    |  1 |
| NULL | 20 |
+------+----+

Batch: 2
+---+---+
| k | n |
+---+---+
|   | 3 |
+---+---+
";
const JSONL: &str = r#"{"k":"a","n":1}
{"k":null,"n":20}
{"k":"","n":3}
"#;
const BATCHES: &str = r#"{"batchId":0,"watermark":null,"columns":[["k","string"],["n","bigint"]],"rows":[{"k":"a","n":1},{"k":null,"n":20}]}
{"batchId":1,"watermark":"1970-01-01T00:00:00.001Z","columns":[["k","string"],["n","bigint"]],"rows":[]}
{"batchId":2,"watermark":"1970-01-01T00:00:00.001Z","columns":[["k","string"],["n","bigint"]],"rows":[{"k":"","n":3}]}
"#;

#[test]
fn each_format_prints_committed_batches_only() {
    let three_batches = |sink: &mut dyn Sink| {
        commit(sink, 0, &[(Some("a"), 1), (None, 20)]);
        commit(sink, 1, &[]);
        commit(sink, 2, &[(Some(""), 3)]);
    };
    for (format, expected) in [
        (ConsoleFormat::Table, TABLES),
        (
            ConsoleFormat::Line,
            "Batch: 0\nk = a\nn = 1\n\nk = NULL\nn = 20\n\nBatch: 2\nk = \nn = 3\n",
        ),
        (ConsoleFormat::Jsonl, JSONL),
        (ConsoleFormat::Csv, "k,n\na,1\n,20\n\"\",3\n"),
        (ConsoleFormat::Batches, BATCHES),
    ] {
        let text = printed(format, 1000, |sink| {
            fill(sink, 0, &[(Some("failed"), 0)]);
            three_batches(sink);
            fill(sink, 3, &[(Some("failed"), 0)]);
        });
        assert_eq!(text, expected);
        if format != ConsoleFormat::Table {
            assert_eq!(printed(format, 0, three_batches), expected);
        }
    }
}

#[test]
fn a_table_too_big_to_buffer_comes_in_parts() {
    let text =
        printed(ConsoleFormat::Table, 0, |sink| fill(sink, 0, &[(Some("a"), 1), (Some("b"), 2)]));
    let counts =
        ["Batch: 0", "| k | n |", "| a | 1 |", "| b | 2 |"].map(|part| text.matches(part).count());
    assert_eq!(counts, [1, 2, 1, 1]);
}

#[test]
fn only_a_closed_pipe_is_no_error() {
    struct Failing(io::ErrorKind);
    impl Write for Failing {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(self.0.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    for (kind, is_closed) in
        [(io::ErrorKind::BrokenPipe, true), (io::ErrorKind::StorageFull, false)]
    {
        let out = Box::new(Failing(kind));
        let mut sink = super::super::console(
            out,
            ConsoleFormat::Jsonl,
            schema(),
            Zone::UTC,
            true,
            &QueryContext::default(),
        )
        .unwrap();
        for id in 0..2 {
            fill(&mut *sink, id, &[(None, 1)]);
            assert_eq!((sink.commit().is_ok(), sink.is_closed()), (is_closed, is_closed));
        }
    }
}
