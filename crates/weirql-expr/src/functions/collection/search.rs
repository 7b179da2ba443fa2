//! Finding things in arrays.

use std::cmp::Ordering;
use std::collections::HashSet;

use arrow::array::Array;
use arrow::datatypes::DataType::*;
use weirql_types::{Error, Result, map_type};

use super::map::parts;
use crate::access::{Origin, element, map_value};
use crate::coerce::{tightest_type, unify_by};
use crate::compare::comparator;
use crate::element_search::{FEW_ELEMENTS, first_matches, hashable};
use crate::expr::Expr;
use crate::functions::call::Call;
use crate::functions::definition::{Function, function};
use crate::kernel::null_test;
use crate::types::mismatch;

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    function(
        "size or cardinality(collection)",
        "The number of elements of an array or a map.",
        size,
    ),
    function("array_size(array ARRAY)", "The number of elements.", size),
    function(
        "element_at(collection, key)",
        "A map's value, or an array's element: the first is 1 and the last is -1.",
        |c| element_at(c, false),
    ),
    function("try_element_at(collection, key)", "`element_at`, or null if out of bounds.", |c| {
        element_at(c, true)
    }),
    function("get(array ARRAY, index INT)", "`array[index]`, or null if out of bounds.", |c| {
        element(c.arg(0), c.arg(1), Origin::Zero, true)
    }),
    function(
        "array_contains(array ARRAY, value)",
        "Whether the value is an element; null if it is not but a null is.",
        |c| {
            if c.data_type(1) == Null {
                return Err(Error::query("array_contains cannot look for NULL"));
            }
            c.match_element()?.ordered()?.infallible().kernel(Boolean, |a| {
                let (elements, range) = a.lists(0);
                let (found, is_null) = (first_matches(a, &elements, &range)?, null_test(&elements));
                let has_nulls = elements.logical_null_count() > 0;
                let is_unsure =
                    |i| has_nulls && (a.operands[0].is_scalar() || range(i).any(&is_null));
                a.try_map_bool(|i| {
                    Ok(Some(found[i].is_some()).filter(|found| *found || !is_unsure(i)))
                })
            })
        },
    ),
    function("array_position(array ARRAY, value)", "The value's first position, or 0.", |c| {
        c.match_element()?.ordered()?.infallible().kernel(Int64, |a| {
            let (elements, range) = a.lists(0);
            let found = first_matches(a, &elements, &range)?;
            a.map(|i| found[i].map_or(0, |at| (at - range(i).start) as i64 + 1))
        })
    }),
    function(
        "arrays_overlap(a ARRAY, b ARRAY)",
        "Whether an element is in both; null if none is but a null might be.",
        |c| {
            c.args = unify_by(tightest_type, &c.args, "the arguments", c.zone)?.0;
            c.ordered()?.infallible().kernel(Boolean, |a| {
                let ((left, lefts), (right, rights)) = (a.lists(0), a.lists(1));
                let (order, [left_null, right_null]) =
                    (comparator(&left, &right)?, [&left, &right].map(null_test));
                let is_long = |i| lefts(i).len().min(rights(i).len()) > FEW_ELEMENTS;
                let keys =
                    (0..a.rows).any(is_long).then(|| hashable(a, [&left, &right])).transpose()?;
                a.try_map_bool(|i| {
                    let mut present = lefts(i).filter(|l| !left_null(*l));
                    let found = match keys.as_ref().filter(|_| is_long(i)) {
                        Some(keys) => {
                            let others: HashSet<_> = rights(i).map(|r| keys[1].row(r)).collect();
                            present.any(|l| others.contains(&keys[0].row(l)))
                        }
                        None => present.any(|l| rights(i).any(|r| order(l, r).is_eq())),
                    };
                    let is_sure = found || lefts(i).is_empty() || rights(i).is_empty();
                    Ok(Some(found).filter(|_| {
                        is_sure || !(lefts(i).any(&left_null) || rights(i).any(&right_null))
                    }))
                })
            })
        },
    ),
    function("array_max(array ARRAY)", "The greatest element that is not null.", |c| {
        extreme(c, Ordering::Greater)
    }),
    function("array_min(array ARRAY)", "The least element that is not null.", |c| {
        extreme(c, Ordering::Less)
    }),
];

fn size(c: &mut Call) -> Result<Expr> {
    if !matches!(c.data_type(0), List(_) | Map(..) | Null) {
        return Err(mismatch(
            &format!("the argument of {}", c.name),
            "an array or a map",
            &c.data_type(0),
        ));
    }
    c.infallible().kernel(Int32, |a| {
        let (_, range) = a.lists(0);
        a.map(|i| range(i).len() as i32)
    })
}

fn element_at(c: &mut Call, lenient: bool) -> Result<Expr> {
    match c.data_type(0) {
        Map(..) => {
            // Unlike `map[key]`, this does not cut 1.5 down to find 1, or a time to find its date.
            let ((keys, values), key) = (parts(c, 0), c.data_type(1));
            if let Some(wider @ (Float32 | Float64 | Timestamp(..))) = tightest_type(&keys, &key)
                && keys != Utf8
                && key != Utf8
            {
                c.cast_explicitly(0, &map_type(wider, values))?;
            }
            map_value(c.arg(0), c.arg(1), c.zone)
        }
        _ => element(c.arg(0), c.arg(1), Origin::One, lenient),
    }
}

fn extreme(c: &mut Call, wanted: Ordering) -> Result<Expr> {
    let item = c.item_type();
    c.ordered()?.infallible().kernel(item, move |a| {
        let (elements, range) = a.lists(0);
        let (order, is_null) = (comparator(&elements, &elements)?, null_test(&elements));
        let better = |best, next| if order(next, best) == wanted { next } else { best };
        a.pick(&elements, |i| Ok(range(i).filter(|element| !is_null(*element)).reduce(better)))
    })
}
