//! Groups with enough values to be consolidated, against a sorted list of them.

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{Float64Type, Int64Type};
use rand::prelude::*;

use super::*;
use crate::{Accumulator, Ordinals, Rows};

fn one_group(function: &AggregateFunction) -> Box<dyn Accumulator> {
    let mut accumulator = function.accumulator();
    accumulator.grow(1);
    accumulator
}

fn define(name: &str, constants: &[ScalarValue]) -> AggregateFunction {
    bind(name, &[column("", &DataType::Int64)], constants).unwrap().0
}

fn update(accumulator: &mut dyn Accumulator, values: &[i64], weights: Option<&[i32]>) {
    let arguments = &[Arc::new(Int64Array::from(values.to_vec())) as ArrayRef];
    let (groups, ordinals) = (&vec![0; values.len()], Ordinals::From(0));
    accumulator.update(Rows { arguments, groups, filter: None, weights, ordinals }).unwrap();
}

/// Adds rows directly, or through the state of another accumulator.
fn add(
    function: &AggregateFunction,
    total: &mut dyn Accumulator,
    (values, weights): (&[i64], Option<&[i32]>),
    random: &mut StdRng,
) {
    if random.random_bool(0.5) {
        return update(total, values, weights);
    }
    let mut part = one_group(function);
    update(&mut *part, values, weights);
    total.merge(&part.state(&[0]).unwrap(), &[0]).unwrap();
}

#[test]
fn percentiles_are_exact_however_often_values_repeat() {
    let random = &mut StdRng::seed_from_u64(1);
    let each = [0.5, 0.0, 0.99, 0.25, 0.5, 1.0];
    let function = define("percentile", &[fractions(&each)]);
    for range in [1, 20, 500, 1 << 40] {
        let (mut total, mut all) = (one_group(&function), Vec::new());
        for _ in 0..30 {
            let rows = random.random_range(1..400);
            let values: Vec<i64> = (0..rows).map(|_| random.random_range(-range..range)).collect();
            add(&function, &mut *total, (&values, None), random);
            all.extend(values);
            all.sort_unstable();
            let found = total.evaluate(&[0]).unwrap().as_list::<i32>().value(0);
            for (fraction, found) in each.iter().zip(found.as_primitive::<Float64Type>().values()) {
                let at = fraction * (all.len() - 1) as f64;
                let (below, above) = (all[at as usize] as f64, all[at.ceil() as usize] as f64);
                assert!((found - (below + at.fract() * (above - below))).abs() < 0.01);
            }
        }
        assert!(range > 20 || total.size() < 10_000, "repeated values take {}", total.size());
    }
}

#[test]
fn min_max_and_distinct_counts_follow_retractions() {
    type Expected = fn(&[i64]) -> Option<i64>;
    let distinct: Expected = |live| Some(live.chunk_by(|a, b| a == b).count() as i64);
    let cases: [(_, Expected); 3] = [
        (define("min", &[]), |live| live.first().copied()),
        (define("max", &[]), |live| live.last().copied()),
        (define("count", &[]).distinct().unwrap(), distinct),
    ];
    let random = &mut StdRng::seed_from_u64(2);
    for (function, expected) in cases {
        let function = function.retractable().unwrap();
        for range in [3, 300, i64::MAX] {
            let (mut total, mut live) = (one_group(&function), Vec::new());
            for step in 0..150 {
                let most = *[2, 50, 600].choose(random).unwrap();
                let added = if step < 100 { random.random_range(0..most) } else { 0 };
                let mut values: Vec<i64> =
                    (0..added).map(|_| random.random_range(-range..range)).collect();
                live.extend(&values);
                // The values at either end go, or any.
                match random.random_range(0..3) {
                    0 => live.shuffle(random),
                    1 => live.sort_unstable(),
                    _ => live.sort_unstable_by(|a: &i64, b| b.cmp(a)),
                }
                let retracted =
                    if step < 149 { random.random_range(0..most / 2 + 1) } else { live.len() };
                values.extend(live.drain(live.len().saturating_sub(retracted)..));
                let weights =
                    Vec::from_iter((0..values.len()).map(|at| if at < added { 1 } else { -1 }));
                add(&function, &mut *total, (&values, Some(&weights)), random);
                if step % 40 == 39 {
                    let state = total.state(&[0]).unwrap();
                    total.reset(&[0]);
                    total.merge(&state, &[0]).unwrap();
                }
                live.sort_unstable();
                let found = total.evaluate(&[0]).unwrap();
                let found = found.as_primitive::<Int64Type>().iter().next().unwrap();
                assert_eq!(found, expected(&live), "{function:?} at step {step}");
            }
        }
    }
}

#[test]
fn retracted_values_are_freed_without_a_read() {
    let mut total = one_group(&define("max", &[]).retractable().unwrap());
    for value in 0..5000 {
        update(&mut *total, &[value + 1, value], Some(&[1, -1]));
    }
    assert!(total.size() < 4000, "{}", total.size());
}
