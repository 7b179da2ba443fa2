//! Evaluates the functions of one large partition, a step of rows at a time.
//!
//! A step takes bounded memory, and time for its own rows rather than for their frames. What makes
//! that so is kept from one micro-batch to the next. Of that, only the prefix states are saved: the
//! rest is built again from the rows.
//!
//! Steps and trees decide how floats are rounded. So steps are cut by the sizes of the partition's
//! own values, and a function that depends on the order of merging starts each task as it would
//! after a restart.

mod aggregate;
mod moving_frame;
mod rows;
mod segment_tree;

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::interleave;
use weirql_types::{CHUNK_BYTES, Result};

use self::aggregate::FrameAggregate;
pub(super) use self::rows::PartitionRows;
use super::functions::{Run, TargetRow, positional};
use super::{Function, OverSpec, Ranking};
use crate::CHUNK_ROWS;
use crate::state::ABSENT;

/// What a step of more than one row may take.
const STEP_BYTES: usize = 2 * CHUNK_BYTES;

pub(super) struct IncrementalEvaluator {
    /// In the order of the functions.
    aggregates: Vec<FrameAggregate>,
    /// For `dense_rank`, the ordinals at which some groups of peers start, each with the number of
    /// groups before it. They ascend.
    group_counts: VecDeque<(u64, u64)>,
    /// See [`PartitionRows::origin`].
    pub(super) origin: u64,
    /// Whether it has begun a task, and not finished it.
    pub(super) is_in_task: bool,
}

impl IncrementalEvaluator {
    /// For a partition with these `prefix_states`, if it has dropped rows. Their ordinals are all
    /// less than `origin`.
    pub(super) fn new(
        spec: &OverSpec,
        mut prefix_states: Option<&[ArrayRef]>,
        origin: u64,
    ) -> Result<Self> {
        let mut aggregates = Vec::new();
        for function in &spec.functions {
            let Function::Aggregate(call, frame) = function else { continue };
            let width = function.running_call().map(|call| call.function.state_fields().len());
            let own = prefix_states.as_mut().zip(width).and_then(|(all, n)| all.split_off(..n));
            aggregates.push(FrameAggregate::new(call, *frame, spec.retracts, own)?);
        }
        Ok(Self { aggregates, group_counts: VecDeque::new(), origin, is_in_task: false })
    }

    /// Begins a task that reads the rows from `first` on, unless it has begun.
    pub(super) fn begin_task(&mut self, first: usize) -> Result<()> {
        if std::mem::replace(&mut self.is_in_task, true) {
            return Ok(());
        }
        self.aggregates.iter_mut().try_for_each(|it| it.begin_task(self.origin + first as u64))
    }

    pub(super) fn bytes(&self) -> usize {
        let aggregates: usize = self.aggregates.iter().map(FrameAggregate::bytes).sum();
        size_of::<Self>() + aggregates + self.group_counts.capacity() * size_of::<(u64, u64)>()
    }

    /// The state of each running aggregate over the dropped rows, as one row.
    pub(super) fn prefix_states(&self) -> Result<Vec<ArrayRef>> {
        let states = self.aggregates.iter().flat_map(|it| &it.prefix).map(|it| it.state(&[0]));
        Ok(states.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The memory that the largest of those takes.
    pub(super) fn largest_prefix_bytes(&self) -> usize {
        self.aggregates.iter().flat_map(|it| &it.prefix).map(|it| it.size()).max().unwrap_or(0)
    }

    /// How many of the first `targets` make the next step. If there are over twice as many, rows
    /// after them would not change that.
    pub(super) fn step_len(
        &mut self,
        rows: PartitionRows<'_>,
        targets: Range<usize>,
    ) -> Result<usize> {
        let (first, most) = (targets.start, targets.len().min(CHUNK_ROWS));
        self.aggregates.iter_mut().try_for_each(|it| it.measure(rows, first))?;
        let mut len = 1;
        while len < most && self.step_bytes(rows, first..first + most.min(2 * len)) <= STEP_BYTES {
            len = most.min(2 * len);
        }
        Ok(len)
    }

    fn step_bytes(&self, rows: PartitionRows<'_>, targets: Range<usize>) -> usize {
        let result_bytes = |function: &Function| match *function {
            Function::Shift { column, offset, default } => {
                let ids = targets.clone().map(|row| shifted_id(rows, row, offset));
                rows.store.exact_column_bytes(column, ids)
                    + rows.store.exact_column_bytes(default, rows.ids(targets.clone()))
            }
            _ => size_of::<u64>() * targets.len(),
        };
        rows.store.exact_bytes(rows.ids(targets.clone()))
            + rows.spec.functions.iter().map(result_bytes).sum::<usize>()
            + self.aggregates.iter().map(|it| it.step_bytes(rows, targets.clone())).sum::<usize>()
    }

    /// The results of the rows of a step.
    pub(super) fn evaluate(
        &mut self,
        rows: PartitionRows<'_>,
        step: Range<usize>,
    ) -> Result<Vec<ArrayRef>> {
        let targets = self.targets(rows, step.clone());
        let (length, dropped_before) = (rows.entries.len(), rows.dropped_before);
        let runs = [Run { length, targets: step.clone(), dropped: 0, dropped_before }];
        let mut aggregates = self.aggregates.iter_mut();
        let evaluate = |function: &Function| match *function {
            Function::Aggregate(..) => {
                aggregates.next().expect("there is one for each call").evaluate(rows, &targets)
            }
            Function::Shift { column, offset, default } => {
                let others: Vec<_> =
                    step.clone().map(|row| shifted_id(rows, row, offset)).collect();
                let shifted = rows.store.gather_some(&others, [column])?.remove(0);
                if !others.contains(&ABSENT) {
                    return Ok(shifted);
                }
                let own: Vec<_> = rows.ids(step.clone()).collect();
                let defaults = rows.store.gather_some(&own, [default])?.remove(0);
                let source = |(row, id): (usize, &u32)| (usize::from(*id == ABSENT), row);
                let sources: Vec<_> = others.iter().enumerate().map(source).collect();
                Ok(interleave(&[&*shifted, &*defaults], &sources)?)
            }
            _ => positional(function, &runs, &targets),
        };
        rows.spec.functions.iter().map(evaluate).collect()
    }

    fn targets(&mut self, rows: PartitionRows<'_>, step: Range<usize>) -> Vec<TargetRow> {
        let functions = &rows.spec.functions;
        let sees_peers = functions.iter().any(Function::sees_peers);
        let counts_groups = functions.iter().any(|it| matches!(it, Function::Rank(Ranking::Dense)));
        let peers_of = |row: usize| if sees_peers { rows.peers(row) } else { row..row + 1 };
        let mut peers = peers_of(step.start);
        let mut groups = if counts_groups { self.groups_before(rows, peers.start) } else { 0 };
        let target = |row: usize| {
            if row == peers.end {
                (peers, groups) = (peers_of(row), groups + 1);
            }
            TargetRow { run: 0, start: 0, row, peers: peers.clone(), groups }
        };
        let targets = step.map(target).collect();
        if counts_groups {
            let count = rows.dropped_before.1 + groups as u64;
            self.group_counts.push_back((rows.ordinal(peers.start), count));
        }
        targets
    }

    /// The groups of peers before the one that starts at `row`, of the rows that are not dropped.
    fn groups_before(&mut self, rows: PartitionRows<'_>, row: usize) -> usize {
        let known = self.group_counts.partition_point(|(start, _)| *start <= rows.ordinal(row));
        self.group_counts.truncate(known);
        let (mut start, mut groups) = self.group_counts.back().map_or((0, 0), |(start, count)| {
            ((start - rows.origin) as usize, (count - rows.dropped_before.1) as usize)
        });
        while start < row {
            (start, groups) = (rows.peers(start).end, groups + 1);
        }
        groups
    }

    /// Forgets the rows from this position on. It is called before they change.
    pub(super) fn rewind(&mut self, rows: PartitionRows<'_>, from: usize) -> Result<()> {
        let known = self.group_counts.partition_point(|(start, _)| *start < rows.ordinal(from));
        self.group_counts.truncate(known);
        self.aggregates.iter_mut().try_for_each(|it| it.rewind(rows, from))
    }

    /// Folds the first rows into the prefix states. It is called before they are dropped.
    pub(super) fn drop_rows(
        &mut self,
        rows: PartitionRows<'_>,
        count: usize,
        is_closing: bool,
    ) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        self.origin += count as u64;
        let gone = self.group_counts.partition_point(|(start, _)| *start < self.origin);
        self.group_counts.drain(..gone);
        self.aggregates.iter_mut().try_for_each(|it| it.drop_rows(rows, count, is_closing))
    }
}

/// The id of the row that is `offset` rows after this one, or [`ABSENT`].
fn shifted_id(rows: PartitionRows<'_>, row: usize, offset: i64) -> u32 {
    let other = row.checked_add_signed(offset as isize).and_then(|other| rows.entries.get(other));
    other.map_or(ABSENT, |entry| entry.id)
}
