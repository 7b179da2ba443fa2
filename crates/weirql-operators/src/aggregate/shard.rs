//! The aggregate's state for one set of key groups.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::Int32Array;
use weirql_types::Result;

use super::panes::Panes;
use super::sweep::{Sweep, block_end, common_keys};
use super::table::{Results, Table};
use super::{AggregateSpec, Closing, Emission, Timing, partial};
use crate::keys::{KeyTable, key_groups};
use crate::window::window_column;
use crate::{BatchTime, Changes, Flow, Held, Measure, Operator, PIECE_ROWS, Saved, Watermark};

/// An instalment of output ends with the first window that takes it past this many rows.
const INSTALMENT_ROWS: usize = 16 * PIECE_ROWS;

/// Takes what [`crate::PreAggregate`] gives for one shard, and gives the aggregate's results.
pub struct Aggregate {
    spec: Arc<AggregateSpec>,
    panes: Panes,
    /// When changes are emitted, this batch's input is kept apart: it names the changed groups.
    fresh: Panes,
    /// Kept between batches, so that windows that close one at a time still share their merging.
    sweep: Option<Sweep>,
    /// Where the next instalment of this batch's output starts.
    resume_at: Option<i64>,
}

impl Aggregate {
    /// A shard with no state.
    pub fn new(spec: Arc<AggregateSpec>) -> Self {
        Self {
            spec,
            panes: Panes::default(),
            fresh: Panes::default(),
            sweep: None,
            resume_at: None,
        }
    }

    /// Emits an instalment of whole windows.
    fn emit_windows(&mut self, windows: Range<i64>, out: &mut Vec<Changes>) -> Result<Flow> {
        let (spec, grid) = (&*self.spec, self.spec.grid());
        let mut from = self.resume_at.take().unwrap_or(windows.start);
        let mut rows = 0;
        while let Some(window) = next_window(spec, &self.panes, from).filter(|w| *w < windows.end) {
            if rows >= INSTALMENT_ROWS {
                self.resume_at = Some(window);
                return Ok(Flow::More);
            }
            let span = grid.panes(window);
            let results = if grid.size == 1 {
                let table = &self.panes[&span.start];
                table.results(&table.keys.ids())?
            } else {
                let sweep = match self.sweep.take().filter(|sweep| sweep.reaches(span.start)) {
                    Some(sweep) => sweep,
                    None => Sweep::new(spec, &self.panes, span.start, None)?,
                };
                self.sweep.insert(sweep).read(spec, &self.panes, span, |_| true)?
            };
            rows += results.len;
            emit(spec, window, results, out)?;
            from = window + 1;
        }
        Ok(Flow::Done)
    }

    /// Emits what `panes` holds for each group that `fresh` touches, in windows from `from` on.
    fn emit_touched(&self, mut from: i64, out: &mut Vec<Changes>) -> Result<()> {
        let (spec, grid) = (&*self.spec, self.spec.grid());
        if grid.size == 1 {
            for (pane, fresh) in self.fresh.iter() {
                let Some(table) = self.panes.get(pane) else { continue };
                emit(spec, *pane, table.results(&common_keys(&fresh.keys, &table.keys)?.0)?, out)?;
            }
            return Ok(());
        }
        while let Some(first) = next_window(spec, &self.fresh, from) {
            let start = grid.first_pane(first);
            let mut keys = KeyTable::new(&spec.layout);
            let mut touches = Vec::new();
            for (pane, table) in self.fresh.range(start..block_end(spec, start) + grid.size) {
                let columns = table.keys.columns(&table.keys.ids())?;
                touches.push((*pane, keys.number(&columns, table.keys.len())?));
            }
            let mut touches = touches.into_iter().peekable();
            let mut sweep = Sweep::new(spec, &self.panes, start, Some(keys))?;
            let mut last_touch = vec![i64::MIN; sweep.keys().len()];
            while let Some(window) = next_window(spec, &self.fresh, from)
                && sweep.reaches(grid.first_pane(window))
            {
                let span = grid.panes(window);
                while let Some((pane, ids)) = touches.next_if(|(pane, _)| *pane < span.end) {
                    ids.iter().for_each(|id| last_touch[*id as usize] = pane);
                }
                let touched = |id: u32| last_touch[id as usize] >= span.start;
                emit(spec, window, sweep.read(spec, &self.panes, span.clone(), touched)?, out)?;
                from = window + 1;
            }
        }
        Ok(())
    }

    fn emit_changes(&mut self, from: i64, retractions: bool, out: &mut Vec<Changes>) -> Result<()> {
        // Spark repeats a global aggregate's row in every batch; as a change that says nothing.
        if self.spec.is_global() && (!retractions || self.panes.is_empty()) {
            self.fresh.edit(&self.spec, 0, |table| table.open(&[], 1))?;
        }
        if retractions {
            let first = out.len();
            self.emit_touched(from, out)?;
            for old in &mut out[first..] {
                old.weights = Some(Int32Array::from_value(-1, old.len()));
            }
        }
        for (number, fresh) in self.fresh.iter() {
            let groups = fresh.groups(&fresh.keys.ids())?;
            self.panes.edit(&self.spec, *number, |table| table.merge(&groups))?;
        }
        self.emit_touched(from, out)?;
        self.fresh = Panes::default();
        Ok(())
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
            let times = spec.times(&table.keys.columns(&ids)?).expect("the time is a key");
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
    fn push(&mut self, input: Changes, _out: &mut Vec<Changes>) -> Result<()> {
        let panes = match self.spec.emission {
            Emission::Changes { .. } => &mut self.fresh,
            Emission::Closed | Emission::Snapshot => &mut self.panes,
        };
        for (number, groups) in partial::decode(&input.rows, &self.spec) {
            self.sweep.take_if(|sweep| sweep.has_read(number));
            panes.edit(&self.spec, number, |table| table.merge(&groups))?;
        }
        Ok(())
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let progress = self.spec.progress(time);
        let from = self.spec.first_open(progress.start);
        let windows = match self.spec.emission {
            Emission::Closed => from..self.spec.first_open(progress.end),
            Emission::Snapshot => i64::MIN..i64::MAX,
            Emission::Changes { retractions } => {
                self.emit_changes(from, retractions, out)?;
                0..0
            }
        };
        if self.spec.is_global() && !windows.is_empty() {
            self.panes.edit(&self.spec, 0, |table| table.open(&[], 1))?;
        }
        if !windows.is_empty() && self.emit_windows(windows, out)? == Flow::More {
            return Ok(Flow::More);
        }
        match self.spec.emission {
            Emission::Snapshot => self.sweep = None,
            _ if !progress.is_empty() => self.evict(progress.end, out)?,
            _ => {}
        }
        Ok(Flow::Done)
    }

    fn save(&self) -> Result<Vec<Saved>> {
        let mut parts = BTreeMap::<usize, Vec<Changes>>::new();
        for (pane, table) in self.panes.iter() {
            let mut ids = table.keys.ids();
            let groups = key_groups(&table.keys.columns(&ids)?, ids.len())?;
            let group = |id: &u32| groups[*id as usize];
            ids.sort_by_key(group);
            for ids in ids.chunk_by(|a, b| group(a) == group(b)) {
                let rows = partial::encode(vec![*pane; ids.len()], table.groups(ids)?)?;
                parts.entry(group(&ids[0])).or_default().push(rows);
            }
        }
        let mut saved = Vec::new();
        for (key_group, parts) in parts {
            saved.extend(Changes::concat(&parts)?.map(|all| Saved { key_group, state: all.rows }));
        }
        Ok(saved)
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        self.sweep = None;
        partial::decode(&saved.state, &self.spec).try_for_each(|(number, groups)| {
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

fn emit(spec: &AggregateSpec, window: i64, results: Results, out: &mut Vec<Changes>) -> Result<()> {
    let Results { mut columns, len } = results;
    if let Timing::Windows { windows, time_type, .. } = &spec.timing {
        let bounds = windows.bounds(window);
        columns.insert(0, window_column(vec![bounds.start; len], vec![bounds.end; len], time_type));
    }
    if len > 0 {
        out.push(Changes::from_columns(columns, len)?);
    }
    Ok(())
}
