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
use super::rules::{Rules, may_be_thousands};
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
        // A record no longer than its separators and a line break may be blank.
        let is_usual = ending == Ending::Whole
            && records.fields.len() == table.width
            && table.width > 1
            && (table.width + 2..=options.record_size).contains(&record.len())
            && record != table.header;
        if !is_usual {
            let record = lines::without_break(record);
            if records.fields.len() == 1 && record.trim_ascii().is_empty() {
                continue;
            }
            if let Some(broken) = table.check_structure(record, ending, options.record_size) {
                rows.broken(at, record, broken)?;
                continue;
            }
            fault = table.check_width(record, &records.fields);
            if fault.is_none() && record.len() < records.fields.len() {
                decoder.warn("separators", || {
                    format!(
                        "{} has rows with no value in any field; they are kept, as rows of nulls",
                        rows.input
                    )
                });
            }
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
            // A quoted empty field is an empty string, so that it and null both read back
            // as written.
            let is_null = match value {
                [] => field.quoting == Quoting::Bare || table.quotes_all,
                _ => rules.null_value.as_deref() == Some(value),
            };
            if is_null {
                column.push_null();
            } else if let Err(misfit) = push(value, is_valid, column, rules) {
                fault.get_or_insert_with(|| (*misfit).within(decoder.output.field(index).name()));
            }
        }
        match fault {
            None => rows.keep()?,
            Some(fault) => rows.misfit(at, lines::without_break(record), fault)?,
        }
    }
}

/// Appends a field's value, which is known to be UTF-8 if `is_valid`.
#[inline(always)]
fn push(
    value: &[u8],
    is_valid: bool,
    column: &mut Column,
    rules: &Rules,
) -> Result<(), Box<Fault>> {
    if !is_valid && !column.is_binary() && !lines::is_utf8(value) {
        return Err(Box::new(Fault::not_utf8(value)));
    }
    if !column.push_text(value, rules) {
        if !is_missing(value, rules) {
            return Err(Box::new(rules.misfit(value, &column.data_type)));
        }
        column.push_null();
    }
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
    let help = "double the quotes within a quoted field; if they follow a backslash, set \
                OPTIONS (escape '\\\\'); if quotes mean nothing here, set OPTIONS (quote '')";
    Fault::new(line, "has a quoted field that does not end with its closing quote", help)
}

/// Widens `columns` to hold the rows of `text`, and gives the options that would read it.
pub(super) fn observe(
    input: &str,
    text: &[u8],
    options: &ReadOptions,
    columns: &mut Members,
) -> Result<Vec<(&'static str, Option<String>)>> {
    let Some(head) = Head::detect(text, options, None) else { return Ok(Vec::new()) };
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
                    let is_doubtful = head.has_doubtful_points && may_be_thousands(value);
                    shape.widen(if is_doubtful {
                        Shape::Text
                    } else {
                        shape_of(value, &options.rules)
                    });
                }
            }
        }
    }
    columns.start_object();
    for (name, shape) in names.iter().zip(shapes) {
        columns.member(name).widen(shape);
    }
    let separator = String::from_utf8_lossy(&head.dialect.separator).into_owned();
    let above = lines::count_breaks(&text[..head.first.start]);
    Ok(vec![
        ("header", Some(head.header.is_some().to_string())),
        // No option says that a space may follow the separator.
        ("sep", (!head.dialect.is_padded).then_some(separator)),
        ("skipRows", (head.title_rows > 0 && !head.dialect.is_padded).then(|| above.to_string())),
    ])
}
