//! When a source's files are listed again.

use std::fs;
use std::mem;
use std::path::PathBuf;
use std::time::Duration;

use super::watcher::FolderWatcher;
use super::{FileSet, Stamp, objects};

/// How many of the most recently changed directories are checked for new files on every poll.
const CHECKED_DIRECTORIES: usize = 8;

/// Without events, only a listing shows that a file has grown. This costs under a hundredth of a core.
const POLLED_INTERVAL: ListingInterval =
    ListingInterval { per_entry_micros: 1000, min_micros: 50_000, max_micros: 10_000_000 };

/// After an event.
const CHANGED_INTERVAL: ListingInterval = ListingInterval {
    per_entry_micros: 200,
    min_micros: 0,
    max_micros: POLLED_INTERVAL.max_micros,
};

/// Between events, for the file systems that send none. This costs under a thousandth of a core.
const WATCHED_INTERVAL: ListingInterval =
    ListingInterval { per_entry_micros: 50_000, min_micros: 1_000_000, max_micros: 300_000_000 };

/// The same for logs. A rotation counts as seen only within ten seconds of a listing.
const WATCHED_LOGS_INTERVAL: ListingInterval =
    ListingInterval { max_micros: 8_000_000, ..WATCHED_INTERVAL };

/// No event wakes the source for this long after new input, so that a busy writer makes no tiny batches.
const BUSY_MICROS: u64 = 10_000;

/// The time between two listings. It grows with the entries that they read.
struct ListingInterval {
    per_entry_micros: u64,
    min_micros: u64,
    max_micros: u64,
}

/// What a listing tells of when the next one is due.
#[derive(Debug, Default)]
pub(crate) struct ListingHints {
    /// The folders that it has read, and a single log. A change to one makes a listing due.
    pub(super) stamps: Vec<(PathBuf, Stamp)>,
    /// The folders that its symbolic links lead into.
    pub(super) linked_folders: Vec<(PathBuf, Stamp)>,
    pub(super) entries: u64,
    /// In a bucket, the least time until the next listing.
    pub(super) pause_micros: Option<u64>,
    /// Whether it has left out a folder for the query's filter.
    pub(crate) has_pruned: bool,
}

/// Decides when a source that goes on lists its files again.
pub(crate) struct ListingSchedule {
    hints: ListingHints,
    /// The path of a single log, which is among the stamps and is no folder.
    log: Option<PathBuf>,
    follows: bool,
    /// None for a bucket, and where the system allows no more watches.
    watcher: Option<FolderWatcher>,
    listed_micros: i64,
    /// When a listing last had anything new.
    changed_micros: i64,
    /// When a listing last followed an event or had anything new.
    active_micros: i64,
    had_event: bool,
    /// Whether the source has gone to sleep until the next event.
    is_waiting: bool,
}

impl ListingSchedule {
    pub(crate) fn new(set: &FileSet) -> Self {
        Self {
            hints: ListingHints::default(),
            log: set.single_file().cloned(),
            follows: set.follows,
            watcher: set.bucket.is_none().then(FolderWatcher::new).flatten(),
            listed_micros: 0,
            changed_micros: 0,
            active_micros: 0,
            had_event: false,
            is_waiting: false,
        }
    }

    /// Whether to list again.
    pub(crate) fn is_due(&self, now: i64) -> bool {
        let age = now.abs_diff(self.listed_micros);
        if let Some(pause) = self.bucket_pause(now) {
            return age >= pause;
        }
        let interval = match &self.watcher {
            _ if self.hints.stamps.is_empty() => {
                &ListingInterval { min_micros: 0, ..POLLED_INTERVAL }
            }
            Some(watcher) if watcher.has_changed() => &CHANGED_INTERVAL,
            _ if self.is_waiting && self.follows => &WATCHED_LOGS_INTERVAL,
            _ if self.is_waiting => &WATCHED_INTERVAL,
            _ => &POLLED_INTERVAL,
        };
        let has_changed = |(path, stamp): &(PathBuf, Stamp)| {
            fs::metadata(path).ok().is_none_or(|now| Stamp::of(&now) != *stamp)
        };
        age >= (self.hints.entries * interval.per_entry_micros)
            .clamp(interval.min_micros, interval.max_micros)
            || self.hints.stamps.iter().take(CHECKED_DIRECTORIES).any(has_changed)
    }

    /// Called before each listing, which will show all the changes so far.
    pub(crate) fn begin_listing(&mut self) {
        self.had_event = self.watcher.as_ref().is_some_and(FolderWatcher::has_changed);
        self.watcher.iter().for_each(FolderWatcher::reset);
    }

    /// Called after each listing.
    pub(crate) fn end_listing(&mut self, hints: ListingHints, has_input: bool, now: i64) {
        let folders = hints.stamps.iter().chain(&hints.linked_folders);
        let folders = folders.filter(|(path, _)| Some(path) != self.log.as_ref());
        let folders = folders.map(|(path, stamp)| (path.clone(), stamp.id));
        self.watcher.take_if(|watcher| watcher.watch(folders.collect()).is_err());
        if has_input {
            self.changed_micros = now;
        }
        if mem::take(&mut self.had_event) || has_input {
            (self.active_micros, self.is_waiting) = (now, false);
        }
        (self.hints, self.listed_micros) = (hints, now);
    }

    /// How long the source may go without a poll, or none if it has to be polled often. A file may
    /// become due without any event for `settling_micros` after the last.
    pub(crate) fn idle_time(&mut self, now: i64, settling_micros: u64) -> Option<Duration> {
        if let Some(pause) = self.bucket_pause(now) {
            return Some(Duration::from_micros(
                pause.saturating_sub(now.abs_diff(self.listed_micros)),
            ));
        }
        let is_settled = now.abs_diff(self.active_micros) >= settling_micros
            && now.abs_diff(self.changed_micros) >= BUSY_MICROS;
        self.is_waiting = is_settled && self.watcher.as_ref().is_some_and(|it| it.wake_on_change());
        self.is_waiting.then_some(Duration::from_micros(WATCHED_INTERVAL.min_micros))
    }

    fn bucket_pause(&self, now: i64) -> Option<u64> {
        Some(self.hints.pause_micros?.max(objects::quiet_pause(now.abs_diff(self.changed_micros))))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// A schedule whose last listing was at the time 0, and read `entries` in `folder`.
    fn listed(folder: Option<&Path>, entries: u64) -> ListingSchedule {
        let stamp = |path: &Path| (path.to_owned(), Stamp::of(&fs::metadata(path).unwrap()));
        let stamps = folder.into_iter().map(stamp).collect();
        ListingSchedule {
            hints: ListingHints { stamps, entries, ..ListingHints::default() },
            log: None,
            follows: false,
            watcher: None,
            listed_micros: 0,
            changed_micros: 0,
            active_micros: 0,
            had_event: false,
            is_waiting: false,
        }
    }

    #[test]
    fn a_listing_is_due_after_its_interval() {
        let folder = tempfile::tempdir().unwrap();
        let polled = |entries| listed(Some(folder.path()), entries);
        let waiting = |entries| ListingSchedule { is_waiting: true, ..polled(entries) };
        let changed = |entries| {
            let (mut schedule, hints) = (waiting(0), polled(entries).hints);
            // A new watch counts as a change.
            schedule.watcher = FolderWatcher::new();
            schedule.end_listing(hints, false, 0);
            schedule
        };
        let mut bucket = listed(None, 1);
        bucket.hints.pause_micros = Some(1_000_000);
        for (case, schedule, due) in [
            ("no folder", listed(None, 1), 1000),
            ("polled, few entries", polled(1), 50_000),
            ("polled", polled(1000), 1_000_000),
            ("polled, many entries", polled(1_000_000), 10_000_000),
            ("changed", changed(10), 2000),
            ("changed, many entries", changed(1_000_000), 10_000_000),
            ("watched, few entries", waiting(1), 1_000_000),
            ("watched", waiting(1000), 50_000_000),
            ("watched, many entries", waiting(1_000_000), 300_000_000),
            ("watched logs", ListingSchedule { follows: true, ..waiting(1000) }, 8_000_000),
            ("bucket", bucket, 1_000_000),
        ] {
            assert_eq!([due - 1, due].map(|now| schedule.is_due(now)), [false, true], "{case}");
        }
        let schedule = waiting(1000);
        folder.close().unwrap();
        assert!(schedule.is_due(0), "a folder that is gone has changed");
    }
}
