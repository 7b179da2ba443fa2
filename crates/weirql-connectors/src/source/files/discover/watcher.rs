//! Has the operating system report changes to a source's folders, so that they need no polling.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::Duration;

use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use weirql_types::lock;

use super::FileId;

/// A file that is written in place is given this long, so that a small one is whole when it is read.
const WRITE_DELAY: Duration = Duration::from_millis(3);

/// Tells only whether anything has changed. A listing then finds out what.
pub(crate) struct FolderWatcher {
    watcher: RecommendedWatcher,
    folders: HashSet<(PathBuf, FileId)>,
    signal: Arc<Mutex<Signal>>,
}

#[derive(Default)]
struct Signal {
    has_changed: bool,
    /// The thread to unpark at the next change.
    waiter: Option<Thread>,
}

impl FolderWatcher {
    /// A watcher of no folder, unless the system allows no more watchers.
    pub(crate) fn new() -> Option<Self> {
        let signal = Arc::<Mutex<Signal>>::default();
        let shared = signal.clone();
        // An error, such as an overflow of the queue of events, counts as a change too.
        let on_event = move |event: notify::Result<Event>| {
            let waiter = {
                let mut signal = lock(&shared);
                signal.has_changed = true;
                signal.waiter.take()
            };
            let Some(waiter) = waiter else { return };
            if !event.is_ok_and(|it| matches!(it.kind, EventKind::Modify(ModifyKind::Name(_)))) {
                thread::sleep(WRITE_DELAY);
            }
            waiter.unpark();
        };
        // Reading a file is no change.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(on_event, config).ok()?;
        Some(Self { watcher, folders: HashSet::new(), signal })
    }

    /// Watches just these folders from now on. It fails if the system allows no more watches.
    pub(crate) fn watch(&mut self, folders: HashSet<(PathBuf, FileId)>) -> notify::Result<()> {
        let spelt = |path: &Path| Path::new(".").join(path);
        for (path, _) in self.folders.difference(&folders) {
            // The watch of a folder that has been deleted is gone already.
            _ = self.watcher.unwatch(&spelt(path));
        }
        for (path, _) in folders.difference(&self.folders) {
            match self.watcher.watch(&spelt(path), RecursiveMode::NonRecursive) {
                Err(error) if path.is_dir() => return Err(error),
                // A file may have come between the listing and the watch.
                _ => lock(&self.signal).has_changed = true,
            }
        }
        self.folders = folders;
        Ok(())
    }

    /// Whether there has been a change since [`Self::reset`].
    pub(crate) fn has_changed(&self) -> bool {
        lock(&self.signal).has_changed
    }

    /// Forgets the changes so far, before a listing that will show them.
    pub(crate) fn reset(&self) {
        lock(&self.signal).has_changed = false;
    }

    /// Has the next change unpark this thread. Returns false if there is a change already, or no
    /// folder to watch.
    pub(crate) fn wake_on_change(&self) -> bool {
        let mut signal = lock(&self.signal);
        let is_quiet = !signal.has_changed && !self.folders.is_empty();
        signal.waiter = is_quiet.then(thread::current);
        is_quiet
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::mpsc;

    use super::*;
    use crate::source::files::discover::Stamp;

    #[test]
    fn a_new_file_unparks_the_thread() {
        let folder = tempfile::tempdir().unwrap();
        let id = Stamp::of(&fs::metadata(folder.path()).unwrap()).id;
        let mut watcher = FolderWatcher::new().unwrap();
        assert!(!watcher.wake_on_change());
        watcher.watch([(folder.path().to_owned(), id)].into()).unwrap();
        assert!(!watcher.wake_on_change(), "a file may have come before the watch");
        watcher.reset();
        let (path, (report, woken)) = (folder.path().join("1.json"), mpsc::channel());
        // It parks before it looks, so that it ends only if it is unparked, however early the event.
        thread::spawn(move || {
            assert!(watcher.wake_on_change());
            fs::write(path, "{}\n").unwrap();
            thread::park();
            while !watcher.has_changed() {
                thread::park();
            }
            report.send(()).unwrap();
        });
        woken.recv_timeout(Duration::from_secs(30)).expect("the event unparks the thread");
    }
}
