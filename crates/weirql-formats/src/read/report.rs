//! What became of a piece's rows, and what was wrong with the bad ones.

use std::fmt;
use std::sync::Arc;

use weirql_types::{Error, Result};

const EXAMPLES: usize = 5;
const SHOWN_CHARACTERS: usize = 80;

/// What to do with a malformed row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    DropMalformed,
    FailFast,
    Permissive,
}

impl Mode {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "dropmalformed" => Some(Self::DropMalformed),
            "failfast" => Some(Self::FailFast),
            "permissive" => Some(Self::Permissive),
            _ => None,
        }
    }
}

/// The account of one decoded piece.
#[derive(Clone, Debug, Default)]
pub struct PieceReport {
    /// Rows given out.
    pub rows: u64,
    /// Rows set aside.
    pub malformed: u64,
    /// Rows among those given out that `mode 'permissive'` kept with nulls.
    pub nulled: u64,
    /// The first few rows that were set aside or kept with nulls.
    pub examples: Vec<Malformed>,
    /// Rows set aside before the first that was given out.
    pub leading_malformed: u64,
}

impl PieceReport {
    /// Counts a bad row, which follows `rows` kept ones, and says whether it is kept too.
    pub(super) fn count_bad_row(
        &mut self,
        mode: Mode,
        describe: impl FnOnce() -> Malformed,
    ) -> Result<bool> {
        match mode {
            Mode::FailFast => return Err(describe().to_error()),
            Mode::Permissive => self.nulled += 1,
            Mode::DropMalformed => {
                self.malformed += 1;
                self.leading_malformed += u64::from(self.rows == 0);
            }
        }
        if self.examples.len() < EXAMPLES {
            self.examples.push(describe());
        }
        Ok(mode == Mode::Permissive)
    }
}

/// What is wrong with a row, apart from where it is.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    column: Option<String>,
    value: String,
    cause: String,
    help: String,
}

impl Fault {
    /// `cause` follows the value in the message, as in "is not a valid int".
    pub(super) fn new(value: &[u8], cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { column: None, value: shorten(value), cause: cause.into(), help: help.into() }
    }

    pub(super) fn not_utf8(value: &[u8]) -> Self {
        let help = "name the input's encoding, as in OPTIONS (encoding 'windows-1252')";
        Self::new(value, "is not valid UTF-8", help)
    }

    pub(super) fn too_long(start: &[u8], limit: usize) -> Self {
        let cause = format!("is longer than the limit of {limit} bytes for a record");
        Self::new(start, cause, "raise the limit with SET limits.recordSize")
    }

    /// Places the fault within the column or struct field `name`.
    pub(super) fn within(mut self, name: &str) -> Self {
        let name = shorten(name.as_bytes());
        self.column = Some(match self.column {
            Some(inner) => format!("{name}.{inner}"),
            None => name,
        });
        self
    }
}

/// Input text made fit for one line of a message.
pub(super) fn shorten(value: &[u8]) -> String {
    let start = &value[..value.len().min(4 * SHOWN_CHARACTERS + 4)];
    let mut parts = start
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().map(Ok).chain(chunk.invalid().iter().map(Err)));
    let mut shown = String::new();
    for part in parts.by_ref().take(SHOWN_CHARACTERS) {
        match part {
            Ok(character) if character.is_control() => shown.extend(character.escape_default()),
            Ok(character) => shown.push(character),
            Err(byte) => shown.extend(byte.escape_ascii().map(char::from)),
        }
    }
    if parts.next().is_some() {
        shown.push_str("...");
    }
    shown
}

/// Where a row is in its input, counting from 1.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Line(u64),
    Row(u64),
}

/// A row that could not be read. It displays as one line.
#[derive(Clone, Debug)]
pub struct Malformed {
    pub(super) input: Arc<str>,
    pub(super) place: Place,
    pub(super) fault: Fault,
}

impl Malformed {
    /// The same as an error, with the fix as its help.
    pub fn to_error(&self) -> Error {
        Error::data(self.to_string()).with_help(&self.fault.help)
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Place::Line(line) => write!(f, "{}, line {line}", self.input)?,
            Place::Row(row) => write!(f, "{}, row {row}", self.input)?,
        }
        if let Some(column) = &self.fault.column {
            write!(f, ", column `{column}`")?;
        }
        write!(f, ": '{}' {}", self.fault.value, self.fault.cause)
    }
}
