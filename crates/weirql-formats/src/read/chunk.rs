//! A piece of text input: whole records, in memory or still in their file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use weirql_types::{Error, Result};

use super::framing::Framing;
use super::lines::{self, LineCounter};
use super::report::Fault;
use super::rows::Rows;
use super::{Decoder, Output, Piece, PieceReport, csv, json};

/// A worker reads this much of a file at a time, which stays in its core's cache.
const BLOCK: usize = 256 << 10;

pub(super) struct Chunk {
    pub(super) decoder: Arc<Decoder>,
    pub(super) input: Arc<str>,
    pub(super) framing: Framing,
    pub(super) start: Start,
    pub(super) content: Content,
}

/// Where in its input a chunk starts.
pub(super) enum Start {
    Line(u64),
    InFile { file: Arc<File>, offset: u64, counter: LineCounter },
}

pub(super) enum Content {
    Text(Vec<u8>),
    /// This many bytes of whole lines, which the worker reads from the file.
    Unread(usize),
    /// One row that was found to be malformed while cutting.
    Broken(Fault),
}

impl Piece for Chunk {
    fn decode(self: Box<Self>, out: Output) -> Result<PieceReport> {
        let line_at = |at: usize| match (&self.start, &self.content) {
            (Start::InFile { file, offset, counter }, _) => {
                counter.line_at(file, offset + at as u64)
            }
            (Start::Line(first), Content::Text(text)) => first + lines::count_breaks(&text[..at]),
            (Start::Line(first), _) => *first,
        };
        let mut rows = Rows::new(&self.decoder, &self.input, &line_at, out)?;
        let mut scanner = json::Scanner::default();
        let mut decode = |text: &[u8], rows: &mut Rows| match &self.framing {
            Framing::TextLines => lines::decode(text, rows),
            Framing::JsonLines => json::decode_lines(text, &mut scanner, rows),
            Framing::JsonDocuments => json::decode_documents(text, rows),
            Framing::Csv(table) => csv::decode(table, text, rows),
        };
        match (&self.content, &self.start) {
            (Content::Text(text), _) => decode(text, &mut rows)?,
            (Content::Broken(fault), _) => rows.broken(0, fault.clone())?,
            (Content::Unread(len), Start::InFile { file, offset, .. }) => {
                let mut block = vec![0; BLOCK.min(*len)];
                while rows.base < *len {
                    block.truncate(len - rows.base);
                    file.read_exact_at(&mut block, offset + rows.base as u64)
                        .map_err(|cause| Error::io(format!("cannot read {}", self.input), cause))?;
                    let is_last = rows.base + block.len() == *len;
                    let whole = if is_last { block.len() } else { lines::whole_lines(&block) };
                    decode(&block[..whole], &mut rows)?;
                    rows.base += whole;
                    if whole == 0 {
                        block.resize(2 * block.len(), 0);
                    }
                }
            }
            (Content::Unread(_), Start::Line(_)) => unreachable!("unread text lies in a file"),
        }
        rows.finish()
    }
}
