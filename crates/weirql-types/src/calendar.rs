//! The proleptic Gregorian calendar, over the whole range of `i64` microseconds.
//!
//! chrono stops short of that range, and its checked constructors show in the decoders' profile.

/// The first microsecond of the year 1.
pub const MIN_TIMESTAMP: i64 = -62_135_596_800 * SECOND;
/// The last microsecond of the year 9999.
pub const MAX_TIMESTAMP: i64 = 253_402_300_800 * SECOND - 1;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// Days from 0000-03-01 to 1970-01-01. Counting years from March puts the leap day last.
const EPOCH_FROM_MARCH: i64 = 719_468;
const DAYS_IN_400_YEARS: i64 = 146_097;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Date {
    pub(crate) year: i64,
    pub(crate) month: u32,
    pub(crate) day: u32,
}

impl Date {
    /// The date `days` after 1970-01-01.
    pub(crate) fn from_days(days: i64) -> Self {
        let quarters = 4 * (days + EPOCH_FROM_MARCH) + 3;
        let century = quarters.div_euclid(DAYS_IN_400_YEARS);
        let in_century = quarters.rem_euclid(DAYS_IN_400_YEARS) as u32 | 3;
        let in_year = in_century % 1461 / 4;
        let from_march = (5 * in_year + 2) / 153;
        Self {
            year: 100 * century + i64::from(in_century / 1461) + i64::from(from_march >= 10),
            month: (from_march + 2) % 12 + 1,
            day: in_year - (153 * from_march + 2) / 5 + 1,
        }
    }

    /// Days since 1970-01-01.
    #[inline]
    pub(crate) fn days(self) -> i64 {
        let (year, from_march) = if self.month > 2 {
            (self.year, self.month - 3)
        } else {
            (self.year - 1, self.month + 9)
        };
        let century = year.div_euclid(100);
        let in_year = i64::from((153 * from_march + 2) / 5 + self.day) - 1;
        365 * year + (year >> 2) - century + (century >> 2) + in_year - EPOCH_FROM_MARCH
    }

    /// Days since 1970-01-01, if the date exists and lies in the years 1 to 9999.
    #[inline]
    pub(crate) fn checked_days(self) -> Option<i64> {
        let length = match self.month {
            2 => {
                28 + u32::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0))
            }
            4 | 6 | 9 | 11 => 30,
            1..=12 => 31,
            _ => return None,
        };
        ((1..=9999).contains(&self.year) && (1..=length).contains(&self.day)).then(|| self.days())
    }

    /// The first day of `year`.
    pub(crate) fn new_year(year: i64) -> Self {
        Self { year, month: 1, day: 1 }
    }
}

/// A time of day.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Time {
    pub(crate) hour: u32,
    pub(crate) minute: u32,
    pub(crate) second: u32,
    pub(crate) micro: u32,
}

impl Time {
    /// Microseconds since midnight, if a clock ever shows this time.
    #[inline]
    pub(crate) fn checked_micros(self) -> Option<i64> {
        (self.hour < 24 && self.minute < 60 && self.second < 60).then(|| {
            i64::from(self.hour * 3600 + self.minute * 60 + self.second) * SECOND
                + i64::from(self.micro)
        })
    }
}

/// The date and time that a wall clock shows at `local_micros`.
pub(crate) fn split(local_micros: i64) -> (Date, Time) {
    let in_day = local_micros.rem_euclid(DAY);
    let seconds = (in_day / SECOND) as u32;
    let time = Time {
        hour: seconds / 3600,
        minute: seconds / 60 % 60,
        second: seconds % 60,
        micro: (in_day % SECOND) as u32,
    };
    (Date::from_days(local_micros.div_euclid(DAY)), time)
}

/// `micros`, if it lies in the years 1 to 9999.
#[inline]
pub(crate) fn in_range(micros: i64) -> Option<i64> {
    (MIN_TIMESTAMP..=MAX_TIMESTAMP).contains(&micros).then_some(micros)
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    #[test]
    fn agrees_with_chrono() {
        for days in (-1_000_000..3_100_000).step_by(11) {
            let theirs = NaiveDate::from_epoch_days(days).unwrap();
            let date = Date::from_days(days.into());
            assert_eq!(
                (date.year, date.month, date.day),
                (theirs.year().into(), theirs.month(), theirs.day())
            );
            assert_eq!(date.days(), i64::from(days));
            assert_eq!(date.checked_days().is_some(), in_range(i64::from(days) * DAY).is_some());
        }
    }
}
