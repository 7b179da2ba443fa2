//! Which content has been read and how far, whatever file now holds it.
//!
//! Each refresh takes a listing and gives every file in it a class: [`matching`] finds the
//! tracked files again, and [`new_files`] classifies the rest. [`update`] then applies the classes.

mod content;
mod ends_hash;
mod handles;
mod matching;
mod new_files;
mod snapshot;
mod stability;
mod stored;
mod tracked_file;
mod update;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use serde_json::Value;
use weirql_formats::read::{Decoder, Ending, Fingerprint, OpenFile, Position};
use weirql_types::{Error, Result};

pub(super) use self::ends_hash::EndsHash;
use self::handles::Handles;
use self::snapshot::Snapshot;
pub(super) use self::tracked_file::{FileLocation, PendingFile, State, TrackId};
use self::tracked_file::{INACTIVE_MICROS, Role, STABLE_MICROS, TrackedFile};
use super::discover::listing::Listing;
use super::discover::{FileId, FileSet, ListingHints, Stamp, rotation};
use crate::source::{self, PositionUpdates};

/// How often a refresh starts again because files have moved under it, before it takes what it has.
const ATTEMPTS: usize = 200;

/// After so many attempts, a rotation is given this long to end before the next.
const QUICK_ATTEMPTS: usize = 8;
const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Tracker {
    set: FileSet,
    decoder: Arc<Decoder>,
    /// Whether the input is what the first refresh finds, so that no file is waited for.
    is_final: bool,
    files: BTreeMap<TrackId, TrackedFile>,
    next_id: TrackId,
    handles: Handles,
    knows_history: bool,
    /// When the last refresh was.
    listed_micros: Option<i64>,
    /// With a checkpoint, how the files differ from those in it.
    changes: Option<CheckpointDelta>,
    /// The files that have bytes which are not read.
    unread: HashSet<TrackId>,
    pub(super) warnings: Vec<String>,
}

#[derive(Default)]
struct CheckpointDelta {
    /// Each with whether the checkpoint has it as unread.
    files: BTreeMap<TrackId, bool>,
    others: PositionUpdates,
    /// Whether a restart without them could take a file for lost, or a new one for old.
    needs_commit: bool,
}

/// How far a file has been read.
pub(super) struct ReadProgress {
    pub(super) position: Position,
    pub(super) state: State,
    pub(super) has_rows: bool,
    pub(super) is_packed: bool,
}

impl Tracker {
    pub(super) fn new(set: FileSet, decoder: Arc<Decoder>, is_final: bool) -> Self {
        Self {
            set,
            decoder,
            is_final,
            files: BTreeMap::new(),
            next_id: 0,
            handles: Handles::default(),
            knows_history: false,
            listed_micros: None,
            changes: None,
            unread: HashSet::new(),
            warnings: Vec::new(),
        }
    }

    /// Restores the tracked files from a checkpoint, and records later changes to them.
    pub(super) fn restore(&mut self, position: &source::Position) -> Result<()> {
        // A checkpoint accounts for every file, since the next run may have another filter.
        self.set.folder_filter = None;
        self.changes = Some(CheckpointDelta::default());
        let (current, format_1): (BTreeMap<_, _>, _) =
            position.iter().partition(|(key, _)| key.starts_with('/'));
        current.into_iter().try_for_each(|(key, value)| self.restore_entry(key, Some(value)))?;
        let removals = format_1.keys().map(|key| ((*key).clone(), None)).collect();
        self.changes = Some(CheckpointDelta { others: removals, ..CheckpointDelta::default() });
        stored::migrate(format_1, &self.set)?.into_iter().for_each(|file| _ = self.insert(file));
        Ok(())
    }

    /// Replays the changes that [`Self::changes`] returned for a batch which was not committed.
    pub(super) fn redo_changes(&mut self, updates: &PositionUpdates) -> Result<()> {
        updates.iter().try_for_each(|(key, value)| self.restore_entry(key, value.as_ref()))
    }

    fn restore_entry(&mut self, key: &str, value: Option<&Value>) -> Result<()> {
        if let Some(id) = stored::id_in(key) {
            match value {
                Some(value) => self.files.insert(id, stored::from_value(value, &self.set)?),
                None => self.files.remove(&id),
            };
            self.next_id = self.next_id.max(id + 1);
            self.record_change(id);
        } else if key == stored::HISTORY_KEY {
            self.record_history();
        }
        Ok(())
    }

    /// The file that a batch of format 1 has logged, which is tracked from now on if it was not.
    pub(super) fn logged_in_format_1(&mut self, key: &str, id: FileId, len: u64) -> TrackId {
        let stamp = Stamp { id, len, modified_micros: 0, changed_micros: None };
        let place = stored::format_1_place(key, stamp, &self.set);
        let is_it = |file: &TrackedFile| file.gone_micros.is_none() && file.place.stamp.id == id;
        let known = self.files.iter().find(|(_, file)| is_it(file)).map(|(id, _)| *id);
        known.unwrap_or_else(|| self.insert(TrackedFile::new(place, Role::Input, self.no_bytes())))
    }

    /// What a checkpoint lacks.
    pub(super) fn changes(&self) -> PositionUpdates {
        let Some(CheckpointDelta { files, others, .. }) = &self.changes else {
            return PositionUpdates::new();
        };
        let value = |id| self.files.get(id).map(|file| stored::to_value(file, &self.set));
        others.iter().cloned().chain(files.keys().map(|id| (stored::key(*id), value(id)))).collect()
    }

    pub(super) fn take_changes(&mut self) -> PositionUpdates {
        let updates = self.changes();
        self.changes.iter_mut().for_each(|changes| *changes = CheckpointDelta::default());
        updates
    }

    /// Whether the changes need a micro-batch of their own to commit them. It returns true only
    /// once.
    pub(super) fn take_needs_commit(&mut self) -> bool {
        self.changes.as_mut().is_some_and(|changes| mem::take(&mut changes.needs_commit))
    }

    pub(super) fn is_checkpointed(&self) -> bool {
        self.changes.is_some()
    }

    /// Lists the source's files, and finds out what has become of each that is tracked.
    pub(super) fn refresh(&mut self, now: i64) -> Result<ListingHints> {
        let mut listing = Listing::of(&self.set)?;
        for attempt in 1..=ATTEMPTS {
            let mut snapshot = Snapshot::of(&listing, &self.set, &self.decoder, &self.handles, now);
            matching::find(&mut snapshot, &self.files)?;
            let (is_final, knows_history) = (self.is_final, self.knows_history);
            let context = new_files::Context { tracked: &self.files, is_final, knows_history };
            new_files::classify(&mut snapshot, &context)?;

            let logs = self.changed_logs(&snapshot);
            if snapshot.is_outdated || attempt < ATTEMPTS && !logs.is_empty() {
                let first = mem::replace(&mut listing, Listing::of(&self.set)?);
                if snapshot.is_outdated || !snapshot.is_confirmed(&first, &listing, &logs) {
                    if attempt >= QUICK_ATTEMPTS {
                        thread::sleep(PAUSE);
                        listing = Listing::of(&self.set)?;
                    }
                    continue;
                }
                listing = first;
            }
            let Snapshot { found, located, .. } = snapshot;
            self.update(found, &located, now)?;
            self.listed_micros = Some(now);
            return Ok(listing.hints);
        }
        Err(Error::io(
            format_args!("cannot list {}", self.set.name(self.set.root())),
            "its files are renamed or deleted faster than they can be opened",
        )
        .with_help("run the query again once the rotation has ended"))
    }

    /// The logs whose classes would be wrong had the listing missed a rotation.
    fn changed_logs(&self, snapshot: &Snapshot) -> HashSet<std::path::PathBuf> {
        let present = self.files.iter().filter(|(_, file)| file.gone_micros.is_none());
        let moving = present.filter(|(id, file)| match snapshot.located.get(id) {
            Some(index) => {
                self.set.follows && snapshot.found[*index].place.stamp != file.place.stamp
            }
            None => self.set.bucket.is_none(),
        });
        let mut paths: Vec<_> = moving.map(|(_, file)| &file.place.path).collect();
        if self.set.follows {
            let unmatched = snapshot
                .found
                .iter()
                .filter(|it| !matches!(it.class, Some(snapshot::Class::Tracked(..))));
            paths.extend(unmatched.map(|found| &found.place.path));
        }
        paths.into_iter().map(|path| rotation::base_log(path)).collect()
    }

    /// The files to read now, in order.
    pub(super) fn due(&self, now: i64) -> Vec<PendingFile> {
        let newest = self.newest_write();
        let pending_files = self.files.iter();
        let pending_files =
            pending_files.filter_map(|(id, file)| self.pending_if_due(*id, file, now, newest));
        let mut pending_files: Vec<_> = pending_files.collect();
        pending_files.sort_by_key(|pending| {
            let place = &self.files[&pending.id].place;
            (
                self.set.follows && !place.is_rotated,
                place.stamp.modified_micros,
                place.listed_path(),
            )
        });
        pending_files
    }

    fn pending_if_due(
        &self,
        id: TrackId,
        file: &TrackedFile,
        now: i64,
        newest: i64,
    ) -> Option<PendingFile> {
        if file.state == State::Read || file.gone_micros.is_some() {
            return None;
        }
        // An object is whole as soon as it is there.
        let is_final = self.is_final || self.set.bucket.is_some();
        let is_stable = is_final || file.quiet_micros(now) >= STABLE_MICROS;
        let is_inactive = file.quiet_micros(now) >= INACTIVE_MICROS
            || file.place.is_rotated
                && newest.saturating_sub(file.place.stamp.modified_micros) >= INACTIVE_MICROS;
        let has_stalled = file.stalled_micros.is_some_and(|since| now - since >= INACTIVE_MICROS);
        let is_compressed = rotation::is_compressed(&file.place.path);
        let ending = if !self.set.follows {
            if is_stable { Ending::Closed } else { Ending::Open }
        } else if is_compressed && is_stable || file.place.is_rotated && is_inactive {
            Ending::Closed
        } else if is_inactive || has_stalled || is_final && !self.is_checkpointed() {
            Ending::Stalled
        } else if is_stable {
            Ending::Paused
        } else {
            Ending::Open
        };
        let is_due = match file.state {
            // An empty file is most likely about to be written, and a packed one is costly to resume.
            State::Unread => is_stable || !(file.place.stamp.len == 0 || file.is_packed),
            State::PartialRecord(tried) => ending != tried,
            State::Incomplete | State::Read => is_inactive,
        };
        is_due.then(|| file.pending_file(id, ending, is_final || is_inactive))
    }

    /// All that is unread of a file, if anything is.
    pub(super) fn pending_file(
        &self,
        id: TrackId,
        ending: Ending,
        must_be_complete: bool,
    ) -> Option<PendingFile> {
        let file =
            self.files.get(&id).filter(|it| it.gone_micros.is_none() && it.state != State::Read)?;
        Some(file.pending_file(id, ending, must_be_complete))
    }

    /// Whether a pending file still has the identity, and at least the length, that it was queued
    /// with, as far as is known.
    pub(super) fn is_current(&self, pending: &PendingFile) -> bool {
        let file = self.files.get(&pending.id).filter(|file| file.gone_micros.is_none());
        file.is_some_and(|it| {
            it.place.stamp.id == pending.stamp.id && it.place.stamp.len >= pending.stamp.len
        })
    }

    pub(super) fn place(&self, id: TrackId) -> &FileLocation {
        &self.files[&id].place
    }

    pub(super) fn position(&self, id: TrackId) -> &Position {
        &self.files[&id].position
    }

    /// Opens a local file where it was last seen, and holds it open if it is followed.
    pub(super) fn open(&mut self, id: TrackId) -> Result<Option<(OpenFile, Stamp)>> {
        let place = &self.files[&id].place;
        let opened = match self.handles.get(place.stamp.id)? {
            Some(handle) => Some((handle.file, handle.stamp)),
            None => self.set.open(&place.path, place.stamp)?,
        };
        let Some((mut file, stamp)) = opened else { return Ok(None) };
        file.name = self.set.name(place.shown_path()).into();
        if self.set.follows && stamp.id == place.stamp.id {
            self.handles.keep_open(stamp.id, file.clone());
        }
        Ok(Some((file, stamp)))
    }

    /// Records how far a file has been read.
    pub(super) fn record(&mut self, id: TrackId, progress: ReadProgress, now: i64) {
        let file = self.files.get_mut(&id).expect("a file is tracked while it is read");
        let is_stalled = matches!(progress.state, State::PartialRecord(_));
        let since =
            file.stalled_micros.filter(|_| progress.position.offset() == file.position.offset());
        file.stalled_micros = is_stalled.then_some(since.unwrap_or(now));
        (file.position, file.state, file.is_opened) = (progress.position, progress.state, true);
        file.has_rows |= progress.has_rows;
        file.sample = file.sample.filter(|_| !file.has_rows);
        file.is_packed = progress.is_packed;
        self.record_change(id);
    }

    /// Makes the next refresh compare a file's content, whatever its stamp.
    pub(super) fn invalidate_stamp(&mut self, id: TrackId) {
        if let Some(file) = self.files.get_mut(&id) {
            (file.place.stamp.changed_micros, file.verified_micros) = (Some(i64::MIN), i64::MIN);
        }
    }

    pub(super) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// For how long after its last change a file may become due with no further change.
    pub(super) fn settling_micros(&self, now: i64) -> u64 {
        let settling = INACTIVE_MICROS + 2 * STABLE_MICROS;
        // A log that has been moved out of the source's folders grows without an event.
        let may_grow = |file: &TrackedFile| {
            file.role == Role::Input && file.place.is_rotated && file.quiet_micros(now) < settling
        };
        let is_settling =
            self.has_unread() || self.set.follows && self.files.values().any(may_grow);
        if is_settling { settling.unsigned_abs() } else { 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.values().all(|file| file.gone_micros.is_some())
    }

    /// The fingerprint of a file that is unread. There is none unless a later refresh can use it.
    fn no_bytes(&self) -> Option<Fingerprint> {
        let is_needed = self.set.follows || !self.is_final || self.is_checkpointed();
        is_needed.then(Fingerprint::default)
    }

    fn insert(&mut self, file: TrackedFile) -> TrackId {
        let id = self.next_id;
        self.next_id += 1;
        self.files.insert(id, file);
        self.record_change(id);
        id
    }

    fn record_change(&mut self, id: TrackId) {
        let is_unread = self.files.get(&id).is_some_and(TrackedFile::has_unread);
        let was_unread = if is_unread { !self.unread.insert(id) } else { self.unread.remove(&id) };
        if let Some(changes) = &mut self.changes {
            let is_stored_as_unread = *changes.files.entry(id).or_insert(was_unread);
            changes.needs_commit |= is_stored_as_unread && !is_unread;
        }
    }

    fn record_history(&mut self) {
        self.knows_history = true;
        let entry = (stored::HISTORY_KEY.to_owned(), Some(Value::Bool(true)));
        self.changes.iter_mut().for_each(|changes| changes.others.push(entry.clone()));
    }

    fn request_commit(&mut self) {
        self.changes.iter_mut().for_each(|changes| changes.needs_commit = true);
    }
}
