//! One partition's rows, and which of them are to be computed, kept or dropped.

use std::ops::Range;

use smallvec::SmallVec;

use super::Order;
use super::functions::Extent;
use crate::Watermark;
use crate::state::{ABSENT, AT_END, Entry, RowStore};

/// In place of a position: no row has been inserted or retracted.
const UNCHANGED: u32 = u32::MAX;

pub(super) struct Partition {
    /// The rows: first `sorted` in order, and then those that have come since.
    pub(super) rows: SmallVec<[Entry; 3]>,
    pub(super) sorted: u32,
    /// How many of the first are final and emitted, and kept only for later rows to see.
    pub(super) finalized: u32,
    /// The first position at which a row has been inserted or retracted.
    changed_from: u32,
    /// The counts of dropped rows and of their peer groups, and the id of their prefix state.
    pub(super) dropped_before: (u64, u64),
    pub(super) prefix_state: u32,
    /// The time of its timer, or [`AT_END`] if it has none.
    pub(super) timer: i64,
    pub(super) is_queued: bool,
}

/// What to do with a partition's rows.
pub(super) struct Task {
    /// The rows that the functions read, and the rows whose results are to be computed.
    pub(super) visible: Range<usize>,
    pub(super) targets: Range<usize>,
    /// How many are then finalized, and how many of those are no longer needed.
    pub(super) finalized: usize,
    pub(super) dropped: usize,
    /// The time at which more rows can be finalized or dropped.
    pub(super) next: Option<i64>,
}

/// Compares the rows of a store.
#[derive(Clone, Copy)]
pub(super) struct Comparator<'a>(pub(super) &'a Order, pub(super) &'a RowStore);

impl Default for Partition {
    fn default() -> Self {
        Self {
            rows: SmallVec::new(),
            sorted: 0,
            finalized: 0,
            changed_from: UNCHANGED,
            dropped_before: (0, 0),
            prefix_state: ABSENT,
            timer: AT_END,
            is_queued: false,
        }
    }
}

impl Partition {
    /// Whether it has no state.
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.prefix_state == ABSENT
    }

    pub(super) fn is_changed(&self) -> bool {
        self.changed_from != UNCHANGED
    }

    pub(super) fn mark_changed_from(&mut self, from: usize) {
        self.changed_from = self.changed_from.min(from as u32);
    }

    /// The number of sorted rows before this one.
    #[inline]
    pub(super) fn position(&self, row: Entry, Comparator(order, store): Comparator<'_>) -> usize {
        let is_before = |other: &Entry| order.compare(store, *other, row).is_lt();
        match &self.rows[..self.sorted as usize] {
            all if all.last().is_none_or(is_before) => all.len(),
            all => all.partition_point(is_before),
        }
    }

    /// Takes out the rows that `is_retracted`, and adds their ids to `gone`.
    pub(super) fn remove_retracted(
        &mut self,
        is_retracted: impl Fn(u32) -> bool,
        gone: &mut Vec<u32>,
    ) {
        let (rows, sorted) = (self.rows.as_mut_slice(), self.sorted as usize);
        let first = sorted.min(self.changed_from as usize);
        let mut kept = first;
        for row in first..rows.len() {
            if is_retracted(rows[row].id) {
                gone.push(rows[row].id);
                self.sorted -= u32::from(row < sorted);
            } else {
                (rows[kept], kept) = (rows[row], kept + 1);
            }
        }
        self.rows.truncate(kept);
    }

    /// Puts the rows in order.
    #[inline]
    pub(super) fn sort(&mut self, comparator @ Comparator(order, store): Comparator<'_>) {
        let compare = |a: &Entry, b: &Entry| order.compare(store, *a, *b);
        let Some(first) = self.rows[self.sorted as usize..].iter().copied().min_by(compare) else {
            return;
        };
        let from = self.position(first, comparator);
        self.mark_changed_from(from);
        if self.rows.len() - from > 1 {
            self.rows[from..].sort_by(compare);
        }
        self.sorted = self.rows.len() as u32;
    }

    /// Drops the first rows once a task is done.
    #[inline]
    pub(super) fn finish(&mut self, task: &Task, dropped: usize) {
        let kept = self.rows.len() - dropped;
        if dropped > 0 {
            self.rows.copy_within(dropped.., 0);
            self.rows.truncate(kept);
            if self.rows.spilled() && 4 * kept <= self.rows.capacity() {
                self.rows.shrink_to_fit();
            }
        }
        (self.sorted, self.finalized) = (kept as u32, (task.finalized - dropped) as u32);
        self.changed_from = UNCHANGED;
    }

    /// Plans the work on the sorted rows, where those up to `progress` are final. If it `retracts`,
    /// the targets are all rows whose results may have changed, and otherwise the newly finalized
    /// rows.
    #[inline]
    pub(super) fn task(
        &self,
        Comparator(order, store): Comparator<'_>,
        [before, after]: &[Extent; 2],
        progress: Watermark,
        retracts: bool,
    ) -> Task {
        let (rows, already_final) = (self.rows.as_slice(), self.finalized as usize);
        let (length, value) = (rows.len(), |row: usize| rows[row].value);
        let first_peer = |row: usize| match rows.get(row.wrapping_sub(1)..=row) {
            Some([previous, own]) if order.are_peers(store, *previous, *own) => {
                rows[..row].partition_point(|it| order.compare_keys(store, *it, *own).is_lt())
            }
            _ => row,
        };
        // The first row within the frame extent of a row with this position and value.
        let back = |extent: &Extent, row: usize, value: i64| {
            let by_range =
                |range| rows.partition_point(|it| it.value < value.saturating_sub(range));
            let by_range = extent.range.filter(|range| *range > 0).map_or(row, by_range);
            first_peer(by_range.min(row.saturating_sub(extent.rows)))
        };
        let ahead = after.range.unwrap_or(0);
        let reached = |ahead: i64| match progress {
            Watermark::Unset => 0,
            Watermark::At(time) => {
                rows.partition_point(|it| it.value.saturating_add(ahead) <= time)
            }
            Watermark::End => length,
        };
        let known = reached(0);
        let finalized = match progress {
            Watermark::End => length,
            _ => if ahead == 0 { known } else { reached(ahead) }
                .min(known.saturating_sub(after.rows))
                .max(already_final),
        };
        let targets = match self.changed_from as usize {
            _ if !retracts => already_final..finalized,
            _ if !self.is_changed() => length..length,
            from if from == 0 || after.is_unbounded => already_final..length,
            // A retracted row was no less than the one before it.
            from if after.range.is_some() => {
                back(after, from - 1, value(from - 1)).max(already_final)..length
            }
            from => from.saturating_sub(after.rows).max(already_final)..length,
        };
        let visible_end = if retracts { length } else { known };
        let visible = match targets.start {
            _ if before.is_unbounded => 0..visible_end,
            start if !targets.is_empty() => back(before, start, value(start))..visible_end,
            start => start..start,
        };
        let first_open = (finalized < length).then(|| value(finalized));
        let dropped = match progress {
            Watermark::At(time) => {
                back(before, finalized, first_open.map_or(time, |open| open.min(time)))
            }
            Watermark::Unset => 0,
            Watermark::End => length,
        };
        let next = match (first_open, before.range) {
            (Some(open), _) => finalized
                .checked_add(after.rows)
                .filter(|last| *last < length)
                .map(|last| value(last).max(open.saturating_add(ahead))),
            (None, Some(range)) if dropped < length && before.rows == 0 => {
                Some(value(length - 1).saturating_add(range).saturating_add(1))
            }
            (None, _) => None,
        };
        Task { visible, targets, finalized, dropped, next }
    }
}
