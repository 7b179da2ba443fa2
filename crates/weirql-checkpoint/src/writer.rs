//! Writes a file that appears whole or not at all.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch};
use serde::Serialize;
use weirql_types::{Error, Result, encode_rows, narrow};

use crate::frames::{Frames, Kind};
use crate::{Part, RunName, Storage, StoredFile};

/// Small records are gathered into writes of this size.
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) const RESUME_HELP: &str =
    "fix that and run the query again; it resumes from its last commit";

/// A checkpoint's file that is being written. Dropping it leaves no trace.
pub struct Writer {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    /// Where it lies until it is whole.
    draft: Option<PathBuf>,
    pub(crate) frames: Frames<BufWriter<Box<dyn StoredFile>>>,
    body: Vec<u8>,
    /// The parts that it names.
    pub(crate) parts: Vec<Part>,
    pub(crate) runs: Vec<RunName>,
}

impl Writer {
    pub(crate) fn create(storage: &Arc<dyn Storage>, folder: &Path, name: &str) -> Result<Self> {
        Self::drafted(storage, folder, name, folder.join(format!("{name}.tmp")))
    }

    /// For a name that means nothing until another file gives it.
    pub(crate) fn in_place(storage: &Arc<dyn Storage>, folder: &Path, name: &str) -> Result<Self> {
        Self::drafted(storage, folder, name, folder.join(name))
    }

    fn drafted(
        storage: &Arc<dyn Storage>,
        folder: &Path,
        name: &str,
        draft: PathBuf,
    ) -> Result<Self> {
        let path = folder.join(name);
        let frames = storage
            .create(&draft)
            .and_then(|file| Frames::create(BufWriter::with_capacity(BUFFER_BYTES, file), name))
            .map_err(|cause| cannot_write(&path, &cause))?;
        Ok(Self {
            storage: storage.clone(),
            path,
            draft: Some(draft),
            frames,
            body: Vec::new(),
            parts: Vec::new(),
            runs: Vec::new(),
        })
    }

    /// Adds a value, as JSON.
    pub fn note(&mut self, note: &impl Serialize) -> Result<()> {
        self.json(Kind::Note, note)
    }

    /// Adds the rows of a part, by naming it.
    pub fn part(&mut self, part: Part) -> Result<()> {
        self.json(Kind::Part, &part)?;
        self.parts.push(part);
        Ok(())
    }

    /// Adds the state in a run, by naming it. An operator's runs go oldest first.
    pub fn run(&mut self, run: &RunName) -> Result<()> {
        self.runs.push(run.clone());
        self.json(Kind::Run, run)
    }

    pub(crate) fn block(&mut self, bytes: &[u8]) -> Result<()> {
        self.frames.write(Kind::Block, bytes).map_err(|cause| cannot_write(&self.path, &cause))
    }

    fn json(&mut self, kind: Kind, note: &impl Serialize) -> Result<()> {
        self.body.clear();
        serde_json::to_writer(&mut self.body, note)
            .map_err(|cause| Error::internal(format!("a checkpoint cannot store this: {cause}")))?;
        self.write(kind)
    }

    /// Adds rows, under a `label` that identifies the operator that owns them.
    pub fn rows(
        &mut self,
        label: [usize; 2],
        rows: &RecordBatch,
        weights: Option<&Int32Array>,
    ) -> Result<()> {
        self.body.clear();
        encode_rows(&narrow(rows)?, weights, &mut self.body)?;
        self.write(Kind::Rows(label.map(|number| number as u32)))
    }

    fn write(&mut self, kind: Kind) -> Result<()> {
        self.frames.write(kind, &self.body).map_err(|cause| cannot_write(&self.path, &cause))
    }

    /// Puts the file in place so that it survives, and returns its size.
    pub(crate) fn finish(mut self) -> Result<u64> {
        self.put_in_place().map_err(|cause| cannot_write(&self.path, &cause))?;
        Ok(self.frames.bytes())
    }

    fn put_in_place(&mut self) -> io::Result<()> {
        self.frames.write(Kind::End, &[])?;
        let file = self.frames.file();
        file.flush()?;
        file.get_mut().sync()?;
        let mut draft = self.draft.iter().filter(|draft| **draft != self.path);
        draft.try_for_each(|draft| self.storage.rename(draft, &self.path))?;
        self.draft = None;
        self.storage.sync_folder(self.path.parent().expect("it lies in a folder"))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // On a full disk this gives the space back. What it misses, the next run deletes.
        self.draft.iter().for_each(|draft| _ = self.storage.remove(draft));
    }
}

pub(crate) fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::from_io(format_args!("cannot write the checkpoint at {}", path.display()), cause)
        .with_help(RESUME_HELP)
}
