//! Finds and reads rows of one run, page by page.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{take, take_record_batch};
use weirql_types::{MAX_CHUNK_BYTES, Result};

use super::run::{RunView, SegmentKind};
use super::slot::{NO_TIMER, Slots, SlottedRows, order_of};
use crate::{CHUNK_ROWS, Changes, Watermark};

/// A block is scanned, and not searched, for at least one slot in so many rows.
const ROWS_PER_SEARCH: usize = 48;
/// The bits for each slot in the filter of [`WantedSlots`].
const FILTER_BITS: u64 = 128;

/// Which rows of a page are to be read.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    All,
    Slots(&'a WantedSlots),
    /// Those whose timer this watermark fires.
    Due(Watermark),
}

/// Some slots of a page, in order.
pub(super) struct WantedSlots {
    slots: Vec<u32>,
    /// A bit for each `1 << shift` slots from the first, which is set if any of them is wanted.
    filter: Vec<u64>,
    shift: u32,
}

/// The rows that have been found in one block.
pub(super) struct Found {
    segment: usize,
    block: usize,
    rows: Positions,
    pub(super) slots: ScalarBuffer<u32>,
    bytes: usize,
}

enum Positions {
    Range(Range<usize>),
    List(Vec<u32>),
}

pub(super) struct Cursor {
    pub(super) view: RunView,
    /// Per segment, what was last read, since a block may reach into the next page.
    slots: Vec<Option<(usize, ScalarBuffer<u32>)>>,
    timers: Vec<Option<(usize, Option<ScalarBuffer<i64>>)>>,
    rows: Vec<Option<(usize, Changes)>>,
    /// The first timer that [`Wanted::Due`] has passed over for being later.
    pub(super) next_timer: Option<i64>,
}

impl WantedSlots {
    pub(super) fn of<'a>(found: impl Iterator<Item = &'a Found>) -> Self {
        let mut slots = Vec::from_iter(found.map(|found| &found.slots[..])).concat();
        if !slots.is_sorted() {
            slots = order_of(&slots).into_iter().map(|row| slots[row as usize]).collect();
        }
        slots.dedup();
        let (first, last) = (slots.first().map_or(0, |it| *it), slots.last().map_or(0, |it| *it));
        let slots_per_bit = u64::from(last - first) / (slots.len() as u64 * FILTER_BITS + 1);
        let shift = slots_per_bit.checked_ilog2().map_or(0, |bits| bits + 1);
        let mut filter = vec![0; ((last - first) >> shift) as usize / 64 + 1];
        for bit in slots.iter().map(|slot| ((slot - first) >> shift) as usize) {
            filter[bit / 64] |= 1 << (bit % 64);
        }
        Self { slots, filter, shift }
    }

    fn between(&self, first: u32, last: u32) -> &[u32] {
        let rest = &self.slots[self.slots.partition_point(|slot| *slot < first)..];
        &rest[..rest.partition_point(|slot| *slot <= last)]
    }

    /// The positions in a block's `slots` of those that are `wanted`, which is a part of its own.
    fn positions(&self, mut wanted: &[u32], slots: &[u32]) -> Vec<u32> {
        let mut found = Vec::new();
        let mut start = slots.partition_point(|slot| *slot < wanted[0]);
        let end = slots.partition_point(|slot| *slot <= wanted[wanted.len() - 1]);
        if wanted.len() * ROWS_PER_SEARCH < end - start {
            for slot in wanted {
                start += slots[start..end].partition_point(|own| own < slot);
                found.extend(
                    (start..end).take_while(|row| slots[*row] == *slot).map(|it| it as u32),
                );
            }
            return found;
        }
        let (first, mut count) = (self.slots[0], 0);
        found.resize(end - start + 1, 0);
        for (slot, row) in slots[start..end].iter().zip(start as u32..) {
            let bit = ((slot - first) >> self.shift) as usize;
            found[count] = row;
            count += (self.filter[bit / 64] >> (bit % 64)) as usize & 1;
        }
        found.truncate(count);
        found.retain(|row| {
            let slot = slots[*row as usize];
            while wanted.len() > 8 && wanted[8] <= slot {
                wanted = &wanted[8..];
            }
            wanted[..wanted.len().min(8)].contains(&slot)
        });
        found.shrink_to_fit();
        found
    }
}

impl Cursor {
    pub(super) fn new(view: RunView) -> Self {
        let count = view.run.segments.len();
        let (slots, timers, rows) = (vec![None; count], vec![None; count], vec![None; count]);
        Self { view, slots, timers, rows, next_timer: None }
    }

    /// Finds the `wanted` rows of a page, unless they would take more than `bytes_left`.
    pub(super) fn find(
        &mut self,
        page: &Slots,
        wanted: Wanted<'_>,
        bytes_left: &mut usize,
    ) -> Result<Option<VecDeque<Found>>> {
        let (run, own) = (self.view.run.clone(), &self.view.slots);
        let page = page.start.max(own.start)..page.end.min(own.end);
        let mut all = VecDeque::new();
        for (index, segment) in run.segments.iter().enumerate() {
            for block in segment.blocks_in(&page) {
                let Some(found) = self.find_in(index, block, &page, wanted)? else { continue };
                let Some(left) = bytes_left.checked_sub(found.bytes) else { return Ok(None) };
                *bytes_left = left;
                all.push_back(found);
            }
        }
        Ok(Some(all))
    }

    fn find_in(
        &mut self,
        segment: usize,
        number: usize,
        page: &Slots,
        wanted: Wanted<'_>,
    ) -> Result<Option<Found>> {
        let run = &*self.view.run;
        let block = &run.segments[segment].blocks[number];
        let first = u64::from(block.first).max(page.start) as u32;
        let last = u64::from(block.last).min(page.end - 1) as u32;
        if matches!(wanted, Wanted::Slots(wanted) if wanted.between(first, last).is_empty()) {
            return Ok(None);
        }
        let slots = cached(&mut self.slots[segment], number, || run.read_slots(block))?;
        let in_page = slots.partition_point(|slot| *slot < first)
            ..slots.partition_point(|slot| *slot <= last);
        let rows = match wanted {
            Wanted::All => Positions::Range(in_page),
            Wanted::Slots(wanted) => {
                Positions::List(wanted.positions(wanted.between(first, last), slots))
            }
            Wanted::Due(watermark) => {
                let timers = cached(&mut self.timers[segment], number, || run.read_timers(block))?;
                let Some(timers) = timers else { return Ok(None) };
                let pending = timers[in_page.clone()].iter().copied();
                let pending = pending.filter(|at| *at != NO_TIMER && !watermark.has_reached(*at));
                self.next_timer = pending.chain(self.next_timer).min();
                let fires = |at: i64| watermark.has_reached(at) && !self.view.fired.has_reached(at);
                Positions::List(
                    in_page.filter(|row| fires(timers[*row])).map(|it| it as u32).collect(),
                )
            }
        };
        let slots = match &rows {
            Positions::Range(rows) => slots.slice(rows.start, rows.len()),
            Positions::List(rows) => rows.iter().map(|row| slots[*row as usize]).collect(),
        };
        let bytes = block.bytes * slots.len() / block.rows;
        Ok((!slots.is_empty()).then_some(Found { segment, block: number, rows, slots, bytes }))
    }

    /// Reads the next chunk of what has been `found`.
    pub(super) fn read(
        &mut self,
        found: &mut VecDeque<Found>,
    ) -> Result<Option<(SegmentKind, SlottedRows)>> {
        let segment = found.front().map(|first| &self.view.run.segments[first.segment]);
        let packing = segment.and_then(|segment| segment.packing.clone());
        Ok(match (self.read_packed(found)?, packing) {
            (Some((kind, rows)), Some(packing)) => Some((kind, packing.unpack(rows)?)),
            (chunk, _) => chunk,
        })
    }

    /// The same, and leaves packed rows so.
    pub(super) fn read_packed(
        &mut self,
        found: &mut VecDeque<Found>,
    ) -> Result<Option<(SegmentKind, SlottedRows)>> {
        let run = self.view.run.clone();
        let kind_of = |found: &Found| run.segments[found.segment].kind;
        let Some(kind) = found.front().map(kind_of) else { return Ok(None) };
        let (mut parts, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(next) = found.pop_front_if(|next| {
            let fits =
                rows + next.slots.len() <= CHUNK_ROWS && bytes + next.bytes <= MAX_CHUNK_BYTES;
            kind_of(next) == kind && (fits || rows == 0)
        }) {
            (rows, bytes) = (rows + next.slots.len(), bytes + next.bytes);
            parts.push(self.read_block(kind, next)?);
        }
        Ok(SlottedRows::concat(parts)?.map(|rows| (kind, rows)))
    }

    fn read_block(&mut self, kind: SegmentKind, found: Found) -> Result<SlottedRows> {
        let (run, Found { segment, block: number, rows, slots, .. }) = (&*self.view.run, found);
        let block = &run.segments[segment].blocks[number];
        let stored = cached(&mut self.rows[segment], number, || run.read_rows(block))?;
        let timers = cached(&mut self.timers[segment], number, || run.read_timers(block))?.as_ref();
        let (timers, stored) = match rows {
            Positions::Range(rows) => (
                timers.map(|timers| timers.slice(rows.start, rows.len())),
                stored.slice(rows.start, rows.len()),
            ),
            Positions::List(rows) => (
                timers.map(|timers| rows.iter().map(|row| timers[*row as usize]).collect()),
                take_stored(stored, &rows.into())?,
            ),
        };
        Ok(SlottedRows { rows: run.decode(kind, stored)?, slots, timers })
    }
}

/// As [`Changes::take`], and keeps the fields, which say how the columns are narrowed.
fn take_stored(stored: &Changes, rows: &UInt32Array) -> Result<Changes> {
    let weights = stored.weights.as_ref().map(|weights| take(weights, rows, None)).transpose()?;
    let weights = weights.map(|weights| weights.as_primitive().clone());
    Ok(Changes { rows: take_record_batch(&stored.rows, rows)?, weights })
}

/// What `read` gives for a block, which it is not asked for twice in a row.
fn cached<T>(
    last: &mut Option<(usize, T)>,
    block: usize,
    read: impl FnOnce() -> Result<T>,
) -> Result<&T> {
    let value = match last.take().filter(|(number, _)| *number == block) {
        Some((_, value)) => value,
        None => read()?,
    };
    Ok(&last.insert((block, value)).1)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_search_and_a_scan_find_the_rows_of_the_wanted_slots() {
        let mut random = StdRng::seed_from_u64(2);
        for (count, width) in [(1, 50), (5, 3000), (300, 3000), (2000, 1 << 20), (4000, 900)] {
            let mut draw = |n| Vec::from_iter((0..n).map(|_| random.random_range(0..width)));
            let (mut block, mut slots) = (draw(2000), draw(count));
            slots.extend(block.iter().take(count / 2));
            block.sort_unstable();
            let expected = (0..2000).filter(|row| slots.contains(&block[*row as usize]));
            let expected = Vec::from_iter(expected);
            let (rows, slots) = (Positions::Range(0..0), slots.into());
            let wanted = WantedSlots::of(
                [&Found { segment: 0, block: 0, rows, slots, bytes: 0 }].into_iter(),
            );
            assert_eq!(wanted.positions(wanted.between(0, width), &block), expected);
        }
    }
}
