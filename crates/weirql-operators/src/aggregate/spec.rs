//! What an aggregate computes, shared by all its threads.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use weirql_aggregates::AggregateFunction;
use weirql_types::{CHUNK_BYTES, Result};

use crate::state::KeyLayout;
use crate::window::Grid;
use crate::{BatchTime, Lateness, Watermark, Windows};

/// Groups that are keyed by their time share a pane per second, to keep panes few.
const KEYED_PANE: i64 = 1_000_000;
/// The pane of groups whose time is null. Only the end of input closes it.
pub(super) const NULL_TIME_PANE: i64 = i64::MAX / 2;

/// One aggregate function over columns of the input.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    /// The function.
    pub function: AggregateFunction,
    /// The columns that hold its arguments.
    pub arguments: Vec<usize>,
    /// The column that holds its `FILTER` condition.
    pub filter: Option<usize>,
}

/// The part that time plays in the grouping.
#[derive(Clone, Debug)]
pub enum Timing {
    /// None.
    None,
    /// Rows are grouped by window as well as by key, and the window is the first output column.
    Windows {
        /// The windows.
        windows: Windows,
        /// The input column that holds the time.
        column: usize,
        /// That column's type.
        time_type: DataType,
    },
    /// This key is an event time, or a window: a group closes when time gets there.
    Key(usize),
}

/// What finishes a group, besides the end of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// Nothing.
    Never,
    /// The watermark, when it reaches the group's time.
    Watermark,
    /// The clock, when it reaches the group's time.
    Clock,
    /// The end of the micro-batch.
    Batch,
}

/// What an aggregate emits when a micro-batch ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emission {
    /// The groups that the batch closed.
    Closed,
    /// The new row of each group that got input.
    Changes {
        /// Whether the group's old row is retracted first.
        retractions: bool,
    },
    /// Every group.
    Snapshot,
}

/// An aggregate whose keys are the first columns of its input.
///
/// Its output is the window if it has one, the keys, and the result of each call.
#[derive(Debug)]
pub struct AggregateSpec {
    pub(super) keys: usize,
    pub(super) layout: KeyLayout,
    pub(super) calls: Vec<AggregateCall>,
    /// The number of state columns of each call.
    pub(super) state_widths: Vec<usize>,
    /// Whether some call's state is a list, which may grow with its rows.
    pub(super) state_grows: bool,
    /// Roughly the memory that the state of a group of one row takes.
    pub(super) group_bytes: usize,
    pub(super) timing: Timing,
    pub(super) closing: Closing,
    pub(super) emission: Emission,
    /// Whether the input retracts rows, which the last call counts.
    pub(super) input_retracts: bool,
}

impl AggregateSpec {
    /// An aggregate by keys of these types.
    pub fn new(
        key_types: &[DataType],
        calls: Vec<AggregateCall>,
        (timing, closing): (Timing, Closing),
        emission: Emission,
    ) -> Result<Self> {
        Ok(Self {
            keys: key_types.len(),
            layout: KeyLayout::new(key_types),
            state_widths: calls.iter().map(|call| call.function.state_fields().len()).collect(),
            state_grows: calls.iter().flat_map(|call| call.function.state_fields()).any(|field| {
                matches!(field.data_type(), DataType::List(_) | DataType::LargeList(_))
            }),
            group_bytes: calls.iter().map(|call| call.function.group_bytes()).sum(),
            calls,
            timing,
            closing,
            emission,
            input_retracts: false,
        })
    }

    /// The same aggregate over input that retracts rows. Its last call must be a `count(*)`, which
    /// is not in the output: a group is gone once that is 0.
    pub fn with_retracting_input(self) -> Self {
        Self { input_retracts: true, emission: Emission::Changes { retractions: true }, ..self }
    }

    /// How many rows one [`crate::PreAggregate::push`] may take, so that it stays within a few
    /// chunks' bytes even if each row opens a group.
    pub fn rows_per_push(&self) -> usize {
        if self.is_global() {
            return usize::MAX;
        }
        (4 * CHUNK_BYTES / self.group_bytes.max(1)).max(1)
    }

    /// A global aggregate has its one row even before any input.
    pub(super) fn is_global(&self) -> bool {
        self.keys == 0 && matches!(self.timing, Timing::None)
    }

    /// Whether retractions can take a group out of the result.
    pub(super) fn can_delete_groups(&self) -> bool {
        self.input_retracts && !self.is_global()
    }

    pub(super) fn grid(&self) -> Grid {
        match &self.timing {
            Timing::Windows { windows, .. } => windows.grid(),
            Timing::None | Timing::Key(_) => Grid::ONE_PANE_EACH,
        }
    }

    /// The column that has each row's time, where `columns` are the input or the keys.
    pub(super) fn time_column<'a>(&self, columns: &'a [ArrayRef]) -> Option<&'a ArrayRef> {
        match &self.timing {
            Timing::Windows { column, .. } | Timing::Key(column) => Some(&columns[*column]),
            Timing::None => None,
        }
    }

    /// The rule by which it drops late rows.
    pub fn lateness(&self) -> Lateness {
        let windows = match &self.timing {
            Timing::Windows { windows, .. } => Some(*windows),
            Timing::None | Timing::Key(_) => None,
        };
        let watermarked = self.closing == Closing::Watermark;
        Lateness { windows, watermarked, needs_time: windows.is_some() }
    }

    /// The pane that holds `time`, and the instants that it spans.
    pub(super) fn locate(&self, time: i64) -> Result<(i64, Range<i64>)> {
        if let Timing::Windows { windows, .. } = &self.timing {
            return windows.locate(time);
        }
        let start = time.saturating_sub(time.rem_euclid(KEYED_PANE));
        Ok((time.div_euclid(KEYED_PANE), start..start.saturating_add(KEYED_PANE)))
    }

    /// How far time had advanced for this aggregate at the end of the previous batch, and of this
    /// one.
    pub(super) fn progress(&self, time: BatchTime) -> Range<Watermark> {
        let progress = match self.closing {
            Closing::Never => Watermark::Unset..Watermark::Unset,
            Closing::Watermark => time.late..time.evict,
            Closing::Clock => {
                time.previous_now.map_or(Watermark::Unset, Watermark::At)..Watermark::At(time.now)
            }
            Closing::Batch => Watermark::Unset..Watermark::End,
        };
        if time.evict == Watermark::End { progress.start..Watermark::End } else { progress }
    }

    /// The first window with a group that is still open.
    pub(super) fn first_open(&self, progress: Watermark) -> i64 {
        match (&self.timing, progress) {
            (_, Watermark::End) => i64::MAX,
            (Timing::Windows { windows, .. }, _) => windows.first_open(progress),
            (Timing::Key(_), Watermark::At(time)) => time.div_euclid(KEYED_PANE),
            _ => i64::MIN,
        }
    }
}
