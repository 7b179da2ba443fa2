//! The contract between an aggregate function and the operators that keep its state.

use arrow::array::{ArrayRef, BooleanArray};
use hashbrown::HashSet;
use weirql_types::{Error, Result};

use crate::spilled::SpilledValues;

/// Takes one row of state at a time.
pub type StateSink<'a> = &'a mut dyn FnMut(Vec<ArrayRef>) -> Result<()>;

/// The rows of one [`Accumulator::update`].
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The function's arguments, already of [`crate::AggregateFunction::input_types`].
    pub arguments: &'a [ArrayRef],
    /// The group of each row.
    pub groups: &'a [u32],
    /// If present, only rows that are true here count. It has no nulls.
    pub filter: Option<&'a BooleanArray>,
    /// If present, 1 for a row that is added and -1 for one that is retracted. Only a
    /// [`crate::AggregateFunction::retractable`] function may be given them.
    pub weights: Option<&'a [i32]>,
    /// The position of each row in the whole input.
    ///
    /// Functions that depend on arrival order keep ordinals in their state, so that states can be
    /// merged in any order.
    pub ordinals: Ordinals<'a>,
}

/// The positions of some rows in the whole input.
#[derive(Clone, Copy)]
pub enum Ordinals<'a> {
    /// They follow one another, from this one.
    From(u64),
    /// One for each row.
    Each(&'a [u64]),
}

impl Ordinals<'_> {
    pub(crate) fn of(self, row: usize) -> u64 {
        match self {
            Self::From(first) => first + row as u64,
            Self::Each(ordinals) => ordinals[row],
        }
    }
}

/// The state of one aggregate function for many groups, numbered from 0.
///
/// Merging is associative and commutative, up to floating-point rounding. Reading never changes
/// a later result. Every call costs in proportion to the groups that it names, not to all groups.
pub trait Accumulator: Send + Sync {
    /// Grows to `groups` groups. A new group has seen no rows.
    fn grow(&mut self, groups: usize);

    /// Makes `groups` as new and frees what they held, so that their numbers can be used again.
    fn reset(&mut self, groups: &[u32]);

    /// Adds rows to their groups.
    fn update(&mut self, rows: Rows<'_>) -> Result<()>;

    /// Merges row `i` of `state`, as [`Self::state`] returned it, into `groups[i]`.
    fn merge(&mut self, state: &[ArrayRef], groups: &[u32]) -> Result<()>;

    /// For each `i` in order, merges group `from[i]` into another group, `into[i]`, and leaves
    /// `from[i]` as it is.
    ///
    /// A pair sees the effect of those before it, so (0, 1), (1, 2), (2, 3) makes running totals.
    fn merge_groups(&mut self, mut from: &[u32], mut into: &[u32]) -> Result<()> {
        assert_eq!(from.len(), into.len(), "groups are merged in pairs");
        while !from.is_empty() {
            // The states of a run are read at once, so it ends at a pair that reads a changed one.
            let mut changed = HashSet::new();
            let is_independent = |(source, target): &(&u32, &u32)| {
                let is_unchanged = !changed.contains(*source);
                changed.insert(**target);
                is_unchanged
            };
            let run = from.iter().zip(into).take_while(is_independent).count();
            self.merge(&self.state(&from[..run])?, &into[..run])?;
            (from, into) = (&from[run..], &into[run..]);
        }
        Ok(())
    }

    /// The state of `groups`, as columns of [`crate::AggregateFunction::state_fields`].
    fn state(&self, groups: &[u32]) -> Result<Vec<ArrayRef>>;

    /// The results of `groups`, as a column of [`crate::AggregateFunction::data_type`].
    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef>;

    /// Roughly how many bytes the state takes on the heap. It costs the same for any state.
    fn size(&self) -> usize;

    /// The same function over a moving frame, if it has a form of its own for that.
    fn moving(&self) -> Option<Box<dyn crate::MovingAggregate>> {
        None
    }

    /// Roughly how many of those bytes `groups` have allocated for themselves. Their state and their
    /// results are about that large, beyond a fixed size for each.
    fn heap_bytes(&self, _groups: &[u32]) -> usize {
        0
    }

    /// The state of one group as rows that merge into it. A function that keeps many values cuts
    /// them into rows of bounded size, and gives no row if there are none.
    fn state_in_parts(&self, group: u32, to: StateSink<'_>) -> Result<()> {
        to(self.state(&[group])?)
    }

    /// Whether a group's state is values with counts, which [`SpilledValues`] can keep on disk and
    /// give a result of in bounded memory.
    fn can_spill(&self) -> bool {
        false
    }

    /// The result, as one row, of a group that has all its state in `values`.
    fn evaluate_spilled(&self, _values: &SpilledValues) -> Result<ArrayRef> {
        Err(Error::internal("the aggregate function does not spill"))
    }

    /// Roughly what a group allocates for its first row, besides a copy of the arguments.
    fn first_row_bytes(&self) -> usize {
        0
    }
}
