//! Listing and opening a source's files where they are objects in a bucket.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weirql_formats::read::{Content, ObjectInfo, Objects, OpenFile};
use weirql_types::Result;

use super::location::{self, Files, open_error};
use super::{FolderFilter, ListingHints, Stamp, spark_log};
use crate::store::SPARK_LOG;

/// A listing takes a request for this many objects.
const PAGE: usize = 1000;

/// Each request is billed, so a source makes no more than one per second to look for new objects.
const PAUSE_MICROS_PER_PAGE: u64 = 1_000_000;

/// A source that has been quiet waits for this part of that time, up to a limit.
const QUIET_SHARE: u64 = 10;
const MAX_QUIET_PAUSE_MICROS: u64 = 10_000_000;

/// How many objects are prefetched, since a small one is mostly waiting time.
const AHEAD: usize = 8;

/// The objects of a source, less those that `filter` prunes.
pub(crate) fn list(
    objects: &dyn Objects,
    files: &Files,
    filter: Option<&FolderFilter>,
) -> Result<(Vec<(PathBuf, Stamp)>, ListingHints)> {
    let mut hints = ListingHints::default();
    let (found, pages) = match files {
        Files::One(path) => {
            (Vec::from_iter(objects.find(path).map_err(|cause| open_error(path, cause))?), 1)
        }
        Files::Under { root, steps } => {
            let start = steps.first().map_or("", |step| step.fixed_start());
            let listed = match filter.filter(|_| start.is_empty()) {
                Some(filter) => filter.list(objects, root).map(|found| {
                    hints.has_pruned = found.has_pruned;
                    (found.requests, found.objects)
                }),
                None => objects.list_all(root, start).map(|all| (pages_for(all.len()), all)),
            };
            let (mut pages, mut all) = listed.map_err(|cause| open_error(root, cause))?;
            // A glob may leave the log of Spark's output out, and one partition has it further up.
            let narrowed = (!SPARK_LOG.starts_with(start)).then_some(root.as_path());
            for sink in narrowed.into_iter().chain(spark_log::above_partitions(root)) {
                let log = sink.join(SPARK_LOG);
                all.extend(objects.list_if_allowed(&log).map_err(|cause| open_error(&log, cause))?);
                pages += 1;
            }
            let is_log = |object: &ObjectInfo| {
                object.len > 0 && object.path.parent().is_some_and(|it| it.ends_with(SPARK_LOG))
            };
            let mut logs: HashMap<_, HashMap<_, _>> = HashMap::new();
            for object in all.extract_if(.., |object| is_log(object)) {
                let sink = object.path.ancestors().nth(2).unwrap_or(root).to_owned();
                logs.entry(sink).or_default().insert(object.path.clone(), object);
            }
            for (sink, log) in logs {
                let open = |path: &Path| {
                    pages += 1;
                    let file =
                        objects.content(&log[path]).map_err(|cause| open_error(path, cause))?;
                    Ok(OpenFile { name: "".into(), file, len: log[path].len }.reader(0))
                };
                let committed = spark_log::committed(log.keys().cloned(), open)?;
                all.retain(|ObjectInfo { path, .. }| {
                    !path.starts_with(&sink)
                        || path.file_name().is_some_and(|it| committed.contains(it))
                });
            }
            // The markers that stand for folders cannot be told from other empty objects.
            all.retain(|object| {
                let below = object.path.strip_prefix(root);
                object.len > 0 && below.is_ok_and(|below| location::leads_to(steps, below, true))
            });
            (all, pages)
        }
    };
    let stamped = found.into_iter().map(|object| (object.path.clone(), Stamp::of_object(&object)));
    hints.pause_micros = Some(pages as u64 * PAUSE_MICROS_PER_PAGE);
    Ok((stamped.collect(), hints))
}

/// The requests that it takes to list this many entries.
pub(super) fn pages_for(entries: usize) -> usize {
    entries.div_ceil(PAGE).max(1)
}

/// The least time between the listings of a source that has had nothing new for `quiet_micros`.
pub(crate) fn quiet_pause(quiet_micros: u64) -> u64 {
    (quiet_micros / QUIET_SHARE).min(MAX_QUIET_PAUSE_MICROS)
}

/// Opens the objects of one reader.
pub(crate) struct Opener {
    objects: Arc<dyn Objects>,
    ahead: HashMap<(PathBuf, u64), Arc<dyn Content>>,
}

impl Opener {
    pub(crate) fn new(objects: Arc<dyn Objects>) -> Self {
        Self { objects, ahead: HashMap::new() }
    }

    /// Starts to fetch the first few of the objects that will be opened, and drops any others.
    pub(crate) fn expect<'a>(&mut self, next: impl Iterator<Item = (&'a Path, Stamp)>) {
        let mut before = std::mem::take(&mut self.ahead);
        for object in next.take(AHEAD).map(|(path, stamp)| stamp.object(path)) {
            let key = (object.path.clone(), object.version);
            let content = before.remove(&key).or_else(|| self.objects.content(&object).ok());
            self.ahead.extend(content.inspect(|it| it.prefetch()).map(|it| (key, it)));
        }
    }

    /// Opens the object that was listed with `stamp`, or what has replaced it, unless it is gone.
    pub(crate) fn open(&mut self, path: &Path, stamp: Stamp) -> Result<Option<(OpenFile, Stamp)>> {
        let opened = match self.start(&stamp.object(path)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => (self.objects.find(path))
                .and_then(|now| now.map(|object| self.start(&object)).transpose()),
            opened => opened.map(Some),
        };
        opened.map_err(|cause| open_error(path, cause))
    }

    fn start(&mut self, object: &ObjectInfo) -> io::Result<(OpenFile, Stamp)> {
        let expected = self.ahead.remove(&(object.path.clone(), object.version));
        let file = expected.map_or_else(|| self.objects.content(object), Ok)?;
        file.read_some(&mut [0], 0)?;
        let name = location::display_name(&object.path, Path::new("")).into();
        Ok((OpenFile { name, file, len: object.len }, Stamp::of_object(object)))
    }
}
