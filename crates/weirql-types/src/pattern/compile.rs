//! From the text of a pattern to its items.

use std::iter::Peekable;
use std::str::Chars;

use super::{Field, Item, OffsetStyle};
use crate::{Error, Result};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const SHORT_MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const SHORT_WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const QUARTERS: [&str; 4] = ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"];

/// The most digits of a number that has no fixed width.
const ANY_WIDTH: usize = 9;
const MAX_NESTING: usize = 32;

pub(super) fn compile(pattern: &str, parsing: bool) -> Result<Vec<Item>> {
    let has_era = pattern.split('\'').step_by(2).any(|unquoted| unquoted.contains('G'));
    Compiler { chars: pattern.chars().peekable(), parsing, has_era }
        .section(0)
        .map_err(|error| error.context(format_args!("cannot use the date pattern '{pattern}'")))
}

struct Compiler<'a> {
    chars: Peekable<Chars<'a>>,
    parsing: bool,
    has_era: bool,
}

impl Compiler<'_> {
    /// The items up to the end of the pattern, or of the `depth` brackets that it is in.
    fn section(&mut self, depth: usize) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        while let Some(next) = self.chars.next() {
            items.push(match next {
                '\'' => self.quoted()?,
                '[' if depth == MAX_NESTING => {
                    return Err(Error::query(format!("it nests more than {MAX_NESTING} brackets")));
                }
                '[' => Item::Optional(self.section(depth + 1)?),
                ']' if depth > 0 => break,
                ']' | '{' | '}' | '#' => return Err(meaningless(&next.to_string())),
                letter if letter.is_ascii_alphabetic() => {
                    let more = std::iter::from_fn(|| self.chars.next_if_eq(&letter)).count();
                    self.field(letter, more + 1)?
                }
                other => Item::Literal(other.into()),
            });
        }
        reserve_digits(&mut items);
        Ok(items)
    }

    fn quoted(&mut self) -> Result<Item> {
        let mut text = String::new();
        loop {
            match self.chars.next() {
                Some('\'') if self.chars.next_if_eq(&'\'').is_none() => break,
                Some(next) => text.push(next),
                None => {
                    return Err(Error::query("a quote is not closed")
                        .with_help("write two quotes to mean one"));
                }
            }
        }
        Ok(Item::Literal(if text.is_empty() { "'".into() } else { text }))
    }

    fn field(&self, letter: char, count: usize) -> Result<Item> {
        let number = |field, max| {
            let max = if count == 1 { ANY_WIDTH } else { max };
            Item::Number { field, min: count, max, reserved: 0 }
        };
        let name = |field, names, first| Item::Name { field, names, first };
        let offset = |z_for_zero, form| {
            Item::Offset(OffsetStyle {
                z_for_zero,
                separator: if matches!(form, 3 | 5) { ":" } else { "" },
                optional_minutes: form == 1,
                seconds: form >= 4,
            })
        };
        let year = if self.has_era { Field::YearOfEra } else { Field::Year };
        Ok(match (letter, count) {
            ('E' | 'F' | 'Q' | 'q', _) if self.parsing => {
                return Err(Error::query(format!("`{letter}` can be written but not read"))
                    .with_help(
                        "cut that part from the text, as with substr, and from the pattern",
                    ));
            }
            ('G', 1..=3) => name(Field::Era, &["BC", "AD"], 0),
            ('G', 4) => name(Field::Era, &["Before Christ", "Anno Domini"], 0),
            ('y', 2) => number(Field::YearOfCentury, 2),
            ('y', 1 | 3) => number(year, ANY_WIDTH),
            ('y', 4..=6) => number(year, count),
            ('Q' | 'q', 1..=2) => number(Field::Quarter, 2),
            ('Q' | 'q', 3) => name(Field::Quarter, &["Q1", "Q2", "Q3", "Q4"], 1),
            ('Q' | 'q', 4) => name(Field::Quarter, &QUARTERS, 1),
            ('M' | 'L', 1..=2) => number(Field::Month, 2),
            ('M' | 'L', 3) => name(Field::Month, &SHORT_MONTHS, 1),
            ('M' | 'L', 4) => name(Field::Month, &MONTHS, 1),
            ('D', 1..=3) => number(Field::DayOfYear, 3),
            ('d', 1..=2) => number(Field::Day, 2),
            ('E', 1..=3) => name(Field::Weekday, &SHORT_WEEKDAYS, 0),
            ('E', 4) => name(Field::Weekday, &WEEKDAYS, 0),
            ('F', 1) => number(Field::AlignedWeekday, 1),
            ('a', 1) => name(Field::HalfDay, &["AM", "PM"], 0),
            ('H', 1..=2) => number(Field::Hour0To23, 2),
            ('k', 1..=2) => number(Field::Hour1To24, 2),
            ('K', 1..=2) => number(Field::Hour0To11, 2),
            ('h', 1..=2) => number(Field::Hour1To12, 2),
            ('m', 1..=2) => number(Field::Minute, 2),
            ('s', 1..=2) => number(Field::Second, 2),
            ('S', 1..=9) => Item::Fraction { digits: count },
            ('V', 2) => Item::ZoneId,
            ('z', 1..=3) => Item::ZoneName,
            ('O', 1) => Item::GmtOffset { full: false },
            ('O' | 'Z', 4) => Item::GmtOffset { full: true },
            ('X', 1..=5) | ('Z', 5) => offset(true, count),
            ('x', 1..=5) => offset(false, count),
            ('Z', 1..=3) => offset(false, 2),
            ('z', 4) => {
                return Err(Error::query("the long names of zones are not supported")
                    .with_help("use `z` for the short name or `VV` for the region"));
            }
            ('Y' | 'W' | 'w' | 'u' | 'e' | 'c', _) => {
                return Err(Error::query(format!(
                    "`{letter}` counts in weeks, which patterns do not"
                ))
                .with_help(
                    "use `y` for the year, `E` for the weekday, or the weekofyear function",
                ));
            }
            _ => return Err(meaningless(&letter.to_string().repeat(count))),
        })
    }
}

fn meaningless(text: &str) -> Error {
    Error::query(format!("`{text}` has no meaning"))
        .with_help("patterns look like yyyy-MM-dd'T'HH:mm:ss.SSSXXX, with plain text in quotes")
}

/// In `Hmmss`, the hour must leave four digits to the numbers of fixed width that touch it.
fn reserve_digits(items: &mut [Item]) {
    let mut following = 0;
    for item in items.iter_mut().rev() {
        following = match item {
            Item::Number { min, max, .. } if min == max => following + *min,
            Item::Number { reserved, .. } => {
                *reserved = following;
                0
            }
            _ => 0,
        };
    }
}
