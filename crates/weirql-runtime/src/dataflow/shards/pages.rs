//! Rows on disk, grouped by ranges of their key's hash.

use std::mem::take;
use std::ops::RangeInclusive;
use std::sync::Arc;

use weirql_operators::{BufferedOutput, Changes, StateMetrics, key_hashes};
use weirql_types::Result;

use weirql_types::{Blob, SpillFile};

/// What an operator is taken to spend on a row besides its values, until it has been measured.
const ROW_BYTES: usize = 32;
/// One split makes at most this many pages, since one key may be all of the bytes.
const MAX_SPLIT: u64 = 32;

/// What some rows are to an operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PageRows {
    /// Saved state, of this table.
    Table(usize),
    /// Input that it has yet to take, on this port.
    Port(usize),
}

/// The state and the waiting input of the keys in one range of hashes.
#[derive(Default)]
pub(super) struct Page {
    /// In order of arrival, so state comes before input.
    pub(super) blobs: Vec<(PageRows, Blob)>,
    /// The least and the greatest hash that it has been given.
    pub(super) hashes: Option<(u64, u64)>,
    /// Roughly the memory that opening it takes.
    pub(super) estimated_bytes: u64,
    /// Whether it has been given rows since a batch last ended in it.
    pub(super) is_stale: bool,
    /// What the operator said when it was last open.
    pub(super) measure: StateMetrics,
    pub(super) buffered: BufferedOutput,
}

pub(super) struct Pages {
    keys: usize,
    file: Arc<SpillFile>,
    /// The first hash of each page, in order.
    starts: Vec<u64>,
    pub(super) pages: Vec<Page>,
    /// Rows that wait to be written, so that each page gets many at once.
    buffer: Vec<(PageRows, Vec<Changes>)>,
    pub(super) buffered_bytes: u64,
    sizes: PageSizes,
}

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct PageSizes {
    /// The size of a new page. One of twice this is split.
    pub(super) page: u64,
    /// The most that waits to be written.
    buffer: u64,
}

impl PageSizes {
    /// For a shard that has `room` bytes.
    pub(super) fn within(room: u64) -> Self {
        Self {
            page: (room / 8).clamp(16 << 10, 1 << 20),
            buffer: (room / 8).clamp(16 << 10, 64 << 20),
        }
    }
}

impl Pages {
    /// Empty pages, enough for state of this size.
    pub(super) fn new(
        keys: usize,
        file: Arc<SpillFile>,
        sizes: PageSizes,
        estimated_bytes: u64,
    ) -> Self {
        let starts: Vec<_> = cuts(0..=u64::MAX, estimated_bytes / sizes.page + 1).collect();
        let pages = starts.iter().map(|_| Page::default()).collect();
        Self { keys, file, starts, pages, buffer: Vec::new(), buffered_bytes: 0, sizes }
    }

    /// Adds rows, which keep their order among all the rows of their key.
    pub(super) fn add(&mut self, part: PageRows, rows: Changes) -> Result<()> {
        self.buffered_bytes += estimate_bytes(&rows);
        match self.buffer.last_mut() {
            Some((last, run)) if *last == part => run.push(rows),
            _ => self.buffer.push((part, vec![rows])),
        }
        if self.buffered_bytes < self.sizes.buffer { Ok(()) } else { self.flush_buffer() }
    }

    pub(super) fn flush_buffer(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        for (part, run) in take(&mut self.buffer) {
            let Some(rows) = Changes::concat(&run)? else { continue };
            drop(run);
            let mut places = vec![Vec::new(); self.pages.len()];
            for (row, hash) in (0_u32..).zip(key_hashes(&rows, self.keys)?) {
                let index = self.starts.partition_point(|start| *start <= hash) - 1;
                let (least, greatest) = self.pages[index].hashes.get_or_insert((hash, hash));
                (*least, *greatest) = (hash.min(*least), hash.max(*greatest));
                places[index].push(row);
            }
            for (page, own) in self.pages.iter_mut().zip(places).filter(|(_, own)| !own.is_empty())
            {
                let own = rows.take(&own.into())?;
                page.blobs.push((part, own.spill(&self.file)?));
                page.estimated_bytes += estimate_bytes(&own);
                page.is_stale = true;
            }
        }
        Ok(())
    }

    /// Splits a page until what is at `index` is small enough to open, or is all one key.
    pub(super) fn split_large(&mut self, index: usize) -> Result<()> {
        while let Page { estimated_bytes, hashes: Some((least, greatest)), .. } = self.pages[index]
            && estimated_bytes > 2 * self.sizes.page
            && least < greatest
        {
            let count = estimated_bytes.div_ceil(self.sizes.page).min(MAX_SPLIT);
            let starts: Vec<_> = cuts(least..=greatest, count).skip(1).collect();
            let (blobs, after) = (take(&mut self.pages[index]).blobs, index + 1..index + 1);
            self.pages.splice(after.clone(), starts.iter().map(|_| Page::default()));
            self.starts.splice(after, starts);
            blobs.into_iter().try_for_each(|(part, blob)| self.add(part, Changes::read(&blob)?))?;
            self.flush_buffer()?;
        }
        Ok(())
    }

    /// Puts state in the place of all that a page has.
    pub(super) fn replace(&mut self, index: usize, state: &[(usize, Changes)]) -> Result<()> {
        let page = &mut self.pages[index];
        page.blobs.clear();
        for run in state.chunk_by(|a, b| a.0 == b.0) {
            for rows in Changes::coalesce(run.iter().map(|(_, rows)| rows.clone()).collect())? {
                page.blobs.push((PageRows::Table(run[0].0), rows.spill(&self.file)?));
            }
        }
        page.hashes.take_if(|_| state.is_empty());
        Ok(())
    }

    /// Gives all the rows, those of each key in order.
    pub(super) fn read_all(
        &self,
        to: &mut dyn FnMut(PageRows, Changes) -> Result<()>,
    ) -> Result<()> {
        let mut written = self.pages.iter().flat_map(|page| &page.blobs);
        written.try_for_each(|(part, blob)| to(*part, Changes::read(&blob)?))?;
        let mut buffer = self.buffer.iter();
        buffer.try_for_each(|(part, run)| run.iter().try_for_each(|rows| to(*part, rows.clone())))
    }
}

fn estimate_bytes(rows: &Changes) -> u64 {
    (rows.bytes() + rows.len() * ROW_BYTES) as u64
}

/// The starts of up to `count` equal parts of a range.
fn cuts(range: RangeInclusive<u64>, count: u64) -> impl Iterator<Item = u64> {
    let width = u128::from(range.end() - range.start()) + 1;
    let count = width.min(count.into());
    (0..count).map(move |part| range.start() + (width * part / count) as u64)
}
