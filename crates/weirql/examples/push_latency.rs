//! Pushes rows one at a time into a running count, and prints the seconds from each push to its
//! result. The argument is the number of pushes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use weirql::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use weirql::arrow::datatypes::Int64Type;
use weirql::{BoxError, Engine, RunOptions};

const KEYS: i64 = 100;

fn row(key: i64) -> Result<RecordBatch, BoxError> {
    Ok(RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from(vec![key])) as ArrayRef)])?)
}

fn main() -> Result<(), BoxError> {
    let pushes = std::env::args().nth(1).map_or(Ok(1000), |text| text.parse())?;
    run(pushes)?.iter().for_each(|time| println!("{}", time.as_secs_f64()));
    Ok(())
}

/// The time of each push, whose result is checked.
pub(crate) fn run(pushes: i64) -> Result<Vec<Duration>, BoxError> {
    let engine = Engine::new();
    let writer = engine.register_stream("s", row(0)?.schema())?;
    let sql = "SELECT count(*) FROM s GROUP BY k EMIT UPDATE";
    let results = engine.query(sql, &RunOptions::default())?.results()?;

    let mut times = Vec::new();
    for push in 0..pushes {
        let row = row(push % KEYS)?;
        // The pause lets the query fall asleep, so that the time includes waking it.
        std::thread::sleep(Duration::from_millis(1));
        let began = Instant::now();
        writer.push(row)?;
        let batch = results.iter().next().ok_or("the query ended early")??;
        times.push(began.elapsed());
        let counts = batch.parts().iter().map(|part| part.column(0).as_primitive::<Int64Type>());
        assert!(counts.flatten().eq([Some(push / KEYS + 1)]));
    }
    Ok(times)
}
