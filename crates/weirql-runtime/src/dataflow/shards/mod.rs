//! One operator's state, split by key group among instances that run side by side.

mod limiter;

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use weirql_operators::lsm::{KeyedState, Run, SpillContext};
use weirql_operators::{
    BatchTime, BufferedOutput, Changes, Flow, KEY_GROUPS, OperatorSpec, StateChunk, StateMetrics,
    key_groups_of, partition,
};
use weirql_types::{Error, Result};

pub(super) use self::limiter::StateLimiter;
use super::Share;
use super::meters::Meter;
use crate::{JobQueue, StageIncrement, StageInfo};

/// Fewer rows than this are pushed on the spot: waking another thread would take longer.
const PARALLEL_ROWS: usize = 1024;

/// An operator may keep this much memory however few rows it has.
const RETAINED_BYTES: u64 = 4 << 20;

/// Takes a chunk of output.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Vec<Changes>) -> Result<()>;

pub(super) struct Shards {
    /// Spark's name for the operator, for progress reports.
    pub(super) name: &'static str,
    /// Its line in `EXPLAIN`, by which errors name it.
    pub(super) title: Arc<str>,
    pub(super) spec: Arc<dyn OperatorSpec>,
    /// There are none where the state is another's.
    operators: Vec<KeyedState>,
    /// That of all the shards together.
    spill_context: SpillContext,
    partitioner: Partitioner,
    meter: Arc<Meter>,
    time: BatchTime,
    /// As of the end of the last batch, and with what is on disk.
    measure: StateMetrics,
    /// The measure with the most bytes since the state was last loaded afresh.
    peak: StateMetrics,
    /// As of the last call, and without what is on disk.
    memory_bytes: u64,
    /// What that may grow to during a call, in which nothing can spill.
    max_bytes: u64,
}

/// How rows are divided among the shards.
#[derive(Clone, Copy)]
pub(super) struct Partitioner {
    keys: usize,
    pub(super) shards: usize,
    /// The shards before these, and all there are, if other workers had as many as this one.
    before: usize,
    of: usize,
}

/// What one shard does until it has a chunk to pass on.
type Task = Box<dyn FnMut(&mut KeyedState, &mut Vec<Changes>) -> Result<Flow> + Send>;

/// Names the operator in an error about its state.
fn with_title(error: Error, title: &str) -> Error {
    match error.is_unspillable_state() {
        true => error.context(format_args!("the state of `{title}` cannot spill to disk")),
        false => error,
    }
}

impl Partitioner {
    /// Per shard, its rows in order. Those of other workers are left out.
    pub(super) fn apply(self, chunks: Vec<Changes>) -> Result<Vec<Vec<Changes>>> {
        let mut shards = vec![Vec::new(); self.shards];
        for chunk in chunks.into_iter().filter(|_| self.shards > 0) {
            let parts = shards.iter_mut().zip(self.split(chunk)?);
            parts.filter(|(_, part)| !part.is_empty()).for_each(|(shard, part)| shard.push(part));
        }
        Ok(shards)
    }

    /// The key groups of a range of its shards.
    fn key_groups(self, shards: Range<usize>) -> Range<usize> {
        let first = |shard| key_groups_of(self.before + shard, self.of).start;
        first(shards.start)..first(shards.end)
    }

    fn split(self, chunk: Changes) -> Result<Vec<Changes>> {
        if self.of == 1 {
            return Ok(vec![chunk]);
        }
        partition(&chunk, self.keys, self.of, self.before..self.before + self.shards)
    }
}

impl Shards {
    pub(super) fn new(
        name: &'static str,
        title: Arc<str>,
        spec: Arc<dyn OperatorSpec>,
        Share { worker, workers }: Share,
        threads: usize,
        meter: Arc<Meter>,
    ) -> Self {
        let partitioner = match (spec.keys(), threads.clamp(1, KEY_GROUPS)) {
            (0, _) => Partitioner { keys: 0, shards: usize::from(worker == 0), before: 0, of: 1 },
            (keys, shards) => {
                Partitioner { keys, shards, before: worker * shards, of: workers * shards }
            }
        };
        let shard = |at: usize| KeyedState::new(spec.clone(), &partitioner.key_groups(at..at + 1));
        let operators = (0..partitioner.shards).map(shard).collect();
        let (spill_context, time, measure, peak, memory_bytes) = Default::default();
        Self {
            name,
            title,
            spec,
            operators,
            spill_context,
            partitioner,
            meter,
            time,
            measure,
            peak,
            memory_bytes,
            max_bytes: u64::MAX,
        }
    }

    pub(super) fn partitioner(&self) -> Partitioner {
        self.partitioner
    }

    /// How rows are divided among the workers that have these shards.
    pub(super) fn partitioner_among(&self, workers: usize) -> Partitioner {
        let shards = if self.has_key() { workers } else { 1 };
        Partitioner { shards, before: 0, of: shards, ..self.partitioner }
    }

    pub(super) fn key_groups(&self) -> Range<usize> {
        self.partitioner.key_groups(0..self.partitioner.shards)
    }

    pub(super) fn spill_context(&self) -> SpillContext {
        self.spill_context.clone()
    }

    fn set_spill_context(&mut self, spill_context: SpillContext) {
        let max_bytes = spill_context.max_bytes / self.operators.len().max(1);
        let each = SpillContext { max_bytes, ..spill_context.clone() };
        self.operators.iter_mut().for_each(|shard| shard.set_spill_context(each.clone()));
        self.spill_context = spill_context;
    }

    /// Leaves the state to another round.
    pub(super) fn drop_state(&mut self) {
        (self.operators, self.partitioner.shards) = (Vec::new(), 0);
    }

    pub(super) fn is_stateless_here(&self) -> bool {
        self.operators.is_empty()
    }

    pub(super) fn begin_batch(&mut self, time: BatchTime) {
        self.time = time;
        self.operators.iter_mut().for_each(|operator| operator.begin_batch(time));
    }

    /// Takes each shard's rows for one port.
    pub(super) fn push(
        &mut self,
        port: usize,
        input: Vec<Vec<Changes>>,
        pool: &JobQueue,
        emit: Emit<'_>,
    ) -> Result<()> {
        let widths = input.iter().flatten().map(|chunk| chunk.rows.num_columns());
        self.spill_context.columns = widths.fold(self.spill_context.columns, usize::max);
        let is_small = input.iter().flatten().map(Changes::len).sum::<usize>() < PARALLEL_ROWS;
        let task = |chunks: Vec<Changes>| -> Task {
            let (mut chunks, mut flow) = (chunks.into_iter(), Flow::Done);
            Box::new(move |operator, out| {
                if flow == Flow::More {
                    flow = operator.resume(out)?;
                }
                while flow == Flow::Done
                    && let Some(chunk) = chunks.next()
                {
                    flow = operator.push(port, chunk, out)?;
                }
                Ok(flow)
            })
        };
        self.run(input.into_iter().map(task).collect(), Some(pool).filter(|_| !is_small), emit)
    }

    pub(super) fn end_batch(&mut self, pool: &JobQueue, emit: Emit<'_>) -> Result<()> {
        let time = self.time;
        self.update_measure();
        if self.measure.bytes > self.peak.bytes {
            self.peak = self.measure;
        }
        self.run_each(pool, emit, move |shard, out| shard.end_batch(time, out))?;
        if self.operators.iter().all(KeyedState::is_all_loaded) {
            self.operators.iter_mut().for_each(KeyedState::forget_disk);
        }
        self.update_measure();
        if self.is_mostly_unused() && !self.has_keys_on_disk() {
            self.for_each(pool, KeyedState::rebuild)?;
            self.update_measure();
            self.peak = self.measure;
        }
        Ok(())
    }

    /// Whether most of the state has gone, as after a backlog, and its memory has not. An operator
    /// keeps the room of removed rows for new ones, so only loading it afresh gives that back.
    fn is_mostly_unused(&self) -> bool {
        let (now, peak) = (self.measure, self.peak);
        now.rows < peak.rows / 8 && now.bytes > (peak.bytes / 4).max(RETAINED_BYTES)
    }

    /// Takes the runs of a snapshot after the batch at `time` as its state, which has this `size`.
    pub(super) fn restore(&mut self, runs: &[Arc<Run>], size: StateMetrics, time: BatchTime) {
        let count = self.operators.len() as u64;
        for (shard, number) in self.operators.iter_mut().zip(0..) {
            let (rows, bytes) = ((size.rows + number) / count, size.bytes / count);
            shard.restore(runs, StateMetrics { rows, bytes, ..size }, time);
        }
    }

    /// Is told that all its state is loaded, as it was after the batch at `time`.
    pub(super) fn restored(&mut self, time: BatchTime, pool: &JobQueue) -> Result<()> {
        self.time = time;
        self.for_each(pool, move |shard| shard.restored(time))?;
        self.update_measure();
        Ok(())
    }

    pub(super) fn has_key(&self) -> bool {
        self.spec.keys() > 0
    }

    /// Whether some of its keys may be on disk.
    pub(super) fn has_keys_on_disk(&self) -> bool {
        self.operators.iter().any(KeyedState::has_keys_on_disk)
    }

    fn evictable_bytes(&self) -> u64 {
        self.operators.iter().map(KeyedState::evictable_bytes).sum()
    }

    /// Moves state to disk, between two chunks of input or of saved state: what the operator can
    /// spill by itself, and its keys if that frees little.
    fn spill(&mut self, pool: &JobQueue) -> Result<()> {
        let bytes = self.evictable_bytes();
        tracing::debug!(operator = self.name, bytes, "state spills to disk");
        self.for_each(pool, KeyedState::spill)?;
        if self.has_key() && self.evictable_bytes() > bytes / 4 * 3 {
            self.for_each(pool, KeyedState::evict)?;
        }
        Ok(())
    }

    /// Copies the state that has changed since the last call, or all of it, between two batches.
    /// From then on it notes what changes if it `tracks_changes`.
    pub(super) fn take_increment(
        &mut self,
        tracks_changes: bool,
        pool: &JobQueue,
    ) -> Result<StageIncrement> {
        let is_full = !self.operators.iter().all(KeyedState::tracks_changes);
        let jobs = take(&mut self.operators).into_iter().map(|mut shard| {
            move || shard.take_increment(is_full, tracks_changes).map(|taken| (shard, taken))
        });
        let shards: Vec<_>;
        (self.operators, shards) = pool.run_all(jobs)?.into_iter().unzip();
        self.update_measure();
        let (spec, time, rows) = (self.spec.clone(), self.time, self.measure.rows);
        let spill_context = SpillContext {
            max_bytes: self.spill_context.max_bytes / shards.len().max(1),
            ..self.spill_context()
        };
        let info = StageInfo { spec, time, rows, spill_context, is_full, tracks_changes };
        Ok(StageIncrement { info, shards })
    }

    fn update_measure(&mut self) {
        self.measure = KeyedState::measure_all(&self.operators);
        self.meter.note_state(self.measure);
    }

    /// Makes a call that has no output of every shard.
    fn for_each(
        &mut self,
        pool: &JobQueue,
        call: impl Fn(&mut KeyedState) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        self.run_each(pool, &mut |_| Ok(()), move |shard, _| call(shard).map(|()| Flow::Done))
    }

    /// Runs the same task on every shard.
    fn run_each(
        &mut self,
        pool: &JobQueue,
        emit: Emit<'_>,
        task: impl Fn(&mut KeyedState, &mut Vec<Changes>) -> Result<Flow> + Clone + Send + 'static,
    ) -> Result<()> {
        let tasks = self.operators.iter().map(|_| Box::new(task.clone()) as Task);
        self.run(tasks.collect(), Some(pool), emit)
    }

    /// Runs each shard's task until it is done. Each round's output is passed on while the next
    /// round runs.
    fn run(&mut self, tasks: Vec<Task>, pool: Option<&JobQueue>, emit: Emit<'_>) -> Result<()> {
        let (mut tasks, mut parts): (Vec<_>, _) =
            (tasks.into_iter().map(Some).collect(), Vec::new());
        let (spec, meter) = (self.spec.clone(), self.meter.clone());
        let mut pass_on = |parts: Vec<Changes>| match parts.is_empty() {
            true => Ok(()),
            false => emit(meter.timed(|| spec.coalesce_output(parts))?),
        };
        // Nothing can spill until the tasks are done. An aggregate may double as it merges a batch.
        let most_bytes = self.max_bytes.max(2 * self.memory_bytes);
        let bytes = |all: &[KeyedState]| all.iter().map(KeyedState::memory_bytes).sum::<u64>();
        while tasks.iter().any(Option::is_some) {
            let shards = take(&mut self.operators).into_iter().zip(take(&mut tasks));
            let jobs = shards.map(|(mut operator, mut task)| {
                let (meter, title, mut out) = (self.meter.clone(), self.title.clone(), Vec::new());
                move || {
                    if let Some(step) = &mut task
                        && meter
                            .timed(|| step(&mut operator, &mut out))
                            .map_err(|error| with_title(error, &title))?
                            == Flow::Done
                    {
                        task = None;
                    }
                    Ok((operator, task, out))
                }
            });
            let results = match pool {
                Some(pool) => {
                    let started = pool.start_all(jobs);
                    pass_on(take(&mut parts))?;
                    pool.finish_all(started)
                }
                None => pass_on(take(&mut parts)).and_then(|()| jobs.map(|job| job()).collect()),
            };
            for (operator, task, out) in results? {
                self.operators.push(operator);
                tasks.push(task);
                parts.extend(out);
            }
            if tasks.iter().any(Option::is_some) && most_bytes < bytes(&self.operators) {
                let error = Error::unspillable_state("what one micro-batch adds to it")
                    .with_help("raise --memory-limit, or make its results smaller");
                return Err(with_title(error, &self.title));
            }
        }
        pass_on(parts)?;
        self.memory_bytes = bytes(&self.operators);
        Ok(())
    }

    pub(super) fn save(&mut self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.operators.iter_mut().try_for_each(|operator| operator.save(to))
    }

    pub(super) fn load(&mut self, saved: StateChunk, pool: &JobQueue) -> Result<()> {
        let table = saved.table;
        let task = |mut chunks: Vec<Changes>| -> Task {
            Box::new(move |operator, _| {
                chunks.drain(..).try_for_each(|rows| operator.load(StateChunk { table, rows }))?;
                Ok(Flow::Done)
            })
        };
        let tasks = self.partitioner().apply(vec![saved.rows])?.into_iter().map(task).collect();
        self.run(tasks, Some(pool), &mut |_| Ok(()))
    }

    pub(super) fn is_finished(&self) -> bool {
        !self.is_stateless_here() && self.operators.iter().all(|operator| operator.is_finished())
    }

    pub(super) fn measure(&self) -> StateMetrics {
        self.measure
    }

    /// What it has yet to emit. State on disk is read for that if it `may_buffer`.
    pub(super) fn buffered(&mut self, may_buffer: bool) -> Result<BufferedOutput> {
        let mut buffered = BufferedOutput::default();
        for shard in &mut self.operators {
            buffered.extend(shard.buffered(may_buffer)?);
        }
        self.update_measure();
        Ok(buffered)
    }
}
