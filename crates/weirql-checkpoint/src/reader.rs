//! Reads a file, and names it if it is not as it was written.

use std::io::{BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use arrow::array::{Int32Array, RecordBatch};
use serde::de::DeserializeOwned;
use weirql_types::{Error, Result};

use crate::frames::{Fault, Frames, Kind, VERSION};
use crate::narrow::widen;
use crate::{Storage, decode_rows};

/// A checkpoint's file, to be read in the order in which it was written.
pub struct Reader {
    path: PathBuf,
    /// The way forward if it is damaged.
    help: String,
    frames: Frames<BufReader<Box<dyn Read + Send>>>,
    next: (Kind, Vec<u8>),
}

/// What [`crate::Writer::rows`] was given.
pub type LabelledRows = ([usize; 2], RecordBatch, Option<Int32Array>);

impl Reader {
    pub(crate) fn open(
        storage: &dyn Storage,
        folder: &Path,
        name: &str,
        help: String,
    ) -> Result<Self> {
        let path = folder.join(name);
        let open = || {
            let mut frames = Frames::open(BufReader::new(storage.open(&path)?), name)?;
            Ok((frames.read()?, frames))
        };
        let (next, frames) = open().map_err(|fault| explain(fault, &path, &help))?;
        Ok(Self { path, help, frames, next })
    }

    /// The value that comes next.
    pub fn note<T: DeserializeOwned>(&mut self) -> Result<T> {
        let body = (self.next.0 == Kind::Note).then(|| self.advance()).transpose()?;
        let note = body.and_then(|body| serde_json::from_slice(&body).ok());
        note.ok_or_else(|| self.explain(Fault::Damaged))
    }

    /// The rows that come next, unless something else does.
    pub fn rows(&mut self) -> Result<Option<LabelledRows>> {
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
