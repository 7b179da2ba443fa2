//! CSV and its relatives.

mod head;
mod split;
mod table;

use weirql_types::Result;

use self::head::Head;
pub(super) use self::head::looks_like_csv;
use self::split::{Ending, Quoting, Records};
pub(super) use self::table::Table;
use super::ReadOptions;
use super::column::Column;
use super::lines;
use super::report::Fault;
use super::rows::Rows;
use super::rules::Rules;
use super::shape::{Members, Shape};

/// The usual spellings of a missing value, in any case.
const MISSING: [&[u8]; 9] = [b"", b"NA", b"N/A", b"#N/A", b"-", b"NULL", b"None", b"nil", b"\\N"];

pub(super) fn decode(table: &Table, text: &[u8], rows: &mut Rows) -> Result<()> {
    let decoder = rows.decoder;
    let options = decoder.options();
    let rules = &options.rules;
    let has_strings = rows.columns.iter().any(Column::is_text);
    let is_valid = !has_strings || lines::is_utf8(text);
    let mut records = Records::new(text, &table.dialect);
    let mut unescaped = Vec::new();
    loop {
        let at = records.at;
        let Some(ending) = records.advance() else { return Ok(()) };
        let record = &text[at..records.at];
        let mut fault = None;
        let is_usual = ending == Ending::Whole
            && records.fields.len() == table.width
            && table.width > 1
            && record.len() <= options.record_size
            && record != table.header;
        if !is_usual {
            let record = record.strip_suffix(b"\n").unwrap_or(record);
            let record = record.strip_suffix(b"\r").unwrap_or(record);
            if record.trim_ascii().is_empty() {
                continue;
            }
            if let Some(broken) = table.check_structure(record, ending, options.record_size) {
                rows.broken(at, broken)?;
                continue;
            }
            fault = table.check_width(record, &records.fields);
        }

        for (index, (column, source)) in rows.columns.iter_mut().zip(&table.sources).enumerate() {
            let Some(field) = source.and_then(|source| records.fields.get(source)) else {
                column.push_null();
                continue;
            };
            let mut value = &text[field.range.clone()];
            if field.quoting == Quoting::Escaped {
                table.dialect.unescape(value, &mut unescaped);
                value = &unescaped;
            }
            if let Err(misfit) = push(value, field.quoting, is_valid, column, rules) {
                fault.get_or_insert_with(|| (*misfit).within(decoder.output.field(index).name()));
            }
        }
        match fault {
            None => rows.keep()?,
            Some(fault) => rows.misfit(at, fault)?,
        }
    }
}

/// Appends a field's value, which is known to be UTF-8 if `is_valid`.
#[inline(always)]
fn push(
    value: &[u8],
    quoting: Quoting,
    is_valid: bool,
    column: &mut Column,
    rules: &Rules,
) -> Result<(), Box<Fault>> {
    // A quoted empty field is an empty string, so that strings and nulls both read back as written.
    let is_null = match value {
        [] => quoting == Quoting::Bare,
        _ => rules.null_value.as_deref() == Some(value),
    };
    if !is_null {
        if !is_valid && !column.is_binary() && !lines::is_utf8(value) {
            return Err(Box::new(Fault::not_utf8(value)));
        }
        if column.push_text(value, rules) {
            return Ok(());
        }
        if !is_missing(value, rules) {
            return Err(Box::new(rules.misfit(value, &column.data_type)));
        }
    }
    column.push_null();
    Ok(())
}

/// Whether `value` stands for null in a column that is not a string.
fn is_missing(value: &[u8], rules: &Rules) -> bool {
    let value = value.trim_ascii();
    match &rules.null_value {
        Some(null) => value.is_empty() || value == null,
        None => MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(value)),
    }
}

/// The shape of a field, which is unknown if it is missing.
fn shape_of(value: &[u8], rules: &Rules) -> Shape {
    if is_missing(value, rules) { Shape::Unknown } else { Shape::of_text(value, rules) }
}

pub(super) fn unclosed_quote(line: &[u8]) -> Fault {
    let help = "close the quote, or set OPTIONS (quote '') if quotes mean nothing in this input";
    Fault::new(line, "opens a quote that is never closed", help)
}

/// Widens `columns` to hold the rows of `text`, and says whether it has a header.
pub(super) fn observe(
    input: &str,
    text: &[u8],
    options: &ReadOptions,
    columns: &mut Members,
) -> Result<bool> {
    let Some(head) = Head::detect(text, options, None) else { return Ok(false) };
    let names = head.names(input)?;
    let mut shapes: Vec<_> = names.iter().map(|_| Shape::Unknown).collect();
    let mut records = Records::new(&text[head.len..], &head.dialect);
    while let Some(ending) = records.advance() {
        let values = records.values();
        let fits =
            values.len() >= names.len() && values[names.len()..].iter().all(|it| it.is_empty());
        if ending == Ending::Whole && fits && head.header.as_ref() != Some(&values) {
            for (shape, value) in shapes.iter_mut().zip(&values) {
                if !matches!(shape, Shape::Text) {
                    shape.widen(shape_of(value, &options.rules));
                }
            }
        }
    }
    columns.start_object();
    for (name, shape) in names.iter().zip(shapes) {
        columns.member(name).widen(shape);
    }
    Ok(head.header.is_some())
}
