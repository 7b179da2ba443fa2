use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::Int32Type;

use super::*;
use crate::Zone;

/// Checks the text and the JSON of each row, in Berlin's time.
fn check(array: impl Array, expected: &[(&str, &str)]) {
    let zone = Zone::parse("Europe/Berlin").unwrap();
    let writers = [text(&array, zone).unwrap(), json(&array, zone).unwrap()];
    for (row, (as_text, as_json)) in expected.iter().enumerate() {
        for (write, expected) in writers.iter().zip([as_text, as_json]) {
            let mut out = b"10".to_vec();
            write(row, &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), format!("10{expected}"));
        }
    }
}

#[test]
fn numbers() {
    for (value, shown) in [
        (-0.0, "-0.0"),
        (100.0, "100.0"),
        (0.001, "0.001"),
        (0.00012, "1.2E-4"),
        (9_999_999.5, "9999999.5"),
        (1e7, "1.0E7"),
        (-12_345_678.9, "-1.23456789E7"),
        (1.5e300, "1.5E300"),
        (1e-45, "1.0E-45"),
        (5e-324, "4.9E-324"),
    ] {
        check(Float64Array::from(vec![value]), &[(shown, shown)]);
    }
    check(
        Float32Array::from(vec![0.1, 1e-45, f32::NAN, f32::NEG_INFINITY]),
        &[
            ("0.1", "0.1"),
            ("1.4E-45", "1.4E-45"),
            ("NaN", r#""NaN""#),
            ("-Infinity", r#""-Infinity""#),
        ],
    );
    let decimals = Decimal128Array::from(vec![-5, 12_300]).with_precision_and_scale(9, 2).unwrap();
    check(decimals, &[("-0.05", "-0.05"), ("123.00", "123.00")]);
}

#[test]
fn times() {
    check(
        TimestampMicrosecondArray::from(vec![500_000, -1]).with_timezone("UTC"),
        &[
            ("1970-01-01 01:00:00.5", r#""1970-01-01T01:00:00.500+01:00""#),
            ("1970-01-01 00:59:59.999999", r#""1970-01-01T00:59:59.999999+01:00""#),
        ],
    );
    check(
        TimestampMicrosecondArray::from(vec![i64::MAX, i64::MIN]),
        &[
            ("+294247-01-10 04:00:54.775807", r#""+294247-01-10T04:00:54.775807""#),
            ("-290308-12-21 19:59:05.224192", r#""-290308-12-21T19:59:05.224192""#),
        ],
    );
    for extreme in [i64::MIN, i64::MAX] {
        assert!(timestamp_iso(extreme, Zone::parse("Asia/Tokyo").unwrap()).contains("+09:"));
    }
    check(Date32Array::from(vec![-1]), &[("1969-12-31", r#""1969-12-31""#)]);
    let length = "INTERVAL '-1 00:00:01.5' DAY TO SECOND";
    check(
        DurationMicrosecondArray::from(vec![-86_401_500_000]),
        &[(length, &format!("\"{length}\""))],
    );
    let length = "INTERVAL '1-2' YEAR TO MONTH";
    check(IntervalYearMonthArray::from(vec![14]), &[(length, &format!("\"{length}\""))]);
}

#[test]
fn strings_and_nesting() {
    check(StringArray::from(vec!["é\"\\\n\u{1b}"]), &[("é\"\\\n\u{1b}", r#""é\"\\\n\u001B""#)]);
    check(
        BinaryArray::from_vec(vec![b"abcd", b"a\xff"]),
        &[("abcd", r#""YWJjZA==""#), ("a\u{fffd}", r#""Yf8=""#)],
    );
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None])]);
    let map =
        MapArray::new_from_strings(["k\"", "l"].into_iter(), &list.value(0), &[0, 2]).unwrap();
    let fields: Vec<(_, ArrayRef)> =
        vec![("a", Arc::new(list)), ("m", Arc::new(map)), ("v", Arc::new(NullArray::new(1)))];
    check(
        StructArray::try_from(fields).unwrap(),
        &[(
            r#"{[1, null], {k" -> 1, l -> null}, null}"#,
            r#"{"a":[1,null],"m":{"k\"":1,"l":null},"v":null}"#,
        )],
    );
}
