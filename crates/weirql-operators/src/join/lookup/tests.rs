//! Every join type over every kind of index, against nested loops.

use std::sync::Arc;

use arrow::array::TimestampMicrosecondArray;
use arrow::array::{Array, AsArray, BooleanArray, Int32Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::Int64Type;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use weirql_expr::Expr;
use weirql_types::MAX_CHUNK_BYTES;

use super::LookupKind::{Anti, Any, Inner, Only, Outer, Semi};
use super::*;
use crate::Selection;

/// The room for a table that spills, and for one that does not.
const ROOMS: [usize; 2] = [0, usize::MAX];

/// The number of an input row, the label of its table row, and its weight.
type Row = (i64, Option<String>, i32);

fn label(row: usize) -> Option<String> {
    (!row.is_multiple_of(7)).then(|| format!("row {row}"))
}

/// The condition, which tests only the table's row.
fn passes(row: usize) -> bool {
    !row.is_multiple_of(3)
}

fn weight(row: usize) -> i32 {
    if row.is_multiple_of(5) { -1 } else { 1 }
}

fn program(column: usize, data_type: DataType) -> Program {
    Expr::column(column, data_type).compile().unwrap()
}

fn lookup(kind: LookupKind, is_strict: bool, has_condition: bool) -> Lookup {
    let emits_pairs = !matches!(kind, Semi | Anti);
    let condition = Condition { program: program(0, DataType::Boolean), columns: vec![(1, 2)] };
    Lookup {
        kind,
        keys: [0, 1].map(|_| vec![program(0, DataType::Int64)]),
        key_types: vec![DataType::Int64],
        strict_keys: Vec::from_iter(is_strict.then_some(0)),
        as_of_match: None,
        condition: has_condition.then_some(condition),
        table_types: vec![DataType::Int64, DataType::Utf8, DataType::Boolean],
        output: [(0, 1)].into_iter().chain(emits_pairs.then_some((1, 1))).collect(),
        dictionaries: Vec::from_iter((emits_pairs && is_strict).then_some(1)),
    }
}

fn build(lookup: &Lookup, parts: &[Changes], room: usize) -> Table {
    let mut builder = TableBuilder::new(lookup, EvalContext::default());
    parts.iter().for_each(|part| builder.push(part, room).unwrap());
    let table = builder.finish(room).unwrap();
    let spills = room == 0 && parts.iter().any(|part| !part.is_empty());
    assert_eq!(matches!(table.0, Storage::Spilled(_)), spills);
    table
}

fn joined(
    lookup: &Lookup,
    input: &[Option<i64>],
    table: &[Option<i64>],
    room: usize,
) -> Option<Vec<Row>> {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(table.to_vec())),
        Arc::new(StringArray::from_iter((0..table.len()).map(label))),
        Arc::new(BooleanArray::from(Vec::from_iter((0..table.len()).map(passes)))),
    ];
    let (all, half) = (Changes::from_columns(columns, table.len()).unwrap(), table.len() / 2);
    let parts = [all.slice(0, half), all.slice(half, table.len() - half)];
    let table = build(lookup, &parts, room);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(input.to_vec())),
        Arc::new(Int64Array::from_iter_values(0..input.len() as i64)),
    ];
    let weights = Some(Int32Array::from_iter_values((0..input.len()).map(weight)));
    let input = Changes { weights, ..Changes::from_columns(columns, input.len()).unwrap() };
    let mut rows = Vec::new();
    let mut collect = |changes: Changes, selections: &[Selection]| -> Result<()> {
        let numbers = changes.rows.column(0).as_primitive::<Int64Type>();
        let labels = changes.rows.columns().get(1).map(|it| cast(it, &DataType::Utf8).unwrap());
        let mut origins = Vec::from_iter(0..changes.len() as u32);
        selections.iter().for_each(|selection| selection.trace_back(&mut origins));
        for (row, origin) in origins.into_iter().enumerate() {
            assert_eq!(numbers.value(row), i64::from(origin));
            let labels = labels.as_ref().filter(|labels| labels.is_valid(row));
            let label = labels.map(|labels| labels.as_string::<i32>().value(row).to_owned());
            rows.push((numbers.value(row), label, changes.weight(row)));
        }
        Ok(())
    };
    lookup.run(&table, &input, EvalContext::default(), &mut collect).ok()?;
    Some(rows)
}

fn expected(lookup: &Lookup, input: &[Option<i64>], table: &[Option<i64>]) -> Option<Vec<Row>> {
    let mut rows = Vec::new();
    for (row, key) in input.iter().enumerate() {
        let can_match = key.is_some() || lookup.strict_keys.is_empty();
        let is_match = |other: &usize| {
            can_match && table[*other] == *key && (lookup.condition.is_none() || passes(*other))
        };
        let matches: Vec<_> = (0..table.len()).filter(is_match).map(label).collect();
        let labels = match (lookup.kind, matches.len()) {
            (Inner | Semi, 0) | (Anti, 1..) => Vec::new(),
            (Semi, _) | (_, 0) => vec![None],
            (Only, 2..) => return None,
            (Any, _) => matches[..1].to_vec(),
            _ => matches,
        };
        rows.extend(labels.into_iter().map(|label| (row as i64, label, weight(row))));
    }
    Some(rows)
}

fn check(input: &[Option<i64>], table: &[Option<i64>]) {
    for kind in [Inner, Outer, Semi, Anti, Any, Only] {
        for (is_strict, has_condition) in
            [(true, true), (true, false), (false, true), (false, false)]
        {
            let lookup = lookup(kind, is_strict, has_condition);
            let expected = expected(&lookup, input, table);
            for room in ROOMS {
                let is_right = joined(&lookup, input, table, room) == expected;
                assert!(is_right, "{lookup:?} of {input:?} and {table:?} in {room} bytes");
            }
        }
    }
}

#[test]
fn random_keys_match_as_in_nested_loops() {
    let mut random = StdRng::seed_from_u64(1);
    // Consecutive keys, keys with gaps, keys too far apart for a bitmap, and the ends of the type.
    for (least, step) in [(0, 1), (-90, 37), (5, 1 << 40), (i64::MIN, 1), (i64::MAX - 59, 1)] {
        let key = |number: i64| Some(least + number * step);
        let mut some = |rows: usize, null_share: f64| -> Vec<_> {
            let one =
                |_| key(random.random_range(0..60)).filter(|_| !random.random_bool(null_share));
            (0..rows).map(one).collect()
        };
        let input = [some(100, 0.1), vec![Some(i64::MIN), Some(i64::MAX), Some(0)]].concat();
        let ascending: Vec<_> = (10..50).map(key).collect();
        let descending = ascending.iter().rev().copied().collect();
        for table in [Vec::new(), some(1, 0.0), some(80, 0.0), some(80, 0.2), descending] {
            check(&input, &table);
        }
        check(&input, &ascending);
        check(&ascending, &ascending);
    }
}

#[test]
fn a_frequent_key_is_joined_in_several_parts() {
    let input = Vec::from_iter((0..120).map(|row| Some(row % 3)));
    check(&input, &[Some(1); 1000]);
}

#[test]
fn the_matches_of_one_row_are_joined_in_several_parts() {
    let (input, table) = ([Some(0), Some(1), Some(2), Some(1), None], vec![Some(1); 70_000]);
    for kind in [Outer, Semi, Anti, Any, Only] {
        let lookup = lookup(kind, true, true);
        let expected = expected(&lookup, &input, &table);
        for room in ROOMS {
            assert!(joined(&lookup, &input, &table, room) == expected, "{kind:?} in {room} bytes");
        }
    }
}

#[test]
fn a_table_spills_if_only_its_index_does_not_fit() {
    let lookup = Lookup { table_types: vec![DataType::Int64], ..lookup(Semi, true, false) };
    let keys = Int64Array::from_iter_values((0..10_000).map(|key| key << 30));
    let mut builder = TableBuilder::new(&lookup, EvalContext::default());
    let rows = Changes::from_columns(vec![Arc::new(keys)], 10_000).unwrap();
    builder.push(&rows, usize::MAX).unwrap();
    let room = builder.bytes();
    let table = builder.finish(room).unwrap();
    assert!(matches!(table.0, Storage::Spilled(_)) && table.bytes() < room / 10);
}

#[test]
fn long_rows_are_emitted_in_chunks_of_bounded_size() {
    let rows = |count: usize, length: usize| {
        let texts = StringArray::from_iter_values((0..count).map(|_| "x".repeat(length)));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_value(1, count)),
            Arc::new(texts),
            Arc::new(BooleanArray::from(vec![true; count])),
        ];
        Changes::from_columns(columns, count).unwrap()
    };
    let (lookup, short, long) = (lookup(Inner, true, true), rows(30, 1), rows(3, 300_000));
    for (input, table) in [(&short, &long), (&long, &short)] {
        for room in ROOMS {
            let (table, mut count) = (build(&lookup, std::slice::from_ref(table), room), 0);
            let mut check = |chunk: Changes, _: &[Selection]| -> Result<()> {
                assert!(chunk.bytes() <= MAX_CHUNK_BYTES);
                count += chunk.len();
                Ok(())
            };
            lookup.run(&table, input, EvalContext::default(), &mut check).unwrap();
            assert_eq!(count, 90);
        }
    }
}

#[test]
fn a_spilled_table_gives_the_same_versions() {
    let mut random = StdRng::seed_from_u64(2);
    let mut rows = |count: usize, keys: i64| {
        let mut some = |bound: i64| -> Vec<_> {
            let one = |_| Some(random.random_range(0..bound)).filter(|_| random.random_bool(0.95));
            (0..count).map(one).collect()
        };
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(some(keys))),
            Arc::new(Int64Array::from_iter_values(0..count as i64)),
            Arc::new(TimestampMicrosecondArray::from(some(300))),
        ];
        Changes::from_columns(columns, count).unwrap()
    };
    let (input, table) = (rows(500, 9), [rows(4000, 7)]);
    let types = Vec::from_iter(input.rows.columns().iter().map(|it| it.data_type().clone()));
    for (looks_ahead, is_strict) in [(false, false), (false, true), (true, false), (true, true)] {
        let lookup = Lookup {
            keys: [0, 1].map(|_| [0, 2].map(|it| program(it, types[it].clone())).into()),
            as_of_match: Some(AsOfMatch { looks_ahead, is_strict }),
            table_types: types.clone(),
            dictionaries: Vec::new(),
            ..lookup(Outer, true, false)
        };
        let [spilled, hashed] = ROOMS.map(|room| {
            let (table, mut chunks) = (build(&lookup, &table, room), Vec::new());
            let mut collect = |chunk: Changes, _: &[Selection]| -> Result<()> {
                chunks.push(chunk.rows);
                Ok(())
            };
            lookup.run(&table, &input, EvalContext::default(), &mut collect).unwrap();
            chunks
        });
        assert_eq!(spilled, hashed);
    }
}
