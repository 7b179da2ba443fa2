//! Finding the columns of JSON.

use jiter::{Jiter, Peek};
use weirql_types::Error;

use super::{Style, fallback};
use crate::read::ReadOptions;
use crate::read::decode::excerpt::shorten;
use crate::read::inference::column_limit::MAX_COLUMNS;
use crate::read::inference::field_profiles::FieldProfiles;
use crate::read::inference::observed_type::{ColumnProfile, ObservedType};
use crate::read::text::lines;
use crate::read::values::field;
use crate::read::values::number_format::split_digits;
use crate::read::values::rules::ParseRules;

/// So many rows of an input decide how it writes numbers and dates, as in CSV.
const FIRST_ROWS: usize = 100;

/// Widens `columns` to hold the `records`. Malformed ones are ignored, and so are all once there
/// are more than `max_columns`.
pub(crate) fn observe<'a>(
    records: impl Iterator<Item = &'a [u8]>,
    rules: &ParseRules,
    max_columns: usize,
    columns: &mut FieldProfiles,
) {
    let mut observe_record = |record: &[u8]| {
        RecordObserver { record, rules, is_checked: false }.row(
            &mut fallback::parser(record),
            max_columns,
            columns,
        )
    };
    for record in records {
        if observe_record(record).is_none()
            && let Some(repaired) = fallback::without_half_surrogates(record)
        {
            observe_record(&repaired);
        }
    }
}

/// Profiles the first rows of `text`, for evidence of how it writes numbers and dates in strings.
///
/// This runs for every file while it is split, so one with no such string costs only a search.
pub(crate) fn first_rows(text: &[u8], style: Style, rules: &ParseRules) -> FieldProfiles {
    let (mut members, records) =
        (FieldProfiles::default(), || style.records(text).take(FIRST_ROWS));
    if records().any(may_have_evidence) {
        observe(records(), rules, MAX_COLUMNS, &mut members);
    }
    members
}

/// Whether a string in `record` starts as a number with separators does, or a date that is not
/// ISO's.
fn may_have_evidence(record: &[u8]) -> bool {
    memchr::memchr_iter(b'"', record).any(|quote| {
        let text = record[quote + 1..].trim_ascii_start();
        match split_digits(text.strip_prefix(b"-").unwrap_or(text)) {
            ([], rest) => matches!(rest, [b'.', b'0'..=b'9', ..]),
            (digits, [b'-' | b'/', ..]) => digits.len() <= 2,
            (_, rest) => matches!(rest, [b'.' | b',' | b' ' | b'\'' | 0x80.., ..]),
        }
    })
}

/// Widens `profile` to hold one valid JSON value.
pub(super) fn observe_value(json: &[u8], rules: &ParseRules, profile: &mut ColumnProfile) {
    let mut jiter = fallback::parser(json);
    if let Ok(peek) = jiter.peek() {
        RecordObserver { record: json, rules, is_checked: true }.value(&mut jiter, peek, profile);
    }
}

/// What is wrong with the first record of `text`, which is the likely cause if no row is good.
pub(crate) fn first_fault(
    input: &str,
    text: &[u8],
    style: Style,
    options: &ReadOptions,
) -> Option<Error> {
    let record = style.records(text).next()?;
    let (cause, help) = fallback::check(record).err()?;
    let start = record.as_ptr().addr() - text.as_ptr().addr();
    let line = (lines::count_breaks(&text[..start]) + 1).saturating_add(options.skip_rows);
    let record = shorten(record);
    Some(Error::data(format!("{input}, line {line}: '{record}' {cause}")).with_help(help))
}

/// Goes through a record once. Only a record that would change a type is also checked as a whole.
///
/// A walk ends with `None` once the record is seen to be malformed.
struct RecordObserver<'a> {
    record: &'a [u8],
    rules: &'a ParseRules,
    is_checked: bool,
}

impl RecordObserver<'_> {
    fn before_change(&mut self) -> Option<()> {
        self.is_checked = self.is_checked || fallback::check(self.record).is_ok();
        self.is_checked.then_some(())
    }

    fn row(&mut self, jiter: &mut Jiter, max: usize, columns: &mut FieldProfiles) -> Option<()> {
        columns.start_object();
        let mut key = jiter.next_object().ok()?;
        while let Some(name) = key.filter(|_| columns.len() <= max) {
            let profile = self.member(name, columns)?;
            let peek = jiter.peek().ok()?;
            self.value(jiter, peek, profile)?;
            key = jiter.next_key().ok()?;
        }
        Some(())
    }

    /// Observes an object within a row. It is a map from the key on that is one too many for a struct.
    fn object(&mut self, jiter: &mut Jiter, observed: &mut ObservedType) -> Option<()> {
        if let ObservedType::Object(members) = observed {
            members.start_object();
        }
        let mut key = jiter.known_object().ok()?;
        while let Some(name) = key {
            let profile = match observed {
                ObservedType::Object(members) => self.member(name, members)?,
                ObservedType::Map(values) => &mut **values,
                _ => return None,
            };
            let peek = jiter.peek().ok()?;
            self.value(jiter, peek, profile)?;
            observed.limit_fields();
            key = jiter.next_key().ok()?;
        }
        Some(())
    }

    #[inline]
    fn member<'m>(
        &mut self,
        name: &str,
        members: &'m mut FieldProfiles,
    ) -> Option<&'m mut ColumnProfile> {
        let index = match members.find(name) {
            Some(index) => index,
            None => self.before_change().map(|()| members.insert(name))?,
        };
        Some(members.visit(index))
    }

    fn value(&mut self, jiter: &mut Jiter, peek: Peek, profile: &mut ColumnProfile) -> Option<()> {
        if matches!((&profile.observed, peek), (ObservedType::Unknown, Peek::Array | Peek::Object))
        {
            self.before_change()?;
            profile.observed = match peek {
                Peek::Array => ObservedType::List(Box::default()),
                _ => ObservedType::Object(Box::default()),
            };
        }
        let is_skipped = peek == Peek::Null || profile.is_text();
        match (peek, &mut profile.observed) {
            _ if is_skipped => jiter.known_skip(peek).ok()?,
            (Peek::Object, observed @ (ObservedType::Object(_) | ObservedType::Map(_))) => {
                self.object(jiter, observed)?;
            }
            (Peek::Array, ObservedType::List(item)) => {
                let mut next = jiter.known_array().ok()?;
                while let Some(peek) = next {
                    self.value(jiter, peek, item)?;
                    next = jiter.array_step().ok()?;
                }
            }
            (Peek::String, _) => {
                let text = jiter.known_str().ok()?.as_bytes();
                let observed = match field::type_of(text, self.rules) {
                    // JSON has its own words for these, so their text is only text.
                    ObservedType::Unknown | ObservedType::Boolean => ObservedType::Text,
                    observed => observed,
                };
                if self.counts(text, &observed, profile)? {
                    profile.add(text, observed);
                }
            }
            _ => {
                let start = jiter.current_index();
                jiter.known_skip(peek).ok()?;
                let text = jiter.slice_to_current(start);
                let observed = ObservedType::of_text(text, self.rules);
                if self.counts(text, &observed, profile)? {
                    profile.widen(observed);
                }
            }
        }
        Some(())
    }

    /// Whether a value with this `text` and `observed` type counts towards `profile`.
    #[inline]
    fn counts(
        &mut self,
        text: &[u8],
        observed: &ObservedType,
        profile: &ColumnProfile,
    ) -> Option<bool> {
        let is_null = self.rules.null_value.as_deref() == Some(text);
        if !is_null && !profile.observed.holds(observed) {
            self.before_change()?;
        }
        Some(!is_null)
    }
}
