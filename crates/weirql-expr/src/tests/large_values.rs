//! Large values are refused, or evaluated a few rows at a time, and are never copied per element.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;
use weirql_types::Result;

use crate::Program;
use crate::spark_answers::Table;

/// The strings `s`, numbered from 0 by `i`. A value may have 16 MiB.
fn table(strings: impl IntoIterator<Item = Option<String>>) -> Table {
    let strings: StringArray = strings.into_iter().collect();
    let numbers = Int32Array::from_iter_values(0..strings.len() as i32);
    let columns: [(_, ArrayRef); 2] = [("s", Arc::new(strings)), ("i", Arc::new(numbers))];
    let mut table = Table::new();
    table.rows = RecordBatch::try_from_iter(columns).unwrap();
    table
}

fn program(table: &mut Table, sql: &str) -> Program {
    table.analyze(sql).unwrap().expr.compile().unwrap()
}

fn integers(table: &mut Table, sql: &str) -> Result<Vec<Option<i32>>> {
    let values = program(table, sql).evaluate(&table.rows, Default::default())?;
    Ok(values.as_primitive::<Int32Type>().iter().collect())
}

fn words(count: usize) -> Option<String> {
    Some((0..count).map(|n| format!("w{n}")).collect::<Vec<_>>().join(" "))
}

#[test]
fn a_value_past_the_limit_is_refused_by_the_function_that_makes_it() {
    let mut table = table([Some("y".repeat(100_000)), Some("y".repeat(100_000))]);
    for (function, sql) in [
        ("array_join", "array_join(sequence(1, 100000), s)"),
        ("concat_ws", "concat_ws(s, array_repeat('', 100000))"),
        ("transform", "transform(sequence(1, 100000), x -> sequence(1, 100000))"),
        ("transform", "transform(sequence(1, 100000), x -> s)"),
        ("transform", "transform(sequence(1, 100000), x -> CASE WHEN x > 0 THEN upper(s) END)"),
        ("replace", "replace(s, 'y', s)"),
        ("regexp_replace", "regexp_replace(s, '.+', repeat('$0', 100000))"),
        ("repeat", "repeat(s, 100000)"),
        ("lpad", "lpad(s, 2000000000)"),
        ("array_repeat", "array_repeat(s, 100000)"),
        ("array_repeat", "array_repeat(array(s), 100000)"),
        ("array_insert", "array_insert(array(i), 2000000000, 1)"),
        ("sequence", "sequence(i, 9000000000000000000)"),
        ("concat", "aggregate(sequence(1, 100), s, (acc, x) -> acc || acc)"),
        ("hex", "hex(repeat(s, 100))"),
        ("to_json", "to_json(array_repeat(named_struct(repeat('k', 100000), i), 100000))"),
    ] {
        let error = program(&mut table, sql).evaluate(&table.rows, Default::default()).unwrap_err();
        let wanted = format!("{function} would make a value larger than the limit of 16 MiB");
        assert_eq!((error.message(), error.fits_with_fewer_rows()), (&*wanted, false), "{sql}");
    }
}

#[test]
fn a_function_is_refused_the_working_memory_that_the_limit_lacks() {
    let mut table = table([Some(format!("[{}1]", "1,".repeat(800_000)))]);
    for sql in [
        "array_distinct(sequence(i, 800000))",
        "array_except(array(i), sequence(i, 800000))",
        "map_from_arrays(sequence(i, 800000), sequence(i, 800000))",
        "array_sort(sequence(i, 1500000), (a, b) -> b - a)",
        "from_json(s, 'array<int>')",
        "json_array_length(s)",
    ] {
        let error = program(&mut table, sql).evaluate(&table.rows, Default::default()).unwrap_err();
        assert!(error.message().ends_with("more than 48 MiB of working memory"), "{sql}: {error}");
    }
}

#[test]
fn rows_that_make_too_much_together_are_evaluated_a_few_at_a_time() {
    let mut table = table((0..64).map(|_| Some("y".into())));
    for sql in [
        "length(repeat(s, 100000))",
        "try_add(length(rpad(s, 100000)), 0)",
        "length(array(repeat('y', 100000), s)[i - i])",
        "length(coalesce(nullif(s, 'y'), repeat('y', 100000)))",
        "length(CASE WHEN i >= 0 THEN repeat('y', 100000) ELSE s END)",
        "length(CASE WHEN i >= 0 THEN repeat('y', 100000) ELSE upper(s) END)",
        "length(greatest(s, repeat('y', 100000)))",
        "length(named_struct('a', repeat('y', 100000), 'b', i).a)",
    ] {
        let bounded = program(&mut table, sql).evaluate_bounded(&table.rows, Default::default());
        assert!(bounded.unwrap_err().fits_with_fewer_rows(), "{sql}");
        assert_eq!(integers(&mut table, sql).unwrap(), [Some(100_000); 64], "{sql}");
    }
    let whole = program(&mut table, "repeat(s, 1000000)").evaluate(&table.rows, Default::default());
    assert!(whole.unwrap_err().fits_with_fewer_rows());
}

#[test]
fn a_value_from_a_source_may_be_past_the_limit() {
    let mut table = table([Some("y".repeat(17 << 20))]);
    assert_eq!(integers(&mut table, "instr(s || 'x', 'yy')").unwrap(), [Some(1)]);
}

#[test]
fn a_lambda_reads_the_columns_of_its_own_row_whatever_their_size() {
    let counts = [Some(3), Some(20_000), None, Some(1), Some(2), Some(500), Some(40)];
    let mut table = table(counts.map(|count| words(count?)));
    let all = counts.map(|count| count.map(|count| count as i32));
    let ones = counts.map(|count| count.map(|_| 1));
    for (sql, wanted) in [
        ("size(filter(split(s, ' '), w -> startswith(s, w)))", ones),
        ("size(filter(split(s, ' '), w -> endswith(coalesce(s, ''), w)))", ones),
        ("size(filter(split(s, ' '), (w, n) -> split(s, ' ')[n] = w))", all),
        ("size(filter(split(s, ' '), w -> array_contains(split(s, ' '), w)))", all),
        ("size(filter(split(s, ' '), (w, n) -> array_position(split(s, ' '), w) = n + 1))", all),
        ("size(filter(split(s, ' '), w -> map_contains_key(str_to_map(s, ' '), w)))", all),
        ("size(filter(split(s, ' '), w -> exists(array(w, '-'), v -> startswith(s, v))))", ones),
        ("transform(array(split(s, ' ')), ws -> size(filter(ws, (w, n) -> ws[n] = w)))[0]", all),
        ("aggregate(split(s, ' '), 0, (n, w) -> n + int(startswith(s, w)))", ones),
    ] {
        assert_eq!(integers(&mut table, sql).unwrap(), wanted, "{sql}");
    }
}

#[test]
fn long_arrays_and_separators_give_the_answers_of_short_ones() {
    let mut table = table([words(1)]);
    for (sql, wanted) in [
        ("int(arrays_overlap(sequence(1, 50000), sequence(50000, 99999)))", Some(1)),
        ("int(arrays_overlap(sequence(1, 50000), sequence(50001, 99999)))", Some(0)),
        ("int(arrays_overlap(array_repeat(int(NULL), 99), array_repeat(int(NULL), 99)))", None),
        ("length(substring_index(repeat('a', 100), repeat('a', 20), 3))", Some(2)),
        ("length(substring_index(repeat('a', 100), repeat('a', 20), -3))", Some(2)),
    ] {
        assert_eq!(integers(&mut table, sql).unwrap(), [wanted], "{sql}");
    }
}
