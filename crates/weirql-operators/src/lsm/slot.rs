//! The order of rows in a run.
//!
//! A key's **slot** is 32 bits of its hash, with the key group on top. So the keys of one thread or
//! worker are a range of slots. Keys that share a slot are read together, and told apart by value.

use std::ops::Range;

use arrow::array::UInt32Array;
use arrow::buffer::ScalarBuffer;
use weirql_types::Result;

use crate::{Changes, KEY_GROUPS, key_group, key_hashes};

const BITS_IN_GROUP: u32 = u32::BITS - KEY_GROUPS.ilog2();
/// The timer of a key that has none.
pub(super) const NO_TIMER: i64 = i64::MAX;

/// A range of slots. Its end may be one past the greatest.
pub(super) type Slots = Range<u64>;

/// The slots of a range of key groups.
pub(super) fn slots_of(key_groups: &Range<usize>) -> Slots {
    (key_groups.start as u64) << BITS_IN_GROUP..(key_groups.end as u64) << BITS_IN_GROUP
}

/// Rows with the slot of each.
#[derive(Clone)]
pub(super) struct SlottedRows {
    pub(super) rows: Changes,
    pub(super) slots: ScalarBuffer<u32>,
    /// For saved state, [`crate::Operator::next_by_watermark`] of each row, if any has one.
    pub(super) timers: Option<ScalarBuffer<i64>>,
}

impl SlottedRows {
    /// Rows whose first `keys` columns are their key.
    pub(super) fn new(rows: Changes, keys: usize) -> Result<Self> {
        let slot = |hash: u64| {
            (key_group(hash) as u32) << BITS_IN_GROUP | (hash >> (u64::BITS - BITS_IN_GROUP)) as u32
        };
        let slots = key_hashes(&rows, keys)?.into_iter().map(slot).collect();
        Ok(Self { rows, slots, timers: None })
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.bytes() + self.len() * if self.timers.is_some() { 12 } else { 4 }
    }

    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            rows: self.rows.slice(rows.start, rows.len()),
            slots: self.slots.slice(rows.start, rows.len()),
            timers: self.timers.as_ref().map(|timers| timers.slice(rows.start, rows.len())),
        }
    }

    pub(super) fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let places = || rows.values().iter().map(|row| *row as usize);
        Ok(Self {
            rows: self.rows.take(rows)?,
            slots: places().map(|row| self.slots[row]).collect(),
            timers: self.timers.as_ref().map(|timers| places().map(|row| timers[row]).collect()),
        })
    }

    /// The rows at the positions that pass `test`, unless there are none.
    pub(super) fn filter(&self, test: impl Fn(usize) -> bool) -> Result<Option<Self>> {
        let kept: Vec<_> = (0..self.len() as u32).filter(|row| test(*row as usize)).collect();
        Ok(match kept.len() {
            0 => None,
            count if count == self.len() => Some(self.clone()),
            _ => Some(self.take(&kept.into())?),
        })
    }

    /// All of `parts` in order, or none if there are no parts.
    pub(super) fn concat(mut parts: Vec<Self>) -> Result<Option<Self>> {
        if parts.len() <= 1 {
            return Ok(parts.pop());
        }
        let slots = Vec::from_iter(parts.iter().map(|part| &part.slots[..])).concat().into();
        let timers = parts.iter().any(|part| part.timers.is_some()).then(|| {
            let mut all = Vec::new();
            for part in &parts {
                match &part.timers {
                    Some(timers) => all.extend_from_slice(timers),
                    None => all.resize(all.len() + part.len(), NO_TIMER),
                }
            }
            all.into()
        });
        let rows = Vec::from_iter(parts.into_iter().map(|part| part.rows));
        Ok(Changes::concat(&rows)?.map(|rows| Self { rows, slots, timers }))
    }

    /// The rows in order of slot. Those of one slot keep their order.
    pub(super) fn sorted(self) -> Result<Self> {
        if self.slots.is_sorted() { Ok(self) } else { self.take(&order_of(&self.slots).into()) }
    }
}

/// The positions of `slots` in ascending order, with ties in their own.
///
/// Hashes are uniform, so a counting sort into about as many buckets leaves little to compare.
pub(super) fn order_of(slots: &[u32]) -> Vec<u32> {
    let bounds = |(least, most): (u32, u32), slot: &u32| (least.min(*slot), most.max(*slot));
    let (least, most) = slots.iter().fold((u32::MAX, 0), bounds);
    let span_bits = u32::BITS - most.saturating_sub(least).leading_zeros();
    let shift = span_bits.saturating_sub(slots.len().clamp(2, 1 << 17).ilog2());
    let bucket = |slot: u32| ((slot - least) >> shift) as usize;
    let mut next = vec![0_u32; (1 << (span_bits - shift)) + 1];
    slots.iter().for_each(|slot| next[bucket(*slot) + 1] += 1);
    (1..next.len()).for_each(|at| next[at] += next[at - 1]);
    let mut pairs = vec![0_u64; slots.len()];
    for (slot, row) in slots.iter().zip(0..) {
        let place = &mut next[bucket(*slot)];
        pairs[*place as usize] = u64::from(*slot) << 32 | row;
        *place += 1;
    }
    let mut start = 0;
    for end in next.iter().map(|end| *end as usize) {
        if end > start + 1 {
            pairs[start..end].sort_unstable();
        }
        start = end;
    }
    pairs.into_iter().map(|pair| pair as u32).collect()
}

/// Cuts a range of slots into pages, whose width follows the bytes that are found in them.
pub(super) struct Pager {
    rest: Slots,
    width: u64,
    page_bytes: usize,
}

impl Pager {
    /// For pages of about `page_bytes`, of which the slots are expected to have `bytes` in all.
    pub(super) fn new(slots: Slots, bytes: u64, page_bytes: usize) -> Self {
        let width = (slots.end - slots.start).div_ceil(bytes / page_bytes as u64 + 1).max(1);
        Self { rest: slots, width, page_bytes }
    }

    /// The next page, and what `select` has found in it.
    ///
    /// `select` takes what it finds off the bytes left, and gives up once there are too few. It is
    /// then tried on a narrower page. A single slot has no bound.
    pub(super) fn next<T>(
        &mut self,
        mut select: impl FnMut(&Slots, &mut usize) -> Result<Option<T>>,
    ) -> Result<Option<(Slots, T)>> {
        while !self.rest.is_empty() {
            self.width = self.width.min(self.rest.end - self.rest.start);
            let page = self.rest.start..self.rest.start + self.width;
            let most = if self.width == 1 { usize::MAX } else { 2 * self.page_bytes };
            let mut bytes_left = most;
            let Some(found) = select(&page, &mut bytes_left)? else {
                self.width /= 2;
                continue;
            };
            if most - bytes_left < self.page_bytes / 2 {
                self.width *= 2;
            }
            self.rest.start = page.end;
            return Ok(Some((page, found)));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_order_of_slots_is_that_of_a_stable_sort() {
        let mut random = StdRng::seed_from_u64(1);
        for (count, slots) in [(0, 0..=0), (1, 9..=9), (500, 7..=9), (5000, 0..=u32::MAX)] {
            let slots = Vec::from_iter((0..count).map(|_| random.random_range(slots.clone())));
            let mut expected = Vec::from_iter(0..count);
            expected.sort_by_key(|row| slots[*row as usize]);
            assert_eq!(order_of(&slots), expected);
        }
    }

    #[test]
    fn pages_cover_the_slots_and_only_a_single_slot_is_large() {
        let bytes = |slot: u64| if slot == 700 { 5000 } else { 3 };
        let (mut pager, mut next) = (Pager::new(100..1000, 0, 100), 100);
        let select = |page: &Slots, bytes_left: &mut usize| {
            let found: usize = page.clone().map(bytes).sum();
            Ok(bytes_left.checked_sub(found).inspect(|left| *bytes_left = *left).map(|_| found))
        };
        while let Some((page, found)) = pager.next(select).unwrap() {
            assert!(page.start == next && (found <= 200 || page == (700..701)), "{page:?}");
            next = page.end;
        }
        assert_eq!(next, 1000);
    }
}
