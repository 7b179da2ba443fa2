//! Cuts SQL text at white space, comments and semicolons, without making tokens.
//!
//! sqlparser's tokenizer cannot be stopped, and spends about 90 bytes on every token and every
//! space. So statements are measured here first, and it is given only what lies between spaces.

use sqlparser::tokenizer::{Location, Span};
use weirql_types::{Error, Result};

use crate::location::to_span;

const MAX_STATEMENT_BYTES: usize = 1 << 20;

/// A semicolon, or tokens that touch each other.
#[derive(Clone, Copy)]
pub(crate) struct Fragment<'a> {
    pub(crate) text: &'a str,
    start: Location,
}

impl Fragment<'_> {
    /// The location in the whole text of one in this fragment.
    pub(crate) fn locate(&self, own: Location) -> Location {
        match own.line {
            1 => Location::new(self.start.line, self.start.column + own.column - 1),
            line => Location::new(self.start.line + line - 1, own.column),
        }
    }
}

/// The fragments of `text`. An unterminated quote or comment makes the rest of it one.
pub(crate) fn fragments(text: &str) -> impl Iterator<Item = Fragment<'_>> {
    let (mut rest, mut at) = (text, Location::new(1, 1));
    std::iter::from_fn(move || {
        while let Some(length) = blank_length(rest) {
            advance(&mut rest, &mut at, length);
        }
        let (start, length) = (at, fragment_length(rest));
        (length > 0).then(|| Fragment { text: advance(&mut rest, &mut at, length), start })
    })
}

/// Refuses `text` if one of its statements is too long.
pub(crate) fn check_lengths(text: &str) -> Result<()> {
    let (mut first, mut bytes) = (None, 0);
    for fragment in fragments(text) {
        if fragment.text == ";" {
            (first, bytes) = (None, 0);
            continue;
        }
        let first = *first.get_or_insert(fragment);
        bytes += fragment.text.len();
        if bytes > MAX_STATEMENT_BYTES {
            let word = first.text.chars().take_while(|c| c.is_alphanumeric()).count().max(1);
            let end = first.locate(Location::new(1, word as u64 + 1));
            return Err(Error::query("the statement is longer than the limit of 1 MiB")
                .with_help("move parts of it into views")
                .at(to_span(Span::new(first.start, end))));
        }
    }
    Ok(())
}

/// Takes `length` bytes off `rest`, and moves `at` past them.
fn advance<'a>(rest: &mut &'a str, at: &mut Location, length: usize) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(length);
    for character in taken.chars() {
        *at = match character {
            '\n' => Location::new(at.line + 1, 1),
            _ => Location::new(at.line, at.column + 1),
        };
    }
    taken
}

/// The length of the white space or the comment that `text` starts with.
fn blank_length(text: &str) -> Option<usize> {
    if text.starts_with("--") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    if text.starts_with("/*") {
        return comment_length(text.as_bytes());
    }
    Some(text.len() - text.trim_start().len()).filter(|length| *length > 0)
}

/// As in Spark, comments nest.
fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1_usize);
    while depth > 0 {
        match text.get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

/// The length of the fragment that `text` starts with.
fn fragment_length(text: &str) -> usize {
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let length = match first {
            ';' => return at.max(1),
            '/' if at == 0 && rest.starts_with("/*") => None,
            '-' | '/' if rest.starts_with("--") || rest.starts_with("/*") => break,
            '\'' | '"' | '`' => quoted_length(rest.as_bytes()),
            '$' => dollar_length(rest),
            _ if first.is_whitespace() => break,
            _ => Some(first.len_utf8()),
        };
        at += length.unwrap_or(rest.len());
    }
    at
}

/// A doubled quote needs no case of its own, since it reads as two strings that touch.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        match *text.get(at)? {
            byte if byte == text[0] => return Some(at + 1),
            b'\\' if text[0] != b'`' => at += 2,
            _ => at += 1,
        }
    }
}

/// The length of `$name`, or of a string such as `$tag$...$tag$`.
fn dollar_length(text: &str) -> Option<usize> {
    let after_name = text[1..].trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let name = text.len() - after_name.len();
    match after_name.strip_prefix('$') {
        Some(body) => Some(body.find(&text[..=name])? + 2 * (name + 1)),
        None => Some(name),
    }
}

#[cfg(test)]
mod tests {
    use sqlparser::tokenizer::{Token, Tokenizer};

    use crate::dialect::WeirqlDialect;
    use crate::lexer::raw_tokens;
    use crate::parse_script;

    #[test]
    fn fragments_have_the_tokens_and_spans_of_the_whole_text() {
        let parts = [
            "a",
            "é",
            "1",
            "1.5",
            ".",
            ",",
            ";",
            " ",
            "\n",
            "\r\n",
            "\u{2003}",
            "'",
            "'a; b'",
            "''",
            "\"",
            "`",
            "\\",
            "--",
            "/*",
            "*/",
            "/* /* ' */ */",
            "-",
            "/",
            "*",
            "$",
            "$$",
            "$a$",
            "X'",
            "(",
        ];
        let mut seed = 1_u64;
        for round in 0..20_000 {
            let mut next = |_| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                parts[(seed >> 33) as usize % parts.len()]
            };
            let (text, dialect): (String, _) =
                ((0..round % 9).map(&mut next).collect(), WeirqlDialect::new(0));
            let mut tokenizer = Tokenizer::new(&dialect, &text).with_unescape(false);
            let whole = tokenizer.tokenize_with_location().ok().map(|mut tokens| {
                tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
                tokens
            });
            assert_eq!(raw_tokens(&text).ok(), whole, "{text:?}");
        }
    }

    #[test]
    fn the_limit_is_on_each_statement_without_its_white_space_and_comments() {
        let (spaces, list) = (" ".repeat(2 << 20), "1,".repeat(1 << 19));
        assert!(parse_script(&format!("SELECT {spaces} /* {list} */ 1 -- {list}")).is_ok());
        let half = format!("SELECT '{}';", "x".repeat(600_000));
        assert_eq!(parse_script(&half.repeat(3)).unwrap().len(), 3);
        for long in [format!("SELECT 1 IN ({list}1)"), format!("SELECT '{spaces};'")] {
            let error = parse_script(&format!("SELECT 1;\n{long}")).unwrap_err();
            assert!(error.message().contains("1 MiB"), "{error}");
            assert_eq!(error.span().map(|span| (span.start.line, span.end.column)), Some((2, 7)));
        }
    }
}
