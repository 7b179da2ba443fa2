//! The limits on a statement and on one value, and names among very many columns.

use crate::sandbox::Sandbox;

#[test]
fn the_largest_value_follows_the_memory_limit() {
    let run = |limit| {
        let sql = "SELECT length(space(20000000)) AS n";
        Sandbox::new().run(&["-c", sql, "--memory-limit", limit], "")
    };
    let refused = run("128MB");
    assert_ne!(refused.status, 0);
    assert!(refused.stderr.contains("space would make a value larger"), "{}", refused.stderr);
    assert_eq!(run("256MB").stdout.trim(), r#"{"n":20000000}"#);
}

#[test]
fn white_space_does_not_count_towards_the_length_of_a_statement() {
    let sandbox = Sandbox::new();
    sandbox.write("spaces.sql", format!("SELECT{}1 AS n", " ".repeat(3 << 20)));
    assert_eq!(sandbox.run(&["run", "spaces.sql"], "").stdout.trim(), r#"{"n":1}"#);
    sandbox.write("long.sql", format!("SELECT 1 IN ({}1)", "1,".repeat(3 << 20)));
    let refused = sandbox.run(&["run", "long.sql"], "");
    assert!(refused.stderr.contains("longer than the limit of 1 MiB"), "{}", refused.stderr);
}

#[test]
fn a_struct_of_thousands_of_columns_can_be_made_and_taken_apart() {
    let (sandbox, numbers) = (Sandbox::new(), || 0..5000);
    let members: Vec<_> = numbers().map(|n| format!(r#""c{n}":{n}"#)).collect();
    sandbox.write("wide.json", format!("{{{}}}\n", members.join(",")));
    let others: Vec<_> = numbers().skip(1).map(|n| format!("C{n}")).collect();
    let fields = "SELECT s.* FROM (SELECT struct(*) AS s FROM 'wide.json')";
    let sql = format!("SELECT * EXCEPT ({}) FROM ({fields})", others.join(", "));
    let outcome = sandbox.run(&["-c", &sql], "");
    assert_eq!(outcome.stdout.trim(), r#"{"c0":0}"#, "{}", outcome.stderr);
}
