//! An aggregate with no key whose open windows are too many for memory.
//!
//! Input is not merged as it comes, but written in runs that are sorted by pane. The end of a batch
//! goes through the windows in order, a range at a time: it loads the range's panes into a shard of
//! their own, ends the batch there, and writes them back. Rows are merged in the same order as in
//! memory. A range with no input and nothing due stays on disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::{cmp, mem};

use weirql_types::{CHUNK_BYTES, Error, Result, SpillFile};

use super::{Aggregate, DELTA, PANES};
use crate::aggregate::pane_runs::{Block, Run, RunBuffer, read_panes};
use crate::aggregate::{AggregateSpec, Emission};
use crate::{BatchTime, Changes, Flow, Operator, StateChunk};

/// A range of windows is cut once it takes about this much memory, and so is a run.
const RANGE_BYTES: usize = 4 * CHUNK_BYTES;
/// A range may take this much, even if the operator's room is less.
const MIN_ROOM: usize = 8 * RANGE_BYTES;

pub(super) struct SpilledWindows {
    spec: Arc<AggregateSpec>,
    file: Arc<SpillFile>,
    pub(super) room: usize,
    /// The panes as the last batch left them.
    merged: Run,
    /// For each saved table, the runs that have been added since, oldest first, and the next.
    added: [(Vec<Run>, RunBuffer); 2],
    /// While a batch ends: what is left to do, the range under way, and what replaces `merged`.
    tasks: Option<VecDeque<Task>>,
    loaded: Option<Aggregate>,
    rewritten: Run,
}

enum Task {
    Keep(Arc<Block>),
    EndBatch { windows: Range<i64> },
}

impl SpilledWindows {
    pub(super) fn new(spec: Arc<AggregateSpec>, file: Arc<SpillFile>, room: usize) -> Self {
        let (merged, added, tasks, loaded, rewritten) = Default::default();
        Self { spec, file, room, merged, added, tasks, loaded, rewritten }
    }

    pub(super) fn add(&mut self, StateChunk { table, rows }: StateChunk) -> Result<()> {
        let (runs, buffer) = &mut self.added[usize::from(table == DELTA)];
        buffer.push(&self.spec, rows);
        if buffer.bytes > (self.room / 8).min(4 * RANGE_BYTES) {
            runs.push(buffer.write(&self.spec, &self.file)?);
        }
        Ok(())
    }

    /// Writes the rows that wait in memory.
    pub(super) fn flush(&mut self) -> Result<()> {
        for (runs, buffer) in &mut self.added {
            runs.push(buffer.write(&self.spec, &self.file)?);
        }
        Ok(())
    }

    pub(super) fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        for (table, run) in self.runs() {
            run.iter().try_for_each(|block| to(StateChunk { table, rows: block.read()? }))?;
        }
        for table in [PANES, DELTA] {
            let mut chunks = self.added[table].1.chunks.iter().cloned();
            chunks.try_for_each(|rows| to(StateChunk { table, rows }))?;
        }
        Ok(())
    }

    pub(super) fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut tasks = match self.tasks.take() {
            Some(tasks) => tasks,
            None => self.plan(time)?,
        };
        let emitted = out.len();
        while out.len() == emitted {
            if let Some(shard) = &mut self.loaded {
                if shard.end_batch(time, out)? == Flow::Done {
                    self.write_back()?;
                }
                continue;
            }
            match tasks.pop_front() {
                Some(Task::Keep(block)) => self.rewritten.push(block),
                Some(Task::EndBatch { windows }) => self.load(windows, &mut tasks)?,
                None => {
                    (self.merged, self.added) =
                        (mem::take(&mut self.rewritten), Default::default());
                    return Ok(Flow::Done);
                }
            }
        }
        self.tasks = Some(tasks);
        Ok(Flow::More)
    }

    /// The number of panes. Within a batch, one that is in several runs counts for each.
    pub(super) fn rows(&self) -> usize {
        self.blocks().map(|block| block.panes).sum::<usize>() + self.added[PANES].1.rows
    }

    pub(super) fn first_pane(&self) -> Option<i64> {
        let written = self.runs().filter_map(|(_, run)| Some(run.first()?.span.start));
        written.chain(self.added[PANES].1.first_pane).min()
    }

    /// Whether the panes would fit in memory with room to spare.
    pub(super) fn is_small(&self) -> bool {
        self.blocks().map(Block::loaded_bytes).sum::<usize>() <= self.room / 8
    }

    pub(super) fn bytes(&self) -> usize {
        let blocks: usize = self.runs().map(|(_, run)| run.len()).sum();
        let buffers: usize = self.added.iter().map(|(_, buffer)| buffer.bytes).sum();
        blocks * (size_of::<Block>() + 3 * size_of::<usize>()) + buffers
    }

    /// Ranges that have about as many windows as are open. Gaps within a block are not known.
    pub(super) fn open_windows(&self) -> impl Iterator<Item = Range<i64>> {
        self.blocks().map(|block| {
            let (all, first) = (self.windows(block), self.spec.grid().windows(block.span.start));
            let most = (first.end - first.start).saturating_mul(block.panes as i64);
            all.start..all.end.min(all.start.saturating_add(most))
        })
    }

    /// Every run with its table, in the order in which they are merged.
    fn runs(&self) -> impl Iterator<Item = (usize, &Run)> {
        let added = |table: usize| self.added[table].0.iter().map(move |run| (table, run));
        [(PANES, &self.merged)].into_iter().chain(added(PANES)).chain(added(DELTA))
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.runs().flat_map(|(_, run)| run).map(Arc::as_ref)
    }

    /// The windows that a block's panes may be in.
    fn windows(&self, block: &Block) -> Range<i64> {
        let grid = self.spec.grid();
        grid.windows(block.span.start).start..grid.windows(block.span.end - 1).end
    }

    fn plan(&mut self, time: BatchTime) -> Result<VecDeque<Task>> {
        self.flush()?;
        let first_not_due = match self.spec.emission {
            Emission::Snapshot if !time.is_muted => i64::MAX,
            _ => self.spec.first_open(self.spec.progress(time).end),
        };
        let mut blocks = Vec::new();
        for (index, (_, run)) in self.runs().enumerate() {
            blocks.extend(run.iter().map(|block| (self.windows(block), index > 0, block)));
        }
        blocks.sort_by_key(|(windows, ..)| windows.start);
        // Blocks that share windows are rewritten together or not at all.
        let mut end = i64::MIN;
        let clusters = blocks.chunk_by(|(last, ..), (next, ..)| {
            end = end.max(last.end);
            next.start < end
        });
        let mut tasks = VecDeque::new();
        for cluster in clusters {
            let (mut start, mut end, mut bytes) = (cluster[0].0.start, i64::MIN, 0);
            if start >= first_not_due && !cluster.iter().any(|(_, is_added, _)| *is_added) {
                tasks.extend(cluster.iter().map(|(.., block)| Task::Keep(Arc::clone(block))));
                continue;
            }
            for (windows, _, block) in cluster {
                if bytes >= RANGE_BYTES && windows.start > start {
                    tasks.push_back(Task::EndBatch { windows: start..windows.start });
                    (start, bytes) = (windows.start, 0);
                }
                (end, bytes) = (end.max(windows.end), bytes + block.loaded_bytes());
            }
            tasks.push_back(Task::EndBatch { windows: start..end });
        }
        Ok(tasks)
    }

    /// Loads every pane of `windows` into a shard that emits those alone. If they turn out to be too
    /// large, it cuts them into two `tasks` instead.
    fn load(&mut self, windows: Range<i64>, tasks: &mut VecDeque<Task>) -> Result<()> {
        let (grid, room) = (self.spec.grid(), self.room.max(MIN_ROOM));
        let (Range { start, end }, is_one) = (windows.clone(), windows.end - windows.start == 1);
        let panes = grid.first_pane(start)..grid.panes(end - 1).end;
        let mut shard = Aggregate { windows, ..Aggregate::new(self.spec.clone()) };
        shard.spill(&self.file, room)?;
        for (table, run) in self.runs() {
            read_panes(&self.spec, run, &panes, &mut |rows| {
                shard.load(StateChunk { table, rows })
            })?;
            let bytes = shard.panes.bytes + shard.delta.bytes;
            if is_one && bytes > room {
                return Err(Error::unspillable_state("one window")
                    .with_help("use shorter windows or a longer slide, or raise --memory-limit"));
            }
            if !is_one && bytes > room / 2 {
                let larger = cmp::max_by_key(&shard.panes, &shard.delta, |panes| panes.len());
                let middle = larger.keys().nth(larger.len() / 2);
                let cut = middle.map(|pane| grid.windows(*pane).end - 1);
                let cut = cut.filter(|cut| (start + 1..end).contains(cut));
                let cut = cut.unwrap_or(start + (end - start) / 2);
                for windows in [cut..end, start..cut] {
                    tasks.push_front(Task::EndBatch { windows });
                }
                return Ok(());
            }
        }
        self.loaded = Some(shard);
        Ok(())
    }

    /// Writes the loaded panes, less those that the next range loads too.
    fn write_back(&mut self) -> Result<()> {
        let Some(shard) = self.loaded.take() else { return Ok(()) };
        let (spec, mut buffer) = (&*self.spec, RunBuffer::default());
        let end = spec.grid().first_pane(shard.windows.end);
        for (pane, table) in shard.panes.range(..end) {
            table.partials(spec, *pane, &[0], &mut |rows| {
                buffer.push(spec, rows);
                if buffer.bytes > RANGE_BYTES {
                    self.rewritten.extend(buffer.write(spec, &self.file)?);
                }
                Ok(())
            })?;
        }
        self.rewritten.extend(buffer.write(spec, &self.file)?);
        Ok(())
    }
}
