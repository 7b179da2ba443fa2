//! Functions that apply a lambda to each element or entry on its own.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, StructArray, UInt32Array};
use arrow::compute::concat;
use arrow::datatypes::DataType::*;
use weirql_types::{Result, array_type, map_type};

use super::common_key;
use crate::compare::check_ordered;
use crate::element_search::hashable;
use crate::expr::Expr;
use crate::functions::call::Call;
use crate::functions::collection::map::{assemble, maps, parts};
use crate::functions::definition::{Function, function};
use crate::functions::elements::{ElementSlots, zipped};
use crate::kernel::Args;

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    function(
        "transform(array ARRAY, f LAMBDA)",
        "The value of `x -> ...` or `(x, index) -> ...` for each element. The first index is 0.",
        |c| {
            let data_type = array_type(c.data_type(1));
            c.infallible().kernel(data_type, |a| {
                let (slots, elements) = ElementSlots::of_first(a)?;
                Ok(Arc::new(slots.lists(with_index(a, &slots, elements)?)?))
            })
        },
    ),
    function(
        "filter(array ARRAY, f LAMBDA)",
        "The elements for which `x -> ...` or `(x, index) -> ...` is true.",
        |c| {
            let data_type = c.data_type(0);
            c.cast_lambda_result(1, &Boolean)?.infallible().kernel(data_type, |a| {
                let (slots, elements) = ElementSlots::of_first(a)?;
                let kept = with_index(a, &slots, elements.clone())?;
                a.map_list(&elements, kept_indices(&slots, kept.as_boolean()))
            })
        },
    ),
    function(
        "exists(array ARRAY, f LAMBDA)",
        "Whether `x -> ...` is true for some element; null if for none but it is null for one.",
        |c| quantify(c, true),
    ),
    function(
        "forall(array ARRAY, f LAMBDA)",
        "Whether `x -> ...` is true for all elements; null if false for none but null for one.",
        |c| quantify(c, false),
    ),
    function(
        "zip_with(a ARRAY, b ARRAY, f LAMBDA)",
        "The value of `(x, y) -> ...` for each place. The shorter array is padded with nulls.",
        |c| {
            let data_type = array_type(c.data_type(2));
            c.infallible().kernel(data_type, |a| {
                let (slots, elements) = zipped(a)?;
                Ok(Arc::new(slots.lists(a.apply(0, &slots.rows, &elements)?)?))
            })
        },
    ),
    function(
        "map_filter(map MAP, f LAMBDA)",
        "The entries for which `(k, v) -> ...` is true.",
        |c| {
            let data_type = c.data_type(0);
            c.cast_lambda_result(1, &Boolean)?.infallible().kernel(data_type, |a| {
                let (slots, entries, kept) = on_entries(a)?;
                let kept = a.gather(&entries, kept_indices(&slots, kept.as_boolean()))?;
                let entries = kept.values().as_struct();
                maps(a.output, &kept, entries.column(0), entries.column(1))
            })
        },
    ),
    function("transform_keys(map MAP, f LAMBDA)", "The map with the keys `(k, v) -> ...`.", |c| {
        check_ordered(&c.data_type(1))?;
        c.kernel(map_type(c.data_type(1), parts(c, 0).1), |a| {
            let (slots, entries, keys) = on_entries(a)?;
            assemble(a, &slots.lists(keys.clone())?, &keys, entries.column(1))
        })
    }),
    function(
        "transform_values(map MAP, f LAMBDA)",
        "The map with the values `(k, v) -> ...`.",
        |c| {
            let data_type = map_type(parts(c, 0).0, c.data_type(1));
            c.infallible().kernel(data_type, |a| {
                let (slots, entries, values) = on_entries(a)?;
                maps(a.output, &slots.lists(values.clone())?, entries.column(0), &values)
            })
        },
    ),
    function(
        "map_zip_with(a MAP, b MAP, f LAMBDA)",
        "A map of the keys of either, with the values `(k, x, y) -> ...`.",
        map_zip_with,
    ),
];

fn with_index(a: &Args, slots: &ElementSlots, elements: ArrayRef) -> Result<ArrayRef> {
    let indices = Int32Array::from_iter_values(slots.positions().map(|(_, at)| at as i32));
    a.apply(0, &slots.rows, &[elements, Arc::new(indices)])
}

fn kept_indices(
    slots: &ElementSlots,
    kept: &BooleanArray,
) -> impl FnMut(usize, &mut Vec<u32>) -> Result<bool> {
    |row, out| {
        let kept = slots.range(row).filter(|at| kept.is_valid(*at) && kept.value(*at));
        out.extend(kept.map(|at| at as u32));
        Ok(true)
    }
}

/// The entries of the first argument, and the lambda's value for each.
fn on_entries(a: &Args) -> Result<(ElementSlots, StructArray, ArrayRef)> {
    let (slots, entries) = ElementSlots::of_first(a)?;
    let entries = entries.as_struct().clone();
    let values = a.apply(0, &slots.rows, entries.columns())?;
    Ok((slots, entries, values))
}

/// `exists` if `decisive` is true, else `forall`.
fn quantify(c: &mut Call, decisive: bool) -> Result<Expr> {
    c.cast_lambda_result(1, &Boolean)?.infallible().kernel(Boolean, move |a| {
        let (elements, range) = a.lists(0);
        // The elements after the decisive one must not fail, so such a lambda sees one at a time.
        let stride = if a.closures[0].root.can_fail { 1 } else { elements.len() };
        let mut answers = vec![Some(!decisive); a.rows];
        let mut open: Vec<_> = (0..a.rows).filter(|row| !a.skips(*row)).collect();
        let mut done = 0;
        while !open.is_empty() {
            a.check_elements(open.iter().map(|row| range(*row).len().min(stride)).sum())?;
            let next = open.iter().flat_map(|&row| {
                range(row).skip(done).take(stride).map(move |at| (row as u32, at as u32))
            });
            let (rows, next): (Vec<_>, Vec<_>) = next.unzip();
            let found = a.apply(0, &rows, &[a.take(&elements, &UInt32Array::from(next))?])?;
            for (row, found) in rows.iter().zip(found.as_boolean()) {
                let answer = &mut answers[*row as usize];
                if *answer != Some(decisive) && found != Some(!decisive) {
                    *answer = found;
                }
            }
            done += stride;
            open.retain(|row| answers[*row] != Some(decisive) && range(*row).len() > done);
        }
        a.try_map_bool(|row| Ok(answers[row]))
    })
}

fn map_zip_with(c: &mut Call) -> Result<Expr> {
    let key = common_key(&parts(c, 0).0, &parts(c, 1).0)?;
    for arg in [0, 1] {
        c.cast_explicitly(arg, &map_type(key.clone(), parts(c, arg).1))?;
    }
    let data_type = map_type(key, c.data_type(2));
    c.infallible().kernel(data_type, |a| {
        let [(left, lefts), (right, rights)] = [a.lists(0), a.lists(1)];
        let (left, right) = (left.as_struct(), right.as_struct());
        let hashed = hashable(a, [left.column(0), right.column(0)])?;
        let keys = concat(&[left.column(0), right.column(0)])?;
        let (mut rows, mut xs, mut ys, mut known) = (vec![], vec![], vec![], HashMap::new());
        let keys = a.gather(&keys, |row, out| {
            known.clear();
            for at in lefts(row) {
                known.insert(hashed[0].row(at), out.len());
                out.push(at as u32);
                xs.push(Some(at as u32));
                ys.push(None);
            }
            for at in rights(row) {
                if let Some(place) = known.get(&hashed[1].row(at)) {
                    ys[*place] = Some(at as u32);
                } else {
                    out.push((left.len() + at) as u32);
                    xs.push(None);
                    ys.push(Some(at as u32));
                }
            }
            rows.resize(out.len(), row as u32);
            Ok(true)
        })?;
        let (xs, ys) = (a.take(left.column(1), &xs.into())?, a.take(right.column(1), &ys.into())?);
        let values = a.apply(0, &rows, &[keys.values().clone(), xs, ys])?;
        maps(a.output, &keys, keys.values(), &values)
    })
}
