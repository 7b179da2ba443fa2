mod large_state;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int32DictionaryArray, Int64Array, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use rand::prelude::*;
use weirql_aggregates::{AggregateFunction, Argument};
use weirql_types::{Interval, timestamp_ntz_type};

use super::*;
use crate::{BatchTime, Changes, Flow, Operator, Watermark, Windows, key_group, key_hashes, owner};

fn windows(size: i64, slide: i64) -> Timing {
    let micros = |micros| Interval { months: 0, micros };
    let windows = Windows::fixed(micros(size), micros(slide), micros(0)).unwrap();
    Timing::Windows { windows, column: 1, time_type: timestamp_ntz_type() }
}

/// An aggregate with this many counts, by a number or else by the time.
fn counts(timing: Timing, calls: usize, emission: Emission) -> AggregateSpec {
    let function = AggregateFunction::new("count", &[]).unwrap();
    let calls = vec![AggregateCall { function, arguments: vec![], filter: None }; calls];
    let key = if let Timing::Key(_) = timing { timestamp_ntz_type() } else { DataType::Int64 };
    AggregateSpec::new(&[key], calls, (timing, Closing::Watermark), emission).unwrap()
}

/// Counts by key in windows of 10 microseconds, every 4.
struct Counter {
    spec: Arc<AggregateSpec>,
    shards: Vec<Aggregate>,
}

impl Counter {
    fn new(emission: Emission, threads: usize) -> Self {
        let spec = Arc::new(counts(windows(10, 4), 1, emission));
        Self { shards: (0..threads).map(|_| Aggregate::new(spec.clone())).collect(), spec }
    }

    /// Runs a batch of (key, time), and returns sorted (window start, key, count) and the most
    /// calls of `end_batch` that a shard needed.
    fn batch(&mut self, rows: &[(i64, i64)], time: BatchTime) -> (Vec<(i64, i64, i64)>, usize) {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
            Arc::new(TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.1))),
        ];
        let mut pre = PreAggregate::new(self.spec.clone(), time.late, 0, self.shards.len());
        pre.push(Changes::from_columns(columns, rows.len()).unwrap()).unwrap();
        let partials = pre.finish().unwrap();
        let (mut out, mut most) = (Vec::new(), 1);
        for (shard, input) in self.shards.iter_mut().zip(partials) {
            input.into_iter().for_each(|rows| _ = shard.push(0, rows, &mut out).unwrap());
            let more = (0..).take_while(|_| shard.end_batch(time, &mut out).unwrap() == Flow::More);
            most = most.max(1 + more.count());
        }
        let mut results = Vec::new();
        for Changes { rows, .. } in out {
            let starts = rows.column(0).as_struct().column(0);
            let starts = starts.as_primitive::<TimestampMicrosecondType>();
            let int =
                |column: usize, row| rows.column(column).as_primitive::<Int64Type>().value(row);
            results.extend((0..rows.num_rows()).map(|i| (starts.value(i), int(1, i), int(2, i))));
        }
        results.sort_unstable();
        (results, most)
    }
}

fn at(late: i64, evict: i64) -> BatchTime {
    BatchTime { late: Watermark::At(late), evict: Watermark::At(evict), ..BatchTime::default() }
}

#[test]
fn saved_state_loads_into_another_number_of_shards() {
    let rows: Vec<_> = (0..500).map(|i| (i % 37, i % 41)).collect();
    for emission in [Emission::Closed, Emission::Changes { retractions: true }] {
        let (mut uninterrupted, mut restarted) =
            (Counter::new(emission, 3), Counter::new(emission, 5));
        uninterrupted.batch(&rows, at(0, 13));
        let mut load = |saved: crate::StateChunk| {
            let hashes = key_hashes(&saved.rows, 1)?;
            restarted.shards.iter_mut().enumerate().try_for_each(|(index, shard)| {
                let is_own = hashes.iter().map(|hash| Some(owner(key_group(*hash), 5) == index));
                let rows = saved.rows.filter(&is_own.collect())?;
                shard.load(crate::StateChunk { rows, ..saved })
            })
        };
        uninterrupted.shards.iter().for_each(|shard| shard.save(&mut load).unwrap());
        let (want, _) = uninterrupted.batch(&rows[..200], at(13, 60));
        assert!(!want.is_empty());
        assert_eq!(restarted.batch(&rows[..200], at(13, 60)).0, want);
    }
}

#[test]
fn the_watermark_frees_state() {
    for emission in [Emission::Closed, Emission::Changes { retractions: false }] {
        let mut counter = Counter::new(emission, 1);
        let state_rows = |counter: &Counter| -> usize {
            let mut rows = 0;
            let mut count = |saved: crate::StateChunk| {
                rows += saved.rows.len();
                Ok(())
            };
            counter.shards[0].save(&mut count).unwrap();
            assert_eq!(counter.shards[0].measure(BatchTime::default()).rows, rows as u64);
            rows
        };
        counter.batch(&[(1, 1), (2, 5), (1, 21)], at(0, 0));
        assert_eq!(state_rows(&counter), 3);
        counter.batch(&[], at(0, 10));
        assert_eq!(state_rows(&counter), 2, "the window from 4 to 14 is still open");
        counter.batch(&[], at(10, 30));
        assert_eq!(state_rows(&counter), 0);
    }
}

#[test]
fn a_large_output_takes_several_calls_and_has_each_row_once() {
    let rows: Vec<_> = (0..120_000).map(|i| (i, i / 4000 * 4)).collect();
    let mut want: Vec<_> =
        rows.iter().flat_map(|(key, time)| [0, 4, 8].map(|back| (time - back, *key, 1))).collect();
    want.sort_unstable();
    let (results, output_calls) = Counter::new(Emission::Closed, 1).batch(&rows, at(-99, 999));
    assert!(results == want && output_calls > 2);

    let mut counter = Counter::new(Emission::Changes { retractions: true }, 1);
    let (results, output_calls) = counter.batch(&rows, at(-99, -99));
    assert!(results == want && output_calls > 2);
    let old_and_new = want.iter().flat_map(|(start, key, _)| [1, 2].map(|n| (*start, *key, n)));
    let (results, output_calls) = counter.batch(&rows, at(-99, -99));
    assert!(results.into_iter().eq(old_and_new) && output_calls > 4);
}

#[test]
fn one_large_window_takes_several_calls() {
    let rows: Vec<_> = (0..200_000).map(|key| (key, 0)).collect();
    let changes = Emission::Changes { retractions: false };
    for (slide, emission) in [(8, Emission::Closed), (4, Emission::Closed), (8, changes)] {
        let spec = Arc::new(counts(windows(8, slide), 1, emission));
        let mut counter = Counter { shards: vec![Aggregate::new(spec.clone())], spec };
        counter.batch(&rows[..1], at(-1, -1));
        let (results, output_calls) = counter.batch(&rows[1..], at(4, 8));
        let last = results.iter().filter(|(start, key, _)| *start == 0 && *key > 0);
        assert!(last.map(|(_, key, n)| (*key, *n)).eq((1..200_000).map(|key| (key, 1))));
        assert!(output_calls > 2);
    }
}

#[test]
fn a_time_that_is_a_key_is_due_at_that_time() {
    let spec = Arc::new(counts(Timing::Key(0), 1, Emission::Closed));
    let mut pre = PreAggregate::new(spec.clone(), Watermark::Unset, 0, 1);
    let times = Arc::new(TimestampMicrosecondArray::from(vec![Some(700), None, Some(300)]));
    pre.push(Changes::from_columns(vec![times], 3).unwrap()).unwrap();
    let (mut shard, mut out) = (Aggregate::new(spec), Vec::new());
    shard.push(0, pre.finish().unwrap()[0].remove(0), &mut out).unwrap();
    for (evict, emitted, due) in [(299, 0, Some(300)), (300, 1, Some(700)), (700, 2, None)] {
        assert_eq!(shard.end_batch(at(0, evict), &mut out).unwrap(), Flow::Done);
        assert_eq!(out.iter().map(Changes::len).sum::<usize>(), emitted);
        assert_eq!(shard.measure(at(0, evict)).next_by_watermark, due);
    }
}

#[test]
fn retracted_groups_leave_the_result_and_the_state() {
    let (mut random, time) = (StdRng::seed_from_u64(3), at(-99, -99));
    for overlap in [1, 3] {
        let spec = counts(windows(overlap, 1), 2, Emission::Closed).with_retracting_input();
        let spec = Arc::new(spec);
        let (mut shard, mut out) = (Aggregate::new(spec.clone()), Vec::new());
        // The key, pane and value of each row. The first call's state is made the sum of the
        // values.
        let mut live: Vec<[i64; 3]> = Vec::new();
        let mut result = BTreeMap::new();
        for batch in 0..30 {
            for chunk in 0..3 {
                live.shuffle(&mut random);
                let kept = if batch == 29 { 0 } else { random.random_range(0..=live.len()) };
                let gone = live.split_off(kept).into_iter().map(|[k, pane, v]| [k, pane, -v, -1]);
                let mut rows: Vec<_> = gone.collect();
                for _ in 0..if batch == 29 { 0 } else { 20 } {
                    let [k, pane, v] = [12, 4, 9].map(|end| random.random_range(0..end));
                    live.push([k, pane, v]);
                    rows.push([k, pane, v, 1]);
                }
                let column = |at: usize| Int64Array::from_iter_values(rows.iter().map(|r| r[at]));
                let columns = (0..4).map(|at| Arc::new(column(at)) as ArrayRef).collect();
                shard
                    .push(0, Changes::from_columns(columns, rows.len()).unwrap(), &mut out)
                    .unwrap();
                if (batch % 4, chunk) == (2, 1) {
                    let old = std::mem::replace(&mut shard, Aggregate::new(spec.clone()));
                    old.save(&mut |saved| shard.load(saved)).unwrap();
                }
            }
            while shard.end_batch(time, &mut out).unwrap() == Flow::More {}
            for changes in out.drain(..) {
                let [window, key, sum] = changes.rows.columns() else { panic!("a hidden column") };
                let starts =
                    window.as_struct().column(0).as_primitive::<TimestampMicrosecondType>();
                for (row, weight) in changes.all_weights().values().iter().enumerate() {
                    let [key, sum] = [key, sum].map(|c| c.as_primitive::<Int64Type>().value(row));
                    match weight {
                        1 => assert_eq!(result.insert((starts.value(row), key), sum), None),
                        _ => assert_eq!(result.remove(&(starts.value(row), key)), Some(sum)),
                    }
                }
            }
            let mut want = BTreeMap::new();
            for [key, pane, value] in &live {
                (0..overlap)
                    .for_each(|back| *want.entry((pane - back, *key)).or_default() += value);
            }
            assert_eq!(result, want);
        }
        assert_eq!(shard.measure(time).rows, 0);
    }
}

/// A call of the function `name` on a column of integers.
fn call_on(name: &str, column: usize) -> AggregateCall {
    let argument = Argument { data_type: DataType::Int64, constant: None };
    let function = AggregateFunction::new(name, &[argument]).unwrap();
    AggregateCall { function, arguments: vec![column], filter: None }
}

#[test]
fn the_bytes_of_distinct_counts_return_to_zero() {
    let emissions = [Emission::Closed, Emission::Changes { retractions: true }];
    for (slide, emission) in [10, 4].into_iter().flat_map(|it| emissions.map(|e| (it, e))) {
        let mut call = call_on("count", 2);
        call.function = call.function.distinct().unwrap();
        let timing = (windows(10, slide), Closing::Watermark);
        let spec = AggregateSpec::new(&[DataType::Int64], vec![call], timing, emission);
        let (spec, mut random) = (Arc::new(spec.unwrap()), StdRng::seed_from_u64(5));
        let (mut shard, mut out) = (Aggregate::new(spec.clone()), Vec::new());
        for start in (0..60).step_by(6) {
            let mut draw = |values: std::ops::Range<i64>| -> Vec<i64> {
                (0..2000).map(|_| random.random_range(values.clone())).collect()
            };
            let columns: Vec<ArrayRef> = vec![
                Arc::new(Int64Array::from(draw(0..5))),
                Arc::new(TimestampMicrosecondArray::from(draw(start..start + 12))),
                Arc::new(Int64Array::from(draw(0..10 + 20 * start))),
            ];
            let time = at(start - 6, start);
            let mut pre = PreAggregate::new(spec.clone(), time.late, 0, 1);
            pre.push(Changes::from_columns(columns, 2000).unwrap()).unwrap();
            for rows in pre.finish().unwrap().remove(0) {
                shard.push(0, rows, &mut out).unwrap();
            }
            while shard.end_batch(time, &mut out).unwrap() == Flow::More {}
            let bytes = shard.measure(time).bytes;
            assert!((1..1 << 24).contains(&bytes), "{bytes} bytes with {slide}, {emission:?}");
        }
        let end = at(54, 1000);
        while shard.end_batch(end, &mut out).unwrap() == Flow::More {}
        let left = shard.measure(end);
        assert_eq!((left.rows, left.bytes), (0, 0), "{slide}, {emission:?}");
        assert!(!out.is_empty());
    }
}

#[test]
fn rows_that_are_passed_on_ungrouped_give_the_same_results() {
    // The last row of each 50 has the key of the first.
    let row = |i: i64| {
        let key = if i % 50 == 49 { i - 49 } else { i };
        (key / 3, ["a", "b", "a longer text"][key as usize % 3], i)
    };
    let rows: Vec<_> = (0..150_000).map(row).collect();
    let mut sums = BTreeMap::<_, i64>::new();
    rows.iter().for_each(|(id, text, value)| *sums.entry((*id, *text)).or_default() += value);
    let want: Vec<_> = sums.iter().map(|((id, text), sum)| (*id, text.to_string(), *sum)).collect();
    let (keys, timing) = ([DataType::Int64, DataType::Utf8], (Timing::None, Closing::Batch));
    let spec = AggregateSpec::new(&keys, vec![call_on("sum", 2)], timing, Emission::Closed);
    let spec = Arc::new(spec.unwrap());
    for shards in [1, 3] {
        let mut pre = PreAggregate::new(spec.clone(), Watermark::Unset, 0, shards);
        for chunk in rows.chunks(8192) {
            let columns: Vec<ArrayRef> = vec![
                Arc::new(Int64Array::from_iter_values(chunk.iter().map(|row| row.0))),
                Arc::new(Int32DictionaryArray::from_iter(chunk.iter().map(|row| row.1))),
                Arc::new(Int64Array::from_iter_values(chunk.iter().map(|row| row.2))),
            ];
            pre.push(Changes::from_columns(columns, chunk.len()).unwrap()).unwrap();
        }
        let (partials, mut out) = (pre.finish().unwrap(), Vec::new());
        let passed_on: usize = partials.iter().flatten().map(Changes::len).sum();
        assert!(passed_on > want.len() + 1000, "the rows were grouped");
        for input in partials {
            let mut shard = Aggregate::new(spec.clone());
            input.into_iter().for_each(|rows| _ = shard.push(0, rows, &mut out).unwrap());
            while shard.end_batch(BatchTime::default(), &mut out).unwrap() == Flow::More {}
        }
        let mut results = Vec::new();
        for Changes { rows, .. } in out {
            let [ids, sums] = [0, 2].map(|at| rows.column(at).as_primitive::<Int64Type>());
            let texts = rows.column(1).as_string::<i32>();
            let row = |i| (ids.value(i), texts.value(i).to_owned(), sums.value(i));
            results.extend((0..rows.num_rows()).map(row));
        }
        results.sort_unstable();
        assert!(results == want, "{shards} shards");
    }
}
