//! The narrowest type that holds all the values seen.

use std::mem;

use arrow::datatypes::DataType;
use weirql_types::{array_type, map_type, struct_type, timestamp_type};

use super::digits::Digits;
use super::evidence::FormatEvidence;
use super::field_profiles::FieldProfiles;
use crate::read::decode::excerpt::shorten;
use crate::read::schema::map_entries::entry_fields;
use crate::read::values::date_formats::{self, DayOrder};
use crate::read::values::rules::{ParseRules, TimeFormat};
use crate::read::values::spreadsheet;

/// A nested object with more keys than this has data for keys, and becomes a map.
const MAX_STRUCT_FIELDS: usize = 200;

/// Of a column that has become text, this many more values are looked at, in case they are numbers.
const VALUES_AFTER_TEXT: u8 = 8;

#[derive(Debug, Default)]
pub(crate) enum ObservedType {
    #[default]
    Unknown,
    Boolean,
    Number(Digits),
    Date,
    Timestamp,
    Text,
    /// Text that is meant as a number or a date, with an example.
    Ambiguous(Ambiguity, Box<str>),
    List(Box<ColumnProfile>),
    Map(Box<ColumnProfile>),
    Object(Box<FieldProfiles>),
}

/// Why a value is not read as the number or date that it is meant to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ambiguity {
    Separators,
    DayOrder,
    /// It is a number as only a spreadsheet shows one.
    Display,
}

/// What inference has observed in one column, or in one part of a nested column.
#[derive(Debug, Default)]
pub(crate) struct ColumnProfile {
    pub(crate) observed: ObservedType,
    evidence: FormatEvidence,
    /// Whether it has had a number or a time, and the first value that has made it text.
    has_typed: bool,
    first_text: Option<Box<str>>,
    values_after_text: u8,
}

impl ObservedType {
    pub(crate) fn ambiguous(ambiguity: Ambiguity, example: &[u8]) -> Self {
        Self::Ambiguous(ambiguity, shorten(example.trim_ascii()).into())
    }

    /// The type of a value whose numbers have no separators, such as a bare JSON value.
    #[inline]
    pub(crate) fn of_text(text: &[u8], rules: &ParseRules) -> Self {
        let text = text.trim_ascii();
        let number = Digits::of(text).map(Self::Number);
        // Only a pattern makes a time of a number.
        match number.is_none() || rules.has_patterns() {
            true => Self::of_time(text, rules).or(number),
            false => number,
        }
        .unwrap_or_else(|| {
            let is_word = |word: &[u8]| text.eq_ignore_ascii_case(word);
            if is_word(b"true") || is_word(b"false") { Self::Boolean } else { Self::Text }
        })
    }

    fn of_time(text: &[u8], rules: &ParseRules) -> Option<Self> {
        // A cast also takes `2025-03` and `2025-03-03 and so on`, which are better left as text.
        let has_iso_date = text.len() >= 10 && text[4] == b'-' && text[7] == b'-';
        let is_usual = !has_iso_date
            && text.len() >= 8
            && date_formats::local_time(text, rules.order).is_some();
        let has_clock = || text.contains(&b':');
        let may_be_date = rules.dates.is_some()
            || (has_iso_date && text.len() == 10)
            || (is_usual && !has_clock());
        let may_be_time = match rules.times {
            TimeFormat::Pattern(_) => true,
            _ => starts_as_iso_time(text) || (is_usual && has_clock()),
        };
        if may_be_time && rules.timestamp(text).is_some() {
            Some(Self::Timestamp)
        } else if may_be_date && rules.date(text).is_some() {
            Some(Self::Date)
        } else {
            DayOrder::may_be_date(text).then(|| Self::ambiguous(Ambiguity::DayOrder, text))
        }
    }

    /// The observed type for which inference chooses `data_type`.
    pub(crate) fn of_type(data_type: &DataType) -> Self {
        let profile = |inner: &DataType| Box::new(ColumnProfile::from(Self::of_type(inner)));
        match data_type {
            DataType::Null => Self::Unknown,
            DataType::Boolean => Self::Boolean,
            DataType::Date32 => Self::Date,
            DataType::Timestamp(..) => Self::Timestamp,
            DataType::List(item) => Self::List(profile(item.data_type())),
            DataType::Map(entries, _) => Self::Map(profile(entry_fields(entries)[1].data_type())),
            DataType::Struct(fields) => {
                let mut members = FieldProfiles::default();
                members.start_object();
                for field in fields {
                    members.member(field.name()).widen(Self::of_type(field.data_type()));
                }
                Self::Object(Box::new(members))
            }
            other => Digits::of_type(other).map_or(Self::Text, Self::Number),
        }
    }

    /// Whether a single value of this type stays what it is in a column of `data_type`.
    #[inline]
    pub(crate) fn fits(&self, data_type: &DataType) -> bool {
        match (self, data_type) {
            (Self::Unknown, _)
            | (_, DataType::Utf8)
            | (Self::Boolean, DataType::Boolean)
            | (Self::Date, DataType::Date32)
            | (Self::Date | Self::Timestamp, DataType::Timestamp(..)) => true,
            (Self::Number(digits), _) => digits.fit(data_type),
            _ => false,
        }
    }

    /// Whether widening by the single `value` would change nothing.
    #[inline]
    pub(crate) fn holds(&self, value: &Self) -> bool {
        match (self, value) {
            (Self::Number(digits), Self::Number(other)) => digits.union(*other) == *digits,
            (Self::Ambiguous(ambiguity, _), Self::Ambiguous(other, _)) => ambiguity == other,
            (Self::Ambiguous(..), other) if other.is_number_or_time() => true,
            (_, Self::Unknown)
            | (Self::Text, _)
            | (Self::Boolean, Self::Boolean)
            | (Self::Date, Self::Date)
            | (Self::Timestamp, Self::Date | Self::Timestamp) => true,
            _ => false,
        }
    }

    /// Makes this hold the values of `other` too.
    pub(crate) fn widen(&mut self, other: Self) {
        if self.holds(&other) {
            return;
        }
        *self = match (mem::take(self), other) {
            (Self::Unknown, observed) => observed,
            (Self::Number(digits), Self::Number(other)) => Self::Number(digits.union(other)),
            (Self::Date, Self::Timestamp) => Self::Timestamp,
            (observed, ambiguous @ Self::Ambiguous(..)) if observed.is_number_or_time() => {
                ambiguous
            }
            (Self::List(item), Self::List(other)) => Self::List(item.merged(*other)),
            (Self::Map(value), Self::Map(other)) => Self::Map(value.merged(*other)),
            (Self::Map(value), Self::Object(members))
            | (Self::Object(members), Self::Map(value)) => {
                Self::Map(value.merged(members.into_values()))
            }
            (Self::Object(mut members), Self::Object(others)) => {
                members.merge(*others);
                Self::Object(members)
            }
            _ => Self::Text,
        };
        self.limit_fields();
    }

    /// Makes a map of an object that has too many keys for a struct.
    #[inline]
    pub(crate) fn limit_fields(&mut self) {
        if let Self::Object(members) = self
            && members.len() > MAX_STRUCT_FIELDS
        {
            *self = Self::Map(Box::new(mem::take(&mut **members).into_values()));
        }
    }

    /// The number of struct fields within it, at any depth.
    pub(crate) fn inner_fields(&self) -> usize {
        match self {
            Self::List(inner) | Self::Map(inner) => inner.observed.inner_fields(),
            Self::Object(members) => members.deep_len(),
            _ => 0,
        }
    }

    fn is_number_or_time(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Date | Self::Timestamp)
    }

    /// What to tell a query that uses the column `name` of this type.
    pub(crate) fn warning(&self, name: &str) -> Option<String> {
        let (ambiguity, example) = match self {
            Self::Ambiguous(ambiguity, example) => (ambiguity, example),
            Self::List(inner) | Self::Map(inner) => return inner.observed.warning(name),
            Self::Object(members) => {
                let inner =
                    |(key, it): (_, &ColumnProfile)| it.observed.warning(&format!("{name}.{key}"));
                return members.iter().find_map(inner);
            }
            _ => return None,
        };
        let open =
            |question, options| format!("does not show {question}; specify it with {options}");
        let reason = match ambiguity {
            Ambiguity::Separators => {
                open("what its separators mean", "OPTIONS (decimal ',') or (thousands ',')")
            }
            Ambiguity::DayOrder if example.contains(':') => open(
                "which number is the day",
                "a pattern, as in OPTIONS (timestampFormat 'd/M/yyyy H:mm:ss')",
            ),
            Ambiguity::DayOrder => {
                open("which number is the day", "a pattern, as in OPTIONS (dateFormat 'd/M/yyyy')")
            }
            Ambiguity::Display => {
                let (cause, help) = spreadsheet::displayed_number(example.as_bytes())?;
                format!("{cause}; {help}")
            }
        };
        let name = shorten(name.as_bytes());
        Some(format!("column `{name}` is read as STRING, since '{example}' {reason}"))
    }

    /// The type, with `VOID` wherever there were only nulls.
    pub(crate) fn into_type(self) -> DataType {
        match self {
            Self::Unknown => DataType::Null,
            Self::Text | Self::Ambiguous(..) => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Number(digits) => digits.data_type(),
            Self::Date => DataType::Date32,
            Self::Timestamp => timestamp_type(),
            Self::List(item) => array_type(item.observed.into_type()),
            Self::Map(value) => map_type(DataType::Utf8, value.observed.into_type()),
            Self::Object(members) if members.len() == 0 => map_type(DataType::Utf8, DataType::Utf8),
            Self::Object(members) => {
                let fields = members.into_fields();
                struct_type(fields.iter().map(|field| (field.name(), field.data_type().clone())))
            }
        }
    }
}

/// Whether `text` starts as `2025-03-03 12:` does.
#[inline]
pub(crate) fn starts_as_iso_time(text: &[u8]) -> bool {
    text.get(13) == Some(&b':') && text[4] == b'-' && text[7] == b'-'
}

impl ColumnProfile {
    pub(crate) fn widen(&mut self, observed: ObservedType) {
        self.has_typed |= observed.is_number_or_time();
        let is_after_text = matches!(self.observed, ObservedType::Text);
        self.values_after_text = self.values_after_text.saturating_add(is_after_text.into());
        self.observed.widen(observed);
    }

    /// Adds a `value` of the `observed` type, and its evidence of how the input writes such values.
    #[inline]
    pub(crate) fn add(&mut self, value: &[u8], observed: ObservedType) {
        match observed {
            ObservedType::Number(_) | ObservedType::Ambiguous(Ambiguity::Separators, _) => {
                self.evidence.observe_number(value)
            }
            // A date that contradicts what is known is ambiguous.
            ObservedType::Date | ObservedType::Timestamp
                if self.evidence.of_times() != FormatEvidence::default() => {}
            ObservedType::Date
            | ObservedType::Timestamp
            | ObservedType::Ambiguous(Ambiguity::DayOrder, _) => self.evidence.observe_time(value),
            _ => {}
        }
        if !self.observed.holds(&observed) {
            if matches!(observed, ObservedType::Text) {
                self.first_text = Some(shorten(value.trim_ascii()).into());
            }
            self.widen(observed);
        } else if matches!(self.observed, ObservedType::Text) {
            self.widen(observed);
        }
    }

    /// What to tell a query that uses the column `name`, if a word has made text of its numbers or
    /// times. Digits with a leading zero or plus are codes, which are meant as text.
    pub(crate) fn mixture_warning(&self, name: &str) -> Option<String> {
        let is_code = |text: &str| text.trim_start_matches('+').parse::<u128>().is_ok();
        let text = self.first_text.as_deref().filter(|text| self.has_typed && !is_code(text))?;
        Some(format!(
            "column `{}` is read as STRING, and sorts as text, since it has '{text}' among numbers \
             or times; if such values are mistakes, declare its type, and their rows are malformed",
            shorten(name.as_bytes())
        ))
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.has_typed |= other.has_typed;
        self.first_text = self.first_text.take().or(other.first_text);
        self.evidence.add(other.evidence);
        self.observed.widen(other.observed);
    }

    fn merged(mut self: Box<Self>, other: Self) -> Box<Self> {
        self.merge(other);
        self
    }

    /// Whether the column is text, so that further values need not be observed.
    #[inline]
    pub(crate) fn is_text(&self) -> bool {
        self.values_after_text >= VALUES_AFTER_TEXT
    }

    /// The evidence from the parts that may be numbers or dates.
    pub(crate) fn evidence(&self) -> FormatEvidence {
        match &self.observed {
            ObservedType::Text => FormatEvidence::default(),
            ObservedType::List(inner) | ObservedType::Map(inner) => inner.evidence(),
            ObservedType::Object(members) => members.evidence(),
            _ => self.evidence,
        }
    }

    /// The evidence from the parts that are numbers or dates in `data_type`.
    pub(crate) fn evidence_as(&self, data_type: &DataType) -> FormatEvidence {
        match (&self.observed, data_type) {
            (ObservedType::List(inner), DataType::List(item)) => {
                inner.evidence_as(item.data_type())
            }
            (ObservedType::Object(members), DataType::Struct(fields)) => {
                members.evidence_as(fields)
            }
            (_, DataType::Map(entries, _)) => match entry_fields(entries)[1].data_type() {
                value if value.is_numeric() => self.evidence().of_numbers(),
                value if value.is_temporal() => self.evidence().of_times(),
                _ => FormatEvidence::default(),
            },
            _ if data_type.is_numeric() => self.evidence.of_numbers(),
            _ if data_type.is_temporal() => self.evidence.of_times(),
            _ => FormatEvidence::default(),
        }
    }
}

impl From<ObservedType> for ColumnProfile {
    fn from(observed: ObservedType) -> Self {
        Self { observed, ..Self::default() }
    }
}
