//! Reading a file of any format, from where it was left.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weirql_types::{Error, Result};

use super::ending::Ending;
use super::row_reader::RowReader;
use crate::read::input::open_file::{FileRange, OpenFile};
use crate::read::text::lines;
use crate::read::{Decoder, Fingerprint, Position, SizedSplit, Splitter, Unpacked};

/// A cut is looked for in this many bytes before the end of a full split.
const PROBE: u64 = 16 << 10;

/// A reader that publishes its offset in a shared counter.
struct Metered(FileRange, Arc<AtomicU64>);

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.store(self.0.at, Ordering::Relaxed);
        Ok(read)
    }
}

/// What a file gives next.
pub enum Step {
    /// A split.
    Split(SizedSplit),
    /// Nothing: all of it is read.
    Done,
    /// Nothing, but its last line has no line break and may go on.
    LineWaits,
    /// Nothing, though its format says there is more. The error is for a file that stays so.
    CutShort(Error),
    /// Nothing, since it has been truncated or overwritten while it was being read.
    Changed,
}

/// Cuts a file into splits.
pub struct FileReader {
    file: OpenFile,
    decoder: Arc<Decoder>,
    bounds: Bounds,
    state: State,
}

/// Where reading stops.
#[derive(Clone, Copy)]
struct Bounds {
    ending: Ending,
    /// The most bytes of text, counted from the start of the file.
    text_len: u64,
}

enum State {
    Unopened(Position),
    Text(TextReader),
    Rows(RowReader, Option<Fingerprint>),
}

struct TextReader {
    splitter: Splitter,
    /// `None` where the text is the file's own bytes.
    unpacked: Option<Unpacked>,
    /// The bytes of the file that `unpacked` has taken.
    taken: Arc<AtomicU64>,
    /// Why there is no more text, once there is none.
    end: Option<io::Result<()>>,
}

impl FileReader {
    /// Reads `file` from `position`.
    pub fn new(decoder: Arc<Decoder>, file: OpenFile, position: Position, ending: Ending) -> Self {
        let bounds = Bounds { ending, text_len: u64::MAX };
        Self { file, decoder, bounds, state: State::Unopened(position) }
    }

    /// Makes a compressed file end after its first `len` bytes of text.
    #[must_use]
    pub fn with_text_len(mut self, len: u64) -> Self {
        self.bounds.text_len = len;
        self
    }

    /// Goes on through another handle of the same file, since reading moves a handle's cursor.
    pub(crate) fn with_file(self, file: OpenFile) -> Self {
        Self { file, ..self }
    }

    /// Cuts the next split, or says why there is none.
    pub fn step(&mut self) -> Result<Step> {
        match &mut self.state {
            State::Text(reader) => reader.step(&self.file, &self.decoder, self.bounds),
            State::Rows(reader, _) => Ok(reader.next_split().map_or(Step::Done, Step::Split)),
            State::Unopened(_) if self.file.len == 0 => Ok(Step::Done),
            State::Unopened(position) if !self.decoder.format().is_text() => {
                let reader = match RowReader::open(&self.decoder, &self.file, position.offset)? {
                    Ok(reader) => reader,
                    Err(error) => return Ok(Step::CutShort(error)),
                };
                // Blocks can be added to a file that has been read.
                let may_grow = matches!(reader, RowReader::Blocks(_));
                let fingerprint = match position.fingerprint {
                    Some(known)
                        if known.size() == 0 || may_grow && known.size() < self.file.len =>
                    {
                        Some(
                            Fingerprint::of(self.file.reader(0))
                                .map_err(|cause| self.file.error(cause))?,
                        )
                    }
                    known => known,
                };
                self.state = State::Rows(reader, fingerprint);
                self.step()
            }
            State::Unopened(position) => {
                position.restore_framing(&self.decoder, &self.file)?;
                match TextReader::open(&self.decoder, &self.file, position.clone()) {
                    Ok(reader) => self.state = State::Text(reader),
                    Err(cause) => return stop(&self.file, cause),
                }
                self.step()
            }
        }
    }

    /// The place after the last split.
    pub fn position(&self) -> Position {
        match &self.state {
            State::Unopened(position) => position.clone(),
            State::Text(reader) => reader.splitter.position().clone(),
            State::Rows(reader, fingerprint) => Position {
                offset: reader.rows_emitted(),
                fingerprint: *fingerprint,
                ..Position::default()
            },
        }
    }

    /// About how many of the file's stored bytes lie before the position.
    pub fn bytes_emitted(&self) -> u64 {
        match &self.state {
            State::Unopened(_) => 0,
            State::Text(reader) if self.is_packed() => reader.taken.load(Ordering::Relaxed),
            State::Text(reader) => reader.splitter.position().offset,
            State::Rows(reader, _) => (reader.fraction_emitted() * self.file.len as f64) as u64,
        }
    }

    /// Whether going on from the position means unpacking the file again from its start.
    pub fn is_packed(&self) -> bool {
        matches!(&self.state, State::Text(reader) if reader.unpacked.is_some())
    }
}

fn stop(file: &OpenFile, cause: io::Error) -> Result<Step> {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => Ok(Step::CutShort(file.error(cause))),
        _ => Err(file.error(cause)),
    }
}

impl TextReader {
    fn open(decoder: &Arc<Decoder>, file: &OpenFile, mut position: Position) -> io::Result<Self> {
        let taken = Arc::<AtomicU64>::default();
        position.switch_to_explicit_encoding(decoder, file)?;
        let encoding = position.encoding_for(decoder);
        let text = Unpacked::new(Metered(file.reader(0), taken.clone()), encoding)?;
        position.encoding = Some(text.encoding());
        let mut unpacked = (!text.is_plain).then_some(text);
        if let Some(text) = &mut unpacked {
            // The lines so far have not been counted if the file was plain when they were read.
            position.breaks = lines::count_breaks_to_end(text.take(position.offset))?;
        }
        let plain = unpacked.is_none().then(|| file.file.clone());
        let splitter = Splitter::resume(decoder.clone(), file.name.clone(), plain, position);
        Ok(Self { splitter, unpacked, taken, end: None })
    }

    fn step(&mut self, file: &OpenFile, decoder: &Decoder, bounds: Bounds) -> Result<Step> {
        // A fingerprint must be of the very bytes that are decoded, so its splits hold their text.
        let stays = self.unpacked.is_none() && self.splitter.position().fingerprint.is_none();
        if stays && self.end.is_none() && self.splitter.is_by_line() {
            let split_size = decoder.options().split_size as u64;
            let found = probe(
                file,
                self.splitter.position().offset,
                split_size,
                decoder.read_context.decodes_on_workers,
            );
            if let Some(len) = found
                .map_err(|cause| Error::from_io(format!("cannot read {}", file.name), cause))?
            {
                return Ok(Step::Split(self.splitter.unread_split(len)));
            }
        }
        loop {
            if self.end.is_none() {
                let has_more = self.fill(file, bounds.text_len);
                self.end = has_more.map(|has_more| (!has_more).then_some(())).transpose();
                if self.has_changed(file).map_err(|cause| file.error(cause))? {
                    return Ok(Step::Changed);
                }
            }
            let ending =
                if matches!(self.end, Some(Ok(()))) { bounds.ending } else { Ending::Open };
            if let Some(sized) = self.splitter.next_file_split(ending)? {
                return Ok(Step::Split(sized));
            }
            match self.end.take() {
                None => {}
                // All that a complete file can leave is text without rows.
                Some(Ok(())) if ending == Ending::Closed || self.splitter.buffer.is_empty() => {
                    return Ok(Step::Done);
                }
                Some(Ok(())) => return Ok(Step::LineWaits),
                Some(Err(cause)) => return stop(file, cause),
            }
        }
    }

    /// Whether a plain file no longer has what was read of it. Called after a read, it validates
    /// that read too.
    fn has_changed(&self, file: &OpenFile) -> io::Result<bool> {
        let Some(plain) = file.file.as_file().filter(|_| self.unpacked.is_none()) else {
            return Ok(false);
        };
        let Position { offset, fingerprint, .. } = self.splitter.position();
        let is_short =
            self.end.is_some() && offset + (self.splitter.buffer.len() as u64) < file.len;
        Ok(is_short && plain.metadata()?.len() < file.len
            || !fingerprint.map_or(Ok(true), |it| it.has_ends_in(plain))?)
    }

    /// Fills the splitter, and returns whether there may be more text.
    fn fill(&mut self, file: &OpenFile, text_len: u64) -> io::Result<bool> {
        let mut room = self.splitter.room() as u64;
        if self.unpacked.is_none() && self.splitter.position().fingerprint.is_some() {
            // Two reads might be of two contents, were the file truncated between them.
            room += self.splitter.buffer.len() as u64;
            self.splitter.buffer.clear();
        }
        let at = self.splitter.position().offset + self.splitter.buffer.len() as u64;
        let buffer = &mut self.splitter.buffer;
        let read = if let Some(text) = &mut self.unpacked {
            buffer.reserve(room as usize);
            text.take(room.min(text_len.saturating_sub(at))).read_to_end(buffer)?
        } else {
            let len = room.min(file.len.saturating_sub(at));
            buffer.reserve(len as usize);
            match file.file.as_file() {
                // Unlike a positioned read, this does not clear the buffer first.
                Some(mut plain) => {
                    plain.seek(SeekFrom::Start(at))?;
                    plain.take(len).read_to_end(buffer)?
                }
                None => file.reader(at).take(len).read_to_end(buffer)?,
            }
        };
        Ok(read as u64 == room)
    }
}

/// The length of a split from `start` that ends in a line break, if there is one near its end.
fn probe(
    file: &OpenFile,
    start: u64,
    split_size: u64,
    fetches_range: bool,
) -> io::Result<Option<usize>> {
    let len = file.len.saturating_sub(start).min(split_size);
    let before = len.saturating_sub(PROBE);
    let (range, mut window) = (start + before..start + len, vec![0; (len - before) as usize]);
    let fetched = (fetches_range && len > 0).then(|| file.file.fetch(std::slice::from_ref(&range)));
    match fetched.transpose()?.flatten() {
        Some(segments) => window = segments.concat(),
        None => file.file.read_all(&mut window, range.start)?,
    }
    let whole = lines::whole_lines(&window);
    Ok((whole > 0).then_some(before as usize + whole))
}
