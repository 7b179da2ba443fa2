//! What the planner relies on, beyond the values that Spark's answers settle.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, TimestampMicrosecondType};
use datafusion_common::ScalarValue;
use weirql_syntax::parse_expr;
use weirql_types::{Error, ErrorKind};

use crate::analyze::Term;
use crate::spark_answers::Table;
use crate::{Expr, Named, Scope, analyze_argument, functions};

fn expr(sql: &str) -> Expr {
    Table::new().analyze(sql).unwrap().expr
}

fn error(sql: &str) -> Error {
    let mut table = Table::new();
    let program = table.analyze(sql).and_then(|named| named.expr.compile());
    program.and_then(|program| program.evaluate(&table.rows, Default::default())).unwrap_err()
}

fn truths(sql: &str) -> Vec<Option<bool>> {
    let values =
        expr(sql).compile().unwrap().evaluate(&Table::new().rows, Default::default()).unwrap();
    values.as_boolean().iter().collect()
}

fn without_columns() -> RecordBatch {
    Table::new().rows.project(&[]).unwrap()
}

#[test]
fn equality_ignores_spelling_but_not_meaning() {
    assert_eq!(expr("UPPER(S) || u.inner.C"), expr("concat(ucase(t.s), U.Inner.c)"));
    assert_eq!(expr("extract(year FROM d)"), expr("EXTRACT(YEAR FROM (d))"));
    for [a, b] in [
        ["i IN (1, 2)", "i IN (1, 3)"],
        ["CAST(n AS INT)", "try_cast(n AS INT)"],
        ["i + j", "try_add(i, j)"],
        ["extract(YEAR FROM d)", "extract(MONTH FROM d)"],
        ["xs[j]", "get(xs, j)"],
        ["s LIKE t", "s LIKE t ESCAPE '!'"],
        ["format_string('%3d', i)", "format_string('%4d', i)"],
    ] {
        assert_ne!(expr(a), expr(b), "{a}");
    }
}

#[test]
fn an_argument_keeps_its_cast_and_its_struct_in_its_name() {
    let name = |sql| analyze_argument(&parse_expr(sql).unwrap(), &mut Table::new()).unwrap().name;
    assert_eq!([name("CAST(t.i AS LONG)"), name("t.u.a")], ["CAST(i AS BIGINT)", "u.a"]);
}

#[test]
fn the_clock_is_read_at_each_evaluation() {
    let later = expr("now() + INTERVAL 1 SECOND");
    assert_eq!((later.is_deterministic(), later.constant().unwrap()), (false, None));
    let program = later.compile().unwrap();
    for now in [5, 7_000_000] {
        let values = program
            .evaluate(&without_columns(), crate::Moment { now_micros: now, batch_id: 0 })
            .unwrap();
        assert_eq!(
            values.as_primitive::<TimestampMicrosecondType>().values(),
            &[now + 1_000_000; 5]
        );
    }
}

#[test]
fn each_row_gets_its_own_random_value() {
    let values = expr("rand() * 2")
        .compile()
        .unwrap()
        .evaluate(&without_columns(), Default::default())
        .unwrap();
    assert!(
        values.as_primitive::<Float64Type>().values().windows(2).any(|pair| pair[0] != pair[1])
    );
}

#[test]
fn a_failing_constant_fails_only_when_a_row_reaches_it() {
    assert_eq!(expr("1 + 2").constant().unwrap(), Some(ScalarValue::from(3)));
    let program = expr("1 / 0").compile().unwrap();
    let empty = program.evaluate(&without_columns().slice(0, 0), Default::default()).unwrap();
    assert_eq!((empty.len(), empty.data_type()), (0, &DataType::Float64));
    assert_eq!(
        program.evaluate(&without_columns(), Default::default()).unwrap_err().kind(),
        ErrorKind::Data
    );
}

#[test]
fn long_lists_are_flat() {
    let terms: Vec<_> = (1..3000).map(|n| format!("i = {n}")).collect();
    let items: Vec<_> = (1..3000).map(|n| format!("{n} + j - j")).collect();
    let wanted = [Some(true), Some(false), Some(false), Some(false), None];
    assert_eq!(truths(&terms.join(" OR ")), wanted);
    assert_eq!(truths(&format!("i IN ({})", items.join(", "))), wanted);
    assert_eq!(truths(&format!("i IN ({})", items.join(", ").replace(" + j - j", ""))), wanted);
}

#[test]
fn depth_and_size_have_limits() {
    assert_eq!(
        truths(&format!("j{} > 0", " + j".repeat(250)))[..3],
        [Some(true), Some(true), Some(false)]
    );
    assert!(error(&format!("j{}", " + j".repeat(300))).message().contains("256 levels"));
    let doubling = format!("{}i{}", "nullif(".repeat(30), ", 0)".repeat(30));
    assert!(error(&doubling).message().contains("1000000 operations"));
}

#[test]
fn a_failure_names_the_value_and_the_fix() {
    for (sql, text) in [
        ("i % j", "division by zero in 0 % 0\nhelp: use try_mod(a, b)"),
        ("i + 1", "INT overflow in 2147483647 + 1\nhelp: CAST an operand to a wider type"),
        ("if(b, CAST(n AS INT), 0)", "cannot cast '1.5' to INT\nhelp: use try_cast(... AS INT)"),
        ("xs[3]", "index 3 is out of bounds for an array of 0\nhelp: use get(array, index)"),
        ("to_date(s, 'yy')", "cannot read 'Hello wORLD' with the pattern 'yy'\nhelp: mend"),
    ] {
        let error = error(sql);
        assert!(error.kind() == ErrorKind::Data && error.to_string().starts_with(text), "{error}");
    }
}

#[test]
fn a_refusal_points_at_the_fault() {
    for (sql, column, text) in [
        ("1 + uper(s)", 5, "unknown function uper\nhelp: did you mean upper?"),
        ("cuont(s)", 1, "unknown function cuont\nhelp: did you mean count?"),
        ("md5(s)", 1, "md5 is not supported: weirql has no hash functions"),
        ("b AND b AND i", 13, "an operand of AND must be BOOLEAN, but is INT"),
        ("left(s)", 1, "left takes 2 arguments, not 1\nhelp: the call is left(str STRING, n INT)"),
        ("b OR ts + 1", 6, "cannot compute TIMESTAMP + INT\nhelp: use an interval"),
        ("s RLIKE 'a(?=b)'", 9, "cannot use the regular expression 'a(?=b)': look-around"),
        ("CAST(coalesce(ts - ts) AS INT)", 6, "cannot tell which unit of this interval to count"),
    ] {
        let error = error(sql);
        assert!(error.to_string().starts_with(text), "{sql}: {error}");
        assert_eq!((error.kind(), error.span().unwrap().start.column), (ErrorKind::Query, column));
    }
}

#[test]
fn no_function_panics_whatever_it_is_given() {
    let mut table = Table::new();
    let values = [
        "NULL", "i", "-i - 1", "y", "l", "-l - 1", "x", "z", "q", "b", "s", "t", "d", "ts", "nt",
        "ts - nt", "xs", "ss", "us", "array()", "m", "u", "X'ff'",
    ];
    let values = values.map(|sql| {
        let Named { expr, name } = table.analyze(sql).unwrap();
        Term::new(expr, name)
    });
    let mut seed = 1_u64;
    for name in crate::function_names() {
        // These would rightly take gigabytes.
        if ["repeat", "space", "lpad", "rpad"].contains(&name) {
            continue;
        }
        for round in 0..250 {
            let args = (0..round % 5).map(|_| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                values[(seed >> 33) as usize % values.len()].clone()
            });
            let Ok(call) = functions::call(name, args.collect(), table.zone()) else { continue };
            let program = call.expr.compile().unwrap();
            for row in 0..table.rows.num_rows() {
                match program.evaluate(&table.rows.slice(row, 1), Default::default()) {
                    Ok(value) => {
                        assert_eq!(value.data_type(), call.expr.data_type(), "{}", call.sql)
                    }
                    Err(error) => assert!(
                        error.kind() == ErrorKind::Data
                            && (error.help().is_some() || name == "raise_error"),
                        "{}: {error}",
                        call.sql
                    ),
                }
            }
        }
    }
}
