//! The stage behind every reduction and window. A plain reduction is a window of one batch.

use std::time::Duration;

use weirql_operators::Held;
use weirql_plan::Meaning;
use weirql_types::{Error, Result};

use super::fold::{Fold, Gather};
use super::history::{Historian, History};
use super::two_stacks::combine;
use super::wiring::{Job, Part, Stage, Tap, Tick, guard, jobs};
use crate::run::Tally;

/// A window's extent, in batch intervals. Neither number is zero.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) length: u64,
    pub(super) slide: u64,
}

impl Shape {
    pub(super) fn tumbling(slide: u64) -> Self {
        Self { length: slide, slide }
    }

    /// Checks a window over a stream that has a batch every `step` intervals.
    pub(super) fn new(
        length: Duration,
        slide: Duration,
        interval: Duration,
        step: u64,
    ) -> Result<Self> {
        let unit = span(interval, step);
        let owner = if step == 1 { "the batch interval" } else { "the slide of its input" };
        let count = |name: &str, given: Duration| {
            let steps = given.as_nanos() / unit.as_nanos().max(1);
            let steps = u64::try_from(steps).unwrap_or(u64::MAX);
            if steps > 0 && span(unit, steps) == given {
                return Ok(steps.saturating_mul(step));
            }
            let (below, above) =
                (span(unit, steps.max(1)), span(unit, steps.max(1).saturating_add(1)));
            let cause = format!(
                "the window's {name}, {given:?}, is not a positive multiple of {owner}, {unit:?}"
            );
            Err(Error::query(cause)
                .with_help(format!("use a {name} such as {below:?} or {above:?}")))
        };
        Ok(Self { length: count("length", length)?, slide: count("slide", slide)? })
    }

    /// What the state of a window that `method` made means. The wording is stored, so it stays.
    pub(super) fn meaning(self, method: &str) -> Meaning {
        let batches = |name: &str, count: u64| (format!("{name} in batches"), count.to_string());
        let method = ("method".to_owned(), method.to_owned());
        let facts = vec![method, batches("length", self.length), batches("slide", self.slide)];
        Meaning { part: "window".to_owned(), facts }
    }

    /// The longest run of batches that no window's edge cuts.
    fn pane(self) -> u64 {
        let (mut divisor, mut rest) = (self.length, self.slide);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        divisor
    }
}

/// `count` times `unit`, or the longest duration there is.
pub(super) fn span(unit: Duration, count: u64) -> Duration {
    let nanos = unit.as_nanos().saturating_mul(count.into());
    Duration::from_nanos_u128(nanos.min(Duration::MAX.as_nanos()))
}

pub(super) struct Window<T, F: Fold<T>> {
    gather: Gather<T, F>,
    shape: Shape,
    /// The pane that is filling, and the full ones.
    open: Option<F::Partial>,
    panes: F::Panes,
    /// The latest batch that had elements.
    last_input: Option<u64>,
    /// What a window with no elements gives.
    if_empty: Option<T>,
    consumers: Tap<T>,
    historian: Option<Historian<T>>,
}

impl<T, F: Fold<T>> Window<T, F> {
    pub(super) fn new(
        gather: Gather<T, F>,
        shape: Shape,
        if_empty: Option<T>,
        consumers: Tap<T>,
        historian: Option<Historian<T>>,
    ) -> Self {
        let panes = F::Panes::default();
        Self { gather, shape, open: None, panes, last_input: None, if_empty, consumers, historian }
    }

    /// Adds a batch to its pane.
    fn add(&mut self, batch: u64, partial: Option<F::Partial>) {
        // The batches of a history need not include the one that ended the pane before.
        let end = self.last_input.map(|last| last.next_multiple_of(self.shape.pane()));
        if let Some(end) = end.filter(|end| *end < batch) {
            self.close_pane(end);
        }
        if partial.is_some() {
            self.last_input = Some(batch);
        }
        let fold = &self.gather.fold;
        self.open = combine(self.open.take(), partial, |open, later| fold.merge(open, later));
        if let Some(historian) = &mut self.historian {
            historian.forget(batch.saturating_sub(self.shape.length - 1));
        }
    }

    fn close_pane(&mut self, end: u64) {
        let Shape { length, slide } = self.shape;
        let until_output = (slide - end % slide) % slide;
        // A slide that is longer than the window leaves panes that are in none.
        if let Some(pane) = self.open.take().filter(|_| length != slide && until_output < length) {
            self.gather.fold.push(&mut self.panes, end, pane);
        }
    }

    /// Gives the window that ends with this batch, if any.
    fn end(&mut self, batch: u64) -> Option<Vec<T>> {
        let Shape { length, slide } = self.shape;
        if !batch.is_multiple_of(self.shape.pane()) {
            return None;
        }
        if length == slide {
            let pane = self.open.take();
            return Some(pane.map(|pane| self.gather.fold.elements(pane)).unwrap_or_default());
        }
        self.close_pane(batch);
        let start = batch.saturating_sub(length);
        batch.is_multiple_of(slide).then(|| self.gather.fold.slide(&mut self.panes, start))
    }
}

impl<T: Clone + Send + 'static, F: Fold<T>> Stage for Window<T, F> {
    fn accept(&mut self, part: Part) -> Result<()> {
        self.gather.accept(part)
    }

    fn end_batch(&mut self, tick: Tick, _: &mut Tally) -> Result<Vec<Job>> {
        let (mut partial, Gather { method, fold, .. }) = (self.gather.take()?, &self.gather);
        if let Some(historian) = &mut self.historian
            && let Some(folded) = partial.take()
        {
            let elements = fold.elements(folded);
            historian.record(tick.number, &elements)?;
            partial = guard(method, || fold.fold(elements))?;
        }
        let window = guard(self.gather.method, || {
            self.add(tick.number, partial);
            self.end(tick.number)
        });
        let Some(mut elements) = window? else { return Ok(Vec::new()) };
        if elements.is_empty() {
            elements.extend(self.if_empty.clone());
        }
        Ok(jobs(elements, &self.consumers))
    }

    fn open_windows(&self, batch: u64) -> Held {
        let Shape { length, slide } = self.shape;
        let first_after =
            |batch: u64| i64::try_from(batch / slide).unwrap_or(i64::MAX).saturating_add(1);
        let open = |input: u64| first_after(batch)..first_after(input.saturating_add(length - 1));
        Held { windows: self.last_input.map(open).into_iter().collect(), ..Held::default() }
    }

    fn history(&self) -> Option<&History> {
        self.historian.as_ref().map(|historian| &historian.history)
    }

    fn recall(&mut self, batch: u64, encoded: &[u8]) -> Result<()> {
        let Some(historian) = &mut self.historian else { return Ok(()) };
        let elements = historian.recall(batch, encoded)?;
        guard(self.gather.method, || self.add(batch, self.gather.fold.fold(elements)))
    }

    fn held_rows(&self) -> usize {
        self.gather.fold.rows(&self.panes)
    }
}
