//! The rules of an operator, and large partitions under random batches, restarts and spilling.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringArray, UInt64Array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, UInt64Type};
use rand::prelude::*;
use weirql_aggregates::{AggregateFunction, Argument, Ordinals};
use weirql_types::{MAX_CHUNK_BYTES, SpillFile};

use super::{Finality, Frame, Function, Order, OverSpec, Ranking, Ties, frames};
use crate::contract::{self, Column, Port};
use crate::{
    AggregateCall, BatchTime, Changes, Flow, Layout, Operator, OperatorSpec, SortKey, Watermark,
};

/// The order of the fields is that of the rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    time: i64,
    number: u64,
    value: i64,
}

const VALUE: usize = 1;
const NUMBER: usize = 2;
const VALUES: usize = 300;

/// A function, and its result for a row from all the rows in order.
type Case = (Function, Box<dyn Fn(&[Row], usize) -> Option<i64>>);

fn chunk(rows: &[Row]) -> Changes {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.time))),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.value))),
        Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| row.number))),
    ];
    Changes::from_columns(columns, rows.len()).unwrap()
}

fn call(name: &str, is_distinct: bool, frame: Frame) -> Function {
    let argument = Argument { data_type: DataType::Int64, constant: None };
    let function = AggregateFunction::new(name, &[argument]).unwrap();
    let function = if is_distinct { function.distinct().unwrap() } else { function };
    Function::Aggregate(AggregateCall { function, arguments: vec![VALUE], filter: None }, frame)
}

fn frame_of(frame: Frame, rows: &[Row], row: usize) -> Range<usize> {
    let edge = |offset: i64| match frame.is_range {
        true => rows.partition_point(|it| it.time < rows[row].time + offset),
        false => (row as i64 + offset).clamp(0, rows.len() as i64) as usize,
    };
    let start = frame.start.map_or(0, edge);
    start..frame.end.map_or(rows.len(), |end| edge(end + 1)).max(start)
}

fn aggregate(name: &'static str, is_distinct: bool, frame: Frame) -> Case {
    let expected = move |rows: &[Row], row: usize| {
        let (rows, mut counts) = (&rows[frame_of(frame, rows, row)], [0; VALUES]);
        rows.iter().for_each(|row| counts[row.value as usize] += 1);
        let present = (0..).zip(counts).filter(|(_, count)| *count > 0);
        match (name, is_distinct) {
            ("count", true) => Some(present.count() as i64),
            ("sum", true) => present.map(|(value, _)| value).reduce(|a, b| a + b),
            ("sum", false) => rows.iter().map(|row| row.value).reduce(|a, b| a + b),
            ("mode", false) => present.min_by_key(|(_, count)| -count).map(|(value, _)| value),
            ("first", false) => rows.first().map(|row| row.value),
            ("last", false) => rows.last().map(|row| row.value),
            _ => unreachable!(),
        }
    };
    (call(name, is_distinct, frame), Box::new(expected))
}

fn random_case(random: &mut StdRng, may_be_unbounded: bool) -> Case {
    let mut bounds = [(); 2].map(|()| *[-900, -40, -1, 0, 0, 3, 700].choose(random).unwrap());
    bounds.sort_unstable();
    let start = random.random_bool(0.6).then_some(bounds[0]);
    let end = (!may_be_unbounded || random.random_bool(0.7)).then_some(bounds[1]);
    let frame = if random.random() { Frame::rows(start, end) } else { Frame::range(start, end) };
    let offset = bounds[0];
    match random.random_range(0..10) {
        0 => (Function::Rank(Ranking::RowNumber), Box::new(|_, row| Some(row as i64 + 1))),
        1 => (
            Function::Rank(Ranking::Dense),
            Box::new(|rows, row| {
                Some(rows[..=row].chunk_by(|a, b| a.time == b.time).count() as i64)
            }),
        ),
        2 => (
            Function::Shift { column: VALUE, offset, default: 0 },
            Box::new(move |rows, row| {
                let other = row.checked_add_signed(offset as isize).and_then(|it| rows.get(it));
                Some(other.map_or(rows[row].time, |other| other.value))
            }),
        ),
        3 | 4 => aggregate("count", true, frame),
        5 => aggregate("sum", true, frame),
        6 => aggregate("sum", false, frame),
        7 => aggregate("mode", false, frame),
        8 => aggregate("first", false, frame),
        _ => aggregate("last", false, frame),
    }
}

/// Functions with no key, in order of the first column.
fn spec(functions: Vec<Function>, finality: Finality, retracts: bool) -> Arc<OverSpec> {
    let types = vec![DataType::Int64, DataType::Int64, DataType::UInt64];
    let layout = Layout { types, is_numbered: true, retracts: false };
    let output = (NUMBER..=NUMBER + functions.len()).collect();
    Arc::new(OverSpec { output, retracts, ..ordered_by(0, layout, functions, finality) })
}

fn ordered_by(
    column: usize,
    layout: Layout,
    functions: Vec<Function>,
    finality: Finality,
) -> OverSpec {
    let result_type = |function: &Function| match function {
        Function::Aggregate(call, _) => call.function.data_type().clone(),
        Function::Shift { .. } => DataType::Int64,
        _ => DataType::Int32,
    };
    let keys = vec![SortKey { column, options: SortOptions::default() }];
    OverSpec {
        keys: 0,
        order: Order::new(&layout, keys, Ties::EarlierFirst).unwrap(),
        result_types: functions.iter().map(result_type).collect(),
        output: (0..layout.types.len() + functions.len()).collect(),
        limit: None,
        retracts: false,
        layout,
        functions,
        finality,
    }
}

/// Passes on what a batch emits, which no call has much of.
fn end_batch(over: &mut dyn Operator, time: BatchTime, each: &mut dyn FnMut(&Changes)) {
    loop {
        let mut out = Vec::new();
        let flow = over.end_batch(time, &mut out).unwrap();
        assert!(out.iter().map(Changes::bytes).sum::<usize>() <= 2 * MAX_CHUNK_BYTES);
        out.iter().for_each(&mut *each);
        if flow == Flow::Done {
            return;
        }
    }
}

fn check(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let finality =
        if seed.is_multiple_of(2) { Finality::AtEndOfInput } else { Finality::ByWatermark };
    let (retracts, spills) = (seed % 3 == 1, seed % 3 == 2);
    let count = if spills { 20_000 } else { 4000 };
    let may_be_unbounded = finality == Finality::AtEndOfInput && !spills;
    let cases: Vec<_> = (0..3).map(|_| random_case(random, may_be_unbounded)).collect();
    let spec = spec(cases.iter().map(|case| case.0.clone()).collect(), finality, retracts);
    let peers = *[1, 3, 600].choose(random).unwrap();
    let mut row = |number: u64| Row {
        time: number as i64 / peers + random.random_range(0..4),
        number,
        value: random.random_range(0..VALUES as i64),
    };
    let mut rows: Vec<_> = (0..count).map(&mut row).collect();

    let (file, mut over) = (SpillFile::create().unwrap(), spec.clone().start());
    let mut net = BTreeMap::<Vec<Option<i64>>, i32>::new();
    let mut fold = |changes: &Changes| {
        let columns = changes.rows.columns().iter().map(|it| cast(it, &DataType::Int64).unwrap());
        let mut columns: Vec<_> = columns.collect();
        let mut columns: Vec<_> =
            columns.iter_mut().map(|it| it.as_primitive::<Int64Type>().iter()).collect();
        for row in 0..changes.len() {
            *net.entry(columns.iter_mut().flat_map(Iterator::next).collect()).or_default() +=
                changes.weight(row);
        }
    };
    let (mut time, mut start) = (BatchTime::default(), 0);
    while start < rows.len() {
        let length = *[5, 300, rows.len() / 4, rows.len() * 9 / 10].choose(random).unwrap();
        let end = (start + length).min(rows.len());
        let evict = match end == rows.len() {
            true => Watermark::End,
            false => Watermark::At(end as i64 / peers - 1),
        };
        time = BatchTime { batch_id: time.batch_id + 1, late: time.evict, evict, ..time };
        for some in rows[start..end].chunks(1500) {
            over.push(0, chunk(some), &mut Vec::new()).unwrap();
            if spills {
                over.spill(&file, 400_000).unwrap();
            }
            if random.random_bool(0.1) {
                let saved = std::mem::replace(&mut over, spec.clone().start());
                saved.save(&mut |state| over.load(state)).unwrap();
                assert_eq!(over.measure(time).rows, saved.measure(time).rows, "seed {seed}");
            }
        }
        end_batch(&mut *over, time, &mut fold);
        start = end;
    }

    net.retain(|_, weight| *weight != 0);
    assert_eq!(net.len(), rows.len(), "seed {seed}");
    rows.sort_unstable();
    let sample: Vec<_> = (0..80).map(|_| random.random_range(0..rows.len())).collect();
    for at in sample.into_iter().chain([0, rows.len() - 1]) {
        let mut expected = vec![Some(rows[at].number as i64)];
        expected.extend(cases.iter().map(|case| case.1(&rows, at)));
        assert_eq!(
            net.get(&expected),
            Some(&1),
            "seed {seed}: {expected:?} of {:?}",
            spec.functions
        );
    }
}

#[test]
fn large_partitions_give_the_results_of_a_recomputation() {
    (0..36).for_each(check);
}

/// A call on the column of values, with a fraction if it takes one.
fn call_on(name: &str, data_type: DataType, frame: Frame) -> Function {
    let half = Some(0.5_f64.into());
    let accuracy = Some(10_i64.into());
    let arguments = [(data_type, None), (DataType::Float64, half), (DataType::Int64, accuracy)]
        .map(|(data_type, constant)| Argument { data_type, constant });
    let count = if name == "approx_percentile" { 3 } else { 1 };
    let function = AggregateFunction::new(name, &arguments[..count]).unwrap();
    Function::Aggregate(AggregateCall { function, arguments: vec![VALUE], filter: None }, frame)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Disturbance {
    None,
    Restarts,
    Spills,
    /// The first row has a long string, after which the store measures every string.
    LongString,
}

/// The bits of the results of each batch, for floats that no two orders add up alike.
fn float_results(
    function: &Function,
    retracts: bool,
    disturbance: Disturbance,
) -> Vec<Vec<[u64; 3]>> {
    let types = vec![DataType::Int64, DataType::Float64, DataType::Utf8, DataType::UInt64];
    let layout = Layout { types, is_numbered: true, retracts: false };
    let spec = ordered_by(0, layout, vec![function.clone()], Finality::ByWatermark);
    let spec = Arc::new(OverSpec { output: vec![3, 4], retracts, ..spec });
    let (mut over, file) = (spec.clone().start(), SpillFile::create().unwrap());
    let (mut random, mut start, mut batches) = (StdRng::seed_from_u64(1), 0, Vec::new());
    let lengths = [1, 2300, 5, 40, 1, 1900, 7, 300];
    for (batch_id, length) in (0..).zip(lengths) {
        let numbers = start..start + length;
        start += length;
        let is_long = batch_id == 0 && disturbance == Disturbance::LongString;
        let text = "x".repeat(if is_long { 250 } else { 1 });
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(numbers.clone())),
            Arc::new(Float64Array::from_iter_values(numbers.clone().map(|_| random.random()))),
            Arc::new(StringArray::from_iter_values(numbers.clone().map(|_| &text))),
            Arc::new(UInt64Array::from_iter_values(numbers.map(|number| number as u64))),
        ];
        let rows = Changes::from_columns(columns, length as usize).unwrap();
        over.push(0, rows, &mut Vec::new()).unwrap();
        match disturbance {
            Disturbance::Restarts => {
                let saved = std::mem::replace(&mut over, spec.clone().start());
                saved.save(&mut |state| over.load(state)).unwrap();
            }
            Disturbance::Spills => over.spill(&file, 400_000).unwrap(),
            Disturbance::None | Disturbance::LongString => {}
        }
        let is_last = batch_id + 1 == lengths.len() as u64;
        let evict = if is_last { Watermark::End } else { Watermark::At(start - 1) };
        let (time, mut all) = (BatchTime { batch_id, evict, ..BatchTime::default() }, Vec::new());
        end_batch(&mut *over, time, &mut |changes| {
            let numbers = changes.rows.column(0).as_primitive::<UInt64Type>().values();
            let results = changes.rows.column(1).as_primitive::<Float64Type>();
            for (row, result) in results.iter().enumerate() {
                all.push([
                    numbers[row],
                    result.map_or(0, f64::to_bits),
                    changes.weight(row) as u64,
                ]);
            }
        });
        all.sort_unstable();
        batches.push(all);
    }
    batches
}

#[test]
fn floats_are_the_same_to_the_last_bit_after_restarts_and_spilling() {
    let frames = [None, Some(-100), Some(-700)].map(|start| Frame::rows(start, Some(0)));
    for name in ["sum", "stddev", "approx_percentile"] {
        for frame in frames.into_iter().chain([Frame::range(Some(-600), Some(3))]) {
            let function = call_on(name, DataType::Float64, frame);
            for retracts in [false, true] {
                if retracts && name == "approx_percentile" && frame.start.is_some() {
                    continue;
                }
                let expected = float_results(&function, retracts, Disturbance::None);
                for other in [Disturbance::Restarts, Disturbance::Spills, Disturbance::LongString] {
                    let is_same = float_results(&function, retracts, other) == expected;
                    assert!(is_same, "{function:?}, retracts: {retracts}, {other:?}");
                }
            }
        }
    }
}

#[test]
fn retracted_floats_of_a_large_partition_are_summed_in_one_tree() {
    let function = call_on("sum", DataType::Float64, Frame::rows(Some(-700), Some(0)));
    let Function::Aggregate(call, _) = &function else { unreachable!() };
    let mut random = StdRng::seed_from_u64(1);
    let values = Arc::new(Float64Array::from_iter_values((0..2301).map(|_| random.random())));
    let spans = (1..2301_usize).map(|row| (0, row.saturating_sub(700)..row + 1)).collect();
    let columns: [ArrayRef; 2] = [values.clone(), values];
    let sums = frames::aggregate(call, &columns, vec![2301], spans, Ordinals::From(0)).unwrap();
    let sums = sums.evaluate(&Vec::from_iter(0..2300)).unwrap();
    let expected = sums.as_primitive::<Float64Type>().values().iter().map(|sum| sum.to_bits());
    let batches = float_results(&function, true, Disturbance::None);
    assert!(batches[1].iter().map(|row| row[1]).eq(expected));
}

#[test]
fn the_largest_strings_of_small_partitions_share_chunks() {
    let layout = Layout {
        types: vec![DataType::Int64, DataType::Utf8, DataType::UInt64],
        is_numbered: true,
        retracts: false,
    };
    let max = call_on("max", DataType::Utf8, Frame::rows(None, Some(0)));
    let spec = OverSpec { keys: 1, ..ordered_by(1, layout, vec![max], Finality::AtEndOfInput) };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values((0..8000).map(|row| row / 100))),
        Arc::new(StringArray::from_iter_values((0..8000).map(|row| format!("name {row}")))),
        Arc::new(UInt64Array::from_iter_values(0..8000)),
    ];
    let (mut over, mut chunks) = (Arc::new(spec).start(), 0);
    over.push(0, Changes::from_columns(columns, 8000).unwrap(), &mut Vec::new()).unwrap();
    let end = BatchTime { evict: Watermark::End, ..BatchTime::default() };
    end_batch(&mut *over, end, &mut |_| chunks += 1);
    assert!(chunks <= 8, "{chunks} chunks");
}

#[test]
fn the_watermark_drops_rows_that_no_frame_can_reach() {
    let sum = call("sum", false, Frame::range(Some(-10), Some(0)));
    let mut over = spec(vec![sum], Finality::ByWatermark, false).start();
    let rows = [0, 5, 9].map(|time| Row { time, number: time as u64, value: 1 });
    over.push(0, chunk(&rows), &mut Vec::new()).unwrap();
    let time = BatchTime { evict: Watermark::At(17), ..BatchTime::default() };
    end_batch(&mut *over, time, &mut |_| {});
    assert_eq!(over.measure(time).rows, 1);
}

#[test]
fn a_running_list_comes_in_bounded_chunks() {
    let list = call("collect_list", false, Frame::rows(None, Some(0)));
    let mut over = spec(vec![list], Finality::AtEndOfInput, false).start();
    let rows: Vec<_> = (0..1600).map(|n| Row { time: n, number: n as u64, value: n }).collect();
    over.push(0, chunk(&rows), &mut Vec::new()).unwrap();
    let (end, mut length) = (BatchTime { evict: Watermark::End, ..BatchTime::default() }, 0);
    end_batch(&mut *over, end, &mut |changes| {
        for list in changes.rows.column(1).as_list::<i32>().iter().flatten() {
            length += 1;
            assert!(list.as_primitive::<Int64Type>().values().iter().copied().eq(0..length));
        }
    });
    assert_eq!(length, 1600);
}

#[test]
fn partitions_keep_the_rules_of_an_operator() {
    let time = DataType::Timestamp(TimeUnit::Microsecond, None);
    let cases = [
        (vec![Function::Rank(Ranking::RowNumber)], Some(2)),
        (
            vec![Function::Rank(Ranking::Dense), call("count", true, Frame::rows(None, Some(0)))],
            None,
        ),
        (vec![call("sum", false, Frame::range(Some(-7), Some(0)))], None),
        (vec![call("mode", false, Frame::range(Some(-7), Some(12)))], None),
        (vec![call("sum", false, Frame::rows(Some(-2), Some(1)))], None),
    ];
    for (functions, limit) in cases {
        for finality in [Finality::AtEndOfInput, Finality::ByKey(0), Finality::ByWatermark] {
            for (takes_retractions, retracts) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
                let (key, key_type) = match finality {
                    Finality::ByKey(_) => (Column::Time(0), time.clone()),
                    _ => (Column::Key, DataType::Int64),
                };
                let width = if takes_retractions { 3 } else { 4 };
                let columns = &[key, Column::Value, Column::Time(0), Column::Number][..width];
                let types =
                    [key_type, DataType::Int64, time.clone(), DataType::UInt64][..width].to_vec();
                let layout =
                    Layout { types, is_numbered: !takes_retractions, retracts: takes_retractions };
                let spec = ordered_by(2, layout, functions.clone(), finality);
                let spec = Arc::new(OverSpec { keys: 1, limit, retracts, ..spec });
                contract::check(spec, &[Port { columns, retracts: takes_retractions }]);
            }
        }
    }
}
