//! Top-N: the first rows of each partition. Over append-only input, it keeps no other rows.
//!
//! It saves the rows, each with the rank at which it was emitted, or 0.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int32Type;
use weirql_types::Result;

use super::partition::Comparator;
use super::{Finality, OverSpec, Ranking};
use crate::changes::in_chunks;
use crate::lateness::times_of;
use crate::state::{ABSENT, AT_END, Entry, InputBuffer, KeyMap, SortedRows, Timers, set_slot};
use crate::{
    BatchTime, BufferedOutput, CHUNK_ROWS, Changes, Flow, OUTPUT_ROWS_PER_CALL, Operator,
    StateChunk, StateMetrics,
};

#[derive(Default)]
struct Partition {
    rows: SortedRows,
    /// How many of them have been emitted.
    emitted: u32,
    /// How many were left when those beyond the limit were last dropped.
    trimmed: u32,
    /// Whether any were dropped, so that a row after the last is of no use.
    is_full: bool,
    is_changed: bool,
    has_timer: bool,
}

pub(super) struct TopN {
    spec: Arc<OverSpec>,
    ranking: Ranking,
    limit: usize,
    partitions: KeyMap<Partition>,
    buffer: InputBuffer,
    /// Per row, the rank at which it was emitted, or 0. If the output has no rank column, every
    /// emitted row has 1.
    emitted_ranks: Vec<i32>,
    changed: Vec<u32>,
    /// How many partitions have a timer.
    timed: usize,
    timers: Timers,
}

/// Rows, each with its rank.
type Ranked = Vec<(u32, i32)>;

impl Partition {
    /// Calls `each` with the id and rank of the rows in order, for as long as it returns true.
    fn visit_ranks(
        &self,
        ranking: Ranking,
        Comparator(order, store): Comparator<'_>,
        mut each: impl FnMut(u32, usize) -> bool,
    ) {
        let (mut previous, mut before, mut rank) = (None, 0, 0);
        self.rows.visit(
            |_| false,
            |row| {
                if ranking == Ranking::RowNumber
                    || !previous.replace(row).is_some_and(|it| order.are_peers(store, it, row))
                {
                    rank = if ranking == Ranking::Dense { rank + 1 } else { before + 1 };
                }
                before += 1;
                each(row.id, rank)
            },
        );
    }

    /// Whether a row with this abbreviation is sure to be beyond the limit.
    #[inline]
    fn rejects(&self, value: i64) -> bool {
        self.is_full && self.rows.last().is_none_or(|last| value > last.value)
    }
}

/// Tells the rows that come before this one. Rows with the same values go by their ids.
fn is_before(Comparator(order, store): Comparator<'_>, row: Entry) -> impl Fn(Entry) -> bool {
    move |other| order.compare(store, other, row).then({ other.id }.cmp(&{ row.id })).is_lt()
}

impl TopN {
    pub(super) fn new(spec: Arc<OverSpec>, ranking: Ranking, limit: u64) -> Self {
        let (partitions, buffer) =
            (KeyMap::new(&spec.layout.types[..spec.keys]), spec.order.buffer(&spec.layout));
        let (emitted_ranks, changed, timed, timers) = Default::default();
        let limit = limit.min(i32::MAX as u64) as usize;
        Self { spec, ranking, limit, partitions, buffer, emitted_ranks, changed, timed, timers }
    }

    /// The partition of each row. A new partition gets a timer for the time in its key, or else for
    /// the end of input.
    fn partition_ids(&mut self, input: &Changes) -> Result<Vec<u32>> {
        let keys = self.partitions.intern(&input.rows.columns()[..self.spec.keys], input.len())?;
        self.partitions.prefetch(keys.iter().copied());
        keys.iter().for_each(|key| self.partitions[*key].rows.prefetch());
        let times = match self.spec.finality {
            Finality::ByKey(key) => Some(times_of(input.rows.column(key))),
            _ if self.spec.retracts => return Ok(keys),
            _ => None,
        };
        for (row, key) in keys.iter().enumerate() {
            if !std::mem::replace(&mut self.partitions[*key].has_timer, true) {
                let due = times.as_ref().filter(|times| times.is_valid(row));
                self.timers.set(due.map_or(AT_END, |times| times.value(row)), *key);
                self.timed += 1;
            }
        }
        Ok(keys)
    }

    fn insert(&mut self, key: u32, row: Entry, emitted: i32) {
        let (partition, id) = (&mut self.partitions[key], row.id);
        partition
            .rows
            .insert(row, is_before(Comparator(&self.spec.order, &self.buffer.store), row));
        partition.emitted += u32::from(emitted > 0);
        set_slot(&mut self.emitted_ranks, id, emitted);
        self.mark_changed(key);
    }

    fn mark_changed(&mut self, key: u32) {
        if self.spec.retracts && !std::mem::replace(&mut self.partitions[key].is_changed, true) {
            self.changed.push(key);
        }
    }

    /// Moves the rows that are beyond the limit to `dropped`.
    fn trim(&mut self, key: u32, dropped: &mut Vec<u32>) {
        let partition = &mut self.partitions[key];
        let retained = match self.ranking {
            Ranking::RowNumber => self.limit,
            // Peers can be any number, so they are counted only each time that the rows double.
            _ if partition.rows.len() <= 2 * self.limit.max(partition.trimmed as usize) => return,
            ranking => {
                let (comparator, mut count) = (Comparator(&self.spec.order, &self.buffer.store), 0);
                partition.visit_ranks(ranking, comparator, |_, rank| {
                    count += usize::from(rank <= self.limit);
                    rank <= self.limit
                });
                count
            }
        };
        partition.trimmed = retained as u32;
        while partition.rows.len() > retained
            && let Some(Entry { id, .. }) = partition.rows.pop_last()
        {
            partition.emitted -= u32::from(self.emitted_ranks[id as usize] > 0);
            partition.is_full = true;
            dropped.push(id);
        }
    }

    /// Adds append-only rows, and returns the rows that they push beyond the limit.
    fn append(&mut self, input: &Changes, keys: &[u32]) -> Result<Vec<u32>> {
        let (order, mut dropped) = (&self.spec.order, Vec::new());
        let abbreviated = order.abbreviated_keys(input)?;
        let may_rank = |row: usize| !self.partitions[keys[row]].rejects(abbreviated[row]);
        let may_rank = BooleanBuffer::collect_bool(keys.len(), may_rank);
        // Buffering encodes whole columns, so a few candidates are copied out first.
        let ids = if 2 * may_rank.count_set_bits() < input.len() {
            let candidates = input.filter(&may_rank.clone().into())?;
            self.buffer.apply(&order.with_sort_columns(candidates)?, |_| true)?
        } else {
            let all = order.with_sort_columns(input.clone())?;
            self.buffer.apply(&all, |row| may_rank.value(row))?
        };
        for (row, id) in may_rank.set_indices().zip(ids.into_iter().filter(|id| *id != ABSENT)) {
            if self.partitions[keys[row]].rejects(abbreviated[row]) {
                set_slot(&mut self.emitted_ranks, id, 0);
                dropped.push(id);
                continue;
            }
            self.insert(keys[row], Entry { value: abbreviated[row], id }, 0);
            self.trim(keys[row], &mut dropped);
        }
        Ok(dropped)
    }

    /// Applies insertions and retractions, and returns the retracted rows.
    fn apply(
        &mut self,
        input: &Changes,
        keys: &[u32],
        emitted: impl Fn(usize) -> i32,
    ) -> Result<Vec<u32>> {
        let (spec, mut dropped) = (self.spec.clone(), Vec::new());
        let abbreviated = spec.order.abbreviated_keys(input)?;
        let ids = self.buffer.apply(&spec.order.with_sort_columns(input.clone())?, |_| true)?;
        for (row, id) in ids.into_iter().enumerate() {
            let (key, entry) = (keys[row], Entry { value: abbreviated[row], id });
            if input.weight(row) > 0 {
                self.insert(key, entry, emitted(row));
                continue;
            }
            let comparator = Comparator(&spec.order, &self.buffer.store);
            self.partitions[key].rows.remove(is_before(comparator, entry));
            self.partitions[key].emitted -= u32::from(self.emitted_ranks[id as usize] > 0);
            self.mark_changed(key);
            dropped.push(id);
        }
        Ok(dropped)
    }

    /// Compares a partition's top rows with those emitted, and adds the rows to retract to `old`
    /// and the rows to emit to `new`.
    fn diff_ranks(&mut self, key: u32, old: &mut Ranked, new: &mut Ranked) {
        let (partition, emits_rank) =
            (&mut self.partitions[key], self.spec.output.contains(&self.spec.layout.types.len()));
        let (mut unseen, mut emitted) = (partition.emitted, 0);
        let comparator = Comparator(&self.spec.order, &self.buffer.store);
        partition.visit_ranks(self.ranking, comparator, |id, rank| {
            let is_first = rank <= self.limit;
            if !is_first && unseen == 0 {
                return false;
            }
            let rank = if is_first && emits_rank { rank as i32 } else { i32::from(is_first) };
            let before = std::mem::replace(&mut self.emitted_ranks[id as usize], rank);
            (unseen, emitted) = (unseen - u32::from(before > 0), emitted + u32::from(is_first));
            old.extend((before > 0 && before != rank).then_some((id, before)));
            new.extend((is_first && before != rank).then_some((id, rank)));
            true
        });
        (partition.emitted, partition.is_changed) = (emitted, false);
    }

    fn emit(&self, rows: &Ranked, weight: i32, out: &mut Vec<Changes>) -> Result<()> {
        let (output, width) = (&self.spec.output, self.spec.layout.types.len());
        in_chunks(rows.iter().copied(), |chunk| {
            let (ids, ranks): (Vec<_>, Vec<_>) = chunk.iter().copied().unzip();
            let mut columns = self
                .buffer
                .store
                .gather_some(&ids, output.iter().copied().filter(|c| *c < width))?;
            columns.extend(
                output.contains(&width).then(|| Arc::new(Int32Array::from(ranks)) as ArrayRef),
            );
            out.push(Changes::with_weight(columns, ids.len(), weight)?);
            Ok(())
        })
    }
}

impl Operator for TopN {
    fn push(&mut self, _port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let keys = self.partition_ids(&input)?;
        let dropped = match self.spec.layout.retracts {
            true => self.apply(&input, &keys, |_| 0)?,
            false => self.append(&input, &keys)?,
        };
        let ranked = dropped.iter().map(|id| (*id, self.emitted_ranks[*id as usize]));
        self.emit(&ranked.filter(|(_, rank)| *rank > 0).collect(), -1, out)?;
        self.buffer.remove(&dropped);
        self.buffer.store.compact();
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let (mut old, mut new, mut closed) = (Ranked::new(), Ranked::new(), Vec::new());
        while let Some(key) = self.changed.pop_if(|_| new.len() < OUTPUT_ROWS_PER_CALL) {
            self.diff_ranks(key, &mut old, &mut new);
        }
        while new.len() < OUTPUT_ROWS_PER_CALL
            && let timers @ [_, ..] = &self.timers.take_due(time.evict)[..]
        {
            timers.iter().for_each(|timer| self.partitions[timer.id].rows.prefetch());
            for &Entry { value: due, id: key } in timers {
                if new.len() >= OUTPUT_ROWS_PER_CALL {
                    self.timers.set(due, key);
                    continue;
                }
                self.diff_ranks(key, &mut old, &mut new);
                std::mem::take(&mut self.partitions[key]).rows.extend_ids(&mut closed);
                self.timed -= 1;
            }
        }
        self.emit(&old, -1, out)?;
        self.emit(&new, 1, out)?;
        self.buffer.remove(&closed);
        if new.len() >= OUTPUT_ROWS_PER_CALL {
            return Ok(Flow::More);
        }
        // A partition that has a timer stays until the timer fires.
        let is_live = |partition: &Partition| !partition.rows.is_empty() || partition.has_timer;
        self.partitions.purge(self.buffer.store.len() + self.timed, is_live, []);
        self.buffer.store.compact();
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        let mut all = Vec::with_capacity(self.buffer.store.len());
        self.partitions.iter().for_each(|(_, partition)| partition.rows.extend_ids(&mut all));
        all.chunks(CHUNK_ROWS).try_for_each(|ids| {
            let emitted =
                Int32Array::from_iter_values(ids.iter().map(|id| self.emitted_ranks[*id as usize]));
            let rows = Changes::from_columns(
                self.buffer.store.gather_some(ids, 0..self.spec.layout.types.len())?,
                ids.len(),
            )?;
            to(StateChunk { table: 0, rows: rows.and_columns([Arc::new(emitted) as _])? })
        })
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        let width = self.spec.layout.types.len();
        let (rows, emitted) = (saved.rows.first_columns(width)?, saved.rows.rows.column(width));
        let keys = self.partition_ids(&rows)?;
        self.apply(&rows, &keys, |row| emitted.as_primitive::<Int32Type>().value(row)).map(drop)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let rows = self.buffer.store.len();
        let own = rows * SortedRows::ROW_BYTES + size_of_val(&self.emitted_ranks[..]);
        StateMetrics {
            rows: rows as u64,
            bytes: (own + self.buffer.bytes() + self.partitions.bytes() + self.timers.bytes())
                as u64,
            next_by_watermark: self.timers.next(),
            next_by_clock: None,
        }
    }

    fn buffered(&self, _time: BatchTime) -> BufferedOutput {
        BufferedOutput {
            groups: if self.spec.retracts { 0 } else { self.timed as u64 },
            ..BufferedOutput::default()
        }
    }
}
