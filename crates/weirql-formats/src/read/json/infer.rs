//! Finding the columns of JSON.

use std::collections::BTreeSet;

use jiter::{Jiter, JiterError, Peek};
use weirql_types::nearest;

use super::{documents, plain};
use crate::read::decoder::list;
use crate::read::framing::Framing;
use crate::read::report::shorten;
use crate::read::rules::Rules;
use crate::read::shape::{Members, Shape};
use crate::read::{Decoder, ReadOptions, lines};

/// A key that so many rows lack draws a warning.
const ROWS_TO_SHOW_A_KEY: usize = 1000;

/// Widens `columns` to hold the rows of `text`. Malformed rows have no say.
pub(in crate::read) fn observe(text: &[u8], options: &ReadOptions, columns: &mut Members) {
    for record in good_records(text, options) {
        // The record has been checked, and a failure would only end its part in the sample.
        let _ = members(&mut plain::parser(record), columns, &options.rules);
    }
}

fn good_records<'a>(
    text: &'a [u8],
    options: &ReadOptions,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let records: Box<dyn Iterator<Item = &[u8]>> = match super::framing(text, true, options) {
        Some(Framing::JsonDocuments) => {
            Box::new(documents::split(text).map(|(range, _)| &text[range]))
        }
        _ => Box::new(text.split(|byte| *byte == b'\n')),
    };
    records.map(<[u8]>::trim_ascii).filter(|record| {
        let mut check = plain::parser(record);
        record.starts_with(b"{")
            && !plain::is_too_deep(record, 0)
            && lines::is_utf8(record)
            && check.next_skip().and_then(|()| check.finish()).is_ok()
    })
}

fn members(jiter: &mut Jiter, members: &mut Members, rules: &Rules) -> Result<(), JiterError> {
    members.start_object();
    let mut key = jiter.next_object()?;
    while let Some(name) = key {
        let shape = members.member(name);
        let peek = jiter.peek()?;
        value(jiter, peek, shape, rules)?;
        key = jiter.next_key()?;
    }
    Ok(())
}

fn value(
    jiter: &mut Jiter,
    peek: Peek,
    shape: &mut Shape,
    rules: &Rules,
) -> Result<(), JiterError> {
    if matches!(shape, Shape::Unknown) {
        match peek {
            Peek::Array => *shape = Shape::List(Box::default()),
            Peek::Object => *shape = Shape::Object(Box::default()),
            _ => {}
        }
    }
    match (peek, &mut *shape) {
        (Peek::Null, _) | (_, Shape::Text) => jiter.known_skip(peek)?,
        (Peek::Object, Shape::Object(inner)) => members(jiter, inner, rules)?,
        (Peek::Array, Shape::List(item)) => {
            let mut next = jiter.known_array()?;
            while let Some(peek) = next {
                value(jiter, peek, item, rules)?;
                next = jiter.array_step()?;
            }
        }
        _ => {
            let start = jiter.current_index();
            let (text, seen) = if peek == Peek::String {
                let text = jiter.known_str()?.as_bytes();
                (text, string_shape(text, rules))
            } else {
                jiter.known_skip(peek)?;
                let text = jiter.slice_to_current(start);
                (text, Shape::of_text(text, rules))
            };
            if rules.null_value.as_deref() != Some(text) {
                shape.widen(seen);
            }
        }
    }
    Ok(())
}

/// A string is a number only if options say how numbers are written.
fn string_shape(text: &[u8], rules: &Rules) -> Shape {
    match rules.notation.as_ref().and_then(|notation| notation.plain(text)) {
        Some(plain) => Shape::of_text(plain.text(), rules),
        None => Shape::of_string(text, rules),
    }
}

/// Warns of each declared column that a query uses and no good row of `text` has a key for.
///
/// Says whether `text` has a good row.
pub(in crate::read) fn look_for_keys(decoder: &Decoder, input: &str, text: &[u8]) -> bool {
    let mut unseen: Vec<_> = decoder.scan.iter().map(|column| column.index).collect();
    let mut spare = BTreeSet::new();
    let mut rows = 0;
    for record in good_records(text, decoder.options()).take(ROWS_TO_SHOW_A_KEY) {
        rows += 1;
        let mut jiter = plain::parser(record);
        let mut key = jiter.next_object();
        while let Ok(Some(name)) = key {
            match decoder.names.find(name) {
                Some(index) => unseen.retain(|other| *other != index),
                None => drop(spare.insert(name.to_owned())),
            }
            key = jiter.next_skip().and_then(|()| jiter.next_key());
        }
        if unseen.is_empty() {
            break;
        }
    }
    let spare: Vec<_> = spare.iter().map(String::as_str).collect();
    for index in unseen.into_iter().filter(|_| rows > 0) {
        let name = decoder.layout.schema.field(index).name();
        decoder.warn(&format!("missing {name}"), || {
            let place = if rows == 1 { "row".to_owned() } else { format!("{rows} rows") };
            let help = match nearest(name, spare.iter().copied()) {
                Some(near) => format!("; did you mean `{}`?", shorten(near.as_bytes())),
                None if spare.is_empty() => String::new(),
                None => format!("; its other keys are {}", list(&spare)),
            };
            format!("{input} has no key `{name}` in its first {place}, so that column is null there{help}")
        });
    }
    rows > 0
}
