//! What operators emit and save is bounded in bytes, however large the rows are.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::datatypes::DataType;
use weirql_types::{CHUNK_BYTES, MAX_CHUNK_BYTES, SpillFile};

use super::saved;
use crate::changes::OUTPUT_BYTES_PER_CALL;
use crate::join::{JoinSpec, Side};
use crate::{
    BatchTime, CHUNK_ROWS, Changes, ConsolidateSpec, Flow, Layout, OperatorSpec, Watermark,
};

const TYPES: [DataType; 2] = [DataType::Int64, DataType::Utf8];

/// Equal rows of one key, with a text of this many bytes.
fn rows(key: i64, count: usize, bytes: usize) -> Changes {
    let texts = StringArray::from_iter_values(std::iter::repeat_n("x".repeat(bytes), count));
    let columns: Vec<ArrayRef> =
        vec![Arc::new(Int64Array::from_value(key, count)), Arc::new(texts)];
    Changes::from_columns(columns, count).unwrap()
}

/// Calls until the flow is done, and returns the number of rows. The first call is told so.
fn drain(mut call: impl FnMut(bool, &mut Vec<Changes>) -> Flow) -> usize {
    let (mut total, mut is_first) = (0, true);
    loop {
        let mut out = Vec::new();
        let flow = call(std::mem::take(&mut is_first), &mut out);
        let bytes: usize = out.iter().map(Changes::bytes).sum();
        assert!(bytes <= OUTPUT_BYTES_PER_CALL + MAX_CHUNK_BYTES, "{bytes} bytes in one call");
        total += out.iter().map(Changes::len).sum::<usize>();
        if flow == Flow::Done {
            return total;
        }
    }
}

#[test]
fn only_large_rows_are_cut_by_bytes() {
    let lengths = |chunks: &[Changes]| chunks.iter().map(Changes::len).collect::<Vec<_>>();
    let ordinary: Vec<_> = rows(0, CHUNK_ROWS + 1, 400).chunks().collect();
    assert_eq!(lengths(&ordinary), [CHUNK_ROWS, 1]);
    let large: Vec<_> = rows(0, 5, 3 * CHUNK_BYTES / 2).chunks().collect();
    assert_eq!(lengths(&large), [1, 1, 1, 2]);
    assert_eq!(lengths(&Changes::coalesce(large).unwrap()), [2, 1, 2]);
}

#[test]
fn a_join_of_large_rows_emits_saves_and_spills_them_in_pieces() {
    let side = || Side {
        layout: Layout { types: TYPES.to_vec(), is_numbered: false, retracts: false },
        eligible: None,
        time: None,
        from: Vec::new(),
        to: Vec::new(),
        expiry: Vec::new(),
        emits_unmatched: true,
        emits_matched: false,
    };
    let spec = Arc::new(JoinSpec {
        keys: 1,
        strict_keys: vec![0],
        sides: [side(), side()],
        condition: None,
        emits_pairs: true,
        retracts: false,
        output: vec![(0, 1), (1, 1)],
    });
    let end = BatchTime { evict: Watermark::End, ..BatchTime::default() };
    for spills in [false, true] {
        let (mut join, mut emitted) = (spec.clone().start(), Vec::new());
        for (port, key, count) in [(0, 1, 40), (0, 2, 40), (0, 3, 1), (1, 1, 3)] {
            emitted.push(drain(|is_first, out| match is_first {
                true => join.push(port, rows(key, count, 200_000), out).unwrap(),
                false => join.resume(out).unwrap(),
            }));
            if spills {
                join.spill(&SpillFile::create().unwrap(), CHUNK_BYTES).unwrap();
                assert!(join.measure(end).bytes < 2 * CHUNK_BYTES as u64);
            }
        }
        assert_eq!(emitted, [0, 0, 0, 120]);
        assert_eq!((join.measure(end).rows, join.buffered(end).rows), (84, 41));
        let state = saved(&*join, Some(&rows(1, 1, 0).first_columns(1).unwrap()));
        assert_eq!(state.iter().map(|chunk| chunk.rows.len()).sum::<usize>(), 43);
        assert!(state.iter().all(|chunk| chunk.rows.bytes() <= MAX_CHUNK_BYTES));
        assert_eq!(drain(|_, out| join.end_batch(end, out).unwrap()), 41);
    }
}

#[test]
fn a_snapshot_emits_the_copies_of_a_row_in_pieces() {
    let spec = Arc::new(ConsolidateSpec { types: TYPES.to_vec(), emits_snapshot: true });
    let mut counts = spec.start();
    for input in [rows(1, 3 * CHUNK_ROWS + 1, 1), rows(2, 50, 200_000)] {
        assert_eq!(counts.push(0, input, &mut Vec::new()).unwrap(), Flow::Done);
    }
    let emitted = drain(|_, out| counts.end_batch(BatchTime::default(), out).unwrap());
    assert_eq!(emitted, 3 * CHUNK_ROWS + 51);
}
