//! Finding the columns of JSON.

use jiter::{Jiter, JiterError, Peek};

use super::{documents, plain};
use crate::read::framing::Framing;
use crate::read::lines;
use crate::read::rules::Rules;
use crate::read::shape::{Members, Shape};

/// Widens `columns` to hold the rows of `text`. Malformed rows have no say.
pub(in crate::read) fn observe(text: &[u8], rules: &Rules, columns: &mut Members) {
    let mut observe_record = |record: &[u8]| {
        let record = record.trim_ascii();
        let mut check = plain::parser(record);
        if record.starts_with(b"{")
            && !plain::is_too_deep(record, 0)
            && lines::is_utf8(record)
            && check.next_skip().and_then(|()| check.finish()).is_ok()
        {
            // The record has been checked, and a failure would only end its part in the sample.
            let _ = members(&mut plain::parser(record), columns, rules);
        }
    };
    match super::framing(text, true) {
        Some(Framing::JsonDocuments) => {
            documents::split(text).for_each(|(range, _)| observe_record(&text[range]));
        }
        _ => text.split(|byte| *byte == b'\n').for_each(observe_record),
    }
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
                (text, Shape::of_string(text, rules))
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
