//! The stage that hands whole batches to the program.

use chrono::{DateTime, Utc};
use weirql_types::Result;

use super::fold::{Gather, KeepAll};
use super::wiring::{Job, Part, Stage, Tick};
use crate::run::Tally;

/// What an output did with a batch.
pub(super) enum Delivery {
    /// It took this many elements.
    Written(usize),
    /// Its reader has gone.
    Closed,
}

pub(super) type Deliver<T> = Box<dyn FnMut(DateTime<Utc>, Vec<T>) -> Result<Delivery> + Send>;

pub(super) struct Output<T: Clone + Send + 'static> {
    gather: Gather<T, KeepAll>,
    /// The stream has a batch every so many intervals.
    slide: u64,
    deliver: Deliver<T>,
    is_closed: bool,
}

impl<T: Clone + Send + 'static> Output<T> {
    pub(super) fn new(gather: Gather<T, KeepAll>, slide: u64, deliver: Deliver<T>) -> Self {
        Self { gather, slide, deliver, is_closed: false }
    }
}

impl<T: Clone + Send + 'static> Stage for Output<T> {
    fn accept(&mut self, part: Part) -> Result<()> {
        self.gather.accept(part)
    }

    fn end_batch(&mut self, tick: Tick, tally: &mut Tally) -> Result<Vec<Job>> {
        if tick.number.is_multiple_of(self.slide) {
            match (self.deliver)(tick.time, self.gather.take()?.unwrap_or_default())? {
                Delivery::Written(count) => tally.written += count as u64,
                Delivery::Closed => self.is_closed = true,
            }
        }
        Ok(Vec::new())
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}
