//! Reading one file that is due.

use std::io::ErrorKind;
use std::sync::Arc;

use weirql_formats::read::{
    Content, Decoder, Ending, OpenFile, Position, ScanMember, SharedFileReader, SizedSplit, Step,
};
use weirql_types::Result;

use super::file_reference::FileReference;
use super::file_split::FileSplit;
use crate::source::files::discover::{FileSet, Stamp};
use crate::source::files::track::{PendingFile, ReadProgress, State, Tracker};

pub(super) struct PendingFileReader {
    pending: PendingFile,
    reader: SharedFileReader,
    content: Arc<dyn Content>,
    /// What workers find it by, if they read its splits.
    pub(super) reference: Option<Arc<FileReference>>,
    /// A split that was cut to learn whether there is one, and the place before it.
    ahead: Option<(SizedSplit, Position)>,
    has_rows: bool,
}

/// What a pending file has next.
pub(super) enum Next {
    Split,
    End(State),
    /// Its file is no longer what the last refresh found.
    Changed,
}

impl PendingFileReader {
    /// Reads from where the `tracker` has it, unless the `opened` file is another by now.
    pub(super) fn new(
        mut pending: PendingFile,
        (mut file, stamp): (OpenFile, Stamp),
        tracker: &Tracker,
        set: &FileSet,
        decoder: &Arc<Decoder>,
        member: Option<&Arc<ScanMember>>,
    ) -> Result<Option<Self>> {
        if stamp.id != pending.stamp.id || stamp.len < pending.stamp.len {
            return Ok(None);
        }
        if stamp.len > pending.stamp.len && pending.ending == Ending::Closed {
            pending.ending = Ending::Open;
        }
        file.len = pending.stamp.len;
        let folders = set.folders(tracker.place(pending.id).listed_path());
        let decoder = decoder.within(&folders).map_err(|error| error.context(&file.name))?;
        let content = file.file.clone();
        let position = tracker.position(pending.id).clone();
        let bounds = (pending.ending, pending.text_len.unwrap_or(u64::MAX));
        let reader = SharedFileReader::new(decoder, file, position, bounds, member);
        Ok(Some(Self { pending, reader, content, reference: None, ahead: None, has_rows: false }))
    }

    /// Cuts a split ahead, unless one is waiting.
    pub(super) fn advance(&mut self) -> Result<Next> {
        if self.ahead.is_some() {
            return Ok(Next::Split);
        }
        let before = self.reader.position();
        let step = match self.reader.step() {
            // What has replaced an object may start with what has been read of it.
            Err(_)
                if self.content.failure() == Some(ErrorKind::NotFound)
                    && before.fingerprint().is_some() =>
            {
                Step::Changed
            }
            step => step?,
        };
        Ok(match step {
            Step::Split(sized) => {
                self.ahead = Some((sized, before));
                Next::Split
            }
            Step::CutShort(error) if self.pending.must_be_complete => return Err(error),
            Step::CutShort(_) => Next::End(State::Incomplete),
            Step::LineWaits => Next::End(State::PartialRecord(self.pending.ending)),
            Step::Done => Next::End(State::Read),
            Step::Changed => Next::Changed,
        })
    }

    /// The split that has been cut ahead, and how much input it is.
    pub(super) fn take(&mut self) -> Option<(FileSplit, u64)> {
        let (SizedSplit { split, bytes, extent }, _) = self.ahead.take()?;
        self.has_rows = true;
        let address = self
            .reference
            .clone()
            .zip(extent)
            .map(|(reference, extent)| (reference, extent, bytes));
        Some((FileSplit { split, source_partition: self.pending.id, address }, bytes))
    }

    /// The place after the last split that was taken.
    pub(super) fn position(&self) -> Position {
        self.ahead.as_ref().map_or_else(|| self.reader.position(), |(_, before)| before.clone())
    }

    pub(super) fn progress(&self, state: State) -> ReadProgress {
        let (has_rows, is_packed) = (self.has_rows, self.reader.is_packed());
        ReadProgress { position: self.position(), state, has_rows, is_packed }
    }

    pub(super) fn bytes_taken(&self) -> u64 {
        self.pending.unread - self.bytes_left()
    }

    /// About how many stored bytes have not been taken. Only plain text tells a split's stored
    /// size.
    pub(super) fn bytes_left(&self) -> u64 {
        let ahead =
            self.ahead.as_ref().filter(|_| !self.reader.is_packed()).map_or(0, |it| it.0.bytes);
        (self.pending.stamp.len.saturating_sub(self.reader.bytes_emitted()) + ahead)
            .min(self.pending.unread)
    }
}
