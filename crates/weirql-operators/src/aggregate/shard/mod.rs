//! The aggregate's state for one set of key groups.

mod changed;

use std::ops::Range;
use std::sync::Arc;

use weirql_types::Result;

use super::instalment::{Age, Instalment};
use super::panes::Panes;
use super::sweep::Sweep;
use super::table::{Results, Table};
use super::touched::Touched;
use super::{AggregateSpec, Closing, Emission, Timing, partial};
use crate::{BatchTime, Changes, Flow, Held, Measure, Operator, PIECE_ROWS, Saved, Watermark};

/// The saved table of the groups.
const PANES: usize = 0;
/// The saved table of a batch's input so far, which is empty between batches.
const FRESH: usize = 1;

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
    /// The window and key id at which the next instalment of this batch's output starts.
    resume_at: Option<(i64, u32)>,
}

impl Aggregate {
    /// A shard with no state.
    pub fn new(spec: Arc<AggregateSpec>) -> Self {
        let (panes, fresh, sweep, touched, is_merged, resume_at) = Default::default();
        Self { spec, panes, fresh, sweep, touched, is_merged, resume_at }
    }

    /// Emits an instalment of `windows`, or of those that have input if changes are emitted.
    ///
    /// `read` gives a window's results for a piece of key ids, and how many ids there are.
    fn emit_windows(
        &mut self,
        windows: Range<i64>,
        age: Age,
        out: &mut Instalment<'_>,
        read: impl Fn(&mut Self, i64, u32) -> Result<(Results, usize)>,
    ) -> Result<Flow> {
        let only_touched = matches!(self.spec.emission, Emission::Changes { .. });
        let (mut from, mut first_id) = self.resume_at.take().unwrap_or((windows.start, 0));
        while let Some(window) =
            next_window(&self.spec, if only_touched { &self.fresh } else { &self.panes }, from)
            && window < windows.end
        {
            if out.is_full() {
                self.resume_at = Some((window, first_id));
                return Ok(Flow::More);
            }
            let (results, ids) = read(self, window, first_id)?;
            out.add(&self.spec, window, results, age)?;
            first_id += PIECE_ROWS as u32;
            (from, first_id) =
                if first_id < ids as u32 { (window, first_id) } else { (window + 1, 0) };
        }
        self.touched = None;
        Ok(Flow::Done)
    }

    fn read(&mut self, window: i64, first_id: u32) -> Result<(Results, usize)> {
        let (spec, span) = (&*self.spec, self.spec.grid().panes(window));
        if spec.grid().size == 1 {
            let table = &self.panes[&span.start];
            return Ok((table.results(&piece(table, first_id))?, table.keys.len()));
        }
        let sweep = match self.sweep.take().filter(|sweep| sweep.reaches(span.start)) {
            Some(sweep) => sweep,
            None => Sweep::new(spec, &self.panes, span.start, None)?,
        };
        let sweep = self.sweep.insert(sweep);
        Ok((sweep.read(spec, &self.panes, span, first_id, |_| true)?, sweep.len()))
    }

    /// Emits an instalment of the groups that close as time makes this progress.
    fn emit_closed(
        &mut self,
        progress: &Range<Watermark>,
        out: &mut Instalment<'_>,
    ) -> Result<Flow> {
        let (from, to) = (self.spec.first_open(progress.start), self.spec.first_open(progress.end));
        let Some(time) = self.closes_part_of_a_pane(progress.end) else {
            return self.emit_windows(from..to, Age::New, out, Self::read);
        };
        self.emit_windows(from..to + 1, Age::New, out, |shard, pane, first_id| {
            if pane < to {
                return shard.read(pane, first_id);
            }
            let table = &shard.panes[&pane];
            let closed = table.timed(piece(table, first_id), |own| own <= time)?;
            Ok((table.results(&closed)?, table.keys.len()))
        })
    }

    /// Where time is a key: the time so far, if it closes some groups of the first open pane.
    fn closes_part_of_a_pane(&self, progress: Watermark) -> Option<i64> {
        let earliest = self.panes.get(&self.spec.first_open(progress))?.earliest?;
        progress.instant().filter(|time| earliest <= *time)
    }

    /// Gives a global aggregate its row, if this batch is to emit one.
    fn open_global(&mut self, progress: Watermark) -> Result<()> {
        let panes = match self.spec.emission {
            // Spark repeats the row in every batch; as a change that says nothing.
            Emission::Changes { retractions: true } if !self.panes.is_empty() => return Ok(()),
            Emission::Closed if progress != Watermark::End => return Ok(()),
            Emission::Changes { .. } => &mut self.fresh,
            Emission::Closed | Emission::Snapshot => &mut self.panes,
        };
        panes.edit(&self.spec, 0, |table| table.open(&[], 1).map(drop))
    }

    /// Frees what has closed. Where time is a key, that may be part of a pane.
    fn evict(&mut self, progress: Watermark) -> Result<()> {
        let spec = &*self.spec;
        let first_open = spec.grid().first_pane(spec.first_open(progress));
        self.panes.drop_before(first_open);
        self.sweep.take_if(|sweep| !sweep.reaches(first_open));
        let Some(time) = self.closes_part_of_a_pane(progress) else { return Ok(()) };
        self.panes.edit(spec, first_open, |table| {
            table.retain(spec, |table, ids| table.timed(ids, |own| own > time))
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
        let (from, out) = (self.spec.first_open(progress.start), &mut Instalment::new(out));
        if self.spec.is_global() && progress.start != Watermark::End {
            self.open_global(progress.end)?;
        }
        let flow = match emission {
            Emission::Changes { .. } if time.is_muted => self.merge_fresh(i64::MAX, false, out)?,
            _ if time.is_muted => Flow::Done,
            Emission::Closed => self.emit_closed(&progress, out)?,
            Emission::Snapshot => {
                self.emit_windows(i64::MIN..i64::MAX, Age::New, out, Self::read)?
            }
            Emission::Changes { retractions } if self.spec.grid().size == 1 => {
                self.merge_fresh(from, retractions, out)?
            }
            Emission::Changes { retractions } => self.emit_overlapping(from, retractions, out)?,
        };
        match emission {
            _ if flow == Flow::More => {}
            Emission::Snapshot => self.sweep = None,
            _ if !progress.is_empty() => self.evict(progress.end)?,
            _ => {}
        }
        Ok(flow)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        self.panes
            .partials(self.spec.loses_groups(), &mut |rows| to(Saved { table: PANES, rows }))?;
        self.fresh.partials(false, &mut |rows| to(Saved { table: FRESH, rows }))
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        self.sweep = None;
        let panes = if saved.table == FRESH { &mut self.fresh } else { &mut self.panes };
        panes.merge(&self.spec, &saved.rows)
    }

    fn measure(&self, time: BatchTime) -> Measure {
        let spec = &*self.spec;
        let next = match &spec.timing {
            Timing::Windows { windows, .. } => {
                let first_open = spec.first_open(spec.progress(time).end);
                next_window(spec, &self.panes, first_open).map(|next| windows.bounds(next).end)
            }
            Timing::Key(_) => self.panes.values().next().and_then(|table| table.earliest),
            Timing::None => None,
        };
        let sweep = self.sweep.as_ref().map_or(0, Sweep::bytes);
        Measure {
            rows: self.panes.rows as u64,
            bytes: (self.panes.bytes + self.fresh.bytes + sweep) as u64,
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

/// Some thousand of a table's ids.
fn piece(table: &Table, first_id: u32) -> Vec<u32> {
    (first_id..table.keys.len() as u32).take(PIECE_ROWS).collect()
}
