//! Functions whose lambda needs its own earlier results. All rows advance together, in rounds.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::concat;
use arrow::datatypes::DataType::Int32;
use arrow::datatypes::Int32Type;
use weirql_types::{Error, Result};

use super::{VARIABLE_NAME, lambda_name};
use crate::expr::Expr;
use crate::functions::collection::reshape::sort;
use crate::functions::definition::{Function, function};
use crate::functions::elements::ElementSlots;
use crate::kernel::{Args, bytes_of, take_or_null};
use crate::types::mismatch;

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    function(
        "aggregate or reduce(array ARRAY, start, merge LAMBDA, [finish LAMBDA])",
        "Folds the elements into `start` with `(acc, x) -> ...`, then applies `acc -> ...`.",
        |c| {
            if c.args.len() == 3 {
                c.arg_names.push(lambda_name(VARIABLE_NAME, 1));
            }
            let (start, result) =
                (c.data_type(1), c.data_type(if c.args.len() == 3 { 1 } else { 3 }));
            c.cast_lambda_result(2, &start)?.infallible().handles_nulls().kernel(result, fold)
        },
    ),
    function(
        "array_sort(array ARRAY, [compare LAMBDA])",
        "The array in ascending order with nulls last, or as `(a, b) -> ...` says: below 0 if `a` \
         comes first, above 0 if `b` does.",
        |c| match c.args.get(1).map(Expr::data_type) {
            None => sort(c, false, true),
            Some(Int32) => c.kernel(c.data_type(0), sort_by_lambda),
            Some(other) => Err(mismatch("the lambda of array_sort", "INT", other)),
        },
    ),
];

/// What an element takes in the order and the pairs of [`sort_by_lambda`].
const SORTED_BYTES: usize = 32;

fn pick(a: &Args, values: &dyn Array, slots: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    a.take(values, &UInt32Array::from_iter_values(slots.map(|at| at as u32)))
}

fn fold(a: &Args) -> Result<ArrayRef> {
    let ((elements, range), is_null, start) = (a.lists(0), a.is_null(0), &a.operands[1]);
    // With the longest arrays first, the rows that have elements left are always a prefix.
    let mut rows: Vec<_> = (0..a.rows as u32).filter(|row| !is_null(*row as usize)).collect();
    rows.sort_by_key(|row| Reverse(range(*row as usize).len()));
    let mut totals = pick(a, &start.array, rows.iter().map(|row| start.index(*row as usize)))?;
    let (mut finished, mut bytes) = (Vec::new(), 0);
    for position in 0.. {
        let open = rows.partition_point(|row| range(*row as usize).len() > position);
        if open < totals.len() || open == 0 {
            let done = pick(a, &totals, open..totals.len())?;
            bytes += bytes_of(&done);
            a.check_bytes(bytes)?;
            finished.push(done);
        }
        if open == 0 {
            break;
        }
        let next = rows[..open].iter().map(|row| range(*row as usize).start + position);
        totals = a.apply(0, &rows[..open], &[totals.slice(0, open), pick(a, &elements, next)?])?;
    }
    let mut results = concat(&finished.iter().rev().map(AsRef::as_ref).collect::<Vec<_>>())?;
    if a.closures.len() > 1 {
        results = a.apply(1, &rows, &[results])?;
    }
    let mut slots = vec![None; a.rows];
    rows.iter().zip(0..).for_each(|(row, place)| slots[*row as usize] = Some(place));
    take_or_null(&results, &slots.into())
}

/// Batcher's odd-even merge sort. Which positions a round compares does not depend on the values,
/// so each round is one application of the lambda, and an inconsistent comparator cannot break it.
fn sort_by_lambda(a: &Args) -> Result<ArrayRef> {
    let (slots, elements) = ElementSlots::of_first(a)?;
    a.check_working(&[&elements], SORTED_BYTES)?;
    let longest = slots.offsets.lengths().max().unwrap_or(0);
    let mut order: Vec<_> = (0..elements.len()).collect();
    for level in 0..longest.next_power_of_two().ilog2() {
        let run = 1 << level;
        for gap in (0..=level).rev().map(|step| 1 << step) {
            let is_compared = |(_, (row, at)): &(usize, (usize, usize))| {
                at + gap < slots.range(*row).len()
                    && (at & gap == 0) == (gap == run)
                    && at / (2 * run) == (at + gap) / (2 * run)
            };
            let pairs = slots.positions().enumerate().filter(is_compared);
            let (lows, rows): (Vec<_>, Vec<_>) =
                pairs.map(|(low, (row, _))| (low, row as u32)).unzip();
            // An element passes one that came before it only if it is less, which keeps ties.
            let sides = [usize::max, usize::min].map(|side| {
                pick(a, &elements, lows.iter().map(|low| side(order[*low], order[low + gap])))
            });
            let signs = a.apply(0, &rows, &sides.into_iter().collect::<Result<Vec<_>>>()?)?;
            for (&low, sign) in lows.iter().zip(signs.as_primitive::<Int32Type>()) {
                let sign = sign.ok_or_else(|| {
                    Error::data("the lambda of array_sort gave NULL")
                        .with_help("say where nulls go, as with coalesce(a - b, 0)")
                })?;
                if (sign < 0) == (order[low] < order[low + gap]) {
                    order.swap(low, low + gap);
                }
            }
        }
    }
    Ok(Arc::new(slots.lists(pick(a, &elements, order.into_iter())?)?))
}
