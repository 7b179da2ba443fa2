//! Stores wide integers in as few bytes as their range needs.
//!
//! Most of an aggregate's state is small counts and sums. Narrowing them saves as much as
//! compressing would, at the speed of a copy.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{
    ArrowNativeType, ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Field,
    Int64Type, Schema, UInt8Type, UInt16Type, UInt32Type,
};

use crate::{Error, Result};

/// The key in a narrowed field's metadata. Its value is the least number, and for a decimal then
/// the precision and the scale, with spaces between.
const BASE: &str = "weirql.base";

/// The same rows, with each `BIGINT` and `DECIMAL` as its distance from the least, if that is small.
pub fn narrow(rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(rows, |field, column| {
        let narrowed = match column.data_type() {
            DataType::Int64 => distances(column.as_primitive::<Int64Type>(), ""),
            DataType::Decimal128(precision, scale) => {
                distances(column.as_primitive::<Decimal128Type>(), &format!(" {precision} {scale}"))
            }
            _ => None,
        };
        Ok(narrowed.map(|(base, column)| {
            let mut field = field.clone();
            field.metadata_mut().insert(BASE.to_owned(), base);
            (field, column)
        }))
    })
}

/// Undoes [`narrow`].
pub fn widen(rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(rows, |field, column| {
        let mut field = field.clone();
        let Some(base) = field.metadata_mut().remove(BASE) else { return Ok(None) };
        let wide = widened(&base, column);
        Ok(Some((field, wide.ok_or_else(|| Error::internal("stored numbers have no valid base"))?)))
    })
}

fn map_columns(
    rows: &RecordBatch,
    change: impl Fn(&Field, &ArrayRef) -> Result<Option<(Field, ArrayRef)>>,
) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (rows.schema_ref().fields().to_vec(), rows.columns().to_vec());
    for (field, column) in fields.iter_mut().zip(&mut columns) {
        if let Some((changed, values)) = change(field, column)? {
            *field = changed.with_data_type(values.data_type().clone()).into();
            *column = values;
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

fn distances<T>(column: &PrimitiveArray<T>, suffix: &str) -> Option<(String, ArrayRef)>
where
    T: ArrowPrimitiveType<Native: Ord + Into<i128>>,
{
    let first = *column.values().first()?;
    let bounds =
        |(least, most): (T::Native, T::Native), n: &T::Native| (least.min(*n), most.max(*n));
    let (least, most) = column.values().iter().fold((first, first), bounds);
    let distance = |n: T::Native| n.sub_wrapping(least).as_usize();
    let narrowed: ArrayRef = match most.into().abs_diff(least.into()) {
        0..=0xff => Arc::new(column.unary::<_, UInt8Type>(|n| distance(n) as u8)),
        0x100..=0xffff => Arc::new(column.unary::<_, UInt16Type>(|n| distance(n) as u16)),
        0x1_0000..=0xffff_ffff => Arc::new(column.unary::<_, UInt32Type>(|n| distance(n) as u32)),
        _ => return None,
    };
    Some((format!("{}{suffix}", least.into()), narrowed))
}

fn widened(base: &str, column: &ArrayRef) -> Option<ArrayRef> {
    Some(match base.split(' ').collect::<Vec<_>>()[..] {
        [least] => Arc::new(sums::<Int64Type>(least.parse().ok()?, column)?),
        [least, precision, scale] => {
            let data_type = DataType::Decimal128(precision.parse().ok()?, scale.parse().ok()?);
            Arc::new(sums::<Decimal128Type>(least.parse().ok()?, column)?.with_data_type(data_type))
        }
        _ => return None,
    })
}

fn sums<T: ArrowPrimitiveType>(least: T::Native, column: &ArrayRef) -> Option<PrimitiveArray<T>> {
    let sum = |distance: usize| least.add_wrapping(T::Native::usize_as(distance));
    Some(match column.data_type() {
        DataType::UInt8 => column.as_primitive::<UInt8Type>().unary(|n| sum(n.into())),
        DataType::UInt16 => column.as_primitive::<UInt16Type>().unary(|n| sum(n.into())),
        _ => column.as_primitive_opt::<UInt32Type>()?.unary(|n| sum(n as usize)),
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_range_comes_back_from_the_fewest_bytes() {
        let mut random = StdRng::seed_from_u64(1);
        let ranges = [(0, 1), (255, 1), (256, 2), (65_535, 2), (65_536, 4), (0xffff_ffff, 4)];
        for (range, width) in ranges.into_iter().chain([(1 << 32, 8), (i64::MAX, 8)]) {
            for least in [i64::MIN, -7, 0, i64::MAX - range] {
                let inner = (0..20).map(|_| least + random.random_range(0..=range));
                let values: Vec<_> = [0, least, least + range].into_iter().chain(inner).collect();
                let nulls = || Some((0..values.len()).map(|row| row != 5).collect());
                let far = values.iter().map(|n| i128::from(*n) - (1 << 100)).collect();
                let decimals = Decimal128Array::new(far, nulls()).with_precision_and_scale(38, 3);
                let columns: [(_, ArrayRef); 2] = [
                    ("", Arc::new(Int64Array::new(values.clone().into(), nulls()))),
                    ("d", Arc::new(decimals.unwrap())),
                ];
                let rows = RecordBatch::try_from_iter(columns).unwrap().slice(1, 22);
                let narrowed = narrow(&rows).unwrap();
                assert_eq!(narrowed.column(0).data_type().primitive_width(), Some(width));
                assert_eq!(widen(&narrowed).unwrap(), rows);
            }
        }
    }
}
