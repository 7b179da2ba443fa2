//! A split of text input: whole records, in memory or still in their file.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use weirql_types::{Error, Result};

use super::framing::Framing;
use crate::read::decode::batch_builder::BatchBuilder;
use crate::read::decode::fault::Fault;
use crate::read::location::records::Records;
use crate::read::location::text_locator;
use crate::read::text::decode;
use crate::read::text::lines::{self, LineCounter};
use crate::read::{
    Content, Decoder, LocatedOutput, Output, RowLocation, Split, SplitReport, csv, json,
};

/// A worker reads this much of a file at a time, which stays in its core's cache.
const BLOCK: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct TextSplit {
    pub(crate) decoder: Arc<Decoder>,
    pub(crate) input: Arc<str>,
    pub(crate) framing: Framing,
    pub(crate) start: SplitStart,
    pub(crate) content: SplitData,
}

/// Where in its input a split starts.
#[derive(Clone)]
pub(crate) enum SplitStart {
    Line(u64),
    InFile { file: Arc<dyn Content>, offset: u64, counter: LineCounter },
}

#[derive(Clone)]
pub(crate) enum SplitData {
    Text(Bytes),
    /// This many bytes of whole lines, which the worker reads from the file.
    Unread(usize),
    /// One row that was found to be malformed while cutting, with its text.
    Malformed(Fault, Vec<u8>),
    /// More of the text of such a row, which only its reject takes.
    Continuation(Vec<u8>),
}

impl SplitStart {
    pub(crate) fn line(&self) -> u64 {
        match self {
            Self::Line(line) => *line,
            Self::InFile { file, offset, counter } => counter.line_at(&**file, *offset),
        }
    }
}

impl SplitData {
    pub(crate) fn broken(fault: Fault, record: &[u8]) -> Self {
        Self::Malformed(fault, record.to_vec())
    }
}

impl Split for TextSplit {
    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        self.decode_rows(None, out)
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        text_locator::decode(*self, out)
    }
}

impl TextSplit {
    fn breaks_within(&self, range: Range<usize>) -> u64 {
        match (&self.content, &self.start) {
            (SplitData::Text(text), _) => lines::count_breaks(&text[range]),
            (_, SplitStart::InFile { file, offset, .. }) => lines::count_breaks_in(
                &**file,
                offset + range.start as u64..offset + range.end as u64,
            ),
            (_, SplitStart::Line(_)) => 0,
        }
    }

    /// Emits the rows to `out`. By then their records are in `records`.
    pub(crate) fn decode_rows(
        &self,
        records: Option<&RefCell<Records>>,
        out: Output,
    ) -> Result<SplitReport> {
        let mut last = None;
        let mut line_at = |at: usize| {
            let (from, line) = last.unwrap_or_else(|| (0, self.start.line()));
            let line = line + self.breaks_within(from..at);
            last = Some((at, line));
            line
        };
        let mut rows = BatchBuilder::new(&self.decoder, &self.input, &mut line_at, out)?;
        rows.records = records;
        let mut scanner = json::Scanner::default();
        let mut decode = |text: &[u8], rows: &mut BatchBuilder| match &self.framing {
            Framing::TextLines | Framing::TextRecords(_) => decode::decode(text, rows),
            Framing::JsonLines(rules) => json::decode_lines(text, &mut scanner, rules, rows),
            Framing::JsonDocuments(rules) => json::decode_documents(text, rules, rows),
            Framing::Csv(layout) => csv::decode(layout, text, rows),
        };
        match (&self.content, &self.start) {
            (SplitData::Text(text), _) => decode(text, &mut rows)?,
            (SplitData::Malformed(fault, record), _) => rows.broken(0, record, fault.clone())?,
            (SplitData::Continuation(more), start) => {
                rows.report.add_continuation(&self.input, RowLocation::Line(start.line()), more);
            }
            (SplitData::Unread(len), SplitStart::InFile { file, offset, .. }) => {
                let mut block = vec![0; BLOCK.min(*len)];
                while rows.base < *len {
                    block.truncate(len - rows.base);
                    file.read_all(&mut block, offset + rows.base as u64).map_err(|cause| {
                        Error::from_io(format!("cannot read {}", self.input), cause)
                    })?;
                    let is_last = rows.base + block.len() == *len;
                    let whole = if is_last { block.len() } else { lines::whole_lines(&block) };
                    decode(&block[..whole], &mut rows)?;
                    rows.base += whole;
                    if whole == 0 {
                        block.resize(2 * block.len(), 0);
                    }
                }
            }
            (SplitData::Unread(_), SplitStart::Line(_)) => {
                unreachable!("unread text lies in a file")
            }
        }
        rows.finish()
    }
}
