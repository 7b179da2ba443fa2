//! The public error, which shows the SQL at fault.

use std::fmt;
use std::time::Duration;

use weirql_types::display::printable;
use weirql_types::secret::{self, Secrets};
use weirql_types::{ErrorKind, RowPosition, Span};

/// A longer line of SQL is shown only around the fault.
const EXCERPT_CHARS: usize = 120;

/// Any error, as the embedding program's own code returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why SQL was refused or a query failed.
///
/// It displays as the cause, the line of SQL with a caret if the SQL is at fault, and the fix. A
/// program can match on its [kind](Self::kind), on its place in the [SQL](Self::span) or the
/// [input](Self::row_position), and on its [`source`](std::error::Error::source).
#[derive(Clone)]
pub struct Error {
    inner: weirql_types::Error,
    excerpt: Option<String>,
    script: Option<usize>,
}

impl Error {
    pub(crate) fn new(inner: weirql_types::Error) -> Self {
        Self::hiding(inner, &Secrets::default())
    }

    /// An error about a statement or a query that has these `secrets`.
    pub(crate) fn hiding(inner: weirql_types::Error, secrets: &Secrets) -> Self {
        Self { inner: inner.map_text(|text| secrets.hide(text)), excerpt: None, script: None }
    }

    pub(crate) fn in_sql(inner: weirql_types::Error, sql: &str, secrets: &Secrets) -> Self {
        let Self { mut inner, .. } = Self::hiding(inner, secrets);
        let Some((span, line)) = inner.span().and_then(|span| Some((span, line_of(sql, span)?)))
        else {
            return Self { inner, excerpt: None, script: None };
        };
        // The token that a syntax error quotes may be a secret, or the rest of one.
        let at_fault = line.iter().skip(span.start.column.saturating_sub(1));
        let length = match span.end.line == span.start.line {
            true => span.end.column.saturating_sub(span.start.column),
            false => usize::MAX,
        };
        if at_fault.take(length).any(Option::is_none) {
            inner = inner.map_text(|text| text.split(", found ").next().unwrap_or(text).to_owned());
        }
        let excerpt = Some(excerpt(&line, span, inner.label()));
        Self { inner, excerpt, script: None }
    }

    pub(crate) fn timeout(timeout: Duration, awaited: &str) -> Self {
        Self::new(weirql_types::Error::timeout(timeout, awaited))
    }

    pub(crate) fn in_script(self, script: Option<usize>) -> Self {
        Self { script, ..self }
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

    /// The SQL at fault, in the text of the call that refused it. A running query's error has none.
    pub fn span(&self) -> Option<Span> {
        self.inner.span().filter(|_| self.excerpt.is_some())
    }

    /// The index of the script that was refused, among those of [`crate::Session::plan_scripts`].
    pub fn script(&self) -> Option<usize> {
        self.script
    }

    /// The row that could not be read, or on which an expression failed before any stateful operator.
    pub fn row_position(&self) -> Option<&RowPosition> {
        self.inner.row_position()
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
    /// The error that a callback, source or sink returned, or the [`std::io::Error`] of a file.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.inner.source()
    }
}

/// `sql` with `***` in the place of each secret, fit for a log or a history.
///
/// Secrets are the values of options whose names say so, and passwords in URLs. The SQL need not
/// be valid.
///
/// ```
/// let sql = "CREATE SINK s USING kafka OPTIONS (kafka.sasl.password 'hunter2')";
/// assert!(weirql::hide_secrets(sql).ends_with("(kafka.sasl.password '***')"));
/// ```
pub fn hide_secrets(sql: &str) -> String {
    secret::hide_in_sql(sql, crate::connect::may_be_secret_option)
}

/// How far past the start of a fault secrets are looked for, which is more than a statement has.
const SEARCHED_BYTES: usize = 2 << 20;

/// The characters of the line on which `span` starts. Those of a secret are `None`.
fn line_of(sql: &str, span: Span) -> Option<Vec<Option<char>>> {
    let above = span.start.line.checked_sub(1)?;
    let start: usize = sql.split_inclusive('\n').take(above).map(str::len).sum();
    // A statement that is refused as too long may go on for far longer than is worth searching.
    let sql = &sql[..sql.floor_char_boundary(start + 4 * span.start.column + SEARCHED_BYTES)];
    let line = sql[start..].lines().next()?;
    let mut is_secret = vec![false; sql.len()];
    let secrets = secret::ranges_in_sql(sql, crate::connect::may_be_secret_option);
    secrets.into_iter().for_each(|place| is_secret[place].fill(true));
    let shown = |(at, c): (usize, char)| {
        (!is_secret[start + at]).then_some(if c.is_control() { ' ' } else { c })
    };
    Some(line.char_indices().map(shown).collect())
}

fn excerpt(line: &[Option<char>], span: Span, label: Option<&str>) -> String {
    let start = span.start.column.saturating_sub(1).min(line.len());
    let from = if line.len() > EXCERPT_CHARS { start.saturating_sub(EXCERPT_CHARS / 2) } else { 0 };
    let to = line.len().min(from + EXCERPT_CHARS);
    let end = if span.end.line == span.start.line { span.end.column.saturating_sub(1) } else { to };
    let text = |from: usize, to: usize| {
        let runs = line[from..to].chunk_by(|a, b| a.is_some() == b.is_some());
        let texts = runs.map(|run| run.iter().copied().collect::<Option<String>>());
        texts.map(|text| text.unwrap_or_else(|| secret::MASK.to_owned())).collect::<String>()
    };
    // A caret within a secret goes under all of its mask.
    let is_within = |at: &usize| line[at - 1].is_none() && line.get(*at) == Some(&None);
    let start = start - (from + 1..=start).rev().take_while(is_within).count();
    let width = |text: String| unicode_width::UnicodeWidthStr::width(text.as_str());
    let number = format!("{:>3}", span.start.line);
    format!(
        "{number} | {}\n{} | {}{}{}",
        text(from, to),
        " ".repeat(number.len()),
        " ".repeat(width(text(from, start))),
        "^".repeat(width(text(start, end.clamp(start, to))).max(1)),
        label.map(|label| format!(" {}", printable(label))).unwrap_or_default(),
    )
}
