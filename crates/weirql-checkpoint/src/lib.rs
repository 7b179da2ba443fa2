//! The commit protocol and the stored format.

mod rows;
mod storage;

pub use rows::{decode_rows, encode_rows};
pub use storage::{Disk, Storage, StoredFile, create_folders};
