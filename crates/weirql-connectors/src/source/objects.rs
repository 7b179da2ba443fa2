//! Finding, listing and opening a source's files where they are objects in a bucket.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weirql_formats::read::{Content, Format, ObjectInfo, Objects, OpenFile};
use weirql_types::{Error, Result};

use super::ledger::Job;
use super::listing::{self, Stamp, open_error};
use super::location::{self, Files};

/// A listing takes a request for this many objects.
const PAGE: usize = 1000;

/// Each request is billed, so a source makes no more than one per second to look for new objects.
const PAUSE_MICROS_PER_PAGE: u64 = 1_000_000;

/// A source that has been quiet waits for this part of that time, up to a limit.
const QUIET_SHARE: u64 = 10;
const MAX_QUIET_PAUSE_MICROS: u64 = 10_000_000;

/// How many objects are on their way before their turn, since a small one is mostly waiting time.
const AHEAD: usize = 8;

/// What `path` points at. A stream may watch a prefix under which there is nothing yet.
pub(super) fn locate(objects: &dyn Objects, path: &str, is_table: bool) -> Result<Files> {
    let fail = |cause| open_error(Path::new(path), cause);
    let object = if path.ends_with('/') { Ok(None) } else { objects.find(Path::new(path)) };
    let (one, root) = (Files::One(path.into()), Path::new(path.trim_end_matches('/')));
    let object = match object {
        Ok(Some(object)) if object.len > 0 => return Ok(one),
        // Only a listing tells why access is refused, and some keys may list and not look.
        Err(cause) if cause.kind() != ErrorKind::PermissionDenied => return Err(fail(cause)),
        object => object,
    };
    if let Some(wildcard) = path.find(location::WILDCARDS) {
        let (root, rest) = path.split_at(path[..wildcard].rfind('/').unwrap_or(0));
        let steps = location::glob_steps(path, Path::new(rest.trim_start_matches('/')).iter())?;
        objects.has_any(Path::new(root)).map_err(fail)?;
        return Ok(Files::Under { root: root.into(), steps });
    }
    let under = Files::Under { root: root.into(), steps: Vec::new() };
    if objects.has_any(root).map_err(fail)? || path.ends_with('/') && !is_table {
        return Ok(under);
    }
    match object.map_err(fail)? {
        Some(_) if Format::of_path(root).is_some() => Ok(one),
        // Some stores show an empty folder as an empty object.
        Some(_) => Ok(under),
        None if !is_table && Format::of_path(root).is_none() => Ok(under),
        None => Err(Error::query(format!("there is no object at or under {path}"))
            .with_help("check the bucket, and the spelling and case of the key")),
    }
}

/// The objects of a source, and the least time until the next listing.
pub(super) fn list(objects: &dyn Objects, files: &Files) -> Result<(Vec<(PathBuf, Stamp)>, u64)> {
    let (found, pages) = match files {
        Files::One(path) => {
            (Vec::from_iter(objects.find(path).map_err(|cause| open_error(path, cause))?), 1)
        }
        Files::Under { root, steps } => {
            let start = steps.first().map_or("", |step| step.fixed_start());
            let mut all = objects.list_all(root, start).map_err(|cause| open_error(root, cause))?;
            let pages = all.len().div_ceil(PAGE).max(1);
            // The markers that stand for folders cannot be told from other empty objects.
            all.retain(|object| {
                let below = object.path.strip_prefix(root);
                object.len > 0 && below.is_ok_and(|below| listing::leads_to(steps, below, true))
            });
            (all, pages)
        }
    };
    let stamped = found.into_iter().map(|object| (object.path.clone(), Stamp::of_object(&object)));
    Ok((stamped.collect(), pages as u64 * PAUSE_MICROS_PER_PAGE))
}

/// The least time between the listings of a source that has had nothing new for `quiet_micros`.
pub(super) fn quiet_pause(quiet_micros: u64) -> u64 {
    (quiet_micros / QUIET_SHARE).min(MAX_QUIET_PAUSE_MICROS)
}

/// Opens the objects of one reading.
pub(super) struct Opener {
    objects: Arc<dyn Objects>,
    ahead: HashMap<(PathBuf, u64), Arc<dyn Content>>,
}

impl Opener {
    pub(super) fn new(objects: Arc<dyn Objects>) -> Self {
        Self { objects, ahead: HashMap::new() }
    }

    /// Starts to fetch the first few of the objects that will be opened, and drops any others.
    pub(super) fn expect<'a>(&mut self, jobs: impl Iterator<Item = &'a Job>) {
        let mut before = std::mem::take(&mut self.ahead);
        for object in jobs.take(AHEAD).map(|job| job.stamp.object(&job.path)) {
            let key = (object.path.clone(), object.version);
            let content = before.remove(&key).or_else(|| self.objects.content(&object).ok());
            self.ahead.extend(content.inspect(|it| it.prefetch()).map(|it| (key, it)));
        }
    }

    /// Opens the object that was listed with `stamp`, or what has replaced it, unless it is gone.
    pub(super) fn open(&mut self, path: &Path, stamp: Stamp) -> Result<Option<(OpenFile, Stamp)>> {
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
        let name = listing::display_name(&object.path, Path::new("")).into();
        Ok((OpenFile { name, file, len: object.len }, Stamp::of_object(object)))
    }
}
