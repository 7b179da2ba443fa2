//! A query's reading of a file, a directory or a glob.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use weirql_formats::read::{Cut, Decoder, FileReader, Folder, Objects, OpenFile, Step};
use weirql_types::{Error, Result};

use super::entry::{Entry, Fingerprint, Progress, Wait};
use super::fetch::{Original, addressed};
use super::follow::Follower;
use super::ledger::{Job, Ledger};
use super::listing::{self, Listing, Stamp};
use super::location::Files;
use super::objects::Opener;
use super::ranges::{Range, Redo};
use super::{Availability, Backlog, Moves, Piece, Position, Source};
use crate::path_text;

/// Which files to read, and in what batches.
#[derive(Clone, Debug)]
pub(super) struct FileSet {
    pub(super) files: Files,
    /// Where they are, unless they are on this machine.
    pub(super) bucket: Option<Arc<dyn Objects>>,
    pub(super) base_dir: PathBuf,
    pub(super) files_per_batch: Option<usize>,
    /// Without a number of files, a batch ends after about this much input.
    pub(super) batch_bytes: u64,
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

    /// What a checkpoint calls the file at `path`, which holds wherever the source is moved.
    pub(super) fn key(&self, path: &Path) -> String {
        path_text::encode(path.strip_prefix(self.root()).unwrap_or(path))
    }

    pub(super) fn path(&self, key: &str) -> PathBuf {
        self.root().join(path_text::decode(key))
    }

    /// Opens the file or object that was listed with `stamp`, unless it is gone.
    pub(super) fn open(&self, path: &Path, stamp: Stamp) -> Result<Option<(OpenFile, Stamp)>> {
        match &self.bucket {
            Some(bucket) => Opener::new(bucket.clone()).open(path, stamp),
            None => listing::open(path, &self.base_dir),
        }
    }

    fn root(&self) -> &Path {
        match &self.files {
            Files::One(path) => path.parent().unwrap_or(path),
            Files::Under { root, .. } => root,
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
    /// When a listing last had anything new.
    news_micros: i64,
    /// Whether the next listing is due however recent that is.
    is_urged: bool,
    ledger: Ledger,
    follower: Option<Follower>,
    opener: Option<Opener>,
    /// The files of a batch that an earlier run began, until it begins again.
    unfinished: Option<Vec<Range>>,
    queue: VecDeque<Job>,
    current: Option<Reading>,
    files_opened: u64,
    /// A piece that was cut to learn whether there is one.
    ahead: Option<Cut>,
    /// What the batch may still take.
    files_left: usize,
    bytes_left: u64,
    /// The stored bytes that were unread at the last listing, and those of them still queued.
    bytes_due: u64,
    bytes_queued: u64,
    warnings: Vec<String>,
}

struct Reading {
    job: Job,
    fingerprint: Fingerprint,
    reader: FileReader,
    /// None if it is followed, since its name may pass to another file at any time.
    original: Option<Arc<Original>>,
    /// The place before the reader's last step, and so before a piece that is cut ahead.
    before: weirql_formats::read::Position,
}

impl Reading {
    fn bytes_left(&self) -> u64 {
        self.job.stamp.len.saturating_sub(self.reader.bytes_cut()).min(self.job.unread)
    }

    fn progress(&self, wait: Wait) -> Progress {
        Progress {
            fingerprint: self.fingerprint,
            position: if wait == Wait::Turn { self.before.clone() } else { self.reader.position() },
            is_packed: self.reader.is_packed(),
            is_whole: wait == Wait::Change,
        }
    }
}

impl FileSource {
    pub(super) fn new(set: FileSet, decoder: Arc<Decoder>, available_now: bool) -> Self {
        Self {
            is_final: set.ends || available_now,
            follower: set.follows.then(Follower::default),
            opener: set.bucket.clone().map(Opener::new),
            news_micros: 0,
            set,
            decoder,
            listed: None,
            is_urged: false,
            ledger: Ledger::default(),
            unfinished: None,
            queue: VecDeque::new(),
            current: None,
            files_opened: 0,
            ahead: None,
            files_left: 0,
            bytes_left: 0,
            bytes_due: 0,
            bytes_queued: 0,
            warnings: Vec::new(),
        }
    }

    /// Fills the queue if a listing is due. The files of an unfinished batch come first, and are
    /// those that the batch may take.
    fn look_for_files(&mut self, now: i64) -> Result<()> {
        let is_urged = mem::take(&mut self.is_urged);
        let is_due = |(listing, at): &(Listing, i64)| {
            !self.is_final
                && (is_urged || listing.is_stale(now.abs_diff(*at), now.abs_diff(self.news_micros)))
        };
        if !self.listed.as_ref().is_none_or(is_due) {
            return Ok(());
        }
        let mut listing = Listing::of(&self.set)?;
        let mut files = mem::take(&mut listing.files);
        if let (Files::One(path), [], None) = (&self.set.files, &files[..], &self.follower) {
            return Err(self.deleted(path));
        }
        if self.listed.is_none() && self.opener.is_some() && files.is_empty() {
            // A prefix need not exist, so this is all that shows a misspelt one.
            let root = listing::display_name(self.set.root(), Path::new(""));
            self.warnings.push(format!("there is nothing to read yet under {root}"));
        }
        let Self { ledger, follower, set, .. } = self;
        if let Some(follower) = follower.as_mut().filter(|_| self.listed.is_none()) {
            self.warnings.extend(follower.recover(&files, ledger, &set.base_dir, now)?);
        }
        let finished =
            follower.as_mut().map(|it| it.adjust(&mut files, ledger, &set.base_dir, now));
        let finished = finished.transpose()?;
        let may_end = |path: &Path| finished.as_ref().is_none_or(|all| all.contains(path));
        // An object is whole as soon as it is there.
        let due = ledger.due(&files, now, self.is_final || set.bucket.is_some(), may_end);
        if !due.is_empty() || self.listed.is_none() {
            self.news_micros = now;
        }
        let redo = self.unfinished.take().map(|ranges| Redo::find(&ranges, &files, set, ledger));
        let Redo { jobs, covered, missing } = redo.unwrap_or_default();
        let mut warned = HashSet::new();
        for path in mem::take(&mut ledger.lost).iter().chain(&missing) {
            if warned.insert(path) {
                self.warn_of_loss(path);
            }
        }
        let redone: HashMap<_, _> =
            jobs.iter().map(|job| (job.path.clone(), job.stamp.len)).collect();
        self.files_left = jobs.len();
        self.queue = jobs.into();
        for job in due.into_iter().filter(|job| !covered.contains(&job.path)) {
            if let Some(redone_len) = redone.get(&job.path) {
                let unread = job.stamp.len.saturating_sub(*redone_len);
                self.queue.push_back(Job { is_new: false, unread, ..job });
            } else if !self.settle_if_same(&job)? {
                self.queue.push_back(job);
            }
        }
        self.bytes_due = self.queue.iter().map(|job| job.unread).sum();
        self.bytes_queued = self.bytes_due;
        self.listed = Some((listing, now));
        Ok(())
    }

    /// Whether the file has only been touched or copied since all of it was read. It then takes no
    /// place in a batch, and is not unpacked again.
    fn settle_if_same(&mut self, job: &Job) -> Result<bool> {
        let is_all = |read: &&Progress| read.is_whole && read.fingerprint.len == job.stamp.len;
        let Some(read) = self.ledger.progress(&job.path).filter(is_all).cloned() else {
            return Ok(false);
        };
        let Some((file, _)) = self.open_file(job)? else { return Ok(false) };
        let is_same = read.fingerprint.fits(&file)?;
        if is_same {
            self.ledger.record(job, read, Wait::Change);
        }
        Ok(is_same)
    }

    /// How many of the queued files a batch may take. A checkpoint logs them all, hence the bound.
    ///
    /// Only new files count towards it, so that it is the same whether a file that is half read is
    /// open or, after a restart, queued.
    fn files_for_batch(&self) -> usize {
        let mut bytes = 0;
        let has_room = |job: &&Job| {
            let has_room = bytes < self.set.batch_bytes;
            bytes += if job.is_new { job.stamp.len } else { 0 };
            has_room
        };
        self.set.files_per_batch.unwrap_or_else(|| self.queue.iter().take_while(has_room).count())
    }

    fn bytes_for_batch(&self) -> u64 {
        if self.set.files_per_batch.is_some() { u64::MAX } else { self.set.batch_bytes }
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
            let Some(reading) = &mut self.current else {
                let Some(job) = self.queue.pop_front_if(|_| self.files_left > 0) else {
                    return Ok(None);
                };
                self.files_left -= 1;
                self.bytes_queued -= job.unread;
                self.current = self.open(job)?;
                self.opener.iter_mut().for_each(|opener| opener.expect(self.queue.iter()));
                continue;
            };
            reading.before = reading.reader.position();
            let job = &reading.job;
            let wait = match reading.reader.step()? {
                Step::Cut(cut) => return Ok(Some(reading.original.iter().fold(cut, addressed))),
                Step::CutShort(error) if job.is_abandoned => return Err(error),
                Step::CutShort(_) => Wait::Completion,
                Step::LineWaits if self.is_final && self.set.follows => {
                    let name = listing::display_name(&job.path, &self.set.base_dir);
                    self.warnings.push(format!(
                        "the last line of {name} is not read, since `follow` waits for its line break"
                    ));
                    Wait::Stillness
                }
                Step::LineWaits => Wait::Stillness,
                Step::Done => Wait::Change,
            };
            self.ledger.record(job, reading.progress(wait), wait);
            self.current = None;
        }
    }

    fn open_file(&mut self, job: &Job) -> Result<Option<(OpenFile, Stamp)>> {
        match (&mut self.opener, &mut self.follower) {
            (Some(opener), _) => opener.open(&job.path, job.stamp),
            (None, Some(follower)) => follower.open(&job.path, &self.set.base_dir),
            (None, None) => listing::open(&job.path, &self.set.base_dir),
        }
    }

    fn open(&mut self, job: Job) -> Result<Option<Reading>> {
        let Some((mut file, stamp)) = self.open_file(&job)? else {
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
        let (key, number) = (self.set.key(&job.path), self.files_opened);
        let original =
            (!self.set.follows).then(|| Arc::new(Original { key, stamp, fingerprint, number }));
        self.files_opened += 1;
        Ok(Some(Reading { job, fingerprint, original, before: reader.position(), reader }))
    }
}

impl Source for FileSource {
    fn is_replayable(&self) -> bool {
        true
    }

    fn urge(&mut self) {
        self.is_urged = true;
    }

    fn resume(&mut self, position: &Position, unfinished: Option<&Value>) -> Result<()> {
        let entry =
            |(key, value): (&String, _)| Ok((self.set.path(key), Entry::from_value(value)?));
        self.ledger = Ledger::restored(position.iter().map(entry).collect::<Result<_>>()?);
        self.unfinished = unfinished.map(super::recall).transpose()?;
        Ok(())
    }

    fn ranges(&mut self) -> Result<Value> {
        let current = self.current.iter().map(|reading| &reading.job);
        let jobs = current.chain(self.queue.iter().take(self.files_left));
        Ok(jobs.map(|job| json!(Range::of(job, &self.set))).collect())
    }

    fn take_moves(&mut self) -> Moves {
        // A file stays open between batches only with a piece cut ahead, which belongs to the next.
        if let Some(reading) = &self.current {
            self.ledger.record(&reading.job, reading.progress(Wait::Turn), Wait::Turn);
        }
        self.ledger.take_changes().map(|(path, value)| (self.set.key(&path), value)).collect()
    }

    fn begin_batch(&mut self, now_micros: i64) -> Result<Availability> {
        let is_redo = self.unfinished.is_some();
        if self.ahead.is_none() && self.queue.is_empty() {
            self.look_for_files(now_micros)?;
        }
        self.bytes_left = self.bytes_for_batch();
        if is_redo {
            return Ok(Availability::Batch);
        }
        while self.ahead.is_some() || !self.queue.is_empty() {
            self.files_left = self.files_for_batch();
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
        let left = self.bytes_queued + self.current.as_ref().map_or(0, Reading::bytes_left);
        (self.is_final && self.listed.is_some()).then(|| (self.bytes_due - left, self.bytes_due))
    }

    fn has_unread(&self) -> bool {
        self.ahead.is_some() || !self.queue.is_empty() || self.ledger.has_waiting()
    }

    fn backlog(&self) -> Backlog {
        // A piece that is cut ahead has not been handed out. Only plain text tells its stored size.
        let open = self.current.as_ref().map_or(0, |reading| {
            let ahead = self.ahead.as_ref().map_or(0, |cut| cut.bytes);
            (reading.bytes_left() + ahead).min(reading.job.unread)
        });
        Backlog { rows: None, bytes: self.listed.is_some().then_some(self.bytes_queued + open) }
    }
}
