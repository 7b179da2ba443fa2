//! Rows, time and state per node of the plan, for `EXPLAIN ANALYZE`.
//!
//! They are always on: a reading of the clock per some thousand rows costs nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use weirql_operators::StateMetrics;

/// The most characters of a title in an error message.
const MAX_TITLE_CHARS: usize = 100;

/// One meter per node, parents before their inputs.
#[derive(Default)]
pub struct Meters(pub(super) Vec<Arc<Meter>>);

#[derive(Default)]
pub(super) struct Meter {
    /// The node's line in `EXPLAIN`, shortened for error messages. It is empty for a step that is
    /// no node of the plan.
    pub(super) title: Arc<str>,
    rows: AtomicU64,
    nanos: AtomicU64,
    peak_state_rows: AtomicU64,
    peak_state_bytes: AtomicU64,
}

impl Meter {
    pub(super) fn new(mut title: String) -> Self {
        if let Some((end, _)) = title.char_indices().nth(MAX_TITLE_CHARS) {
            title.replace_range(end.., "...");
        }
        Self { title: title.into(), ..Self::default() }
    }

    /// Counts rows that the node emitted.
    pub(super) fn count(&self, rows: usize) {
        self.rows.fetch_add(rows as u64, Relaxed);
    }

    pub(super) fn add_time(&self, time: Duration) {
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(super) fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        self.timed_except(|_| work())
    }

    /// Times `work`, less the time that it hands on to other nodes.
    pub(super) fn timed_except<T>(&self, work: impl FnOnce(&mut DownstreamTime) -> T) -> T {
        let (started, mut downstream) = (Instant::now(), DownstreamTime(Duration::ZERO));
        let result = work(&mut downstream);
        self.add_time(started.elapsed().saturating_sub(downstream.0));
        result
    }

    pub(super) fn note_state(&self, state: StateMetrics) {
        self.peak_state_rows.fetch_max(state.rows, Relaxed);
        self.peak_state_bytes.fetch_max(state.bytes, Relaxed);
    }
}

impl Meter {
    /// The rows and time since the last call, and the peaks, for [`Self::add`] in another process.
    pub(super) fn take(&self) -> [u64; 4] {
        let peaks = [&self.peak_state_rows, &self.peak_state_bytes].map(|peak| peak.load(Relaxed));
        [self.rows.swap(0, Relaxed), self.nanos.swap(0, Relaxed), peaks[0], peaks[1]]
    }

    pub(super) fn add(&self, [rows, nanos, peak_rows, bytes]: [u64; 4]) {
        self.count(rows as usize);
        self.add_time(Duration::from_nanos(nanos));
        self.note_state(StateMetrics { rows: peak_rows, bytes, ..StateMetrics::default() });
    }
}

/// Time that a node spent waiting for those after it.
pub(super) struct DownstreamTime(Duration);

impl DownstreamTime {
    pub(super) fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.0 += started.elapsed();
        result
    }
}

impl Meters {
    /// For each node, its rows, time and peak state as text.
    pub fn lines(&self) -> Vec<String> {
        let line = |meter: &Arc<Meter>| {
            let (rows, millis) = (meter.rows.load(Relaxed), meter.nanos.load(Relaxed) as f64 / 1e6);
            let peak =
                match (meter.peak_state_rows.load(Relaxed), meter.peak_state_bytes.load(Relaxed)) {
                    (0, _) => String::new(),
                    (rows, bytes) => {
                        format!(", peak state: {rows} rows in {} KiB", bytes.div_ceil(1024))
                    }
                };
            format!("rows: {rows}, time: {millis:.1} ms{peak}")
        };
        self.0.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Meter;

    #[test]
    fn a_long_title_is_shortened() {
        assert_eq!(*Meter::new("é".repeat(100)).title, "é".repeat(100));
        assert_eq!(*Meter::new("é".repeat(101)).title, "é".repeat(100) + "...");
    }
}
