//! The reader of a file, a directory or a glob, which divides unread input into micro-batches and
//! splits.

mod fetch;
mod file_reference;
mod file_split;
mod pending_file_reader;
mod ranges;

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use weirql_formats::read::{Decoder, ScanMember, SharedScan};
use weirql_types::{Error, Result};

pub(crate) use self::fetch::FileFetcher;
use self::file_reference::FileReference;
pub(crate) use self::file_split::FileSplit;
use self::pending_file_reader::{Next, PendingFileReader};
use self::ranges::{Range, Ranges};
use super::discover::location::Files;
use super::discover::objects::Opener;
use super::discover::{FileSet, FolderFilter, ListingSchedule};
use super::track::{EndsHash, PendingFile, State, TrackId, Tracker};
use crate::source::{
    Availability, BATCH_BYTES, Backlog, BatchBoundary, Position, PositionUpdates, ReadAhead, Scan,
    Source, Split,
};

/// When files are read side by side, a micro-batch takes from up to this many.
const MAX_INTERLEAVED: usize = 16;

/// This many stay open between their turns, since a compressed one is costly to resume.
const MAX_OPEN: usize = 64;

/// A file that moves more often than this before it can be read fails the query.
const MAX_MOVES: u32 = 32;

/// What a stored byte of compressed text or of Parquet may come to.
const MAX_EXPANSION: u64 = 1000;

pub(crate) struct FileSource {
    set: FileSet,
    decoder: Arc<Decoder>,
    /// Its part in the reading that the queries of its source share.
    member: Option<Arc<ScanMember>>,
    /// Whether the first listing is also the last.
    is_final: bool,
    has_workers: bool,
    is_listed: bool,
    /// When the next listing is due. It is set from the first on, unless that is also the last.
    schedule: Option<ListingSchedule>,
    /// Whether the next listing is due however recent that is.
    is_refresh_requested: bool,
    now: i64,
    tracker: Tracker,
    opener: Option<Opener>,
    /// A batch that an earlier run began, until it begins again.
    unfinished: Option<Ranges>,
    queue: VecDeque<PendingFile>,
    /// The files that had moved when their turn came, of which another refresh may find more.
    moved_files: Vec<TrackId>,
    /// How often that has happened to each since it was last read to its end.
    move_counts: HashMap<TrackId, u32>,
    readers: HashMap<TrackId, PendingFileReader>,
    files_opened: u64,
    batch: Budget,
    /// How many files the next batch is to read side by side.
    interleaved: usize,
    /// The stored bytes that were unread at the last listing, and those of them still queued.
    bytes_due: u64,
    bytes_queued: u64,
}

/// What the current batch may still take.
#[derive(Default)]
struct Budget {
    /// The place in the queue of the file whose turn it is.
    cursor: usize,
    files: usize,
    bytes: u64,
    /// The most input from each file, and how much the current one has supplied.
    share: Option<u64>,
    taken: u64,
}

impl Budget {
    fn next_file(&mut self) {
        (self.files, self.taken) = (self.files - 1, 0);
    }
}

impl FileSource {
    pub(crate) fn new(set: FileSet, decoder: Arc<Decoder>, scan: &Scan) -> Self {
        let is_final = set.ends || scan.available_now;
        // A count of files decides where batches end, and a log may be rotated into any folder.
        let filter = scan.filter.clone().filter(|_| set.files_per_batch.is_none() && !set.follows);
        let folder_filter = filter.map(|filter| FolderFilter { decoder: decoder.clone(), filter });
        let pruned = FileSet { folder_filter, ..set.clone() };
        Self {
            is_final,
            has_workers: scan.decodes_on_workers,
            tracker: Tracker::new(pruned, decoder.clone(), is_final),
            opener: set.bucket.clone().map(Opener::new),
            set,
            decoder,
            member: None,
            is_listed: false,
            schedule: None,
            is_refresh_requested: false,
            now: 0,
            unfinished: None,
            queue: VecDeque::new(),
            moved_files: Vec::new(),
            move_counts: HashMap::new(),
            readers: HashMap::new(),
            files_opened: 0,
            batch: Budget::default(),
            interleaved: 1,
            bytes_due: 0,
            bytes_queued: 0,
        }
    }

    /// Makes it cut and decode its files together with the other queries of `shared`.
    pub(crate) fn sharing(mut self, shared: &Arc<SharedScan>, scan: &Scan) -> Self {
        let join = || Arc::new(shared.join(self.decoder.clone(), &scan.context));
        self.member = (!self.has_workers).then(join);
        self
    }

    /// Fills the empty queue if a listing is due.
    fn refresh_listing(&mut self) -> Result<()> {
        let (now, is_refresh_requested) = (self.now, mem::take(&mut self.is_refresh_requested));
        let is_due = |schedule: &ListingSchedule| is_refresh_requested || schedule.is_due(now);
        if self.is_listed
            && self.moved_files.is_empty()
            && !self.schedule.as_ref().is_some_and(is_due)
        {
            return Ok(());
        }
        if !self.is_final {
            self.schedule.get_or_insert_with(|| ListingSchedule::new(&self.set)).begin_listing();
        }
        let hints = self.tracker.refresh(now)?;
        let is_first = !mem::replace(&mut self.is_listed, true);
        if is_first && self.tracker.is_empty() && !hints.has_pruned {
            self.report_no_files()?;
        }
        self.tracker.watch_old_files(now);
        let (mut due, moved_files) = (self.tracker.due(now), mem::take(&mut self.moved_files));
        // What has been rotated out of a followed log since the first refresh was there then.
        if self.is_final && !is_first && !self.set.follows {
            let moved_files: HashSet<_> = moved_files.into_iter().collect();
            due.retain(|pending| moved_files.contains(&pending.id));
        }
        if let Some(schedule) = &mut self.schedule {
            schedule.end_listing(hints, is_first || !due.is_empty(), now);
        }
        (self.batch, self.interleaved) = (Budget::default(), 1);
        self.queue = self.after_unfinished(due);
        self.bytes_queued = self.queue.iter().map(|pending| pending.unread).sum();
        self.bytes_due = self.bytes_queued;
        Ok(())
    }

    fn report_no_files(&mut self) -> Result<()> {
        match &self.set.files {
            Files::One(path) if !self.set.follows => Err(Error::io(
                format!("cannot open {}", self.set.name(path)),
                "it has been deleted",
            )),
            // A prefix need not exist, so this is all that shows a misspelt one.
            Files::Under { root, .. } if self.opener.is_some() => {
                let root = self.set.name(root);
                self.tracker.warnings.push(format!("there is nothing to read yet under {root}"));
                Ok(())
            }
            Files::Under { root, steps }
                if !steps.is_empty() && self.is_final && !self.tracker.is_checkpointed() =>
            {
                let root = self.set.name(root);
                self.tracker.warnings.push(format!("the glob matches no file under {root}"));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Puts the files of an unfinished batch before those that are `due`, as all that it may take.
    fn after_unfinished(&mut self, due: Vec<PendingFile>) -> VecDeque<PendingFile> {
        let Some(Ranges { files, share, bytes, .. }) = self.unfinished.take() else {
            return due.into();
        };
        let redone: Vec<_> = files.iter().filter_map(|range| range.redo(&self.tracker)).collect();
        // It takes the same input as before, though this run may have other workers.
        let bytes = bytes.unwrap_or(self.set.files_per_batch.map_or(BATCH_BYTES, |_| u64::MAX));
        self.batch = Budget { files: redone.len(), bytes, share, ..Budget::default() };
        let earlier: HashMap<_, _> = redone.iter().map(|it| (it.0.id, *it)).collect();
        let rest = due.into_iter().filter_map(|pending| match earlier.get(&pending.id) {
            Some((first, true)) if first.ending == pending.ending => None,
            // Files that are read side by side stay queued, and none may be so twice.
            Some(_) if share.is_some() => {
                self.moved_files.push(pending.id);
                None
            }
            Some((first, _)) => Some(PendingFile {
                is_new: false,
                unread: pending.unread.saturating_sub(first.unread),
                ..pending
            }),
            None => Some(pending),
        });
        redone.iter().map(|(pending, _)| *pending).chain(rest).collect()
    }

    fn batch_bytes(&self) -> u64 {
        if self.set.files_per_batch.is_some() { u64::MAX } else { self.set.batch_bytes }
    }

    /// What a batch may take of the queue. A checkpoint logs all its files, hence the bound on them.
    ///
    /// Only new files count towards that, so that it is the same whether a file that is half read is
    /// open or, after a restart, queued.
    fn budget(&self) -> Budget {
        let share = (self.interleaved > 1).then(|| self.set.batch_bytes / self.interleaved as u64);
        let mut bytes = 0;
        let has_room = |pending: &&PendingFile| {
            let has_room = bytes < self.set.batch_bytes;
            bytes +=
                if pending.is_new { pending.stamp.len.min(share.unwrap_or(u64::MAX)) } else { 0 };
            has_room
        };
        let files = self
            .set
            .files_per_batch
            .unwrap_or_else(|| self.queue.iter().take_while(has_room).count());
        Budget { files, bytes: self.batch_bytes(), share, ..Budget::default() }
    }

    /// The reader of the next file that the batch may take and that has a split.
    fn reader_with_split(&mut self) -> Result<Option<&mut PendingFileReader>> {
        while let Some(&pending) =
            self.queue.get(self.batch.cursor).filter(|_| self.batch.files > 0)
        {
            if self.batch.share.is_some_and(|share| self.batch.taken >= share) {
                self.batch.cursor += 1;
                self.batch.next_file();
                self.close_if_too_many(pending.id);
                continue;
            }
            if !self.readers.contains_key(&pending.id) {
                let reader = self.open(pending)?;
                self.queue[self.batch.cursor].is_new = false;
                self.readers.extend(reader.map(|reader| (pending.id, reader)));
                let next = self.queue.iter().skip(self.batch.cursor + 1);
                let next =
                    next.map(|pending| (&*self.tracker.place(pending.id).path, pending.stamp));
                if let Some(opener) = &mut self.opener {
                    opener.expect(next);
                }
            }
            match self
                .readers
                .get_mut(&pending.id)
                .map_or(Ok(Next::Changed), PendingFileReader::advance)?
            {
                Next::Split => return Ok(self.readers.get_mut(&pending.id)),
                Next::End(state) => self.finish(pending, state),
                Next::Changed => {
                    if let Some(found) = self.find_again(pending)? {
                        self.queue[self.batch.cursor] =
                            PendingFile { unread: pending.unread, ..found };
                        continue;
                    }
                }
            }
            self.queue.remove(self.batch.cursor);
            self.bytes_queued -= pending.unread;
            self.batch.next_file();
        }
        Ok(None)
    }

    fn open(&mut self, pending: PendingFile) -> Result<Option<PendingFileReader>> {
        if !self.tracker.is_current(&pending) {
            return Ok(None);
        }
        let opened = match &mut self.opener {
            Some(opener) => opener.open(&self.tracker.place(pending.id).path, pending.stamp)?,
            None => self.tracker.open(pending.id)?,
        };
        let Some(opened) = opened else { return Ok(None) };
        // The name of a followed file may pass to another at any time, so no worker is sent there.
        let reference = (self.has_workers && !self.set.follows).then(|| -> Result<_> {
            let key = self.set.key(self.tracker.place(pending.id).listed_path());
            let ends = EndsHash::of(&opened.0, pending.stamp.len)?;
            Ok(Arc::new(FileReference {
                key,
                stamp: opened.1,
                ends,
                source_partition: pending.id,
                number: self.files_opened,
            }))
        });
        let reference = reference.transpose()?;
        self.files_opened += 1;
        let Self { tracker, set, decoder, member, .. } = &*self;
        let mut reader =
            PendingFileReader::new(pending, opened, tracker, set, decoder, member.as_ref())?;
        reader.iter_mut().for_each(|reader| reader.reference.clone_from(&reference));
        Ok(reader)
    }

    /// Finds the file of a pending file again, which is no longer where or what it was. The batch
    /// goes on with the same lines if they are anywhere, as its redo would.
    fn find_again(&mut self, pending: PendingFile) -> Result<Option<PendingFile>> {
        self.close(pending.id, State::Unread);
        let times = self.move_counts.entry(pending.id).or_default();
        *times += 1;
        if *times > MAX_MOVES {
            let name = self.set.name(self.tracker.place(pending.id).shown_path());
            let cause = "it is replaced each time before its end is reached";
            return Err(Error::io(format!("cannot read {name}"), cause));
        }
        if self.tracker.is_current(&pending) {
            self.record_open_files();
            self.tracker.invalidate_stamp(pending.id);
            self.tracker.refresh(self.now)?;
        }
        self.moved_files.push(pending.id);
        Ok(Range::of(&pending).redo(&self.tracker).map(|(pending, _)| pending))
    }

    fn finish(&mut self, pending: PendingFile, state: State) {
        self.move_counts.remove(&pending.id);
        let place = self.tracker.place(pending.id);
        // A batch that is redone may stop short of what the file holds by now.
        let is_all = pending.stamp.len == place.stamp.len && pending.text_len.is_none();
        let waits =
            self.set.follows && !pending.is_compressed && matches!(state, State::PartialRecord(_));
        if is_all && self.is_final && waits {
            let name = self.set.name(place.shown_path());
            self.tracker.warnings.push(format!(
                "the last line of {name} is not read, since `follow` waits for its line break"
            ));
        }
        self.close(pending.id, if is_all { state } else { State::Unread });
    }

    fn close(&mut self, id: TrackId, state: State) {
        if let Some(reader) = self.readers.remove(&id) {
            self.tracker.record(id, reader.progress(state), self.now);
        }
    }

    fn close_if_too_many(&mut self, id: TrackId) {
        if self.readers.len() > MAX_OPEN {
            self.close(id, State::Unread);
        }
    }

    /// Tells the tracker how far the open files have been handed out.
    fn record_open_files(&mut self) {
        for (id, reader) in &self.readers {
            self.tracker.record(*id, reader.progress(State::Unread), self.now);
        }
    }

    /// The pending files that the current batch may still take.
    fn in_batch(&self) -> impl Iterator<Item = &PendingFile> {
        self.queue.iter().skip(self.batch.cursor).take(self.batch.files)
    }

    fn bytes_left(&self) -> u64 {
        let open = self.readers.values().map(PendingFileReader::bytes_taken).sum();
        self.bytes_queued.saturating_sub(open)
    }
}

impl Source for FileSource {
    fn is_replayable(&self) -> bool {
        true
    }

    fn scale_batches(&mut self, factor: u64) {
        self.set.batch_bytes *= factor;
    }

    fn request_refresh(&mut self) {
        self.is_refresh_requested = true;
    }

    fn resume(&mut self, position: &Position, unfinished: Option<&Value>) -> Result<()> {
        self.tracker.restore(position)?;
        let restore = |logged| Ranges::restore(logged, &mut self.tracker);
        self.unfinished = unfinished.map(restore).transpose()?;
        Ok(())
    }

    fn ranges(&mut self) -> Result<Value> {
        let files = self.in_batch().map(Range::of).collect();
        let (share, bytes) = (self.batch.share, Some(self.batch.bytes));
        Ok(json!(Ranges { changes: self.tracker.changes(), files, share, bytes }))
    }

    fn take_position_updates(&mut self) -> PositionUpdates {
        self.record_open_files();
        self.tracker.take_changes()
    }

    fn begin_batch(&mut self, now_micros: i64) -> Result<Availability> {
        self.now = now_micros;
        let is_redo = self.unfinished.is_some();
        let mut has_listed = false;
        loop {
            if self.queue.is_empty()
                && (!has_listed || self.is_final && !self.moved_files.is_empty())
            {
                self.refresh_listing()?;
                has_listed = true;
            }
            if is_redo {
                return Ok(Availability::Batch);
            }
            self.batch = self.budget();
            if self.tracker.take_needs_commit() {
                return Ok(Availability::Batch);
            }
            if self.queue.is_empty() {
                break;
            }
            // A file that has changed makes a batch only if it has gained a row.
            if self.in_batch().any(|pending| pending.is_new) || self.reader_with_split()?.is_some()
            {
                return Ok(Availability::Batch);
            }
        }
        Ok(match (self.set.ends, self.is_final) {
            (true, _) => Availability::Ended,
            (false, true) => Availability::CaughtUp,
            (false, false) => Availability::Idle,
        })
    }

    fn idle_time(&mut self) -> Option<Duration> {
        let schedule = self.schedule.as_mut().filter(|_| self.moved_files.is_empty())?;
        schedule.idle_time(self.now, self.tracker.settling_micros(self.now))
    }

    fn next_split(&mut self) -> Result<Option<Box<dyn Split>>> {
        let has_room = self.batch.bytes > 0;
        let reader = self.reader_with_split()?.filter(|_| has_room);
        let Some((split, bytes)) = reader.and_then(PendingFileReader::take) else {
            return Ok(None);
        };
        self.batch.bytes = self.batch.bytes.saturating_sub(bytes);
        self.batch.taken += bytes;
        Ok(Some(Box::new(split)))
    }

    fn has_input_to_load(&self) -> bool {
        self.batch.bytes > 0 && self.bytes_left() > 0
    }

    fn is_ahead(&self) -> bool {
        self.member.as_deref().is_some_and(ScanMember::is_ahead)
    }

    fn wait_while_ahead(&self) {
        self.member.iter().for_each(|member| member.wait_while_ahead());
    }

    fn batch_boundary(&self) -> BatchBoundary {
        if self.set.files_per_batch.is_some() {
            return BatchBoundary::Chosen;
        }
        let is_typed = !self.decoder.format().is_text();
        let mut bytes = 0;
        let exceeds_batch = |pending: &PendingFile| {
            let is_packed = is_typed || pending.is_compressed;
            let left =
                self.readers.get(&pending.id).map_or(pending.unread, PendingFileReader::bytes_left);
            bytes += left * if is_packed { MAX_EXPANSION } else { 1 };
            bytes > self.batch.bytes
        };
        let may_go_on = self.queue.len() > self.batch.files || self.queue.iter().any(exceeds_batch);
        BatchBoundary::BySize { may_go_on }
    }

    fn lagging_partitions(&self) -> Vec<u64> {
        let ids =
            self.queue.iter().map(|pending| pending.id).chain(self.moved_files.iter().copied());
        ids.filter(|_| self.set.files_per_batch.is_none()).collect()
    }

    fn read_ahead(&mut self, visit: &mut dyn FnMut(ReadAhead) -> ControlFlow<()>) -> Result<()> {
        self.record_open_files();
        for pending in self.queue.clone() {
            let mut reader = self.open(pending)?;
            while let Some(open) = &mut reader {
                // An error is reported when the file is read, after the rows before it.
                let next = open.advance().unwrap_or(Next::Changed);
                let step = match (next, open.take()) {
                    (_, Some((split, _))) => ReadAhead::Split(Box::new(split) as Box<dyn Split>),
                    (Next::End(_), None) => ReadAhead::End(pending.id),
                    (_, None) => ReadAhead::Changed,
                };
                reader = reader.filter(|_| matches!(step, ReadAhead::Split(_)));
                if visit(step).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn align(&mut self, order: &[u64], interleaved: usize) {
        let ranks: HashMap<_, _> = order.iter().zip(0..).collect();
        self.queue.make_contiguous().sort_by_key(|pending| ranks.get(&pending.id).copied());
        self.interleaved = interleaved.clamp(1, MAX_INTERLEAVED);
    }

    fn take_warnings(&mut self) -> Vec<String> {
        [mem::take(&mut self.tracker.warnings), self.decoder.take_warnings()].concat()
    }

    fn extent(&self) -> Option<(u64, u64)> {
        let done = self.bytes_due - self.bytes_left();
        (self.is_final && self.is_listed).then_some((done, self.bytes_due))
    }

    fn has_unread(&self) -> bool {
        !self.queue.is_empty() || self.tracker.has_unread()
    }

    fn backlog(&self) -> Backlog {
        Backlog { rows: None, bytes: self.is_listed.then(|| self.bytes_left()) }
    }
}
