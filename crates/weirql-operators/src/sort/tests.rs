use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::SortOptions;
use arrow::datatypes::Int64Type;
use rand::prelude::*;
use weirql_types::{MAX_CHUNK_BYTES, SpillFile};

use super::{Sort, SortKey};
use crate::{BatchTime, Changes, Flow, Operator, OperatorSpec, Watermark};

/// A key, and the row's place in the input.
type Row = (Option<String>, i64);

fn chunk(rows: &[Row]) -> Changes {
    let keys: StringArray = rows.iter().map(|(key, _)| key.as_deref()).collect();
    let places = Int64Array::from_iter_values(rows.iter().map(|(_, place)| *place));
    Changes::from_columns(vec![Arc::new(keys) as ArrayRef, Arc::new(places)], rows.len()).unwrap()
}

fn start(keep: Option<usize>) -> Box<dyn Operator> {
    let keys = vec![SortKey { column: 0, options: SortOptions::default() }];
    Arc::new(Sort::new(keys, keep, false)).start()
}

/// The places of the rows that the end of input brings.
fn finish(sort: &mut dyn Operator) -> Vec<i64> {
    let (end, mut places) = (BatchTime { evict: Watermark::End, ..BatchTime::default() }, vec![]);
    loop {
        let mut out = Vec::new();
        let flow = sort.end_batch(end, &mut out).unwrap();
        assert!(out.iter().map(Changes::bytes).sum::<usize>() <= 2 * MAX_CHUNK_BYTES);
        for rows in out {
            places.extend(rows.rows.column(1).as_primitive::<Int64Type>().values());
        }
        if flow == Flow::Done {
            return places;
        }
    }
}

#[test]
fn spills_and_restarts_keep_ties_in_order() {
    let file = SpillFile::create().unwrap();
    for seed in 0..40 {
        let mut random = StdRng::seed_from_u64(seed);
        let keep = *[None, None, Some(0), Some(7), Some(900)].choose(&mut random).unwrap();
        let room = *[1, 20_000, 100_000, usize::MAX].choose(&mut random).unwrap();
        let width = random.random_range(0..40);
        let key = |n: u32| (n > 0).then(|| format!("{n:>width$}"));
        let mut rows: Vec<Row> =
            (0..3000).map(|at| (key(random.random_range(0..50)), at)).collect();
        let mut sort = start(keep);
        for some in rows.chunks(random.random_range(20..400)) {
            sort.push(0, chunk(some), &mut Vec::new()).unwrap();
            if random.random_bool(0.5) {
                sort.spill(&file, room).unwrap();
                assert!(sort.measure(BatchTime::default()).bytes <= room as u64);
            }
            if random.random_bool(0.05) {
                let saved = std::mem::replace(&mut sort, start(keep));
                saved.save(&mut |state| sort.load(state)).unwrap();
            }
        }
        rows.sort();
        let expected: Vec<_> = rows.iter().take(keep.unwrap_or(3000)).map(|row| row.1).collect();
        assert_eq!(finish(&mut *sort), expected, "seed {seed}");
    }
}

#[test]
fn wide_rows_that_sort_together_come_in_bounded_chunks() {
    let mut sort = start(None);
    for part in 0..24 {
        let wide = (Some("z".repeat(1 << 19)), 1000 + part);
        sort.push(0, chunk(&[wide, (Some("a".into()), part)]), &mut Vec::new()).unwrap();
    }
    assert_eq!(finish(&mut *sort), (0..24).chain(1000..1024).collect::<Vec<_>>());
}

#[test]
fn blocks_of_many_columns_have_dozens_of_rows() {
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values((0..320).rev()));
    let mut sort = start(None);
    sort.push(0, Changes::from_columns(vec![column; 200], 320).unwrap(), &mut Vec::new()).unwrap();
    sort.spill(&SpillFile::create().unwrap(), 100_000).unwrap();
    assert_eq!(sort.measure(BatchTime::default()).bytes, 0);
    let mut blocks = 0;
    sort.save(&mut |_| {
        blocks += 1;
        Ok(())
    })
    .unwrap();
    assert!(blocks <= 10, "{blocks} blocks");
    assert_eq!(finish(&mut *sort), Vec::from_iter(0..320));
}
