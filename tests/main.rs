//! Tests of the whole product, through the binary and the public API.

mod backlog;
mod checkpoints;
mod cluster;
mod conformance;
mod embedded;
mod examples;
mod flags;
mod gallery;
#[cfg(feature = "http")]
mod http;
mod joins;
#[cfg(feature = "kafka")]
mod kafka;
mod large_state;
mod logrotate;
mod memory;
mod metrics;
mod mount_points;
mod oracle;
mod origins;
mod process;
mod read_less;
mod recipes;
mod repl;
mod resuming;
mod running;
#[cfg(feature = "s3")]
mod s3;
mod sandbox;
mod scripts;
mod secrets;
mod socket;
mod terminal;
mod typed_files;
