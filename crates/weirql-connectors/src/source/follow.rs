//! The option `follow`: keeping hold of files while they are rotated.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use weirql_formats::read::OpenFile;
use weirql_types::Result;

use super::ledger::{ABANDONED_MICROS, Ledger};
use super::listing::{self, Stamp};

/// The most recently read files are held open, which are those that a rotation can take away.
const MAX_HELD: usize = 128;

/// A copy is known by this much of its start.
const COMPARED_BYTES: u64 = 4096;

#[derive(Default)]
pub(super) struct Follower {
    /// The most recently read comes last.
    held: Vec<Held>,
    departures: u64,
}

struct Held {
    /// What the ledger calls it, which is no file's path once it has left the source.
    path: PathBuf,
    file: OpenFile,
    stamp: Stamp,
    /// When it was last seen to change, once it has left the source.
    departed_micros: Option<i64>,
}

impl Follower {
    /// Opens the file that the ledger calls `path`, and holds it.
    pub(super) fn open(
        &mut self,
        path: &Path,
        base_dir: &Path,
    ) -> Result<Option<(OpenFile, Stamp)>> {
        let departed = self.held.iter().find(|it| it.path == path && it.departed_micros.is_some());
        if let Some(held) = departed {
            return held.look().map(Some);
        }
        let opened = listing::open(path, base_dir)?;
        if let Some((file, stamp)) = opened.clone() {
            self.held.retain(|held| held.stamp.id != stamp.id);
            if self.held.len() == MAX_HELD {
                let oldest = self.held.iter().position(|held| held.departed_micros.is_none());
                self.held.remove(oldest.unwrap_or(0));
            }
            self.held.push(Held { path: path.to_owned(), file, stamp, departed_micros: None });
        }
        Ok(opened)
    }

    /// Brings a listing and the ledger in line with what rotation has done.
    ///
    /// Gives the files that have left the source for good, whose last lines wait no longer.
    pub(super) fn adjust(
        &mut self,
        files: &mut Vec<(PathBuf, Stamp)>,
        ledger: &mut Ledger,
        base_dir: &Path,
        now: i64,
    ) -> Result<HashSet<PathBuf>> {
        self.find_copies(files, ledger, base_dir)?;
        let (mut departed, mut finished) = (Vec::new(), HashSet::new());
        for mut held in std::mem::take(&mut self.held) {
            let stamp = held.look()?.1;
            if let Some((path, _)) = files.iter().find(|(_, listed)| listed.id == stamp.id) {
                (held.path, held.departed_micros) = (path.clone(), None);
            } else {
                if held.departed_micros.is_none() {
                    self.departures += 1;
                    // No path goes on below a file.
                    held.path.push(format!("\0{}", self.departures));
                }
                // Its writer may go on with it until it is told of the rotation.
                let changed = held.departed_micros.filter(|_| held.stamp == stamp).unwrap_or(now);
                held.departed_micros = Some(changed);
                if now - changed >= ABANDONED_MICROS {
                    if ledger.forget_if_read(&held.path) {
                        continue;
                    }
                    finished.insert(held.path.clone());
                }
                departed.push((held.path.clone(), stamp));
            }
            held.stamp = stamp;
            self.held.push(held);
        }
        files.splice(0..0, departed);
        Ok(finished)
    }

    /// Deals with rotation by copying and truncating: the copy goes on where its original was left.
    fn find_copies(
        &mut self,
        files: &mut Vec<(PathBuf, Stamp)>,
        ledger: &mut Ledger,
        base_dir: &Path,
    ) -> Result<()> {
        let mut copies = Vec::new();
        for held in self.held.iter().filter(|held| held.departed_micros.is_none()) {
            let (file, stamp) = held.look()?;
            if ledger.is_unchanged(&held.path, stamp)
                || !ledger.resume(&held.path, &file)?.is_overwritten
            {
                // Until the truncation, a copy holds nothing that its original does not.
                files.retain(|(path, other)| {
                    let is_candidate = is_named_after(path, &held.path)
                        && other.id != stamp.id
                        && !ledger.knows(path);
                    !(is_candidate && starts_alike(path, &file))
                });
                continue;
            }
            let folder = held.path.parent().map(|parent| Path::new(".").join(parent));
            let names = folder.and_then(|it| fs::read_dir(it).ok()).into_iter().flatten().flatten();
            let paths = names.map(|entry| held.path.with_file_name(entry.file_name()));
            for path in paths.filter(|path| is_named_after(path, &held.path) && path.is_file()) {
                // A neighbour that cannot be read is no part of the source.
                let Ok(Some((file, stamp))) = listing::open(&path, base_dir) else { continue };
                if !ledger.resume(&held.path, &file)?.is_overwritten {
                    ledger.hand_over(&held.path, stamp);
                    copies.push(Held { path, file, stamp, departed_micros: None });
                    break;
                }
            }
        }
        self.held.retain(|held| copies.iter().all(|copy| copy.stamp.id != held.stamp.id));
        self.held.extend(copies);
        Ok(())
    }
}

impl Held {
    /// The file as it is now.
    fn look(&self) -> Result<(OpenFile, Stamp)> {
        let stamp = Stamp::of(&self.file.file.metadata().map_err(|cause| self.file.error(cause))?);
        Ok((OpenFile { len: stamp.len, ..self.file.clone() }, stamp))
    }
}

/// Whether `path` is like `app.log.1` or `app.log-20260304` beside the `original` `app.log`.
fn is_named_after(path: &Path, original: &Path) -> bool {
    let [name, start] =
        [path, original].map(|it| it.file_name().unwrap_or_default().as_encoded_bytes());
    matches!(name.strip_prefix(start), Some([b'.' | b'-', ..]))
        && path.parent() == original.parent()
}

fn starts_alike(path: &Path, original: &OpenFile) -> bool {
    let (mut copied, mut start) = (Vec::new(), Vec::new());
    fs::File::open(path).and_then(|copy| copy.take(COMPARED_BYTES).read_to_end(&mut copied)).is_ok()
        && original.reader(0).take(copied.len() as u64).read_to_end(&mut start).is_ok()
        && copied == start
}
