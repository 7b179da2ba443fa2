//! One partition's rows, and which of them are to be computed, kept or dropped.

use std::ops::Range;

use super::functions::Reach;
use super::order::Place;
use crate::Watermark;
use crate::keys::ABSENT;

/// What is known of a row that is kept.
#[derive(Clone)]
pub(super) struct Slot {
    pub(super) place: Place,
    /// The value that it is ordered by first.
    pub(super) value: i64,
    /// The id of the results with which the output has it, or [`ABSENT`].
    pub(super) results: u32,
    pub(super) is_retracted: bool,
}

pub(super) struct Partition {
    /// The rows: first `sorted` in order, and then those that have come since.
    pub(super) rows: Vec<u32>,
    pub(super) sorted: usize,
    /// How many of the first are final and given, and kept only for later rows to see.
    pub(super) settled: usize,
    /// The first at which a row has come or gone.
    pub(super) changed_from: Option<usize>,
    /// The rows that it has dropped, their groups of peers, and the id of their running state.
    pub(super) earlier: (u64, u64),
    pub(super) seed: u32,
    pub(super) reminder: Option<i64>,
    pub(super) is_queued: bool,
}

/// What to do with a partition's rows.
pub(super) struct Task {
    /// Those that the functions have to see, and those whose results are wanted.
    pub(super) seen: Range<usize>,
    pub(super) wanted: Range<usize>,
    /// How many are then settled, and how many of those are no longer needed.
    pub(super) settled: usize,
    pub(super) dropped: usize,
    /// When more will be.
    pub(super) next: Option<i64>,
}

impl Default for Partition {
    fn default() -> Self {
        let (rows, sorted, settled, changed_from, earlier, reminder, is_queued) =
            Default::default();
        Self { rows, sorted, settled, changed_from, earlier, seed: ABSENT, reminder, is_queued }
    }
}

impl Partition {
    pub(super) fn note_change(&mut self, from: usize) {
        self.changed_from = Some(self.changed_from.map_or(from, |known| known.min(from)));
    }

    /// The number of sorted rows before this place.
    pub(super) fn position(&self, place: &Place, slots: &[Slot]) -> usize {
        self.rows[..self.sorted].partition_point(|id| slots[*id as usize].place < *place)
    }

    /// Puts the rows in order, and gives those that were taken back.
    pub(super) fn sort(&mut self, slots: &[Slot]) -> Vec<u32> {
        let place = |id: &u32| &slots[*id as usize].place;
        if let Some(first) = self.rows[self.sorted..].iter().map(place).min() {
            self.note_change(self.position(first, slots));
        }
        let Some(from) = self.changed_from else { return Vec::new() };
        let gone = self.rows.extract_if(from.., |id| slots[*id as usize].is_retracted).collect();
        self.rows[from..].sort_by(|a, b| place(a).cmp(place(b)));
        self.sorted = self.rows.len();
        gone
    }

    /// What to do with the sorted rows, where those up to `progress` are final. If it `retracts`,
    /// the results of all that may have changed are wanted, and otherwise of those that settle.
    pub(super) fn task(
        &self,
        slots: &[Slot],
        [before, after]: [Reach; 2],
        progress: Watermark,
        retracts: bool,
    ) -> Task {
        let (length, slot) = (self.rows.len(), |row: usize| &slots[self.rows[row] as usize]);
        let count = |test: &dyn Fn(&Slot) -> bool| {
            self.rows.partition_point(|id| test(&slots[*id as usize]))
        };
        let first_peer = |row: usize| match row < length {
            true => count(&|other| other.place.shared() < slot(row).place.shared()),
            false => row,
        };
        // The first row that is within reach of a row with this place and value.
        let back = |reach: Reach, row: usize, value: i64| {
            let by_range = |range| count(&|other| other.value < value.saturating_sub(range));
            let by_range = reach.range.filter(|range| *range > 0).map_or(row, by_range);
            first_peer(by_range.min(row.saturating_sub(reach.rows)))
        };
        let ahead = after.range.unwrap_or(0);
        let known = count(&|row| progress.has_reached(row.value));
        let settled = match progress {
            Watermark::End => length,
            _ => count(&|row| progress.has_reached(row.value.saturating_add(ahead)))
                .min(known.saturating_sub(after.rows))
                .max(self.settled),
        };
        let wanted = match self.changed_from {
            _ if !retracts => self.settled..settled,
            None => length..length,
            Some(from) if from == 0 || after.is_all => self.settled..length,
            // A row that has gone was no less than the one before it.
            Some(from) if after.range.is_some() => {
                back(after, from - 1, slot(from - 1).value).max(self.settled)..length
            }
            Some(from) => from.saturating_sub(after.rows).max(self.settled)..length,
        };
        let first_seen = match wanted.start {
            _ if before.is_all => 0,
            start if start < length => back(before, start, slot(start).value),
            _ => length,
        };
        let first_open = (settled < length).then(|| slot(settled).value);
        let dropped = match progress {
            Watermark::At(time) => {
                back(before, settled, first_open.map_or(time, |open| open.min(time)))
            }
            Watermark::Unset => 0,
            Watermark::End => length,
        };
        let next = match (first_open, before.range) {
            (Some(open), _) => settled
                .checked_add(after.rows)
                .filter(|last| *last < length)
                .map(|last| slot(last).value.max(open.saturating_add(ahead))),
            (None, Some(range)) if dropped < length && before.rows == 0 => {
                Some(slot(length - 1).value.saturating_add(range).saturating_add(1))
            }
            (None, _) => None,
        };
        let seen = first_seen..if retracts { length } else { known.max(first_seen) };
        Task { seen, wanted, settled, dropped, next }
    }
}
