use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Int64Type, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use weirql_types::{array_type, struct_type, timestamp_ntz_type, timestamp_type};

use super::{Format, Reading, ScanColumn, scan};

fn parquet(columns: &[(&'static str, DataType)]) -> Reading {
    Reading::new(Format::Parquet, columns)
}

fn write<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn numbers(values: impl IntoIterator<Item = i64>, to: DataType) -> ArrayRef {
    cast(&Int64Array::from_iter_values(values), &to).unwrap()
}

#[test]
fn stored_types_become_sql_types() {
    let words = Dictionary(Box::new(Int8), Box::new(LargeUtf8));
    let list = LargeListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None])]);
    let nested = StructArray::try_from(vec![("list", Arc::new(list) as ArrayRef)]).unwrap();
    let read = parquet(&[]).file(write([
        ("u", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ("s", numbers([60], Timestamp(TimeUnit::Second, Some("+02:00".into())))),
        ("ns", numbers([-1], Timestamp(TimeUnit::Nanosecond, None))),
        ("view", numbers([1], Utf8View)),
        ("words", cast(&StringArray::from(vec!["a"]), &words).unwrap()),
        ("time", numbers([61_000_000], Time64(TimeUnit::Microsecond))),
        ("nested", Arc::new(nested)),
    ]));
    assert_eq!(
        read.schema,
        "u decimal(20,0), s timestamp, ns timestamp, view string, words string, time string, \
         nested struct<list:array<bigint>>"
    );
    assert_eq!(
        read.rows,
        [concat!(
            r#"{"u":18446744073709551615,"s":"1970-01-01T00:01:00.000Z","ns":"1969-12-31T23:59:59.999999Z","#,
            r#""view":"1","words":"a","time":"00:01:01","nested":{"list":[1,null]}}"#
        )]
    );
}

#[test]
fn int96_reaches_past_the_range_of_nanoseconds() {
    let schema = Arc::new(parse_message_type("message m { required int96 t; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let last_julian_day = Int96::from(vec![0, 0, 5_373_484]);
    column.typed::<Int96Type>().write_batch(&[last_julian_day], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let read = parquet(&[]).option("timeZone", "Asia/Tokyo").file(writer.into_inner().unwrap());
    assert_eq!(read.rows, [r#"{"t":"9999-12-31T00:00:00.000Z"}"#]);
}

#[test]
fn times_without_a_zone_are_in_the_zone_of_the_source() {
    let local = || numbers([7_200_000], Timestamp(TimeUnit::Millisecond, None));
    let columns = [("a", timestamp_type()), ("b", timestamp_ntz_type())];
    let read = parquet(&columns)
        .option("timeZone", "+02:00")
        .file(write([("a", local()), ("b", local())]));
    assert_eq!(read.rows, [r#"{"a":"1970-01-01T00:00:00.000Z","b":"1970-01-01T02:00:00.000"}"#]);
}

#[test]
fn a_value_that_would_change_makes_its_row_malformed() {
    let lists = [vec![1, 2], vec![], vec![3, 300], vec![4], vec![5]]
        .map(|it| Some(it.into_iter().map(Some)));
    let list = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)) as ArrayRef;
    let file = write([
        ("N", Arc::new(Float64Array::from(vec![Some(-0.0), Some(1.5), None, None, Some(2.0)]))),
        ("s", Arc::new(StructArray::try_from(vec![("L", list)]).unwrap())),
        ("t", numbers([0, 0, 0, i64::MAX, 0], Timestamp(TimeUnit::Millisecond, None))),
    ]);
    let columns = [("n", Int32), ("s", struct_type([("l", array_type(Int8))])), ("t", Utf8)];
    let read = parquet(&columns).file(&file);
    let kept = [(0, "1,2"), (2, "5")]
        .map(|(n, l)| format!(r#"{{"n":{n},"s":{{"l":[{l}]}},"t":"1970-01-01 00:00:00"}}"#));
    assert_eq!(read.rows, kept);
    assert_eq!(
        read.examples[..2],
        [
            "in, row 2, column `n`: '1.5' is not a valid int",
            "in, row 3, column `s.l`: '300' is not a valid tinyint"
        ]
    );
    let read = parquet(&columns).option("mode", "permissive").file(&file);
    assert_eq!((read.rows.len(), read.nulled), (5, 3));
}

#[test]
fn columns_that_cannot_be_filled_are_errors() {
    let file = write([("amount", numbers([1], Int64))]);
    assert_eq!(
        parquet(&[("amout", Int64)]).error(&file),
        "in has no column `amout`\nhelp: did you mean `amount`?"
    );
    let error = parquet(&[("amount", array_type(Int64))]).error(&file);
    assert!(error.starts_with("in, column `amount`: it is stored as bigint"), "{error}");
    assert!(
        parquet(&[("amount", Int64)]).error(&file[..file.len() - 1]).starts_with("in is cut short")
    );
}

#[test]
fn each_row_group_is_a_dictionary_only_if_it_is_stored_as_one() {
    let batch = |distinct: i64| {
        RecordBatch::try_from_iter([("k", numbers((0..5000).map(|n| n % distinct), Utf8))]).unwrap()
    };
    let properties = WriterProperties::builder().set_dictionary_page_size_limit(100).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch(1).schema(), Some(properties)).unwrap();
    for distinct in [2, 5000] {
        writer.write(&batch(distinct)).unwrap();
        writer.flush().unwrap();
    }
    let scan = Some(vec![ScanColumn { index: 0, dictionary: true }]);
    let read = Reading { scan, ..parquet(&[]) }.file(writer.into_inner().unwrap());
    let is_plain: Vec<_> =
        read.batches.iter().map(|it| *it.column(0).data_type() == Utf8).collect();
    assert_eq!(is_plain, [false, true]);
}

#[test]
fn a_large_row_group_is_split_and_keeps_its_dictionary() {
    let file =
        write([("k", numbers((0..20_000).map(|n| n % 3), Utf8)), ("v", numbers(0..20_000, Int64))]);
    let wanted =
        [(1, false), (0, true)].map(|(index, dictionary)| ScanColumn { index, dictionary });
    let read =
        Reading { scan: Some(wanted.to_vec()), ..parquet(&[]) }.in_pieces_of(160_000).file(&file);
    assert_eq!(read.pieces, 2);
    assert!(
        read.rows
            .iter()
            .enumerate()
            .all(|(n, row)| *row == format!(r#"{{"v":{n},"k":"{}"}}"#, n % 3))
    );
    assert_eq!(read.rows.len(), 20_000);
    let values = |batch: usize| read.batches[batch].column(1).as_any_dictionary().values();
    assert!(Arc::ptr_eq(values(0), values(1)));

    let counted = Reading { scan: scan(&[]), ..parquet(&[]) }.in_pieces_of(100_000).file(&file);
    assert_eq!(counted.rows.len(), 20_000);
}
