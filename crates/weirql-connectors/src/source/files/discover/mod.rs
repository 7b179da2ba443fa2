//! Finding a source's files, on this machine or in a bucket.

mod file_set;
mod folder_filter;
pub(crate) mod listing;
pub(crate) mod location;
pub(super) mod objects;
pub(super) mod rotation;
mod schedule;
mod spark_log;
mod stamp;
mod watcher;

pub(crate) use self::file_set::FileSet;
pub(crate) use self::folder_filter::FolderFilter;
pub(crate) use self::schedule::{ListingHints, ListingSchedule};
pub(crate) use self::stamp::{FileId, Stamp};
