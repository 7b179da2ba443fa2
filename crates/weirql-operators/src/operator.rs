//! What every stateful operator does.

use std::ops::Range;

use arrow::array::RecordBatch;
use weirql_types::Result;

use crate::{BatchTime, Changes};

/// A state machine that takes the pieces of a micro-batch, and then its end.
pub trait Operator: Send {
    /// Takes a piece of input.
    fn push(&mut self, input: Changes, out: &mut Vec<Changes>) -> Result<()>;

    /// Ends the micro-batch. To bound memory it may give its output in instalments: the caller
    /// passes `out` on and calls again with the same time until the answer is [`Flow::Done`].
    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow>;

    /// The state between two micro-batches.
    fn save(&self) -> Result<Vec<Saved>>;

    /// Adds saved state, which may come from an operator that owned other key groups too.
    fn load(&mut self, saved: Saved) -> Result<()>;

    /// Whether it has given all the rows that it ever will.
    fn is_spent(&self) -> bool {
        false
    }

    /// The size of the state after a batch at `time`, and when some of it is next due. It is cheap
    /// enough to ask after every batch.
    fn measure(&self, _time: BatchTime) -> Measure {
        Measure::default()
    }

    /// What the operator has taken in and not yet given out, after a batch at `time`.
    fn held(&self, _time: BatchTime) -> Held {
        Held::default()
    }
}

/// Whether an operator has more output for this micro-batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Call again.
    More,
    /// The batch is over.
    Done,
}

/// The state of one key group.
#[derive(Clone, Debug)]
pub struct Saved {
    /// Below [`crate::KEY_GROUPS`]. State without a key is in group 0.
    pub key_group: usize,
    /// The state, in the operator's own layout.
    pub state: RecordBatch,
}

/// An operator's state in figures.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measure {
    /// The rows of state.
    pub rows: u64,
    /// Roughly the memory that they take.
    pub bytes: u64,
    /// The event time at which the watermark next closes something.
    pub next_by_watermark: Option<i64>,
    /// The instant at which the clock next closes something.
    pub next_by_clock: Option<i64>,
}

impl std::iter::Sum for Measure {
    fn sum<I: Iterator<Item = Self>>(measures: I) -> Self {
        measures.fold(Self::default(), |a, b| Self {
            rows: a.rows + b.rows,
            bytes: a.bytes + b.bytes,
            next_by_watermark: a.next_by_watermark.into_iter().chain(b.next_by_watermark).min(),
            next_by_clock: a.next_by_clock.into_iter().chain(b.next_by_clock).min(),
        })
    }
}

/// Results that are waiting for the watermark.
#[derive(Clone, Debug, Default)]
pub struct Held {
    /// The numbers of the open windows. The ranges may overlap.
    pub windows: Vec<Range<i64>>,
    /// Open groups that are in no window.
    pub groups: u64,
}

impl Held {
    /// Adds what another shard of the same operator holds.
    pub fn extend(&mut self, other: Self) {
        self.windows.extend(other.windows);
        self.groups += other.groups;
    }

    /// The number of distinct open windows.
    pub fn window_count(&self) -> u64 {
        let mut ranges = self.windows.clone();
        ranges.sort_by_key(|range| range.start);
        let (mut count, mut counted_to) = (0, i64::MIN);
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            count += (range.end - range.start.max(counted_to)).max(0) as u64;
            counted_to = counted_to.max(range.end);
        }
        count
    }
}
