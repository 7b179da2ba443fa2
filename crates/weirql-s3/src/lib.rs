//! Files and checkpoints on S3, behind the traits that local files are behind.
//!
//! Every call blocks. The requests run on threads of this crate, so the caller may be inside a
//! runtime of its own.

mod bucket;
mod call;
mod claim;
mod download;
mod failure;
mod fenced;
mod files;
mod settings;
mod upload;

pub use bucket::Bucket;
pub use fenced::Fenced;
