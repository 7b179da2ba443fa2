//! Making arrays and structs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType::*;
use arrow::datatypes::{Field, Fields};
use weirql_types::{Error, Result, Zone, array_type, struct_type};

use super::indices;
use super::sequence::sequence;
use crate::access::zero_index;
use crate::coerce::unify;
use crate::expr::Expr;
use crate::functions::call::Call;
use crate::functions::definition::{Function, function};
use crate::functions::elements::zip_as_structs;
use crate::kernel::{Args, KernelSpec, bytes_of};
use crate::types::mismatch;

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    function("array([value], ...)", "An array of the values.", |c| array(&c.args, c.zone)),
    function(
        "named_struct([name], [value], ...)",
        "A struct. `struct(a, b AS c)` takes the names from its columns.",
        named_struct,
    ),
    function("array_append(array ARRAY, value)", "The array with a value at its end.", |c| {
        c.args[1] = array(&[c.match_element()?.arg(1)], c.zone)?;
        concat_arrays(c)
    }),
    function("array_prepend(array ARRAY, value)", "The array with a value at its start.", |c| {
        c.args = vec![array(&[c.match_element()?.arg(1)], c.zone)?, c.arg(0)];
        concat_arrays(c)
    }),
    function("array_repeat(value, n INT)", "An array of `n` times the value.", |c| {
        let data_type = array_type(c.data_type(0));
        c.handles_nulls().kernel(data_type, |a| {
            let (value, count, no_count) = (&a.operands[0], a.longs(1), a.is_null(1));
            a.map_list(&value.array, |i, out| {
                let count = if no_count(i) { 0 } else { count(i).max(0) };
                a.check_elements(out.len() + count as usize)?;
                out.extend(std::iter::repeat_n(value.index(i) as u32, count as usize));
                Ok(!no_count(i))
            })
        })
    }),
    function("flatten(arrays ARRAY)", "Joins an array of arrays; null if any is null.", |c| {
        let inner @ List(_) = c.item_type() else {
            return Err(mismatch("the argument of flatten", "an array of arrays", &c.data_type(0)));
        };
        c.infallible().kernel(inner, |a| {
            let (inner, range) = a.lists(0);
            let inner = inner.as_list::<i32>();
            a.map_list(inner.values(), |i, out| {
                let (range, offsets) = (range(i), inner.offsets());
                let is_whole = range.clone().all(|array| inner.is_valid(array));
                out.extend(
                    (offsets[range.start] as u32..offsets[range.end] as u32).filter(|_| is_whole),
                );
                Ok(is_whole)
            })
        })
    }),
    function(
        "sequence(from, to, [step])",
        "The integers, dates or timestamps from one to the other, by default in steps of 1 or one day.",
        sequence,
    ),
    function(
        "array_insert(array ARRAY, position INT, value)",
        "The array with a value at a position, padded with nulls: the first is 1 and the last is -1.",
        insert,
    ),
    function(
        "arrays_zip(array ARRAY, ...)",
        "Structs of the elements at each place, padded with nulls.",
        zip,
    ),
];

pub(super) fn array(values: &[Expr], zone: Zone) -> Result<Expr> {
    let (values, item) = unify(values, "the elements", zone)?;
    Ok(KernelSpec::new("array").infallible().handles_nulls().call(values, array_type(item), |a| {
        let (elements, starts) =
            concat_with_starts(a, a.operands.iter().map(|operand| &operand.array))?;
        a.map_list(&elements, |i, out| {
            out.extend(indices(
                a.operands.iter().zip(&starts).map(|(value, start)| start + value.index(i)),
            ));
            Ok(true)
        })
    }))
}

/// All of `parts` as one array, and where each starts in it.
fn concat_with_starts<'a>(
    a: &Args,
    parts: impl Iterator<Item = &'a ArrayRef>,
) -> Result<(ArrayRef, Vec<usize>)> {
    let parts: Vec<&dyn Array> = parts.map(AsRef::as_ref).collect();
    a.check_bytes(parts.iter().map(|part| bytes_of(*part)).sum())?;
    let starts = parts.iter().scan(0, |end, part| Some(std::mem::replace(end, *end + part.len())));
    let whole =
        if parts.is_empty() { arrow::array::new_empty_array(&Null) } else { concat(&parts)? };
    Ok((whole, starts.collect()))
}

pub(in crate::functions) fn concat_arrays(c: &mut Call) -> Result<Expr> {
    let data_type;
    (c.args, data_type) = unify(&c.args, "the arguments", c.zone)?;
    c.infallible().kernel(data_type, |a| Ok(Arc::new(joined(a)?)))
}

/// Each row's arrays, or the entries of its maps, as one array.
pub(super) fn joined(a: &Args) -> Result<ListArray> {
    let lists: Vec<_> = (0..a.operands.len()).map(|arg| a.lists(arg)).collect();
    let (elements, starts) = concat_with_starts(a, lists.iter().map(|(elements, _)| elements))?;
    a.gather(&elements, |i, out| {
        for ((_, range), start) in lists.iter().zip(&starts) {
            out.extend(indices(range(i).map(|element| start + element)));
        }
        Ok(true)
    })
}

fn named_struct(c: &mut Call) -> Result<Expr> {
    let (pairs, rest) = c.args.as_chunks();
    let fields =
        pairs.iter().map(|[name, value]| Some((name.constant_text()?, value.data_type().clone())));
    let Some(fields) = fields.collect::<Option<Vec<_>>>().filter(|_| rest.is_empty()) else {
        return Err(Error::query("named_struct takes pairs of a constant name and a value")
            .with_help("write it like named_struct('a', 1, 'b', x)"));
    };
    c.args = pairs.iter().map(|[_, value]| value.clone()).collect();
    c.infallible().handles_nulls().kernel(struct_type(fields), |a| {
        let Struct(fields) = a.output else {
            return Err(Error::internal("a struct lost its type"));
        };
        Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), a.columns()?, None, a.rows)?))
    })
}

fn zip(c: &mut Call) -> Result<Expr> {
    let names = c.labels.iter().zip(0..).map(|(label, at)| label.clone().unwrap_or(at.to_string()));
    let items = c.args.iter().map(|array| match array.data_type() {
        List(item) => item.data_type().clone(),
        _ => Null,
    });
    let fields: Fields =
        names.zip(items).map(|(name, item)| Field::new(name, item, true)).collect();
    c.infallible()
        .kernel(array_type(Struct(fields.clone())), move |a| zip_as_structs(a, fields.clone()))
}

fn insert(c: &mut Call) -> Result<Expr> {
    c.args.swap(1, 2);
    let data_type = c.match_element()?.data_type(0);
    c.handles_nulls().kernel(data_type, |a| {
        let ((elements, range), value, position) = (a.lists(0), &a.operands[1], a.longs(2));
        let (no_array, no_position) = (a.is_null(0), a.is_null(2));
        let null = new_null_array(elements.data_type(), 1);
        let (all, starts) = concat_with_starts(a, [&elements, &value.array, &null].into_iter())?;
        a.map_list(&all, |i, out| {
            let length = range(i).len() as i64;
            let index = match position(i) {
                _ if no_array(i) || no_position(i) => return Ok(false),
                0 => return Err(zero_index()),
                position @ 1.. => position - 1,
                position => length + position + 1,
            };
            a.check_elements(out.len() + index.unsigned_abs() as usize)?;
            let padding =
                std::iter::repeat_n(starts[2], (index - length).max(-index).max(0) as usize);
            let (before, after) =
                if index < 0 { (None, Some(padding)) } else { (Some(padding), None) };
            let cut = index.max(0) as usize;
            out.extend(indices(range(i).take(cut).chain(before.into_iter().flatten())));
            out.push((starts[1] + value.index(i)) as u32);
            out.extend(indices(after.into_iter().flatten().chain(range(i).skip(cut))));
            Ok(true)
        })
    })
}
