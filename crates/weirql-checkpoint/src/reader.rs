//! Reads a file, and names it if it is not as it was written.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use arrow::array::{Int32Array, RecordBatch};
use serde::de::DeserializeOwned;
use weirql_types::{Error, Result, decode_rows, widen};

use crate::frames::{Frames, Kind, ReadError, VERSION};
use crate::part::PARTS;
use crate::sections::Section;
use crate::{Part, RunFileReader, RunName, Selection, Storage};

type FileFrames = Frames<BufReader<Box<dyn Read + Send>>>;

/// A checkpoint's file, to be read in the order in which it was written.
pub struct Reader<'a> {
    storage: &'a dyn Storage,
    path: PathBuf,
    /// The help for the error if it is damaged.
    help: String,
    frames: FileFrames,
    next: (Kind, Vec<u8>),
    /// The parts that it has named so far, and the one whose rows are being returned.
    pub(crate) parts: Vec<Part>,
    within: Option<Box<Self>>,
    /// The runs that it has named so far.
    pub(crate) runs: Vec<RunName>,
    /// With a selection, only some `sections` of a part are read. Those listed are still to come.
    pub(crate) selection: Option<&'a Selection>,
    sections: VecDeque<Section>,
    /// Whether it has skipped rows that no index divides by key group.
    pub(crate) has_unindexed_rows: bool,
}

/// A label, rows and their weights, as passed to [`crate::Writer::rows`].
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
        let file = storage.open(&path).map_err(ReadError::from);
        let frames = file.and_then(|file| Frames::open(BufReader::new(file), name));
        Self::of(storage, path, help, frames)
    }

    fn of(
        storage: &'a dyn Storage,
        path: PathBuf,
        help: String,
        frames: Result<FileFrames, ReadError>,
    ) -> Result<Self> {
        let first = frames.and_then(|mut frames| Ok((frames.read()?, frames)));
        let (next, frames) = first.map_err(|error| explain(error, &path, &help))?;
        let (parts, within, runs, selection, sections, has_unindexed_rows) = Default::default();
        Ok(Self {
            storage,
            path,
            help,
            frames,
            next,
            parts,
            within,
            runs,
            selection,
            sections,
            has_unindexed_rows,
        })
    }

    /// Opens the part that was named last, or one section of it.
    fn open_part(&self, section: Option<Section>) -> Result<Box<Self>> {
        let (storage, help) = (self.storage, self.help.clone());
        let name = &self.parts.last().expect("a part has been named").name;
        let path = self.path.with_file_name(PARTS).join(name);
        let Some(section) = section else {
            return Self::open_as(storage, path, name, help).map(Box::new);
        };
        let file = storage.open_range(&path, section.bytes.clone()).map_err(ReadError::from);
        let frames = file.map(|file| Frames::of_section(BufReader::new(file), &section));
        Self::of(storage, path, help, frames).map(Box::new)
    }

    /// The value that comes next.
    pub fn note<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.json(Kind::Note)
    }

    fn json<T: DeserializeOwned>(&mut self, kind: Kind) -> Result<T> {
        let body = (self.next.0 == kind).then(|| self.advance()).transpose()?;
        let note = body.and_then(|body| serde_json::from_slice(&body).ok());
        note.ok_or_else(|| self.explain(ReadError::Damaged))
    }

    /// Skips the rows that come next, and opens no part.
    pub fn skip_rows(&mut self) -> Result<()> {
        loop {
            match self.next.0 {
                Kind::Rows(_) => {
                    self.has_unindexed_rows = true;
                    self.advance()?;
                }
                Kind::Part => self.has_unindexed_rows |= self.part()?.index.is_none(),
                Kind::Run => self.has_unindexed_rows |= !self.runs()?.is_empty(),
                Kind::Note | Kind::Block | Kind::End => return Ok(()),
            }
        }
    }

    /// Opens one of its runs.
    pub fn open_run(&self, run: &RunName) -> Result<RunFileReader> {
        RunFileReader::open(self.storage, &self.path.with_file_name(PARTS), run, self.help.clone())
    }

    /// The runs that come next, of the operators that it selects.
    pub fn runs(&mut self) -> Result<Vec<RunName>> {
        while self.next.0 == Kind::Run {
            let run = self.json(Kind::Run)?;
            self.runs.push(run);
        }
        let is_wanted =
            |run: &&RunName| self.selection.is_none_or(|it| it.operators.contains(&run.operator));
        Ok(self.runs.iter().filter(is_wanted).cloned().collect())
    }

    /// The part that comes next.
    fn part(&mut self) -> Result<&Part> {
        let part = self.json(Kind::Part)?;
        Ok(self.parts.push_mut(part))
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
            if let Some(section) = self.sections.pop_front() {
                self.within = Some(self.open_part(Some(section))?);
                continue;
            }
            if self.next.0 != Kind::Part {
                break;
            }
            match self.selection.zip(self.part()?.index.as_ref()) {
                Some((selection, index)) => self.sections = index.select(selection).into(),
                None => self.within = Some(self.open_part(None)?),
            }
        }
        let Kind::Rows(label) = self.next.0 else { return Ok(None) };
        let (rows, weights) =
            decode_rows(self.advance()?).map_err(|_| self.explain(ReadError::Damaged))?;
        Ok(Some((label.map(|number| number as usize), widen(&rows)?, weights)))
    }

    /// Checks that nothing is left, and returns the file's size.
    pub(crate) fn finish(self) -> Result<u64> {
        match self.next.0 {
            Kind::End => Ok(self.frames.bytes()),
            _ => Err(self.explain(ReadError::Damaged)),
        }
    }

    fn advance(&mut self) -> Result<Vec<u8>> {
        let after = self.frames.read().map_err(|error| self.explain(error))?;
        Ok(std::mem::replace(&mut self.next, after).1)
    }

    fn explain(&self, error: ReadError) -> Error {
        explain(error, &self.path, &self.help)
    }
}

pub(crate) fn explain(error: ReadError, path: &Path, help: &str) -> Error {
    let action = format!("cannot read the checkpoint file {}", path.display());
    match error {
        ReadError::Cut => Error::io(action, "it is cut short").with_help(help),
        ReadError::Damaged => Error::io(action, "it is damaged").with_help(help),
        ReadError::Io(cause) if cause.kind() == ErrorKind::NotFound => missing(path, help),
        ReadError::Io(cause) => Error::from_io(action, cause),
        ReadError::Newer(version) => Error::io(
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
