//! Results and refusals. Those that are not plain arithmetic were recorded from Spark 4.3.

use arrow::array::ListArray;
use arrow::datatypes::DataType::*;
use arrow::datatypes::{Int32Type, IntervalUnit, TimeUnit};
use weirql_types::{map_type, type_name};

use super::*;
use crate::{Ordinals, Rows};

/// The result of one group as `type value`, or the error.
fn answer(name: &str, columns: &[ArrayRef], constants: &[ScalarValue]) -> String {
    let run = || {
        let (function, arguments) = bind(name, columns, constants)?;
        let mut accumulator = function.accumulator();
        accumulator.grow(1);
        let groups = vec![0; columns.first().map_or(0, |column| column.len())];
        accumulator.update(Rows {
            arguments: &arguments,
            groups: &groups,
            filter: None,
            weights: None,
            ordinals: Ordinals::From(0),
        })?;
        accumulator.evaluate(&[0])
    };
    match run() {
        Ok(result) => format!("{} {}", type_name(result.data_type()), shown(&result)[0]),
        Err(error) => error.message().to_owned(),
    }
}

#[test]
fn of_one_column() {
    const MAX: &str = "9223372036854775807";
    let huge = format!("9{}", "0".repeat(37));
    let months = Interval(IntervalUnit::YearMonth);
    let micros = Duration(TimeUnit::Microsecond);
    for (name, t, values, expected) in [
        ("count", Utf8, "a _ b", "bigint 2"),
        ("count_if", Boolean, "_", "bigint 0"),
        ("count_if", Boolean, "true false true", "bigint 2"),
        ("every", Boolean, "true _", "boolean true"),
        ("some", Boolean, "false _", "boolean false"),
        ("some", Boolean, "_", "boolean null"),
        ("min", Boolean, "true false", "boolean false"),
        ("bit_and", Int8, "-1 6 12", "tinyint 4"),
        ("bit_or", Int16, "6 12", "smallint 14"),
        ("bit_xor", Int64, "6 12", "bigint 10"),
        ("sum", Int8, "127 127 _", "bigint 254"),
        ("sum", Int32, "_", "bigint null"),
        ("sum", Utf8, "1.5 2", "double 3.5"),
        ("sum", Float64, "-0.0", "double 0.0"),
        ("sum", Int64, &format!("{MAX} 1"), "`sum` overflows bigint"),
        ("sum", Int64, &format!("{MAX} 1 -1"), &format!("bigint {MAX}")),
        ("try_sum", Int64, &format!("{MAX} 1"), "bigint null"),
        ("sum", Decimal128(3, 2), "9.99 9.99", "decimal(13,2) 19.98"),
        ("sum", Decimal128(38, 0), &format!("{huge} {huge}"), "`sum` overflows decimal(38,0)"),
        (
            "sum",
            Decimal128(38, 0),
            &format!("{huge} {huge} -{huge}"),
            &format!("decimal(38,0) {huge}"),
        ),
        ("avg", Int64, &format!("{MAX} {MAX}"), "double 9.223372036854776E18"),
        ("avg", Decimal128(2, 2), "-0.01 0 -0.01", "decimal(6,6) -0.006667"),
        ("avg", Decimal128(38, 18), "1 1 0", "decimal(38,22) 0.6666666666666666666667"),
        ("avg", Decimal128(38, 0), &huge, "`avg` overflows decimal(38,4)"),
        ("try_avg", Decimal128(38, 0), &huge, "decimal(38,4) null"),
        ("avg", months.clone(), "1 2", r#"interval year to month "INTERVAL '0-2' YEAR TO MONTH""#),
        ("median", months, "1 2", r#"interval year to month "INTERVAL '0-1' YEAR TO MONTH""#),
        (
            "median",
            micros,
            "1 2",
            r#"interval day to second "INTERVAL '0 00:00:00.000001' DAY TO SECOND""#,
        ),
        ("min", Float64, "-NaN 1 inf", "double 1.0"),
        ("max", Float32, "-NaN 1 inf", r#"float "NaN""#),
        ("min", Float64, "NaN", r#"double "NaN""#),
        ("max", Utf8, "z é _ Z", r#"string "é""#),
        ("first", Int32, "_ 1", "int null"),
        ("last", Utf8, "a b", r#"string "b""#),
        ("stddev", Int32, "1", "double null"),
        ("var_pop", Int32, "1", "double 0.0"),
        ("var_pop", Float64, "inf", r#"double "NaN""#),
        ("variance", Int64, "1000000001 1000000002 1000000003", "double 1.0"),
        ("kurtosis", Int32, "1 1", "double null"),
        ("collect_list", Int32, "3 _ 1 3", "array<int> [3,1,3]"),
        ("collect_set", Float64, "NaN -0.0 -NaN 0.0", r#"array<double> [0.0,"NaN"]"#),
        ("collect_set", Utf8, "_", "array<string> []"),
        ("mode", Int32, "3 2 1 3 2", "int 2"),
        ("median", Decimal128(3, 2), "0.5 1 2 9", "double 1.5"),
        ("median", Float64, "inf inf", r#"double "Infinity""#),
        ("sum", Boolean, "true", "`sum` needs a number, not boolean"),
        ("bit_or", Float64, "1", "`bit_or` needs an integer, not double"),
        ("corr", Float64, "1", "`corr` cannot take 1 argument"),
        ("summ", Int32, "1", "there is no aggregate function `summ`"),
    ] {
        assert_eq!(answer(name, &[column(values, &t)], &[]), expected, "{name} of {values}");
    }
}

#[test]
fn moments() {
    let (x, y) = (column("1 2 4 8 17", &Int32), column("2 5 7 3 _", &Int32));
    let (one, two) = ([x.clone()], [x, y]);
    for (name, columns, expected) in [
        ("stddev", &one[..], 6.5038450166036395),
        ("skewness", &one, 0.9536379418719008),
        ("kurtosis", &one, -0.5741746726355137),
        ("covar_pop", &two, 0.0625),
        ("covar_samp", &two, 0.25 / 3.0),
        ("corr", &two, 0.25 / (28.75f64 * 14.75).sqrt()),
    ] {
        let found: f64 =
            answer(name, columns, &[]).strip_prefix("double ").unwrap().parse().unwrap();
        assert!((found - expected).abs() < 1e-12, "{name}: {found}");
    }
}

#[test]
fn of_two_columns() {
    for (name, x, y, expected) in [
        ("count", "1 _ 3", "1 2 _", "bigint 1"),
        ("min_by", "0 1 2 3 5", "_ 1 1 2 _", "int 2"),
        ("max_by", "1 3 _ 5", "1 2 2 _", "int null"),
        ("corr", "1 1", "1 2", "double null"),
        ("first", "1", "1", "argument 2 of `first` must be true or false"),
    ] {
        assert_eq!(answer(name, &[column(x, &Int32), column(y, &Int32)], &[]), expected, "{name}");
    }
}

#[test]
fn with_constants() {
    const FRACTION: &str =
        "argument 2 of `percentile` must be a fraction from 0 to 1, or an array of them";
    let ranks = fractions(&[0.0, 0.2, 0.21, 0.4, 0.5, 0.6, 0.61, 1.0]);
    for (name, values, constants, expected) in [
        ("first", "_ 1 2", vec![true.into()], "int 1"),
        ("last", "1 2 _", vec![true.into()], "int 2"),
        (
            "percentile",
            "17 2 4 8 1",
            vec![fractions(&[0.0, 0.3, 1.0])],
            "array<double> [1.0,2.4,17.0]",
        ),
        ("percentile", "_", vec![fractions(&[0.5])], "array<double> null"),
        ("percentile", "1", vec![fractions(&[])], "array<double> null"),
        ("percentile", "1 5", vec![0.25.into()], "double 2.0"),
        ("percentile", "1 5", vec![0.25.into(), 3.into()], "double 1.0"),
        (
            "percentile",
            "1",
            vec![0.25.into(), (-1).into()],
            "the frequency of a percentile cannot be -1",
        ),
        ("percentile", "1", vec![1.5.into()], FRACTION),
        ("percentile", "1", vec![ScalarValue::Null], FRACTION),
        ("percentile_approx", "17 2 4 8 1", vec![ranks], "array<int> [1,1,2,2,4,4,8,17]"),
        (
            "percentile_approx",
            "1",
            vec![0.5.into(), 0.into()],
            "argument 3 of `percentile_approx` must be a positive integer",
        ),
    ] {
        assert_eq!(answer(name, &[column(values, &Int32)], &constants), expected, "{name}");
    }
}

#[test]
fn of_nested_values() {
    let lists = [vec![Some(1), None], vec![Some(1)], vec![Some(1), Some(0)], vec![None]];
    let lists: [ArrayRef; 1] =
        [Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists.map(Some)))];
    assert_eq!(answer("min", &lists, &[]), "array<int> [null]");
    assert_eq!(answer("max", &lists, &[]), "array<int> [1,0]");
    let maps = [arrow::array::new_null_array(&map_type(Utf8, Int32), 1)];
    assert_eq!(
        answer("max", &maps, &[]),
        "`max` needs values that can be compared, not map<string,int>"
    );
}

#[test]
fn every_function_has_a_recorded_case() {
    let folder =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/conformance/aggregate_functions");
    let cases = std::fs::read_dir(folder).unwrap();
    let cases = cases.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    let answered: Vec<_> = cases.filter(|case| case.contains("\"columns\"")).collect();
    let queries = answered.iter().flat_map(|case| case.lines()).filter(|l| l.contains("\"query\""));
    let queries: String = queries.collect();
    let mut names = AggregateFunction::names();
    names.retain(|name| {
        !queries.contains(&format!(" {name}(")) && !queries.contains(&format!("({name}("))
    });
    assert_eq!(names, [""; 0]);
}
