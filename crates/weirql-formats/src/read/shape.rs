//! The narrowest type that holds all the values seen.

use std::mem;

use arrow::datatypes::{DataType, Field};
use weirql_types::{array_type, map_type, parse, struct_type, timestamp_type};

use super::names::Names;
use super::report::shorten;
use super::rules::{Rules, TimeFormat};
use super::spellings::{self, DayOrder};

/// A nested object with more keys than this has data for keys, and becomes a map.
const MAX_STRUCT_FIELDS: usize = 200;

#[derive(Debug, Default)]
pub(super) enum Shape {
    #[default]
    Unknown,
    Boolean,
    Integer,
    /// A whole number that neither `BIGINT` nor `DOUBLE` would keep.
    LongInteger,
    Double,
    Date,
    Timestamp,
    Text,
    /// Text that an option would make something else, with an example.
    Doubtful(Doubt, Box<str>),
    List(Box<Shape>),
    Object(Box<Members>),
}

/// What is ambiguous about a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    Marks,
    DayOrder,
}

impl Shape {
    pub(super) fn doubtful(doubt: Doubt, example: &[u8]) -> Self {
        Self::Doubtful(doubt, shorten(example.trim_ascii()).into())
    }

    /// The shape of a CSV field or of a bare JSON value.
    pub(super) fn of_text(text: &[u8], rules: &Rules) -> Self {
        let text = text.trim_ascii();
        let string = Self::of_string(text, rules);
        if !matches!(string, Self::Text) {
            return string;
        }
        if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
            return Self::Boolean;
        }
        // A leading zero or plus belongs to a code or a telephone number, and a number
        // would lose it.
        match text.strip_prefix(b"-").unwrap_or(text) {
            b"NaN" | b"Infinity" => Self::Double,
            [b'0', b'0'..=b'9', ..] => Self::Text,
            digits @ [_, ..] if digits.iter().all(u8::is_ascii_digit) => match digits.len() {
                _ if parse::integer(text).is_some() => Self::Integer,
                ..=38 => Self::LongInteger,
                _ => Self::Text,
            },
            [b'0'..=b'9' | b'.', .., b'0'..=b'9' | b'.']
                if parse::double(text).is_some_and(f64::is_finite) =>
            {
                Self::Double
            }
            _ => Self::Text,
        }
    }

    /// The shape of a JSON string: a time, or else text.
    pub(super) fn of_string(text: &[u8], rules: &Rules) -> Self {
        // A cast also takes `2025-03` and `2025-03-03 and so on`, which are better left as text.
        let has_iso_date = text.len() >= 10 && text[4] == b'-' && text[7] == b'-';
        let is_usual =
            !has_iso_date && text.len() >= 8 && spellings::local_time(text, rules.order).is_some();
        let has_clock = text.contains(&b':');
        let may_be_date =
            rules.dates.is_some() || (has_iso_date && text.len() == 10) || (is_usual && !has_clock);
        let may_be_time = match rules.times {
            TimeFormat::Pattern(_) => true,
            _ => (has_iso_date && text.get(13) == Some(&b':')) || (is_usual && has_clock),
        };
        if may_be_time && rules.timestamp(text).is_some() {
            Self::Timestamp
        } else if may_be_date && rules.date(text).is_some() {
            Self::Date
        } else if DayOrder::may_be_date(text) {
            Self::doubtful(Doubt::DayOrder, text)
        } else {
            Self::Text
        }
    }

    /// Makes this hold the values of `other` too.
    pub(super) fn widen(&mut self, other: Self) {
        *self = match (mem::take(self), other) {
            (Self::Unknown, shape) | (shape, Self::Unknown) => shape,
            (Self::List(mut item), Self::List(other)) => {
                item.widen(*other);
                Self::List(item)
            }
            (Self::Object(mut members), Self::Object(others)) => {
                members.start_object();
                for other in others.members {
                    members.member(&other.name).widen(other.shape);
                }
                Self::Object(members)
            }
            (Self::Doubtful(one, _), Self::Doubtful(other, _)) if one != other => Self::Text,
            (doubtful @ Self::Doubtful(..), other) | (other, doubtful @ Self::Doubtful(..))
                if other.is_number_or_time() =>
            {
                doubtful
            }
            (shape, other) if mem::discriminant(&shape) == mem::discriminant(&other) => shape,
            (Self::Integer, wider @ (Self::Double | Self::LongInteger))
            | (wider @ (Self::Double | Self::LongInteger), Self::Integer)
            | (Self::Date, wider @ Self::Timestamp)
            | (wider @ Self::Timestamp, Self::Date) => wider,
            _ => Self::Text,
        };
    }

    fn is_number_or_time(&self) -> bool {
        matches!(
            self,
            Self::Integer | Self::LongInteger | Self::Double | Self::Date | Self::Timestamp
        )
    }

    /// What to tell a query that uses the column `name` of this shape.
    fn warning(&self, name: &str) -> Option<String> {
        let (example, question, options) = match self {
            Self::Doubtful(Doubt::Marks, example) => {
                (example, "what its marks mean", "OPTIONS (decimal ',') or (thousands ',')")
            }
            Self::Doubtful(Doubt::DayOrder, example) if example.contains(':') => (
                example,
                "which number is the day",
                "a pattern, as in OPTIONS (timestampFormat 'd/M/yyyy H:mm:ss')",
            ),
            Self::Doubtful(Doubt::DayOrder, example) => (
                example,
                "which number is the day",
                "a pattern, as in OPTIONS (dateFormat 'd/M/yyyy')",
            ),
            Self::List(item) => return item.warning(name),
            Self::Object(object) => {
                let inner = |it: &Member| it.shape.warning(&format!("{name}.{}", it.name));
                return object.members.iter().find_map(inner);
            }
            _ => return None,
        };
        let name = shorten(name.as_bytes());
        Some(format!(
            "column `{name}` is read as STRING, since '{example}' leaves open {question}; \
             settle it with {options}"
        ))
    }

    pub(super) fn into_type(self) -> DataType {
        match self {
            Self::Unknown | Self::Text | Self::Doubtful(..) => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(38, 0),
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => timestamp_type(),
            Self::List(item) => array_type(item.into_type()),
            Self::Object(object) if (1..=MAX_STRUCT_FIELDS).contains(&object.members.len()) => {
                struct_type(object.members.into_iter().map(|it| (it.name, it.shape.into_type())))
            }
            Self::Object(object) => {
                let mut value = Self::Unknown;
                object.members.into_iter().for_each(|member| value.widen(member.shape));
                map_type(DataType::Utf8, value.into_type())
            }
        }
    }
}

/// Named shapes in the order first seen: the columns of rows, or the members of objects.
#[derive(Debug, Default)]
pub(super) struct Members {
    members: Vec<Member>,
    names: Names,
    objects: usize,
}

#[derive(Debug)]
struct Member {
    name: String,
    shape: Shape,
    last_object: usize,
}

impl Members {
    pub(super) fn start_object(&mut self) {
        self.objects += 1;
    }

    /// The shape for `name`. Names that differ in case are one, unless one object has them both.
    pub(super) fn member(&mut self, name: &str) -> &mut Shape {
        let is_free = |index: &usize| self.members[*index].last_object != self.objects;
        let known = self.names.find_exact(name).or_else(|| self.names.find(name).filter(is_free));
        let index = known.unwrap_or_else(|| {
            self.names.add(name, self.members.len());
            self.members.push(Member { name: name.into(), shape: Shape::Unknown, last_object: 0 });
            self.members.len() - 1
        });
        self.members[index].last_object = self.objects;
        &mut self.members[index].shape
    }

    /// The columns that stay text for want of an option, each with a warning.
    pub(super) fn doubts(&self) -> Vec<(String, String)> {
        let doubt = |it: &Member| Some((it.name.clone(), it.shape.warning(&it.name)?));
        self.members.iter().filter_map(doubt).collect()
    }

    pub(super) fn into_fields(self) -> Vec<Field> {
        self.members.into_iter().map(|it| Field::new(it.name, it.shape.into_type(), true)).collect()
    }
}
