//! Inferred types keep every value, or the query stops.

use arrow::datatypes::DataType::{Date32, Float64, Int64, Utf8};
use rand::prelude::*;
use weirql_types::{array_type, struct_type};

use super::values::values;
use super::{Format, ReadCase};

fn inferred(format: Format) -> ReadCase {
    ReadCase::new(format, &[])
}

fn fixed_by(format: Format, sample: &str) -> ReadCase {
    ReadCase { sample: Some(sample.to_owned()), ..inferred(format) }
}

/// A value, a later one, the type that keeps both, and the later one as it is read.
const WIDENINGS: [(&str, &str, &str, &str); 14] = [
    ("7", "0.5", "double", "0.5"),
    ("7", "01067", "string", "01067"),
    ("7", "+4930", "string", "+4930"),
    ("7", "1e3", "double", "1000.0"),
    ("7", "99999999999999999999", "decimal(38,0)", "99999999999999999999"),
    ("1.5", "12F", "string", "12F"),
    ("1.5", "1234567890123456789", "decimal(38,1)", "1234567890123456789.0"),
    ("1.5", "99999999999999.99", "decimal(38,2)", "99999999999999.99"),
    ("1234567890123456789", "NaN", "string", "NaN"),
    ("1234567890123456789", "1.23457E+18", "string", "1.23457E+18"),
    ("2025-03-03", "2025-03-03 17:45:00", "timestamp", "2025-03-03T17:45:00.000Z"),
    ("2025-03-03", "2025-03-03 to 2025-04-01", "string", "2025-03-03 to 2025-04-01"),
    ("2025-03-03 17:45:00", "2025-03", "string", "2025-03"),
    ("true", "1", "string", "1"),
];

/// The rows of a column `v`, as each format writes them.
fn written(format: Format, values: &[&str]) -> String {
    let row = |value: &&str| match format {
        Format::Json if serde_json::from_str::<serde_json::Value>(value).is_ok() => {
            format!("{{\"v\":{value}}}\n")
        }
        Format::Json => format!("{{\"v\":\"{value}\"}}\n"),
        _ => format!("{value}\n"),
    };
    let header = if format == Format::Csv { "v\n" } else { "" };
    header.to_owned() + &values.iter().map(row).collect::<String>()
}

fn with_pattern(case: ReadCase) -> ReadCase {
    if case.format == Format::Text { case.option("pattern", "(?<v>.+)") } else { case }
}

#[test]
fn a_first_row_longer_than_a_block_gives_the_types() {
    let long = "x".repeat(1_100_000);
    for (format, text) in [
        (Format::Csv, format!("id,s\n0,{long}\n")),
        (Format::Json, format!("{{\"id\":0,\"s\":\"{long}\"}}\n")),
    ] {
        let read = ReadCase { record_size: 2 << 20, ..inferred(format) }.file(&text);
        assert_eq!((&*read.schema, read.rows.len()), ("id bigint, s string", 1), "{format}");
    }
}

#[test]
fn a_later_value_widens_the_type() {
    for format in [Format::Csv, Format::Json, Format::Text] {
        for (first, later, wider, kept) in WIDENINGS {
            let read = with_pattern(inferred(format)).file(written(format, &[first, later]));
            assert_eq!(read.schema, format!("v {wider}"), "{format} {later}");
            assert_eq!(read.rows[1].replace('"', ""), format!("{{v:{kept}}}"), "{format}");
        }
    }
}

#[test]
fn a_later_value_stops_a_query_whose_type_is_fixed() {
    for format in [Format::Csv, Format::Json, Format::Text] {
        for (first, later, ..) in WIDENINGS {
            let case = with_pattern(fixed_by(format, &written(format, &[first])));
            let text = written(format, &[first, later]);
            let (error, line) = (case.error(&text), text.lines().count());
            let start = format!("in, line {line}, column `v`: '{later}' does not fit the inferred");
            assert!(error.starts_with(&start) && error.contains("statement: (v "), "{error}");
            assert_eq!(case.option("mode", "dropmalformed").file(&text).malformed, 1);
        }
    }
}

#[test]
fn the_declaration_widens_the_nested_field() {
    let case = fixed_by(Format::Json, r#"{"k":"a","p":{"x y":1,"n":[2]}}"#);
    assert_eq!(
        case.error(r#"{"p":{"n":[57.67]}}"#),
        "in, line 1, column `p.n`: '57.67' does not fit the inferred type bigint\n\
         help: declare the columns in the source's CREATE statement: \
         (k STRING, p STRUCT<`x y`: BIGINT, n: ARRAY<DOUBLE>>)"
    );
}

#[test]
fn a_column_that_had_only_nulls_takes_text_and_refuses_numbers() {
    let csv = fixed_by(Format::Csv, "k,v\n1,\n");
    assert_eq!(csv.file("k,v\n1,late\n2,007\n").rows.len(), 2);
    let error = csv.error("k,v\n1,9\n");
    assert!(error.contains("only nulls") && error.ends_with("(k BIGINT, v BIGINT)"), "{error}");
    let json = fixed_by(Format::Json, r#"{"p":{"v":null,"w":null}}"#);
    assert_eq!(json.file(r#"{"p":{"v":"x"}}"#).rows, [r#"{"p":{"v":"x","w":null}}"#]);
    assert!(json.error(r#"{"p":{"v":0.5}}"#).ends_with("(p STRUCT<v: DOUBLE, w: STRING>)"));
}

#[test]
fn numbers_keep_their_usual_types() {
    for (numbers, expected) in [
        (&["1234567890123456789", "5.0"][..], "bigint"),
        (&["5", "5.0"], "double"),
        (&["0.30000000000000004", "0.10000000000000001", "1741003260123.4568"], "double"),
        (&["0.1000000000000000055511", "100000000000000000000.0", "1e300"], "double"),
        (&["0e0", "1e-300"], "double"),
        (&["1e-400", "2e-400"], "string"),
        (&["1741003260.123456789"], "decimal(38,9)"),
        (&["123456789012345678901234567890123456789"], "string"),
    ] {
        let read = inferred(Format::Csv).file(written(Format::Csv, numbers));
        assert_eq!((read.schema, read.rows.len()), (format!("v {expected}"), numbers.len()));
    }
}

#[test]
fn values_far_into_the_input_count() {
    let pad = "x".repeat(1000);
    let rows = format!("1,03/04/2025,1.250,\"{pad}\n\",\n").repeat(3500);
    let read = inferred(Format::Csv).file(format!("n,d,x,pad,\n{rows}0.5,03/04/2025,1,,7\n"));
    assert_eq!(read.schema, "n double, d string, x double, pad string, _c4 bigint");

    let rows = format!("1;03/04/2025;1.250;{pad}\n").repeat(3500);
    let read = inferred(Format::Csv).file(format!("n;d;x;pad\n{rows}1;13/04/2025;0,5;\n"));
    assert_eq!(read.schema, "n bigint, d date, x double, pad string");
    assert!(read.rows[0].starts_with(r#"{"n":1,"d":"2025-04-03","x":1250.0,"#));

    let rows = format!("{{\"o\":{{\"a\":1}},\"t\":1,\"pad\":\"{pad}\"}}\n").repeat(1500);
    let (second, last) = (r#"{"T":"x","z":1}"#, r#"{"o":{"b":true},"t":2,"T":3,"y":1}"#);
    let read = inferred(Format::Json).file(format!("{rows}{second}\n{rows}{last}"));
    let expected =
        "o struct<a:bigint,b:boolean>, t bigint, pad string, T string, z bigint, y bigint";
    assert_eq!((&*read.schema, read.rows.len()), (expected, 3002));
}

#[test]
fn whatever_is_inferred_reads_every_row() {
    let others = ["-0.25", "5.0", "1.250", "12,5", "1,250", "13/04/2025", "4/13/2025", "NA", ".5"];
    let all: Vec<_> = WIDENINGS.iter().flat_map(|it| [it.0, it.1]).chain(others).collect();
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let picked: Vec<_> = (0..3).map(|_| *all.choose(random).unwrap()).collect();
        for format in [Format::Csv, Format::Json, Format::Text] {
            let mut case = with_pattern(inferred(format));
            if format == Format::Csv {
                case = case.option("sep", "|").option("header", "true");
            }
            let read = case.try_file(written(format, &picked));
            assert_eq!(read.map(|it| it.rows.len()).ok(), Some(3), "{format} {picked:?}");
        }
    }
}

#[test]
fn dates_among_times_of_a_pattern_are_midnights() {
    let case = inferred(Format::Csv).option("timestampFormat", "d.M.yyyy H:mm");
    let read = case.file("t\n3.3.2025 7:05\n2025-03-04\n");
    assert_eq!(values(&read), "2025-03-03T07:05:00.000Z, 2025-03-04T00:00:00.000Z");
}

#[test]
fn nested_keys_are_warned_of_as_top_level_ones_are() {
    let read = fixed_by(Format::Json, r#"{"ctx":[{"x":1}]}"#).file(r#"{"ctx":[{"x":2,"ad":3}]}"#);
    assert!(read.warnings[0].starts_with("in has a field `ctx.ad` that is not read"));

    let ctx = array_type(struct_type([("amout", Int64), ("x", Int64)]));
    let read = ReadCase::new(Format::Json, &[("ctx", ctx)]).file(r#"{"ctx":[{"X":1,"amount":2}]}"#);
    assert_eq!(
        read.warnings,
        ["in has no key `ctx.amout` in its first row, so that field is null there; \
          did you mean `ctx.amount`?"]
    );
}

#[test]
fn json_strings_follow_the_rules_of_csv() {
    let text = concat!(
        r#"{"n":"1.200","d":"03/04/2025","zip":"01067"}"#,
        "\n",
        r#"{"n":"-12,5","d":"13/04/2025","zip":"10115"}"#
    );
    let declared = ReadCase::new(Format::Json, &[("n", Float64), ("d", Date32), ("zip", Utf8)]);
    for read in [declared.file(text), inferred(Format::Json).file(text)] {
        assert_eq!(read.schema, "n double, d date, zip string");
        assert_eq!(read.rows[0], r#"{"n":1200.0,"d":"2025-04-03","zip":"01067"}"#);
        assert_eq!(read.rows[1], r#"{"n":-12.5,"d":"2025-04-13","zip":"10115"}"#);
    }
    let read = inferred(Format::Json).file(r#"{"n":"12","e":"","b":"true"}"#);
    assert_eq!(read.schema, "n bigint, e string, b string");
}

#[test]
fn half_a_surrogate_pair_is_a_replacement_character() {
    let text = r#"{"id":1,"s":"cut \ud83d","t":["\ude00\ud83d\ude00\\ud83d"]}"#;
    let read = inferred(Format::Json).file(text);
    assert_eq!(read.rows, ["{\"id\":1,\"s\":\"cut \u{fffd}\",\"t\":[\"\u{fffd}😀\\\\ud83d\"]}"]);
    assert_eq!(ReadCase::new(Format::Json, &[("id", Int64)]).file(text).rows, [r#"{"id":1}"#]);
}
