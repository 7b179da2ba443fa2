//! Arrow IPC: its file format, which is also called Feather, and its stream format.

mod read;
mod stored_array;
mod validate;
mod write;

use crate::read::options;
use crate::spec::FormatSpec;

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["arrow", "arrows", "feather", "ipc"],
    read_options: options::TYPED,
    files: Some(read::FILES),
    writer: Some(write::WRITER),
    ..FormatSpec::new("arrow", "Arrow")
};
