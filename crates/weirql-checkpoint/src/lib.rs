//! The commit protocol and the stored format, which `docs/checkpoint-format.md` describes.

mod frames;
mod help;
mod log;
mod names;
mod part;
mod part_store;
mod precommit;
mod read_only;
mod reader;
mod replay;
mod run_file;
mod sections;
mod storage;
mod write_behind;
mod writer;

pub use help::rebuild_help;
pub use log::{Log, LogPosition, manifest_of, manifests, query_folders};
pub use names::{digest, is_log_file, query_name, rejects_folder};
pub use part::Part;
pub use part_store::{PartStore, PartWriter};
pub use precommit::PrecommitFile;
pub use read_only::ReadOnly;
pub use reader::{LabelledRows, Reader};
pub use replay::{LogHandle, LogReplay};
pub use run_file::{RunFileReader, RunFileWriter, RunFolder, RunName};
pub use sections::Selection;
pub use storage::{Disk, PreparedRename, Storage, StoredFile};
pub use write_behind::{WriteBarrier, WriteBehind};
pub use writer::Writer;
