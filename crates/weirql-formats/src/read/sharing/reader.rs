//! Cuts a file into splits, or takes those that another query has cut.

use std::any::Any;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use weirql_types::{Error, Result, lock};

use super::scan::{Entry, ScanMember};
use super::split::{SharedTextSplit, SharedTypedSplit, Sharing};
use crate::read::decode::report::keeps_long_records;
use crate::read::input::position::{FramingSample, LineState};
use crate::read::splitting::framing::Framing;
use crate::read::splitting::text_split::{SplitData, SplitStart, TextSplit};
use crate::read::{
    Decoder, Encoding, Ending, FileReader, Fingerprint, OpenFile, Position, SizedSplit, Step,
};

/// Opening a compressed file in its middle unpacks all that lies before. A query that has had to do
/// so this often keeps its reader to itself.
const MAX_REOPENINGS: u32 = 3;

/// A [`FileReader`] that shares its work with the other queries of its source, if there are any.
pub struct SharedFileReader {
    decoder: Arc<Decoder>,
    file: OpenFile,
    ending: Ending,
    text_len: u64,
    /// `None` if the query reads this file alone.
    member: Option<(Arc<ScanMember>, FileVersion)>,
    progress: Progress,
    reopenings: u32,
}

/// A place in a file, and the means to go on from there.
#[derive(Clone, Default)]
struct Progress {
    position: Position,
    bytes_emitted: u64,
    is_packed: bool,
    /// A reader at that position, until some query takes it to cut the next split.
    reader: Arc<Mutex<Option<FileReader>>>,
}

/// The device, the inode, and the times of the last write and the last change.
type FileVersion = (u64, u64, [i64; 4]);

/// All that decides which split comes next, apart from what the queries of a source have in common.
#[derive(PartialEq)]
pub(super) struct SplitKey {
    position: PositionKey,
    version: FileVersion,
    name: Arc<str>,
    bounds: (u64, u64, Ending),
    keeps_long_records: bool,
    pub(super) split_size: usize,
}

#[derive(PartialEq)]
struct PositionKey {
    offset: u64,
    skipped_lines: u64,
    line: LineState,
    framing_sample: Option<FramingSample>,
    encoding: Option<&'static Encoding>,
    fingerprint: Option<Fingerprint>,
}

/// One step through a file of text, as the first query to take it found it.
pub(super) struct Cut {
    step: CutStep,
    after: Progress,
}

enum CutStep {
    Split(Box<TextSplit>, u64),
    Done,
    LineWaits,
}

impl SharedFileReader {
    /// Reads `file` from `position`, and at most `text_len` bytes of a compressed file's text. Only
    /// a local file is shared, since a request to a server waits and fails as a part of one query.
    pub fn new(
        decoder: Arc<Decoder>,
        file: OpenFile,
        position: Position,
        (ending, text_len): (Ending, u64),
        member: Option<&Arc<ScanMember>>,
    ) -> Self {
        let member =
            member.inspect(|it| it.begin()).filter(|it| it.has_peer()).and_then(|member| {
                let it = file.file.as_file()?.metadata().ok()?;
                let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
                Some((member.clone(), (it.dev(), it.ino(), times)))
            });
        let progress = Progress { position, ..Progress::default() };
        Self { decoder, file, ending, text_len, member, progress, reopenings: 0 }
    }

    /// As [`FileReader::step`].
    pub fn step(&mut self) -> Result<Step> {
        let Some((member, version)) = self.member.clone().filter(|_| self.file.len > 0) else {
            return self.step_reader();
        };
        let is_text = self.decoder.format().is_text();
        if self.reopenings >= MAX_REOPENINGS || !member.has_peer() {
            return if is_text { self.step_unshared() } else { self.step_reader() };
        }
        if !is_text {
            let key = self.key(version);
            return Ok(match self.step_reader()? {
                Step::Split(sized) => {
                    let sharing = self.sharing(&member, member.take(key));
                    let (decoder, split) = (self.decoder.clone(), sized.split);
                    let split = Box::new(SharedTypedSplit { split, decoder, sharing });
                    Step::Split(SizedSplit { split, ..sized })
                }
                other => other,
            });
        }
        // Each query detects the framing for itself, since that checks its columns against the file.
        self.progress.position.restore_framing(&self.decoder, &self.file)?;
        let key = self.key(version);
        if self.progress.position.framing.is_none() {
            return self.step_first(&member, key);
        }
        let (entry, mut failed) = (member.take(key), None);
        let shared = entry.cut.get_or_init(|| self.cut().map_err(|step| failed = Some(step)).ok());
        match (shared, failed) {
            (Some(cut), _) => Ok(self.follow(cut, Some(self.sharing(&member, entry.clone())))),
            (None, Some(step)) => *step,
            (None, None) => self.step_unshared(),
        }
    }

    /// The place after the last split.
    pub fn position(&self) -> Position {
        self.progress.position.clone()
    }

    /// As [`FileReader::bytes_emitted`].
    pub fn bytes_emitted(&self) -> u64 {
        self.progress.bytes_emitted
    }

    /// As [`FileReader::is_packed`].
    pub fn is_packed(&self) -> bool {
        self.progress.is_packed
    }

    /// Cuts the split from which the framing is detected, and shares only its decoding.
    fn step_first(&mut self, member: &ScanMember, key: SplitKey) -> Result<Step> {
        let own = match self.cut() {
            Ok(own) if own.after.position.framing.is_some() => own,
            Ok(own) => return Ok(self.follow(&own, None)),
            Err(step) => return *step,
        };
        let (entry, mut own) = (member.take(key), Some(own));
        let shared = entry.cut.get_or_init(|| own.take()).as_ref();
        let after = PositionKey::of(&self.progress.position);
        match (shared.filter(|cut| PositionKey::of(&cut.after.position) == after), own) {
            (Some(cut), _) => Ok(self.follow(cut, Some(self.sharing(member, entry.clone())))),
            (None, Some(own)) => Ok(self.follow(&own, None)),
            (None, None) => Err(Error::internal("a split differs from itself")),
        }
    }

    fn step_unshared(&mut self) -> Result<Step> {
        self.cut().map_or_else(|step| *step, |cut| Ok(self.follow(&cut, None)))
    }

    /// Steps the reader at this position, which may be one that another query has opened.
    fn step_reader(&mut self) -> Result<Step> {
        let found = lock(&self.progress.reader).take();
        let mut reader = match found {
            Some(reader) => reader.with_file(self.file.clone()),
            None => {
                self.reopenings += u32::from(self.progress.is_packed);
                let (decoder, file) = (self.decoder.clone(), self.file.clone());
                FileReader::new(decoder, file, self.position(), self.ending)
                    .with_text_len(self.text_len)
            }
        };
        let step = reader.step();
        self.move_to(Progress {
            position: reader.position(),
            bytes_emitted: reader.bytes_emitted(),
            is_packed: reader.is_packed(),
            reader: Arc::new(Mutex::new(Some(reader))),
        });
        step
    }

    /// The next step through text. A step that is of no use to other queries comes as the error.
    fn cut(&mut self) -> Result<Cut, Box<Result<Step>>> {
        let step = match self.step_reader() {
            Ok(Step::Split(SizedSplit { split, bytes, .. })) => {
                let split: Box<dyn Any> = split;
                let not_text =
                    |_| Box::new(Err(Error::internal("a split of text is of another kind")));
                CutStep::Split(split.downcast().map_err(not_text)?, bytes)
            }
            Ok(Step::Done) => CutStep::Done,
            Ok(Step::LineWaits) => CutStep::LineWaits,
            other => return Err(Box::new(other)),
        };
        Ok(Cut { step, after: self.progress.clone() })
    }

    /// Takes the step of `cut`, as if this query had cut it.
    fn follow(&mut self, cut: &Cut, sharing: Option<Sharing>) -> Step {
        self.move_to(cut.after.clone());
        let (mut split, bytes) = match &cut.step {
            CutStep::Split(split, bytes) => (TextSplit::clone(split), *bytes),
            CutStep::Done => return Step::Done,
            CutStep::LineWaits => return Step::LineWaits,
        };
        let position = &self.progress.position;
        split.decoder = self.decoder.clone();
        split.framing = position.framing.clone().unwrap_or(Framing::TextLines);
        if let SplitStart::InFile { file, counter, .. } = &mut split.start {
            (*file, *counter) = (self.file.file.clone(), position.counter.clone());
        }
        Step::Split(match sharing {
            Some(sharing) => SizedSplit {
                split: Box::new(SharedTextSplit { split, sharing }),
                bytes,
                extent: None,
            },
            None => SizedSplit { split: Box::new(split), bytes, extent: None },
        })
    }

    /// Keeps the parts of the position that belong to this query.
    fn move_to(&mut self, mut to: Progress) {
        let own = &mut self.progress.position;
        if own.framing.is_some() {
            (to.position.framing, to.position.counter) = (own.framing.take(), own.counter.clone());
        }
        self.progress = to;
    }

    fn key(&self, version: FileVersion) -> SplitKey {
        SplitKey {
            position: PositionKey::of(&self.progress.position),
            version,
            name: self.file.name.clone(),
            bounds: (self.file.len, self.text_len, self.ending),
            keeps_long_records: keeps_long_records(&self.decoder),
            split_size: self.decoder.options().split_size,
        }
    }

    fn sharing(&self, member: &ScanMember, entry: Arc<Entry>) -> Sharing {
        // Numbers take more room as values than as text.
        let max_bytes =
            member.cache_bytes().max(3 * self.decoder.options().split_size).max(1 << 20);
        Sharing { scan: member.scan.clone(), entry, max_bytes }
    }
}

impl PositionKey {
    fn of(position: &Position) -> Self {
        let Position { offset, skipped_lines, line, framing_sample, encoding, fingerprint, .. } =
            *position;
        Self { offset, skipped_lines, line, framing_sample, encoding, fingerprint }
    }
}

impl Cut {
    /// The bytes of text that it holds, and those that it stands for.
    pub(super) fn bytes(&self) -> (usize, usize) {
        let CutStep::Split(split, bytes) = &self.step else { return (0, 0) };
        let is_held = !matches!(split.content, SplitData::Unread(_));
        (if is_held { *bytes as usize } else { 0 }, *bytes as usize)
    }
}
