//! What every stateful operator does.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weirql_types::{Result, SpillFile};

use crate::{BatchTime, Changes};

/// What an operator computes, shared by all the instances that hold parts of its state.
pub trait OperatorSpec: Send + Sync {
    /// How many of the first columns are the key, in every input and every table of saved state.
    /// The keys have the same types in all of those. With no key there is one instance.
    fn keys(&self) -> usize;

    /// An instance with no state.
    fn start(self: Arc<Self>) -> Box<dyn Operator>;

    /// Whether a key emits rows, or loses state, even in a batch in which it has no input and no
    /// timer is due.
    fn works_every_batch(&self) -> bool {
        false
    }

    /// Whether that is so even if the batch's output is thrown away.
    fn works_when_muted(&self) -> bool {
        self.works_every_batch()
    }

    /// Compacts the first chunks of a batch on the only port into fewer rows that lead to the same
    /// state. An operator that cannot do so returns `None`, even for no chunks.
    fn compact_input(&self, _chunks: &[Changes]) -> Option<Result<Vec<Changes>>> {
        None
    }

    /// The least watermark at which this input can have any effect but on the state, or `i64::MAX`
    /// for the end of input. Until then it may be put off to a later batch, with all the input that
    /// follows it for the same keys. An operator that cannot wait returns `None`.
    fn input_is_due(&self, _input: &Changes) -> Option<i64> {
        None
    }

    /// Coalesces what all the instances emitted in one call into larger chunks, and may sort it.
    fn coalesce_output(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        Changes::coalesce(parts)
    }
}

/// A state machine that takes the chunks of a micro-batch, and then its end.
///
/// Threads, checkpoints and spilling are built on four rules, and need nothing else of it:
///
/// 1. Keys are independent. Any set of keys can be saved and loaded into another instance, which
///    then emits for those keys what the first would have emitted.
/// 2. The same calls lead to the same state, since a checkpoint recovers by repeating them.
/// 3. A batch may be skipped if it has no input and [`Self::measure`] shows nothing to be due,
///    unless [`OperatorSpec::works_every_batch`].
/// 4. For a key with no input, any number of batches can be replaced by two muted ones: one
///    spanning all but the last, then the last.
pub trait Operator: Send {
    /// Starts a micro-batch.
    fn begin_batch(&mut self, _time: BatchTime) {}

    /// Takes a chunk of the input numbered `port`. After [`Flow::More`] the caller passes `out` on,
    /// and calls [`Self::resume`].
    fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow>;

    /// Emits more of the output of the last chunk that was pushed.
    fn resume(&mut self, _out: &mut Vec<Changes>) -> Result<Flow> {
        Ok(Flow::Done)
    }

    /// Ends the micro-batch. To bound memory it may emit its output over several calls: the caller
    /// passes `out` on and calls again with the same time until it gets [`Flow::Done`].
    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow>;

    /// Passes all the state to `to`, a chunk at a time. It may be called between two micro-batches,
    /// or between two chunks of one; the instance that loads the state then begins the same batch.
    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()>;

    /// As [`Self::save`], between two micro-batches, for the keys that are the rows of `keys`. These
    /// are distinct, and some may have no state. It takes time for them alone. It is never called
    /// of an operator without a key.
    fn save_keys(
        &self,
        _keys: &Changes,
        _to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        Err(weirql_types::Error::internal("the operator has no key"))
    }

    /// For the key of each of these rows, what [`StateMetrics::next_by_watermark`] would be if it
    /// were the only key, or `i64::MAX` for none. It is asked between two micro-batches, and only if
    /// some key has such a time. `i64::MIN` is always safe, and is the default.
    fn next_by_watermark(&self, rows: &Changes, _time: BatchTime) -> Result<Vec<i64>> {
        Ok(vec![i64::MIN; rows.len()])
    }

    /// Moves to `file` what it can of the state that cannot be divided by key: all of it if there is
    /// no key, and otherwise that of very large keys. It aims to take no more than `room` bytes from
    /// then on, even while it merges and emits. It is called whenever [`Self::save`] may be, and
    /// again each time that the operator outgrows its room.
    fn spill(&mut self, _file: &Arc<SpillFile>, _room: usize) -> Result<()> {
        Ok(())
    }

    /// Adds saved state, between any two calls but those of one [`Flow::More`]. It may be cut
    /// anywhere and mixed with that of other keys and tables, but the rows of one key and table keep
    /// their order. A key's state is all loaded before that key has input.
    fn load(&mut self, saved: StateChunk) -> Result<()>;

    /// Whether it has emitted all the rows that it ever will.
    fn is_finished(&self) -> bool {
        false
    }

    /// The size of the state after a batch at `time`, and when some of it is next due. It is cheap
    /// enough to ask after every batch.
    fn measure(&self, _time: BatchTime) -> StateMetrics {
        StateMetrics::default()
    }

    /// What the operator has buffered and not yet emitted, after a batch at `time`.
    fn buffered(&self, _time: BatchTime) -> BufferedOutput {
        BufferedOutput::default()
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
pub struct StateChunk {
    /// Which of the operator's tables they belong to. Each has its own columns.
    pub table: usize,
    /// The rows, with the key first.
    pub rows: Changes,
}

/// The size of an operator's state, and its next timers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StateMetrics {
    /// The rows of state.
    pub rows: u64,
    /// The memory that they take, which the memory limit goes by.
    pub bytes: u64,
    /// The least watermark that may close or free something. Too early does no harm.
    pub next_by_watermark: Option<i64>,
    /// The instant at which the clock next closes something.
    pub next_by_clock: Option<i64>,
}

impl std::iter::Sum for StateMetrics {
    fn sum<I: Iterator<Item = Self>>(measures: I) -> Self {
        measures.fold(Self::default(), |a, b| Self {
            rows: a.rows + b.rows,
            bytes: a.bytes + b.bytes,
            next_by_watermark: a.next_by_watermark.into_iter().chain(b.next_by_watermark).min(),
            next_by_clock: a.next_by_clock.into_iter().chain(b.next_by_clock).min(),
        })
    }
}

/// Results that are buffered until the watermark closes them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BufferedOutput {
    /// The numbers of the open windows. The ranges may overlap.
    pub windows: Vec<Range<i64>>,
    /// Open groups that are in no window.
    pub groups: u64,
    /// Rows that wait for a join match, or for the watermark to finalize them.
    pub rows: u64,
}

impl BufferedOutput {
    /// Adds what another shard of the same operator has buffered.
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
