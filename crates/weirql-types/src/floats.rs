//! One bit pattern for each floating-point value that SQL treats as equal.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

/// Turns -0.0 into 0.0 and every NaN into the same one, inside nested types too.
///
/// An array that holds no floats, or a flat one that needs no change, is returned as it is.
pub fn normalize_floats(array: &ArrayRef) -> ArrayRef {
    // Adding zero changes -0.0 alone.
    match array.data_type() {
        DataType::Float32 | DataType::Float64 if is_normal(array) => Arc::clone(array),
        DataType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        nested if has_floats(nested) => {
            let data = array.to_data();
            let children = data.child_data().iter().cloned().map(make_array);
            let children = children.map(|child| normalize_floats(&child).to_data()).collect();
            let data = data.into_builder().child_data(children).build();
            make_array(data.expect("the children keep their types and lengths"))
        }
        _ => Arc::clone(array),
    }
}

/// Whether floats have no NaN and no -0.0. The loops have no early exit, so they are vectorised.
fn is_normal(floats: &ArrayRef) -> bool {
    let normal = |all: bool, x: f64| all & !x.is_nan() & (x.to_bits() != (-0.0_f64).to_bits());
    match floats.as_primitive_opt::<Float32Type>() {
        Some(floats) => floats.values().iter().copied().map(f64::from).fold(true, normal),
        None => floats.as_primitive::<Float64Type>().values().iter().copied().fold(true, normal),
    }
}

/// Whether a type is floating-point, or holds one that is.
pub fn has_floats(t: &DataType) -> bool {
    match t {
        DataType::Float32 | DataType::Float64 => true,
        DataType::List(inner) | DataType::Map(inner, _) => has_floats(inner.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        DataType::Dictionary(_, values) => has_floats(values),
        _ => false,
    }
}

/// Turns the bits of a double into an integer that is ordered as [`f64::total_cmp`] orders, or back.
#[inline]
pub fn ordered_f64_bits(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

/// As [`ordered_f64_bits`], for a float.
#[inline]
pub fn ordered_f32_bits(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ListArray, StructArray};

    use super::*;

    #[test]
    fn reaches_into_sliced_nested_arrays() {
        let nested = |x: f64, y: f64| -> ArrayRef {
            let rows = [Some(vec![Some(1.0)]), None, Some(vec![Some(x), None, Some(y)])];
            let list: ArrayRef =
                Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(rows));
            Arc::new(StructArray::try_from(vec![("a", list)]).unwrap().slice(1, 2))
        };
        let (odd, normal) = (nested(-0.0, -f64::NAN), nested(0.0, f64::NAN));
        assert_ne!(&odd, &normal);
        assert_eq!(&normalize_floats(&odd), &normal);
    }
}
