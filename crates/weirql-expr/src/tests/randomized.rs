//! Compares each fast path with a simpler one, on seeded random rows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Float64Array, Int32Array, Int32DictionaryArray,
    RecordBatch, StringArray,
};
use arrow::compute::kernels::comparison::like;
use rand::prelude::*;
use weirql_types::unpack_dictionary;

use crate::spark_answers::Table;
use crate::{EvalContext, Program};

const ROWS: usize = 200;

fn text(rng: &mut StdRng, alphabet: &str, longest: usize) -> String {
    let length = rng.random_range(0..=longest);
    (0..length).filter_map(|_| alphabet.chars().choose(rng)).collect()
}

/// Values of which a tenth are null, in an array that is a slice of a longer one.
fn column<T, A: Array + FromIterator<Option<T>>>(
    rng: &mut StdRng,
    mut value: impl FnMut(&mut StdRng) -> T,
) -> ArrayRef {
    let values: A = (0..ROWS + 3).map(|_| rng.random_bool(0.9).then(|| value(rng))).collect();
    values.slice(3, ROWS)
}

fn table(rng: &mut StdRng, alphabet: &str) -> Table {
    let floats = [0.0, -0.0, 1.5, -2.0, f64::NAN];
    let columns = [
        ("s", column::<_, StringArray>(rng, |rng| text(rng, alphabet, 6))),
        ("t", column::<_, StringArray>(rng, |rng| text(rng, alphabet, 2))),
        ("i", column::<_, Int32Array>(rng, |rng| rng.random_range(-3..4))),
        ("j", column::<_, Int32Array>(rng, |rng| rng.random_range(-3..4))),
        ("x", column::<_, Float64Array>(rng, |rng| floats[rng.random_range(0..floats.len())])),
    ];
    let mut table = Table::new();
    table.rows = RecordBatch::try_from_iter(columns).unwrap();
    table
}

fn compile(table: &mut Table, sql: &str) -> Program {
    table.analyze(sql).unwrap().expr.compile().unwrap()
}

fn outcome(program: &Program, rows: &RecordBatch) -> Result<ArrayRef, String> {
    program.evaluate(rows, EvalContext::default()).map_err(|error| format!("{error:?}"))
}

fn values(table: &mut Table, sql: &str) -> ArrayRef {
    outcome(&compile(table, sql), &table.rows).unwrap()
}

/// Numbers, a null, and a last value that is no number and that few batches have.
fn dictionary_values(rng: &mut StdRng) -> ArrayRef {
    let size = *[0, 3, 9, 60, 500].choose(rng).unwrap();
    let numbers = (0..size).map(|_| Some(rng.random_range(0..30).to_string()));
    Arc::new(numbers.chain([None, Some("é".into())]).collect::<StringArray>())
}

/// `rows` with other strings, most often as dictionaries, and the same with plain ones.
fn encode(rng: &mut StdRng, rows: &RecordBatch, values: &[ArrayRef; 2]) -> [RecordBatch; 2] {
    let mut columns = rows.columns().to_vec();
    for (slot, values) in columns.iter_mut().zip(values) {
        let used = values.len() as i32 - i32::from(rng.random_bool(0.8));
        let keys = column::<_, Int32Array>(rng, |rng| rng.random_range(0..used));
        *slot = Arc::new(Int32DictionaryArray::new(keys.as_primitive().clone(), values.clone()));
        if rng.random_bool(0.15) {
            *slot = unpack_dictionary(slot).unwrap();
        }
    }
    let plain = columns.iter().map(|column| unpack_dictionary(column).unwrap()).collect();
    let length = *[1, 10, ROWS, ROWS].choose(rng).unwrap();
    [columns, plain].map(|columns| {
        let names = rows.schema_ref().fields().iter().map(|field| field.name());
        RecordBatch::try_from_iter(names.zip(columns)).unwrap().slice(ROWS - length, length)
    })
}

#[test]
fn dictionaries_give_the_values_and_errors_of_plain_strings() {
    let mut table = table(&mut StdRng::seed_from_u64(1), "");
    for sql in [
        "s",
        "s IS NULL",
        "coalesce(s, 'none')",
        "coalesce(s, t)",
        "upper(s) || ':' || substr(t, 1, 1)",
        "s = t",
        "s LIKE '%1%' AND t IN ('1', '2') OR i > 2",
        "CAST(s AS INT)",
        "CAST(s AS INT) + CAST(t AS INT) + i",
        "s <> 'é' AND CAST(s AS INT) > 5",
        "i = 3 AND j = 3 AND CAST(s AS INT) > 5",
        "CASE WHEN s = 'é' THEN i ELSE CAST(s AS INT) END",
        "CASE WHEN x > 1 THEN i * 2 ELSE length(s) END",
        "CASE WHEN i > 0 THEN s WHEN j > 0 THEN t END",
        "CASE WHEN i > 0 THEN md5(t) WHEN j > 0 THEN s END",
        "split(s, '1')",
        "named_struct('a', s, 'b', length(t))",
        "transform(array(i, j), n -> concat(s, n))",
        "transform(split(s, '1'), part -> part || t)",
        "assert_true(s IS DISTINCT FROM 'é', s)",
        "concat(s, now())",
    ] {
        let (program, rows) = (&compile(&mut table, sql), &table.rows);
        let run = move |seed| {
            let rng = &mut StdRng::seed_from_u64(seed);
            for _ in 0..8 {
                let values = [dictionary_values(rng), dictionary_values(rng)];
                for _ in 0..4 {
                    let [encoded, plain] = encode(rng, rows, &values);
                    assert_eq!(outcome(program, &encoded), outcome(program, &plain), "{sql}");
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(move || run(2));
            run(3);
        });
    }
}

/// `greatest` is not cheap, so it keeps a branch from being evaluated on all rows.
#[test]
fn rewritten_expressions_agree() {
    let mut table = table(&mut StdRng::seed_from_u64(4), "aB1");
    for [fast, simple] in [
        [
            "CASE WHEN j <> 0 THEN 6 % j WHEN i > 0 THEN i * 2 ELSE length(s) END",
            "CASE WHEN j <> 0 THEN greatest(6 % j, NULL) WHEN i > 0 THEN i * 2 ELSE length(s) END",
        ],
        [
            "CASE WHEN i > 0 THEN s WHEN j > 0 THEN 'j' END",
            "CASE WHEN i > 0 THEN greatest(s, s) WHEN j > 0 THEN 'j' END",
        ],
        ["if(i > 0, 6 div j, 0)", "if(i > 0, greatest(6 div j, NULL), 0)"],
        ["j <> 0 AND 6 div j > i", "j <> 0 AND greatest(6 div j, NULL) > i"],
        ["i = 1 AND j = 1 AND md5(s) > '8'", "md5(s) > '8' AND i = 1 AND j = 1"],
        ["i IN (1, -2, 3)", "i = 1 OR i = -2 OR i = 3"],
        ["i IN (1, NULL)", "i = 1 OR i = NULL"],
        ["t IN ('a', '')", "t = 'a' OR t = ''"],
        ["x IN (0D, double('NaN'))", "abs(x) < 1 OR isnan(x) AND x IS NOT NULL"],
        ["i * j - i + 1", "CAST(i * 1.0 * j - i + 1 AS INT)"],
        ["upper(s) || t || upper(s)", "upper(s) || t || upper(s || '')"],
        ["i + j BETWEEN 0 AND 2", "i + j >= 0 AND j + i <= 2"],
        ["CAST(s AS INT) + 6 div j + 6 div j", "CAST(s AS INT) + 6 div j + 6 div (j + 0)"],
        ["if(j = 0, 0, 6 div j + 6 div j)", "if(j = 0, 0, 2 * (6 div j))"],
        ["transform(array(i + j), n -> n * (i + j))", "transform(array(i + j), n -> n * (j + i))"],
    ] {
        let [a, b] = [fast, simple].map(|sql| outcome(&compile(&mut table, sql), &table.rows));
        assert_eq!(a, b, "{fast}");
    }
}

#[test]
fn like_agrees_with_arrow() {
    let rng = &mut StdRng::seed_from_u64(5);
    let mut table = table(rng, "aab\né");
    for _ in 0..300 {
        let pattern = text(rng, "aabé%%%", 6);
        let wanted = like(table.rows.column(0), &StringArray::new_scalar(&pattern)).unwrap();
        let found = values(&mut table, &format!("s LIKE '{pattern}'"));
        assert_eq!(found.as_boolean(), &wanted, "{pattern}");
    }
}

#[test]
fn text_functions_agree_with_their_rules_for_one_row() {
    for alphabet in ["09aFz", "09aFéß"] {
        let mut table = table(&mut StdRng::seed_from_u64(6), alphabet);
        let strings = table.rows.column(0).as_string::<i32>().clone();
        let mut check = |sql, rule: fn(&str) -> String| {
            let wanted: StringArray = strings.iter().map(|text| text.map(rule)).collect();
            assert_eq!(values(&mut table, sql).as_string::<i32>(), &wanted, "{sql}");
        };
        check("upper(s)", str::to_uppercase);
        check("lower(s)", str::to_lowercase);
        check("string(length(s))", |text| text.chars().count().to_string());
        check("hex(s)", |text| hex::encode_upper(text));
        check("hex(-length(s))", |text| format!("{:X}", -(text.chars().count() as i64)));
        let unhex = |text: &str| hex::decode("0".repeat(text.len() % 2) + text).ok();
        let wanted: BinaryArray = strings.iter().map(|text| unhex(text?)).collect();
        assert_eq!(values(&mut table, "unhex(s)").as_binary::<i32>(), &wanted);
    }
}
