//! Tests of the whole product, through the binary and the public API.

mod conformance;
mod embedded;
mod oracle;
mod process;
mod sandbox;
mod scripts;
