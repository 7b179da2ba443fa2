//! Tab completion of names, keywords, connectors, options, dot commands and paths.

use std::path::Path;

use reedline::{Completer, CompletionResult, Span, Suggestion};
use weirql::{Connector, ConnectorOption, Engine, NameKind};

use super::dot_commands::COMMANDS;
use super::highlight::KEYWORDS;
use crate::lexer::{self, Token, TokenKind};

pub(super) struct SqlCompleter(pub(super) Engine);

impl Completer for SqlCompleter {
    fn complete(&mut self, line: &str, cursor: usize) -> CompletionResult {
        let (typed, candidates) = self.candidates(line.get(..cursor).unwrap_or(line));
        let span = Span::new(cursor - typed.len(), cursor);
        let typed = typed.trim_start_matches('`').to_lowercase();
        let mut suggestions: Vec<Suggestion> = Vec::new();
        for value in candidates {
            if value.trim_start_matches('`').to_lowercase().starts_with(&typed)
                && !value.contains(char::is_control)
                && suggestions.iter().all(|earlier| earlier.value != value)
            {
                suggestions.push(Suggestion { value, span, ..Suggestion::default() });
            }
        }
        CompletionResult::fresh(suggestions)
    }
}

impl SqlCompleter {
    /// The suffix of `text` that a completion replaces, and the candidates for it.
    fn candidates<'a>(&self, text: &'a str) -> (&'a str, Vec<String>) {
        let mut tokens: Vec<_> = lexer::tokens(text).collect();
        if let Some(found) = options(text, &tokens) {
            return found;
        }
        let typed = match tokens.last().copied() {
            Some(Token { kind: TokenKind::DotCommand, text, .. }) => return dot_command(text),
            Some(Token { kind: TokenKind::String, is_unterminated: true, text, .. }) => {
                return paths(&text[1..]);
            }
            Some(Token { kind: TokenKind::Word, text, .. })
            | Some(Token { kind: TokenKind::QuotedName, is_unterminated: true, text, .. }) => {
                tokens.pop();
                text
            }
            Some(Token { kind: TokenKind::Space | TokenKind::Symbol, .. }) | None => "",
            Some(_) => return ("", Vec::new()),
        };
        let before = tokens.iter().rfind(|token| !token.is_space_or_comment());
        let follows = |words: &str| before.is_some_and(|b| words.split(' ').any(|word| b.is(word)));
        let keywords = |words: &str| -> Vec<String> {
            let is_lower = typed.starts_with(char::is_lowercase);
            let match_case =
                |word: &str| if is_lower { word.to_lowercase() } else { word.to_owned() };
            words.split(' ').map(match_case).collect()
        };
        let relations = [NameKind::Stream, NameKind::Table, NameKind::View, NameKind::Sink];
        let candidates = if before.is_none_or(|b| b.is(";") || b.kind == TokenKind::DotCommand) {
            keywords(
                "COPY CREATE DESCRIBE DROP EXPLAIN INSERT SELECT SET SHOW STOP SUMMARIZE VALUES WITH",
            )
        } else if follows("SHOW") {
            keywords("FUNCTIONS QUERIES SINKS STREAMS TABLES")
        } else if follows("EMIT") {
            keywords("APPEND CHANGES COMPLETE UPDATE")
        } else if follows("USING") {
            connectors(&tokens).map(|connector| connector.name.to_owned()).collect()
        } else if follows("INTO SINK") {
            self.names(&[NameKind::Sink])
        } else if follows("FROM JOIN DESCRIBE SUMMARIZE STREAM TABLE") {
            self.names(&relations)
        } else if follows(".") {
            self.names(&[NameKind::Column])
        } else {
            let (columns, functions) = ([NameKind::Column], [NameKind::Function]);
            [
                self.names(&columns),
                self.names(&relations),
                keywords(KEYWORDS),
                self.names(&functions),
            ]
            .concat()
        };
        (typed, candidates)
    }

    fn names(&self, kinds: &[NameKind]) -> Vec<String> {
        let names = self.0.names().into_iter().filter(|name| kinds.contains(&name.kind));
        let quoted = names.map(|name| match name.kind {
            NameKind::Function => name.text + "(",
            _ if is_bare_identifier(&name.text) => name.text,
            _ => format!("`{}`", name.text.replace('`', "``")),
        });
        quoted.collect()
    }
}

/// The words and symbols of the last statement.
fn last_statement<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let last = tokens.rsplit(|token| token.is(";")).next().unwrap_or_default();
    last.iter().filter(|token| !token.is_space_or_comment()).copied().collect()
}

/// The sources or the sinks, whichever the last statement creates.
fn connectors(tokens: &[Token]) -> impl Iterator<Item = Connector> + use<> {
    let is_kind = |token: &Token| ["SINK", "STREAM", "TABLE"].iter().any(|kind| token.is(kind));
    let is_sink = last_statement(tokens).into_iter().find(is_kind).is_some_and(|it| it.is("SINK"));
    weirql::connectors().into_iter().filter(move |connector| connector.is_sink == is_sink)
}

/// Within `OPTIONS (`, the names of the connector's options, or the values that one can have.
fn options<'a>(text: &'a str, tokens: &[Token<'a>]) -> Option<(&'a str, Vec<String>)> {
    let statement = last_statement(tokens);
    let at = statement
        .windows(4)
        .rposition(|words| words[0].is("USING") && words[2].is("OPTIONS") && words[3].is("("))?;
    let connector = connectors(tokens).find(|connector| statement[at + 1].is(connector.name))?;
    let list = &statement[at + 4..];
    if list.iter().any(|token| token.is(")")) {
        return None;
    }
    match list.rsplit(|token| token.is(",")).next()? {
        [key, value] if value.kind == TokenKind::String && value.is_unterminated => {
            let option = connector.options.iter().find(|option| key.is(option.name))?;
            let choices = Vec::from_iter(option.choices.iter().map(|word| (*word).to_owned()));
            (!choices.is_empty()).then(|| (&value.text[1..], choices))
        }
        key if key.iter().all(|token| token.kind == TokenKind::Word || token.is(".")) => {
            let name = |option: &ConnectorOption| option.name.trim_end_matches('*').to_owned();
            let typed = &text[key.first().map_or(text.len(), |token| token.start)..];
            Some((typed, connector.options.iter().map(name).collect()))
        }
        _ => None,
    }
}

fn is_bare_identifier(name: &str) -> bool {
    name.chars().all(lexer::is_word_char) && !name.starts_with(|c: char| c.is_ascii_digit())
}

fn dot_command(text: &str) -> (&str, Vec<String>) {
    let Some((name, argument)) = text.split_once(' ') else {
        return (text, COMMANDS.iter().map(|command| command.name.to_owned()).collect());
    };
    let argument = argument.trim_start();
    match COMMANDS.iter().find(|command| command.name == name).map(|command| command.argument) {
        Some("FILE...") => match paths(argument) {
            // If the argument is not one path with spaces in it, its last word starts another.
            (_, names) if names.is_empty() => {
                paths(argument.rsplit(' ').next().unwrap_or(argument))
            }
            found => found,
        },
        Some(choices) if choices.contains('|') => {
            (argument, choices.split('|').map(str::to_owned).collect())
        }
        _ => (argument, Vec::new()),
    }
}

/// The last part of the path, and the names in its directory.
fn paths(path: &str) -> (&str, Vec<String>) {
    let (directory, typed) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let entries = std::fs::read_dir(Path::new(".").join(directory)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let is_wanted = name.starts_with(typed) && name.starts_with('.') == typed.starts_with('.');
        is_wanted.then(|| if entry.path().is_dir() { name + "/" } else { name })
    });
    let mut names: Vec<_> = names.collect();
    names.sort();
    (typed, names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complete(text: &str) -> Vec<String> {
        let (typed, mut candidates) = SqlCompleter(Engine::new()).candidates(text);
        candidates.retain(|candidate| candidate.starts_with(typed));
        candidates.dedup();
        candidates
    }

    #[test]
    fn connectors_and_their_options_come_from_the_registry() {
        assert_eq!(complete("CREATE STREAM sink USING n"), ["nexmark"]);
        assert_eq!(complete("CREATE TABLE t USING csv; CREATE SINK s USING n"), ["noop"]);
        assert_eq!(complete("CREATE STREAM s USING csv OPTIONS (path 'a', sk"), ["skipRows"]);
        assert_eq!(complete("CREATE SINK s USING csv OPTIONS (compression 'g"), ["gzip"]);
        assert_eq!(complete("CREATE SINK s USING csv OPTIONS (path 'Cargo.t"), ["Cargo.toml"]);
    }

    #[test]
    #[cfg(feature = "kafka")]
    fn kafka_and_its_dotted_options_are_completed() {
        assert_eq!(complete("CREATE STREAM s USING k"), ["kafka"]);
        let typed = "CREATE SINK s USING kafka OPTIONS (kafka.b";
        assert_eq!(complete(typed), ["kafka.bootstrap.servers"]);
    }
}
