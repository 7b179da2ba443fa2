//! Numbers as Java writes them.

use crate::scanner::Scanner;

/// Appends `value` as Java does: `0.001`, `100.0`, `1.0E10`, `NaN`, `-Infinity`.
pub fn double(value: f64, out: &mut Vec<u8>) {
    floating(value, value, out);
}

/// As [`double`], with the fewest digits that identify a `FLOAT`.
pub fn float(value: f32, out: &mut Vec<u8>) {
    floating(value, value.into(), out);
}

fn floating(value: impl ryu::Float, wide: f64, out: &mut Vec<u8>) {
    if !wide.is_finite() {
        let name = if wide.is_nan() {
            "NaN"
        } else if wide > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        };
        return out.extend_from_slice(name.as_bytes());
    }
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format_finite(value).as_bytes();
    // In this range ryu writes no exponent either.
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return out.extend_from_slice(shortest);
    }

    let mut shortest = Scanner::new(shortest);
    if shortest.eat(b'-') {
        out.push(b'-');
    }
    // Java writes two digits at least, and for the smallest values the second is not zero.
    match shortest.rest {
        b"5e-324" => return out.extend_from_slice(b"4.9E-324"),
        b"1e-45" if wide.abs() > 1.4e-45 => return out.extend_from_slice(b"1.4E-45"),
        _ => {}
    }
    let whole = shortest.digits();
    shortest.eat(b'.');
    let digits = whole.iter().chain(shortest.digits());
    let exponent = if shortest.eat(b'e') { crate::parse::integer(shortest.rest) } else { None };
    let zeros = digits.clone().take_while(|digit| **digit == b'0').count();
    let start = out.len();
    out.extend(digits.skip(zeros));
    while out.last() == Some(&b'0') {
        out.pop();
    }
    out.insert(start + 1, b'.');
    if out.len() == start + 2 {
        out.push(b'0');
    }
    out.push(b'E');
    integer(exponent.unwrap_or(0) + whole.len() as i64 - zeros as i64 - 1, out);
}

pub(crate) fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Appends `value`, which is not negative, with zeros before it to fill `width`.
#[inline]
pub(crate) fn padded(value: impl itoa::Integer, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

/// Appends a decimal in full, never with an exponent.
pub(crate) fn decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    if unscaled < 0 {
        out.push(b'-');
    }
    let places = usize::from(scale.unsigned_abs());
    if scale > 0 {
        padded(unscaled.unsigned_abs(), places + 1, out);
        out.insert(out.len() - places, b'.');
    } else {
        integer(unscaled.unsigned_abs(), out);
        out.resize(out.len() + if unscaled == 0 { 0 } else { places }, b'0');
    }
}
