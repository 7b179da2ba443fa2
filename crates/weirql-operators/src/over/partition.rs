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
    /// The rows, after `skipped` that have been dropped.
    entries: SmallVec<[Entry; 3]>,
    skipped: u32,
    /// How many of the first rows are in order. The rest have come since.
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

impl Task {
    /// A task that computes nothing.
    pub(super) fn finalizing(finalized: usize, dropped: usize) -> Self {
        Self { visible: 0..0, targets: 0..0, finalized, dropped, next: None }
    }

    /// Counts the rows anew, after the first `dropped` have gone.
    pub(super) fn skip(&mut self, dropped: usize) {
        self.visible = self.visible.start.saturating_sub(dropped)..self.visible.end - dropped;
        self.targets = self.targets.start - dropped..self.targets.end - dropped;
        self.finalized -= dropped;
        if self.dropped != usize::MAX {
            self.dropped -= dropped;
        }
    }
}

/// The first time whose frame, of this `range`, does not have a row with this `value`.
pub(super) fn expiry_time(value: i64, range: i64) -> i64 {
    value.saturating_add(range).saturating_add(1)
}

/// Compares the rows of a store.
#[derive(Clone, Copy)]
pub(super) struct Comparator<'a>(pub(super) &'a Order, pub(super) &'a RowStore);

impl Default for Partition {
    fn default() -> Self {
        Self {
            entries: SmallVec::new(),
            skipped: 0,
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
    #[inline]
    pub(super) fn rows(&self) -> &[Entry] {
        &self.entries[self.skipped as usize..]
    }

    #[inline]
    pub(super) fn push(&mut self, row: Entry) {
        self.entries.push(row);
    }

    /// Whether it has no state.
    pub(super) fn is_empty(&self) -> bool {
        self.rows().is_empty() && self.prefix_state == ABSENT
    }

    pub(super) fn is_changed(&self) -> bool {
        self.changed_from != UNCHANGED
    }

    pub(super) fn mark_changed_from(&mut self, from: usize) {
        self.changed_from = self.changed_from.min(from as u32);
    }

    /// The number of sorted rows before this one.
    #[inline(always)]
    pub(super) fn position(&self, row: Entry, Comparator(order, store): Comparator<'_>) -> usize {
        let is_before = |other: &Entry| order.compare(store, *other, row).is_lt();
        match &self.rows()[..self.sorted as usize] {
            all if all.last().is_none_or(is_before) => all.len(),
            all => all.partition_point(is_before),
        }
    }

    /// The position at which the first of the rows that are not yet in order belongs.
    #[inline(always)]
    fn first_insertion(
        &self,
        comparator @ Comparator(order, store): Comparator<'_>,
    ) -> Option<usize> {
        let new = self.rows()[self.sorted as usize..].iter().copied();
        Some(self.position(new.min_by(|a, b| order.compare(store, *a, *b))?, comparator))
    }

    /// The first position that will have another row once they are all in order.
    pub(super) fn first_change(&self, comparator: Comparator<'_>) -> Option<usize> {
        let changed = self.is_changed().then_some(self.changed_from as usize);
        changed.into_iter().chain(self.first_insertion(comparator)).min()
    }

    /// Takes out the rows that `is_retracted`, and adds their ids to `gone`.
    pub(super) fn remove_retracted(
        &mut self,
        is_retracted: impl Fn(u32) -> bool,
        gone: &mut Vec<u32>,
    ) {
        let (rows, sorted) = (&mut self.entries[self.skipped as usize..], self.sorted as usize);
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
        self.entries.truncate(self.skipped as usize + kept);
    }

    /// Puts the rows in order.
    #[inline(always)]
    pub(super) fn sort(&mut self, comparator @ Comparator(order, store): Comparator<'_>) {
        let Some(from) = self.first_insertion(comparator) else { return };
        self.mark_changed_from(from);
        let rows = &mut self.entries[self.skipped as usize..];
        if rows.len() - from > 1 {
            rows[from..].sort_by(|a, b| order.compare(store, *a, *b));
        }
        self.sorted = rows.len() as u32;
    }

    /// Drops the first rows once a task is done.
    #[inline(always)]
    pub(super) fn finish(&mut self, task: &Task, dropped: usize) {
        let kept = self.rows().len() - dropped;
        self.skipped += dropped as u32;
        // Moving the rest waits until it costs little for each row that has been dropped.
        if dropped > 0 && 8 * self.skipped as usize >= kept {
            self.entries.copy_within(std::mem::take(&mut self.skipped) as usize.., 0);
            self.entries.truncate(kept);
            if self.entries.spilled() && 4 * kept <= self.entries.capacity() {
                self.entries.shrink_to_fit();
            }
        }
        (self.sorted, self.finalized) = (kept as u32, (task.finalized - dropped) as u32);
        self.changed_from = UNCHANGED;
    }

    /// The first of the sorted rows that ties with this one, which may be past the end.
    #[inline(always)]
    fn first_peer(&self, Comparator(order, store): Comparator<'_>, row: usize) -> usize {
        let rows = self.rows();
        match rows.get(row.wrapping_sub(1)..=row) {
            Some([previous, own]) if order.are_peers(store, *previous, *own) => {
                rows[..row].partition_point(|it| order.compare_keys(store, *it, *own).is_lt())
            }
            _ => row,
        }
    }

    /// The first of the sorted rows within an `extent` of a row with this position and value.
    #[inline(always)]
    fn first_within(&self, extent: &Extent, row: usize, value: i64) -> usize {
        let by_range =
            |range| self.rows().partition_point(|it| it.value < value.saturating_sub(range));
        let by_range = extent.range.filter(|range| *range > 0).map_or(row, by_range);
        by_range.min(row.saturating_sub(extent.rows))
    }

    /// The first row that a task reads, if its first target is `row`.
    #[inline(always)]
    pub(super) fn first_visible(
        &self,
        comparator: Comparator<'_>,
        before: &Extent,
        row: usize,
    ) -> usize {
        if before.is_unbounded {
            return 0;
        }
        self.first_peer(comparator, self.first_within(before, row, self.rows()[row].value))
    }

    /// The first row that the results from `row` on depend on, besides through a prefix state.
    pub(super) fn first_needed(
        &self,
        comparator: Comparator<'_>,
        before: &Extent,
        row: usize,
    ) -> usize {
        let first = self.first_within(before, row, self.rows()[row].value);
        if before.has_peers { self.first_peer(comparator, first) } else { first }
    }

    /// The rows that are not finalized, and whose results no row after the last can change.
    pub(super) fn complete_rows(&self, comparator: Comparator<'_>, after: &Extent) -> Range<usize> {
        let (rows, first) = (self.rows(), self.finalized as usize);
        let Some(last) = rows.last() else { return 0..0 };
        let mut end = rows.len().saturating_sub(after.rows);
        if after.has_peers {
            end = end.min(self.first_peer(comparator, rows.len() - 1));
        }
        if let Some(ahead @ 1..) = after.range {
            end = end.min(rows.partition_point(|it| it.value.saturating_add(ahead) < last.value));
        }
        first..end.max(first)
    }

    /// Plans the work on the sorted rows, where those up to `progress` are final. If it `retracts`,
    /// the targets are all rows whose results may have changed, and otherwise the newly finalized
    /// rows.
    #[inline(always)]
    pub(super) fn task(
        &self,
        comparator: Comparator<'_>,
        [before, after]: &[Extent; 2],
        progress: Watermark,
        retracts: bool,
    ) -> Task {
        let (rows, already_final) = (self.rows(), self.finalized as usize);
        let (length, value) = (rows.len(), |row: usize| rows[row].value);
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
                let first = self.first_within(after, from - 1, value(from - 1));
                self.first_peer(comparator, first).max(already_final)..length
            }
            from => from.saturating_sub(after.rows).max(already_final)..length,
        };
        let visible_end = if retracts { length } else { known };
        let visible = match targets.start {
            start if before.is_unbounded || !targets.is_empty() => {
                self.first_visible(comparator, before, start)..visible_end
            }
            start => start..start,
        };
        let first_open = (finalized < length).then(|| value(finalized));
        // When every row is final, the time at which the last has left the last frame.
        let expiry = before.range.filter(|_| first_open.is_none() && before.rows == 0);
        let expiry = rows.last().zip(expiry).map(|(last, range)| expiry_time(last.value, range));
        // A task that finalizes nothing drops all rows or none, since it may run only because the
        // partition has been loaded.
        let dropped = match progress {
            Watermark::End => length,
            _ if expiry.is_some_and(|time| progress.has_reached(time)) => length,
            Watermark::At(time) if finalized > already_final => {
                let earliest = first_open.map_or(time, |open| open.min(time));
                self.first_peer(comparator, self.first_within(before, finalized, earliest))
            }
            _ => 0,
        };
        let next = match first_open {
            Some(open) => finalized
                .checked_add(after.rows)
                .filter(|last| *last < length)
                .map(|last| value(last).max(open.saturating_add(ahead))),
            None => expiry.filter(|_| dropped < length),
        };
        Task { visible, targets, finalized, dropped, next }
    }
}
