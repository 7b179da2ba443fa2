//! The aggregate's state for one set of key groups.

mod emit_changes;
mod spill;
mod spilled_windows;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::Array;
use weirql_types::{Result, SpillFile};

use self::spill::Spilling;
use self::spilled_windows::SpilledWindows;
use super::changed_groups::ChangedGroups;
use super::key_lookup::find_groups;
use super::output::{OutputBuffer, RowVersion};
use super::panes::Panes;
use super::table::Results;
use super::two_stacks::TwoStacks;
use super::{AggregateSpec, Closing, Emission, Timing, compact, partial};
use crate::lateness::times_of;
use crate::output_order::coalesce_and_sort;
use crate::state::KeyTable;
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics,
    Watermark,
};

const ALL_WINDOWS: Range<i64> = i64::MIN..i64::MAX;

/// The saved table of the groups.
const PANES: usize = 0;
/// The saved table of a batch's input so far, which is empty between batches.
const DELTA: usize = 1;

/// The final aggregation of one shard: merges the partial aggregates of [`crate::PreAggregate`],
/// and emits the results.
pub struct Aggregate {
    spec: Arc<AggregateSpec>,
    panes: Panes,
    /// When changes are emitted, this batch's input is buffered separately, to identify the changed
    /// groups.
    delta: Panes,
    /// Kept between batches, so that windows that close one at a time still share their merging.
    stacks: Option<TwoStacks>,
    changed_groups: Option<ChangedGroups>,
    /// Whether this batch's input has been merged from `delta` into `panes`.
    is_merged: bool,
    /// The window and key id at which the next call resumes this batch's output.
    resume_at: Option<(i64, u32)>,
    /// How many groups the pane that `delta` is being merged into had before.
    known_groups: u32,
    /// The windows that it emits: all, unless it holds one range of [`SpilledWindows`].
    windows: Range<i64>,
    spilling: Option<Spilling>,
    /// If present, it has all the state.
    spilled_windows: Option<Box<SpilledWindows>>,
}

impl Aggregate {
    /// A shard with no state.
    pub fn new(spec: Arc<AggregateSpec>) -> Self {
        Self {
            spec,
            panes: Panes::default(),
            delta: Panes::default(),
            stacks: None,
            changed_groups: None,
            is_merged: false,
            resume_at: None,
            known_groups: 0,
            windows: ALL_WINDOWS,
            spilling: None,
            spilled_windows: None,
        }
    }

    /// Roughly the memory that the state takes, with that which the end of a batch adds.
    fn bytes(&self) -> usize {
        let (tables, count) =
            (self.panes.bytes + self.delta.bytes, self.panes.len().max(self.delta.len()));
        // The stacks take about as much as the panes of one window.
        let window = match self.spec.grid().size as usize {
            1 => 0,
            size => tables / count.max(1) * size.min(count),
        };
        let stacks = self.stacks.as_ref().map_or(0, TwoStacks::bytes).max(window);
        tables + stacks + self.spilled_windows.as_ref().map_or(0, |windows| windows.bytes())
    }

    /// Emits `windows` until `out` is full. If changes are emitted, it skips windows with no new
    /// input.
    ///
    /// `read` returns a window's results for a chunk of key ids, and the id that the next starts at.
    fn emit_windows(
        &mut self,
        windows: Range<i64>,
        version: RowVersion,
        out: &mut OutputBuffer<'_>,
        read: impl Fn(&mut Self, i64, u32) -> Result<(Results, Option<u32>)>,
    ) -> Result<Flow> {
        let only_changed = matches!(self.spec.emission, Emission::Changes { .. });
        let windows = windows.start.max(self.windows.start)..windows.end.min(self.windows.end);
        let (mut from, mut first_id) = self.resume_at.take().unwrap_or((windows.start, 0));
        while let Some(window) =
            next_window(&self.spec, if only_changed { &self.delta } else { &self.panes }, from)
            && window < windows.end
        {
            if out.is_full() {
                self.resume_at = Some((window, first_id));
                return Ok(Flow::More);
            }
            let (results, next) = read(self, window, first_id)?;
            out.add(&self.spec, window, results, version)?;
            (from, first_id) = next.map_or((window + 1, 0), |id| (window, id));
        }
        self.changed_groups = None;
        Ok(Flow::Done)
    }

    fn read(&mut self, window: i64, first_id: u32) -> Result<(Results, Option<u32>)> {
        let (spec, span) = (&*self.spec, self.spec.grid().panes(window));
        if spec.grid().size == 1 {
            let table = &self.panes[&span.start];
            let (ids, next) = table.chunk(first_id);
            return Ok((table.results(&ids)?, next));
        }
        let stacks = match self.stacks.take().filter(|stacks| stacks.covers(span.start)) {
            Some(stacks) => stacks,
            None => TwoStacks::new(spec, &self.panes, span.start, None)?,
        };
        self.stacks.insert(stacks).read(spec, &self.panes, span, first_id, |_| true)
    }

    /// Emits the groups that close as time advances over `progress`, until `out` is full.
    fn emit_closed(
        &mut self,
        progress: &Range<Watermark>,
        out: &mut OutputBuffer<'_>,
    ) -> Result<Flow> {
        let (from, to) = (self.spec.first_open(progress.start), self.spec.first_open(progress.end));
        let Some(time) = self.closes_part_of_a_pane(progress.end) else {
            return self.emit_windows(from..to, RowVersion::New, out, Self::read);
        };
        self.emit_windows(from..to + 1, RowVersion::New, out, |shard, pane, first_id| {
            if pane < to {
                return shard.read(pane, first_id);
            }
            let table = &shard.panes[&pane];
            let (ids, next) = table.chunk(first_id);
            Ok((table.results(&table.filter_by_time(ids, |own| own <= time)?)?, next))
        })
    }

    /// When event time is a key: the current time, if it closes some groups of the first open pane.
    fn closes_part_of_a_pane(&self, progress: Watermark) -> Option<i64> {
        let earliest = self.panes.get(&self.spec.first_open(progress))?.earliest?;
        progress.instant().filter(|time| earliest <= *time)
    }

    /// Creates a global aggregate's only group, if this batch is to emit its row.
    fn open_global(&mut self, progress: Watermark) -> Result<()> {
        let panes = match self.spec.emission {
            // Spark repeats the row in every batch. In a changelog, an unchanged row is skipped.
            Emission::Changes { retractions: true } if !self.panes.is_empty() => return Ok(()),
            Emission::Closed if progress != Watermark::End => return Ok(()),
            Emission::Changes { .. } => &mut self.delta,
            Emission::Closed | Emission::Snapshot => &mut self.panes,
        };
        panes.edit(&self.spec, 0, |table| table.intern(&[], 1).map(drop))
    }

    /// Evicts the closed groups. When event time is a key, they may be only part of a pane.
    fn evict(&mut self, progress: Watermark) -> Result<()> {
        let spec = &*self.spec;
        let first_open = spec.grid().first_pane(spec.first_open(progress));
        self.panes.drop_before(first_open);
        self.stacks.take_if(|stacks| !stacks.covers(first_open));
        let Some(time) = self.closes_part_of_a_pane(progress) else { return Ok(()) };
        self.panes.edit(spec, first_open, |table| {
            table.retain(spec, |table, ids| table.filter_by_time(ids, |own| own > time))
        })
    }
}

impl OperatorSpec for AggregateSpec {
    fn keys(&self) -> usize {
        self.keys
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(Aggregate::new(self))
    }

    fn works_every_batch(&self) -> bool {
        self.emission == Emission::Snapshot || self.is_global()
    }

    fn works_when_muted(&self) -> bool {
        self.is_global()
    }

    fn compact_input(&self, chunks: &[Changes]) -> Option<Result<Vec<Changes>>> {
        compact::is_exact(self).then(|| compact::compact_input(self, chunks))
    }

    fn input_is_due(&self, input: &Changes) -> Option<i64> {
        match (&self.timing, self.closing) {
            _ if self.emission != Emission::Closed => None,
            (_, Closing::Never) => Some(i64::MAX),
            (Timing::Windows { windows, .. }, Closing::Watermark) => {
                let pane = partial::panes(input, self).iter().min()?;
                Some(windows.bounds(self.grid().windows(*pane).start).end)
            }
            _ => None,
        }
    }

    fn coalesce_output(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        coalesce_and_sort(
            parts,
            self.keys + usize::from(matches!(self.timing, Timing::Windows { .. })),
        )
    }
}

impl Operator for Aggregate {
    fn push(&mut self, _port: usize, input: Changes, _out: &mut Vec<Changes>) -> Result<Flow> {
        let (table, panes) = match self.spec.emission {
            Emission::Changes { .. } => (DELTA, &mut self.delta),
            Emission::Closed | Emission::Snapshot => (PANES, &mut self.panes),
        };
        if let Some(windows) = &mut self.spilled_windows {
            return windows.add(StateChunk { table, rows: input }).map(|()| Flow::Done);
        }
        partial::decode(&input, &self.spec, &mut |number, groups| {
            if let Some(stacks) = &mut self.stacks
                && !stacks.try_merge(number, &groups)?
            {
                self.stacks = None;
            }
            panes.edit(&self.spec, number, |table| table.merge(&groups))
        })?;
        self.spill_if_due().map(|()| Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        if let Some(windows) = &mut self.spilled_windows {
            let flow = windows.end_batch(time, out)?;
            if flow == Flow::Done {
                self.unspill_windows()?;
            }
            return Ok(flow);
        }
        let (progress, emission) = (self.spec.progress(time), self.spec.emission);
        let (from, out) = (self.spec.first_open(progress.start), &mut OutputBuffer::new(out));
        if self.spec.is_global() && progress.start != Watermark::End {
            self.open_global(progress.end)?;
        }
        let flow = match emission {
            Emission::Changes { .. } if time.is_muted => self.merge_delta(i64::MAX, false, out)?,
            _ if time.is_muted => Flow::Done,
            Emission::Closed => self.emit_closed(&progress, out)?,
            Emission::Snapshot => {
                self.emit_windows(i64::MIN..i64::MAX, RowVersion::New, out, Self::read)?
            }
            Emission::Changes { retractions } if self.spec.grid().size == 1 => {
                self.merge_delta(from, retractions, out)?
            }
            Emission::Changes { retractions } => self.emit_overlapping(from, retractions, out)?,
        };
        match emission {
            _ if flow == Flow::More => {}
            Emission::Snapshot => self.stacks = None,
            _ if !progress.is_empty() => self.evict(progress.end)?,
            _ => {}
        }
        Ok(flow)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        if let Some(windows) = &self.spilled_windows {
            return windows.save(to);
        }
        self.panes.partials(&self.spec, &mut |rows| to(StateChunk { table: PANES, rows }))?;
        self.delta.partials(&self.spec, &mut |rows| to(StateChunk { table: DELTA, rows }))
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let (spec, keys) = (&*self.spec, &keys.rows.columns()[..self.spec.keys]);
        find_groups(spec, &self.panes, keys, &mut |pane, table, _, ids| {
            table.partials(spec, pane, ids, &mut |rows| to(StateChunk { table: PANES, rows }))
        })
    }

    fn next_by_watermark(&self, rows: &Changes, time: BatchTime) -> Result<Vec<i64>> {
        let (spec, keys) = (&*self.spec, &rows.rows.columns()[..self.spec.keys]);
        let mut next = vec![i64::MAX; rows.len()];
        match &spec.timing {
            _ if spec.closing != Closing::Watermark => {}
            Timing::None => {}
            Timing::Key(column) => {
                let times = times_of(&keys[*column]);
                find_groups(spec, &self.panes, keys, &mut |_, _, rows, _| {
                    let rows =
                        rows.iter().map(|row| *row as usize).filter(|row| times.is_valid(*row));
                    rows.for_each(|row| next[row] = times.value(row));
                    Ok(())
                })?;
            }
            Timing::Windows { .. } if keys.is_empty() => next.fill(i64::MIN),
            Timing::Windows { windows, .. } => {
                // A key has a row for each of its panes, and is looked up once.
                let mut distinct = KeyTable::new(&spec.layout);
                let ids = distinct.intern(keys, rows.len())?;
                let keys = distinct.columns(&Vec::from_iter(0..distinct.len() as u32))?;
                let mut by_id = vec![i64::MAX; distinct.len()];
                let first_open = spec.first_open(spec.progress(time).end);
                find_groups(spec, &self.panes, &keys, &mut |pane, _, ids, _| {
                    if let Some(window) = first_window(spec, pane, first_open) {
                        let end = windows.bounds(window).end;
                        ids.iter()
                            .for_each(|id| by_id[*id as usize] = end.min(by_id[*id as usize]));
                    }
                    Ok(())
                })?;
                next = ids.into_iter().map(|id| by_id[id as usize]).collect();
            }
        }
        Ok(next)
    }

    fn spill(&mut self, file: &Arc<SpillFile>, room: usize) -> Result<()> {
        self.spilling = Some(Spilling { file: file.clone(), room, threshold: room / 2 });
        self.spill_if_due()
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        if let Some(windows) = &mut self.spilled_windows {
            return windows.add(saved);
        }
        self.stacks = None;
        let panes = if saved.table == DELTA { &mut self.delta } else { &mut self.panes };
        panes.merge(&self.spec, &saved.rows)?;
        self.spill_if_due()
    }

    fn measure(&self, time: BatchTime) -> StateMetrics {
        let spec = &*self.spec;
        let spilled = self.spilled_windows.as_deref();
        let next = match &spec.timing {
            Timing::Windows { windows, .. } => {
                let first_open = spec.first_open(spec.progress(time).end);
                let next = match spilled
                    .and_then(SpilledWindows::first_pane)
                    .filter(|_| first_open < i64::MAX)
                {
                    Some(pane) => Some(spec.grid().windows(pane).start.max(first_open)),
                    None => next_window(spec, &self.panes, first_open),
                };
                next.map(|next| windows.bounds(next).end)
            }
            Timing::Key(_) => self.panes.values().next().and_then(|table| table.earliest),
            Timing::None => None,
        };
        StateMetrics {
            rows: (self.panes.rows + spilled.map_or(0, SpilledWindows::rows)) as u64,
            bytes: self.bytes() as u64,
            next_by_watermark: next.filter(|_| spec.closing == Closing::Watermark),
            next_by_clock: next.filter(|_| spec.closing == Closing::Clock),
        }
    }

    fn buffered(&self, time: BatchTime) -> BufferedOutput {
        let mut buffered = BufferedOutput::default();
        if self.spec.emission != Emission::Closed {
            return buffered;
        }
        let first_open = self.spec.first_open(self.spec.progress(time).end);
        for windows in self.spilled_windows.iter().flat_map(|spilled| spilled.open_windows()) {
            buffered.windows.push(windows.start.max(first_open)..windows.end);
        }
        for (pane, table) in self.panes.iter() {
            if let Timing::Windows { .. } = self.spec.timing {
                let windows = self.spec.grid().windows(*pane);
                buffered.windows.push(windows.start.max(first_open)..windows.end);
            } else {
                buffered.groups += table.keys.len() as u64;
            }
        }
        buffered
    }
}

/// The first window from `from` on that has one of these panes.
fn next_window(spec: &AggregateSpec, panes: &Panes, from: i64) -> Option<i64> {
    let (pane, _) = panes.range(spec.grid().first_pane(from)..).next()?;
    first_window(spec, *pane, from)
}

/// The first window from `from` on that has this pane.
fn first_window(spec: &AggregateSpec, pane: i64, from: i64) -> Option<i64> {
    (pane >= spec.grid().first_pane(from)).then(|| spec.grid().windows(pane).start.max(from))
}
