//! A query's reading of a file, a directory or a glob.

use std::collections::VecDeque;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weirql_formats::read::{Cut, Decoder, FileReader, Folder, Step};
use weirql_types::{Error, Result};

use super::follow::Follower;
use super::ledger::{Fingerprint, Job, Ledger, Wait};
use super::listing::{self, Listing};
use super::location::Files;
use super::{Availability, BATCH_BYTES, Piece, Source};

/// Which files to read, and in what batches.
#[derive(Clone, Debug)]
pub(super) struct FileSet {
    pub(super) files: Files,
    pub(super) base_dir: PathBuf,
    pub(super) files_per_batch: Option<usize>,
    pub(super) ends: bool,
    pub(super) follows: bool,
    /// Whether folders named `key=value` give columns.
    pub(super) reads_folders: bool,
}

impl FileSet {
    /// Those that lie between the source's root and the file at `path`.
    pub(super) fn folders(&self, path: &Path) -> Vec<Folder> {
        match &self.files {
            Files::Under { root, .. } if self.reads_folders => {
                path.strip_prefix(root).map(Folder::on_path).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }
}

pub(super) struct FileSource {
    set: FileSet,
    decoder: Arc<Decoder>,
    /// Whether the first listing is also the last.
    is_final: bool,
    /// The last listing, and when it was made.
    listed: Option<(Listing, i64)>,
    ledger: Ledger,
    follower: Option<Follower>,
    queue: VecDeque<Job>,
    current: Option<Reading>,
    /// A piece that was cut to learn whether there is one.
    ahead: Option<Cut>,
    /// What the batch may still take.
    files_left: usize,
    bytes_left: u64,
    /// The stored bytes of the files last found due, and of those that are still queued.
    bytes_due: u64,
    bytes_queued: u64,
    warnings: Vec<String>,
}

struct Reading {
    job: Job,
    fingerprint: Fingerprint,
    reader: FileReader,
}

impl FileSource {
    pub(super) fn new(set: FileSet, decoder: Arc<Decoder>, available_now: bool) -> Self {
        Self {
            is_final: set.ends || available_now,
            follower: set.follows.then(Follower::default),
            set,
            decoder,
            listed: None,
            ledger: Ledger::default(),
            queue: VecDeque::new(),
            current: None,
            ahead: None,
            files_left: 0,
            bytes_left: 0,
            bytes_due: 0,
            bytes_queued: 0,
            warnings: Vec::new(),
        }
    }

    fn look_for_files(&mut self, now: i64) -> Result<()> {
        let is_due =
            |(listing, at): &(Listing, i64)| !self.is_final && listing.is_stale(now.abs_diff(*at));
        if self.listed.as_ref().is_none_or(is_due) {
            let mut listing = Listing::of(&self.set.files)?;
            let mut files = mem::take(&mut listing.files);
            if let (Files::One(path), [], None) = (&self.set.files, &files[..], &self.follower) {
                return Err(self.deleted(path));
            }
            let Self { ledger, follower, set, .. } = self;
            let finished =
                follower.as_mut().map(|it| it.adjust(&mut files, ledger, &set.base_dir, now));
            let finished = finished.transpose()?;
            let may_end = |path: &Path| finished.as_ref().is_none_or(|all| all.contains(path));
            self.queue = ledger.due(files, now, self.is_final, may_end).into();
            for path in mem::take(&mut self.ledger.lost) {
                self.warn_of_loss(&path);
            }
            self.bytes_due = self.queue.iter().map(|job| job.stamp.len).sum();
            self.bytes_queued = self.bytes_due;
            self.listed = Some((listing, now));
        }
        Ok(())
    }

    fn deleted(&self, path: &Path) -> Error {
        let name = listing::display_name(path, &self.set.base_dir);
        Error::io(format!("cannot open {name}"), "it has been deleted")
    }

    fn warn_of_loss(&mut self, path: &Path) {
        let name = listing::display_name(path, &self.set.base_dir);
        self.warnings.push(format!("{name} was moved or deleted before all of it was read"));
    }

    /// The next piece of the files that the batch may take.
    fn cut(&mut self) -> Result<Option<Cut>> {
        loop {
            let Some(Reading { job, fingerprint, reader }) = &mut self.current else {
                let Some(job) = self.queue.pop_front_if(|_| self.files_left > 0) else {
                    return Ok(None);
                };
                self.files_left -= 1;
                self.bytes_queued -= job.stamp.len;
                self.current = self.open(job)?;
                continue;
            };
            let wait = match reader.step()? {
                Step::Cut(cut) => return Ok(Some(cut)),
                Step::CutShort(error) if job.is_abandoned => return Err(error),
                Step::CutShort(_) => Wait::Completion,
                Step::LineWaits if self.is_final => {
                    let name = listing::display_name(&job.path, &self.set.base_dir);
                    self.warnings.push(format!(
                        "the last line of {name} is not read, since `follow` waits for its line break"
                    ));
                    Wait::Stillness
                }
                Step::LineWaits => Wait::Stillness,
                Step::Done => Wait::Change,
            };
            self.ledger.record(&job.path, *fingerprint, reader, wait);
            self.current = None;
        }
    }

    fn open(&mut self, job: Job) -> Result<Option<Reading>> {
        let opened = match &mut self.follower {
            Some(follower) => follower.open(&job.path, &self.set.base_dir)?,
            None => listing::open(&job.path, &self.set.base_dir)?,
        };
        let Some((mut file, stamp)) = opened else {
            if matches!(self.set.files, Files::One(_)) && !self.set.follows {
                return Err(self.deleted(&job.path));
            }
            self.warn_of_loss(&job.path);
            return Ok(None);
        };
        if stamp.id == job.stamp.id && stamp.len >= job.stamp.len {
            file.len = job.stamp.len;
        } else if !self.is_final {
            // It has been replaced since it was listed. The next listing tells by what.
            return Ok(None);
        }
        let resumption = self.ledger.resume(&job.path, &file)?;
        if resumption.is_overwritten {
            let cause = if self.set.follows { "truncated" } else { "overwritten" };
            self.warnings.push(format!("{} was {cause}, and is read as a new file", file.name));
        }
        if let Some(twin) = self.ledger.twin_of(&job.path).filter(|_| job.is_new) {
            self.warnings.push(format!(
                "{} is read as a new file, so if it holds the rows of {}, they count twice; \
                 a glob as the path can leave one of them out",
                file.name,
                listing::display_name(&twin, &self.set.base_dir)
            ));
        }
        let fingerprint = Fingerprint::of(&file, file.len)?;
        let decoder = self.decoder.within(&self.set.folders(&job.path));
        let decoder = decoder.map_err(|error| error.context(&file.name))?;
        let reader = FileReader::new(decoder, file, resumption.position, job.ends_line);
        Ok(Some(Reading { job, fingerprint, reader }))
    }
}

impl Source for FileSource {
    fn begin_batch(&mut self, now_micros: i64) -> Result<Availability> {
        if self.ahead.is_none() && self.queue.is_empty() {
            self.look_for_files(now_micros)?;
        }
        while self.ahead.is_some() || !self.queue.is_empty() {
            self.files_left = self.set.files_per_batch.unwrap_or(usize::MAX);
            self.bytes_left =
                if self.set.files_per_batch.is_some() { u64::MAX } else { BATCH_BYTES };
            if self.ahead.is_some() || self.queue.iter().take(self.files_left).any(|job| job.is_new)
            {
                return Ok(Availability::Batch);
            }
            // A file that has changed makes a batch only if it has gained a row.
            self.ahead = self.cut()?;
            if self.ahead.is_some() {
                return Ok(Availability::Batch);
            }
        }
        Ok(match (self.set.ends, self.is_final) {
            (true, _) => Availability::Ended,
            (false, true) => Availability::CaughtUp,
            (false, false) => Availability::Idle,
        })
    }

    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        if self.ahead.is_none() {
            self.ahead = self.cut()?;
        }
        let cut = self.ahead.take_if(|_| self.bytes_left > 0);
        Ok(cut.map(|cut| {
            self.bytes_left = self.bytes_left.saturating_sub(cut.bytes);
            cut.piece
        }))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        [mem::take(&mut self.warnings), self.decoder.take_warnings()].concat()
    }

    fn extent(&self) -> Option<(u64, u64)> {
        let rest = |it: &Reading| it.job.stamp.len.saturating_sub(it.reader.bytes_cut());
        let left = self.bytes_queued + self.current.as_ref().map_or(0, rest);
        (self.is_final && self.listed.is_some()).then(|| (self.bytes_due - left, self.bytes_due))
    }

    fn has_unread(&self) -> bool {
        self.ahead.is_some() || !self.queue.is_empty() || self.ledger.has_waiting()
    }
}
