//! The commit protocol and the stored format.

mod storage;

pub use storage::{Disk, Storage, StoredFile, create_folders};
