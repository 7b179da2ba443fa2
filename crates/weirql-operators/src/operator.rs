//! What every stateful operator does.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weirql_types::Result;

use crate::{BatchTime, Changes};

/// What an operator computes, shared by all the instances that hold parts of its state.
pub trait OperatorSpec: Send + Sync {
    /// How many of the first columns are the key, in every input and every table of saved state.
    /// The keys have the same types in all of those. With no key there is one instance.
    fn keys(&self) -> usize;

    /// An instance with no state.
    fn start(self: Arc<Self>) -> Box<dyn Operator>;

    /// Whether a key gives rows, or loses state, even in a batch in which it has no input and
    /// nothing of it is due.
    fn works_every_batch(&self) -> bool {
        false
    }

    /// Whether that is so even if the batch's output is thrown away.
    fn works_when_muted(&self) -> bool {
        self.works_every_batch()
    }

    /// Fewer rows that lead to the same state as these, the first pieces of a batch on the only
    /// port. An operator that has no such form answers none, even to no pieces.
    fn digest(&self, _pieces: &[Changes]) -> Option<Result<Vec<Changes>>> {
        None
    }

    /// Puts one instalment of all the instances' output in a good size and order.
    fn arrange(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        Changes::coalesce(parts)
    }
}

/// A state machine that takes the pieces of a micro-batch, and then its end.
///
/// Threads, checkpoints and spilling are built on three rules, and need nothing else of it:
///
/// 1. Keys are independent. Any set of keys can be saved and loaded into another instance, which
///    then gives for those keys what the first would have given.
/// 2. The same calls lead to the same state, since a checkpoint recovers by repeating them.
/// 3. A batch may be skipped if it has no input and [`Self::measure`] shows nothing to be due,
///    unless [`OperatorSpec::works_every_batch`].
pub trait Operator: Send {
    /// Starts a micro-batch.
    fn begin_batch(&mut self, _time: BatchTime) {}

    /// Takes a piece of the input numbered `port`. After [`Flow::More`] the caller passes `out`
    /// on, and calls [`Self::resume`].
    fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow>;

    /// Gives the next instalment of what the last piece led to.
    fn resume(&mut self, _out: &mut Vec<Changes>) -> Result<Flow> {
        Ok(Flow::Done)
    }

    /// Ends the micro-batch. To bound memory it may give its output in instalments: the caller
    /// passes `out` on and calls again with the same time until the answer is [`Flow::Done`].
    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow>;

    /// Gives all the state, some thousand rows at a time. It may be asked between two micro-batches,
    /// or between two pieces of one; the instance that loads it then begins the same batch.
    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()>;

    /// Adds saved state. It may be cut anywhere and mixed with that of other keys, but the rows of
    /// one key and table keep their order.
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

/// Some rows of an operator's state. Checkpoints store them, so their layout never changes.
#[derive(Clone, Debug)]
pub struct Saved {
    /// Which of the operator's tables they belong to. Each has its own columns.
    pub table: usize,
    /// The rows, with the key first.
    pub rows: Changes,
}

/// An operator's state in figures.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Measure {
    /// The rows of state.
    pub rows: u64,
    /// The memory that they take, which the memory limit goes by.
    pub bytes: u64,
    /// The least watermark that may close or free something. Too early does no harm.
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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Held {
    /// The numbers of the open windows. The ranges may overlap.
    pub windows: Vec<Range<i64>>,
    /// Open groups that are in no window.
    pub groups: u64,
    /// Rows that wait for a partner or for their turn.
    pub rows: u64,
}

impl Held {
    /// Adds what another shard of the same operator holds.
    pub fn extend(&mut self, other: Self) {
        self.windows.extend(other.windows);
        self.groups += other.groups;
        self.rows += other.rows;
    }

    /// The same, with the windows in order and in as few ranges as may be.
    #[must_use]
    pub fn compact(mut self) -> Self {
        self.windows.retain(|range| !range.is_empty());
        self.windows.sort_by_key(|range| range.start);
        self.windows.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        self.windows.shrink_to_fit();
        self
    }

    /// The number of distinct open windows.
    pub fn window_count(&self) -> u64 {
        self.clone().compact().windows.iter().map(|range| range.start.abs_diff(range.end)).sum()
    }
}
