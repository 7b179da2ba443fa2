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
            if self.held.len() >= MAX_HELD {
                let oldest = self.held.iter().position(|held| held.departed_micros.is_none());
                self.held.remove(oldest.unwrap_or(0));
            }
            self.held.push(Held { path: path.to_owned(), file, stamp, departed_micros: None });
        }
        Ok(opened)
    }

    /// Takes hold of the files that a checkpoint knows, wherever rotation has put them while
    /// nothing was running, and of those that were rotated after them. Gives warnings.
    pub(super) fn recover(
        &mut self,
        files: &[(PathBuf, Stamp)],
        ledger: &mut Ledger,
        base_dir: &Path,
        now: i64,
    ) -> Result<Vec<String>> {
        let mut known: Vec<_> = ledger.present().map(|(path, it)| (path.clone(), it)).collect();
        known.sort_by(|a, b| (a.1.modified_micros, &a.0).cmp(&(b.1.modified_micros, &b.0)));
        let stamps = known.iter().chain(files).map(|(_, stamp)| stamp.id);
        let mut accounted: HashSet<_> = stamps.collect();
        let departures = known.iter().filter_map(|(path, _)| departure(path));
        self.departures = departures.map(|(_, number)| number).max().unwrap_or(0);
        let mut warnings = Vec::new();
        for (path, was) in known.split_off(known.len().saturating_sub(MAX_HELD)) {
            let origin = departure(&path).map(|(origin, _)| origin);
            let home = origin.unwrap_or(&path);
            let Some((place, file, stamp)) = find(&path, home, was, ledger, base_dir)? else {
                if origin.is_none() && home.exists() {
                    warnings.push(format!(
                        "{} was rotated while the query was stopped, and the old file is not \
                         beside it uncompressed, so any lines that it had gained are not read",
                        listing::display_name(home, base_dir)
                    ));
                }
                continue;
            };
            accounted.insert(stamp.id);
            let has_left = origin.is_none() && place != home;
            if stamp.id != was.id && (origin.is_some() || has_left) {
                ledger.hand_over(&path, stamp);
            }
            let departed_micros = origin.map(|_| now);
            self.held.push(Held { path: path.clone(), file, stamp, departed_micros });
            let later = has_left.then(|| neighbours(home)).into_iter().flatten().filter(|it| {
                is_named_after(&it.0, home) && it.1.modified_micros > stamp.modified_micros
            });
            for (place, _) in later.filter(|(_, other)| accounted.insert(other.id)) {
                let Some((file, stamp)) = listing::open(&place, base_dir)? else { continue };
                let path = self.depart(place);
                ledger.adopt(&path, stamp, now);
                self.held.push(Held { path, file, stamp, departed_micros: Some(now) });
            }
        }
        Ok(warnings)
    }

    /// What the ledger calls a file once it has left the source. No path goes on below a file.
    fn depart(&mut self, path: PathBuf) -> PathBuf {
        self.departures += 1;
        path.join(format!("\0{}", self.departures))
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
                    held.path = self.depart(held.path);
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
            let others = neighbours(&held.path).into_iter().map(|(path, _)| path);
            for path in others.filter(|path| is_named_after(path, &held.path)) {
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
        let local = self.file.file.as_file().expect("only local files are followed");
        let stamp = Stamp::of(&local.metadata().map_err(|cause| self.file.error(cause))?);
        Ok((OpenFile { len: stamp.len, ..self.file.clone() }, stamp))
    }
}

/// The path that a departed file had, and its number.
fn departure(path: &Path) -> Option<(&Path, u64)> {
    let number = path.file_name()?.to_str()?.strip_prefix('\0')?.parse().ok()?;
    Some((path.parent()?, number))
}

/// The files in the folder of `path`, oldest first.
fn neighbours(path: &Path) -> Vec<(PathBuf, Stamp)> {
    let folder = path.parent().map(|parent| Path::new(".").join(parent));
    let names = folder.and_then(|it| fs::read_dir(it).ok()).into_iter().flatten().flatten();
    let stamped = names.map(|entry| path.with_file_name(entry.file_name())).filter_map(|path| {
        let stamp = Stamp::of(&fs::metadata(&path).ok().filter(fs::Metadata::is_file)?);
        Some((path, stamp))
    });
    let mut files: Vec<_> = stamped.collect();
    files.sort_by_key(|(_, stamp)| stamp.modified_micros);
    files
}

/// The file that the ledger calls `path`, and that `was` at `home`: itself under any name in that
/// folder, or else a copy that is there or is named after it.
fn find(
    path: &Path,
    home: &Path,
    was: Stamp,
    ledger: &Ledger,
    base_dir: &Path,
) -> Result<Option<(PathBuf, OpenFile, Stamp)>> {
    let open = |place: &Path| -> Result<_> {
        let Ok(Some((file, stamp))) = listing::open(place, base_dir) else { return Ok(None) };
        let fits = !ledger.resume(path, &file)?.is_overwritten;
        Ok(fits.then(|| (place.to_owned(), file, stamp)))
    };
    let at_home = open(home)?;
    if at_home.as_ref().is_some_and(|(_, _, stamp)| stamp.id == was.id) {
        return Ok(at_home);
    }
    let others = neighbours(home);
    let itself = others.iter().filter(|(_, stamp)| stamp.id == was.id);
    // Any file starts with the bytes of an empty one.
    let is_copy = |place: &Path| place == home || (was.len > 0 && is_named_after(place, home));
    let copies = others.iter().rev().filter(|(place, _)| is_copy(place));
    itself.chain(copies).find_map(|(place, _)| open(place).transpose()).transpose()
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
