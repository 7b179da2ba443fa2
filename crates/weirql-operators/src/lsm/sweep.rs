//! Takes the keys on disk through the end of a micro-batch.
//!
//! Keys are independent, so a page of them can go through the batch by itself. Only the keys that
//! have input or a timer are read. They then stay in memory if there is room, and otherwise go to a
//! new run.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use weirql_types::{CHUNK_BYTES, Result};

use super::cursor::{Cursor, Found, Wanted, WantedSlots};
use super::key_set::KeySet;
use super::merge::{FoundRows, MergeReader};
use super::pending_input::is_few;
use super::run::{RunView, SegmentKind};
use super::save::Save;
use super::slot::{Pager, Slots, SlottedRows};
use super::{KeyedState, RunWriter, SpillContext};
use crate::{
    BatchTime, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics, Watermark,
};

/// With a row of input for every so many on disk, it costs less to rewrite all the state than to
/// pick out keys and compact later. New keys do not count, and are taken to be as many as last time.
const DENSE_INPUT: i64 = 4;

pub(super) struct Sweep {
    time: BatchTime,
    input: Cursor,
    runs: MergeReader,
    /// By run.
    due: Vec<Due>,
    pager: Pager,
    page: Option<Page>,
    writer: RunWriter<'static>,
    /// Whether the batch has few enough keys for them to stay in memory, and whether some could not.
    admits: bool,
    is_cache_full: bool,
    /// The rows that were on disk when it began.
    rows_before: i64,
}

/// The input of a page, and the state of the keys that have work in it.
type PageRows = (VecDeque<Found>, FoundRows);

/// Which of a run's keys have work in a batch, besides input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Due {
    None,
    /// Those whose timers the watermark fires.
    Timers,
    All,
}

/// Some keys on their way through the batch.
struct Page {
    slots: Slots,
    /// None if the keys have joined those in memory.
    apart: Option<PageOperator>,
    input: VecDeque<Found>,
    /// What the last chunk was answered with.
    flow: Flow,
}

struct PageOperator {
    operator: Box<dyn Operator>,
    /// The keys that get a tombstone if they lose their state, and the size of what was loaded.
    keys: KeySet,
    loaded: StateMetrics,
}

impl Due {
    pub(super) fn of(view: &RunView, spec: &dyn OperatorSpec, time: BatchTime) -> Self {
        let always = if time.is_muted { spec.works_when_muted() } else { spec.works_every_batch() };
        let by_clock = view.run.times.next_by_clock.is_some_and(|due| due <= time.now);
        if always || by_clock || view.is_mid_batch || time.evict == Watermark::End {
            Self::All
        } else if view.next_by_watermark.is_some_and(|due| time.evict.has_reached(due)) {
            Self::Timers
        } else {
            Self::None
        }
    }
}

impl Sweep {
    pub(super) fn new(state: &mut KeyedState, time: BatchTime) -> Result<Self> {
        let pending = take(&mut state.on_disk_mut().pending).builder;
        let fits = state.fits();
        let KeyedState { spec, slots, context, disk, ended, .. } = &*state;
        let runs = disk.as_ref().map_or(&[][..], |disk| &disk.runs);
        let input = RunView::new(Arc::new(pending.finish(time, None, context)?), slots.clone());
        let (rows_before, growth) = disk.as_ref().map_or((0, 0), |disk| (disk.rows, disk.growth));
        let is_dense = !fits && input.size().0 as i64 - growth > rows_before / DENSE_INPUT;
        let due = |view| if is_dense { Due::All } else { Due::of(view, &**spec, time) };
        let due = Vec::from_iter(runs.iter().map(due));
        let whole = runs.iter().zip(&due).filter(|it| *it.1 == Due::All).map(|it| it.0);
        let bytes = whole.chain([&input]).map(|view| view.size().1).sum();
        let has_work = bytes > 0 || due.contains(&Due::Timers);
        let slots = if has_work { slots.clone() } else { slots.end..slots.end };
        Ok(Self {
            time,
            input: Cursor::new(input),
            runs: MergeReader::new(spec.clone(), runs, *ended, context),
            due,
            pager: Pager::new(slots, bytes, context.page_bytes()),
            page: None,
            writer: RunWriter::to_spill_file(context),
            admits: (fits || is_few(bytes, context)) && time.evict != Watermark::End,
            is_cache_full: false,
            rows_before,
        })
    }

    /// Goes on until it has a chunk of output, or is through.
    pub(super) fn advance(
        &mut self,
        state: &mut KeyedState,
        out: &mut Vec<Changes>,
    ) -> Result<Flow> {
        let mut bytes = 0;
        while bytes < CHUNK_BYTES {
            let page = self.page.take().map_or_else(|| self.open_page(state), |it| Ok(Some(it)))?;
            let Some(mut page) = page else { return Ok(Flow::Done) };
            let first = out.len();
            match self.step(&mut page, state, out)? {
                Flow::More => self.page = Some(page),
                Flow::Done => self.close_page(page, state)?,
            }
            bytes += out[first..].iter().map(Changes::bytes).sum::<usize>();
        }
        Ok(Flow::More)
    }

    /// The next page, and what is to be read of it.
    fn find(&mut self) -> Result<Option<(Slots, PageRows)>> {
        let Self { input, runs, due, time, .. } = self;
        self.pager.next(|page, bytes_left| {
            let Some(input) = input.find(page, Wanted::All, bytes_left)? else { return Ok(None) };
            if due.iter().all(|due| *due == Due::All) {
                return Ok(runs.find(page, Wanted::All, bytes_left)?.map(|state| (input, state)));
            }
            let (mut due_rows, mut left) = (Vec::new(), *bytes_left);
            for (cursor, due) in runs.cursors.iter_mut().zip(&*due) {
                let wanted = match due {
                    Due::None => continue,
                    Due::Timers => Wanted::Due(time.evict),
                    Due::All => Wanted::All,
                };
                let Some(found) = cursor.find(page, wanted, &mut left)? else { return Ok(None) };
                due_rows.extend(found);
            }
            let slots = WantedSlots::of(input.iter().chain(&due_rows));
            Ok(runs.find(page, Wanted::Slots(&slots), bytes_left)?.map(|state| (input, state)))
        })
    }

    fn open_page(&mut self, state: &mut KeyedState) -> Result<Option<Page>> {
        let (slots, input, found) = loop {
            match self.find()? {
                None => return Ok(None),
                Some((_, (input, found)))
                    if input.iter().chain(found.iter().flatten()).count() == 0 => {}
                Some((slots, (input, found))) => break (slots, input, found),
            }
        };
        // Room is left for the input of the next batch, and for a table to grow.
        let has_room = state.evictable_bytes() < state.context.max_bytes as u64 / 2;
        self.is_cache_full |= self.admits && !has_room;
        // A single slot may be of any size.
        let stays = self.admits && has_room && (slots.end - slots.start > 1 || state.fits());
        // A tombstone is needed only if a run or a snapshot will be left for it to hide.
        let is_tracked = state.tracks_changes() && self.time.evict != Watermark::End;
        let has_tombstones = is_tracked || self.due.iter().any(|due| *due != Due::All);
        self.runs.lists_keys = stays || has_tombstones;
        let mut apart = (!stays).then(|| state.spec.clone().start());
        let KeyedState { in_memory, disk, dirty, context, .. } = state;
        let (disk, time) = (disk.as_mut().expect("some state is on disk"), self.time);
        let operator = apart.as_mut().unwrap_or(in_memory);
        let before = operator.measure(time);
        // An operator takes one chunk faster than a small one from each run.
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        let keys = self.runs.read(found, &disk.cached, &mut |kind, SlottedRows { rows, .. }| {
            let SegmentKind::Table(table) = kind else { return Ok(()) };
            if slots.end - slots.start > 1 {
                tables.entry(table).or_default().push(rows);
                return Ok(());
            }
            operator.load(StateChunk { table, rows })?;
            if stays { Ok(()) } else { check_size(&mut **operator, &slots, time, context) }
        })?;
        for (table, parts) in tables {
            let mut chunks = Changes::coalesce(parts)?.into_iter();
            chunks.try_for_each(|rows| operator.load(StateChunk { table, rows }))?;
        }
        let loaded = operator.measure(time);
        if stays {
            disk.rows -= loaded.rows as i64 - before.rows as i64;
            keys.for_each(&|_| true, &mut |keys| {
                dirty.iter_mut().try_for_each(|dirty| dirty.add(&keys, context))?;
                disk.cached.insert(&keys).map(drop)
            })?;
        }
        let apart = apart.map(|mut operator| {
            operator.begin_batch(time);
            let keys = if has_tombstones { keys } else { KeySet::new(state.spec.keys()) };
            PageOperator { operator, keys, loaded }
        });
        Ok(Some(Page { slots, apart, input, flow: Flow::Done }))
    }

    /// Makes the next call of the page's operator, and tells whether there are more to make.
    fn step(
        &mut self,
        page: &mut Page,
        state: &mut KeyedState,
        out: &mut Vec<Changes>,
    ) -> Result<Flow> {
        let KeyedState { in_memory, disk, dirty, context, .. } = state;
        let stays = page.apart.is_none();
        let operator = page.apart.as_mut().map_or(in_memory, |apart| &mut apart.operator);
        if page.flow == Flow::More {
            page.flow = operator.resume(out)?;
        } else if let Some((kind, rows)) = self.input.read(&mut page.input)? {
            if let Some(disk) = disk.as_mut().filter(|_| stays) {
                disk.cached.insert(&rows.rows)?;
                dirty.iter_mut().try_for_each(|it| it.add(&rows.rows, context))?;
            }
            match kind {
                SegmentKind::Port(port) => page.flow = operator.push(port, rows.rows, out)?,
                SegmentKind::Table(table) => {
                    operator.load(StateChunk { table, rows: rows.rows })?
                }
                SegmentKind::Tombstones => {}
            }
        } else {
            return if stays { Ok(Flow::Done) } else { operator.end_batch(self.time, out) };
        }
        if !stays && page.flow == Flow::Done {
            check_size(&mut **operator, &page.slots, self.time, context)?;
        }
        Ok(Flow::More)
    }

    fn close_page(&mut self, page: Page, state: &mut KeyedState) -> Result<()> {
        let Some(PageOperator { operator, keys, loaded }) = page.apart else { return Ok(()) };
        let (width, after) = (state.spec.keys(), Some(self.time));
        Save { operator: &*operator, width, after, keys: &keys }
            .all(&mut |kind, rows| self.writer.add(kind, rows))?;
        let size = operator.measure(self.time);
        state.on_disk_mut().replace_rows(loaded, size);
        self.writer.note_clock_timer(size.next_by_clock);
        self.writer.end_page()
    }

    /// Puts the new run in place, once the keys in memory have ended the batch too.
    pub(super) fn finish(self, state: &mut KeyedState) -> Result<()> {
        let Self { time, input, runs, due, writer, is_cache_full, rows_before, .. } = self;
        let kept = runs.cursors.into_iter().zip(due).filter_map(|(cursor, due)| match due {
            Due::None => Some(cursor.view),
            Due::Timers => Some(RunView {
                fired: time.evict,
                next_by_watermark: cursor.next_timer,
                ..cursor.view
            }),
            Due::All => None,
        });
        let disk = state.on_disk_mut();
        (disk.runs, disk.growth) = (kept.collect(), (disk.rows - rows_before).max(0));
        let written =
            writer.finish(time).map(|run| RunView::new(Arc::new(run), state.slots.clone()));
        let has_written = written.is_some() || is_cache_full;
        written.into_iter().for_each(|view| state.add_run(view));
        // The keys that are still in use come back with their next input.
        if is_cache_full {
            state.evict()?;
        }
        state.maintain(has_written, input.view.size().0 as usize)
    }
}

/// Lets a page of one slot spill if it is large, and fails if it is still too large.
fn check_size(
    operator: &mut dyn Operator,
    slots: &Slots,
    time: BatchTime,
    context: &SpillContext,
) -> Result<()> {
    if slots.end - slots.start > 1 {
        return Ok(());
    }
    context.spill_if_large(operator, time)?;
    let most = context.max_key_bytes.max(2 * context.page_bytes()) as u64;
    if operator.measure(time).bytes > most { Err((context.key_too_large)()) } else { Ok(()) }
}
