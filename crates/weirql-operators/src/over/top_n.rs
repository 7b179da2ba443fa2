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
use crate::changes::{chunk_len, in_chunks, is_output_full};
use crate::lateness::times_of;
use crate::state::{ABSENT, AT_END, Entry, InputBuffer, KeyMap, SortedRows, Timers, set_slot};
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, OUTPUT_ROWS_PER_CALL, Operator, StateChunk,
    StateMetrics,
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
    /// How many partitions have a timer, and how many have rows.
    timed: usize,
    occupied: usize,
    timers: Timers,
    /// What is being emitted, while a batch ends.
    diff: Option<Diff>,
}

/// Rows, each with its rank.
type Ranked = Vec<(u32, i32)>;

/// The rows to retract, and then the rows to insert.
struct Diff {
    old: Ranked,
    new: Ranked,
    /// How many of them all have been emitted.
    emitted: usize,
    /// The rows to remove afterwards.
    closed: Vec<u32>,
}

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
        let (emitted_ranks, changed, timed, occupied, timers, diff) = Default::default();
        let limit = limit.min(i32::MAX as u64) as usize;
        Self {
            spec,
            ranking,
            limit,
            partitions,
            buffer,
            emitted_ranks,
            changed,
            timed,
            occupied,
            timers,
            diff,
        }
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
        self.occupied += usize::from(partition.rows.is_empty());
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
            self.occupied -= usize::from(partition.rows.is_empty());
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
            self.occupied -= usize::from(self.partitions[key].rows.is_empty());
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

    /// Compares the next few partitions that have changed or that close.
    fn next_diff(&mut self, time: BatchTime) -> Diff {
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
                self.occupied -= usize::from(!self.partitions[key].rows.is_empty());
                std::mem::take(&mut self.partitions[key]).rows.extend_ids(&mut closed);
                self.timed -= 1;
            }
        }
        Diff { old, new, closed, emitted: 0 }
    }

    /// Emits a chunk of the first `rows`, and returns its length.
    fn emit(&self, rows: &[(u32, i32)], weight: i32, out: &mut Vec<Changes>) -> Result<usize> {
        let (output, width) = (&self.spec.output, self.spec.layout.types.len());
        let store = &self.buffer.store;
        let bytes = |len: usize| store.gathered_bytes(rows[..len].iter().map(|(id, _)| *id));
        let (ids, ranks): (Vec<_>, Vec<_>) =
            rows[..chunk_len(rows.len(), &bytes)].iter().copied().unzip();
        let mut columns = store.gather_some(&ids, output.iter().copied().filter(|c| *c < width))?;
        columns
            .extend(output.contains(&width).then(|| Arc::new(Int32Array::from(ranks)) as ArrayRef));
        out.push(Changes::with_weight(columns, ids.len(), weight)?);
        Ok(ids.len())
    }

    fn find(&self, rows: &Changes) -> Result<Vec<u32>> {
        self.partitions.find(&rows.rows.columns()[..self.spec.keys], rows.len())
    }

    fn save_partitions(
        &self,
        partitions: &mut dyn Iterator<Item = &Partition>,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let (store, mut all) = (&self.buffer.store, Vec::new());
        partitions.for_each(|partition| partition.rows.extend_ids(&mut all));
        let bytes = |ids: &[u32]| store.gathered_bytes(ids.iter().copied());
        in_chunks(all.into_iter(), bytes, |ids| {
            let emitted =
                Int32Array::from_iter_values(ids.iter().map(|id| self.emitted_ranks[*id as usize]));
            let mut columns = store.gather_some(ids, 0..self.spec.layout.types.len())?;
            columns.push(Arc::new(emitted));
            to(StateChunk { table: 0, rows: Changes::from_columns(columns, ids.len())? })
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
        let (retracted, mut emitted): (Ranked, _) =
            (ranked.filter(|(_, rank)| *rank > 0).collect(), 0);
        while emitted < retracted.len() {
            emitted += self.emit(&retracted[emitted..], -1, out)?;
        }
        self.buffer.remove(&dropped);
        self.buffer.store.compact();
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut diff = self.diff.take().unwrap_or_else(|| self.next_diff(time));
        while diff.emitted < diff.old.len() + diff.new.len() {
            diff.emitted += match diff.emitted.checked_sub(diff.old.len()) {
                None => self.emit(&diff.old[diff.emitted..], -1, out)?,
                Some(first) => self.emit(&diff.new[first..], 1, out)?,
            };
            if is_output_full(out) {
                self.diff = Some(diff);
                return Ok(Flow::More);
            }
        }
        self.buffer.remove(&diff.closed);
        if diff.new.len() >= OUTPUT_ROWS_PER_CALL {
            return Ok(Flow::More);
        }
        // A partition that has a timer stays until the timer fires.
        let is_live = |partition: &Partition| !partition.rows.is_empty() || partition.has_timer;
        self.partitions.purge(self.buffer.store.len() + self.timed, is_live, []);
        self.buffer.store.compact();
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.save_partitions(&mut self.partitions.iter().map(|(_, partition)| partition), to)
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let keys = self.find(keys)?;
        self.save_partitions(&mut keys.into_iter().filter_map(|key| self.partitions.get(key)), to)
    }

    fn next_by_watermark(&self, rows: &Changes, _time: BatchTime) -> Result<Vec<i64>> {
        let Finality::ByKey(column) = self.spec.finality else {
            return Ok(vec![AT_END; rows.len()]);
        };
        let has_rows = |key| self.partitions.get(key).is_some_and(|it| !it.rows.is_empty());
        let due =
            |(time, key): (Option<i64>, u32)| time.filter(|_| has_rows(key)).unwrap_or(AT_END);
        Ok(times_of(rows.rows.column(column)).iter().zip(self.find(rows)?).map(due).collect())
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        let width = self.spec.layout.types.len();
        let (rows, emitted) = (saved.rows.first_columns(width)?, saved.rows.rows.column(width));
        let keys = self.partition_ids(&rows)?;
        self.apply(&rows, &keys, |row| emitted.as_primitive::<Int32Type>().value(row)).map(drop)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let rows = self.buffer.store.len();
        // A row also takes room in a `Diff`, where a whole partition may be at once.
        let in_diff = rows.min(2 * self.limit) * size_of::<(u32, i32, u32)>();
        let own = rows * SortedRows::ROW_BYTES + size_of_val(&self.emitted_ranks[..]) + in_diff;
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
            groups: if self.spec.retracts { 0 } else { self.occupied as u64 },
            ..BufferedOutput::default()
        }
    }
}
