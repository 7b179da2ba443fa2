//! Rebuilding a split that another process has cut from a file.

use std::io::{self, Read};
use std::sync::Arc;

use weirql_types::{Error, Result};

use super::extent::{Extent, ExtentKind};
use super::framing::Framing;
use super::row_reader::RowReader;
use super::text_split::{SplitData, SplitStart, TextSplit};
use crate::read::text::lines::LineCounter;
use crate::read::{
    Decoder, LocatedOutput, OpenFile, Output, Position, Split, SplitReport, Unpacked,
};

/// Rebuilds the splits of one file, at least cost if they are asked for in order.
pub struct SplitRebuilder {
    decoder: Arc<Decoder>,
    file: OpenFile,
    /// The position of the first split, which supplies the framing and the line counter.
    first: Option<Position>,
    /// The text of a packed file, and how much of it has been taken.
    unpacked: Option<(Unpacked, u64)>,
    typed: Option<RowReader>,
}

impl SplitRebuilder {
    /// It reads nothing yet.
    pub fn new(decoder: Arc<Decoder>, file: OpenFile) -> Self {
        Self { decoder, file, first: None, unpacked: None, typed: None }
    }

    /// The split that a [`crate::read::FileReader`] has cut at `extent`.
    pub fn split(&mut self, extent: Extent) -> Result<Box<dyn Split>> {
        let Extent { start, len, form } = extent;
        if form == ExtentKind::Rows {
            return self.rows(start.offset, len);
        }
        let first = self.first.get_or_insert_with(|| start.clone());
        first.restore_framing(&self.decoder, &self.file)?;
        let framing =
            first.framing.clone().ok_or_else(|| Error::internal("a split has no framing"))?;
        let (decoder, file, counter) =
            (self.decoder.clone(), self.file.clone(), first.counter.clone());
        if form != ExtentKind::Packed {
            return Ok(Box::new(FileRangeSplit {
                decoder,
                file,
                framing,
                counter,
                offset: start.offset,
                len,
                form,
            }));
        }
        let text = self.unpack(&start, len).map_err(|cause| file.error(cause))?;
        let content = SplitData::Text(text.into());
        Ok(Box::new(TextSplit {
            decoder,
            input: file.name,
            framing,
            start: SplitStart::Line(start.breaks + 1),
            content,
        }))
    }

    fn unpack(&mut self, start: &Position, len: u64) -> io::Result<Vec<u8>> {
        let (mut all, taken) = match self.unpacked.take().filter(|it| it.1 <= start.offset) {
            Some(open) => open,
            None => (Unpacked::new(self.file.reader(0), start.encoding)?, 0),
        };
        io::copy(&mut all.by_ref().take(start.offset - taken), &mut io::sink())?;
        let mut text = vec![0; len as usize];
        all.read_exact(&mut text)?;
        self.unpacked = Some((all, start.offset + len));
        Ok(text)
    }

    fn rows(&mut self, before: u64, len: u64) -> Result<Box<dyn Split>> {
        let mut reader = self.typed.take();
        while reader
            .as_mut()
            .is_some_and(|it| it.rows_emitted() < before && it.next_split().is_some())
        {}
        let mut reader = match reader.filter(|reader| reader.rows_emitted() == before) {
            Some(reader) => reader,
            None => RowReader::reopen(&self.decoder, &self.file, before)?,
        };
        let sized = reader.next_split().filter(|_| reader.rows_emitted() == before + len);
        self.typed = Some(reader);
        Ok(sized.ok_or_else(|| Error::internal("a file is cut in two ways"))?.split)
    }
}

/// Some of a file's own bytes. The thread that decodes them fetches them, and none beyond.
struct FileRangeSplit {
    decoder: Arc<Decoder>,
    file: OpenFile,
    framing: Framing,
    counter: LineCounter,
    offset: u64,
    len: u64,
    form: ExtentKind,
}

impl Split for FileRangeSplit {
    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        self.decode_located(&mut |rows, _| out(rows))
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        let Self { decoder, file, framing, counter, offset, len, form } = *self;
        let file = file.with_fetched(Vec::from_iter(Some(offset..offset + len)))?;
        let content = if form == ExtentKind::Lines {
            SplitData::Unread(len as usize)
        } else {
            let mut text = vec![0; len as usize];
            file.file.read_all(&mut text, offset).map_err(|cause| file.error(cause))?;
            SplitData::Text(text.into())
        };
        let start = SplitStart::InFile { file: file.file, offset, counter };
        Box::new(TextSplit { decoder, input: file.name, framing, start, content })
            .decode_located(out)
    }
}
