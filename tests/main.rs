//! Tests of the whole product, through the binary and the public API.

mod checkpoints;
mod conformance;
mod embedded;
mod examples;
mod flags;
mod gallery;
mod memory;
mod oracle;
mod process;
mod repl;
mod resuming;
mod sandbox;
mod scripts;
mod terminal;
