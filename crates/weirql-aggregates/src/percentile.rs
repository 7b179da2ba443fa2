//! Percentiles, all exact.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, IntervalUnit};
use weirql_types::{Result, array_type};

use crate::call::Call;
use crate::codec::{Codec, lists};
use crate::function::Kernel;
use crate::histogram::{self, Bar, FREQUENCY};

pub(crate) fn median(call: &Call<'_>) -> Result<Kernel> {
    call.only()?;
    between(vec![measure(call)?], Fractions { each: vec![0.5], is_array: false })
}

/// `percentile`, which interpolates between the two values around a position.
pub(crate) fn interpolated(call: &Call<'_>) -> Result<Kernel> {
    call.takes(2..=3, "value, fraction [, frequency]")?;
    let mut inputs = vec![measure(call)?];
    if let Some(frequency) = call.arguments.get(FREQUENCY) {
        if !frequency.data_type.is_integer() {
            return Err(call.wrong_type(FREQUENCY, "an integer"));
        }
        // Only leading arguments reach an accumulator, so the fraction comes along unused.
        inputs.extend([call.type_of(1).clone(), DataType::Int64]);
    }
    between(inputs, Fractions::of(call)?)
}

/// `percentile_approx`: the least value that the fraction of the rows does not exceed.
pub(crate) fn nearest_rank(call: &Call<'_>) -> Result<Kernel> {
    const ACCURACY: &str = "a positive integer";
    call.takes(2..=3, "value, fraction [, accuracy]")?;
    // An exact answer meets any accuracy.
    if let Some(accuracy) = call.arguments.get(2) {
        let value = call.constant(2, &DataType::Int64, ACCURACY)?;
        if !accuracy.data_type.is_integer() || value.as_primitive::<Int64Type>().value(0) <= 0 {
            return Err(call.wrong_constant(2, ACCURACY));
        }
    }
    let t = match call.type_of(0) {
        time @ (DataType::Date32 | DataType::Timestamp(..)) => time.clone(),
        _ => measure(call)?,
    };
    let fractions = Fractions::of(call)?;
    histogram::kernel(vec![t.clone()], fractions.result_type(t), move |codec, groups| {
        let values =
            fractions.values(codec, groups, |fraction, rows| (fraction * rows).ceil() - 1.0)?;
        fractions.shape(groups, values)
    })
}

/// The type of the first argument, which must be a number or an interval.
fn measure(call: &Call<'_>) -> Result<DataType> {
    match call.type_of(0) {
        same @ (DataType::Duration(_) | DataType::Interval(IntervalUnit::YearMonth)) => {
            Ok(same.clone())
        }
        _ => call.number(0),
    }
}

fn between(inputs: Vec<DataType>, fractions: Fractions) -> Result<Kernel> {
    let result = if inputs[0].is_numeric() { DataType::Float64 } else { inputs[0].clone() };
    histogram::kernel(inputs, fractions.result_type(result.clone()), move |codec, groups| {
        let position = |fraction: f64, rows: f64| fraction * (rows - 1.0);
        let neighbours = |round: fn(f64) -> f64| {
            let values = fractions
                .values(codec, groups, |fraction, rows| round(position(fraction, rows)))?;
            convert(&values, &DataType::Float64)
        };
        let (below, above) = (neighbours(f64::floor)?, neighbours(f64::ceil)?);
        let pairs = below
            .as_primitive::<Float64Type>()
            .iter()
            .zip(above.as_primitive::<Float64Type>().values());
        let positions = groups.iter().flat_map(|bars| {
            let rows = total(bars);
            fractions.each.iter().map(move |fraction| position(*fraction, rows))
        });
        let values = pairs.zip(positions).map(|((below, &above), at)| {
            // Between equal values there is nothing to weigh, and infinity times zero is NaN.
            below.map(|below| {
                if below == above || at.fract() == 0.0 {
                    below
                } else {
                    (at.ceil() - at) * below + at.fract() * above
                }
            })
        });
        let values: ArrayRef = Arc::new(values.collect::<Float64Array>());
        fractions.shape(groups, convert(&values, &result)?)
    })
}

/// Casts to or from `DOUBLE`, where an interval stands for its count of months or microseconds.
fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let retype = |values: &ArrayRef, t: &DataType| -> Result<ArrayRef> {
        Ok(arrow::array::make_array(values.to_data().into_builder().data_type(t.clone()).build()?))
    };
    let plain = |t: &DataType| match t {
        DataType::Duration(_) => DataType::Int64,
        DataType::Interval(_) => DataType::Int32,
        other => other.clone(),
    };
    retype(&cast(&retype(values, &plain(values.data_type()))?, &plain(to))?, to)
}

fn total(bars: &[Bar<'_>]) -> f64 {
    bars.iter().map(|(_, count)| *count as f64).sum()
}

/// The second argument: one fraction, or an array of them.
struct Fractions {
    each: Vec<f64>,
    is_array: bool,
}

impl Fractions {
    fn of(call: &Call<'_>) -> Result<Self> {
        const WHAT: &str = "a fraction from 0 to 1, or an array of them";
        let is_array = matches!(call.type_of(1), DataType::List(_));
        let values = if is_array {
            call.constant(1, &array_type(DataType::Float64), WHAT)?.as_list::<i32>().value(0)
        } else {
            call.number(1)?;
            call.constant(1, &DataType::Float64, WHAT)?
        };
        let values = values.as_primitive::<Float64Type>().iter();
        let each = values
            .map(|value| value.filter(|value| (0.0..=1.0).contains(value)))
            .collect::<Option<_>>();
        Ok(Self { each: each.ok_or_else(|| call.wrong_constant(1, WHAT))?, is_array })
    }

    fn result_type(&self, t: DataType) -> DataType {
        if self.is_array { array_type(t) } else { t }
    }

    /// For each group and fraction, the value at the place that `rank` gives from the fraction and
    /// the number of rows. Places count from 0, and a group with no rows gives nulls.
    fn values(
        &self,
        codec: &Codec,
        groups: &[Vec<Bar<'_>>],
        rank: impl Fn(f64, f64) -> f64,
    ) -> Result<ArrayRef> {
        let mut values = Vec::with_capacity(groups.len() * self.each.len());
        let mut ends = Vec::new();
        for bars in groups {
            ends.clear();
            let mut rows = 0.0;
            ends.extend(bars.iter().map(|(_, count)| {
                rows += *count as f64;
                rows
            }));
            values.extend(self.each.iter().map(|fraction| {
                let place = rank(*fraction, rows);
                let bar = bars.get(ends.partition_point(|end| *end <= place)).or(bars.last());
                bar.map(|(value, _)| *value)
            }));
        }
        codec.decode(values)
    }

    /// One result for each group, from one value for each group and fraction.
    fn shape(&self, groups: &[Vec<Bar<'_>>], values: ArrayRef) -> Result<ArrayRef> {
        if !self.is_array {
            return Ok(values);
        }
        let present = groups.iter().map(|bars| !bars.is_empty() && !self.each.is_empty());
        lists(groups.iter().map(|_| self.each.len()), values, Some(present.collect()))
    }
}
