//! Java's regular expressions on the `regex` crate.
//!
//! What would match differently is translated or refused.

use std::ops::Range;
use std::str::Chars;
use std::sync::Arc;

use regex::{CaptureLocations, Regex};
use weirql_types::{Error, Result};

const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const LINE_END_CLASS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
/// The `\p{...}` classes that hold only ASCII in Java.
const POSIX: &str =
    "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space";
/// Starts the names of the groups that note where `$` matched. A Java name has no underscore.
const MARKER: &str = "end_";

/// A pattern with the state of its last search. A clone shares the compiled form.
#[derive(Clone)]
pub(super) struct JavaRegex {
    usual: Engine,
    /// Java's `$` also matches before a last line break. Without look-ahead that takes a slower
    /// pattern, which consumes the break and notes where it was.
    before_break: Option<Engine>,
    /// The pattern's one character, if that is all that it is.
    single: Option<char>,
    groups: Vec<Option<Range<usize>>>,
}

#[derive(Clone)]
struct Engine {
    regex: Arc<Regex>,
    locations: CaptureLocations,
}

impl Engine {
    fn new(pattern: &str, translated: &str) -> Result<Self> {
        let regex = Regex::new(translated).map_err(|error| {
            let error = error.to_string();
            invalid(pattern, error.rsplit("error: ").next().unwrap_or(&error))
        })?;
        Ok(Self { locations: regex.capture_locations(), regex: Arc::new(regex) })
    }
}

fn invalid(pattern: &str, cause: &str) -> Error {
    let help = match cause.contains("not supported") {
        true => "capture the part that is wanted in a group, or use two expressions",
        false => r"in a string literal, write a backslash twice ('\\d'), or use r'\d'",
    };
    Error::query(format!("cannot use the regular expression '{pattern}': {cause}")).with_help(help)
}

impl JavaRegex {
    pub(super) fn new(pattern: &str) -> Result<Self> {
        let translated =
            |marks| Translator::run(pattern, marks).map_err(|why| invalid(pattern, why));
        let (usual, marked) = (translated(false)?, translated(true)?);
        let before_break = (marked != usual).then(|| Engine::new(pattern, &marked)).transpose()?;
        let single = usual.chars().next_back().filter(|c| regex::escape(&c.to_string()) == usual);
        let usual = Engine::new(pattern, &usual)?;
        Ok(Self { groups: vec![None; usual.regex.captures_len()], usual, before_break, single })
    }

    /// The number of groups, not counting the whole match.
    pub(super) fn group_count(&self) -> usize {
        self.groups.len() - 1
    }

    pub(super) fn group_named(&self, name: &str) -> Option<usize> {
        self.usual.regex.capture_names().position(|known| known == Some(name))
    }

    pub(super) fn is_match(&self, text: &str) -> bool {
        let special = self.before_break.as_ref().filter(|_| text.ends_with(LINE_ENDS));
        special.unwrap_or(&self.usual).regex.is_match(text)
    }

    /// The text of a group in the last match, if that was found `with_groups`.
    pub(super) fn group<'t>(&self, text: &'t str, index: usize) -> &'t str {
        self.groups[index].clone().map_or("", |range| &text[range])
    }

    /// The next match at or after `from`, which moves on past it.
    pub(super) fn next(
        &mut self,
        text: &str,
        from: &mut usize,
        with_groups: bool,
    ) -> Option<Range<usize>> {
        let rest = text.get(*from..)?;
        self.groups[0] = match (&mut self.before_break, self.single) {
            (_, Some(single)) => {
                rest.find(single).map(|at| *from + at..*from + at + single.len_utf8())
            }
            (Some(engine), _) if text.ends_with(LINE_ENDS) => {
                engine.regex.captures_read_at(&mut engine.locations, text, *from)?;
                let is_marker =
                    |name: &Option<&str>| name.is_some_and(|name| name.starts_with(MARKER));
                let all =
                    || engine.regex.capture_names().zip((0..).map(|i| engine.locations.get(i)));
                let marks = all().filter(|(name, _)| is_marker(name)).filter_map(|(_, span)| span);
                let limit = marks.map(|(at, _)| at).min().unwrap_or(text.len());
                for (group, (_, span)) in
                    self.groups.iter_mut().zip(all().filter(|(name, _)| !is_marker(name)))
                {
                    *group = span.map(|(start, end)| start.min(limit)..end.min(limit));
                }
                self.groups[0].clone()
            }
            _ if with_groups => {
                let Engine { regex, locations } = &mut self.usual;
                let found = regex.captures_read_at(locations, text, *from)?;
                for (index, group) in self.groups.iter_mut().enumerate() {
                    *group = locations.get(index).map(|(start, end)| start..end);
                }
                Some(found.range())
            }
            _ => self.usual.regex.find_at(text, *from).map(|found| found.range()),
        };
        let found = self.groups[0].clone()?;
        let step = text[found.end..].chars().next().map_or(1, char::len_utf8);
        *from = if found.is_empty() { found.end + step } else { found.end };
        Some(found)
    }
}

type Refusal = &'static str;

struct Translator<'a> {
    rest: Chars<'a>,
    out: String,
    marks_ends: bool,
    class_depth: usize,
    /// The letters of the flags in force, and those in force outside each open group.
    flags: String,
    outer_flags: Vec<String>,
}

impl<'a> Translator<'a> {
    fn run(pattern: &'a str, marks_ends: bool) -> Result<String, Refusal> {
        let (out, flags, outer_flags) = Default::default();
        let mut this =
            Self { rest: pattern.chars(), out, marks_ends, class_depth: 0, flags, outer_flags };
        while let Some(next) = this.rest.next() {
            this.translate(next)?;
        }
        Ok(this.out)
    }

    fn translate(&mut self, next: char) -> Result<(), Refusal> {
        match next {
            '\\' => return self.escape(),
            '[' => {
                self.class_depth += 1;
                self.out.push('[');
                if self.eat("^") {
                    self.out.push('^');
                }
                if self.eat("]") {
                    self.literal(']');
                } else if self.eat(":") {
                    // To Java, [:alpha:] is five characters and not the name of a class.
                    self.out += r"\:";
                }
            }
            ']' if self.class_depth > 0 => {
                self.class_depth -= 1;
                self.out.push(']');
            }
            '~' => self.literal('~'),
            // A range cannot start at a class, and the regex crate reads -- as a difference.
            '-' if self.class_depth > 0
                && self.out.ends_with(['-', ']'])
                && !self.out.ends_with(r"\]") =>
            {
                self.literal('-')
            }
            _ if self.class_depth > 0 && self.keeps_case(next) => {
                return Err("with letters beyond ASCII in a class, write (?iu) for (?i)");
            }
            _ if self.class_depth > 0 => self.out.push(next),
            '(' => return self.open_group(),
            ')' => {
                self.flags = self.outer_flags.pop().unwrap_or_default();
                self.out.push(')');
            }
            '*' | '+' | '?' | '}'
                if self.rest.as_str().starts_with('+') && self.quantifies(next) =>
            {
                return Err("possessive quantifiers are not supported");
            }
            '.' if !self.flags.contains('s') => self.out += &format!("[^{LINE_END_CLASS}]"),
            '^' | '$' if self.flags.contains('m') => self.out += &format!("(?R:{next})"),
            '$' => self.end_of_text(),
            _ if !next.is_ascii() => self.literal(next),
            _ => self.out.push(next),
        }
        Ok(())
    }

    fn quantifies(&self, next: char) -> bool {
        next != '}'
            || self.out.trim_end_matches(|c: char| c.is_ascii_digit() || c == ',').ends_with('{')
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.as_str().strip_prefix(prefix).map(|rest| self.rest = rest.chars()).is_some()
    }

    /// The text up to `end`, which is passed too, or else all that is left.
    fn until(&mut self, end: &str) -> &'a str {
        let (taken, rest) = self.rest.as_str().split_once(end).unwrap_or((self.rest.as_str(), ""));
        self.rest = rest.chars();
        taken
    }

    /// Without the flag u, Java ignores the case of ASCII letters only.
    fn keeps_case(&self, letter: char) -> bool {
        let has_case = letter.is_lowercase() || letter.is_uppercase();
        has_case && !letter.is_ascii() && self.flags.contains('i') && !self.flags.contains('u')
    }

    fn literal(&mut self, character: char) {
        if self.class_depth == 0 && self.keeps_case(character) {
            self.out += &format!("(?-i:{character})");
        } else {
            self.out += &regex::escape(&character.to_string());
        }
    }

    fn end_of_text(&mut self) {
        if self.marks_ends {
            self.out +=
                &format!(r"(?:(?<{MARKER}{}>)(?:\r\n|[{LINE_END_CLASS}])?\z)", self.out.len());
        } else {
            self.out += r"\z";
        }
    }

    fn open_group(&mut self) -> Result<(), Refusal> {
        self.outer_flags.push(self.flags.clone());
        self.out.push('(');
        if !self.eat("?") {
            return Ok(());
        }
        self.out.push('?');
        let mut on = true;
        for letter in self.rest.clone() {
            match letter {
                '-' => on = false,
                'i' | 'm' | 's' | 'u' if on => self.flags.push(letter),
                'i' | 'm' | 's' => self.flags.retain(|flag| flag != letter),
                ')' => {
                    // Flags on their own last to the end of the enclosing group.
                    self.outer_flags.pop();
                    self.outer_flags.push(self.flags.clone());
                    break;
                }
                _ if letter.is_alphabetic() => {
                    return Err("only the flags i, m, s and u are supported");
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<(), Refusal> {
        let letter = self.rest.next().ok_or("it ends with a backslash")?;
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        match letter {
            'd' | 'D' => self.out += &format!("[{negation}0-9]"),
            'w' | 'W' => self.out += &format!("[{negation}0-9A-Za-z_]"),
            's' | 'S' => self.out += &format!(r"[{negation}\t-\r ]"),
            'h' | 'H' => self.out += &format!(r"[{negation}\t\p{{Zs}}\x{{180E}}]"),
            'v' | 'V' => self.out += &format!(r"[{negation}\x0B\f{LINE_END_CLASS}]"),
            'R' => self.out += &format!(r"(?:\r\n|[\x0B\f{LINE_END_CLASS}])"),

            'e' => self.out += r"\x1B",
            'Z' => self.end_of_text(),
            'Q' => self.until(r"\E").chars().for_each(|quoted| self.literal(quoted)),
            'x' if self.eat("{") => {
                let code = self.until("}");
                self.out += &format!(r"\x{{{code}}}");
            }
            'p' | 'P' if self.eat("{") => {
                let name = self.until("}");
                self.out += &match POSIX.split(' ').any(|class| class == name) {
                    true => format!("[{negation}[:{}:]]", name.to_lowercase()),
                    false => format!(r"\{letter}{{{name}}}"),
                };
            }
            _ if letter.is_ascii_alphanumeric() => self.out.extend(['\\', letter]),
            _ => self.literal(letter),
        }
        Ok(())
    }
}
