//! Spilling, saving by key, and the size of chunks, each against a shard that does none of it.

use arrow::array::{Int32Array, StringArray};
use arrow::util::display::array_value_to_string;
use weirql_types::{MAX_CHUNK_BYTES, SpillFile};

use super::*;
use crate::{OperatorSpec, StateChunk};

const RETRACTING: Emission = Emission::Changes { retractions: true };

/// Input has a key, a time and a value. Without `keys`, the first column is not read.
fn spec_of(
    keys: usize,
    calls: Vec<AggregateCall>,
    timing: Timing,
    emission: Emission,
) -> AggregateSpec {
    let is_timed = !matches!(timing, Timing::None) && emission != Emission::Snapshot;
    let closing = if is_timed { Closing::Watermark } else { Closing::Never };
    AggregateSpec::new(&[DataType::Int64][..keys], calls, (timing, closing), emission).unwrap()
}

fn distinct(name: &str) -> AggregateCall {
    let call = call_on(name, 2);
    AggregateCall { function: call.function.distinct().unwrap(), ..call }
}

fn input(rows: &[[i64; 3]]) -> Changes {
    let column = |at: usize| rows.iter().map(move |row| row[at]);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(column(0))),
        Arc::new(TimestampMicrosecondArray::from_iter_values(column(1))),
        Arc::new(Int64Array::from_iter_values(column(2))),
    ];
    Changes::from_columns(columns, rows.len()).unwrap()
}

fn partials(spec: &Arc<AggregateSpec>, rows: Changes, time: BatchTime) -> Vec<Changes> {
    let mut pre = PreAggregate::new(spec.clone(), time.late, 0, 1);
    pre.push(rows).unwrap();
    pre.finish().unwrap().remove(0)
}

fn push(shard: &mut dyn Operator, partials: &[Changes]) {
    partials.iter().for_each(|rows| _ = shard.push(0, rows.clone(), &mut Vec::new()).unwrap());
}

fn end(shard: &mut dyn Operator, time: BatchTime) -> Vec<Changes> {
    let mut out = Vec::new();
    while shard.end_batch(time, &mut out).unwrap() == Flow::More {}
    out
}

fn shown(chunks: &[Changes]) -> Vec<String> {
    let mut lines = Vec::new();
    for chunk in chunks {
        for row in 0..chunk.len() {
            let values =
                chunk.rows.columns().iter().map(|it| array_value_to_string(it, row).unwrap());
            lines.push(format!("{} {:?}", chunk.weight(row), values.collect::<Vec<_>>()));
        }
    }
    lines.sort_unstable();
    lines
}

fn saved(shard: &dyn Operator) -> Vec<StateChunk> {
    let mut chunks = Vec::new();
    let mut keep = |chunk| {
        chunks.push(chunk);
        Ok(())
    };
    shard.save(&mut keep).unwrap();
    chunks
}

/// Runs batches of several chunks in memory and in `room` bytes, with a restart within each batch.
fn check_spilling(spec: AggregateSpec, room: usize, batches: &[(Vec<Changes>, BatchTime)]) {
    let (spec, file) = (Arc::new(spec), SpillFile::create().unwrap());
    let start = || {
        let mut shard = spec.clone().start();
        shard.spill(&file, room).unwrap();
        shard
    };
    let (mut whole, mut spilled, mut most) = (spec.clone().start(), start(), 0);
    for (chunks, time) in batches {
        for (index, rows) in chunks.iter().enumerate() {
            let partials = partials(&spec, rows.clone(), *time);
            push(&mut *whole, &partials);
            push(&mut *spilled, &partials);
            if index == 1 {
                let old = std::mem::replace(&mut spilled, start());
                old.save(&mut |chunk| spilled.load(chunk)).unwrap();
            }
            most = most.max(whole.measure(*time).bytes as usize);
            let bytes = spilled.measure(*time).bytes as usize;
            assert!(bytes <= room, "{bytes} bytes: {spec:?}");
        }
        assert!(shown(&end(&mut *spilled, *time)) == shown(&end(&mut *whole, *time)), "{spec:?}");
        let [ours, theirs] = [&spilled, &whole].map(|shard| shard.measure(*time));
        assert_eq!(ours.next_by_watermark, theirs.next_by_watermark, "{spec:?}");
    }
    assert!(most > room, "{most} bytes need no spilling: {spec:?}");
}

/// Three batches of random rows below `bounds`. The last ends the input.
fn random_batches(bounds: [i64; 3], rows: usize) -> Vec<(Vec<Changes>, BatchTime)> {
    let mut random = StdRng::seed_from_u64(7);
    let mut chunk = || {
        let row = |_| bounds.map(|end| random.random_range(0..end));
        input(&(0..rows).map(row).collect::<Vec<_>>())
    };
    let last = BatchTime { evict: Watermark::End, ..at(bounds[1] / 3, 0) };
    let times = [at(-99, -99), at(-99, bounds[1] / 3), last];
    times.map(|time| ((0..3).map(|_| chunk()).collect(), time)).into()
}

#[test]
fn large_groups_spill_and_give_the_same_results() {
    for emission in [Emission::Closed, RETRACTING, Emission::Snapshot] {
        for (keys, timing) in [(0, Timing::None), (1, Timing::None), (1, windows(20, 10))] {
            let mut calls = vec![distinct("count"), distinct("sum"), distinct("median")];
            calls.extend(["median", "mode", "sum"].map(|name| call_on(name, 2)));
            let batches = random_batches([2, 20, 3000], 1000);
            check_spilling(spec_of(keys, calls, timing, emission), 320 << 10, &batches);
        }
    }
}

#[test]
fn a_group_with_more_runs_than_one_merge_takes_is_right() {
    let rows = |chunk: i64| {
        Vec::from_iter((0..200).map(|row| [0, 0, (chunk * 170 + row) * 7919 % 30_011]))
    };
    let chunks = (0..230).map(|chunk| input(&rows(chunk))).collect();
    let spec = spec_of(0, vec![distinct("count")], Timing::None, Emission::Snapshot);
    check_spilling(spec, 32 << 10, &[(chunks, at(0, 0))]);
}

#[test]
fn retractions_reach_values_that_have_spilled() {
    let calls = ["min", "max", "median", "count"].map(|name| {
        let call = call_on(name, 2);
        AggregateCall { function: call.function.retractable().unwrap(), ..call }
    });
    let spec = spec_of(1, calls.into(), Timing::None, RETRACTING).with_retracting_input();
    let rows = |values: std::ops::Range<i64>, weight| {
        let rows = input(&Vec::from_iter(values.map(|value| [value % 2, 0, value])));
        Changes { weights: Some(Int32Array::from_value(weight, rows.len())), ..rows }
    };
    let batches = [
        vec![rows(0..3000, 1), rows(3000..6000, 1)],
        vec![rows(0..2000, -1), rows(5000..6000, -1)],
        vec![rows(2000..5000, -1)],
        vec![rows(7..9, 1)],
    ];
    check_spilling(spec, 64 << 10, &batches.map(|chunks| (chunks, at(0, 0))));
}

#[test]
fn many_windows_with_no_key_spill_and_give_the_same_results() {
    for emission in [Emission::Closed, RETRACTING, Emission::Snapshot] {
        for (size, slide) in [(4, 4), (10, 4)] {
            let spec = spec_of(0, vec![call_on("sum", 2)], windows(size, slide), emission);
            check_spilling(spec, 256 << 10, &random_batches([1, 40_000, 9], 900));
        }
    }
}

#[test]
fn keys_are_saved_and_are_due_by_themselves() {
    let (mut random, time) = (StdRng::seed_from_u64(2), at(0, 13));
    let rows: Vec<_> =
        (0..400).map(|_| [60, 90, 9].map(|end| random.random_range(0..end))).collect();
    let spec = Arc::new(spec_of(1, vec![call_on("sum", 2)], windows(10, 4), Emission::Closed));
    let with_keys = |keys: &[i64]| {
        let own: Vec<_> = rows.iter().copied().filter(|row| keys.contains(&row[0])).collect();
        let mut shard = spec.clone().start();
        push(&mut *shard, &partials(&spec, input(&own), time));
        end(&mut *shard, time);
        shard
    };
    let whole = with_keys(&Vec::from_iter(0..60));
    for keys in [vec![3, 70], Vec::from_iter((10..80).rev())] {
        let (column, mut chunks) = (Arc::new(Int64Array::from(keys.clone())), Vec::new());
        let wanted = Changes::from_columns(vec![column], keys.len()).unwrap();
        let mut keep = |chunk: StateChunk| {
            chunks.push(chunk.rows);
            Ok(())
        };
        whole.save_keys(&wanted, &mut keep).unwrap();
        let want: Vec<_> = saved(&*with_keys(&keys)).into_iter().map(|chunk| chunk.rows).collect();
        assert_eq!(shown(&chunks), shown(&want));

        let due =
            |key: &i64| with_keys(&[*key]).measure(time).next_by_watermark.unwrap_or(i64::MAX);
        let twice = Changes::concat(&[wanted.clone(), wanted]).unwrap().unwrap();
        let want = keys.iter().map(due).collect::<Vec<_>>().repeat(2);
        assert_eq!(whole.next_by_watermark(&twice, time).unwrap(), want);
    }
}

#[test]
fn large_values_come_in_bounded_chunks() {
    let argument = Argument { data_type: DataType::Utf8, constant: None };
    let texts = StringArray::from_iter_values((0..200).map(|n| format!("{n:03}").repeat(20_000)));
    let texts: ArrayRef = Arc::new(texts);
    let cases = [("max", 200), ("first", 200), ("collect_list", 200), ("mode", 1)];
    for (name, keys) in cases {
        for (timing, emission) in [(Timing::None, RETRACTING), (windows(8, 4), Emission::Snapshot)]
        {
            let function = AggregateFunction::new(name, std::slice::from_ref(&argument)).unwrap();
            let call = AggregateCall { function, arguments: vec![2], filter: None };
            let (spec, time) = (Arc::new(spec_of(1, vec![call], timing, emission)), at(0, 0));
            let rows = input(&Vec::from_iter((0..200).map(|row| [row % keys, 0, 0])));
            let rows = rows.first_columns(2).unwrap().and_columns([texts.clone()]).unwrap();
            let (mut shard, mut chunks) = (spec.clone().start(), partials(&spec, rows, time));
            push(&mut *shard, &chunks);
            let first = end(&mut *shard, time);
            let mut loaded = spec.clone().start();
            for chunk in saved(&*shard) {
                chunks.push(chunk.rows.clone());
                loaded.load(chunk).unwrap();
            }
            // Small input joins the large groups.
            let small: ArrayRef = Arc::new(StringArray::from(vec!["z"; 200]));
            let rows = input(&Vec::from_iter((0..200).map(|row| [row % keys, 0, 0])));
            let small =
                partials(&spec, rows.first_columns(2).unwrap().and_columns([small]).unwrap(), time);
            let [second, again] = [shard, loaded].map(|mut shard| {
                push(&mut *shard, &small);
                end(&mut *shard, time)
            });
            let [count, rows, same] =
                [&first, &second, &again].map(|it| it.iter().map(Changes::len).sum::<usize>());
            assert_eq!((rows, same), (2 * keys as usize, rows), "{name}");
            assert_eq!(count, keys as usize * if emission == RETRACTING { 1 } else { 2 });
            let largest = chunks.iter().chain(&first).chain(&second).map(Changes::bytes).max();
            assert!(largest <= Some(MAX_CHUNK_BYTES + 200_000), "{name}: {largest:?}");
        }
    }
}

#[test]
fn a_small_update_of_large_groups_changes_each_once() {
    let spec = Arc::new(spec_of(1, vec![distinct("count")], Timing::None, RETRACTING));
    let (mut shard, time, (keys, values)) = (spec.clone().start(), at(-99, -99), (300, 2000));
    for key in 0..keys {
        let rows = Vec::from_iter((0..values).map(|value| [key, 0, value << 20]));
        push(&mut *shard, &partials(&spec, input(&rows), time));
    }
    end(&mut *shard, time);
    let rows = Vec::from_iter((0..keys).map(|key| [key, 0, -1]));
    push(&mut *shard, &partials(&spec, input(&rows), time));
    let lines = |key: i64| {
        [(-1, values), (1, values + 1)]
            .map(|(weight, count)| format!("{weight} {:?}", [key, count].map(|it| it.to_string())))
    };
    let mut expected = Vec::from_iter((0..keys).flat_map(lines));
    expected.sort_unstable();
    assert_eq!(shown(&end(&mut *shard, time)), expected);
}
