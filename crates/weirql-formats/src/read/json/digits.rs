//! Runs of digits, eight bytes at a time, because a loop over a varying number of them is
//! mispredicted.

const EACH: u64 = u64::MAX / 255;
const POWERS_OF_TEN: [u64; 8] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];

/// The eight `bytes` with each digit as its value, and how many digits they start with.
#[inline(always)]
fn leading_digits(bytes: &[u8; 8]) -> (u64, usize) {
    let values = u64::from_le_bytes(*bytes) ^ (EACH * 0x30);
    // A byte of ten or more gains its top bit. A carry reaches only the bytes after it.
    let others = (values.wrapping_add(EACH * 0x76) | values) & (EACH * 0x80);
    (values, others.trailing_zeros() as usize / 8)
}

/// The end of the one or more digits at `start`.
#[inline(always)]
pub(super) fn digits_end(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while let Some(bytes) = text.get(at..)?.first_chunk() {
        let (_, count) = leading_digits(bytes);
        at += count;
        if count < 8 {
            return (at > start).then_some(at);
        }
    }
    at += text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    (at > start).then_some(at)
}

/// The value and the length of the run at `at`, if it has one to seven digits.
#[inline(always)]
fn short_run(text: &[u8], at: usize) -> Option<(u64, usize)> {
    let (values, count @ 1..8) = leading_digits(text.get(at..)?.first_chunk()?) else {
        return None;
    };
    // Neighbours are joined into pairs, then fours, then all eight.
    let digits = values << (64 - 8 * count);
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff, count))
}

/// The value and the end of the JSON number at `at`, if it has no sign or exponent, and up to
/// seven digits on either side of its point.
///
/// The value is its digits and the power of ten to divide them by, which is 1 if it has no point.
/// Both are exact as doubles.
#[inline(always)]
pub(super) fn short_number(text: &[u8], at: usize) -> Option<((i64, i64), usize)> {
    let (mut digits, count) = short_run(text, at)?;
    if text[at] == b'0' && count > 1 {
        return None;
    }
    let (mut divisor, mut end) = (1, at + count);
    if text[end] == b'.' {
        let (fraction, places) = short_run(text, end + 1)?;
        divisor = POWERS_OF_TEN[places];
        digits = digits * divisor + fraction;
        end += 1 + places;
    }
    (!matches!(text[end], b'e' | b'E')).then_some(((digits as i64, divisor as i64), end))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn short_numbers_are_those_of_the_standard_library() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let (size, places) = (random.random_range(0..8), random.random_range(0..8));
            let mut number = random.random_range(0..POWERS_OF_TEN[size]).to_string();
            if places > 0 {
                number += &format!(".{:0places$}", random.random_range(0..POWERS_OF_TEN[places]));
            }
            let text = format!(":{number},\"\u{ff}9999999");
            let ((digits, divisor), end) = short_number(text.as_bytes(), 1).unwrap();
            assert_eq!(
                (digits as f64 / divisor as f64, end),
                (number.parse().unwrap(), 1 + number.len())
            );
        }
    }

    #[test]
    fn other_numbers_are_refused() {
        for number in ["01", "-1", "1.", "1.e", "1e5", "1.5E5", "12345678", "0.12345678", ".5"] {
            assert_eq!(short_number(format!("{number},        ").as_bytes(), 0), None, "{number}");
        }
        assert_eq!(short_number(b"12}\n", 0), None);
    }
}
