//! A shard whose state is on disk.
//!
//! Keys are independent, so a page of them can go through a whole micro-batch by itself. Input is
//! put off until the batch ends, and then each page that has work is loaded into an operator, given
//! its input, and saved again.

use std::collections::VecDeque;
use std::sync::Arc;

use weirql_operators::{
    BatchTime, BufferedOutput, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics,
    Watermark,
};
use weirql_types::{Error, Result};

use super::pages::{Page, PageRows, PageSizes, Pages};
use crate::dataflow::budget::Budget;
use weirql_types::{Blob, SpillFile};

/// A chunk of output ends with the first page that takes it past this size.
const OUTPUT_CHUNK_BYTES: usize = 1 << 20;

/// What the paged shards of one stage have in common.
#[derive(Clone)]
pub(super) struct PagingContext {
    pub(super) title: Arc<str>,
    pub(super) spec: Arc<dyn OperatorSpec>,
    pub(super) budget: Arc<Budget>,
    pub(super) file: Arc<SpillFile>,
    pub(super) sizes: PageSizes,
}

pub(super) struct Paged {
    paging: PagingContext,
    pages: Pages,
    /// The page that the batch is ending in, or will next.
    index: usize,
    open: Option<OpenPage>,
}

/// A page on its way through the batch.
struct OpenPage {
    operator: Box<dyn Operator>,
    /// What it has yet to be given.
    blobs: VecDeque<(PageRows, Blob)>,
    chunks: VecDeque<(usize, Changes)>,
    /// What the last chunk was answered with.
    flow: Flow,
}

impl Paged {
    /// Moves an operator's state to disk.
    pub(super) fn new(
        paging: PagingContext,
        operator: &dyn Operator,
        time: BatchTime,
    ) -> Result<Self> {
        let (keys, estimated_bytes) = (paging.spec.keys(), operator.measure(time).bytes);
        let mut pages = Pages::new(keys, paging.file.clone(), paging.sizes, estimated_bytes);
        operator.save(&mut |saved| pages.add(PageRows::Table(saved.table), saved.rows))?;
        Ok(Self { paging, pages, index: 0, open: None })
    }

    /// The memory that it takes between calls.
    pub(super) fn resident_bytes(&self) -> u64 {
        self.pages.buffered_bytes
    }

    /// Measures the pages that have been loaded, as they are after the batch at `time`.
    pub(super) fn measure_loaded(&mut self, time: BatchTime) -> Result<()> {
        self.pages.flush_buffer()?;
        while self.index < self.pages.pages.len() {
            if self.pages.pages[self.index].is_stale {
                self.pages.split_large(self.index)?;
                let operator = self.load_page(time)?;
                self.record_measure(&*operator, time);
            }
            self.index += 1;
        }
        self.index = 0;
        Ok(())
    }

    fn has_work(&self, page: &Page, time: BatchTime) -> bool {
        let StateMetrics { next_by_watermark, next_by_clock, .. } = page.measure;
        let spec = &self.paging.spec;
        let always = if time.is_muted { spec.works_when_muted() } else { spec.works_every_batch() };
        let is_due = time.evict == Watermark::End
            || next_by_watermark.is_some_and(|due| Watermark::At(due) <= time.evict)
            || next_by_clock.is_some_and(|due| due <= time.now);
        !page.blobs.is_empty() && (page.is_stale || always || is_due)
    }

    /// An operator with the state of the current page.
    fn load_page(&self, time: BatchTime) -> Result<Box<dyn Operator>> {
        let mut operator = self.paging.spec.clone().start();
        for (part, blob) in &self.pages.pages[self.index].blobs {
            if let PageRows::Table(table) = *part {
                operator.load(StateChunk { table, rows: Changes::read(&blob)? })?;
                self.check_size(&*operator, time)?;
            }
        }
        Ok(operator)
    }

    fn open_page(&mut self, time: BatchTime) -> Result<OpenPage> {
        let mut operator = self.load_page(time)?;
        operator.begin_batch(time);
        let blobs = std::mem::take(&mut self.pages.pages[self.index].blobs).into();
        Ok(OpenPage { operator, blobs, chunks: VecDeque::new(), flow: Flow::Done })
    }

    fn close_page(&mut self, operator: &dyn Operator, time: BatchTime) -> Result<()> {
        let mut state = Vec::new();
        operator.save(&mut |StateChunk { table, rows }| {
            state.extend((!rows.is_empty()).then_some((table, rows)));
            Ok(())
        })?;
        self.pages.replace(self.index, &state)?;
        self.pages.pages[self.index].is_stale = false;
        self.record_measure(operator, time);
        Ok(())
    }

    fn record_measure(&mut self, operator: &dyn Operator, time: BatchTime) {
        let page = &mut self.pages.pages[self.index];
        (page.measure, page.buffered) = match page.blobs.is_empty() {
            true => Default::default(),
            false => (operator.measure(time), operator.buffered(time).compact()),
        };
        page.estimated_bytes = page.measure.bytes;
    }

    /// Any page but one of a single key can be split.
    fn check_size(&self, operator: &dyn Operator, time: BatchTime) -> Result<()> {
        let PagingContext { title, budget, sizes, .. } = &self.paging;
        let hashes = self.pages.pages[self.index].hashes;
        if hashes.is_some_and(|(least, greatest)| least == greatest)
            && operator.measure(time).bytes > budget.room().max(2 * sizes.page)
        {
            let what = format!("the state of one key in `{title}`");
            return Err(budget.exceeded(&what, "keep fewer rows per key"));
        }
        Ok(())
    }
}

impl OpenPage {
    /// Makes the next call of the operator, and tells whether that has ended the batch.
    fn step(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<bool> {
        while self.chunks.is_empty()
            && let Some((part, blob)) = self.blobs.pop_front()
        {
            if let PageRows::Port(port) = part {
                self.chunks.extend(Changes::read(&blob)?.chunks().map(|chunk| (port, chunk)));
            }
        }
        self.flow = if self.flow == Flow::More {
            self.operator.resume(out)?
        } else if let Some((port, chunk)) = self.chunks.pop_front() {
            self.operator.push(port, chunk, out)?
        } else {
            return Ok(self.operator.end_batch(time, out)? == Flow::Done);
        };
        Ok(false)
    }
}

impl Operator for Paged {
    fn push(&mut self, port: usize, input: Changes, _out: &mut Vec<Changes>) -> Result<Flow> {
        self.pages.add(PageRows::Port(port), input).map(|()| Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        self.pages.flush_buffer()?;
        let mut bytes = 0;
        while bytes < OUTPUT_CHUNK_BYTES {
            let mut open = match (self.open.take(), self.pages.pages.get(self.index)) {
                (Some(open), _) => open,
                (None, Some(page)) if self.has_work(page, time) => {
                    self.pages.split_large(self.index)?;
                    self.open_page(time)?
                }
                (None, Some(_)) => {
                    self.index += 1;
                    continue;
                }
                (None, None) => {
                    self.index = 0;
                    return Ok(Flow::Done);
                }
            };
            let first = out.len();
            if open.step(time, out)? {
                self.close_page(&*open.operator, time)?;
                self.index += 1;
            } else {
                self.check_size(&*open.operator, time)?;
                self.open = Some(open);
            }
            bytes += out[first..].iter().map(Changes::bytes).sum::<usize>();
        }
        Ok(Flow::More)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.pages.read_all(&mut |part, rows| match part {
            PageRows::Table(table) => {
                rows.chunks().try_for_each(|rows| to(StateChunk { table, rows }))
            }
            PageRows::Port(_) => Err(Error::internal("spilled state was saved within a batch")),
        })
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        self.pages.add(PageRows::Table(saved.table), saved.rows)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        self.pages.pages.iter().map(|page| page.measure).sum()
    }

    fn buffered(&self, _time: BatchTime) -> BufferedOutput {
        let mut buffered = BufferedOutput::default();
        self.pages.pages.iter().for_each(|page| buffered.extend(page.buffered.clone()));
        buffered
    }
}
