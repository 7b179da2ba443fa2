//! Reads a file, and names it if it is not as it was written.

use std::io::{BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use arrow::array::{Int32Array, RecordBatch};
use serde::de::DeserializeOwned;
use weirql_types::{Error, Result};

use crate::frames::{Fault, Frames, Kind, VERSION};
use crate::narrow::widen;
use crate::parts::PARTS;
use crate::{Part, Storage, decode_rows};

/// A checkpoint's file, to be read in the order in which it was written.
pub struct Reader<'a> {
    storage: &'a dyn Storage,
    path: PathBuf,
    /// The way forward if it is damaged.
    help: String,
    frames: Frames<BufReader<Box<dyn Read + Send>>>,
    next: (Kind, Vec<u8>),
    /// The parts that it has named so far, and the one whose rows are being given.
    pub(crate) parts: Vec<Part>,
    within: Option<Box<Self>>,
}

/// What [`crate::Writer::rows`] was given.
pub type LabelledRows = ([usize; 2], RecordBatch, Option<Int32Array>);

impl<'a> Reader<'a> {
    pub(crate) fn open(
        storage: &'a dyn Storage,
        folder: &Path,
        name: &str,
        help: String,
    ) -> Result<Self> {
        Self::open_as(storage, folder.join(name), name, help)
    }

    /// Opens the file of this `name`, which is stored at `path`.
    pub(crate) fn open_as(
        storage: &'a dyn Storage,
        path: PathBuf,
        name: &str,
        help: String,
    ) -> Result<Self> {
        let open = || {
            let mut frames = Frames::open(BufReader::new(storage.open(&path)?), name)?;
            Ok((frames.read()?, frames))
        };
        let (next, frames) = open().map_err(|fault| explain(fault, &path, &help))?;
        Ok(Self { storage, path, help, frames, next, parts: Vec::new(), within: None })
    }

    /// The value that comes next.
    pub fn note<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.json(Kind::Note)
    }

    fn json<T: DeserializeOwned>(&mut self, kind: Kind) -> Result<T> {
        let body = (self.next.0 == kind).then(|| self.advance()).transpose()?;
        let note = body.and_then(|body| serde_json::from_slice(&body).ok());
        note.ok_or_else(|| self.explain(Fault::Damaged))
    }

    /// Passes over the rows that come next, and opens no part.
    pub fn skip_rows(&mut self) -> Result<()> {
        loop {
            match self.next.0 {
                Kind::Rows(_) => _ = self.advance()?,
                Kind::Part => _ = self.part()?,
                Kind::Note | Kind::End => return Ok(()),
            }
        }
    }

    /// The name of the part that comes next.
    fn part(&mut self) -> Result<String> {
        let part: Part = self.json(Kind::Part)?;
        self.parts.push(part.clone());
        Ok(part.name)
    }

    /// The rows that come next, here or in a part, unless something else does.
    pub fn rows(&mut self) -> Result<Option<LabelledRows>> {
        loop {
            if let Some(mut part) = self.within.take() {
                if let Some(rows) = part.rows()? {
                    self.within = Some(part);
                    return Ok(Some(rows));
                }
                part.finish()?;
            }
            if self.next.0 != Kind::Part {
                break;
            }
            let (name, folder) = (self.part()?, self.path.with_file_name(PARTS));
            self.within =
                Some(Box::new(Self::open(self.storage, &folder, &name, self.help.clone())?));
        }
        let Kind::Rows(label) = self.next.0 else { return Ok(None) };
        let (rows, weights) =
            decode_rows(self.advance()?).map_err(|_| self.explain(Fault::Damaged))?;
        Ok(Some((label.map(|number| number as usize), widen(&rows)?, weights)))
    }

    /// Checks that nothing is left, and gives the file's size.
    pub(crate) fn finish(self) -> Result<u64> {
        match self.next.0 {
            Kind::End => Ok(self.frames.bytes()),
            _ => Err(self.explain(Fault::Damaged)),
        }
    }

    fn advance(&mut self) -> Result<Vec<u8>> {
        let after = self.frames.read().map_err(|fault| self.explain(fault))?;
        Ok(std::mem::replace(&mut self.next, after).1)
    }

    fn explain(&self, fault: Fault) -> Error {
        explain(fault, &self.path, &self.help)
    }
}

fn explain(fault: Fault, path: &Path, help: &str) -> Error {
    let action = format!("cannot read the checkpoint file {}", path.display());
    match fault {
        Fault::Cut => Error::io(action, "it is cut short").with_help(help),
        Fault::Damaged => Error::io(action, "it is damaged").with_help(help),
        Fault::Io(cause) if cause.kind() == ErrorKind::NotFound => missing(path, help),
        Fault::Io(cause) => Error::io(action, cause),
        Fault::Newer(version) => Error::io(
            action,
            format_args!("it has format version {version}, and this weirql reads up to {VERSION}"),
        )
        .with_help("run the query with the newer weirql that wrote it"),
    }
}

pub(crate) fn missing(path: &Path, help: &str) -> Error {
    Error::io(format_args!("cannot read the checkpoint file {}", path.display()), "it is missing")
        .with_help(help)
}
