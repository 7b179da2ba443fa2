//! Makes a release binary smaller, as far as this machine's linker and loader allow.

use std::env::var;
use std::process::{Command, Stdio};

/// Keeps one copy of functions that have the same code, which saves 1.6 MB. GNU ld lacks it.
const FOLD_IDENTICAL_CODE: &str = "-Wl,--icf=all";
/// Saves 5 MB, and needs glibc 2.36.
const PACK_RELOCATIONS: &str = "-Wl,-z,pack-relative-relocs";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("HOST") != var("TARGET") || !var("PROFILE").is_ok_and(|it| it == "release") {
        return;
    }
    if glibc_version().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins={PACK_RELOCATIONS}");
    }
    if links_with(FOLD_IDENTICAL_CODE) == Some(true) {
        println!("cargo::rustc-link-arg-bins={FOLD_IDENTICAL_CODE}");
    }
}

/// Whether an empty library links with this argument, under the flags of this build.
fn links_with(argument: &str) -> Option<bool> {
    let mut rustc = Command::new(var("RUSTC").ok()?);
    rustc.args(["-", "--crate-type=cdylib", "--out-dir", &var("OUT_DIR").ok()?]);
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}")).stdin(Stdio::null());
    Some(rustc.output().ok()?.status.success())
}

fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
