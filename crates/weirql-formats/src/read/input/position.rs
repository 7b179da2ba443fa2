//! How far an input has been read, and the form in which a checkpoint keeps that.

use std::io::{self, BufReader, Read};

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use weirql_types::{Error, Result};

use crate::read::splitting::framing::Framing;
use crate::read::text::lines::LineCounter;
use crate::read::{Decoder, Fingerprint, OpenFile, Unpacked};

/// How far an input has been read. The default is its start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "StoredForm", try_from = "StoredForm")]
pub struct Position {
    /// Bytes of text, or rows of a typed format.
    pub(crate) offset: u64,
    /// The line breaks before `offset`. In a plain file, `counter` finds them instead.
    pub(crate) breaks: u64,
    pub(crate) counter: LineCounter,
    pub(crate) skipped_lines: u64,
    /// It depends on the columns that a query uses, so only its `framing_sample` is stored.
    pub(crate) framing: Option<Framing>,
    pub(crate) framing_sample: Option<FramingSample>,
    pub(crate) line: LineState,
    /// The encoding that `offset` was counted in.
    pub(crate) encoding: Option<&'static Encoding>,
    /// Of the [content](Self::content) that has been read, if that is asked for. It is not stored
    /// with the rest.
    pub(crate) fingerprint: Option<Fingerprint>,
}

/// The range of text from which the framing was detected. More text might give another framing, so
/// a restored reader uses the same range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FramingSample {
    pub(crate) start: u64,
    pub(crate) len: u64,
    pub(crate) is_all: bool,
}

/// What happened to the part of the current line that lies before the position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LineState {
    /// There is no such part.
    #[default]
    Fresh,
    /// It was emitted as the input's last line.
    Taken,
    /// It was reported as malformed, so the rest is dropped.
    Reported,
}

impl Position {
    /// The bytes of text, or the rows of a typed format, that lie before it.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The fingerprint of what has been read, which for a typed format is the whole file.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.fingerprint
    }

    /// Sets the `fingerprint` of what has been read, which further reading extends.
    #[must_use]
    pub fn with_fingerprint(self, fingerprint: Option<Fingerprint>) -> Self {
        Self { fingerprint, ..self }
    }

    /// What a fingerprint is taken of: the text of `file`, or the bytes of a typed format.
    pub fn content(&self, decoder: &Decoder, file: &OpenFile) -> io::Result<Box<dyn Read>> {
        if !decoder.format().is_text() {
            return Ok(Box::new(file.reader(0)));
        }
        Ok(Box::new(Unpacked::new(file.reader(0), self.encoding_for(decoder))?))
    }

    /// Takes the fingerprint of what has been read of `file`.
    pub fn take_fingerprint(&self, decoder: &Decoder, file: &OpenFile) -> io::Result<Fingerprint> {
        let is_whole = !decoder.format().is_text() && self.offset > 0;
        let len = if is_whole { file.len } else { self.offset };
        Fingerprint::of(self.content(decoder, file)?.take(len))
    }

    /// Changes to an `encoding` that was named after reading had begun, if all that has been read
    /// is the same in it. This lets a run resume that has failed at the first accented letter.
    pub(crate) fn switch_to_explicit_encoding(
        &mut self,
        decoder: &Decoder,
        file: &OpenFile,
    ) -> io::Result<()> {
        let explicit = decoder.options().encoding.filter(|it| it.is_ascii_compatible());
        if explicit.is_none() || explicit == self.encoding || self.offset == 0 {
            return Ok(());
        }
        let read = BufReader::new(self.content(decoder, file)?.take(self.offset));
        if read.bytes().find(|byte| !byte.as_ref().is_ok_and(u8::is_ascii)).transpose()?.is_none() {
            self.encoding = explicit;
        }
        Ok(())
    }

    pub(crate) fn encoding_for(&self, decoder: &Decoder) -> Option<&'static Encoding> {
        self.encoding.filter(|_| self.offset > 0).or(decoder.options().encoding)
    }

    /// Finds the framing of a position that was stored, from the same text as at first.
    pub(crate) fn restore_framing(&mut self, decoder: &Decoder, file: &OpenFile) -> Result<()> {
        let (None, Some(framing_sample)) = (&self.framing, self.framing_sample) else {
            return Ok(());
        };
        let mut text = Vec::new();
        let read = Unpacked::new(file.reader(0), self.encoding).and_then(|mut all| {
            io::copy(&mut all.by_ref().take(framing_sample.start), &mut io::sink())?;
            all.take(framing_sample.len).read_to_end(&mut text)
        });
        read.map_err(|cause| file.error(cause))?;
        let found = Framing::detect(decoder, &file.name, &text, framing_sample.is_all)?;
        let (framing, _) = found.ok_or_else(|| {
            Error::data(format!("{} cannot be resumed from where reading stopped", file.name))
                .with_help("give the source the columns and options that it had then")
        })?;
        self.framing = Some(framing);
        Ok(())
    }
}

/// The offset, line breaks, skipped lines, line, encoding and head.
#[derive(Serialize, Deserialize)]
struct StoredForm(u64, u64, u64, LineState, Option<String>, Option<(u64, u64, bool)>);

impl From<Position> for StoredForm {
    fn from(it: Position) -> Self {
        let encoding = it.encoding.map(|encoding| encoding.name().to_owned());
        let framing_sample = it.framing_sample.map(|framing_sample| {
            (framing_sample.start, framing_sample.len, framing_sample.is_all)
        });
        Self(it.offset, it.breaks, it.skipped_lines, it.line, encoding, framing_sample)
    }
}

impl TryFrom<StoredForm> for Position {
    type Error = String;

    fn try_from(stored: StoredForm) -> Result<Self, String> {
        let StoredForm(offset, breaks, skipped_lines, line, encoding, framing_sample) = stored;
        let named = |name: String| {
            Encoding::for_label(name.as_bytes()).ok_or_else(|| format!("no encoding is {name}"))
        };
        let encoding = encoding.map(named).transpose()?;
        let framing_sample =
            framing_sample.map(|(start, len, is_all)| FramingSample { start, len, is_all });
        Ok(Self {
            offset,
            breaks,
            skipped_lines,
            line,
            encoding,
            framing_sample,
            ..Self::default()
        })
    }
}
