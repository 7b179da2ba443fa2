//! The commit protocol and the stored format, which `docs/checkpoint-format.md` describes.

mod behind;
mod frames;
mod log;
mod names;
mod narrow;
mod reader;
mod rows;
mod storage;
mod writer;

pub use behind::{Mark, WriteBehind};
pub use log::{Log, manifests};
pub use names::digest;
pub use reader::{LabelledRows, Reader};
pub use rows::{decode_rows, encode_rows};
pub use storage::{Disk, Storage, StoredFile, create_folders};
pub use writer::Writer;
