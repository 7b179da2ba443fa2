//! Counting, and the functions of booleans and bits.

use std::ops::{BitAnd, BitOr, BitXor};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int8Type, Int16Type, Int32Type, Int64Type};
use weirql_types::Result;

use crate::accumulator::Rows;
use crate::call::Call;
use crate::fold::{Fold, GroupState};
use crate::group_states::select;
use crate::kernel::Kernel;

/// The rows in which no argument is null.
pub(crate) fn count(call: &Call<'_>) -> Kernel {
    let update = |group_states: &mut [GroupState<i64, 0>], rows: Rows<'_>| {
        rows.visit_weighted(rows.arguments, |_, group, weight| group_states[group].count += weight);
    };
    let inputs = call.arguments.iter().map(|argument| argument.data_type.clone()).collect();
    Fold::<Int64Type, 0>::new([], [], update, |_, _| []).finish(
        inputs,
        DataType::Int64,
        |group_states, groups| Ok(counts(select(group_states, groups).map(|t| t.count))),
    )
}

pub(crate) fn count_if(call: &Call<'_>) -> Result<Kernel> {
    Ok(trues(call)?.finish(vec![DataType::Boolean], DataType::Int64, |group_states, groups| {
        Ok(counts(select(group_states, groups).map(|group_state| group_state.values[0])))
    }))
}

fn counts(counts: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from(Vec::from_iter(counts)))
}

pub(crate) fn all(call: &Call<'_>) -> Result<Kernel> {
    quantify(call, |group_state| group_state.values[0] == group_state.count)
}

pub(crate) fn any(call: &Call<'_>) -> Result<Kernel> {
    quantify(call, |group_state| group_state.values[0] > 0)
}

fn quantify(call: &Call<'_>, holds: fn(&GroupState<i64, 1>) -> bool) -> Result<Kernel> {
    Ok(trues(call)?.finish(
        vec![DataType::Boolean],
        DataType::Boolean,
        move |group_states, groups| {
            let results = select(group_states, groups)
                .map(|group_state| (group_state.count > 0).then(|| holds(group_state)));
            Ok(Arc::new(results.collect::<BooleanArray>()))
        },
    ))
}

fn trues(call: &Call<'_>) -> Result<Fold<Int64Type, 1>> {
    if !matches!(call.only()?, DataType::Boolean | DataType::Null | DataType::Utf8) {
        return Err(call.wrong_type(0, "a boolean"));
    }
    let update = |group_states: &mut [GroupState<i64, 1>], rows: Rows<'_>| {
        let values = rows.arguments[0].as_boolean().values();
        rows.visit(rows.arguments, |row, group| {
            let weight = rows.weight(row);
            group_states[group].count += weight;
            group_states[group].values[0] += weight * i64::from(values.value(row));
        });
    };
    Ok(Fold::new(["trues"], [0], update, |a, b| [a.values[0] + b.values[0]]))
}

#[derive(Clone, Copy)]
enum Bitwise {
    And,
    Or,
    Xor,
}

pub(crate) fn bit_and(call: &Call<'_>) -> Result<Kernel> {
    bitwise(call, Bitwise::And)
}

pub(crate) fn bit_or(call: &Call<'_>) -> Result<Kernel> {
    bitwise(call, Bitwise::Or)
}

pub(crate) fn bit_xor(call: &Call<'_>) -> Result<Kernel> {
    bitwise(call, Bitwise::Xor)
}

fn bitwise(call: &Call<'_>, operator: Bitwise) -> Result<Kernel> {
    match call.only()? {
        DataType::Int8 => Ok(bits::<Int8Type, _>(operator)),
        DataType::Int16 => Ok(bits::<Int16Type, _>(operator)),
        DataType::Int32 | DataType::Null => Ok(bits::<Int32Type, _>(operator)),
        DataType::Int64 => Ok(bits::<Int64Type, _>(operator)),
        _ => Err(call.wrong_type(0, "an integer")),
    }
}

fn bits<T, V>(operator: Bitwise) -> Kernel
where
    T: ArrowPrimitiveType<Native = V>,
    V: From<i8> + BitAnd<Output = V> + BitOr<Output = V> + BitXor<Output = V> + 'static,
{
    let fold = match operator {
        Bitwise::And => Fold::<T, 1>::reduce::<T>("bits", (-1).into(), |x| x, V::bitand),
        Bitwise::Or => Fold::reduce::<T>("bits", 0.into(), |x| x, V::bitor),
        Bitwise::Xor => Fold::reduce::<T>("bits", 0.into(), |x| x, V::bitxor),
    };
    fold.finish_as_is(&T::DATA_TYPE)
}
