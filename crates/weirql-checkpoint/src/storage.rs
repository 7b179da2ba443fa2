//! The calls through which everything that must survive a crash reaches the disk.

use std::ffi::OsString;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Result, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A file system with POSIX's promises: after a loss of power, only what was synced is there.
pub trait Storage: Send + Sync + Debug {
    /// Makes an empty file, in place of any that is there.
    fn create(&self, path: &Path) -> Result<Box<dyn StoredFile>>;

    /// Reads a file from its start.
    fn open(&self, path: &Path) -> Result<Box<dyn Read + Send>>;

    /// Reads what a file has of a range of bytes, which is small enough to hold in memory.
    fn open_range(&self, path: &Path, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let mut file = self.open(path)?.take(range.end);
        io::copy(&mut file.by_ref().take(range.start), &mut io::sink())?;
        Ok(Box::new(file))
    }

    /// Opens a file to be read at random, even after it has been deleted. One that is not on this
    /// machine's disk is copied there.
    fn open_local(&self, path: &Path) -> Result<File> {
        let (mut stored, mut copy) = (self.open(path)?, tempfile::tempfile()?);
        io::copy(&mut stored, &mut copy)?;
        Ok(copy)
    }

    /// Moves a file in one step, in place of any that is there.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Where a rename is a copy and a deletion, prepares to make each of these only once, however
    /// often it is tried. Elsewhere it returns nothing. The files must be synced.
    fn prepare_renames(&self, _files: &[(PathBuf, PathBuf)]) -> Result<Vec<PreparedRename>> {
        Ok(Vec::new())
    }

    /// Makes a rename that has been prepared, to a name that is used only once.
    fn finish_rename(&self, from: &Path, to: &Path, _prepared: &PreparedRename) -> Result<()> {
        self.rename(from, to)
    }

    /// Deletes a file.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Whether there is a file or folder.
    fn exists(&self, path: &Path) -> Result<bool>;

    /// The names in a folder, in no order.
    fn list(&self, folder: &Path) -> Result<Vec<OsString>>;

    /// The names that [`Self::list`] would give once the folder is locked. It takes no lock.
    fn list_unlocked(&self, folder: &Path) -> Result<Vec<OsString>> {
        self.list(folder)
    }

    /// Makes a folder in one that exists.
    fn create_folder(&self, path: &Path) -> Result<()>;

    /// Makes a folder and those above it, so that they survive.
    fn create_folders(&self, path: &Path) -> Result<()> {
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        if !self.exists(path)? {
            parent.map_or(Ok(()), |parent| self.create_folders(parent))?;
            match self.create_folder(path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        // A run that was killed may have made the folder and not synced it.
        self.sync_folder(parent.unwrap_or(Path::new(".")))
    }

    /// Deletes an empty folder.
    fn remove_folder(&self, path: &Path) -> Result<()>;

    /// Makes the names that were added to or removed from a folder survive.
    fn sync_folder(&self, path: &Path) -> Result<()>;

    /// Locks a file, made if missing, until the result is dropped or the process dies. It fails at
    /// once with `WouldBlock` if the file is locked.
    fn lock(&self, path: &Path) -> Result<Box<dyn Send + Sync>>;

    /// The fencing token of the lock, where a lock can be taken from a holder that only seemed
    /// dead. It is greater than that of every earlier holder. Elsewhere it is 0.
    fn lock_epoch(&self) -> u64 {
        0
    }

    /// The path under which a process with no lock finds a file of the locked folder.
    fn locate(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    /// `other`, with its changes made in one order with those of this storage.
    fn ordered_with(&self, other: Arc<dyn Storage>) -> Arc<dyn Storage> {
        other
    }
}

/// A multipart upload that holds a copy of a file, and publishes it under its new name when
/// completed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PreparedRename {
    /// The upload's id.
    pub upload: String,
    /// The XML elements by which the store knows its one part.
    pub part: String,
    /// When it was begun, in seconds since the epoch.
    pub begun: u64,
    /// Whether an earlier run may have completed it.
    #[serde(skip)]
    pub is_redo: bool,
}

impl PreparedRename {
    /// Where the file for `target` is kept if the store cannot say whether it has been published.
    pub fn unconfirmed_path(target: &Path) -> PathBuf {
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        target.with_file_name(format!(".unconfirmed.{name}"))
    }
}

/// A file that is being written.
pub trait StoredFile: Write + Send {
    /// Makes its content durable. Its name is durable once its folder is synced. In an object store
    /// the file is visible only from now on, and takes no more writes.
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

    fn open_range(&self, path: &Path, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(range.start))?;
        Ok(Box::new(file.take(range.end - range.start)))
    }

    fn open_local(&self, path: &Path) -> Result<File> {
        File::open(path)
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
        Ok(Box::new(FileLock(file)))
    }
}

struct FileLock(File);

impl Drop for FileLock {
    /// Closing is not enough: a process that the program is starting has a copy of the descriptor.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl StoredFile for File {
    fn sync(&mut self) -> Result<()> {
        self.sync_data()
    }
}
