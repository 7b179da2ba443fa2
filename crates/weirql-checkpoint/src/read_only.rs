//! Storage that is read and never changed, for finding out what a run would find.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Result};
use std::path::Path;
use std::sync::Arc;

use crate::{Storage, StoredFile};

/// Reads from the storage that it wraps, discards every change, and takes no lock.
#[derive(Debug)]
pub struct ReadOnly(pub Arc<dyn Storage>);

impl Storage for ReadOnly {
    fn create(&self, _: &Path) -> Result<Box<dyn StoredFile>> {
        Ok(Box::new(io::sink()))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn Read + Send>> {
        self.0.open(path)
    }

    fn open_local(&self, path: &Path) -> Result<File> {
        self.0.open_local(path)
    }

    fn rename(&self, _: &Path, _: &Path) -> Result<()> {
        Ok(())
    }

    fn remove(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        self.0.exists(path)
    }

    /// A folder that is missing is one that a run would have made.
    fn list(&self, folder: &Path) -> Result<Vec<OsString>> {
        match self.0.list_unlocked(folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            names => names,
        }
    }

    fn create_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    /// It fails if a file is in the way, or the store does not answer.
    fn create_folders(&self, path: &Path) -> Result<()> {
        self.list(path).map(drop)
    }

    fn remove_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn ordered_with(&self, other: Arc<dyn Storage>) -> Arc<dyn Storage> {
        Arc::new(Self(other))
    }
}

impl StoredFile for io::Sink {
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}
