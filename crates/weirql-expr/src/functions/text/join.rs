//! Joining strings.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType::*;
use weirql_types::{Error, Result, array_type};

use crate::expr::Expr;
use crate::functions::call::Call;
use crate::functions::collection::build::concat_arrays;
use crate::functions::definition::{Function, function};
use crate::kernel::StringWriter;

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    function("concat([value], ...)", "Joins strings or arrays; null if any is null.", concat),
    function(
        "concat_ws(separator STRING, [value], ...)",
        "Joins strings, and arrays of them, with a separator, skipping nulls.",
        concat_ws,
    ),
    function(
        "array_join(array ARRAY, separator STRING, [null_text STRING])",
        "Joins the elements, skipping nulls unless there is a text for them.",
        |c| {
            c.cast(0, &array_type(Utf8))?.infallible().kernel(Utf8, |a| {
                let ((elements, range), separator) = (a.lists(0), a.strings(1));
                let (elements, null_text) =
                    (elements.as_string::<i32>(), (a.operands.len() > 2).then(|| a.strings(2)));
                a.try_map_text(|i, out| {
                    let is_joined = |at: &usize| null_text.is_some() || elements.is_valid(*at);
                    let separators = range(i).filter(is_joined).count().saturating_sub(1);
                    out.check_capacity(separators * separator(i).len())?;
                    let mut joiner = Joiner { separator: separator(i), started: false };
                    for element in range(i) {
                        match &null_text {
                            _ if elements.is_valid(element) => {
                                joiner.add(elements.value(element), out)
                            }
                            Some(text) => joiner.add(text(i), out),
                            None => {}
                        }
                    }
                    Ok(true)
                })
            })
        },
    ),
    function("elt(n INT, str, ...)", "The `n`th of the strings, or of the `BINARY` values.", |c| {
        let to = if c.original_types[1..].iter().all(|it| *it == Binary) { Binary } else { Utf8 };
        for index in 1..c.args.len() {
            c.cast(index, &to)?;
        }
        c.handles_nulls().kernel(to, |a| {
            let (place, no_place) = (a.longs(0), a.is_null(0));
            let choices: Vec<_> =
                (1..a.operands.len()).map(|arg| (a.bytes(arg), a.is_null(arg))).collect();
            a.try_map_text(|i, out| {
                if no_place(i) {
                    return Ok(false);
                }
                let chosen =
                    usize::try_from(place(i) - 1).ok().and_then(|index| choices.get(index));
                let (bytes, is_null) = chosen.ok_or_else(|| {
                    Error::data(format!("elt has no string {}, only {}", place(i), choices.len()))
                        .with_help("use try_element_at(array(...), n) to get NULL for such rows")
                })?;
                out.push_bytes(bytes(i));
                Ok(!is_null(i))
            })
        })
    }),
];

struct Joiner<'a> {
    separator: &'a str,
    started: bool,
}

impl Joiner<'_> {
    fn add(&mut self, text: &str, out: &mut StringWriter) {
        if std::mem::replace(&mut self.started, true) {
            out.push(self.separator);
        }
        out.push(text);
    }
}

pub(super) fn concat(c: &mut Call) -> Result<Expr> {
    if c.args.iter().any(|arg| matches!(arg.data_type(), List(_))) {
        return concat_arrays(c);
    }
    if !c.args.is_empty() && c.args.iter().all(|arg| *arg.data_type() == Binary) {
        return c.infallible().kernel(Binary, |a| {
            let parts: Vec<_> = (0..a.operands.len()).map(|arg| a.bytes(arg)).collect();
            a.map_text(|i, out| parts.iter().for_each(|part| out.push_bytes(part(i))))
        });
    }
    for index in 0..c.args.len() {
        c.cast(index, &Utf8)?;
    }
    c.infallible().kernel(Utf8, |a| {
        let parts: Vec<_> = (0..a.operands.len()).map(|arg| a.strings(arg)).collect();
        a.map_text(|i, out| parts.iter().for_each(|part| out.push(part(i))))
    })
}

fn concat_ws(c: &mut Call) -> Result<Expr> {
    for index in 1..c.args.len() {
        let to = if matches!(c.data_type(index), List(_)) { array_type(Utf8) } else { Utf8 };
        c.cast(index, &to)?;
    }
    c.infallible().handles_nulls().kernel(Utf8, |a| {
        let (separator, no_separator) = (a.strings(0), a.is_null(0));
        let parts = a.operands.iter().enumerate().skip(1).map(|(arg, operand)| {
            let list = matches!(a.data_type(arg), List(_)).then(|| a.lists(arg));
            let strings = list.as_ref().map_or(&operand.array, |(elements, _)| elements);
            (
                operand,
                strings.as_string::<i32>().clone(),
                list.map(|(_, range)| range),
                a.is_null(arg),
            )
        });
        let parts: Vec<_> = parts.collect();
        a.try_map_text(|i, out| {
            let mut joiner = Joiner { separator: separator(i), started: false };
            for (operand, strings, range, _) in parts.iter().filter(|(.., is_null)| !is_null(i)) {
                let single = operand.index(i)..operand.index(i) + 1;
                let present = range
                    .as_ref()
                    .map_or(single, |range| range(i))
                    .filter(|at| strings.is_valid(*at));
                present.for_each(|at| joiner.add(strings.value(at), out));
            }
            Ok(!no_separator(i))
        })
    })
}
