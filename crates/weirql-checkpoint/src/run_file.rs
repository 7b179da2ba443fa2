//! The file of a sorted run of state, which is read a block at a time.
//!
//! Like a worker's part, it lies in the folder of parts and means nothing until a snapshot names it.
//! Later snapshots name it again, for as long as they have state in it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weirql_types::Result;

use crate::Storage;
use crate::frames::{Frames, Kind, ReadError};
use crate::help::restore_help;
use crate::part::PARTS;
use crate::reader::explain;
use crate::writer::{Writer, cannot_write};

/// The first byte of a frame, and the checksum that its own is seeded with.
type BlockHandle = [u64; 2];

/// How a snapshot names a run that is whole and durable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunName {
    /// The number of the operator whose state it has.
    pub operator: usize,
    pub(crate) name: String,
    /// The size of its file.
    pub bytes: u64,
    index: BlockHandle,
}

/// Where the runs of one log are written. Any thread may do so while the log goes on.
#[derive(Clone)]
pub struct RunFolder {
    storage: Arc<dyn Storage>,
    /// The log's folder.
    folder: PathBuf,
}

/// A run that is being written. It has no file until it has a block, and dropping it leaves none.
pub struct RunFileWriter {
    folder: RunFolder,
    name: String,
    file: Option<Writer>,
}

/// An open run, which can be read even after a snapshot has deleted it.
pub struct RunFileReader {
    file: File,
    path: PathBuf,
    run: RunName,
    help: String,
}

/// Reads a file from an offset on, without moving its cursor.
struct ReadAt<'a>(&'a File, u64);

impl RunFolder {
    /// For the log in `folder`. The calls go straight to `storage`, in no order with the log's own.
    pub fn new(storage: Arc<dyn Storage>, folder: &Path) -> Self {
        Self { storage, folder: folder.to_owned() }
    }

    /// Starts a run with the state before `batch`.
    pub fn writer(&self, batch: u64) -> RunFileWriter {
        let (unique, epoch) = (uuid::Uuid::new_v4().simple(), self.storage.lock_epoch());
        RunFileWriter {
            folder: self.clone(),
            name: format!("{batch}-{unique}@{epoch}"),
            file: None,
        }
    }

    /// Opens a run.
    pub fn open(&self, run: &RunName) -> Result<RunFileReader> {
        RunFileReader::open(
            &*self.storage,
            &self.folder.join(PARTS),
            run,
            restore_help(&self.folder),
        )
    }

    /// Deletes a run that no snapshot has named. What it misses, the next start deletes.
    pub fn discard(&self, run: &RunName) {
        _ = self.storage.remove(&self.folder.join(PARTS).join(&run.name));
    }
}

impl RunFileWriter {
    /// Adds bytes, and tells where they are.
    pub fn write(&mut self, block: &[u8]) -> Result<BlockHandle> {
        let file = self.file()?;
        let handle = [file.frames.bytes(), file.frames.seed()];
        file.block(block).map(|()| handle)
    }

    /// Adds the index, and makes the run durable.
    pub fn finish(mut self, operator: usize, index: &impl Serialize) -> Result<RunName> {
        let file = self.file()?;
        let handle = [file.frames.bytes(), file.frames.seed()];
        file.note(index)?;
        let bytes = self.file.take().expect("it has been made").finish()?;
        Ok(RunName { operator, name: self.name, bytes, index: handle })
    }

    fn file(&mut self) -> Result<&mut Writer> {
        let (storage, parts) = (&self.folder.storage, self.folder.folder.join(PARTS));
        match &mut self.file {
            Some(file) => Ok(file),
            none => {
                storage.create_folders(&parts).map_err(|cause| cannot_write(&parts, &cause))?;
                Ok(none.insert(Writer::in_place(storage, &parts, &self.name)?))
            }
        }
    }
}

impl RunFileReader {
    pub(crate) fn open(
        storage: &dyn Storage,
        parts: &Path,
        run: &RunName,
        help: String,
    ) -> Result<Self> {
        let path = parts.join(&run.name);
        let open = || {
            let file = storage.open_local(&path)?;
            Frames::open(ReadAt(&file, 0), &run.name)?;
            if file.metadata()?.len() < run.bytes { Err(ReadError::Cut) } else { Ok(file) }
        };
        let file = open().map_err(|error| explain(error, &path, &help))?;
        Ok(Self { file, path, run: run.clone(), help })
    }

    /// What [`RunFileWriter::finish`] was given.
    pub fn index<T: DeserializeOwned>(&self) -> Result<T> {
        let index = serde_json::from_slice(&self.read(self.run.index)?);
        index.map_err(|_| explain(ReadError::Damaged, &self.path, &self.help))
    }

    /// The bytes that were written there.
    pub fn read(&self, [offset, seed]: BlockHandle) -> Result<Vec<u8>> {
        let frame = Frames::from_seed(ReadAt(&self.file, offset), seed).read();
        frame.map(|(_, body)| body).map_err(|error| explain(error, &self.path, &self.help))
    }

    /// Checks every byte, unless it `is_cancelled` first.
    pub fn verify(&self, is_cancelled: &dyn Fn() -> bool) -> Result<()> {
        let verify = || {
            let mut frames = Frames::open(ReadAt(&self.file, 0), &self.run.name)?;
            while !is_cancelled() && frames.read()?.0 != Kind::End {}
            Ok(())
        };
        verify().map_err(|error| explain(error, &self.path, &self.help))
    }
}

impl Read for ReadAt<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(into, self.1).inspect(|length| self.1 += *length as u64)
    }
}
