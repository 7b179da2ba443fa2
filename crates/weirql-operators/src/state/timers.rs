//! Event-time and processing-time timers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Entry;
use crate::output_order::SORTED_ROWS;
use crate::{CHUNK_ROWS, Watermark};

/// The time of what only the end of input closes.
pub(crate) const AT_END: i64 = i64::MAX;

/// Sorting a run costs about as much as looking through it this often.
const SCANS: usize = 4;

/// Ids by the time at which they are due. A timer cannot be cancelled, so the caller checks that a
/// fired timer is not stale.
///
/// Timers are kept in runs, as they were set. Most runs fall due as a whole, and only one that the
/// watermark keeps cutting is sorted.
#[derive(Default)]
pub(crate) struct Timers {
    /// The run that takes new timers.
    open: Run,
    /// The others, by their earliest time and their number.
    closed: BTreeMap<(i64, u64), Run>,
    runs: u64,
    closed_bytes: usize,
}

struct Run {
    timers: Vec<Entry>,
    earliest: i64,
    latest: i64,
    /// How often some of the timers have been taken. Past [`SCANS`], they are in order, with the
    /// earliest last.
    cuts: usize,
}

impl Default for Run {
    fn default() -> Self {
        Self { timers: Vec::new(), earliest: i64::MAX, latest: i64::MIN, cuts: 0 }
    }
}

impl Timers {
    #[inline]
    pub(crate) fn set(&mut self, due: i64, id: u32) {
        let Run { timers, earliest, latest, .. } = &mut self.open;
        (*earliest, *latest) = (due.min(*earliest), due.max(*latest));
        timers.push(Entry { value: due, id });
        if timers.len() == CHUNK_ROWS {
            self.close_run();
            self.open.timers.reserve_exact(CHUNK_ROWS);
        }
    }

    /// Takes about a chunk of the timers that are due by `progress`, and none only if none is due.
    /// A few come in order of time, and many in no order.
    pub(crate) fn take_due(&mut self, progress: Watermark) -> Vec<Entry> {
        if !self.open.timers.is_empty() && progress.has_reached(self.open.earliest) {
            self.close_run();
        }
        let mut due = Vec::new();
        while due.len() < CHUNK_ROWS / 2
            && let Some(first) = self.closed.first_entry()
            && progress.has_reached(first.get().earliest)
        {
            let ((_, number), mut run) = first.remove_entry();
            self.closed_bytes -= run.bytes();
            run.move_due(progress, &mut due);
            if !run.timers.is_empty() {
                self.insert(number, run);
            }
        }
        if due.len() <= SORTED_ROWS {
            due.sort_by_key(|timer| timer.value);
        }
        due
    }

    /// The earliest time that is due before the end of input.
    pub(crate) fn next(&self) -> Option<i64> {
        let closed = self.closed.keys().next().map_or(AT_END, |(earliest, _)| *earliest);
        Some(closed.min(self.open.earliest)).filter(|due| *due != AT_END)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.closed_bytes + self.open.bytes()
    }

    fn close_run(&mut self) {
        self.runs += 1;
        let run = std::mem::take(&mut self.open);
        self.insert(self.runs, run);
    }

    fn insert(&mut self, number: u64, run: Run) {
        self.closed_bytes += run.bytes();
        self.closed.insert((run.earliest, number), run);
    }
}

impl Run {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.timers.capacity() * size_of::<Entry>()
    }

    fn move_due(&mut self, progress: Watermark, due: &mut Vec<Entry>) {
        if self.cuts <= SCANS && progress.has_reached(self.latest) {
            return due.append(&mut self.timers);
        }
        if self.cuts == SCANS {
            self.timers.sort_unstable_by_key(|timer| Reverse(*timer));
        }
        self.cuts += 1;
        let is_waiting = |timer: &Entry| !progress.has_reached(timer.value);
        if self.cuts > SCANS {
            due.extend(self.timers.drain(self.timers.partition_point(is_waiting)..).rev());
            self.earliest = self.timers.last().map_or(AT_END, |timer| timer.value);
        } else {
            // Each timer is written to both lists and kept in one, which needs no branch.
            let (mut waiting, mut taken) = (0, due.len());
            due.extend_from_slice(&self.timers);
            for at in 0..self.timers.len() {
                let timer = self.timers[at];
                (self.timers[waiting], due[taken]) = (timer, timer);
                waiting += usize::from(is_waiting(&timer));
                taken += usize::from(!is_waiting(&timer));
            }
            due.truncate(taken);
            self.timers.truncate(waiting);
            self.earliest = self.timers.iter().map(|timer| timer.value).min().unwrap_or(AT_END);
        }
        if 4 * self.timers.len() < self.timers.capacity() {
            self.timers.shrink_to_fit();
        }
    }
}
