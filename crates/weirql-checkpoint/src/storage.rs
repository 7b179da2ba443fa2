//! The calls through which everything that must survive a crash reaches the disk.

use std::ffi::OsString;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{Read, Result, Write};
use std::path::Path;

/// A file system with POSIX's promises: after a loss of power, only what was synced is there.
pub trait Storage: Send + Sync + Debug {
    /// Makes an empty file, in place of any that is there.
    fn create(&self, path: &Path) -> Result<Box<dyn StoredFile>>;

    /// Reads a file from its start.
    fn open(&self, path: &Path) -> Result<Box<dyn Read + Send>>;

    /// Moves a file in one step, in place of any that is there.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Deletes a file.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Whether there is a file or folder.
    fn exists(&self, path: &Path) -> Result<bool>;

    /// The names in a folder, in no order.
    fn list(&self, folder: &Path) -> Result<Vec<OsString>>;

    /// Makes a folder in one that exists.
    fn create_folder(&self, path: &Path) -> Result<()>;

    /// Deletes an empty folder.
    fn remove_folder(&self, path: &Path) -> Result<()>;

    /// Makes the names that were added to or removed from a folder survive.
    fn sync_folder(&self, path: &Path) -> Result<()>;

    /// Locks a file, made if missing, until the result is dropped or the process dies. It fails at
    /// once with `WouldBlock` if the file is locked.
    fn lock(&self, path: &Path) -> Result<Box<dyn Send + Sync>>;
}

/// A file that is being written.
pub trait StoredFile: Write + Send {
    /// Makes its content survive. Its name survives once its folder is synced.
    fn sync(&mut self) -> Result<()>;
}

/// The machine's own file system.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

impl Storage for Disk {
    fn create(&self, path: &Path) -> Result<Box<dyn StoredFile>> {
        Ok(Box::new(File::create(path)?))
    }

    fn open(&self, path: &Path) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        fs::remove_file(path)
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        fs::exists(path)
    }

    fn list(&self, folder: &Path) -> Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        fs::create_dir(path)
    }

    fn remove_folder(&self, path: &Path) -> Result<()> {
        fs::remove_dir(path)
    }

    fn sync_folder(&self, path: &Path) -> Result<()> {
        File::open(path)?.sync_all()
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn Send + Sync>> {
        let file = File::options().append(true).create(true).open(path)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }
}

impl StoredFile for File {
    fn sync(&mut self) -> Result<()> {
        self.sync_data()
    }
}

/// Makes a folder and those above it, so that they survive.
pub fn create_folders(storage: &dyn Storage, path: &Path) -> Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    if !storage.exists(path)? {
        parent.map_or(Ok(()), |parent| create_folders(storage, parent))?;
        match storage.create_folder(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    // A run that was killed may have made the folder and not synced it.
    storage.sync_folder(parent.unwrap_or(Path::new(".")))
}
