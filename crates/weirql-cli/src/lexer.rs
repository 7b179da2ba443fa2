//! A lossless lexer for SQL that may be incomplete: it accepts any text.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    Word,
    Number,
    String,
    QuotedName,
    Comment,
    Space,
    Symbol,
    /// A line that starts with a dot, where a statement could start.
    DotCommand,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) kind: TokenKind,
    pub(crate) text: &'a str,
    pub(crate) start: usize,
    /// The text ends before the closing quote or `*/`.
    pub(crate) is_unterminated: bool,
}

impl Token<'_> {
    pub(crate) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub(crate) fn is_space_or_comment(&self) -> bool {
        matches!(self.kind, TokenKind::Space | TokenKind::Comment)
    }

    fn ends_statement(&self) -> bool {
        self.kind == TokenKind::DotCommand || self.is(";")
    }
}

pub(crate) fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut start, mut is_between_statements) = (0, true);
    std::iter::from_fn(move || {
        let rest = &text[start..];
        let first = rest.chars().next()?;
        let take_while =
            |belongs: fn(char) -> bool| Some(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
        let (kind, length) = match first {
            '.' if is_between_statements => (TokenKind::DotCommand, take_while(|c| c != '\n')),
            '-' if rest.starts_with("--") => (TokenKind::Comment, take_while(|c| c != '\n')),
            '/' if rest.starts_with("/*") => (TokenKind::Comment, block_comment_length(rest)),
            '\'' | '"' => (TokenKind::String, quoted_length(rest, true)),
            '`' => (TokenKind::QuotedName, quoted_length(rest, false)),
            '0'..='9' => (TokenKind::Number, take_while(|c| is_word_char(c) || c == '.')),
            c if is_word_char(c) => (TokenKind::Word, take_while(is_word_char)),
            c if c.is_whitespace() => (TokenKind::Space, take_while(char::is_whitespace)),
            c => (TokenKind::Symbol, Some(c.len_utf8())),
        };
        let text = &rest[..length.unwrap_or(rest.len())];
        let token = Token { kind, text, start, is_unterminated: length.is_none() };
        if !token.is_space_or_comment() {
            is_between_statements = token.ends_statement();
        }
        start += text.len();
        Some(token)
    })
}

/// The tokens without spaces and comments.
pub(crate) fn significant_tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    tokens(text).filter(|token| !token.is_space_or_comment())
}

/// Whether `test` holds for one of `tokens` and the next.
fn has_pair<'a>(
    mut tokens: impl Iterator<Item = Token<'a>>,
    test: impl Fn(&Token, &Token) -> bool,
) -> bool {
    let mut previous = None;
    tokens.any(|token| previous.replace(token).is_some_and(|first| test(&first, &token)))
}

pub(crate) fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A doubled quote needs no special case: it becomes two adjacent strings.
fn quoted_length(text: &str, has_escapes: bool) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    let (_, quote) = bytes.next()?;
    loop {
        match bytes.next()? {
            (at, byte) if byte == quote => return Some(at + 1),
            (_, b'\\') if has_escapes => _ = bytes.next(),
            _ => {}
        }
    }
}

/// As in Spark, comments nest.
fn block_comment_length(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

/// Whether Enter runs the text, rather than starting another line.
pub(crate) fn is_complete(text: &str) -> bool {
    let last =
        tokens(text).filter(|token| token.is_unterminated || !token.is_space_or_comment()).last();
    last.is_none_or(|token| token.ends_statement())
}

/// The statements and dot commands in the text, without leading spaces and comments.
pub(crate) fn statements(text: &str) -> Vec<&str> {
    let (mut tokens, mut statements) = (significant_tokens(text), Vec::new());
    while let Some(first) = tokens.find(|token| !token.is(";")) {
        let mut last = first;
        while !last.ends_statement()
            && let Some(next) = tokens.next()
        {
            last = next;
        }
        statements.push(&text[first.start..last.start + last.text.len()]);
    }
    statements
}

/// Whether the SQL says `EMIT CHANGES`. A query can also be in changes mode by default.
pub(crate) fn has_emit_changes(sql: &str) -> bool {
    has_pair(significant_tokens(sql), |first, second| first.is("EMIT") && second.is("CHANGES"))
}

/// Whether the SQL uses `-` as a path.
pub(crate) fn reads_stdin(sql: &str) -> bool {
    let spells =
        |token: &Token, word| token.text.trim_matches(['\'', '"']).eq_ignore_ascii_case(word);
    has_pair(significant_tokens(sql).filter(|token| !token.is("=")), |first, second| {
        let takes_path =
            ["path", "FROM", "JOIN", "DESCRIBE", "SUMMARIZE"].iter().any(|w| spells(first, w));
        takes_path && second.kind == TokenKind::String && spells(second, "-")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_ends_at_a_semicolon_outside_quotes_and_comments() {
        let complete = [
            "",
            "-- a",
            "SELECT 1; -- it's",
            "SELECT 'a''b', '\\'';",
            "SELECT `\\`;",
            ".read it's",
        ];
        for text in complete {
            assert!(is_complete(text), "{text}");
        }
        let open =
            ["SELECT 1", "SELECT ';", "SELECT 1 -- ;", "/* /* */ ;", "1; /*", "a\n.b", "'\\"];
        for text in open {
            assert!(!is_complete(text), "{text}");
        }
    }

    #[test]
    fn splits_statements_and_dot_commands() {
        let text = "-- first\nSELECT ';';;\n.mode csv\nSELECT t\n.a; -- end";
        assert_eq!(statements(text), ["SELECT ';';", ".mode csv", "SELECT t\n.a;"]);
    }

    #[test]
    fn every_prefix_scans_whole() {
        let text = "SELECT 'é\\日', `ü` /* 本 /* */ */ 1.5e3€; .help\n-- ß";
        for (end, _) in text.char_indices() {
            let scanned: String = tokens(&text[..end]).map(|token| token.text).collect();
            assert_eq!(scanned, text[..end]);
        }
    }
}
