//! The approximate functions on more rows than they keep.

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use rand::prelude::*;

use super::*;
use crate::{Accumulator, Ordinals, Rows};

/// One group's accumulator, merged from those of `chunk` rows each.
fn merged(
    name: &str,
    values: ArrayRef,
    constants: &[ScalarValue],
    chunk: usize,
) -> Box<dyn Accumulator> {
    let (function, inputs) = bind(name, &[values], constants).unwrap();
    let fresh = || {
        let mut accumulator = function.accumulator();
        accumulator.grow(1);
        accumulator
    };
    let (mut whole, rows) = (fresh(), inputs[0].len());
    for start in (0..rows).step_by(chunk) {
        let (mut part, groups) = (fresh(), &vec![0; chunk.min(rows - start)]);
        let arguments = &[inputs[0].slice(start, groups.len())];
        part.update(Rows {
            arguments,
            groups,
            filter: None,
            weights: None,
            ordinals: Ordinals::From(0),
        })
        .unwrap();
        whole.merge(&part.state(&[0]).unwrap(), &[0]).unwrap();
    }
    whole
}

/// Spark 4.3's estimates for the `BIGINT`s from 1 to n, for their text, and with an error of 0.01.
#[test]
fn distinct_counts_are_sparks() {
    for (n, sparks) in [
        (300, [296, 295, 301]),
        (600, [612, 586, 599]),
        (1100, [1089, 1133, 1094]),
        (1400, [1327, 1368, 1403]),
        (1800, [1703, 1760, 1814]),
        (2300, [2177, 2239, 2308]),
        (3000, [2770, 2788, 2992]),
        (50_000, [50_113, 49_876, 49_816]),
    ] {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(1..=n));
        let texts = cast(&numbers, &DataType::Utf8).unwrap();
        let calls = [(numbers.clone(), 0.05, 512), (texts, 0.05, 512), (numbers, 0.01, 16_384)];
        for ((values, error, registers), spark) in calls.into_iter().zip(sparks) {
            let sketch = merged("approx_count_distinct", values, &[error.into()], 1000);
            let ours = sketch.evaluate(&[0]).unwrap().as_primitive::<Int64Type>().value(0);
            // Here Spark corrects the bias from tables.
            let is_corrected = (registers * 12 / 5..registers * 5).contains(&spark);
            let allowed = if is_corrected { spark / 200 } else { 0 };
            assert!((ours - spark).abs() <= allowed, "{n} values give {ours}, not {spark}");
        }
    }
}

#[test]
fn percentiles_keep_their_accuracy_in_bounded_state() {
    const ROWS: i64 = 60_000;
    const ACCURACY: i64 = 100;
    let each: Vec<_> = (0..=20).map(|step| f64::from(step) / 20.0).collect();
    let mut values: Vec<_> = (1..=ROWS).collect();
    for chunk in [ROWS as usize, 100, 5000] {
        let column = Arc::new(Int64Array::from(values.clone()));
        let constants = [fractions(&each), ACCURACY.into()];
        let sketched = || merged("percentile_approx", column.clone(), &constants, chunk);
        let sketch = sketched();
        let found = sketch.evaluate(&[0]).unwrap().as_list::<i32>().value(0);
        assert_eq!(&sketched().evaluate(&[0]).unwrap().as_list::<i32>().value(0), &found);
        for (fraction, rank) in each.iter().zip(found.as_primitive::<Int64Type>().values()) {
            let error = (rank - (fraction * ROWS as f64) as i64).abs();
            assert!(error <= ROWS / ACCURACY, "{fraction} is off by {error} in chunks of {chunk}");
        }
        let kept = sketch.state(&[0]).unwrap()[0].as_list::<i32>().values().len();
        assert!(kept < 3000 && (kept * 8..kept * 64).contains(&sketch.size()), "{kept} values");
        values.shuffle(&mut StdRng::seed_from_u64(chunk as u64));
    }
}

/// A retraction has to repeat the answer that was emitted, even after a restart.
#[test]
fn a_percentile_sketch_is_the_same_however_often_it_is_saved() {
    let mut random = StdRng::seed_from_u64(1);
    let constants = [fractions(&[0.1, 0.5, 0.9]), 64.into()];
    let mut part = |rows| {
        let values = (0..rows).map(|_| random.random_range(0..5000));
        merged("percentile_approx", Arc::new(Int64Array::from_iter_values(values)), &constants, 90)
    };
    let (mut kept, mut reloaded) = (part(0), part(0));
    for rows in (1..200).step_by(3) {
        let (more, saved) = (part(rows).state(&[0]).unwrap(), reloaded.state(&[0]).unwrap());
        reloaded = part(0);
        reloaded.merge(&saved, &[0]).unwrap();
        assert_eq!(&kept.evaluate(&[0]).unwrap(), &reloaded.evaluate(&[0]).unwrap());
        [&mut kept, &mut reloaded].into_iter().for_each(|it| it.merge(&more, &[0]).unwrap());
    }
}

#[test]
fn a_sparse_sketch_is_small_and_counts_as_its_registers_do() {
    for (error, registers) in [(0.39, 16), (0.05, 512), (0.01, 16_384)] {
        for n in [0, 1, 2, 3, 40, 70, 900, 1200] {
            let sketch = |chunk| {
                let values = Arc::new(Int64Array::from_iter_values(0..n));
                merged("approx_count_distinct", values, &[error.into()], chunk)
            };
            let (sparse, mut dense) = (sketch(7), sketch(5000));
            assert!(n > 40 || sparse.size() < 600, "{n} values take {}", sparse.size());
            let zeros = arrow::array::BinaryArray::from_vec(vec![&vec![0; registers]]);
            dense.merge(&[Arc::new(zeros) as ArrayRef], &[0]).unwrap();
            assert_eq!(&sparse.evaluate(&[0]).unwrap(), &dense.evaluate(&[0]).unwrap(), "{n}");
        }
    }
}

#[test]
fn a_percentile_that_is_read_after_every_few_rows_stays_exact() {
    let (mut random, mut values) = (StdRng::seed_from_u64(4), Vec::new());
    let constants = [fractions(&[0.0, 0.31, 0.5, 1.0])];
    let of = |values: &[i64]| {
        merged("percentile", Arc::new(Int64Array::from(values.to_vec())), &constants, 100_000)
    };
    let mut running = of(&[]);
    for rows in [5000].into_iter().chain(0..60).chain([9000, 3]) {
        let more: Vec<i64> = (0..rows).map(|_| random.random_range(-9000..9000)).collect();
        running.merge(&of(&more).state(&[0]).unwrap(), &[0]).unwrap();
        values.extend(more);
        assert_eq!(&running.evaluate(&[0]).unwrap(), &of(&values).evaluate(&[0]).unwrap());
    }
    let mut copy = of(&[]);
    running.state_in_parts(0, &mut |part| copy.merge(&part, &[0])).unwrap();
    assert_eq!(&copy.evaluate(&[0]).unwrap(), &running.evaluate(&[0]).unwrap());
    running.reset(&[0]);
    assert_eq!(running.size(), of(&[]).size());
}
