//! Spark's interval literals, which may have several units.

use sqlparser::ast::{Expr, Interval, Value};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::lexer::is_word;

const UNITS: &[&str] =
    &["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

/// Whether the word `INTERVAL` comes next and starts a literal, rather than naming a column.
pub(crate) fn starts_literal(parser: &Parser) -> bool {
    let second = &parser.peek_nth_token_ref(1).token;
    is_word(&parser.peek_token_ref().token, "interval")
        && (matches!(second, Token::SingleQuotedString(_) | Token::Number(..))
            || part(parser, 1).is_some())
}

/// Parses `INTERVAL ...` into an interval whose value is one string, such as `1 hour 30 minutes`.
///
/// The `unit TO unit` form keeps sqlparser's shape.
pub(crate) fn parse_literal(parser: &mut Parser) -> Result<Expr, ParserError> {
    let start = parser.next_token().span;
    if is_word(&parser.peek_nth_token_ref(2).token, "to") {
        return parser.parse_interval();
    }
    let mut parts = Vec::new();
    while let Some((text, length)) = part(parser, 0) {
        parts.push(text);
        (0..length).for_each(|_| parser.advance_token());
    }
    if parts.is_empty() {
        match parser.next_token().token {
            Token::SingleQuotedString(text) => parts.push(text),
            _ => return parser.expected_ref("a unit such as MINUTES", parser.peek_token_ref()),
        }
    }
    let span = start.union(&parser.get_current_token().span);
    Ok(Expr::Interval(Interval {
        value: Box::new(Expr::Value(Value::SingleQuotedString(parts.join(" ")).with_span(span))),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// The text and token count of the `[sign] amount unit` that starts `ahead` tokens on.
fn part(parser: &Parser, ahead: usize) -> Option<(String, usize)> {
    let token = |n: usize| &parser.peek_nth_token_ref(ahead + n).token;
    let signed = usize::from(matches!(token(0), Token::Minus | Token::Plus));
    let (Token::Number(amount, _) | Token::SingleQuotedString(amount)) = token(signed) else {
        return None;
    };
    let Token::Word(word) = token(signed + 1) else { return None };
    let unit = word.value.to_lowercase();
    if word.quote_style.is_some() || !UNITS.contains(&unit.strip_suffix('s').unwrap_or(&unit)) {
        return None;
    }
    let amount = match (token(0), amount.trim().strip_prefix('-')) {
        (Token::Minus, Some(positive)) => positive.to_owned(),
        (Token::Minus, None) => format!("-{}", amount.trim()),
        _ => amount.trim().to_owned(),
    };
    Some((format!("{amount} {unit}"), signed + 2))
}
