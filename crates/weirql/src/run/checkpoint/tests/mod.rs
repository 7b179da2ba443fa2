//! Checkpoints on a simulated disk.

mod disk;
mod faults;
mod snapshots;

use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use self::disk::SimulatedDisk;
use crate::{Engine, PlannedQuery, RunOptions, Until};

/// Writes the files of a directory, to be read in this order.
fn write_files(folder: &Path, texts: impl IntoIterator<Item = String>) {
    std::fs::create_dir_all(folder).unwrap();
    for (text, position) in texts.into_iter().zip(0..) {
        let mut file = File::create(folder.join(format!("{position:04}.json"))).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000 + position)).unwrap();
    }
}

/// Options for reading what is there, with a checkpoint under `root` on `disk`.
fn options(root: &Path, disk: &SimulatedDisk, snapshot_every: u64, threads: usize) -> RunOptions {
    RunOptions {
        until: Until::CaughtUp,
        threads: NonZeroUsize::new(threads),
        checkpoint: Some(root.join("checkpoint")),
        simulated: Some((Arc::new(disk.clone()), snapshot_every)),
        ..RunOptions::default()
    }
}

fn plan(root: &Path, sql: &str, options: &RunOptions) -> PlannedQuery {
    let engine = Engine::new();
    engine.set_base_directory(root);
    engine.query(sql, options).unwrap_or_else(|error| panic!("{error}"))
}
