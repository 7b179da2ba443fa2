//! Dot commands, which set up the shell rather than the engine.

use clap::ValueEnum;
use weirql::Format;

use crate::arguments::FormatName;

pub(super) struct Usage {
    pub(super) name: &'static str,
    pub(super) argument: &'static str,
    purpose: &'static str,
}

pub(super) const COMMANDS: [Usage; 6] = [
    Usage { name: ".help", argument: "", purpose: "show this text" },
    Usage { name: ".read", argument: "FILE", purpose: "run a query file" },
    Usage { name: ".mode", argument: "table|jsonl|csv|batches", purpose: "how rows are shown" },
    Usage { name: ".maxrows", argument: "N", purpose: "the most rows in a finished table" },
    Usage { name: ".timer", argument: "on|off", purpose: "time each statement" },
    Usage { name: ".quit", argument: "", purpose: "leave; so does Ctrl-D" },
];

const GUIDE: &str = "
Statements end with a semicolon. Tab completes, Ctrl-R searches the history,
and Ctrl-C stops a query or clears the line.

  CREATE STREAM events USING rate;           declare a stream
  SELECT count(*) FROM events;               watch a result change
  SELECT * FROM 'file.csv' LIMIT 5;          query a file
  DESCRIBE 'file.csv';                       draft its CREATE STREAM
  CREATE SINK kept USING memory;             declare a sink
  INSERT INTO kept SELECT * FROM events;     run in the background
  SHOW QUERIES;  STOP QUERY kept;            see and stop what runs
  SHOW STREAMS;  SHOW FUNCTIONS;             see what there is
  EXPLAIN [ANALYZE] SELECT ...;              see a plan, or measure it
";

pub(super) enum DotCommand<'a> {
    Help,
    Read(&'a str),
    Mode(Format),
    MaxRows(usize),
    Timer(bool),
    Quit,
}

impl<'a> DotCommand<'a> {
    pub(super) fn parse(line: &'a str) -> Result<Self, String> {
        let line = line.trim_end().trim_end_matches(';');
        let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let command = match (name, argument.trim().trim_matches(['\'', '"'])) {
            (".help", "") => Some(Self::Help),
            (".quit" | ".exit", "") => Some(Self::Quit),
            (".read", file) if !file.is_empty() => Some(Self::Read(file)),
            (".mode", name) => FormatName::from_str(name, true).ok().map(|n| Self::Mode(n.into())),
            (".maxrows", rows) => rows.parse().ok().filter(|&rows| rows > 0).map(Self::MaxRows),
            (".timer", state @ ("on" | "off")) => Some(Self::Timer(state == "on")),
            _ => None,
        };
        command.ok_or_else(|| match COMMANDS.iter().find(|usage| usage.name == name) {
            Some(Usage { name, argument, .. }) => {
                format!("cannot understand `{line}`\nhelp: write {name} {argument}")
            }
            None => format!("unknown command `{name}`\nhelp: .help lists the commands"),
        })
    }
}

pub(super) fn help() -> String {
    let lines = COMMANDS.map(|Usage { name, argument, purpose }| {
        format!("  {:<43}{purpose}\n", format!("{name} {argument}"))
    });
    lines.concat() + GUIDE
}
