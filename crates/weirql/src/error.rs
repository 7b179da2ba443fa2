//! The public error, which shows the SQL at fault.

use std::fmt;

use weirql_types::display::upsets_terminal;
use weirql_types::{ErrorKind, Span};

/// A longer line of SQL is shown only around the fault.
const EXCERPT_CHARS: usize = 120;

/// Any error, as the embedding program's own code returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why SQL was refused or a query failed.
///
/// It displays as the cause, the line of SQL with a caret if the SQL is at fault, and the fix.
#[derive(Clone)]
pub struct Error {
    inner: weirql_types::Error,
    excerpt: Option<String>,
}

impl Error {
    pub(crate) fn new(inner: weirql_types::Error) -> Self {
        Self { inner, excerpt: None }
    }

    pub(crate) fn in_sql(inner: weirql_types::Error, sql: &str) -> Self {
        let excerpt = inner.span().and_then(|span| excerpt(sql, span, inner.label()));
        Self { inner, excerpt }
    }

    /// Who has to act.
    pub fn kind(&self) -> ErrorKind {
        self.inner.kind()
    }

    /// The cause alone.
    pub fn message(&self) -> &str {
        self.inner.message()
    }

    /// The fix, if one is known.
    pub fn help(&self) -> Option<&str> {
        self.inner.help()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(self.message()))?;
        self.excerpt.iter().try_for_each(|excerpt| write!(f, "\n{excerpt}"))?;
        self.help().map_or(Ok(()), |help| write!(f, "\nhelp: {}", printable(help)))
    }
}

/// As it displays, since this is what `unwrap` and a `main` that returns it show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    /// The error that a callback, source or sink returned.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.inner.source()
    }
}

/// Messages quote users' text, which must not be able to drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match upsets_terminal(character) {
            true => safe.extend(character.escape_default()),
            false => safe.push(character),
        }
    }
    safe
}

fn excerpt(sql: &str, span: Span, label: Option<&str>) -> Option<String> {
    let line = sql.lines().nth(span.start.line.checked_sub(1)?)?;
    let line: Vec<char> = line.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let start = span.start.column.saturating_sub(1).min(line.len());
    let from = if line.len() > EXCERPT_CHARS { start.saturating_sub(EXCERPT_CHARS / 2) } else { 0 };
    let to = line.len().min(from + EXCERPT_CHARS);
    let end = if span.end.line == span.start.line { span.end.column.saturating_sub(1) } else { to };
    let text = |from: usize, to: usize| line[from..to].iter().collect::<String>();
    let width = |text: String| unicode_width::UnicodeWidthStr::width(text.as_str());
    let number = format!("{:>3}", span.start.line);
    Some(format!(
        "{number} | {}\n{} | {}{}{}",
        text(from, to),
        " ".repeat(number.len()),
        " ".repeat(width(text(from, start))),
        "^".repeat(width(text(start, end.clamp(start, to))).max(1)),
        label.map(|label| format!(" {}", printable(label))).unwrap_or_default(),
    ))
}
