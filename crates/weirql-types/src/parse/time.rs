//! Text to dates and timestamps. Only the years 1 to 9999 are read.

use crate::Zone;
use crate::calendar::{DAY, Date, Time, in_range};
use crate::scanner::{Scanner, trim};

/// `yyyy[-m[-d[ h[:m[:s[.fraction][zone]]]]]]` as an instant; a `T` may stand for the space.
///
/// `zone` applies if the text names none. Unlike Spark, a time with no date is not read as today.
#[inline]
pub fn timestamp(text: &[u8], zone: Zone) -> Option<i64> {
    let (local, named) = local_and_zone(text)?;
    in_range(named.unwrap_or(zone).to_instant(local))
}

/// The wall clock of a [`timestamp`]. A zone in the text is checked and then ignored.
#[inline]
pub fn timestamp_ntz(text: &[u8]) -> Option<i64> {
    local_and_zone(text).map(|(local, _)| local)
}

/// `yyyy[-m[-d]]` as days since 1970. After a whole date, a space or `T` may start any text.
#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    let mut text = Scanner::new(trim(text));
    let days = leading_date(&mut text)?;
    matches!(text.rest, [] | [b' ' | b'T', ..]).then_some(days as i32)
}

#[inline]
fn local_and_zone(text: &[u8]) -> Option<(i64, Option<Zone>)> {
    if let Some((head, rest)) = text.split_first_chunk()
        && let Some(local) = fixed_layout(head)
    {
        return after_seconds(local, Scanner::new(rest));
    }
    any_layout(text)
}

/// Exactly `yyyy-mm-dd hh:mm:ss`, as nearly all data has it, checked eight bytes at a time.
#[inline]
fn fixed_layout(text: &[u8; 19]) -> Option<i64> {
    // XOR with the layout leaves each digit's value, and zero for a right separator. Adding `bounds`
    // then sets the top bit of any byte that is over its limit.
    let word = |at: usize, layout: &[u8; 8], limits: [u8; 8]| {
        let bytes = text[at..].first_chunk().expect("the words lie within the text");
        let values = u64::from_le_bytes(*bytes) ^ u64::from_le_bytes(*layout);
        let bounds = u64::from_le_bytes([0x7f; 8]) - u64::from_le_bytes(limits);
        let fits = (values.wrapping_add(bounds) | values) & u64::from_le_bytes([0x80; 8]) == 0;
        // Each byte becomes the two-digit number that starts at it.
        fits.then(|| (values * 10 + (values >> 8)).to_le_bytes().map(u32::from))
    };
    let head = word(0, b"0000-00-", [9, 9, 9, 9, 0, 1, 9, 0])?;
    let middle = word(2, b"00-00-00", [9, 9, 0, 1, 9, 0, 3, 9])?;
    let clock = word(11, b"00:00:00", [2, 9, 0, 5, 9, 0, 5, 9])?;
    if !matches!(text[10], b' ' | b'T') {
        return None;
    }
    let date = Date { year: (head[0] * 100 + head[2]).into(), month: head[5], day: middle[6] };
    let time = Time { hour: clock[0], minute: clock[3], second: clock[6], micro: 0 };
    Some(date.checked_days()? * DAY + time.checked_micros()?)
}

#[inline(never)]
fn any_layout(text: &[u8]) -> Option<(i64, Option<Zone>)> {
    let mut text = Scanner::new(trim(text));
    let midnight = leading_date(&mut text)? * DAY;
    let mut parts = [0; 3];
    for (part, separators) in parts.iter_mut().zip([&b" T"[..], b":", b":"]) {
        if text.is_done() {
            break;
        }
        separators.iter().find(|separator| text.eat(**separator))?;
        *part = text.number(1, 2)?;
    }
    let [hour, minute, second] = parts;
    after_seconds(midnight + Time { hour, minute, second, micro: 0 }.checked_micros()?, text)
}

#[inline]
fn leading_date(text: &mut Scanner<'_>) -> Option<i64> {
    text.eat(b'+');
    let mut date = Date::new_year(text.number(4, 7)?.into());
    for part in [&mut date.month, &mut date.day] {
        if !text.is_done() {
            text.eat(b'-').then_some(())?;
            *part = text.number(1, 2)?;
        }
    }
    date.checked_days()
}

#[inline]
fn after_seconds(mut local: i64, mut text: Scanner<'_>) -> Option<(i64, Option<Zone>)> {
    if text.eat(b'.') {
        local += i64::from(text.millionths(usize::MAX));
    }
    let zone = match trim(text.rest) {
        [] => None,
        [b'Z'] => Some(Zone::UTC),
        name => Some(Zone::find(name)?),
    };
    Some((local, zone))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::display::timestamp_iso;

    #[test]
    fn timestamps() {
        let berlin = Zone::parse("Europe/Berlin").unwrap();
        for (text, expected) in [
            ("2025-03-03T12:01:02Z", "2025-03-03T12:01:02.000Z"),
            ("2025-03-03 12:01:02.123456789 ", "2025-03-03T11:01:02.123456Z"),
            ("2025-03-03 12:01:02.5-0330", "2025-03-03T15:31:02.500Z"),
            ("2025-03-03 12:01:02. Asia/Tokyo", "2025-03-03T03:01:02.000Z"),
            (" 2025-7-3T1:2:3 UTC", "2025-07-03T01:02:03.000Z"),
            ("2025-07-03 12", "2025-07-03T10:00:00.000Z"),
            ("2024-02-29", "2024-02-28T23:00:00.000Z"),
            ("2025", "2024-12-31T23:00:00.000Z"),
            ("0001-01-01 00:00:00Z", "0001-01-01T00:00:00.000Z"),
            ("9999-12-31 23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"),
        ] {
            let instant = timestamp(text.as_bytes(), berlin).expect(text);
            assert_eq!(timestamp_iso(instant, Zone::UTC), expected);
        }
        for text in [
            "",
            "12:01:02",
            "2025-02-29",
            "2025-03-03T",
            "2025-03 12:00:00",
            "2025-03-03 24:00:00",
            "2025-03-03 12:01:60",
            "2025-03-03 12:01:023",
            "2025-03-03 12:01Z",
            "0000-12-31",
            "10000-01-01",
            "9999-12-31 23:59:59-01:00",
            "1741003260",
        ] {
            assert_eq!(timestamp(text.as_bytes(), berlin), None, "{text}");
        }
        assert_eq!(timestamp_ntz(b"1970-01-01 00:00:01+05:00"), Some(1_000_000));
    }

    #[test]
    fn the_fixed_layout_agrees_with_the_general_one() {
        for at in 0..19 {
            for byte in 0..=255 {
                let mut text = *b"2024-02-29T20:10:59.25Z";
                text[at] = byte;
                assert_eq!(local_and_zone(&text), any_layout(&text), "{}", text.escape_ascii());
            }
        }
        assert!(fixed_layout(b"2024-02-29T20:10:59").is_some());
    }

    #[test]
    fn dates() {
        let texts = ["1970-1-2", "1970-02", "1970-01-03Tsoon", "1970-01-03x", "1970 x", "19700103"];
        assert_eq!(
            texts.map(|t| date(t.as_bytes())),
            [Some(1), Some(31), Some(2), None, None, None]
        );
    }
}
