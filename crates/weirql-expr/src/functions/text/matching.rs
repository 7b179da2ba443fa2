//! `LIKE` and regular expressions.

use std::sync::Arc;

use arrow::compute::kernels::comparison;
use arrow::datatypes::DataType::*;
use weirql_types::{Error, Result, array_type};

use super::basic::lower;
use super::java_regex::JavaRegex;
use super::like::Segments;
use super::{length, split_after};
use crate::expr::Expr;
use crate::functions::call::Call;
use crate::functions::collection::map;
use crate::functions::definition::{Function, function};
use crate::functions::prepared::Prepared;
use crate::kernel::{KernelSpec, StringWriter};

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    function(
        "like(str STRING, pattern STRING, [escape STRING])",
        "`str LIKE pattern`, where `_` is any character and `%` any run of them.",
        |c| {
            let escape =
                c.arg_names.get(2).map(|escape| format!(" ESCAPE '{escape}'")).unwrap_or_default();
            like(c.with_column_name(|args| format!("{} LIKE {}{escape}", args[0], args[1])), false)
        },
    ),
    function("ilike(str STRING, pattern STRING, [escape STRING])", "`like`, ignoring case.", |c| {
        c.arg_names.truncate(2);
        like(c, true)
    }),
    function(
        "rlike or regexp or regexp_like(str STRING, regex STRING)",
        "`str RLIKE regex`: whether the expression matches anywhere.",
        |c| {
            let regex = regex(c.uppercase_name(), 1)?;
            if regex.constant().is_some() {
                c.infallible();
            }
            c.kernel(Boolean, move |a| {
                let (text, mut regex) = (a.strings(0), regex.reader(a));
                a.try_map_bool(|i| Ok(Some(regex.get(i)?.is_match(text(i)))))
            })
        },
    ),
    function(
        "regexp_extract(str STRING, regex STRING, group INT = 1)",
        "A group of the first match, 0 being all of it; empty if there is none.",
        |c| {
            let regex = regex(c, 1)?;
            c.kernel(Utf8, move |a| {
                let (text, mut regex, group) = (a.strings(0), regex.reader(a), a.longs(2));
                a.try_map_text(|i, out| {
                    out.push(next_group(regex.get(i)?, text(i), &mut 0, group(i))?.unwrap_or(""));
                    Ok(true)
                })
            })
        },
    ),
    function(
        "regexp_extract_all(str STRING, regex STRING, group INT = 1)",
        "A group of every match.",
        |c| {
            let regex = regex(c, 1)?;
            c.kernel(array_type(Utf8), move |a| {
                let (text, mut regex, group) = (a.strings(0), regex.reader(a), a.longs(2));
                a.map_text_list(|i, out| {
                    let (regex, mut from) = (regex.get(i)?, 0);
                    while let Some(found) = next_group(regex, text(i), &mut from, group(i))? {
                        out.add(found)?;
                    }
                    Ok(())
                })
            })
        },
    ),
    function("regexp_substr(str STRING, regex STRING)", "The first match, or null.", |c| {
        let regex = regex(c, 1)?;
        c.kernel(Utf8, move |a| {
            let (text, mut regex) = (a.strings(0), regex.reader(a));
            a.try_map_text(|i, out| {
                let found = next_group(regex.get(i)?, text(i), &mut 0, 0)?.unwrap_or("");
                out.push(found);
                Ok(!found.is_empty())
            })
        })
    }),
    function(
        "regexp_instr(str STRING, regex STRING)",
        "The position of the first match, or 0.",
        |c| {
            let regex = regex(c, 1)?;
            c.arg_names.push("0".into());
            c.kernel(Int32, move |a| {
                let (text, mut regex) = (a.strings(0), regex.reader(a));
                a.try_map(|i| {
                    let found = regex.get(i)?.next(text(i), &mut 0, false);
                    Ok(Some(found.map_or(0, |found| length(&text(i)[..found.start]) as i32 + 1)))
                })
            })
        },
    ),
    function("regexp_count(str STRING, regex STRING)", "The number of matches.", |c| {
        let regex = regex(c, 1)?;
        c.kernel(Int32, move |a| {
            let (text, mut regex) = (a.strings(0), regex.reader(a));
            a.try_map(|i| {
                let (regex, mut from) = (regex.get(i)?, 0);
                Ok(
                    Some(
                        std::iter::from_fn(|| regex.next(text(i), &mut from, false)).count() as i32
                    ),
                )
            })
        })
    }),
    function(
        "regexp_replace(str STRING, regex STRING, new STRING, start INT = 1)",
        "Replaces every match from `start` on. In `new`, `$1` or `${name}` is a group.",
        replace,
    ),
    function(
        "split(str STRING, regex STRING, limit INT = -1)",
        "The pieces between matches; at most `limit` of them if that is positive.",
        |c| {
            let regex = regex(c, 1)?;
            c.kernel(array_type(Utf8), move |a| {
                let (text, pattern, limit) = (a.strings(0), a.strings(1), a.longs(2));
                let mut regex = regex.reader(a);
                a.map_text_list(|i, out| {
                    split(regex.get(i)?, text(i), limit(i), pattern(i).is_empty(), |piece| {
                        out.add(piece)
                    })
                })
            })
        },
    ),
    function(
        "str_to_map(str STRING, between STRING = ',', within STRING = ':')",
        "A map of the pairs in a string. Both separators are regular expressions.",
        str_to_map,
    ),
];

/// Splits into pairs, and each pair at its first match of the second expression.
fn str_to_map(c: &mut Call) -> Result<Expr> {
    let mut sides = Vec::new();
    for is_key in [true, false] {
        let (between, within) = (regex(c, 1)?, regex(c, 2)?);
        let spec = KernelSpec::new(if is_key { "keys of text" } else { "values of text" });
        sides.push(spec.call(c.args.clone(), array_type(Utf8), move |a| {
            let (text, mut between, mut within) =
                (a.strings(0), between.reader(a), within.reader(a));
            a.map_text_list(|i, out| {
                let within = within.get(i)?;
                split(between.get(i)?, text(i), -1, false, |pair| {
                    match within.next(pair, &mut 0, false) {
                        Some(found) if is_key => out.add(&pair[..found.start]),
                        Some(found) => out.add(&pair[found.end..]),
                        None if is_key => out.add(pair),
                        None => out.add_null(),
                    }
                })
            })
        }));
    }
    c.args = sides;
    map::from_arrays(c)
}

fn regex(c: &Call, index: usize) -> Result<Prepared<JavaRegex>> {
    Prepared::new(c, index, JavaRegex::new)
}

fn like(c: &mut Call, ignores_case: bool) -> Result<Expr> {
    let escape = match c.args.get(2).map(Expr::constant_text) {
        None => '\\',
        Some(text) => text
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| Error::query("the escape must be a single character"))?,
    };
    let mut operands = [c.arg(0), c.arg(1)];
    if ignores_case {
        for operand in &mut operands {
            c.args = vec![operand.clone()];
            *operand = lower(c)?;
        }
    }
    let [text, pattern] = operands;
    let pattern = KernelSpec::new(format!("escape by {escape}")).call([pattern], Utf8, move |a| {
        let pattern = a.strings(0);
        a.try_map_text(|i, out| with_backslashes(pattern(i), escape, out).map(|()| true))
    });
    let segments = pattern.constant_text().as_deref().and_then(Segments::of);
    Ok(KernelSpec::new("like").infallible().call([text, pattern], Boolean, move |a| {
        let Some(segments) = &segments else {
            return Ok(Arc::new(comparison::like(&a.operands[0], &a.operands[1])?));
        };
        let text = a.bytes(0);
        a.map_bool(|i| segments.matches(text(i)))
    }))
}

/// Rewrites a `LIKE` pattern for Arrow, whose escape is always the backslash.
fn with_backslashes(pattern: &str, escape: char, out: &mut StringWriter) -> Result<()> {
    let mut characters = pattern.chars();
    while let Some(next) = characters.next() {
        let character = match next == escape {
            false => next,
            true => {
                characters.next().filter(|c| ['_', '%', escape].contains(c)).ok_or_else(|| {
                    Error::data(format!(
                        "in the pattern '{pattern}', {escape} escapes neither _ nor %"
                    ))
                    .with_help(format!("write {escape} twice to match it"))
                })?
            }
        };
        if character == '\\' || (next == escape && matches!(character, '_' | '%')) {
            out.push("\\");
        }
        out.push_char(character);
    }
    Ok(())
}

fn next_group<'t>(
    regex: &mut JavaRegex,
    text: &'t str,
    from: &mut usize,
    group: i64,
) -> Result<Option<&'t str>> {
    if regex.next(text, from, group != 0).is_none() {
        return Ok(None);
    }
    match usize::try_from(group) {
        Ok(group) if group <= regex.group_count() => Ok(Some(regex.group(text, group))),
        _ => Err(Error::data(format!("the regular expression has no group {group}"))
            .with_help("ask for group 0, the whole match, or put a part in parentheses")),
    }
}

fn replace(c: &mut Call) -> Result<Expr> {
    if !matches!(c.constant(3)?, datafusion_common::ScalarValue::Int32(None | Some(1..))) {
        return Err(Error::query("the start of regexp_replace must be at least 1"));
    }
    let regex = regex(c, 1)?;
    c.kernel(Utf8, move |a| {
        let (text, mut regex, new, start) =
            (a.strings(0), regex.reader(a), a.strings(2), a.longs(3));
        a.try_map_text(|i, out| {
            let (regex, (kept, text)) = (regex.get(i)?, split_after(text(i), start(i) - 1));
            let (mut from, mut copied, with_groups) = (0, 0, new(i).contains('$'));
            out.push(kept);
            while (start(i) == 1 || !text.is_empty())
                && let Some(found) = regex.next(text, &mut from, with_groups)
            {
                out.push(&text[copied..found.start]);
                out.check_capacity(new(i).len())?;
                expand(regex, text, new(i), out).ok_or_else(|| {
                    Error::data(format!("cannot use the replacement {}", a.show(2, i))).with_help(
                        r"$ must name a group; write \$ for a dollar and \\ for a backslash",
                    )
                })?;
                copied = found.end;
            }
            out.push(&text[copied..]);
            Ok(true)
        })
    })
}

/// Appends a replacement, with the groups of the last match filled in.
fn expand(regex: &JavaRegex, text: &str, mut template: &str, out: &mut StringWriter) -> Option<()> {
    while let Some(at) = template.find(['$', '\\']) {
        out.push(&template[..at]);
        let mut rest = template[at + 1..].chars();
        let first = rest.next()?;
        template = match template.as_bytes()[at] {
            b'\\' => {
                out.push_char(first);
                rest.as_str()
            }
            _ if first == '{' => {
                let (name, after) = rest.as_str().split_once('}')?;
                out.push(regex.group(text, regex.group_named(name)?));
                after
            }
            _ => {
                // As many digits are taken as still name a group.
                let longer = |group: usize, digit: char| {
                    Some(group * 10 + digit.to_digit(10)? as usize)
                        .filter(|n| *n <= regex.group_count())
                };
                let mut group = longer(0, first)?;
                while let Some(more) = rest.clone().next().and_then(|digit| longer(group, digit)) {
                    group = more;
                    rest.next();
                }
                out.push(regex.group(text, group));
                rest.as_str()
            }
        };
    }
    out.push(template);
    Some(())
}

/// An empty pattern splits into characters, with no empty piece after the last.
fn split(
    regex: &mut JavaRegex,
    text: &str,
    limit: i64,
    by_character: bool,
    mut add: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let (mut from, mut start, mut pieces) = (0, 0, 1);
    while pieces != limit
        && let Some(found) = regex.next(text, &mut from, false)
    {
        if found.end > 0 && !(by_character && found.end == text.len()) {
            add(&text[start..found.start])?;
            (start, pieces) = (found.end, pieces + 1);
        }
    }
    add(&text[start..])
}
