//! Tests of the whole product, through the binary and the public API.

mod conformance;
mod embedded;
mod examples;
mod flags;
mod gallery;
mod oracle;
mod process;
mod repl;
mod sandbox;
mod scripts;
mod terminal;
