//! The partitions of some keys, computed when a micro-batch ends.

mod saved;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Int32Type};
use arrow::row::{RowConverter, SortField};
use weirql_types::Result;

use super::functions::{Reach, Run, Runs};
use super::partition::{Partition, Slot, Task};
use super::{Function, OverSpec, Pace, Ranking};
use crate::kept::Kept;
use crate::keys::{ABSENT, KeyMap};
use crate::lateness::times_of;
use crate::row_store::{RowStore, set_slot};
use crate::timers::Timers;
use crate::{BatchTime, Changes, Flow, Held, INSTALMENT_ROWS, Measure, Operator, Saved, Watermark};

pub(super) struct Over {
    spec: Arc<OverSpec>,
    reach: [Reach; 2],
    partitions: KeyMap<Partition>,
    kept: Kept,
    slots: Vec<Slot>,
    /// The results that the output has, which are taken back exactly as they were given.
    results: RowStore,
    seeds: RowStore,
    timers: Timers,
    /// The partitions to look at when the batch ends, and whether it has begun to end.
    queue: Vec<u32>,
    is_ending: bool,
}

impl Over {
    pub(super) fn new(spec: Arc<OverSpec>) -> Self {
        let running = spec.functions.iter().filter_map(Function::running_call);
        let fields = running.flat_map(|call| call.function.state_fields());
        let seed_types: Vec<DataType> = fields.map(|field| field.data_type().clone()).collect();
        let (slots, timers, queue, is_ending) = Default::default();
        Self {
            reach: Reach::of(&spec.functions),
            partitions: KeyMap::new(&spec.layout.types[..spec.keys]),
            kept: Kept::new(&spec.layout),
            results: RowStore::new(&spec.result_types),
            seeds: RowStore::new(&seed_types),
            spec,
            slots,
            timers,
            queue,
            is_ending,
        }
    }

    fn enqueue(&mut self, key: u32) {
        if !std::mem::replace(&mut self.partitions[key].is_queued, true) {
            self.queue.push(key);
        }
    }

    fn remind(&mut self, key: u32, due: i64) {
        let reminder = &mut self.partitions[key].reminder;
        if reminder.is_none_or(|known| due < known) {
            *reminder = Some(due);
            self.timers.set(due, key);
        }
    }

    /// Whether no further row of a partition can be within the limit.
    fn is_full(&self, key: u32) -> bool {
        let (rows, groups) = self.partitions[key].earlier;
        let is_dense = matches!(self.spec.functions[..], [Function::Rank(Ranking::Dense)]);
        self.spec.limit.is_some_and(|limit| limit <= if is_dense { groups } else { rows })
    }

    /// Puts rows in their partitions, and gives the key and id of each.
    fn add(&mut self, input: &Changes) -> Result<Vec<(u32, u32)>> {
        let (spec, columns) = (self.spec.clone(), input.rows.columns());
        let keys = self.partitions.open(&columns[..spec.keys], input.len())?;
        let is_wanted: Vec<_> = keys.iter().map(|key| !self.is_full(*key)).collect();
        let ids = self.kept.apply(input, |row| is_wanted[row])?;
        let (places, values) =
            (spec.order.places(columns)?, spec.order.values(columns, input.len())?);
        let closes =
            if let Pace::ByKey(key) = spec.pace { Some(times_of(&columns[key])) } else { None };
        for (row, (key, id)) in keys.iter().zip(&ids).enumerate().filter(|(row, _)| is_wanted[*row])
        {
            let (place, partition) = (places.of(row), &mut self.partitions[*key]);
            if input.weight(row) < 0 {
                partition.note_change(partition.position(&place, &self.slots));
                self.slots[*id as usize].is_retracted = true;
                continue;
            }
            partition.rows.push(*id);
            let slot = Slot { place, value: values[row], results: ABSENT, is_retracted: false };
            set_slot(&mut self.slots, *id, slot);
            match &closes {
                Some(times) if times.is_valid(row) => self.remind(*key, times.value(row)),
                None if spec.pace != Pace::Endless => self.remind(*key, values[row]),
                _ => {}
            }
        }
        Ok(keys.into_iter().zip(ids).collect())
    }

    fn progress(&self, time: BatchTime) -> Watermark {
        match self.spec.pace {
            _ if time.evict == Watermark::End => Watermark::End,
            Pace::Endless => Watermark::Unset,
            Pace::ByKey(_) | Pace::ByWatermark => time.evict,
            Pace::ByClock => Watermark::At(time.now),
        }
    }

    /// Queues the partitions that are due.
    fn begin_to_end(&mut self, progress: Watermark) {
        let mut due = Vec::new();
        while let Some((time, key)) = self.timers.pop(progress) {
            let partition = self.partitions.get_mut(key);
            due.extend(partition.filter(|all| all.reminder == Some(time)).map(|_| key));
        }
        if progress == Watermark::End {
            due.extend(self.partitions.iter().map(|(key, _)| key));
        }
        due.into_iter().for_each(|key| self.enqueue(key));
        self.queue.reverse();
    }

    fn task(&mut self, key: u32, progress: Watermark) -> Task {
        let partition = &mut self.partitions[key];
        partition.sort(&self.slots).into_iter().for_each(|id| self.kept.remove(id));
        let is_due = partition.reminder.take_if(|due| progress.has_reached(*due)).is_some();
        let progress = match self.spec.pace {
            Pace::ByWatermark | Pace::ByClock => progress,
            _ if is_due || progress == Watermark::End => Watermark::End,
            _ => Watermark::Unset,
        };
        let task = partition.task(&self.slots, self.reach, progress, self.spec.retracts);
        match progress {
            // Nothing comes after, so no running state is to be kept.
            Watermark::End => Task { dropped: usize::MAX, next: None, ..task },
            _ if matches!(self.spec.pace, Pace::Endless | Pace::ByKey(_)) => {
                Task { next: None, ..task }
            }
            _ => task,
        }
    }

    fn carry_out(
        &mut self,
        tasks: &[(u32, Task)],
        time: BatchTime,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        let (mut runs, mut seen, mut wanted, mut seeded, mut seeds) =
            <(Vec<_>, Vec<u32>, Vec<u32>, Vec<_>, Vec<_>)>::default();
        let folds = |task: &Task| self.reach[0].is_all && !matches!(task.dropped, 0 | usize::MAX);
        for (index, (key, task)) in tasks.iter().enumerate() {
            let (partition, first) = (&self.partitions[*key], task.seen.start);
            seen.extend(&partition.rows[task.seen.clone()]);
            wanted.extend(&partition.rows[task.wanted.clone()]);
            seeded.extend((partition.seed != ABSENT).then_some(index));
            seeds.extend(Some(partition.seed).filter(|seed| *seed != ABSENT));
            runs.push(Run {
                length: task.seen.len(),
                wanted: task.wanted.start - first..task.wanted.end - first,
                dropped: if folds(task) { task.dropped } else { 0 },
                earlier: partition.earlier,
            });
        }
        let folding: Vec<_> =
            tasks.iter().filter(|(_, task)| folds(task)).map(|(key, _)| *key).collect();
        let slot = |row: usize| &self.slots[seen[row] as usize];
        let is_first =
            |row: usize| row == 0 || slot(row).place.shared() != slot(row - 1).place.shared();
        let (results, new_seeds) = Runs {
            runs,
            columns: self.kept.store.gather(&seen)?,
            values: (0..seen.len()).map(|row| slot(row).value).collect(),
            is_first: (0..seen.len()).map(is_first).collect(),
            seeded: &seeded,
            seeds: &self.seeds.gather(&seeds)?,
            // Rows that are folded into a seed have to stay before those of later batches.
            first_ordinal: time.batch_id << 32,
        }
        .evaluate(&self.spec.functions)?;
        let places: Vec<u32> = (0..folding.len() as u32).collect();
        for (seed, key) in self.seeds.insert(&new_seeds, &places)?.into_iter().zip(folding) {
            let old = std::mem::replace(&mut self.partitions[key].seed, seed);
            Some(old)
                .into_iter()
                .filter(|old| *old != ABSENT)
                .for_each(|old| self.seeds.remove(old));
        }
        match self.spec.retracts {
            true => self.replace_results(&wanted, results, out),
            false => self.emit(&wanted, results, 1, out),
        }
    }

    /// Gives the rows whose results differ from those that the output has.
    fn replace_results(
        &mut self,
        ids: &[u32],
        results: Vec<ArrayRef>,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        let given: Vec<_> = ids.iter().map(|id| self.slots[*id as usize].results).collect();
        let converter = RowConverter::new(
            self.spec.result_types.iter().cloned().map(SortField::new).collect(),
        )?;
        let old = converter.convert_columns(&self.results.gather(&given)?)?;
        let new = converter.convert_columns(&results)?;
        let differs = |row: &usize| given[*row] == ABSENT || old.row(*row) != new.row(*row);
        let (rows, ids): (Vec<_>, Vec<_>) =
            (0..ids.len()).filter(differs).map(|row| (row as u32, ids[row])).unzip();
        self.retract(&ids, out)?;
        let stored = self.results.insert(&results, &rows)?;
        ids.iter()
            .zip(&stored)
            .for_each(|(id, results)| self.slots[*id as usize].results = *results);
        self.emit(&ids, self.results.gather(&stored)?, 1, out)
    }

    /// Takes back those of the rows that the output has.
    fn retract(&mut self, ids: &[u32], out: &mut Vec<Changes>) -> Result<()> {
        let taken = ids
            .iter()
            .map(|id| (*id, std::mem::replace(&mut self.slots[*id as usize].results, ABSENT)));
        let (ids, given): (Vec<_>, Vec<_>) = taken.filter(|(_, given)| *given != ABSENT).unzip();
        self.emit(&ids, self.results.gather(&given)?, -1, out)?;
        given.into_iter().for_each(|id| self.results.remove(id));
        Ok(())
    }

    fn emit(
        &self,
        ids: &[u32],
        results: Vec<ArrayRef>,
        weight: i32,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        let (output, width) = (&self.spec.output, self.spec.layout.types.len());
        let mut columns =
            self.kept.store.gather_some(ids, output.iter().copied().filter(|c| *c < width))?;
        columns.extend(
            output.iter().filter_map(|column| Some(results[column.checked_sub(width)?].clone())),
        );
        let mut rows = Changes::weighted(columns, vec![weight; ids.len()])?;
        if let Some(limit) = self.spec.limit {
            let ranks = results[0].as_primitive::<Int32Type>();
            rows = rows.filter(&BooleanArray::from_unary(ranks, |rank| rank as u64 <= limit))?;
        }
        out.extend(rows.pieces());
        Ok(())
    }

    /// Drops the rows that a task has no more need of, and the partition if nothing is left.
    fn finish(&mut self, key: u32, task: &Task) {
        let (partition, mut peers) = (&mut self.partitions[key], None);
        let dropped = task.dropped.min(partition.rows.len());
        for id in partition.rows.drain(..dropped) {
            let Slot { place, results, .. } = &self.slots[id as usize];
            partition.earlier.0 += 1;
            partition.earlier.1 += u64::from(peers.replace(place.shared()) != Some(place.shared()));
            self.kept.remove(id);
            Some(*results)
                .into_iter()
                .filter(|id| *id != ABSENT)
                .for_each(|id| self.results.remove(id));
        }
        (partition.sorted, partition.settled) = (partition.rows.len(), task.settled - dropped);
        (partition.changed_from, partition.is_queued) = (None, false);
        let is_remembered =
            self.reach[0].is_all && partition.earlier.0 > 0 && task.dropped != usize::MAX;
        if partition.rows.is_empty() {
            partition.rows = Vec::new();
        }
        if !partition.rows.is_empty() || is_remembered {
            return task.next.into_iter().for_each(|due| self.remind(key, due));
        }
        let seed = self.partitions.remove(key).seed;
        Some(seed)
            .into_iter()
            .filter(|seed| *seed != ABSENT)
            .for_each(|seed| self.seeds.remove(seed));
    }
}

impl Operator for Over {
    fn push(&mut self, _port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let added = self.add(&input)?;
        if self.spec.retracts {
            added.iter().for_each(|(key, _)| self.enqueue(*key));
            let retracted = added.iter().enumerate().filter(|(row, _)| input.weight(*row) < 0);
            self.retract(&retracted.map(|(_, (_, id))| *id).collect::<Vec<_>>(), out)?;
        }
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let progress = self.progress(time);
        if !std::mem::replace(&mut self.is_ending, true) {
            self.begin_to_end(progress);
        }
        let (mut tasks, mut rows) = (Vec::new(), 0);
        while let Some(key) = self.queue.pop_if(|_| rows < INSTALMENT_ROWS) {
            let task = self.task(key, progress);
            rows += 1 + task.seen.len();
            tasks.push((key, task));
        }
        if !tasks.is_empty() {
            self.carry_out(&tasks, time, out)?;
        }
        tasks.iter().for_each(|(key, task)| self.finish(*key, task));
        if !self.queue.is_empty() {
            return Ok(Flow::More);
        }
        self.is_ending = false;
        [&mut self.kept.store, &mut self.results, &mut self.seeds]
            .into_iter()
            .try_for_each(RowStore::tidy)?;
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        self.save_tables(to)
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        self.load_table(saved)
    }

    fn measure(&self, _time: BatchTime) -> Measure {
        let stores = self.kept.bytes() + self.results.bytes() + self.seeds.bytes();
        let own = self.slots.len() * (size_of::<Slot>() + 8)
            + self.partitions.bytes()
            + self.timers.bytes();
        let by_clock = self.spec.pace == Pace::ByClock;
        Measure {
            rows: (self.kept.store.len() + self.seeds.len()) as u64,
            bytes: (stores + own) as u64,
            next_by_watermark: self.timers.next().filter(|_| !by_clock),
            next_by_clock: self.timers.next().filter(|_| by_clock),
        }
    }

    fn held(&self, _time: BatchTime) -> Held {
        let waiting = self.partitions.iter().map(|(_, all)| (all.rows.len() - all.settled) as u64);
        Held { rows: if self.spec.retracts { 0 } else { waiting.sum() }, ..Held::default() }
    }
}
