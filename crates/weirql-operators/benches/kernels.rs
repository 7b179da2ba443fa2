//! The speed of the kernels that every row of an aggregate goes through, on one thread.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use divan::Bencher;
use divan::counter::ItemsCount;
use weirql_aggregates::{AggregateFunction, Argument};
use weirql_operators::{
    AggregateCall, AggregateSpec, Changes, Closing, Emission, PreAggregate, Timing, Watermark,
    key_hashes,
};

const ROWS: usize = 100_000;
const KEY_TYPES: [DataType; 2] = [DataType::Int64, DataType::Utf8];

fn main() {
    divan::main();
}

/// Rows of a key and a number.
fn rows(key_type: &DataType, keys: i64) -> Changes {
    let numbers = |below| {
        Arc::new(Int64Array::from_iter_values((0..ROWS as i64).map(|row| row * 7919 % below)))
            as ArrayRef
    };
    Changes::from_columns(vec![cast(&numbers(keys), key_type).unwrap(), numbers(1009)], ROWS)
        .unwrap()
}

fn function(name: &str) -> AggregateFunction {
    let argument = Argument { data_type: DataType::Int64, constant: None };
    let function = AggregateFunction::new(name.trim_end_matches(" distinct"), &[argument]).unwrap();
    if name.ends_with(" distinct") { function.distinct().unwrap() } else { function }
}

fn aggregate(bencher: Bencher, name: &str, key_type: &DataType, keys: i64) {
    let calls = vec![AggregateCall { function: function(name), arguments: vec![1], filter: None }];
    let (key_types, timing) = ([key_type.clone()], (Timing::None, Closing::Never));
    let spec = Arc::new(AggregateSpec::new(&key_types, calls, timing, Emission::Snapshot).unwrap());
    let rows = rows(key_type, keys);
    bencher.counter(ItemsCount::new(ROWS)).bench(|| {
        let mut aggregate = PreAggregate::new(spec.clone(), Watermark::Unset, 0, 1);
        for chunk in rows.chunks() {
            aggregate.push(chunk).unwrap();
        }
        let partials = aggregate.finish().unwrap().remove(0);
        assert_eq!(partials.iter().map(Changes::len).sum::<usize>(), keys as usize);
    });
}

#[divan::bench(args = KEY_TYPES, consts = [100, 100_000])]
fn group<const KEYS: i64>(bencher: Bencher, key_type: &DataType) {
    aggregate(bencher, "count", key_type, KEYS);
}

#[divan::bench(args = ["sum", "max", "last", "count distinct", "approx_count_distinct"])]
fn accumulate(bencher: Bencher, name: &str) {
    aggregate(bencher, name, &DataType::Int64, 100);
}

#[divan::bench(args = KEY_TYPES)]
fn hash_keys(bencher: Bencher, key_type: &DataType) {
    let rows = rows(key_type, 10_000);
    bencher.counter(ItemsCount::new(ROWS)).bench(|| key_hashes(&rows, 1).unwrap());
}
