//! Sums and averages.
//!
//! Exact sums are kept so wide that 2^63 rows cannot overflow them, and are checked only when read.
//! Whether a sum overflows thus does not depend on the order in which its parts were added.

use arrow::datatypes::*;
use weirql_types::{Error, Result, type_name};

use crate::call::Call;
use crate::fold::{Fold, GroupState};
use crate::kernel::Kernel;

/// What a result that does not fit its type becomes.
#[derive(Clone, Copy)]
pub(crate) enum OnOverflow {
    Fail,
    Null,
}

pub(crate) fn sum(call: &Call<'_>, overflow: OnOverflow) -> Result<Kernel> {
    let input = input_type(call)?;
    let output = match input {
        DataType::Float64 => return Ok(doubles().finish_as_is(&input)),
        DataType::Int32 => DataType::Int64,
        DataType::Decimal128(precision, scale) => {
            DataType::Decimal128((precision + 10).min(38), scale)
        }
        ref same => same.clone(),
    };
    Ok(Exact { name: call.name, input, output, overflow, is_average: false }.kernel())
}

pub(crate) fn avg(call: &Call<'_>, overflow: OnOverflow) -> Result<Kernel> {
    let input = input_type(call)?;
    let output = match input {
        DataType::Float64 => return Ok(mean(doubles(), input, |sum| sum)),
        DataType::Int32 => return Ok(mean(integers::<Int32Type>(), input, to_double)),
        DataType::Int64 => return Ok(mean(integers::<Int64Type>(), input, to_double)),
        DataType::Decimal128(precision, scale) => {
            DataType::Decimal128((precision + 4).min(38), (scale + 4).min(38))
        }
        ref same => same.clone(),
    };
    Ok(Exact { name: call.name, input, output, overflow, is_average: true }.kernel())
}

fn input_type(call: &Call<'_>) -> Result<DataType> {
    Ok(match call.only()? {
        DataType::Int8 | DataType::Int16 | DataType::Int32 => DataType::Int32,
        DataType::Float32 | DataType::Timestamp(_, Some(_)) => DataType::Float64,
        same @ (DataType::Duration(_) | DataType::Interval(IntervalUnit::YearMonth)) => {
            same.clone()
        }
        _ => call.number(0)?,
    })
}

fn doubles() -> Fold<Float64Type, 1> {
    Fold::reduce::<Float64Type>("sum", 0.0, |x| x, |a, b| a + b)
}

fn integers<I: ArrowPrimitiveType<Native: Into<i128>>>() -> Fold<Decimal128Type, 1> {
    Fold::sum::<I>(Into::into).stored_as(DataType::Decimal128(38, 0))
}

/// The processor converts only 64 bits by itself.
fn to_double(sum: i128) -> f64 {
    #[cold]
    #[inline(never)]
    fn wide(sum: i128) -> f64 {
        sum as f64
    }
    i64::try_from(sum).map_or_else(|_| wide(sum), |narrow| narrow as f64)
}

fn mean<S: ArrowPrimitiveType>(
    sums: Fold<S, 1>,
    input: DataType,
    to_double: impl Fn(S::Native) -> f64 + Send + Sync + 'static,
) -> Kernel {
    sums.finish_each::<Float64Type>(vec![input], DataType::Float64, move |group_state| {
        Ok(Some(to_double(group_state.values[0]) / group_state.count as f64))
    })
}

/// A sum or average whose result is a whole number of some unit.
struct Exact {
    name: &'static str,
    input: DataType,
    output: DataType,
    overflow: OnOverflow,
    is_average: bool,
}

impl Exact {
    fn kernel(self) -> Kernel {
        match self.input {
            DataType::Int32 => self.finish::<_, Int64Type>(integers::<Int32Type>()),
            DataType::Int64 => self.finish::<_, Int64Type>(integers::<Int64Type>()),
            DataType::Duration(_) => {
                self.finish::<_, DurationMicrosecondType>(integers::<DurationMicrosecondType>())
            }
            DataType::Interval(_) => {
                self.finish::<_, IntervalYearMonthType>(integers::<IntervalYearMonthType>())
            }
            DataType::Decimal128(..=18, _) => {
                self.finish::<_, Decimal128Type>(integers::<Decimal128Type>())
            }
            _ => {
                let sums = Fold::<Decimal256Type, 1>::sum::<Decimal128Type>(i256::from_i128);
                self.finish::<_, Decimal128Type>(sums.stored_as(DataType::Decimal256(76, 0)))
            }
        }
    }

    fn finish<S, O>(self, sums: Fold<S, 1>) -> Kernel
    where
        S: ArrowPrimitiveType<Native: Into<i256>>,
        O: ArrowPrimitiveType<Native: TryFrom<i128>>,
    {
        let (limit, added_places) = match (&self.input, &self.output) {
            (DataType::Decimal128(_, from), DataType::Decimal128(precision, to)) => {
                (10u128.pow((*precision).into()), (to - from) as u32)
            }
            _ => (u128::MAX, 0),
        };
        // Spark adds intervals up in their own type, so their average needs a total that fits it.
        let total_must_fit = self.input.is_temporal();
        let rescale = i256::from_i128(10i128.pow(added_places));
        let (inputs, output) = (vec![self.input.clone()], self.output.clone());
        sums.finish_each::<O>(inputs, output, move |GroupState { count, values: [sum] }| {
            let fit = |exact: i256| {
                let within_limit = exact.to_i128().filter(|result| result.unsigned_abs() < limit);
                within_limit.and_then(|result| O::Native::try_from(result).ok())
            };
            let result = match sum.into() {
                total if !self.is_average => fit(total),
                total if total_must_fit && fit(total).is_none() => None,
                total => fit(divide(total * rescale, count)),
            };
            match (result, self.overflow) {
                (None, OnOverflow::Fail) => Err(self.overflowed()),
                (result, _) => Ok(result),
            }
        })
    }

    #[cold]
    fn overflowed(&self) -> Error {
        let lenient = if self.is_average { "try_avg" } else { "try_sum" };
        Error::data(format!("`{}` overflows {}", self.name, type_name(&self.output)))
            .with_help(format!("cast the argument to a wider type, or use {lenient} to get null"))
    }
}

/// The quotient, with halves rounded away from zero.
fn divide(sum: i256, count: i64) -> i256 {
    let half = i256::from(count / 2);
    let rounded = if sum.is_negative() { sum - half } else { sum + half };
    match rounded.to_i128().and_then(|narrow| narrow.checked_div(count.into())) {
        Some(quotient) => i256::from_i128(quotient),
        None => rounded / i256::from(count),
    }
}
