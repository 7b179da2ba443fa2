//! Every kind of input and output on workers, against one process.

use std::fmt::Write;
use std::fs;

use super::{WorkerPool, run, shares, succeeded};
use crate::checkpoints::files;
use crate::sandbox::Sandbox;

/// Enough wide rows for several pieces, some of them malformed.
const ROWS: u64 = 9_000;
const COLUMNS: &str = "(n BIGINT, k STRING, x DOUBLE)";

fn with_input() -> Sandbox {
    let (sandbox, pad) = (Sandbox::new(), "p".repeat(1000));
    let (mut json, mut csv) = (String::new(), "n,k,x,pad\n".to_owned());
    for n in 0..ROWS {
        let (k, x) =
            (n * 7 % 31, if n % 1000 == 999 { "\"no\"".into() } else { format!("0.{n}1") });
        writeln!(json, r#"{{"n":{n},"k":"k{k}","x":{x},"pad":"{pad}"}}"#).unwrap();
        writeln!(csv, "{n},k{k},{x},\"{pad}\n\"").unwrap();
    }
    sandbox.write("json/1.json", json);
    sandbox.write("csv/1.csv", csv);
    for (name, sink) in
        [("gzip", "json OPTIONS (compression 'gzip', "), ("parquet", "parquet OPTIONS (")]
    {
        let sql = format!(
            "CREATE STREAM s (n BIGINT, k STRING, x DOUBLE, pad STRING) USING json OPTIONS (path 'json', mode 'dropmalformed');
             CREATE SINK o USING {sink}path '{name}'); INSERT INTO o SELECT * FROM s"
        );
        (0..2).for_each(|_| _ = succeeded(run(&sandbox, &sql, "--drain")));
    }
    sandbox
}

fn sorted_lines(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (path, bytes) in files(&sandbox.path().join(folder)) {
        assert!(path.file_name().unwrap().to_str().unwrap().starts_with("part-"), "{path:?}");
        let within = path.parent().unwrap().display();
        lines
            .extend(str::from_utf8(&bytes).unwrap().lines().map(|line| format!("{within} {line}")));
    }
    fs::remove_dir_all(sandbox.path().join(folder)).unwrap();
    lines.sort();
    lines
}

#[test]
fn files_give_the_same_rows_sums_order_and_rejects() {
    let (sandbox, pool) = (with_input(), WorkerPool::of(2));
    for (folder, format) in
        [("json", "json"), ("csv", "csv"), ("gzip", "json"), ("parquet", "parquet")]
    {
        let stream = format!("CREATE STREAM s {COLUMNS} USING {format} OPTIONS (path '{folder}');");
        for query in [
            "SELECT n, x FROM s",
            "SELECT k, sum(x), first(n), last(n), count(*) FROM s GROUP BY k EMIT COMPLETE",
        ] {
            let outcomes = [String::new(), pool.flag(..)].map(|cluster| {
                let flags = format!("--once --rejects=rejects --progress=progress {cluster}");
                let outcome = succeeded(run(&sandbox, &format!("{stream} {query}"), &flags));
                (outcome.stdout, outcome.stderr, sorted_lines(&sandbox, "rejects"))
            });
            assert!(outcomes[0] == outcomes[1], "{query} differs on {folder}: {}", outcomes[1].1);
            assert_eq!(
                outcomes[1].2.len(),
                if folder == format && format != "parquet" { 9 } else { 0 }
            );
            let read = shares(&sandbox, "numInputRows");
            assert!(read.iter().all(|rows| *rows > ROWS / 4), "{folder} is shared as {read:?}");
        }
    }
    assert!(!shares(&sandbox, "shuffleBytesWritten").contains(&0));
}

#[test]
fn a_worker_knows_where_its_rows_came_from() {
    let (sandbox, pool) = (Sandbox::new(), WorkerPool::of(2));
    let text = "{\"ts\":\"2025-03-03\",\"v\":\"1\"}\n\n{\"v\":\"two\"}\n";
    sandbox.write("in.json", text);
    let file = format!("file://{}/in.json", sandbox.path().canonicalize().unwrap().display());
    for (options, input, name) in [
        ("path 'in.json'", "in.json", &*file),
        ("path 'in.json', follow 'true'", "in.json", &file),
        ("path '-'", "stdin", ""),
    ] {
        let run = |query: &str| {
            let sql = format!(
                "CREATE STREAM s (ts TIMESTAMP, v STRING) USING json OPTIONS ({options}); {query}"
            );
            sandbox.run(&["-c", &sql, "--drain", "--rejects=rejects", &pool.flag(..)], text)
        };
        let named = run("SELECT input_file_name() AS f FROM s GROUP BY f, window(ts, '1 day')");
        assert_eq!(succeeded(named).stdout, format!("{{\"f\":\"{name}\"}}\n"));
        let origin = format!(r#""file":"{input}","line":3,"raw":"{{\"v\":\"two\"}}""#);
        let rejects = sorted_lines(&sandbox, "rejects");
        assert!(matches!(&rejects[..], [only] if only.contains(&origin)), "{rejects:?}");
        let error = run("SELECT CAST(v AS INT) AS n FROM s").stderr;
        assert!(error.contains(&format!("error: {input}, line 3: ")), "{error}");
    }
}

#[test]
fn each_worker_writes_sink_files_of_its_own() {
    let (sandbox, pool) = (with_input(), WorkerPool::of(2));
    let sql = format!(
        "CREATE STREAM s {COLUMNS} USING json OPTIONS (path 'json', mode 'dropmalformed');
         CREATE SINK o USING csv OPTIONS (path 'out', header 'false') PARTITIONED BY (odd);
         INSERT INTO o SELECT k, min(n) % 2 AS odd, count(*) FROM s GROUP BY k"
    );
    succeeded(run(&sandbox, &sql, "--drain"));
    let alone = sorted_lines(&sandbox, "out");
    succeeded(run(&sandbox, &sql, &format!("--drain {}", pool.flag(..))));
    assert_eq!(files(&sandbox.path().join("out")).len(), 4);
    assert_eq!((sorted_lines(&sandbox, "out"), 31), (alone.clone(), alone.len()));
}

#[test]
fn the_first_fault_of_the_input_is_the_error_and_nothing_is_written() {
    // The second file is sound, and has a worker to itself.
    let (sandbox, pool) = (with_input(), WorkerPool::of(4));
    sandbox.write("json/2.json", "{\"n\":1}\n");
    for query in ["SELECT k, sum(x) FROM s GROUP BY k EMIT COMPLETE", "SELECT * FROM s"] {
        let sql = format!(
            "CREATE STREAM s {COLUMNS} USING json OPTIONS (path 'json', mode 'failfast');
             CREATE SINK o USING json OPTIONS (path 'out'); INSERT INTO o {query}"
        );
        let outcome = run(&sandbox, &sql, &format!("--once {}", pool.flag(..)));
        assert!(
            outcome.status == 1 && outcome.stderr.contains("json/1.json, line 1000,"),
            "{}",
            outcome.stderr
        );
        assert!(files(&sandbox.path().join("out")).is_empty(), "{query}");
    }
}

#[test]
fn what_workers_cannot_read_comes_from_the_coordinator() {
    let (sandbox, pool) = (Sandbox::new(), WorkerPool::of(2));
    sandbox.write("names.csv", "k,name\n1,one\n2,two\n");
    let sql = "CREATE TABLE names USING csv OPTIONS (path 'names.csv');
        CREATE STREAM s (k INT) USING json OPTIONS (path '-', mode 'dropmalformed');
        SELECT name, count(*) AS n FROM s JOIN names USING (k) GROUP BY name ORDER BY name";
    let stdin = "{\"k\":2}\nbroken\n{\"k\":1}\n{\"k\":2}\n{\"k\":3}\n";
    let outcome = succeeded(sandbox.run(&["-c", sql, "--format=csv", &pool.flag(..)], stdin));
    assert_eq!(outcome.stdout, "name,n\none,1\ntwo,2\n");
    assert!(outcome.stderr.contains("read 5 rows, 0 late, 1 malformed"), "{}", outcome.stderr);

    let endless =
        "CREATE STREAM r USING rate OPTIONS (rowsPerSecond '5'); SELECT value FROM r LIMIT 3";
    let outcome = succeeded(run(&sandbox, endless, &format!("--format=csv {}", pool.flag(..))));
    assert_eq!(outcome.stdout, "value\n0\n1\n2\n");
}

#[test]
fn joins_rankings_and_changes_of_generated_events_agree() {
    let (sandbox, pool) =
        (Sandbox::new(), WorkerPool::with(3, |it| _ = it.arg("--memory-limit=16MB")));
    let streams = ["person", "auction", "bid"].map(|table| {
        format!("CREATE STREAM {table} USING nexmark OPTIONS (table '{table}', events '60000');")
    });
    for query in [
        "SELECT category, count(*), max(price) FROM (
           SELECT a.id, a.category, max(b.price) AS price FROM auction a JOIN bid b ON a.id = b.auction
           GROUP BY a.id, a.category) GROUP BY category EMIT COMPLETE",
        "SELECT bidder, price FROM bid QUALIFY row_number() OVER (PARTITION BY bidder ORDER BY price % 2) = 1 EMIT COMPLETE",
        "SELECT id FROM person UNION ALL SELECT count(*) FROM bid GROUP BY bidder % 5",
    ] {
        let [alone, spread] = [String::new(), pool.flag(..)].map(|cluster| {
            let outcome = succeeded(run(&sandbox, &(streams.concat() + query), &format!("--drain {cluster}")));
            let mut rows = Vec::from_iter(outcome.stdout.lines().map(String::from));
            rows.sort();
            rows
        });
        assert!(alone.len() >= 5 && alone == spread, "{query} differs");
    }
}

#[test]
fn a_tie_goes_to_the_first_row_however_many_rows_generators_make() {
    let (sandbox, pool) = (Sandbox::new(), WorkerPool::of(3));
    (1..5).for_each(|n| sandbox.write(&format!("in/{n}.json"), format!("{{\"n\":{n}}}\n")));
    // The last rows of the first file tie with all those of the others.
    let sql = "CREATE STREAM s (n INT) USING json OPTIONS (path 'in');
        SELECT n FROM (SELECT n, a, explode(sequence(1, 2)) AS b FROM (
          SELECT n, explode(sequence(1, if(n = 1, 100000, 2))) AS a FROM s))
        QUALIFY row_number() OVER (PARTITION BY 0 * n ORDER BY n > 1 OR a = 100000 DESC) = 1";
    for cluster in [String::new(), pool.flag(..)] {
        let outcome = succeeded(run(&sandbox, sql, &format!("--drain {cluster}")));
        assert_eq!(outcome.stdout, "{\"n\":1}\n", "{cluster}");
    }
}

#[test]
fn a_final_checkpoint_refuses_new_rows_that_workers_would_read() {
    let (sandbox, pool) = (Sandbox::new(), WorkerPool::of(1));
    let sql = "CREATE STREAM s (k INT) USING json OPTIONS (path 'in'); SELECT count(*) FROM s";
    let flags = format!("--drain --checkpoint=saved {}", pool.flag(..));
    sandbox.write("in/1.json", "{}\n");
    assert_eq!(succeeded(run(&sandbox, sql, &flags)).stdout, "{\"count(1)\":1}\n");
    sandbox.write("in/2.json", "{}\n");
    let outcome = run(&sandbox, sql, &flags);
    assert!(outcome.status == 1 && outcome.stderr.contains("is final"), "{}", outcome.stderr);
}

#[test]
fn explain_shows_the_stages_and_calls_no_worker() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1.json", "{\"k\":1}\n");
    let sql = "CREATE SINK o USING json OPTIONS (path 'out');
        EXPLAIN INSERT INTO o SELECT k, count(*) AS n FROM 'in' GROUP BY k ORDER BY n EMIT COMPLETE";
    let stdout = succeeded(run(&sandbox, sql, "--workers=127.0.0.1:1,127.0.0.1:2")).stdout;
    let stages = "Stages, on 2 workers
  1. read and decode a share of `in`
  2. Aggregate count(1) by k, shuffled by key group
  3. Sort by n ASC NULLS FIRST, gathered on the first worker, since it has no key
     write to the sink
";
    assert!(stdout.ends_with(stages), "{stdout}");
}

#[test]
fn a_large_table_reaches_every_worker_or_names_their_limit() {
    let sandbox = with_input();
    let sql = format!(
        "CREATE TABLE t (n BIGINT, pad STRING) USING json OPTIONS (path 'json', mode 'dropmalformed');
         CREATE STREAM s {COLUMNS} USING json OPTIONS (path 'json');
         SELECT sum(length(pad)) AS n FROM s JOIN t USING (n)"
    );
    // Five copies take more than one job.
    let pool = WorkerPool::of(5);
    let outcome = succeeded(run(&sandbox, &sql, &format!("--drain {}", pool.flag(..))));
    assert_eq!(outcome.stdout, format!("{{\"n\":{}}}\n", ROWS * 1000));

    // The table spills. A column that only expressions read would be kept as a dictionary.
    let sql = sql.replace("sum(length(pad))", "max(pad)");
    let pool = WorkerPool::with(1, |it| _ = it.arg("--memory-limit=16MB"));
    let outcome = run(&sandbox, &sql, &format!("--drain {}", pool.flag(..)));
    assert_eq!(succeeded(outcome).stdout, succeeded(run(&sandbox, &sql, "--drain")).stdout);
}
