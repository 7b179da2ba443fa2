//! The aggregate's state for one set of key groups.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::Int32Array;
use weirql_types::Result;

use super::panes::Panes;
use super::sweep::{Sweep, common_keys};
use super::table::{Results, Table};
use super::touched::Touched;
use super::{AggregateSpec, Closing, Emission, Timing, partial};
use crate::lateness::times_of;
use crate::window::window_column;
use crate::{BatchTime, Changes, Flow, Held, Measure, Operator, PIECE_ROWS, Saved, Watermark};

/// An instalment of output ends with the first window that takes it past this size.
const INSTALMENT_BYTES: usize = 4 << 20;

/// Takes what [`crate::PreAggregate`] gives for one shard, and gives the aggregate's results.
pub struct Aggregate {
    spec: Arc<AggregateSpec>,
    panes: Panes,
    /// When changes are emitted, this batch's input is kept apart: it names the changed groups.
    fresh: Panes,
    /// Kept between batches, so that windows that close one at a time still share their merging.
    sweep: Option<Sweep>,
    touched: Option<Touched>,
    /// Whether this batch's input has been merged from `fresh` into `panes`.
    is_merged: bool,
    /// Where the next instalment of this batch's output starts.
    resume_at: Option<i64>,
}

impl Aggregate {
    /// A shard with no state.
    pub fn new(spec: Arc<AggregateSpec>) -> Self {
        let (panes, fresh, sweep, touched, is_merged, resume_at) = Default::default();
        Self { spec, panes, fresh, sweep, touched, is_merged, resume_at }
    }

    /// Emits an instalment of `windows`: all their groups or, for changes, the touched ones.
    fn emit_windows(&mut self, windows: Range<i64>, out: &mut Vec<Changes>) -> Result<Flow> {
        let only_touched = matches!(self.spec.emission, Emission::Changes { .. });
        let (mut from, mut bytes) = (self.resume_at.take().unwrap_or(windows.start), 0);
        while let Some(window) =
            next_window(&self.spec, if only_touched { &self.fresh } else { &self.panes }, from)
            && window < windows.end
        {
            if bytes >= INSTALMENT_BYTES {
                self.resume_at = Some(window);
                return Ok(Flow::More);
            }
            let results = if only_touched { self.read_touched(window) } else { self.read(window) }?;
            bytes += emit(&self.spec, window, results, out)?;
            from = window + 1;
        }
        self.touched = None;
        Ok(Flow::Done)
    }

    fn read(&mut self, window: i64) -> Result<Results> {
        let (spec, span) = (&*self.spec, self.spec.grid().panes(window));
        if spec.grid().size == 1 {
            let table = &self.panes[&span.start];
            return table.results(&table.keys.ids());
        }
        let sweep = match self.sweep.take().filter(|sweep| sweep.reaches(span.start)) {
            Some(sweep) => sweep,
            None => Sweep::new(spec, &self.panes, span.start, None)?,
        };
        self.sweep.insert(sweep).read(spec, &self.panes, span, |_| true)
    }

    fn read_touched(&mut self, window: i64) -> Result<Results> {
        let (spec, start) = (&*self.spec, self.spec.grid().first_pane(window));
        if spec.grid().size == 1 {
            let Some(table) = self.panes.get(&start) else { return Ok(Results::default()) };
            return table.results(&common_keys(&self.fresh[&start].keys, &table.keys)?.0);
        }
        let touched = match self.touched.take().filter(|touched| touched.sweep.reaches(start)) {
            Some(touched) => touched,
            None => Touched::new(spec, &self.panes, &self.fresh, start)?,
        };
        self.touched.insert(touched).read(spec, &self.panes, window)
    }

    /// Emits an instalment of the touched groups' old rows if they are wanted, and then their new.
    fn emit_changes(
        &mut self,
        from: i64,
        retractions: bool,
        out: &mut Vec<Changes>,
    ) -> Result<Flow> {
        if !self.is_merged {
            // Spark repeats a global aggregate's row in every batch; as a change that says nothing.
            if self.spec.is_global() && (!retractions || self.panes.is_empty()) {
                self.fresh.edit(&self.spec, 0, |table| table.open(&[], 1))?;
            }
            if retractions {
                let first = out.len();
                let flow = self.emit_windows(from..i64::MAX, out)?;
                for old in &mut out[first..] {
                    old.weights = Some(Int32Array::from_value(-1, old.len()));
                }
                if flow == Flow::More {
                    return Ok(flow);
                }
            }
            for (number, fresh) in self.fresh.iter() {
                let groups = fresh.groups(&fresh.keys.ids())?;
                self.panes.edit(&self.spec, *number, |table| table.merge(&groups))?;
            }
        }
        let flow = self.emit_windows(from..i64::MAX, out)?;
        self.is_merged = flow == Flow::More;
        if flow == Flow::Done {
            self.fresh = Panes::default();
        }
        Ok(flow)
    }

    /// Frees what has closed. Where time is a key, that may be part of a pane.
    fn evict(&mut self, progress: Watermark, out: &mut Vec<Changes>) -> Result<()> {
        let spec = &*self.spec;
        let first_open = spec.grid().first_pane(spec.first_open(progress));
        self.panes.drop_before(first_open);
        self.sweep.take_if(|sweep| !sweep.reaches(first_open));
        let (Timing::Key(_), Watermark::At(time)) = (&spec.timing, progress) else { return Ok(()) };
        self.panes.edit(spec, first_open, |table| {
            let ids = table.keys.ids();
            let times =
                times_of(spec.time_column(&table.keys.columns(&ids)?).expect("the time is a key"));
            let (closed, open): (Vec<_>, Vec<_>) =
                ids.iter().partition(|id| times.value(**id as usize) <= time);
            if closed.is_empty() {
                return Ok(());
            }
            if spec.emission == Emission::Closed {
                emit(spec, first_open, table.results(&closed)?, out)?;
            }
            let kept = table.groups(&open)?;
            *table = Table::new(spec);
            table.merge(&kept)
        })
    }
}

impl Operator for Aggregate {
    fn push(&mut self, _port: usize, input: Changes, _out: &mut Vec<Changes>) -> Result<Flow> {
        let panes = match self.spec.emission {
            Emission::Changes { .. } => &mut self.fresh,
            Emission::Closed | Emission::Snapshot => &mut self.panes,
        };
        for (number, groups) in partial::decode(&input.rows, &self.spec) {
            if let Some(sweep) = &mut self.sweep
                && !sweep.absorb(number, &groups)?
            {
                self.sweep = None;
            }
            panes.edit(&self.spec, number, |table| table.merge(&groups))?;
        }
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let (progress, emission) = (self.spec.progress(time), self.spec.emission);
        let (from, to) = (self.spec.first_open(progress.start), self.spec.first_open(progress.end));
        let mut whole = |windows: Range<i64>| {
            if self.spec.is_global() && !windows.is_empty() {
                self.panes.edit(&self.spec, 0, |table| table.open(&[], 1))?;
            }
            self.emit_windows(windows, out)
        };
        let flow = match emission {
            Emission::Closed => whole(from..to)?,
            Emission::Snapshot => whole(i64::MIN..i64::MAX)?,
            Emission::Changes { retractions } => self.emit_changes(from, retractions, out)?,
        };
        if flow == Flow::More {
            return Ok(flow);
        }
        match emission {
            Emission::Snapshot => self.sweep = None,
            _ if !progress.is_empty() => self.evict(progress.end, out)?,
            _ => {}
        }
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        for (pane, table) in self.panes.iter() {
            for ids in table.keys.ids().chunks(PIECE_ROWS) {
                let rows = partial::encode(vec![*pane; ids.len()], table.groups(ids)?)?;
                to(Saved { table: 0, rows })?;
            }
        }
        Ok(())
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        self.sweep = None;
        partial::decode(&saved.rows.rows, &self.spec).try_for_each(|(number, groups)| {
            self.panes.edit(&self.spec, number, |table| table.merge(&groups))
        })
    }

    fn measure(&self, time: BatchTime) -> Measure {
        let spec = &*self.spec;
        let next = next_window(spec, &self.panes, spec.first_open(spec.progress(time).end));
        let next = next.and_then(|window| spec.close_of(window));
        Measure {
            rows: self.panes.rows as u64,
            bytes: self.panes.bytes as u64,
            next_by_watermark: next.filter(|_| spec.closing == Closing::Watermark),
            next_by_clock: next.filter(|_| spec.closing == Closing::Clock),
        }
    }

    fn held(&self, time: BatchTime) -> Held {
        let mut held = Held::default();
        if self.spec.emission != Emission::Closed {
            return held;
        }
        let first_open = self.spec.first_open(self.spec.progress(time).end);
        for (pane, table) in self.panes.iter() {
            if let Timing::Windows { .. } = self.spec.timing {
                let windows = self.spec.grid().windows(*pane);
                held.windows.push(windows.start.max(first_open)..windows.end);
            } else {
                held.groups += table.keys.len() as u64;
            }
        }
        held
    }
}

/// The first window from `from` on that has one of these panes.
fn next_window(spec: &AggregateSpec, panes: &Panes, from: i64) -> Option<i64> {
    let (pane, _) = panes.range(spec.grid().first_pane(from)..).next()?;
    Some(spec.grid().windows(*pane).start.max(from))
}

/// Gives the bytes that were emitted.
fn emit(
    spec: &AggregateSpec,
    window: i64,
    results: Results,
    out: &mut Vec<Changes>,
) -> Result<usize> {
    let Results { mut columns, len } = results;
    if len == 0 {
        return Ok(0);
    }
    if let Timing::Windows { windows, time_type, .. } = &spec.timing {
        let bounds = windows.bounds(window);
        columns.insert(0, window_column(vec![bounds.start; len], vec![bounds.end; len], time_type));
    }
    let changes = Changes::from_columns(columns, len)?;
    let bytes = changes.rows.get_array_memory_size();
    out.push(changes);
    Ok(bytes)
}
