//! Reminders of what the watermark or the clock is to close.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Watermark;

/// The time of what only the end of input closes.
pub(crate) const AT_END: i64 = i64::MAX;

/// Ids by the time at which they are due. A reminder cannot be cancelled, so whoever takes one
/// checks that it still holds.
#[derive(Default)]
pub(crate) struct Timers(BinaryHeap<Reverse<(i64, u32)>>);

impl Timers {
    pub(crate) fn set(&mut self, due: i64, id: u32) {
        self.0.push(Reverse((due, id)));
    }

    /// Takes the earliest that is due by `progress`.
    pub(crate) fn pop(&mut self, progress: Watermark) -> Option<(i64, u32)> {
        self.0.peek().filter(|Reverse((due, _))| progress.has_reached(*due))?;
        self.0.pop().map(|Reverse(timer)| timer)
    }

    pub(crate) fn next(&self) -> Option<i64> {
        self.0.peek().map(|Reverse((due, _))| *due).filter(|due| *due != AT_END)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<(i64, u32)>()
    }
}
