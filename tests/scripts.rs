//! Runs of the binary, written as data in `tests/scripts/*.test`.
//!
//! A case starts with `=== what it shows`, and has these sections:
//!
//! | Section | Body |
//! |---|---|
//! | `--- file NAME` | an input file, newer than those before it |
//! | `--- stdin` | what is piped in |
//! | `--- weirql FLAGS` | written to `query.sql`, before the binary runs with these flags |
//! | `--- expect` | the run's stdout, then its stderr, then its status unless that is 0 |
//!
//! Files before the first case are there for every case. `WEIRQL_BLESS=1` rewrites the
//! expectations; read the diff before keeping it.

use std::path::Path;

use crate::sandbox::{Sandbox, check_each};

#[test]
fn scripts() {
    check_each("tests/scripts", "test", check_file);
}

fn check_file(path: &Path) {
    let text = std::fs::read_to_string(path).unwrap();
    let mut sections = vec![("", String::new())];
    for line in text.lines() {
        match line.starts_with("=== ") || line.starts_with("--- ") {
            true => sections.push((line, String::new())),
            false => sections.last_mut().unwrap().1 += &format!("{line}\n"),
        }
    }
    let common: Vec<_> = sections.iter().take_while(|s| !s.0.starts_with("===")).cloned().collect();
    let (mut sandbox, mut stdin, mut title) = (Sandbox::new(), String::new(), "");
    let (mut transcript, mut failures) = (None, Vec::new());
    for (heading, body) in &mut sections {
        match heading.split(' ').collect::<Vec<_>>().as_slice() {
            [""] => {}
            ["===", ..] => {
                assert!(transcript.is_none(), "{title} expects nothing");
                (sandbox, stdin, title) = (Sandbox::new(), String::new(), heading);
                for (heading, body) in &common[1..] {
                    sandbox.write(heading.strip_prefix("--- file ").unwrap(), body);
                }
            }
            ["---", "file", name] => sandbox.write(name, &body),
            ["---", "stdin"] => stdin.clone_from(body),
            ["---", "weirql", flags @ ..] => {
                sandbox.write("query.sql", &body);
                let run = sandbox.run(flags, &stdin);
                let status = (run.status != 0).then(|| format!("status {}\n", run.status));
                transcript = Some(run.stdout + &run.stderr + &status.unwrap_or_default());
            }
            ["---", "expect"] => {
                let got = transcript.take().expect("a run comes before an expectation");
                if got.trim_end() != body.trim_end() {
                    failures.push(format!("{title}\nwanted:\n{}\ngot:\n{got}", body.trim_end()));
                    *body = format!("{}\n\n", got.trim_end());
                }
            }
            _ => panic!("unknown section {heading}"),
        }
    }
    assert!(transcript.is_none(), "{title} expects nothing");
    if std::env::var_os("WEIRQL_BLESS").is_some() {
        let text: String = sections.iter().map(|(head, body)| format!("{head}\n{body}")).collect();
        std::fs::write(path, format!("{}\n", text.trim())).unwrap();
    } else {
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}
