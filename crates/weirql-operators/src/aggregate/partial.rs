//! Partial aggregates as rows: the keys, a pane number, and the state columns of each call.
//!
//! Pre-aggregation emits these rows and saved state is made of them, so loading is merging.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::datatypes::Int64Type;
use weirql_types::Result;

use super::AggregateSpec;
use super::accumulators::{Accumulators, State};
use super::table::Groups;
use crate::Changes;

/// Takes partial aggregates, a chunk at a time.
pub(super) type PartialSink<'a> = &'a mut dyn FnMut(Changes) -> Result<()>;

/// Passes on one chunk of `groups`, which have these `keys` and `panes`. A very large group takes
/// several rows, each in a chunk of its own.
pub(super) fn encode(
    spec: &AggregateSpec,
    (mut keys, panes): (Vec<ArrayRef>, Vec<i64>),
    accumulators: &Accumulators,
    groups: &[u32],
    to: PartialSink<'_>,
) -> Result<()> {
    keys.push(Arc::new(Int64Array::from(panes)));
    let mut emit = |keys: &[ArrayRef], state: Vec<Vec<ArrayRef>>| {
        let columns = keys.iter().cloned().chain(state.into_iter().flatten());
        to(Changes::from_columns(columns.collect(), keys[0].len())?)
    };
    accumulators.state_in_parts(spec, groups, &mut |state| {
        emit(&keys, state.columns)?;
        state.spilled.into_iter().try_for_each(|(row, call, values)| {
            let key: Vec<_> = keys.iter().map(|column| column.slice(row, 1)).collect();
            let blank = State::blank(spec)?;
            values.state_in_parts(&mut |part| emit(&key, blank.with_call(call, part).columns))
        })
    })
}

/// The pane of each row.
pub(super) fn panes<'a>(partials: &'a Changes, spec: &AggregateSpec) -> &'a [i64] {
    partials.rows.column(spec.keys).as_primitive::<Int64Type>().values()
}

/// The rows in order of pane. Those of one pane keep their order.
pub(super) fn sort_by_pane(partials: &Changes, spec: &AggregateSpec) -> Result<Changes> {
    let panes = panes(partials, spec);
    if panes.is_sorted() {
        return Ok(partials.clone());
    }
    let mut order = Vec::from_iter(0..panes.len() as u32);
    order.sort_by_key(|row| panes[*row as usize]);
    partials.take(&UInt32Array::from(order))
}

/// Calls `each` with every pane that `partials` have, and with its groups.
pub(super) fn decode(
    partials: &Changes,
    spec: &AggregateSpec,
    each: &mut dyn FnMut(i64, Groups) -> Result<()>,
) -> Result<()> {
    let (partials, mut offset) = (sort_by_pane(partials, spec)?, 0);
    for run in panes(&partials, spec).chunk_by(|a, b| a == b) {
        let columns = partials.rows.columns().iter();
        let mut columns = columns.map(|column| column.slice(offset, run.len()));
        let keys = columns.by_ref().take(spec.keys).collect();
        let mut columns = columns.skip(1);
        let state = spec.state_widths.iter().map(|n| columns.by_ref().take(*n).collect()).collect();
        each(run[0], Groups { keys, state: State::in_memory(state), len: run.len() })?;
        offset += run.len();
    }
    Ok(())
}
