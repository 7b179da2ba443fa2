//! A Parquet scan that skips rows, against one that reads them all.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::kernels::cmp;
use arrow::compute::{cast, max};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use weirql_types::timestamp_type;

use super::{ReadCase, open};
use crate::read::{
    Comparison, Ending, EventTime, FileReader, Format, Locator, Position, PruningPredicate,
    Pushdown, ScanCondition, ScanFilter, Step,
};

const ROWS: i64 = 600;
const TIME: usize = 1;

/// A file of `keys`, a time, and each row's number, in groups of 200 rows and pages of 20.
fn write(keys: ArrayRef) -> Vec<u8> {
    let times = TimestampMicrosecondArray::from_iter_values((0..ROWS).map(|row| row * 7 % 500));
    let columns: [(_, ArrayRef); 3] = [
        ("key", keys),
        ("ts", Arc::new(times.with_timezone("UTC"))),
        ("row", Arc::new(Int64Array::from_iter_values(1..=ROWS))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder()
        .set_write_batch_size(20)
        .set_data_page_row_count_limit(20)
        .set_statistics_truncate_length(Some(2))
        .set_column_index_truncate_length(Some(2))
        .set_bloom_filter_enabled(true);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    for start in (0..ROWS as usize).step_by(200) {
        writer.write(&batch.slice(start, 200)).unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

fn compare(comparison: Comparison, constant: ArrayRef) -> ScanFilter {
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    let predicate = PruningPredicate::Compare(0, comparison, constant.clone());
    let constant = Scalar::new(constant);
    let evaluate = Box::new(move |rows: &RecordBatch| Ok(kernel(rows.column(0), &constant)?));
    ScanFilter { conditions: vec![ScanCondition { columns: vec![0], evaluate, predicate }] }
}

/// All that a query can tell of a scan.
#[derive(Debug, Default, PartialEq)]
struct Observed {
    passed: Vec<i64>,
    /// For each split, its rows, its malformed rows and its latest time.
    splits: Vec<(u64, u64, Option<i64>)>,
}

/// What comes of `filter`, and the number of rows that were skipped.
fn scan(case: &ReadCase, bytes: &[u8], filter: &ScanFilter, skips: bool) -> (Observed, u64) {
    let file = open(bytes);
    let decoder = case.decoder(&file).unwrap();
    let mut reader = FileReader::new(decoder, file, Position::default(), Ending::Closed);
    let (mut observed, mut skipped_rows) = (Observed::default(), 0);
    let event_time = Some(EventTime { column: TIME, limit: i64::MAX, is_unused: true });
    while let Step::Split(sized) = reader.step().unwrap() {
        let mut times = Vec::new();
        let mut out = |rows: RecordBatch, locator: Option<Arc<dyn Locator>>| {
            times.push(rows.column(TIME).clone());
            let passed = filter.evaluate(&rows)?;
            let passed: Vec<_> = passed.values().set_indices().map(|row| row as u32).collect();
            let origins = locator.unwrap().locate(&passed)?;
            for (place, row) in passed.into_iter().enumerate() {
                let number = rows.column(2).as_primitive::<Int64Type>().value(row as usize);
                assert_eq!(origins.describe(place), Some(format!("in, row {number}")));
                observed.passed.push(number);
            }
            Ok(())
        };
        let (report, skipped) = match skips {
            true => sized.split.decode_filtered(Pushdown { filter, event_time }, &mut out).unwrap(),
            false => (sized.split.decode_located(&mut out).unwrap(), Default::default()),
        };
        skipped_rows += skipped.rows;
        let times = times.iter().chain(&skipped.event_times);
        let latest = times.filter_map(|it| max(it.as_primitive::<TimestampMicrosecondType>()));
        observed.splits.push((report.rows, report.malformed, latest.max()));
    }
    (observed, skipped_rows)
}

/// Filters on values of `keys` in every way, and gives the number of rows that were skipped.
fn check(keys: ArrayRef, declared: DataType) -> u64 {
    use Comparison::*;
    let (bytes, constants) = (write(keys.clone()), cast(&keys, &declared).unwrap());
    let columns = [("key", declared), ("ts", timestamp_type()), ("row", DataType::Int64)];
    let case = ReadCase::new(Format::Parquet, &columns);
    let (mut random, mut skipped) = (StdRng::seed_from_u64(17), 0);
    for comparison in [Equal, Less, LessOrEqual, Greater, GreaterOrEqual] {
        for case in [case.clone(), case.in_splits_of(1000), case.clone()] {
            let constant = constants.slice(random.random_range(0..constants.len()), 1);
            let filter = compare(comparison, constant);
            let (observed, rows) = scan(&case, &bytes, &filter, true);
            assert_eq!(observed, scan(&case, &bytes, &filter, false).0, "{filter:?}");
            skipped += rows;
        }
    }
    skipped
}

/// Numbers that mostly grow from -300 on, with some nulls, and a page of nothing else.
fn numbers() -> Int64Array {
    let mut random = StdRng::seed_from_u64(3);
    let is_null = |row| row % 37 == 0 || (220..240).contains(&row);
    (0..ROWS).map(|row| (!is_null(row)).then(|| row - 300 + random.random_range(0..30))).collect()
}

#[test]
fn skipping_changes_no_row_count_or_time() {
    use DataType::*;
    for (stored, declared) in [
        (Int64, Int64),
        (Int16, Int64),
        (Utf8, Utf8),
        (Float32, Float64),
        (Decimal128(9, 2), Decimal128(9, 2)),
        (Decimal128(30, 2), Decimal128(30, 2)),
        (timestamp_type(), timestamp_type()),
    ] {
        assert!(check(cast(&numbers(), &stored).unwrap(), declared) > 0, "{stored}");
    }
}

#[test]
fn unsigned_numbers_and_nan_keep_their_order() {
    let unsigned: UInt32Array = numbers().unary(|number| number as u32);
    assert!(check(Arc::new(unsigned), DataType::Int64) > 0);
    let floats: Float64Array = numbers().unary(|it| if it % 9 == 0 { f64::NAN } else { it as f64 });
    assert!(check(Arc::new(floats), DataType::Float64) > 0);
}

#[test]
fn nothing_is_skipped_where_a_row_may_be_malformed() {
    assert_eq!(check(Arc::new(numbers()), DataType::Int8), 0);
}
