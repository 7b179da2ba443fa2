//! A scanner for SQL that is still being typed: it accepts any text, and drops none of it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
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
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) start: usize,
    /// The text ends before the closing quote or comment mark.
    pub(super) is_open: bool,
}

impl Token<'_> {
    pub(super) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub(super) fn is_blank(&self) -> bool {
        matches!(self.kind, Kind::Space | Kind::Comment)
    }

    fn ends_statement(&self) -> bool {
        self.kind == Kind::DotCommand || self.is(";")
    }
}

pub(super) fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut start, mut is_between_statements) = (Vec::new(), 0, true);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let run =
            |belongs: fn(char) -> bool| Some(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
        let (kind, length) = match first {
            '.' if is_between_statements => (Kind::DotCommand, run(|c| c != '\n')),
            '-' if rest.starts_with("--") => (Kind::Comment, run(|c| c != '\n')),
            '/' if rest.starts_with("/*") => (Kind::Comment, block_comment(rest)),
            '\'' | '"' => (Kind::String, quoted(rest, true)),
            '`' => (Kind::QuotedName, quoted(rest, false)),
            '0'..='9' => (Kind::Number, run(|c| is_in_word(c) || c == '.')),
            c if is_in_word(c) => (Kind::Word, run(is_in_word)),
            c if c.is_whitespace() => (Kind::Space, run(char::is_whitespace)),
            c => (Kind::Symbol, Some(c.len_utf8())),
        };
        let text = &rest[..length.unwrap_or(rest.len())];
        let token = Token { kind, text, start, is_open: length.is_none() };
        if !token.is_blank() {
            is_between_statements = token.ends_statement();
        }
        start += text.len();
        tokens.push(token);
    }
    tokens
}

/// The tokens without spaces and comments.
pub(super) fn significant(text: &str) -> Vec<Token<'_>> {
    tokens(text).into_iter().filter(|token| !token.is_blank()).collect()
}

pub(super) fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A doubled quote needs no care: it scans as two strings that touch.
fn quoted(text: &str, has_escapes: bool) -> Option<usize> {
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
fn block_comment(text: &str) -> Option<usize> {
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
pub(super) fn is_complete(text: &str) -> bool {
    let last = tokens(text).into_iter().rfind(|token| token.is_open || !token.is_blank());
    last.is_none_or(|token| token.ends_statement())
}

/// The statements and dot commands in the text, each without the blanks before it.
pub(super) fn statements(text: &str) -> Vec<&str> {
    let tokens = significant(text);
    let statements = tokens.split_inclusive(Token::ends_statement).filter_map(|tokens| {
        let (first, last) = (tokens.first().filter(|first| !first.is(";"))?, tokens.last()?);
        Some(&text[first.start..last.start + last.text.len()])
    });
    statements.collect()
}

/// Whether the SQL asks for the changes themselves, rather than just getting them by default.
pub(super) fn asks_for_changes(sql: &str) -> bool {
    significant(sql).windows(2).any(|pair| pair[0].is("EMIT") && pair[1].is("CHANGES"))
}

/// Whether the SQL gives `-` as a path.
pub(super) fn names_stdin(sql: &str) -> bool {
    let mut tokens = significant(sql);
    tokens.retain(|token| !token.is("="));
    let says =
        |token: &Token, word| token.text.trim_matches(['\'', '"']).eq_ignore_ascii_case(word);
    tokens.windows(2).any(|pair| {
        let takes_path = ["path", "FROM", "JOIN", "DESCRIBE"].iter().any(|w| says(&pair[0], w));
        takes_path && pair[1].kind == Kind::String && says(&pair[1], "-")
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
            let scanned: String = tokens(&text[..end]).iter().map(|token| token.text).collect();
            assert_eq!(scanned, text[..end]);
        }
    }
}
