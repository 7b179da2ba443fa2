//! Watches the resident memory of the process, for whatever no budget counts.
//!
//! It is off unless the program turns it on, since an embedding program has memory of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use weirql_types::{Error, Result};

use crate::dataflow::default_memory_limit;
use crate::memory_limit::MIN_LIMIT;

const READING_INTERVAL: Duration = Duration::from_millis(10);

/// How long spilling has to bring the process back under its ceiling.
const GRACE_PERIOD: Duration = Duration::from_millis(500);

/// Readings that are further apart say nothing of the time between them.
const MAX_GAP: Duration = Duration::from_millis(250);

/// The program's own code counts up to this. The system can drop those pages at any time.
const MAX_FILE_BYTES: u64 = 40 << 20;

static WATCH: OnceLock<Watch> = OnceLock::new();

struct Watch {
    limit: u64,
    /// Whether the user has set the limit. The default one only makes state spill.
    is_explicit: bool,
    collect: fn(bool),
    readings: Mutex<Readings>,
    /// A copy of [`Readings::excess`].
    excess: AtomicU64,
}

struct Readings {
    last: Instant,
    /// The most that the process has lately been over the limit. It halves each second.
    excess: u64,
    /// Since when every reading has been over the ceiling, which is 1.25 times the limit.
    over_since: Option<Instant>,
}

/// Makes queries keep the whole process within 1.25 times `limit`, or fail. It has no effect with a
/// limit under 128 MB, or on a system other than Linux. With no `limit`, state spills when the
/// process is over the default one, and no query fails.
///
/// `collect` makes the allocator give up the calling thread's free memory: to the system if its
/// argument is true, and otherwise to the other threads.
pub fn watch_resident_memory(limit: Option<u64>, collect: fn(bool)) {
    let (is_explicit, limit) = (limit.is_some(), limit.unwrap_or_else(default_memory_limit));
    if limit >= MIN_LIMIT {
        let readings = Mutex::new(Readings { last: Instant::now(), excess: 0, over_since: None });
        _ = WATCH.set(Watch { limit, is_explicit, collect, readings, excess: AtomicU64::new(0) });
    }
}

/// Takes a reading if one is due, after `operator` has worked on a chunk.
pub(crate) fn check(operator: &str) -> Result<()> {
    let Some(watch) = WATCH.get().filter(|_| !operator.is_empty()) else { return Ok(()) };
    let Some(bytes) = watch.read().filter(|_| watch.is_explicit) else { return Ok(()) };
    let (taken, limit) = (bytes >> 20, watch.limit >> 20);
    let message = format!(
        "the process takes {taken}MB while `{operator}` runs, and the memory limit is {limit}MB"
    );
    Err(Error::data(message).with_help(
        "raise --memory-limit, or work on smaller values, fewer columns or fewer queries at once",
    ))
}

/// Takes a reading if one is due, so that the excess decays while no query works.
pub(crate) fn refresh() {
    WATCH.get().and_then(Watch::read);
}

/// The most bytes by which the process has lately been over the limit.
pub(crate) fn excess() -> u64 {
    WATCH.get().map_or(0, |watch| watch.excess.load(Relaxed))
}

/// Whether the process is so near its ceiling that it should work on one split at a time.
pub(crate) fn is_full() -> bool {
    WATCH.get().is_some_and(|it| it.is_explicit && it.excess.load(Relaxed) > it.limit / 16)
}

/// Lets other threads use this one's free memory, before it waits for them.
pub(crate) fn share_free_memory() {
    if let Some(watch) = WATCH.get() {
        (watch.collect)(false);
    }
}

impl Watch {
    /// Takes a reading if one is due, and gives its bytes if queries may not go on.
    fn read(&self) -> Option<u64> {
        let readings = self.readings.try_lock().ok();
        let mut readings = readings.filter(|it| it.last.elapsed() >= READING_INTERVAL)?;
        let mut bytes = resident_bytes();
        if bytes > self.limit {
            (self.collect)(true);
            bytes = resident_bytes();
        }
        let fits = readings.add(bytes, self.limit, Instant::now());
        self.excess.store(readings.excess, Relaxed);
        (!fits).then_some(bytes)
    }
}

impl Readings {
    /// Adds a reading, and says whether queries may go on.
    fn add(&mut self, bytes: u64, limit: u64, now: Instant) -> bool {
        self.over_since.take_if(|_| now - self.last > MAX_GAP);
        let decayed = self.excess as f64 * 0.5_f64.powf((now - self.last).as_secs_f64());
        (self.last, self.excess) = (now, bytes.saturating_sub(limit).max(decayed as u64));
        let is_over = bytes.saturating_sub(limit) > limit / 4;
        self.over_since = self.over_since.or(Some(now)).filter(|_| is_over);
        bytes / 2 <= limit && self.over_since.is_none_or(|since| now - since < GRACE_PERIOD)
    }
}

/// It is 0 where the system does not tell.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bytes = |name: &str| {
        let kilobytes = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
        kilobytes.and_then(|text| text.trim().parse::<u64>().ok()).unwrap_or(0) << 10
    };
    bytes("RssAnon:") + bytes("RssFile:").min(MAX_FILE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_or_a_great_excess_is_an_error() {
        let start = Instant::now();
        let mut readings = Readings { last: start, excess: 0, over_since: None };
        let mut fits =
            |bytes, millis| readings.add(bytes, 1000, start + Duration::from_millis(millis));
        assert!(fits(1250, 0) && fits(1250, 5000));
        assert!(fits(1400, 5500) && fits(1400, 6200) && fits(1100, 6400));
        assert!(fits(1400, 6600) && fits(1400, 6800) && fits(1400, 7000));
        assert!(!fits(1400, 7200));
        assert!(fits(900, 7300) && !fits(2100, 7400));
        assert!(fits(900, 30_000));
        assert_eq!(readings.excess, 0);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn linux_tells_the_resident_memory() {
        assert!(resident_bytes() > 0);
    }
}
