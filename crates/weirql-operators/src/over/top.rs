//! The first rows of each partition. If its input only adds rows, it keeps no others.
//!
//! It saves the rows, each with the rank at which the output has it, or 0.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::datatypes::Int32Type;
use weirql_types::Result;

use super::order::Place;
use super::{OverSpec, Pace, Ranking};
use crate::changes::in_pieces;
use crate::kept::Kept;
use crate::keys::KeyMap;
use crate::lateness::times_of;
use crate::ordered_set::OrderedSet;
use crate::row_store::set_slot;
use crate::timers::{AT_END, Timers};
use crate::{BatchTime, Changes, Flow, Held, INSTALMENT_ROWS, Measure, Operator, Saved};

/// In place of a rank: the row is of the piece in hand, and not yet stored.
const UNSTORED: i32 = -1;

#[derive(Default)]
struct Partition {
    rows: OrderedSet<(Place, u32)>,
    /// How many of them the output has.
    given: u32,
    /// How many were left when those beyond the limit were last dropped.
    trimmed: u32,
    /// Whether any were dropped, so that a row after the last is of no use.
    is_full: bool,
    is_changed: bool,
    is_known: bool,
}

pub(super) struct Top {
    spec: Arc<OverSpec>,
    ranking: Ranking,
    limit: usize,
    partitions: KeyMap<Partition>,
    kept: Kept,
    /// Per row, the rank at which the output has it, or 0. If the rank is not given, that is 1.
    given: Vec<i32>,
    place_bytes: usize,
    changed: Vec<u32>,
    timers: Timers,
}

/// Rows, each with its rank.
type Ranked = Vec<(u32, i32)>;

impl Partition {
    fn ranked(&self, ranking: Ranking) -> impl Iterator<Item = (u32, usize)> {
        let (mut peers, mut rank) = (None, 0);
        self.rows.iter().enumerate().map(move |(before, (place, id))| {
            if ranking == Ranking::RowNumber
                || peers.replace(place.shared()) != Some(place.shared())
            {
                rank = if ranking == Ranking::Dense { rank + 1 } else { before + 1 };
            }
            (*id, rank)
        })
    }
}

impl Top {
    pub(super) fn new(spec: Arc<OverSpec>, ranking: Ranking, limit: u64) -> Self {
        let (partitions, kept) =
            (KeyMap::new(&spec.layout.types[..spec.keys]), Kept::new(&spec.layout));
        let (given, place_bytes, changed, timers) = Default::default();
        let limit = limit.min(i32::MAX as u64) as usize;
        Self { spec, ranking, limit, partitions, kept, given, place_bytes, changed, timers }
    }

    /// The partition of each row. A new one is due when its key says.
    fn open(&mut self, input: &Changes) -> Result<Vec<u32>> {
        let keys = self.partitions.open(&input.rows.columns()[..self.spec.keys], input.len())?;
        let times = match self.spec.pace {
            Pace::ByKey(key) => Some(times_of(input.rows.column(key))),
            _ if self.spec.retracts => return Ok(keys),
            _ => None,
        };
        for (row, key) in keys.iter().enumerate() {
            if !std::mem::replace(&mut self.partitions[*key].is_known, true) {
                let due = times.as_ref().filter(|times| times.is_valid(row));
                self.timers.set(due.map_or(AT_END, |times| times.value(row)), *key);
            }
        }
        Ok(keys)
    }

    fn insert(&mut self, key: u32, place: Place, id: u32, given: i32) {
        let partition = &mut self.partitions[key];
        self.place_bytes += place.heap_bytes();
        partition.rows.insert((place, id));
        partition.given += u32::from(given > 0);
        set_slot(&mut self.given, id, given);
        self.touch(key);
    }

    fn touch(&mut self, key: u32) {
        if self.spec.retracts && !std::mem::replace(&mut self.partitions[key].is_changed, true) {
            self.changed.push(key);
        }
    }

    /// Moves the rows that are beyond the limit to `dropped`.
    fn trim(&mut self, key: u32, dropped: &mut Vec<u32>) {
        let partition = &mut self.partitions[key];
        let wanted = match self.ranking {
            Ranking::RowNumber => self.limit,
            // Peers can be any number, so they are counted only each time that the rows double.
            _ if partition.rows.len() <= 2 * self.limit.max(partition.trimmed as usize) => return,
            ranking => {
                partition.ranked(ranking).take_while(|(_, rank)| *rank <= self.limit).count()
            }
        };
        partition.trimmed = wanted as u32;
        while partition.rows.len() > wanted
            && let Some((place, id)) = partition.rows.pop_last()
        {
            self.place_bytes -= place.heap_bytes();
            partition.given -= u32::from(self.given[id as usize] > 0);
            partition.is_full = true;
            dropped.push(id);
        }
    }

    /// Takes rows that are only added, and gives those that they push out.
    fn admit(&mut self, input: &Changes, keys: &[u32]) -> Result<Vec<u32>> {
        let (spec, mut admitted, mut dropped) = (self.spec.clone(), Vec::new(), Vec::new());
        let places = spec.order.places(input.rows.columns())?;
        for (row, key) in keys.iter().enumerate() {
            let Partition { rows, is_full, .. } = &self.partitions[*key];
            if *is_full && rows.last().is_none_or(|(last, _)| places.shared(row) > last.shared()) {
                continue;
            }
            let id = self.kept.store.reserve();
            admitted.push((row as u32, id));
            self.insert(*key, places.of(row), id, UNSTORED);
            self.trim(*key, &mut dropped);
        }
        dropped.retain(|id| {
            let is_stored = self.given[*id as usize] != UNSTORED;
            if !is_stored {
                self.given[*id as usize] = 0;
                self.kept.store.release(*id);
            }
            is_stored
        });
        admitted.retain(|(_, id)| std::mem::take(&mut self.given[*id as usize]) == UNSTORED);
        let (rows, ids) = admitted.into_iter().unzip();
        self.kept.store.fill(input.rows.columns(), rows, ids)?;
        Ok(dropped)
    }

    /// Takes rows that may be retractions, and gives those that they take back.
    fn apply(
        &mut self,
        input: &Changes,
        keys: &[u32],
        given: impl Fn(usize) -> i32,
    ) -> Result<Vec<u32>> {
        let (spec, mut dropped) = (self.spec.clone(), Vec::new());
        let places = spec.order.places(input.rows.columns())?;
        for (row, id) in self.kept.apply(input, |_| true)?.into_iter().enumerate() {
            let (key, place) = (keys[row], places.of(row));
            if input.weight(row) > 0 {
                self.insert(key, place, id, given(row));
                continue;
            }
            self.place_bytes -= place.heap_bytes();
            self.partitions[key].rows.remove(&(place, id));
            self.partitions[key].given -= u32::from(self.given[id as usize] > 0);
            self.touch(key);
            dropped.push(id);
        }
        Ok(dropped)
    }

    /// Notes how a partition's first rows differ from those that the output has.
    fn compare(&mut self, key: u32, old: &mut Ranked, new: &mut Ranked) {
        let (partition, gives_rank) =
            (&mut self.partitions[key], self.spec.output.contains(&self.spec.layout.types.len()));
        let (mut unseen, mut given) = (partition.given, 0);
        for (id, rank) in partition.ranked(self.ranking) {
            let is_first = rank <= self.limit;
            if !is_first && unseen == 0 {
                break;
            }
            let rank = if is_first && gives_rank { rank as i32 } else { i32::from(is_first) };
            let before = std::mem::replace(&mut self.given[id as usize], rank);
            (unseen, given) = (unseen - u32::from(before > 0), given + u32::from(is_first));
            old.extend((before > 0 && before != rank).then_some((id, before)));
            new.extend((is_first && before != rank).then_some((id, rank)));
        }
        (partition.given, partition.is_changed) = (given, false);
    }

    fn emit(&self, rows: &Ranked, weight: i32, out: &mut Vec<Changes>) -> Result<()> {
        let (output, width) = (&self.spec.output, self.spec.layout.types.len());
        in_pieces(rows.iter().copied(), |piece| {
            let (ids, ranks): (Vec<_>, Vec<_>) = piece.iter().copied().unzip();
            let mut columns =
                self.kept.store.gather_some(&ids, output.iter().copied().filter(|c| *c < width))?;
            columns.extend(
                output.contains(&width).then(|| Arc::new(Int32Array::from(ranks)) as ArrayRef),
            );
            out.push(Changes::weighted(columns, vec![weight; ids.len()])?);
            Ok(())
        })
    }
}

impl Operator for Top {
    fn push(&mut self, _port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let keys = self.open(&input)?;
        let dropped = match self.spec.layout.retracts {
            true => self.apply(&input, &keys, |_| 0)?,
            false => self.admit(&input, &keys)?,
        };
        let ranked = dropped.iter().map(|id| (*id, self.given[*id as usize]));
        self.emit(&ranked.filter(|(_, rank)| *rank > 0).collect(), -1, out)?;
        dropped.into_iter().for_each(|id| self.kept.remove(id));
        self.kept.store.tidy().map(|()| Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let (mut old, mut new, mut closed) = (Ranked::new(), Ranked::new(), Vec::new());
        while let Some(key) = self.changed.pop_if(|_| new.len() < INSTALMENT_ROWS) {
            self.compare(key, &mut old, &mut new);
            // One that has a reminder stays for it.
            self.partitions.remove_if(key, |all| all.rows.is_empty() && !all.is_known);
        }
        while new.len() < INSTALMENT_ROWS
            && let Some((_, key)) = self.timers.pop(time.evict)
        {
            self.compare(key, &mut old, &mut new);
            closed.push(self.partitions.remove(key));
        }
        self.emit(&old, -1, out)?;
        self.emit(&new, 1, out)?;
        for (place, id) in closed.iter().flat_map(|partition| partition.rows.iter()) {
            self.place_bytes -= place.heap_bytes();
            self.kept.remove(*id);
        }
        if new.len() >= INSTALMENT_ROWS {
            return Ok(Flow::More);
        }
        self.kept.store.tidy().map(|()| Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        let all = self.partitions.iter().flat_map(|(_, partition)| partition.rows.iter());
        in_pieces(all.map(|(_, id)| *id), |ids| {
            let given = Int32Array::from_iter_values(ids.iter().map(|id| self.given[*id as usize]));
            let rows = Changes::from_columns(self.kept.store.gather(ids)?, ids.len())?;
            to(Saved { table: 0, rows: rows.and_columns([Arc::new(given) as _])? })
        })
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        let width = self.spec.layout.types.len();
        let (rows, given) = (saved.rows.first_columns(width)?, saved.rows.rows.column(width));
        let keys = self.open(&rows)?;
        self.apply(&rows, &keys, |row| given.as_primitive::<Int32Type>().value(row)).map(drop)
    }

    fn measure(&self, _time: BatchTime) -> Measure {
        let rows = self.kept.store.len();
        let own = rows.saturating_sub(self.partitions.len()) * 2 * size_of::<(Place, u32)>()
            + self.given.len() * 4
            + self.place_bytes;
        Measure {
            rows: rows as u64,
            bytes: (own + self.kept.bytes() + self.partitions.bytes() + self.timers.bytes()) as u64,
            next_by_watermark: self.timers.next(),
            next_by_clock: None,
        }
    }

    fn held(&self, _time: BatchTime) -> Held {
        Held {
            groups: if self.spec.retracts { 0 } else { self.partitions.len() as u64 },
            ..Held::default()
        }
    }
}
