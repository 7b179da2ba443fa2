//! Random input: the streams `a` and `b`, and the table `t`.
//!
//! All have a time `ts`, a number `id` that counts their rows, a key `k`, a text `s` and a value
//! `v`. The last three can be null, and all but `id` repeat often.

use std::sync::Arc;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use weirql::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampSecondArray};

use crate::stream::Feed;

pub(crate) const CUTS: usize = 6;

pub(crate) struct Shape {
    keys: i64,
    /// The chance of a null.
    nulls: f64,
    /// How many seconds a row can be behind its stream's clock.
    disorder: i64,
    most_rows: usize,
}

pub(crate) fn feeds(rng: &mut StdRng, shape: &Shape) -> Vec<Feed> {
    let start = *[-60, 1_767_225_600].choose(rng).unwrap();
    // The least delay at which no row is late, so that state is evicted as early as it can be.
    let watermark = format!("WATERMARK ts DELAY OF INTERVAL {} SECONDS", shape.disorder + 1);
    let mut stream = |name| {
        let (mut clock, mut id) = (start, 0);
        let cut = |_| {
            let rows =
                if rng.random_ratio(1, 8) { 0 } else { rng.random_range(1..shape.most_rows) };
            shape.rows(rng, rows, &mut clock, &mut id)
        };
        Feed { name, watermark: Some(watermark.clone()), cuts: (0..CUTS).map(cut).collect() }
    };
    let (a, b) = (stream("a"), stream("b"));
    let cuts = vec![shape.rows(rng, 6, &mut { start }, &mut 0)];
    vec![a, b, Feed { name: "t", watermark: None, cuts }]
}

impl Shape {
    /// Enough rows, kept for long enough, to pass a small memory limit.
    pub(crate) const LARGE: Self = Self { keys: 500, nulls: 0.02, disorder: 1500, most_rows: 600 };

    pub(crate) fn small(rng: &mut StdRng) -> Self {
        Self {
            keys: *[2, 5, 20].choose(rng).unwrap(),
            nulls: *[0.0, 0.05, 0.2].choose(rng).unwrap(),
            disorder: *[0, 3, 15].choose(rng).unwrap(),
            most_rows: *[6, 20, 40].choose(rng).unwrap(),
        }
    }

    fn rows(&self, rng: &mut StdRng, rows: usize, clock: &mut i64, id: &mut i64) -> RecordBatch {
        let time = |_| {
            *clock += [0, 0, 0, 1, 1, 2, 3, 9].choose(rng).unwrap();
            *clock - rng.random_range(0..=self.disorder)
        };
        let times = TimestampSecondArray::from_iter_values((0..rows).map(time));
        let mut numbers = |range: std::ops::Range<i64>| -> Int64Array {
            let number =
                |_| (!rng.random_bool(self.nulls)).then(|| rng.random_range(range.clone()));
            (0..rows).map(number).collect()
        };
        let (keys, values) = (numbers(0..self.keys), numbers(-4..12));
        let words = ["", "x", "y", "a text that is too long to be kept inline"];
        let texts: StringArray = numbers(0..4).iter().map(|n| Some(words[n? as usize])).collect();
        let ids = Int64Array::from_iter_values(*id..*id + rows as i64);
        *id += rows as i64;
        let columns: [(_, ArrayRef); 5] = [
            ("ts", Arc::new(times.with_timezone("UTC"))),
            ("id", Arc::new(ids)),
            ("k", Arc::new(keys)),
            ("s", Arc::new(texts)),
            ("v", Arc::new(values)),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, it)| (name, it, true)))
            .unwrap()
    }
}
