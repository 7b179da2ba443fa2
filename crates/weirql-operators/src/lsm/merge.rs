//! Reads several runs as one: each key from the newest that has it, with its timers up to date.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weirql_types::Result;

use super::SpillContext;
use super::cursor::{Cursor, Found, Wanted};
use super::key_set::KeySet;
use super::run::{Run, RunTimes, RunView, SegmentKind};
use super::save::{RowSink, Save};
use super::slot::{Pager, Slots, SlottedRows, slots_of};
use crate::state::ABSENT;
use crate::{BatchTime, CHUNK_ROWS, Flow, Operator, OperatorSpec, StateChunk};

pub(super) struct MergeReader {
    pub(super) spec: Arc<dyn OperatorSpec>,
    /// Oldest first.
    pub(super) cursors: Vec<Cursor>,
    /// The last batch that has ended.
    time: BatchTime,
    context: SpillContext,
    /// Whether [`Self::read`] gives all the keys that it has read.
    pub(super) lists_keys: bool,
    /// When the clock next closes something of what has been read.
    pub(super) next_by_clock: Option<i64>,
}

/// By run, the rows that have been found in a page.
pub(super) type FoundRows = Vec<VecDeque<Found>>;

impl MergeReader {
    pub(super) fn new(
        spec: Arc<dyn OperatorSpec>,
        runs: &[RunView],
        time: BatchTime,
        context: &SpillContext,
    ) -> Self {
        let (cursors, context) = (runs.iter().cloned().map(Cursor::new).collect(), context.clone());
        Self { spec, cursors, time, context, lists_keys: false, next_by_clock: None }
    }

    /// Pages for reading all the rows in these slots.
    pub(super) fn pager(&self, slots: Slots) -> Pager {
        let bytes = self.cursors.iter().map(|it| it.view.run.size_in(&slots).1).sum();
        Pager::new(slots, bytes, self.context.page_bytes())
    }

    /// As [`Cursor::find`], in every run.
    pub(super) fn find(
        &mut self,
        page: &Slots,
        wanted: Wanted<'_>,
        bytes_left: &mut usize,
    ) -> Result<Option<FoundRows>> {
        let found = self.cursors.iter_mut().map(|cursor| cursor.find(page, wanted, bytes_left));
        found.map(Result::transpose).collect::<Option<Result<_>>>().transpose()
    }

    /// Reads what has been found, but for the keys to `skip`.
    pub(super) fn read(
        &mut self,
        found: FoundRows,
        skip: &KeySet,
        to: RowSink<'_>,
    ) -> Result<KeySet> {
        let (width, time) = (self.spec.keys(), self.time);
        let rows = found.iter().flatten().map(|found| found.slots.len()).sum::<usize>();
        let mut seen = KeySet::with_capacity(width, rows.min(2 * CHUNK_ROWS));
        for (age, (cursor, mut found)) in self.cursors.iter_mut().zip(found).enumerate().rev() {
            let (times, in_newer) = (cursor.view.run.times, seen.len() as u32);
            let mut overdue: Option<(Box<dyn Operator>, KeySet)> = None;
            while let Some((kind, rows)) = cursor.read(&mut found)? {
                let Some(rows) = without(rows, skip)? else { continue };
                let rows = match age {
                    // No run is left for these keys to hide.
                    0 if !self.lists_keys => without(rows, &seen)?,
                    _ => seen
                        .insert(&rows.rows)
                        .and_then(|ids| rows.filter(|at| ids[at] >= in_newer))?,
                };
                let Some(rows) = rows else { continue };
                let (late, current) = match kind {
                    SegmentKind::Table(_) if !cursor.view.is_mid_batch => {
                        split_overdue(rows, times, time)?
                    }
                    _ => (None, Some(rows)),
                };
                if let (SegmentKind::Table(table), Some(late)) = (kind, late) {
                    let start = || (self.spec.clone().start(), KeySet::new(width));
                    let (operator, keys) = overdue.get_or_insert_with(start);
                    keys.insert(&late.rows)?;
                    operator.load(StateChunk { table, rows: late.rows })?;
                    self.context.spill_if_large(&mut **operator, time)?;
                }
                if let Some(rows) = current {
                    let next = times.next_by_clock.filter(|_| kind != SegmentKind::Tombstones);
                    self.next_by_clock = next.into_iter().chain(self.next_by_clock).min();
                    to(kind, rows)?;
                }
            }
            if let Some((mut operator, keys)) = overdue {
                catch_up(&mut *operator, times.saved, time)?;
                let next = operator.measure(time).next_by_clock;
                self.next_by_clock = next.into_iter().chain(self.next_by_clock).min();
                Save { operator: &*operator, width, after: Some(time), keys: &keys }.all(to)?;
            }
        }
        Ok(seen)
    }

    /// Passes on all the state in these slots but that of the keys to `skip`, and `None` after each
    /// page.
    pub(super) fn scan(
        &mut self,
        slots: Slots,
        skip: &KeySet,
        to: &mut dyn FnMut(Option<StateChunk>) -> Result<()>,
    ) -> Result<()> {
        let mut pager = self.pager(slots);
        while let Some((_, found)) = pager.next(|page, left| self.find(page, Wanted::All, left))? {
            self.read(found, skip, &mut |kind, SlottedRows { rows, .. }| match kind {
                SegmentKind::Table(table) => to(Some(StateChunk { table, rows })),
                _ => Ok(()),
            })?;
            to(None)?;
        }
        Ok(())
    }
}

/// Passes on the state that `runs`, oldest first, have of some key groups after the batch at `time`.
pub fn read_runs(
    spec: Arc<dyn OperatorSpec>,
    runs: &[Arc<Run>],
    key_groups: &Range<usize>,
    time: BatchTime,
    context: &SpillContext,
    to: &mut dyn FnMut(StateChunk) -> Result<()>,
) -> Result<()> {
    let (slots, skip) = (slots_of(key_groups), KeySet::new(spec.keys()));
    let views = Vec::from_iter(runs.iter().map(|run| RunView::new(run.clone(), slots.clone())));
    let mut reader = MergeReader::new(spec, &views, time, context);
    reader.scan(slots, &skip, &mut |saved| saved.map_or(Ok(()), &mut *to))
}

/// The rows that have none of these keys, if there are any.
fn without(rows: SlottedRows, keys: &KeySet) -> Result<Option<SlottedRows>> {
    if keys.len() == 0 {
        return Ok(Some(rows));
    }
    keys.find(&rows.rows).and_then(|ids| rows.filter(|row| ids[row] == ABSENT))
}

/// Parts the rows whose timers have fired since they were saved from the others. Such keys were in
/// memory then, or in another process, and their output has been emitted.
fn split_overdue(
    rows: SlottedRows,
    run: RunTimes,
    now: BatchTime,
) -> Result<(Option<SlottedRows>, Option<SlottedRows>)> {
    if run.saved.batch_id >= now.batch_id {
        return Ok((None, Some(rows)));
    }
    if run.next_by_clock.is_some_and(|due| due <= now.now) {
        return Ok((Some(rows), None));
    }
    let Some(timers) = &rows.timers else { return Ok((None, Some(rows))) };
    let has_fired = |row: usize| now.evict.has_reached(timers[row]);
    Ok((rows.filter(has_fired)?, rows.filter(|row| !has_fired(row))?))
}

/// Takes state that was saved after the batch `from` through the batches up to `to`, with no input.
fn catch_up(operator: &mut dyn Operator, from: BatchTime, to: BatchTime) -> Result<()> {
    let before = BatchTime {
        batch_id: to.batch_id - 1,
        late: from.evict,
        evict: to.late,
        previous_now: Some(from.now),
        now: to.previous_now.unwrap_or(from.now),
        is_muted: true,
    };
    let batches = [before, BatchTime { is_muted: true, ..to }];
    for time in batches.into_iter().filter(|time| time.batch_id > from.batch_id) {
        operator.begin_batch(time);
        while operator.end_batch(time, &mut Vec::new())? == Flow::More {}
    }
    Ok(())
}
