//! JSON, as lines or as documents.
//!
//! `scanner` reads the lines that look like those before them. `fallback` reads all else with
//! jiter, and alone decides that a row is malformed.

mod digits;
mod documents;
mod fallback;
mod infer;
mod keys;
mod scanner;

use std::sync::Arc;

use weirql_types::Result;

pub(crate) use self::documents::whole_documents;
pub(crate) use self::fallback::row as decode_record;
pub(crate) use self::infer::{first_fault, first_rows, observe};
pub(crate) use self::keys::look_for_keys;
pub(crate) use self::scanner::Scanner;
use crate::read::decode::batch_builder::BatchBuilder;
use crate::read::input::unpack;
use crate::read::text::lines;
use crate::read::values::rules::ParseRules;
use crate::read::{Decoder, ReadOptions};

/// Objects and arrays nest no deeper than this, the row itself included.
const MAX_DEPTH: usize = 128;

/// How an input sets its objects apart.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Style {
    Lines,
    /// They span lines, or share one in an array.
    Documents,
}

impl Style {
    /// Detects the style from the `text` that an input starts with, or returns `None` if that takes
    /// more.
    pub(crate) fn detect(text: &[u8], is_all: bool, options: &ReadOptions) -> Option<Self> {
        // Whole lines are waited for all the same, since declared keys are looked for in them.
        let found = detect_style(text, is_all)?;
        Some(if options.is_multi_line { Self::Documents } else { found })
    }

    /// Detects the style from `text` alone.
    pub(crate) fn of(text: &[u8], options: &ReadOptions) -> Self {
        Self::detect(text, true, options).unwrap_or(Self::Lines)
    }

    pub(crate) fn whole_records(self, text: &[u8]) -> usize {
        match self {
            Self::Lines => lines::whole_lines(text),
            Self::Documents => whole_documents(text),
        }
    }

    /// The records of `text` that are not blank.
    pub(crate) fn records(self, text: &[u8]) -> impl Iterator<Item = &[u8]> {
        let (mut documents, mut at) = (documents::object_ranges(text), 0);
        let next = move || match self {
            Self::Documents => documents.next().map(|(range, _)| &text[range]),
            Self::Lines if at == text.len() => None,
            Self::Lines => {
                let line;
                (line, at) = lines::line_from(text, at);
                Some(line)
            }
        };
        let records = std::iter::from_fn(next).map(|it| unpack::without_bom(it).trim_ascii());
        records.filter(|record| !record.is_empty())
    }
}

/// The source's rules, with the number format and day order that the first rows of one input imply.
pub(crate) fn resolve_rules(decoder: &Decoder, text: &[u8], style: Style) -> Arc<ParseRules> {
    let rules = &decoder.options().rules;
    let evidence = first_rows(text, style, rules).evidence_as(decoder.layout.schema.fields());
    let mut rules = evidence.apply_to(rules);
    rules.has_ambiguous_points =
        evidence.has_both_decimal_separators() && rules.number_format.is_none();
    Arc::new(rules)
}

pub(crate) fn decode_lines(
    text: &[u8],
    scanner: &mut Scanner,
    rules: &ParseRules,
    rows: &mut BatchBuilder,
) -> Result<()> {
    let limit = rows.decoder.options().record_size;
    let valid_from = |at: usize| match simdutf8::compat::from_utf8(&text[at..]) {
        Ok(_) => text,
        Err(error) => &text[..at + lines::whole_lines(&text[at..at + error.valid_up_to()])],
    };
    // The scanner sees only lines that are known to be UTF-8.
    let mut valid = valid_from(0);
    let mut at = 0;
    while at < text.len() {
        match scanner.line(valid, at, rules, rows) {
            Some(next) if next - at <= limit => {
                rows.keep(at, &valid[at..next])?;
                at = next;
            }
            _ => {
                rows.rollback_row();
                let (line, next) = lines::line_from(text, at);
                fallback::row(line, at, rules, rows)?;
                at = next;
                if at > valid.len() {
                    valid = valid_from(at);
                }
            }
        }
    }
    keys::warn_of_new_fields(rows);
    Ok(())
}

pub(crate) fn decode_documents(
    text: &[u8],
    rules: &ParseRules,
    rows: &mut BatchBuilder,
) -> Result<()> {
    documents::object_ranges(text)
        .try_for_each(|(range, _)| fallback::row(&text[range.clone()], range.start, rules, rows))?;
    keys::warn_of_new_fields(rows);
    Ok(())
}

pub(crate) fn looks_like_json(text: &[u8]) -> bool {
    let mut tokens = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (tokens.next(), tokens.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{'))
    )
}

/// Lines are the safer guess, since a broken line spoils no other.
fn detect_style(text: &[u8], is_all: bool) -> Option<Style> {
    let text = text.trim_ascii_start();
    let undecided = is_all.then_some(Style::Lines);
    if let Some(items) = text.strip_prefix(b"[") {
        return match items.trim_ascii_start().first() {
            Some(b'{' | b']') => Some(Style::Documents),
            Some(_) => Some(Style::Lines),
            None => undecided,
        };
    }
    let (first, next) = lines::line_from(text, 0);
    let first = first.trim_ascii_end();
    let has_break = text[..next].ends_with(b"\n");
    if !first.starts_with(b"{") {
        return if has_break { Some(Style::Lines) } else { undecided };
    }
    let mut objects = documents::object_ranges(first);
    match objects.next() {
        Some((object, true)) => match first[object.end..].trim_ascii_start().first() {
            Some(b',' | b'{') => Some(Style::Documents),
            _ if has_break => Some(Style::Lines),
            _ => undecided,
        },
        _ => match (first.last(), text[next..].trim_ascii_start().first()) {
            (_, None) => undecided,
            (Some(b'{' | b'[' | b','), Some(b'"' | b'}')) => Some(Style::Documents),
            _ => match fallback::parser(text).next_skip() {
                Ok(()) => Some(Style::Documents),
                Err(error) if !fallback::is_early_end(&error) => Some(Style::Lines),
                // A line that is cut off can take in the next one as a value, but no more.
                Err(_)
                    if text
                        .split(|byte| *byte == b'\n')
                        .filter(|line| !line.trim_ascii().is_empty())
                        .nth(2)
                        .is_some() =>
                {
                    Some(Style::Documents)
                }
                Err(_) => undecided,
            },
        },
    }
}
