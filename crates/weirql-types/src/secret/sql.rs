//! Finds secrets in SQL text.
//!
//! The text is most often shown because it does not parse, and one missing quote turns strings
//! inside out. So this looks for names and what follows them, without a lexer.

use std::ops::Range;

use super::{
    ends_address, is_placeholder, is_secret, masked, range_in_bare_address, ranges_in_urls,
};

const QUOTES: [char; 3] = ['\'', '"', '`'];

/// Tells whether an option may hold a secret, given the word after `USING` and the option's name.
/// That word is empty if the name does not stand at the start of an option.
pub type IsSecretOption = fn(&str, &str) -> bool;

/// Which part of a statement the words so far suggest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// Here `token = 'x'` is a comparison.
    Query,
    /// Here `password hunter2` is a value that lacks its quotes, and not a column and its type.
    Options,
    Other,
}

/// `sql` with a mask in the place of each secret.
pub fn hide_in_sql(sql: &str, is_secret_option: IsSecretOption) -> String {
    masked(sql, ranges_in_sql(sql, is_secret_option))
}

/// The byte ranges of the secrets in `sql`. They may overlap.
pub fn ranges_in_sql(sql: &str, is_secret_option: IsSecretOption) -> Vec<Range<usize>> {
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let (mut ranges, mut part, mut end) = (ranges_in_urls(sql), Part::Other, 0);
    let (mut address_end, mut connector) = (0, "");
    while let Some(gap) = sql[end..].find(is_in_name) {
        let start = end + gap;
        end = sql[start..].find(|c| !is_in_name(c)).map_or(sql.len(), |len| start + len);
        let (before, word, after) = (&sql[..start], &sql[start..end], &sql[end..]);
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword);
        // In a query, such a string is more likely data, as 'mailto:a@b' is.
        if part != Part::Query && start >= address_end {
            let address = sql[start..].split(ends_address).next().unwrap_or_default();
            let from = before.trim_end_matches(['$', '{', '/']).len();
            address_end = start + address.len();
            let found = range_in_bare_address(&sql[from..address_end]);
            ranges.extend(found.map(|range| from + range.start..from + range.end));
        }
        let starts_option = starts_list_item(before.trim_end_matches(QUOTES));
        if is("USING") && part == Part::Other {
            connector = skip_blanks(after).split(|c| !is_in_name(c)).next().unwrap_or_default();
        } else if is("OPTIONS") && after.trim_start().starts_with('(') {
            part = Part::Options;
        } else if is("CREATE") || is("SET") {
            part = if part == Part::Query || starts_statement(before) { Part::Other } else { part };
        } else if is("COPY") {
            connector = "";
        } else if is("SELECT") && (part != Part::Options || starts_statement(before)) {
            part = Part::Query;
        } else if part == Part::Options && (is("INSERT") || is("WITH") || is("EXPLAIN")) {
            part = if starts_statement(before) { Part::Query } else { part };
        } else if (is_secret(word)
            || part == Part::Options
                && is_secret_option(if starts_option { connector } else { "" }, word))
            && let Some(value) = value_after(before, after, part)
        {
            let range = end + value.start..end + value.end;
            end = range.end;
            ranges.push(range);
        }
    }
    ranges.retain(|range| !range.is_empty() && !is_placeholder(&sql[range.clone()]));
    ranges
}

/// Whether what follows `before` is the start of an item in parentheses.
fn starts_list_item(before: &str) -> bool {
    before.trim_end().ends_with(['(', ','])
}

fn starts_statement(before: &str) -> bool {
    let line = before.trim_end_matches([' ', '\t']);
    line.ends_with([';', '\n'])
}

/// The range of a secret's value in the text `after` its name, if the name is used as an option's
/// is.
fn value_after(before: &str, after: &str, part: Part) -> Option<Range<usize>> {
    let quote = before.chars().next_back().filter(|c| QUOTES.contains(c) && after.starts_with(*c));
    let quotes = usize::from(quote.is_some());
    let is_listed = starts_list_item(&before[..before.len() - quotes]);
    let rest = skip_blanks(&after[quotes..]);
    let value = skip_blanks(rest.trim_start_matches(['=', ':', '>']));
    let has_sign = value.len() < rest.len();
    let value = value.strip_prefix(['r', 'R']).filter(|it| it.starts_with(QUOTES)).unwrap_or(value);
    let start = after.len() - value.len();
    // A quote that touches the word more likely closes a string such as 'logs/tokens'.
    if has_sign && part == Part::Query || start == 0 && (!is_listed || part == Part::Query) {
        return None;
    }
    match value.chars().next()? {
        quote if QUOTES.contains(&quote) => {
            Some(start + 1..start + 1 + quoted_len(&value[1..], quote))
        }
        _ if has_sign || is_listed && part == Part::Options => {
            Some(start..start + value.find([',', ')', ';', '\n']).unwrap_or(value.len()))
        }
        _ => None,
    }
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let line = text.strip_prefix("--").and_then(|rest| rest.split_once('\n'));
        match line.or_else(|| text.strip_prefix("/*")?.split_once("*/")) {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

/// The length up to the first quote at which an option can end. One before it is part of the secret.
fn quoted_len(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        let rest = &text[at + character.len_utf8()..];
        if character == '\\' || character == quote && rest.starts_with(quote) {
            characters.next();
        } else if character == quote {
            let rest = skip_blanks(rest);
            if rest.is_empty() || rest.starts_with([',', ')', ';']) {
                return at;
            }
        }
    }
    text.len()
}
