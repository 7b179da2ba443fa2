//! `ORDER BY`, and `OVER` with no key, sort on disk.

use rand::prelude::*;

use crate::sandbox::Sandbox;

#[test]
fn rows_that_are_sorted_on_disk_come_in_the_same_order_with_the_same_results() {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(3));
    let row = |id| {
        let (k, v) = (random.random_range(0..9000), random.random_range(0.0..1.0));
        format!("{id},{k},{v}\n")
    };
    sandbox.write("in.csv", format!("id,k,v\n{}", (0..30_000).map(row).collect::<String>()));
    for query in [
        "SELECT id, k FROM 'in.csv' ORDER BY k DESC",
        "SELECT id, k FROM 'in.csv' ORDER BY k LIMIT 20000",
        "SELECT id, row_number() OVER w, lag(v, 100) OVER w FROM 'in.csv' WINDOW w AS (ORDER BY k)",
        "SELECT id, sum(v) OVER (ORDER BY k) FROM 'in.csv'",
        "SELECT id, count(DISTINCT k) OVER w, median(v) OVER w FROM 'in.csv' WINDOW w AS (ORDER BY v)",
    ] {
        let [calm, spilled] = [&[][..], &["--memory-limit", "256KB"]].map(|limit| {
            let outcome = sandbox.run(&[&["-c", query, "--format", "csv"], limit].concat(), "");
            assert_eq!(outcome.status, 0, "{query}: {}", outcome.stderr);
            outcome.stdout
        });
        assert!(calm.lines().count() >= 20_000 && calm == spilled, "{query}");
    }
}

#[test]
fn a_frame_that_does_not_fit_names_its_operator_as_explain_does() {
    let (sandbox, text) = (Sandbox::new(), "x".repeat(50_000));
    let rows: String = (0..1200).map(|id| format!("{id},{text}\n")).collect();
    sandbox.write("in.csv", format!("id,s\n{rows}"));
    let query = "SELECT length(lag(s, 1100) OVER (ORDER BY id)) FROM 'in.csv'";
    let stderr = sandbox.run(&["-c", query, "--memory-limit", "8MB"], "").stderr;
    let expected = "the state of `Over lag(s, 1100, NULL) by id ASC NULLS FIRST` cannot spill to \
                    disk: one frame has outgrown the memory limit";
    assert!(stderr.contains(expected), "{stderr}");
}

#[test]
fn results_that_are_kept_for_retraction_stop_the_query_as_they_grow() {
    let sandbox = Sandbox::new();
    let rows: String = (0..1000).map(|id| format!("{id}\n")).collect();
    sandbox.write("in.csv", format!("id\n{rows}"));
    let query = "CREATE SINK o USING noop; INSERT INTO o
        SELECT id, max(s) OVER (PARTITION BY id % 2 ORDER BY id)
        FROM (SELECT id, if(id < 2, repeat(md5(string(id)), 6250), '0') s FROM 'in.csv')
        EMIT CHANGES";
    let stderr = sandbox.run(&["-c", query, "--drain", "--memory-limit", "128MB"], "").stderr;
    let expected = ["the state of `Over max(s)", "what one micro-batch adds to it has outgrown"];
    assert!(expected.iter().all(|part| stderr.contains(part)), "{stderr}");
}
