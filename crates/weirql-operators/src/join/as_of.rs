//! The `ASOF` join: each event with the version of its key that is in force at its time.

use std::sync::Arc;

use weirql_types::Result;

use super::JoinColumn;
use super::pairs::{Pairs, Rows, has_values};
use crate::changes::in_chunks;
use crate::lateness::times_of;
use crate::state::{
    ABSENT, AT_END, Entry, InputBuffer, KeyMap, RowStore, SortedRows, Timers, prefetch, set_slot,
};
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, Layout, OUTPUT_ROWS_PER_CALL, Operator, OperatorSpec,
    StateChunk, StateMetrics, Watermark,
};

const EVENTS: usize = 0;
const VERSIONS: usize = 1;

/// Which version an event gets.
#[derive(Clone, Copy, Debug)]
pub struct AsOfMatch {
    /// Whether it is the first after the event, and not the last before.
    pub looks_ahead: bool,
    /// Whether one at the event's own time is skipped.
    pub is_strict: bool,
}

impl AsOfMatch {
    /// Maps a time of input `side` to a position, such that in either direction an event matches
    /// the last version at or before its own position.
    pub(super) fn position(self, side: usize, time: i64) -> i64 {
        let position = if self.looks_ahead { time.saturating_neg() } else { time };
        position.saturating_sub(i64::from(self.is_strict && side == EVENTS))
    }
}

/// An `ASOF` join of events with versions, which are numbered. Of versions at one time, the last to
/// arrive counts. It saves each input's rows as the table of that number.
#[derive(Debug)]
pub struct AsOfSpec {
    /// The number of keys, which come first in both inputs.
    pub keys: usize,
    /// The keys compared with `=`, in which null matches nothing.
    pub strict_keys: Vec<usize>,
    /// The inputs.
    pub layouts: [Layout; 2],
    /// Their columns of times.
    pub times: [usize; 2],
    /// Which version counts.
    pub as_of_match: AsOfMatch,
    /// Whether an event with no version is emitted too.
    pub is_outer: bool,
    /// Whether the watermark finalizes events. If not, only the end of input does.
    pub is_watermarked: bool,
    /// Whether an event is emitted at once, and retracted if its version changes.
    pub retracts: bool,
    /// The columns that are emitted.
    pub output: Vec<JoinColumn>,
}

/// The metadata of a buffered row.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Slot {
    /// Its key's id, or [`ABSENT`] once it is removed.
    key: u32,
    time: i64,
}

struct AsOf {
    spec: Arc<AsOfSpec>,
    /// Per key, its versions by position and number.
    versions: KeyMap<SortedRows>,
    /// Per key, its events by position and id. They are indexed only if they can be retracted.
    events: Vec<SortedRows>,
    buffer: [InputBuffer; 2],
    slots: [Vec<Slot>; 2],
    timers: [Timers; 2],
}

impl OperatorSpec for AsOfSpec {
    fn keys(&self) -> usize {
        self.keys
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(AsOf::new(self))
    }
}

impl AsOfSpec {
    /// The entry of a buffered row.
    fn entry(&self, side: usize, id: u32, slot: Slot) -> Entry {
        Entry { value: self.as_of_match.position(side, slot.time), id }
    }

    /// When a row is due.
    fn due(&self, slot: Slot) -> i64 {
        if self.is_watermarked { slot.time } else { AT_END }
    }

    /// Tells the versions that come before this one, of those in `store`.
    fn is_before<'a>(&self, store: &'a RowStore, own: Entry) -> impl Fn(Entry) -> bool + use<'a> {
        let numbers = self.layouts[VERSIONS].types.len() - 1;
        let tie = move |version: Entry| (store.word(numbers, version.id), version.id);
        move |other| other.value < own.value || other.value == own.value && tie(other) < tie(own)
    }
}

impl AsOf {
    fn new(spec: Arc<AsOfSpec>) -> Self {
        let versions = KeyMap::new(&spec.layouts[EVENTS].types[..spec.keys]);
        let buffer = spec.layouts.each_ref().map(|layout| InputBuffer::new(layout, &[]));
        let (events, slots, timers) = Default::default();
        Self { spec, versions, events, buffer, slots, timers }
    }

    #[inline]
    fn version(&self, key: u32, position: i64) -> u32 {
        let earlier = self.versions[key].last_before(|version| version.value <= position);
        earlier.map_or(ABSENT, |version| version.id)
    }

    #[inline]
    fn pair(&self, pairs: &mut Pairs, event: u32, version: u32, weight: i32) {
        if version != ABSENT || self.spec.is_outer {
            pairs.push(EVENTS, event, version, weight);
        }
    }

    fn stored(&self) -> [Rows<'_>; 2] {
        self.buffer.each_ref().map(|buffer| Rows::Stored(&buffer.store))
    }

    fn prefetch_versions(&self, keys: impl Iterator<Item = u32> + Clone) {
        self.versions.prefetch(keys.clone());
        keys.filter(|key| *key != ABSENT).for_each(|key| self.versions[key].prefetch());
    }

    /// Adds a buffered row to its key's index, and sets its timer.
    #[inline]
    fn index(&mut self, side: usize, id: u32, slot: Slot) {
        let (spec, key) = (&*self.spec, slot.key);
        let entry = spec.entry(side, id, slot);
        set_slot(&mut self.slots[side], id, slot);
        if side == VERSIONS {
            self.versions[key].insert(entry, spec.is_before(&self.buffer[side].store, entry));
        } else if spec.retracts {
            self.events.resize_with(self.events.len().max(key as usize + 1), SortedRows::default);
            self.events[key as usize].insert(entry, |other| other < entry);
        }
        if spec.is_watermarked || side == EVENTS && !spec.retracts {
            self.timers[side].set(spec.due(slot), id);
        }
    }

    /// Removes a row from its key's index. It stays in the buffer.
    #[inline]
    fn unindex(&mut self, side: usize, id: u32) {
        let (spec, slot) = (&*self.spec, self.slots[side][id as usize]);
        let entry = spec.entry(side, id, slot);
        self.slots[side][id as usize].key = ABSENT;
        if side == VERSIONS {
            self.versions[slot.key].remove(spec.is_before(&self.buffer[side].store, entry));
        } else if spec.retracts {
            self.events[slot.key as usize].remove(|other| other < entry);
        }
    }

    /// The events whose version may change if these versions, as (key, position), are inserted or
    /// retracted. Each comes with its current version.
    fn affected(&self, versions: impl Iterator<Item = (u32, i64)>) -> Vec<(u32, u32)> {
        let validity_range = |(key, position): (u32, i64)| {
            let next = self.versions[key].first_from(|version| version.value <= position);
            (key, next.map_or(i64::MAX, |next| next.value - 1), position)
        };
        let mut validity_ranges: Vec<_> = versions.map(validity_range).collect();
        validity_ranges.sort_unstable();
        validity_ranges.dedup_by_key(|(key, end, _)| (*key, *end));
        let mut affected = Vec::new();
        for (key, end, start) in validity_ranges {
            let Some(events) = self.events.get(key as usize) else { continue };
            events.visit(
                |event| event.value < start,
                |Entry { value: position, id }| {
                    affected.extend((position <= end).then(|| (id, self.version(key, position))));
                    position <= end
                },
            );
        }
        affected
    }

    /// Applies a chunk of input, and emits its immediate results to `out`.
    fn apply(
        &mut self,
        side: usize,
        input: &Changes,
        out: Option<&mut Vec<Changes>>,
    ) -> Result<()> {
        let (spec, columns) = (self.spec.clone(), input.rows.columns());
        let can_match = has_values(columns, &[&spec.strict_keys[..], &[spec.times[side]]].concat());
        let keys = self.versions.intern(&columns[..spec.keys], input.len())?;
        let (ids, times) =
            (self.buffer[side].apply(input, &can_match)?, times_of(&columns[spec.times[side]]));
        if side == VERSIONS || spec.retracts {
            self.prefetch_versions(keys.iter().copied());
        }
        let position = |row: usize| spec.as_of_match.position(side, times.value(row));
        let buffered_rows = || (0..input.len()).filter(|row| ids[*row] != ABSENT);
        let affected = match side == VERSIONS && spec.retracts && out.is_some() {
            true => self.affected(buffered_rows().map(|row| (keys[row], position(row)))),
            false => Vec::new(),
        };
        let mut retracted = Vec::new();
        for row in buffered_rows() {
            if input.weight(row) < 0 {
                self.unindex(side, ids[row]);
                retracted.push(ids[row]);
            } else {
                self.index(side, ids[row], Slot { key: keys[row], time: times.value(row) });
            }
        }
        let (mut pairs, mut rows) = (Pairs::default(), self.stored());
        if side == EVENTS {
            rows[EVENTS] = Rows::Columns(columns);
            for row in (0..input.len()).filter(|row| spec.retracts || ids[*row] == ABSENT) {
                let version = match ids[row] {
                    ABSENT => ABSENT,
                    _ => self.version(keys[row], position(row)),
                };
                self.pair(&mut pairs, row as u32, version, input.weight(row));
            }
        }
        for (event, old) in affected {
            let slot = self.slots[EVENTS][event as usize];
            let new = self.version(slot.key, spec.entry(EVENTS, event, slot).value);
            if new != old {
                self.pair(&mut pairs, event, old, -1);
                self.pair(&mut pairs, event, new, 1);
            }
        }
        out.map_or(Ok(()), |out| pairs.emit(&spec.output, rows, out))?;
        self.buffer[side].remove(&retracted);
        Ok(())
    }

    /// Takes some of an input's timers that are due, and brings what they name into the cache.
    fn take_due(&mut self, side: usize, progress: Watermark) -> Vec<Entry> {
        let (timers, slots) = (self.timers[side].take_due(progress), &self.slots[side]);
        timers.iter().for_each(|timer| prefetch(slots, timer.id as usize));
        self.prefetch_versions(timers.iter().map(|timer| slots[timer.id as usize].key));
        timers
    }

    /// The row of a timer, unless that is stale.
    #[inline]
    fn row_of(&self, side: usize, timer: Entry) -> Option<(u32, Entry)> {
        let slot = self.slots[side][timer.id as usize];
        let is_current = slot.key != ABSENT && self.spec.due(slot) == timer.value;
        is_current.then(|| (slot.key, self.spec.entry(side, timer.id, slot)))
    }

    /// Emits the events of these timers, unless that has been done, and removes them.
    fn finalize_events(&mut self, timers: &[Entry], out: &mut Vec<Changes>) -> Result<()> {
        let (mut pairs, mut finalized) = (Pairs::default(), Vec::with_capacity(timers.len()));
        for timer in timers {
            let Some((key, event)) = self.row_of(EVENTS, *timer) else { continue };
            if !self.spec.retracts {
                self.pair(&mut pairs, event.id, self.version(key, event.value), 1);
            }
            self.unindex(EVENTS, event.id);
            finalized.push(event.id);
        }
        pairs.emit(&self.spec.output, self.stored(), out)?;
        self.buffer[EVENTS].remove(&finalized);
        Ok(())
    }

    /// Removes the versions before those of these timers. Every event to come is later still.
    fn drop_outdated(&mut self, timers: &[Entry]) {
        let mut outdated = Vec::new();
        for timer in timers {
            let Some((key, own)) = self.row_of(VERSIONS, *timer) else { continue };
            let versions = &mut self.versions[key];
            while let Some(first) = versions.first_from(|_| false).filter(|it| it.id != own.id) {
                versions.remove(|_| false);
                self.slots[VERSIONS][first.id as usize].key = ABSENT;
                outdated.push(first.id);
            }
        }
        self.buffer[VERSIONS].remove(&outdated);
    }

    fn live(&self, side: usize) -> impl Iterator<Item = (u32, &Slot)> {
        (0..).zip(&self.slots[side]).filter(|(_, slot)| slot.key != ABSENT)
    }
}

impl Operator for AsOf {
    fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        self.apply(port, &input, Some(out)).map(|()| Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut finalized = 0;
        while let timers @ [_, ..] = &self.take_due(EVENTS, time.evict)[..] {
            self.finalize_events(timers, out)?;
            finalized += timers.len();
            if finalized >= OUTPUT_ROWS_PER_CALL {
                return Ok(Flow::More);
            }
        }
        if time.evict == Watermark::End {
            *self = Self::new(self.spec.clone());
        }
        while let timers @ [_, ..] = &self.take_due(VERSIONS, time.evict)[..] {
            self.drop_outdated(timers);
        }
        let rows = self.buffer.iter().map(|buffer| buffer.store.len()).sum();
        let waiting = self.slots[EVENTS].iter().map(|slot| slot.key).filter(|key| *key != ABSENT);
        self.versions.purge(rows, |versions| !versions.is_empty(), waiting);
        self.buffer.iter_mut().for_each(|buffer| buffer.store.compact());
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        (0..2).try_for_each(|table| {
            in_chunks(self.live(table).map(|(id, _)| id), |ids| {
                let rows = Changes::from_columns(self.buffer[table].store.gather(ids)?, ids.len())?;
                to(StateChunk { table, rows })
            })
        })
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        self.apply(saved.table, &saved.rows, None)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let side = |side: usize| {
            let (buffer, timers) = (&self.buffer[side], &self.timers[side]);
            let slots = self.slots[side].capacity() * size_of::<Slot>();
            let index = buffer.store.len() * SortedRows::ROW_BYTES;
            StateMetrics {
                rows: buffer.store.len() as u64,
                bytes: (buffer.bytes() + slots + index + timers.bytes()) as u64,
                next_by_watermark: timers.next(),
                next_by_clock: None,
            }
        };
        let keys = self.versions.bytes() + size_of_val(&self.events[..]);
        let keys = StateMetrics { bytes: keys as u64, ..StateMetrics::default() };
        [side(EVENTS), side(VERSIONS), keys].into_iter().sum()
    }

    fn buffered(&self, _time: BatchTime) -> BufferedOutput {
        let rows = if self.spec.retracts { 0 } else { self.buffer[EVENTS].store.len() as u64 };
        BufferedOutput { rows, ..BufferedOutput::default() }
    }
}
