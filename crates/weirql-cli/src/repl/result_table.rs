//! A query's result as a table in the terminal, which either scrolls or is redrawn in place.

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use weirql::arrow::datatypes::Schema;
use weirql::{Batch, Error};

use super::grid::{Grid, Layout, Row};
use crate::terminal::Size;
use crate::terminal::text::{format_count, format_number};

/// The lines of a table that are not rows.
const BORDER_LINES: usize = 4;
/// How many rows scroll between polls of the keyboard.
const SCROLL_CHUNK_ROWS: usize = 200;

/// What a micro-batch does to the table.
#[derive(Clone, Copy)]
pub(super) enum DisplayMode {
    /// Its rows are printed below the earlier ones.
    Scroll,
    /// Its rows are appended, up to this many in all. The rest are only counted.
    Collect(usize),
    /// It replaces the whole table.
    Replace,
    /// Its rows are inserted or retracted, according to their last column, `_diff`.
    ApplyChanges,
}

pub(super) struct ResultTable {
    mode: DisplayMode,
    grid: Grid,
    /// The rows to show or, when scrolling, those that are not yet printed.
    rows: VecDeque<Row>,
    /// The newest table, of which only the rows that are drawn are turned into text.
    replacement: Option<Batch>,
    /// In [`DisplayMode::ApplyChanges`], the count of each distinct row. Sorting keeps a row in its
    /// place when it changes, since the grouping columns usually come first.
    counts: BTreeMap<Vec<Cell>, usize>,
    /// The last footer with the width and height that it had, until the rows change.
    footer: Option<((usize, usize), Vec<String>)>,
    total: usize,
    shown: usize,
    /// The layout of the rows that have scrolled.
    layout: Option<Layout>,
}

/// A number's sort key, which is 0 for other values, and the text.
type Cell = (TotalOrder, Option<String>);

impl ResultTable {
    pub(super) fn new(schema: &Schema, mode: DisplayMode) -> Self {
        let columns =
            schema.fields().len() - usize::from(matches!(mode, DisplayMode::ApplyChanges));
        Self {
            mode,
            grid: Grid::new(schema.fields()[..columns].iter().map(AsRef::as_ref)),
            rows: VecDeque::new(),
            replacement: None,
            counts: BTreeMap::new(),
            footer: None,
            total: 0,
            shown: 0,
            layout: None,
        }
    }

    pub(super) fn push(&mut self, batch: Batch) -> Result<(), Error> {
        self.footer = None;
        match self.mode {
            DisplayMode::Scroll => {
                self.total += batch.num_rows();
                self.rows.extend(batch.cells()?);
            }
            DisplayMode::Collect(max_rows) => {
                self.total += batch.num_rows();
                self.rows.extend(batch.slice(0, max_rows - self.rows.len()).cells()?);
            }
            DisplayMode::Replace => {
                self.total = batch.num_rows();
                self.replacement = Some(batch);
            }
            DisplayMode::ApplyChanges => batch.cells()?.into_iter().for_each(|row| self.apply(row)),
        }
        Ok(())
    }

    fn apply(&mut self, mut row: Row) {
        let is_added = row.pop().flatten().is_some_and(|diff| !diff.starts_with('-'));
        let cells = row.into_iter().enumerate().map(|(column, text)| {
            let number = text.as_deref().filter(|_| self.grid.is_number(column));
            (TotalOrder(number.and_then(|text| text.parse().ok()).unwrap_or(0.0)), text)
        });
        match self.counts.entry(cells.collect()) {
            entry if is_added => *entry.or_default() += 1,
            Entry::Occupied(entry) if *entry.get() == 1 => _ = entry.remove(),
            Entry::Occupied(mut entry) => *entry.get_mut() -= 1,
            Entry::Vacant(_) => return,
        }
        self.total = if is_added { self.total + 1 } else { self.total - 1 };
    }

    pub(super) fn has_rows_to_scroll(&self) -> bool {
        matches!(self.mode, DisplayMode::Scroll) && !self.rows.is_empty()
    }

    /// If many rows wait to scroll, drops them and only counts later ones, so that a stop is quick.
    pub(super) fn skip_backlog(&mut self) {
        self.footer = None;
        if self.has_rows_to_scroll() && self.rows.len() > SCROLL_CHUNK_ROWS {
            self.rows.clear();
            self.mode = DisplayMode::Collect(0);
        }
    }

    /// The next lines to print permanently. The header is repeated if the column widths change.
    pub(super) fn scroll(&mut self, width: usize) -> Vec<String> {
        self.footer = None;
        let rows: Vec<_> = self.rows.drain(..self.rows.len().min(SCROLL_CHUNK_ROWS)).collect();
        rows.iter().for_each(|row| self.grid.measure(row));
        let (mut lines, mut layout) = (Vec::new(), self.grid.layout(width));
        if self.layout.as_ref() != Some(&layout) {
            self.grid.widen();
            layout = self.grid.layout(width);
            lines.extend(self.layout.replace(layout.clone()).map(|old| old.bottom()));
            lines.extend(self.grid.header(&layout));
        }
        lines.extend(rows.iter().map(|row| layout.row(row)));
        self.shown += rows.len();
        lines
    }

    /// The part of the table that can change, cut to fit `space`.
    pub(super) fn footer(&mut self, space: Size) -> Result<Vec<String>, Error> {
        let size = (space.width, space.height);
        if let Some((_, lines)) = self.footer.as_ref().filter(|(drawn, _)| *drawn == size) {
            return Ok(lines.clone());
        }
        let mut lines = match space.height.saturating_sub(BORDER_LINES) {
            rows if self.total <= rows => self.render(rows, space.width)?,
            rows => self.render(rows.saturating_sub(1), space.width)?,
        };
        lines.truncate(space.height);
        self.footer = Some((size, lines.clone()));
        Ok(lines)
    }

    /// The table with at most `max_rows` rows, taken from both ends if both are known.
    pub(super) fn render(&mut self, max_rows: usize, width: usize) -> Result<Vec<String>, Error> {
        if let Some(layout) = &self.layout {
            return Ok(vec![layout.bottom()]);
        }
        self.shown = self.total.min(max_rows);
        let (head, tail) = match self.mode {
            DisplayMode::Scroll | DisplayMode::Collect(_) => {
                self.shown = self.shown.min(self.rows.len());
                (self.rows.iter().take(max_rows).cloned().collect(), Vec::new())
            }
            DisplayMode::Replace => {
                let (head, tail) = (self.shown.div_ceil(2), self.shown / 2);
                let rows = |from, count| {
                    self.replacement
                        .as_ref()
                        .map_or(Ok(Vec::new()), |all| all.slice(from, count).cells())
                };
                (rows(0, head)?, rows(self.total - tail, tail)?)
            }
            DisplayMode::ApplyChanges => {
                let rows = self.counts.iter().flat_map(|(row, &n)| std::iter::repeat_n(row, n));
                head_and_tail(rows, self.shown, |cells| {
                    cells.iter().map(|cell| cell.1.clone()).collect()
                })
            }
        };
        head.iter().chain(&tail).for_each(|row| self.grid.measure(row));
        let layout = self.grid.layout(width);
        let mut lines = Vec::from(self.grid.header(&layout));
        lines.extend(head.iter().map(|row| layout.row(row)));
        lines.extend((self.shown < self.total).then(|| layout.ellipsis_row()));
        lines.extend(tail.iter().map(|row| layout.row(row)));
        lines.push(layout.bottom());
        Ok(lines)
    }

    /// The number of rows, and what the last table left out.
    pub(super) fn caption(&self, width: usize) -> String {
        let mut caption = format_count(self.total as u64, "row");
        if self.shown < self.total {
            caption += &format!(" ({} shown)", format_number(self.shown as u64));
        }
        if let hidden @ 1.. = self.grid.layout(width).hidden_columns {
            caption += &format!(", {} not shown", format_count(hidden as u64, "column"));
        }
        caption
    }
}

/// The first and the last rows, `count` in all.
fn head_and_tail<T>(
    mut rows: impl DoubleEndedIterator<Item = T>,
    count: usize,
    text: impl Fn(T) -> Row,
) -> (Vec<Row>, Vec<Row>) {
    let head = rows.by_ref().take(count.div_ceil(2)).map(&text).collect();
    let mut tail: Vec<_> = rows.rev().take(count / 2).map(&text).collect();
    tail.reverse();
    (head, tail)
}

/// A number in the order of [`f64::total_cmp`].
#[derive(Clone, Copy)]
struct TotalOrder(f64);

impl Ord for TotalOrder {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for TotalOrder {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for TotalOrder {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for TotalOrder {}
