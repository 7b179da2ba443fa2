//! Cutting text into splits of whole records. This is the serial part of reading.

use std::mem;
use std::sync::Arc;

use weirql_types::{Error, Result};

use super::extent::ExtentKind;
use super::framing::Framing;
use super::text_split::{SplitData, SplitStart, TextSplit};
use crate::read::decode::fault::Fault;
use crate::read::decode::report::keeps_long_records;
use crate::read::input::position::{FramingSample, LineState, Position};
use crate::read::input::unpack;
use crate::read::text::{lines, record_start};
use crate::read::{Content, Decoder, Ending, Extent, Format, SizedSplit};

/// A file's framing is detected from this much of it.
const FRAMING_SAMPLE_BYTES: usize = 64 << 10;

/// A record that has stalled with more lines than this is not waiting for half a line.
const STALLED_LINES: u64 = 1000;

/// Buffers an input's text as it arrives, and cuts it into splits.
pub struct Splitter {
    decoder: Arc<Decoder>,
    input: Arc<str>,
    /// The file whose bytes the text is, if there is one.
    file: Option<Arc<dyn Content>>,
    /// Where the buffer starts.
    position: Position,
    pub(crate) buffer: Vec<u8>,
    /// The length at which the buffer was last found to hold no whole record.
    stalled_at: usize,
}

impl Splitter {
    /// A splitter for the input that messages call `input`.
    pub fn new(decoder: Arc<Decoder>, input: &str) -> Self {
        Self::resume(decoder, input.into(), None, Position::default())
    }

    pub(crate) fn resume(
        decoder: Arc<Decoder>,
        input: Arc<str>,
        file: Option<Arc<dyn Content>>,
        position: Position,
    ) -> Self {
        Self { decoder, input, file, position, buffer: Vec::new(), stalled_at: 0 }
    }

    /// Adds text.
    pub fn push(&mut self, text: &[u8]) {
        self.buffer.extend_from_slice(text);
    }

    /// How many more bytes would make a full split.
    pub fn room(&self) -> usize {
        let split_size = self.decoder.options().split_size;
        let size = if self.position.framing.is_some() { split_size } else { FRAMING_SAMPLE_BYTES };
        size.max(2 * self.stalled_at).saturating_sub(self.buffer.len())
    }

    /// The next split of the text so far. A last line needs no line break `at_end`.
    pub fn next_split(&mut self, at_end: bool) -> Result<Option<SizedSplit>> {
        if !at_end && self.buffer.len() == self.stalled_at {
            return Ok(None);
        }
        self.stalled_at = 0;
        while !self.buffer.is_empty() {
            let before = self.position.offset;
            let sized = self.step(at_end)?;
            if sized.is_some() {
                return Ok(sized);
            }
            if self.position.offset == before {
                break;
            }
        }
        self.stalled_at = self.buffer.len();
        Ok(None)
    }

    /// The next split of a file's text so far, which has this `ending`.
    pub(crate) fn next_file_split(&mut self, ending: Ending) -> Result<Option<SizedSplit>> {
        let sized = self.next_split(ending == Ending::Closed)?;
        let is_over = matches!(
            (&self.position.framing, ending),
            (Some(Framing::TextRecords(_)), Ending::Paused | Ending::Stalled)
                | (Some(Framing::Csv(_)), Ending::Stalled)
        );
        if sized.is_some() || !is_over {
            return Ok(sized);
        }
        // A writer that flushes in blocks stops within a line, and will go on with the record.
        let whole = lines::whole_lines(&self.buffer);
        let is_overlong =
            ending == Ending::Stalled && lines::count_breaks(&self.buffer) > STALLED_LINES;
        if whole < self.buffer.len() && !is_overlong {
            return Ok(None);
        }
        let partial_line = self.buffer.split_off(whole);
        let sized = self.next_split(true);
        self.buffer.extend(partial_line);
        sized
    }

    /// The next split of a text that was cut off. Half a line at its end is a malformed row.
    pub fn next_truncated_split(&mut self) -> Result<Option<SizedSplit>> {
        // A partial JSON object is recognisable, so a whole one needs no line break.
        let is_json = self.decoder.options().format == Format::Json;
        let whole = if is_json { self.buffer.len() } else { lines::whole_lines(&self.buffer) };
        let partial_line = self.buffer.split_off(whole);
        let sized = self.next_split(true)?;
        if sized.is_some() {
            self.buffer.extend(partial_line);
            return Ok(sized);
        }
        self.take(self.buffer.len());
        if partial_line.trim_ascii().is_empty() || self.position.line == LineState::Reported {
            return Ok(None);
        }
        let fault = Fault::new(
            &partial_line,
            "has no line break, and the connection ended, so it may be half a line",
            "have the server end every line with a line break",
        );
        Ok(Some(self.sized_split(
            self.start(),
            SplitData::broken(fault, &partial_line),
            partial_line.len(),
        )))
    }

    /// The bytes of text that are in no split yet.
    pub fn buffered_bytes(&self) -> u64 {
        self.buffer.len() as u64
    }

    /// Whether it holds the start of a record that has yet to end.
    pub fn has_unread(&self) -> bool {
        let is_by_object = matches!(self.position.framing, Some(Framing::JsonDocuments(_)));
        let is_between = |byte: &u8| is_by_object && b",[]".contains(byte);
        self.buffer.iter().any(|byte| !byte.is_ascii_whitespace() && !is_between(byte))
    }

    pub(crate) fn position(&self) -> &Position {
        &self.position
    }

    /// Whether the text up to any line break ahead would make a split.
    pub(crate) fn is_by_line(&self) -> bool {
        self.position.line == LineState::Fresh
            && self.position.framing.as_ref().is_some_and(Framing::is_by_line)
    }

    /// A split of the file's next `len` bytes, which the worker reads itself.
    pub(crate) fn unread_split(&mut self, len: usize) -> SizedSplit {
        let sized = self.sized_split(self.start(), SplitData::Unread(len), len);
        self.buffer.clear();
        self.stalled_at = 0;
        self.position.offset += len as u64;
        sized
    }

    /// Cuts a split, or skips text that holds no rows, or does nothing for lack of text.
    fn step(&mut self, at_end: bool) -> Result<Option<SizedSplit>> {
        let options = self.decoder.options();
        let (split_size, limit) = (options.split_size, options.record_size);
        let bom_len = self.buffer.len() - unpack::without_bom(&self.buffer).len();
        if self.position.offset == 0 && bom_len > 0 {
            self.take(bom_len);
            return Ok(None);
        }
        // A log that is truncated under a writer that does not append starts with a hole.
        if self.position.framing.is_none() && self.buffer[0] == 0 {
            self.take(self.buffer.iter().take_while(|byte| **byte == 0).count());
            return Ok(None);
        }
        if self.position.line != LineState::Fresh || self.position.skipped_lines < options.skip_rows
        {
            return Ok(self.skip_line());
        }

        // A record that is just within the limit may still be followed by a CR.
        let exceeds_limit = self.buffer.len() > limit + 1;
        let has_line = memchr::memchr(b'\n', &self.buffer).is_some();
        if self.position.framing.is_none() {
            let is_all = at_end || (exceeds_limit && has_line);
            let detected = Framing::detect(&self.decoder, &self.input, &self.buffer, is_all)?;
            if let Some((framing, header_len)) = detected {
                let (start, len) = (self.position.offset, self.buffer.len() as u64);
                self.position.framing_sample = Some(FramingSample { start, len, is_all });
                self.position.framing = Some(framing);
                if header_len > 0 {
                    self.take_records(header_len);
                    return Ok(None);
                }
            } else if exceeds_limit && has_line {
                // So far there are only blank lines.
                self.take(lines::whole_lines(&self.buffer));
                return Ok(None);
            }
        }

        let mut whole = 0;
        if let Some(framing) = &self.position.framing {
            let mut window = split_size;
            while whole == 0 && window < self.buffer.len() {
                whole = framing.whole_records(&self.buffer[..window]);
                window *= 2;
            }
            if whole == 0 {
                whole =
                    if at_end { self.buffer.len() } else { framing.whole_records(&self.buffer) };
            }
        }
        if whole > 0 {
            let start = self.start();
            if let Some(len) = self.stray_lines(whole) {
                let text = self.take_records(len);
                let lines = lines::without_break(&text);
                let content = SplitData::broken(record_start::stray_lines(lines), lines);
                return Ok(
                    (!lines.trim_ascii().is_empty()).then(|| self.sized_split(start, content, len))
                );
            }
            let text = self.take_records(whole);
            return Ok(Some(self.sized_split(start, SplitData::Text(text.into()), whole)));
        }
        if exceeds_limit { self.give_up_on_record(has_line).map(Some) } else { Ok(None) }
    }

    /// The length of the lines, among the buffer's first `whole` bytes, that belong to the record
    /// before them. Those at the top of an input are a record of their own.
    fn stray_lines(&self, whole: usize) -> Option<usize> {
        let Position { framing: Some(Framing::TextRecords(start)), framing_sample, offset, .. } =
            &self.position
        else {
            return None;
        };
        let is_stray = *offset > framing_sample.as_ref()?.start && !start.is_at(&self.buffer, 0);
        is_stray.then(|| start.record_from(&self.buffer[..whole], 0).1)
    }

    /// Drops text up to the next line break, reporting it if it continues a line that was already
    /// emitted.
    fn skip_line(&mut self) -> Option<SizedSplit> {
        let (rest, len) = lines::line_from(&self.buffer, 0);
        let mut sized = None;
        if self.position.line == LineState::Taken && !rest.trim_ascii().is_empty() {
            let fault = Fault::new(
                rest,
                "is the rest of a line that was read without it, after the file stopped growing",
                "write whole lines, or write under a name that starts with `.` and then rename",
            );
            sized = Some(self.sized_split(self.start(), SplitData::broken(fault, rest), len));
            self.position.line = LineState::Reported;
        } else if self.position.line == LineState::Reported
            && !rest.is_empty()
            && keeps_long_records(&self.decoder)
        {
            sized =
                Some(self.sized_split(self.start(), SplitData::Continuation(rest.to_vec()), len));
        }
        if self.take(len).ends_with(b"\n") {
            self.position.skipped_lines += u64::from(self.position.line == LineState::Fresh);
            self.position.line = LineState::Fresh;
        }
        sized
    }

    /// Reports the record that has outgrown the limit, and goes on at the next line.
    fn give_up_on_record(&mut self, has_line: bool) -> Result<SizedSplit> {
        let limit = self.decoder.options().record_size;
        if matches!(self.position.framing, Some(Framing::JsonDocuments(_))) {
            // No later line is known to start a record.
            return Err(Error::data(format!(
                "{} holds a JSON object longer than the limit of {limit} bytes for a record",
                self.input
            ))
            .with_help("raise the limit with SET limits.recordSize"));
        }
        let (line, len) = lines::line_from(&self.buffer, 0);
        let fault = match self.position.framing {
            Some(Framing::Csv(_)) if has_line => crate::read::csv::unclosed_quote(line),
            _ => Fault::too_long(line, limit),
        };
        let sized = self.sized_split(self.start(), SplitData::broken(fault, line), len);
        self.take(len);
        self.position.line = if has_line { LineState::Fresh } else { LineState::Reported };
        Ok(sized)
    }

    fn take_records(&mut self, len: usize) -> Vec<u8> {
        let text = self.take(len);
        let is_by_object = matches!(self.position.framing, Some(Framing::JsonDocuments(_)));
        if !is_by_object && !text.ends_with(b"\n") {
            self.position.line = LineState::Taken;
        }
        text
    }

    /// Moves the position past the first `len` bytes of the buffer, and returns them.
    fn take(&mut self, len: usize) -> Vec<u8> {
        let text = if 2 * len < self.buffer.len() {
            self.buffer.drain(..len).collect()
        } else {
            let rest = self.buffer.split_off(len);
            mem::replace(&mut self.buffer, rest)
        };
        self.position.offset += len as u64;
        if let Some(fingerprint) = &mut self.position.fingerprint {
            fingerprint.push(&text);
        }
        if self.file.is_none() {
            self.position.breaks += lines::count_breaks(&text);
        }
        text
    }

    fn start(&self) -> SplitStart {
        let Position { offset, breaks, counter, .. } = &self.position;
        match self.file.clone() {
            Some(file) => SplitStart::InFile { file, offset: *offset, counter: counter.clone() },
            None => SplitStart::Line(breaks + 1),
        }
    }

    fn sized_split(&self, start: SplitStart, content: SplitData, len: usize) -> SizedSplit {
        let framing = self.position.framing.clone().unwrap_or(Framing::TextLines);
        let (decoder, input) = (self.decoder.clone(), self.input.clone());
        let form = match (&content, &start) {
            (SplitData::Malformed(..) | SplitData::Continuation(_), _) => None,
            (SplitData::Unread(_), _) => Some(ExtentKind::Lines),
            (SplitData::Text(_), SplitStart::InFile { .. }) => Some(ExtentKind::Records),
            (SplitData::Text(_), SplitStart::Line(_)) => Some(ExtentKind::Packed),
        };
        // Text that is in memory has been taken, so the position lies after it.
        let (offset, breaks) = match &start {
            SplitStart::InFile { offset, .. } => (*offset, 0),
            SplitStart::Line(line) => (self.position.offset.saturating_sub(len as u64), line - 1),
        };
        let at = Position { offset, breaks, ..self.position.clone() };
        SizedSplit {
            extent: form.map(|form| Extent { start: at, len: len as u64, form }),
            split: Box::new(TextSplit { decoder, input, framing, start, content }),
            bytes: len as u64,
        }
    }
}
