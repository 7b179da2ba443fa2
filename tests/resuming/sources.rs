//! Input that changes while no query runs.

use std::process::Command;

use super::*;

#[test]
fn files_that_grow_or_are_renamed_give_each_row_once() {
    let (sandbox, sql) = (Sandbox::new(), format!("{EVENTS} SELECT * FROM ev"));
    sandbox.write("in/a.csv", "v;k\n1;a\n");
    sandbox.write("in/b.csv", "b,2\n");
    assert_eq!(resume(&sandbox, &sql), "a,1 b,2");
    append(&sandbox, "in/a.csv", "3;c\n");
    rename(&sandbox, "in/a.csv", "in/y.csv");
    rename(&sandbox, "in/b.csv", "in/z.csv");
    sandbox.write("in/b.csv", "d,4\n");
    assert_eq!(resume(&sandbox, &sql), "d,4 c,3");
    assert_eq!(resume(&sandbox, &sql), "");
}

#[test]
fn a_followed_log_is_found_after_its_rotation() {
    let sandbox = Sandbox::new();
    let sql = "CREATE STREAM app USING text OPTIONS (path 'app.log', follow 'true');
               SELECT * FROM app";
    sandbox.write("app.log", "one\ntw");
    assert_eq!(resume(&sandbox, sql), "one");
    append(&sandbox, "app.log", "o\nthree\n");
    rename(&sandbox, "app.log", "app.log.1");
    sandbox.write("app.log", "four\n");
    assert_eq!(resume(&sandbox, sql), "two three four");
    assert_eq!(resume(&sandbox, sql), "");
}

#[test]
fn inference_is_kept_when_the_files_differ() {
    for sql in
        ["SELECT * FROM 'in'", "CREATE STREAM ev USING csv OPTIONS (path 'in'); SELECT * FROM ev"]
    {
        let sandbox = Sandbox::new();
        sandbox.write("in/a.csv", "day;price\n25/12/2025;1,5\n");
        assert_eq!(resume(&sandbox, sql), "2025-12-25,1.5");
        fs::remove_file(sandbox.path().join("in/a.csv")).unwrap();
        assert_eq!(resume(&sandbox, sql), "");
        sandbox.write("in/b.csv", "price;more;day\n1.200;x;03/04/2026\n");
        assert_eq!(resume(&sandbox, sql), "2026-04-03,1200.0");
    }
}

#[test]
fn many_files_need_few_descriptors() {
    let sandbox = Sandbox::new();
    let sql = format!("{EVENTS} SELECT count(*), sum(v) FROM ev EMIT COMPLETE");
    for (values, expected) in [(0..2000, "2000,1999000"), (2000..3000, "3000,4498500")] {
        values.for_each(|v| sandbox.write(&format!("in/{}/{v}", v % 300), format!("a,{v}\n")));
        let script = r#"ulimit -n 256 && exec "$0" -c "$1" --once --checkpoint state --format csv"#;
        let mut shell = Command::new("sh");
        shell.env_clear().envs(crate::sandbox::environment());
        shell.current_dir(sandbox.path()).args(["-c", script, env!("CARGO_BIN_EXE_weirql"), &sql]);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8_lossy(&output.stdout).lines().last(), Some(expected));
    }
}

#[test]
fn a_project_may_be_copied_with_its_checkpoint() {
    let (sandbox, copy) = (Sandbox::new(), Sandbox::new());
    let sql = format!(
        "{EVENTS} CREATE SINK out USING csv OPTIONS (path 'out', header 'false');
         INSERT INTO out SELECT * FROM ev"
    );
    sandbox.write("in/a.csv", "a,1\n");
    resume(&sandbox, &sql);
    let copied =
        Command::new("cp").arg("-R").arg(sandbox.path().join(".")).arg(copy.path()).status();
    assert!(copied.unwrap().success());
    copy.write("in/b.csv", "b,2\n");
    resume(&copy, &sql);
    assert_eq!(lines_under(&copy.path().join("out")), ["a,1", "b,2"]);
    assert_eq!(lines_under(&sandbox.path().join("out")), ["a,1"]);
}
