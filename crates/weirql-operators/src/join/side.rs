//! One input of a join of two streams.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use weirql_types::Result;

use super::pairs::has_values;
use crate::changes::in_chunks;
use crate::lateness::times_of;
use crate::state::{ABSENT, AT_END, InputBuffer, SegmentedVec, SortedRows, Timers};
use crate::{Changes, Layout};

/// A column of times, or of windows that count as their end, plus some microseconds.
pub type TimeBound = (usize, i64);

/// What a join does with the rows of one input.
#[derive(Clone, Debug)]
pub struct Side {
    /// Its columns.
    pub layout: Layout,
    /// A column that is true for the rows that meet the conditions on this input alone.
    pub eligible: Option<usize>,
    /// The column of times that the other side's `from` and `to` are about.
    pub time: Option<usize>,
    /// A partner's time is at least each of these.
    pub from: Vec<TimeBound>,
    /// And at most each of these.
    pub to: Vec<TimeBound>,
    /// A row is evicted when the watermark reaches one of these.
    pub expiry: Vec<TimeBound>,
    /// Whether a row that has no partner is emitted by itself, as in an outer or anti join.
    pub emits_unmatched: bool,
    /// Whether a row that has one is emitted by itself, as in a semi join.
    pub emits_matched: bool,
}

/// The metadata of a buffered row.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    /// Its key's id, or [`ABSENT`] once it is removed.
    pub(super) key: u32,
    /// The number of rows that it has matched so far.
    pub(super) matches: u32,
    pub(super) time: i64,
    pub(super) expiry: i64,
}

pub(super) struct SideState {
    pub(super) buffer: InputBuffer,
    pub(super) slots: SegmentedVec<Slot>,
    pub(super) timers: Timers,
}

/// A chunk of input, with each row's time, range of matching times, and expiry.
pub(super) struct PreparedInput {
    pub(super) input: Changes,
    /// Per row, whether it meets every requirement for a match, apart from having a key.
    pub(super) is_eligible: Vec<bool>,
    pub(super) times: Vec<i64>,
    pub(super) from: Vec<i64>,
    pub(super) to: Vec<i64>,
    pub(super) expiry: Vec<i64>,
}

impl SideState {
    pub(super) fn new(side: &Side) -> Self {
        Self {
            buffer: InputBuffer::new(&side.layout, &[]),
            slots: SegmentedVec::default(),
            timers: Timers::default(),
        }
    }

    pub(super) fn live(&self) -> impl Iterator<Item = (u32, &Slot)> {
        (0..).zip(self.slots.iter()).filter(|(_, slot)| slot.key != ABSENT)
    }

    /// Passes these rows to `to` in their saved form, a chunk at a time.
    pub(super) fn save(
        &self,
        ids: impl Iterator<Item = u32>,
        to: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<()> {
        let store = &self.buffer.store;
        let bytes = |ids: &[u32]| store.gathered_bytes(ids.iter().copied());
        in_chunks(ids, bytes, |ids| {
            let matches = ids.iter().map(|id| self.slots[*id].matches);
            let mut columns = store.gather(ids)?;
            columns.push(Arc::new(UInt32Array::from_iter_values(matches)));
            to(Changes::from_columns(columns, ids.len())?)
        })
    }

    /// The earliest expiry of one key's `rows`.
    pub(super) fn next_expiry(&self, side: &Side, rows: &SortedRows) -> i64 {
        // If so, the rows expire in the order that they are in.
        let is_by_time = side.expiry.iter().all(|(column, _)| Some(*column) == side.time);
        let mut earliest = AT_END;
        rows.visit(
            |_| false,
            |row| {
                earliest = earliest.min(self.slots[row.id].expiry);
                !is_by_time
            },
        );
        earliest
    }

    pub(super) fn bytes(&self) -> usize {
        let index = self.buffer.store.len() * SortedRows::ROW_BYTES;
        self.buffer.bytes() + self.slots.bytes() + index + self.timers.bytes()
    }
}

impl Side {
    pub(super) fn prepare(&self, input: Changes) -> PreparedInput {
        let columns = input.rows.columns();
        let bounds = self.from.iter().chain(&self.to).chain(&self.expiry);
        let needed: Vec<_> =
            bounds.map(|bound| bound.0).chain(self.time).chain(self.eligible).collect();
        let is_known = has_values(columns, &needed);
        let passes = self.eligible.map(|column| columns[column].as_boolean());
        let is_eligible = |row| is_known(row) && passes.is_none_or(|passes| passes.value(row));
        PreparedInput {
            is_eligible: (0..input.len()).map(is_eligible).collect(),
            times: combine(&input, self.time.map(|it| (it, 0)).as_slice(), i64::MIN, i64::max),
            from: combine(&input, &self.from, i64::MIN, i64::max),
            to: combine(&input, &self.to, i64::MAX, i64::min),
            expiry: combine(&input, &self.expiry, AT_END, i64::min),
            input,
        }
    }
}

/// Per row, the one of `bounds` that `pick` prefers, or `none` if there are none.
fn combine(
    input: &Changes,
    bounds: &[TimeBound],
    none: i64,
    pick: impl Fn(i64, i64) -> i64,
) -> Vec<i64> {
    let mut all = vec![none; input.len()];
    for (column, offset) in bounds {
        for (all, time) in all.iter_mut().zip(times_of(input.rows.column(*column)).values()) {
            *all = pick(*all, time.saturating_add(*offset));
        }
    }
    all
}
