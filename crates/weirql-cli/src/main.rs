//! The `weirql` command.

mod arguments;
mod run;

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use weirql::Engine;

use crate::arguments::{Arguments, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The status of a run that failed after it started.
const FAILED: u8 = 1;
/// The status of a call or query that was refused before any row was read. clap uses it too.
const REFUSED: u8 = 2;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let planned = read_sql(&arguments).and_then(|(sql, directory)| {
        let engine = Engine::new();
        engine.set_base_directory(directory);
        engine.plan(&sql, &arguments.run_options()).map_err(|error| error.to_string())
    });
    match (planned, &arguments.command) {
        (Err(message), _) => {
            tell(format_args!("error: {message}"));
            ExitCode::from(REFUSED)
        }
        (Ok(_), Some(Command::Check { file })) => {
            if !arguments.quiet {
                tell(format_args!("{}: every statement plans", file.display()));
            }
            ExitCode::SUCCESS
        }
        (Ok(actions), _) => run::run(actions, &arguments),
    }
}

/// The SQL, and the directory that its paths are relative to.
fn read_sql(arguments: &Arguments) -> Result<(String, &Path), String> {
    let here = Path::new("");
    match (&arguments.command, &arguments.sql) {
        (Some(_), Some(_)) => Err("both a file and -c are given\nhelp: use one of them".to_owned()),
        (Some(Command::Run { file } | Command::Check { file }), None) => {
            let sql = std::fs::read_to_string(file).map_err(|cause| {
                format!(
                    "cannot read {}: {cause}\nhelp: name a file of SQL in UTF-8",
                    file.display()
                )
            })?;
            Ok((sql, file.parent().unwrap_or(here)))
        }
        (None, Some(sql)) => Ok((sql.clone(), here)),
        (None, None) if std::io::stdin().is_terminal() => Err(
            "no SQL is given\nhelp: try weirql run FILE.sql, weirql -c \"SQL\" or weirql --help"
                .to_owned(),
        ),
        (None, None) => std::io::read_to_string(std::io::stdin())
            .map(|sql| (sql, here))
            .map_err(|cause| format!("cannot read SQL from stdin: {cause}")),
    }
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if stderr has been closed.
fn tell(line: std::fmt::Arguments<'_>) {
    _ = writeln!(std::io::stderr(), "{line}");
}
