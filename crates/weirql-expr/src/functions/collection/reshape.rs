//! Arrays made of some of another's elements.

use std::collections::HashSet;

use datafusion_common::ScalarValue;
use weirql_types::{Error, Result, normalize_floats};

use super::build::concat_arrays;
use super::indices;
use crate::access::zero_index;
use crate::coerce::{tightest_type, unify_by};
use crate::compare::comparator;
use crate::element_search::hashable;
use crate::expr::Expr;
use crate::functions::call::Call;
use crate::functions::definition::{Function, function};
use crate::kernel::null_test;

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    function(
        "slice(array ARRAY, start INT, length INT)",
        "The elements from `start`: the first is 1 and the last is -1.",
        slice,
    ),
    function(
        "sort_array(array ARRAY, ascending BOOLEAN = true)",
        "The array in order, where null is least.",
        |c| sort(c, c.constant(1)? == ScalarValue::from(false), false),
    ),
    function("array_compact(array ARRAY)", "The array without its nulls.", |c| {
        let data_type = c.data_type(0);
        c.infallible().kernel(data_type, |a| {
            let (elements, range) = a.lists(0);
            let is_null = null_test(&elements);
            a.map_list(&elements, |i, out| {
                out.extend(indices(range(i).filter(|element| !is_null(*element))));
                Ok(true)
            })
        })
    }),
    function("array_remove(array ARRAY, value)", "The array without that value.", |c| {
        let data_type = c.match_element()?.ordered()?.data_type(0);
        c.infallible().kernel(data_type, |a| {
            let ((elements, range), value) = (a.lists(0), &a.operands[1]);
            let order = comparator(&elements, &value.array)?;
            a.map_list(&elements, |i, out| {
                out.extend(indices(range(i).filter(|at| order(*at, value.index(i)).is_ne())));
                Ok(true)
            })
        })
    }),
    function("array_distinct(array ARRAY)", "The first of each element.", |c| distinct(c, false)),
    function("array_union(a ARRAY, b ARRAY)", "The distinct elements of either.", |c| {
        c.args = unify_by(tightest_type, &c.args, "the arguments", c.zone)?.0;
        c.args = vec![concat_arrays(c)?];
        distinct(c, false)
    }),
    function("array_intersect(a ARRAY, b ARRAY)", "The distinct elements of both.", |c| {
        distinct(c, true)
    }),
    function("array_except(a ARRAY, b ARRAY)", "The distinct elements of `a` not in `b`.", |c| {
        distinct(c, false)
    }),
];

fn slice(c: &mut Call) -> Result<Expr> {
    c.kernel(c.data_type(0), |a| {
        let ((elements, range), start, length) = (a.lists(0), a.longs(1), a.longs(2));
        a.map_list(&elements, |i, out| {
            let skipped = match start(i) {
                0 => return Err(zero_index()),
                start @ 1.. => start - 1,
                start => range(i).len() as i64 + start,
            };
            let length = usize::try_from(length(i)).map_err(|_| {
                Error::data(format!("a slice cannot have the length {}", length(i)))
                    .with_help("use greatest(length, 0)")
            })?;
            let skipped = usize::try_from(skipped).unwrap_or(usize::MAX);
            out.extend(indices(range(i).skip(skipped).take(length)));
            Ok(true)
        })
    })
}

pub(in crate::functions) fn sort(c: &mut Call, descending: bool, nulls_last: bool) -> Result<Expr> {
    let data_type = c.data_type(0);
    c.ordered()?.infallible().kernel(data_type, move |a| {
        let (elements, range) = a.lists(0);
        let (order, is_null) = (comparator(&elements, &elements)?, null_test(&elements));
        a.map_list(&elements, |i, out| {
            let start = out.len();
            out.extend(indices(range(i)));
            out[start..].sort_by(|&x, &y| {
                let (x, y) = (x as usize, y as usize);
                let order = if descending { order(y, x) } else { order(x, y) };
                if nulls_last { is_null(x).cmp(&is_null(y)).then(order) } else { order }
            });
            Ok(true)
        })
    })
}

/// The first of each element of the first array. If there is a second, only those that are `shared`
/// with it, or only those that are not.
fn distinct(c: &mut Call, shared: bool) -> Result<Expr> {
    let data_type;
    (c.args, data_type) = unify_by(tightest_type, &c.args, "the arguments", c.zone)?;
    c.ordered()?.infallible().kernel(data_type, move |a| {
        let ((elements, range), other) = (a.lists(0), (a.operands.len() > 1).then(|| a.lists(1)));
        let none = elements.slice(0, 0);
        let keys = hashable(a, [&elements, other.as_ref().map_or(&none, |(others, _)| others)])?;
        let mut seen = HashSet::new();
        a.map_list(&normalize_floats(&elements), |i, out| {
            seen.clear();
            seen.extend(other.iter().flat_map(|(_, range)| range(i)).map(|at| keys[1].row(at)));
            let is_kept = |at: &usize| match shared {
                true => seen.remove(&keys[0].row(*at)),
                false => seen.insert(keys[0].row(*at)),
            };
            out.extend(indices(range(i).filter(is_kept)));
            Ok(true)
        })
    })
}
