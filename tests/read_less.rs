//! Scans that skip rows, keep dictionaries or prune folders give the answers of those that do not.

use crate::sandbox::{Outcome, Sandbox, succeeded};

const COLUMNS: &str = "ts TIMESTAMP, n BIGINT, page STRING, device STRING";

fn run(sandbox: &Sandbox, sql: &str, flags: &[&str]) -> Outcome {
    succeeded(sandbox.run(&[&["-c", sql, "--format", "csv"], flags].concat(), ""))
}

/// The same three files in each format. The last has rows that are behind the first two.
fn events() -> Sandbox {
    let sandbox = Sandbox::new();
    for format in ["parquet", "json"] {
        for (file, first) in [0, 2000, 1000].into_iter().enumerate() {
            let sql = format!(
                "CREATE SINK s USING {format} OPTIONS (path '{format}/{file}'); \
                 INSERT INTO s SELECT timestamp_seconds(n) AS ts, CAST(n AS BIGINT) AS n, \
                 concat('/p', n % 20) AS page, if(n % 7 = 0, NULL, concat('d', n % 3)) AS device \
                 FROM (SELECT explode(sequence({first}, {first} + 999)) AS n)"
            );
            run(&sandbox, &sql, &[]);
        }
    }
    sandbox
}

#[test]
fn parquet_gives_the_rows_and_counts_that_json_does() {
    let sandbox = events();
    for query in [
        "SELECT page, device FROM events WHERE n = 2042",
        "SELECT n FROM events WHERE page = '/p3' AND device IS NULL AND 100 / (n % 20) > 1",
        "SELECT n, device FROM events WHERE n IN (5, 1500) OR n > 2997",
        "SELECT window.start, page, count(*) FROM events WHERE n < 1100 AND page LIKE '%1' \
         GROUP BY window(ts, '10 minutes'), page",
        "SELECT upper(page), device, max(device), sum(length(page)) FROM events \
         WHERE device <> 'd1' GROUP BY 1, 2",
        "SELECT page, explode(split(device, 'd')) FROM events WHERE page = '/p7' AND n < 99",
        "SELECT a.n, b.page FROM events a JOIN events b ON a.ts = b.ts \
         WHERE a.page = '/p1' AND b.device = 'd2'",
    ] {
        let [parquet, json] = ["parquet", "json"].map(|format| {
            let sql = format!(
                "CREATE STREAM events ({COLUMNS}, WATERMARK FOR ts AS ts) USING {format} \
                 OPTIONS (path '{format}', maxFilesPerTrigger '1'); {query}"
            );
            let Outcome { stdout, stderr, .. } = run(&sandbox, &sql, &["--drain"]);
            let mut rows: Vec<_> = stdout.lines().map(str::to_owned).collect();
            assert!(rows.len() > 1, "only a header in {format}: {query}");
            rows.sort();
            let summary = &stderr[stderr.rfind("read 3").expect("all 3,000 rows count")..];
            (rows, summary.split("malformed").next().map(str::to_owned))
        });
        assert_eq!(parquet, json, "{query}");
    }
}

#[test]
fn a_damaged_row_group_that_the_filter_rules_out_is_not_decoded() {
    let sandbox = Sandbox::new();
    for (file, first) in [("low", 0), ("high", 100)] {
        let numbers = format!("SELECT explode(sequence({first}, {first} + 99)) AS n");
        run(&sandbox, &format!("COPY ({numbers}) TO '{file}.parquet'"), &[]);
        let mut bytes = std::fs::read(sandbox.path().join(format!("{file}.parquet"))).unwrap();
        if file == "low" {
            // The header of the first page follows the magic number.
            bytes[4..24].fill(0xff);
        }
        sandbox.write(&format!("in/{file}.parquet"), bytes);
    }
    let select = |n: u32| {
        format!(
            "CREATE STREAM s (n INT) USING parquet OPTIONS (path 'in'); \
             SELECT n FROM s WHERE n = {n}"
        )
    };
    let skipped = run(&sandbox, &select(142), &["--once"]);
    assert_eq!(skipped.stdout, "n\n142\n");
    assert!(skipped.stderr.contains("read 200 rows,"), "{}", skipped.stderr);
    assert!(!skipped.stderr.contains("low.parquet"), "{}", skipped.stderr);
    let decoded = sandbox.run(&["-c", &select(42), "--once"], "");
    assert!(decoded.stderr.contains("low.parquet"), "{}", decoded.stderr);
}

fn partitions() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in/day=1/a.json", "{\"n\":10}\n");
    sandbox.write("in/day=2/b.json", "{\"n\":20}\n");
    sandbox
}

fn of_day(day: u32) -> String {
    format!(
        "CREATE STREAM s (n INT, day INT) USING json OPTIONS (path 'in'); \
         SELECT n FROM s WHERE day = {day}"
    )
}

#[test]
fn a_pruned_folder_is_not_read() {
    let sandbox = partitions();
    let outcome = run(&sandbox, &of_day(2), &["--once"]);
    assert_eq!(outcome.stdout, "n\n20\n");
    assert!(outcome.stderr.contains("read 1 row,"), "{}", outcome.stderr);
}

#[test]
fn a_checkpoint_accounts_for_every_folder_whatever_the_filter() {
    let (sandbox, flags) = (partitions(), ["--once", "--checkpoint", "state"]);
    let first = run(&sandbox, &of_day(2), &flags);
    assert!(first.stderr.contains("read 2 rows,"), "{}", first.stderr);
    sandbox.write("in/day=1/c.json", "{\"n\":30}\n");
    assert_eq!(run(&sandbox, &of_day(1), &flags).stdout, "n\n30\n");
}

#[test]
fn an_empty_folder_value_is_the_empty_string_or_a_null_number() {
    let sandbox = Sandbox::new();
    sandbox.write("in/tag=/n=/a.json", "{\"id\":1}\n");
    sandbox.write("in/tag=__HIVE_DEFAULT_PARTITION__/n=1/a.json", "{\"id\":2}\n");
    sandbox.write("in/tag=a/n=2/a.json", "{\"id\":3}\n");
    for (condition, id) in [("tag = ''", 1), ("tag IS NULL", 2), ("n IS NULL", 1), ("n > 1", 3)] {
        let found = run(&sandbox, &format!("SELECT id FROM 'in' WHERE {condition}"), &["--drain"]);
        assert_eq!(found.stdout, format!("id\n{id}\n"), "{condition}");
    }
}
