//! Decimals: the types of results, and exact arithmetic on unscaled values.

use std::io::Write;

use arrow::datatypes::{DataType, i256};

const MAX_PRECISION: i32 = 38;

/// A decimal type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DecimalType {
    pub(crate) precision: i32,
    pub(crate) scale: i32,
}

impl DecimalType {
    /// The decimal type that holds every value of a decimal or an integer type.
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        let (precision, scale) = match *data_type {
            DataType::Decimal128(precision, scale) => (precision.into(), scale.into()),
            DataType::Int8 => (3, 0),
            DataType::Int16 => (5, 0),
            DataType::Int32 => (10, 0),
            DataType::Int64 => (20, 0),
            _ => return None,
        };
        Some(Self { precision, scale })
    }

    /// The narrowest type that holds `value`.
    pub(crate) fn of_integer(value: i64) -> Self {
        Self { precision: value.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, scale: 0 }
    }

    /// The number of digits before the point.
    pub(crate) fn integer_digits(self) -> i32 {
        self.precision - self.scale
    }

    /// The type with these digits before and after the point. If they exceed the greatest
    /// precision, the scale is reduced, down to `least_scale`.
    pub(crate) fn bounded(integer_digits: i32, scale: i32, least_scale: i32) -> Self {
        let scale = scale.min((MAX_PRECISION - integer_digits).max(least_scale));
        Self { precision: (integer_digits + scale).clamp(1, MAX_PRECISION), scale }
    }

    pub(crate) fn data_type(self) -> DataType {
        DataType::Decimal128(self.precision as u8, self.scale as i8)
    }

    /// An unscaled value of the given scale in this type, rounded half up, if it fits.
    #[inline]
    pub(crate) fn coerce(self, value: i128, scale: i32) -> Option<i128> {
        let value = if scale <= self.scale {
            multiply(value, power(self.scale - scale)?)?
        } else {
            power(scale - self.scale).map_or(0, |unit| Rounding::HalfUp.divide(value, unit))
        };
        (value.unsigned_abs() < power(self.precision)?.unsigned_abs()).then_some(value)
    }

    /// `numerator / denominator`, rounded half up, as an unscaled value of this type, if it fits.
    pub(crate) fn coerce_ratio(self, numerator: i256, denominator: i256) -> Option<i128> {
        let (mut quotient, rest) = (numerator.checked_div(denominator)?, numerator % denominator);
        if rest.wrapping_abs() >= denominator.wrapping_abs() - rest.wrapping_abs() {
            quotient += numerator.signum() * denominator.signum();
        }
        self.coerce(quotient.to_i128()?, self.scale)
    }
}

/// `a * b`, if an `i128` holds it. Factors of 64 bits need one instruction and no check.
#[inline]
pub(crate) fn multiply(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

/// Ten to the power of `exponent`, if an `i128` holds it.
#[inline]
pub(crate) fn power(exponent: i32) -> Option<i128> {
    const POWERS: [i128; 39] = {
        let (mut powers, mut i) = ([1; 39], 1);
        while i < powers.len() {
            powers[i] = powers[i - 1] * 10;
            i += 1;
        }
        powers
    };
    POWERS.get(usize::try_from(exponent).ok()?).copied()
}

/// `value` times ten to the power of `exponent`, in 256 bits.
pub(crate) fn shifted(value: i128, exponent: i32) -> Option<i256> {
    let first = exponent.min(MAX_PRECISION);
    let value = i256::from_i128(value).checked_mul(i256::from_i128(power(first)?))?;
    value.checked_mul(i256::from_i128(power(exponent - first)?))
}

/// The double nearest to `value` divided by ten to the power of `scale`.
pub(crate) fn to_double(value: i128, scale: i32) -> f64 {
    // Both are exact as doubles, so the one division rounds correctly.
    if value.unsigned_abs() < 1 << 53
        && let Some(unit) = power(scale).filter(|_| scale <= 22)
    {
        return value as i64 as f64 / unit as f64;
    }
    with_text(format_args!("{value}e{}", -scale), |text| text.parse().ok()).unwrap_or(f64::NAN)
}

/// The shortest decimal that reads back as a finite `value`: its digits and its scale.
pub(crate) fn from_double(value: f64) -> Option<(i128, i32)> {
    with_text(format_args!("{:e}", value.abs()), |text| {
        let (mantissa, exponent) = text.split_once('e')?;
        let digits = mantissa.bytes().filter(u8::is_ascii_digit);
        let (unscaled, count) = digits
            .fold((0, 0), |(sum, count), digit| (sum * 10 + i128::from(digit - b'0'), count + 1));
        let unscaled = if value < 0.0 { -unscaled } else { unscaled };
        Some((unscaled, count - 1 - exponent.parse::<i32>().ok()?))
    })
}

fn with_text<T>(number: std::fmt::Arguments, f: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut cursor = std::io::Cursor::new([0; 64]);
    cursor.write_fmt(number).ok()?;
    f(str::from_utf8(&cursor.get_ref()[..cursor.position() as usize]).ok()?)
}

/// A rounding mode.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rounding {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

impl Rounding {
    /// `value / unit` for a positive `unit`.
    #[inline]
    pub(crate) fn divide(self, value: i128, unit: i128) -> i128 {
        let (quotient, rest) = (value / unit, (value % unit).abs());
        let away = match self {
            Self::HalfUp => rest >= unit - rest,
            Self::HalfEven => rest > unit - rest || (rest == unit - rest && quotient % 2 != 0),
            Self::Ceiling => rest != 0 && value > 0,
            Self::Floor => rest != 0 && value < 0,
        };
        if away { quotient + value.signum() } else { quotient }
    }
}
