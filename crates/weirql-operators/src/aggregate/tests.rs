use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use weirql_aggregates::AggregateFunction;
use weirql_types::{Interval, timestamp_ntz_type};

use super::*;
use crate::{BatchTime, Changes, Flow, Operator, Watermark, Windows, split_by_key};

/// Counts by key in windows of 10 microseconds, every 4.
struct Counter {
    spec: Arc<AggregateSpec>,
    shards: Vec<Aggregate>,
}

impl Counter {
    fn new(emission: Emission, threads: usize) -> Self {
        let micros = |micros| Interval { months: 0, micros };
        let windows = Windows::fixed(micros(10), micros(4), micros(0)).unwrap();
        let timing = Timing::Windows { windows, column: 1, time_type: timestamp_ntz_type() };
        let function = AggregateFunction::new("count", &[]).unwrap();
        let calls = vec![AggregateCall { function, arguments: vec![], filter: None }];
        let spec =
            AggregateSpec::new(&[DataType::Int64], calls, (timing, Closing::Watermark), emission);
        let spec = Arc::new(spec.unwrap());
        Self { shards: (0..threads).map(|_| Aggregate::new(spec.clone())).collect(), spec }
    }

    /// Runs a batch of (key, time), and gives sorted (window start, key, count) and the most
    /// instalments that a shard took.
    fn batch(&mut self, rows: &[(i64, i64)], time: BatchTime) -> (Vec<(i64, i64, i64)>, usize) {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
            Arc::new(TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.1))),
        ];
        let mut pre = PreAggregate::new(self.spec.clone(), time.late, 0);
        pre.push(Changes::from_columns(columns, rows.len()).unwrap()).unwrap();
        let partials = pre.finish(self.shards.len()).unwrap();
        let (mut out, mut most) = (Vec::new(), 1);
        for (shard, input) in self.shards.iter_mut().zip(partials) {
            shard.push(0, input, &mut out).unwrap();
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
        let (mut calm, mut restarted) = (Counter::new(emission, 3), Counter::new(emission, 5));
        calm.batch(&rows, at(0, 13));
        let mut load = |saved: crate::Saved| {
            let parts = restarted.shards.iter_mut().zip(split_by_key(&saved.rows, 1, 5)?);
            parts
                .into_iter()
                .try_for_each(|(shard, rows)| shard.load(crate::Saved { rows, ..saved }))
        };
        calm.shards.iter().for_each(|shard| shard.save(&mut load).unwrap());
        let (want, _) = calm.batch(&rows[..200], at(13, 60));
        assert!(!want.is_empty());
        assert_eq!(restarted.batch(&rows[..200], at(13, 60)).0, want);
    }
}

#[test]
fn the_watermark_frees_state() {
    for emission in [Emission::Closed, Emission::Changes { retractions: false }] {
        let mut counter = Counter::new(emission, 1);
        let held = |counter: &Counter| -> usize {
            let mut rows = 0;
            let mut count = |saved: crate::Saved| {
                rows += saved.rows.len();
                Ok(())
            };
            counter.shards[0].save(&mut count).unwrap();
            assert_eq!(counter.shards[0].measure(BatchTime::default()).rows, rows as u64);
            rows
        };
        counter.batch(&[(1, 1), (2, 5), (1, 21)], at(0, 0));
        assert_eq!(held(&counter), 3);
        counter.batch(&[], at(0, 10));
        assert_eq!(held(&counter), 2, "the window from 4 to 14 is still open");
        counter.batch(&[], at(10, 30));
        assert_eq!(held(&counter), 0);
    }
}

#[test]
fn a_large_output_comes_in_instalments_with_each_row_once() {
    let rows: Vec<_> = (0..120_000).map(|i| (i, i / 4000 * 4)).collect();
    let mut want: Vec<_> =
        rows.iter().flat_map(|(key, time)| [0, 4, 8].map(|back| (time - back, *key, 1))).collect();
    want.sort_unstable();
    let (results, instalments) = Counter::new(Emission::Closed, 1).batch(&rows, at(-99, 999));
    assert!(results == want && instalments > 2);

    let mut counter = Counter::new(Emission::Changes { retractions: true }, 1);
    let (results, instalments) = counter.batch(&rows, at(-99, -99));
    assert!(results == want && instalments > 2);
    let old_and_new = want.iter().flat_map(|(start, key, _)| [1, 2].map(|n| (*start, *key, n)));
    let (results, instalments) = counter.batch(&rows, at(-99, -99));
    assert!(results.into_iter().eq(old_and_new) && instalments > 4);
}
