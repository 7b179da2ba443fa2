//! The `ASOF` join: each event with the version of its key that is in force at its time.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use weirql_types::Result;

use super::Source;
use super::pairs::{Pairs, Rows, has_values};
use crate::changes::in_pieces;
use crate::kept::Kept;
use crate::keys::{ABSENT, KeyMap};
use crate::lateness::times_of;
use crate::ordered_set::OrderedSet;
use crate::row_store::set_slot;
use crate::timers::{AT_END, Timers};
use crate::{
    BatchTime, Changes, Flow, Held, INSTALMENT_ROWS, Layout, Measure, Operator, OperatorSpec,
    Saved, Watermark,
};

const EVENTS: usize = 0;
const VERSIONS: usize = 1;

/// Which version an event gets.
#[derive(Clone, Copy, Debug)]
pub struct Precedence {
    /// Whether it is the first after the event, and not the last before.
    pub looks_ahead: bool,
    /// Whether one at the event's own time is passed over.
    pub is_strict: bool,
}

impl Precedence {
    /// A time of input `side` as a place on a line where an event gets the last version up to it.
    pub(super) fn place(self, side: usize, time: i64) -> i64 {
        let place = if self.looks_ahead { time.saturating_neg() } else { time };
        place.saturating_sub(i64::from(self.is_strict && side == EVENTS))
    }
}

/// An `ASOF` join of events with versions, which are numbered. Of versions at one time, the last to
/// arrive counts. It saves each input's rows as the table of that number.
#[derive(Debug)]
pub struct AsOfSpec {
    /// The number of keys, which come first in both inputs.
    pub keys: usize,
    /// The keys in which null equals nothing.
    pub strict_keys: Vec<usize>,
    /// The inputs.
    pub layouts: [Layout; 2],
    /// Their columns of times.
    pub times: [usize; 2],
    /// Which version counts.
    pub precedence: Precedence,
    /// Whether an event with no version is given too.
    pub is_outer: bool,
    /// Whether the watermark settles events. If not, only the end of input does.
    pub is_watermarked: bool,
    /// Whether an event is given at once, and taken back if its version changes.
    pub retracts: bool,
    /// The columns that are given.
    pub output: Vec<Source>,
}

/// A row's place, its number and its id.
type Entry = (i64, u64, u32);

struct AsOf {
    spec: Arc<AsOfSpec>,
    keys: KeyMap<[OrderedSet<Entry>; 2]>,
    kept: [Kept; 2],
    /// Per id, its key or [`ABSENT`], its entry, and when it is due.
    slots: [Vec<(u32, Entry, i64)>; 2],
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

impl AsOf {
    fn new(spec: Arc<AsOfSpec>) -> Self {
        let keys = KeyMap::new(&spec.layouts[EVENTS].types[..spec.keys]);
        let (kept, (slots, timers)) = (spec.layouts.each_ref().map(Kept::new), Default::default());
        Self { spec, keys, kept, slots, timers }
    }

    fn version(&self, key: u32, place: i64) -> u32 {
        let earlier = self.keys[key][VERSIONS].range(..=(place, u64::MAX, u32::MAX)).next_back();
        earlier.map_or(ABSENT, |(_, _, id)| *id)
    }

    fn pair(&self, pairs: &mut Pairs, event: u32, version: u32, weight: i32) {
        if version != ABSENT || self.spec.is_outer {
            pairs.push(EVENTS, event, version, weight);
        }
    }

    fn stored(&self) -> [Rows<'_>; 2] {
        self.kept.each_ref().map(|kept| Rows::Stored(&kept.store))
    }

    /// Takes a row out of its key's, and gives the key. The row itself stays.
    fn unlist(&mut self, side: usize, id: u32) -> u32 {
        let (key, entry, _) = &mut self.slots[side][id as usize];
        self.keys[*key][side].remove(entry);
        std::mem::replace(key, ABSENT)
    }

    fn release(&mut self, key: u32) {
        self.keys.remove_if(key, |members| members.iter().all(OrderedSet::is_empty));
    }

    /// The events whose version may change if these versions, by key and place, come or go, each
    /// with the version that it has now.
    fn affected(&self, versions: impl Iterator<Item = (u32, i64)>) -> Vec<(u32, u32)> {
        let stretch = |(key, place): (u32, i64)| {
            let mut later = self.keys[key][VERSIONS].range((place, u64::MAX, u32::MAX)..);
            (key, later.next().map_or(i64::MAX, |next| next.0 - 1), place)
        };
        let mut stretches: Vec<_> = versions.map(stretch).collect();
        stretches.sort_unstable();
        stretches.dedup_by_key(|(key, end, _)| (*key, *end));
        let events = |(key, end, start): (u32, i64, i64)| {
            let within = self.keys[key][EVENTS].range((start, 0, 0)..=(end, u64::MAX, u32::MAX));
            within.map(move |(place, _, id)| (*id, self.version(key, *place)))
        };
        stretches.into_iter().flat_map(events).collect()
    }

    /// Takes in a piece, and gives `out` what it leads to at once.
    fn take(&mut self, side: usize, input: &Changes, out: Option<&mut Vec<Changes>>) -> Result<()> {
        let (spec, columns) = (self.spec.clone(), input.rows.columns());
        let can_match = has_values(columns, &[&spec.strict_keys[..], &[spec.times[side]]].concat());
        let keys = self.keys.open(&columns[..spec.keys], input.len())?;
        let (ids, times) =
            (self.kept[side].apply(input, &can_match)?, times_of(&columns[spec.times[side]]));
        let place = |row: usize| spec.precedence.place(side, times.value(row));
        let kept = || (0..input.len()).filter(|row| ids[*row] != ABSENT);
        let affected = match side == VERSIONS && spec.retracts && out.is_some() {
            true => self.affected(kept().map(|row| (keys[row], place(row)))),
            false => Vec::new(),
        };
        let numbers = columns.last().filter(|_| spec.layouts[side].is_numbered);
        for row in kept() {
            if input.weight(row) < 0 {
                self.unlist(side, ids[row]);
                continue;
            }
            let number = numbers.map_or(0, |all| all.as_primitive::<UInt64Type>().value(row));
            let entry = (place(row), number, ids[row]);
            let due = if spec.is_watermarked { times.value(row) } else { AT_END };
            self.keys[keys[row]][side].insert(entry);
            set_slot(&mut self.slots[side], ids[row], (keys[row], entry, due));
            if spec.is_watermarked || side == EVENTS && !spec.retracts {
                self.timers[side].set(due, ids[row]);
            }
        }
        let (mut pairs, mut rows) = (Pairs::default(), self.stored());
        if side == EVENTS {
            rows[EVENTS] = Rows::Given(columns);
            for row in (0..input.len()).filter(|row| spec.retracts || ids[*row] == ABSENT) {
                let version =
                    if ids[row] == ABSENT { ABSENT } else { self.version(keys[row], place(row)) };
                self.pair(&mut pairs, row as u32, version, input.weight(row));
            }
        }
        for (event, old) in affected {
            let (key, (place, ..), _) = self.slots[EVENTS][event as usize];
            let new = self.version(key, place);
            if new != old {
                self.pair(&mut pairs, event, old, -1);
                self.pair(&mut pairs, event, new, 1);
            }
        }
        out.map_or(Ok(()), |out| pairs.emit(&spec.output, rows, out))?;
        kept()
            .filter(|row| input.weight(*row) < 0)
            .for_each(|row| self.kept[side].remove(ids[row]));
        keys.iter().for_each(|key| self.release(*key));
        Ok(())
    }

    /// The next row of an input that is due.
    fn next_due(&mut self, side: usize, progress: Watermark) -> Option<(u32, Entry)> {
        loop {
            let (due, id) = self.timers[side].pop(progress)?;
            let (key, entry, own) = self.slots[side][id as usize];
            if key != ABSENT && own == due {
                return Some((key, entry));
            }
        }
    }
}

impl Operator for AsOf {
    fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        self.take(port, &input, Some(out)).map(|()| Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let (mut pairs, mut settled) = (Pairs::default(), Vec::new());
        while settled.len() < INSTALMENT_ROWS
            && let Some((key, (place, _, id))) = self.next_due(EVENTS, time.evict)
        {
            if !self.spec.retracts {
                self.pair(&mut pairs, id, self.version(key, place), 1);
            }
            self.unlist(EVENTS, id);
            self.release(key);
            settled.push(id);
        }
        pairs.emit(&self.spec.output, self.stored(), out)?;
        settled.iter().for_each(|id| self.kept[EVENTS].remove(*id));
        if settled.len() == INSTALMENT_ROWS {
            return Ok(Flow::More);
        }
        // Every event to come is after this version, so none will get an earlier one.
        while let Some((key, entry)) = self.next_due(VERSIONS, time.evict) {
            let earlier: Vec<_> =
                self.keys[key][VERSIONS].range(..entry).map(|old| old.2).collect();
            for id in earlier {
                self.unlist(VERSIONS, id);
                self.kept[VERSIONS].remove(id);
            }
        }
        if time.evict == Watermark::End {
            *self = Self::new(self.spec.clone());
        }
        self.kept.iter_mut().try_for_each(|kept| kept.store.tidy())?;
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        (0..2).try_for_each(|table| {
            let live = self.slots[table].iter().zip(0..).filter(|((key, ..), _)| *key != ABSENT);
            in_pieces(live.map(|(_, id)| id), |ids| {
                let rows = Changes::from_columns(self.kept[table].store.gather(ids)?, ids.len())?;
                to(Saved { table, rows })
            })
        })
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        self.take(saved.table, &saved.rows, None)
    }

    fn measure(&self, _time: BatchTime) -> Measure {
        let side = |side: usize| Measure {
            rows: self.kept[side].store.len() as u64,
            bytes: (self.kept[side].bytes() + self.slots[side].len() * 96) as u64,
            next_by_watermark: self.timers[side].next(),
            next_by_clock: None,
        };
        let keys = Measure { bytes: self.keys.bytes() as u64, ..Measure::default() };
        [side(EVENTS), side(VERSIONS), keys].into_iter().sum()
    }

    fn held(&self, _time: BatchTime) -> Held {
        let rows = if self.spec.retracts { 0 } else { self.kept[EVENTS].store.len() as u64 };
        Held { rows, ..Held::default() }
    }
}
