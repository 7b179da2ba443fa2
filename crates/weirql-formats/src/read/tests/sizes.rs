//! Batches are cut by their decoded bytes, and what cannot be cut is checked against the limit.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Int8Type};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use weirql_types::{MAX_CHUNK_BYTES, Options, Zone, array_type, column_bytes, struct_type};

use super::{Format, ReadCase};
use crate::read::BATCH_ROWS;
use crate::write::FileFormat;

/// Checks that the batches are small, and returns all their rows.
fn joined(batches: &[RecordBatch]) -> RecordBatch {
    for batch in batches {
        let bytes: usize = batch.columns().iter().map(|column| column_bytes(column)).sum();
        assert!(bytes <= 2 * MAX_CHUNK_BYTES, "{bytes} bytes in {} rows", batch.num_rows());
    }
    concat_batches(batches[0].schema_ref(), batches).unwrap()
}

fn one_column(column: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("c", column, true)]).unwrap()
}

fn lists_of(items: ArrayRef, lengths: impl Iterator<Item = usize>) -> ArrayRef {
    let DataType::List(item) = array_type(items.data_type().clone()) else { unreachable!() };
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), items, None))
}

/// 20 MB of long strings that are all alike, after some `short` ones.
fn long_strings(short: usize) -> ArrayRef {
    let long = "x".repeat(100_000);
    let all = std::iter::repeat_n("y", short).chain(std::iter::repeat_n(&*long, 200));
    Arc::new(StringArray::from_iter_values(all))
}

fn parquet(rows: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let properties = Some(properties.build());
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), properties).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

/// The same file as older writers make it.
fn without_size_statistics(mut file: Vec<u8>) -> Vec<u8> {
    let whole = bytes::Bytes::from(file.clone());
    let mut footer = ParquetMetaDataReader::new().parse_and_finish(&whole).unwrap().into_builder();
    let strip = |chunk: &ColumnChunkMetaData| {
        chunk.clone().into_builder().set_unencoded_byte_array_data_bytes(None).build().unwrap()
    };
    let mut groups = footer.take_row_groups();
    groups.iter_mut().flat_map(|it| it.columns_mut()).for_each(|chunk| *chunk = strip(chunk));
    let footer = footer.set_row_groups(groups).build();
    ParquetMetaDataWriter::new(&mut file, &footer).finish().unwrap();
    file
}

fn arrow_file(rows: &RecordBatch, compression: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(compression).unwrap();
    let mut writer = FileWriter::try_new_with_options(Vec::new(), &rows.schema(), options).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

fn inferred(format: &str) -> ReadCase {
    ReadCase::new(Format::named(format).unwrap(), &[])
}

#[test]
fn ordinary_rows_are_cut_by_count_alone() {
    let text = format!("{{\"k\":1,\"unread\":\"{}\"}}\n", "x".repeat(600)).repeat(2 * BATCH_ROWS);
    let case = ReadCase::new(Format::Json, &[("k", DataType::Int64)]).in_splits_of(16 << 20);
    assert_eq!(case.batches(text).unwrap().iter().map(|it| it.num_rows()).max(), Some(BATCH_ROWS));
}

#[test]
fn sparse_json_is_cut_by_the_size_of_its_nulls() {
    let flat: String = (0..2000).map(|row| format!("{{\"k{row}\":{row}}}\n")).collect();
    let rows = joined(&inferred("json").batches(flat).unwrap());
    assert_eq!((rows.num_rows(), rows.num_columns()), (2000, 2000));
    assert!(rows.columns().iter().enumerate().all(|(row, it)| it.is_valid(row)));

    let items = Vec::from_iter((0..200).map(|key| format!("{{\"k{key}\":1}}"))).join(",");
    let nested = format!("{{\"a\":[{items}]}}\n").repeat(60);
    assert_eq!(joined(&inferred("json").batches(nested).unwrap()).num_rows(), 60);
}

#[test]
fn a_row_whose_objects_decode_to_too_much_is_malformed() {
    let fields = (0..1000).map(|key| (format!("k{key}"), DataType::Int64));
    let case = ReadCase::new(Format::Json, &[("a", array_type(struct_type(fields)))]);
    let read = case.file(format!("{{\"a\":[{}{{}}]}}\n{{}}\n", "{},".repeat(100_000)));
    assert_eq!((read.rows.len(), read.malformed), (1, 1));
    assert!(read.examples[0].contains("more objects than fit in a row"), "{:?}", read.examples);
}

#[test]
fn long_parquet_values_are_cut_in_every_encoding() {
    let plain =
        || WriterProperties::builder().set_dictionary_enabled(false).set_write_batch_size(4);
    let delta = || plain().set_encoding(Encoding::DELTA_BYTE_ARRAY);
    let cases: [(&dyn Fn() -> WriterPropertiesBuilder, usize); 5] = [
        (&WriterProperties::builder, 0),
        (&WriterProperties::builder, 20_000),
        (&plain, 0),
        (&plain, 20_000),
        (&delta, 0),
    ];
    for (properties, short) in cases {
        let strings = long_strings(short);
        let binary = cast(&strings, &DataType::Binary).unwrap();
        let lists = lists_of(strings.clone(), std::iter::repeat_n(2, strings.len() / 2));
        for rows in [strings, binary, lists].map(one_column) {
            let file = parquet(&rows, properties());
            for file in [without_size_statistics(file.clone()), file] {
                let read = joined(&inferred("parquet").batches(file).unwrap());
                assert!(read.columns() == rows.columns(), "{:?}", rows.schema());
            }
        }
    }
}

#[test]
fn a_large_arrow_batch_is_read_in_parts() {
    let len = 30_001;
    let text = |row: usize| (!row.is_multiple_of(7)).then(|| row.to_string().repeat(row % 90));
    let strings: ArrayRef = Arc::new(StringArray::from_iter((0..len).map(text)));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..len as i64));
    let flags = BooleanArray::from_iter((0..len).map(|row| (row % 5 > 0).then_some(row % 3 == 0)));
    let members = vec![Field::new("s", DataType::Utf8, true)];
    let nulls = NullBuffer::from_iter((0..len).map(|row| row % 11 > 0));
    let structs = StructArray::new(members.into(), vec![strings.clone()], Some(nulls));
    let words: DictionaryArray<Int8Type> = (0..len).map(|row| ["a", "bc"][row % 2]).collect();
    let lengths = (0..len).map(|row| if row + 1 == len { 1 } else { row % 3 });
    let rows = RecordBatch::try_from_iter([
        ("n", numbers.clone()),
        ("large", cast(&strings, &DataType::LargeUtf8).unwrap()),
        ("flags", Arc::new(flags)),
        ("structs", Arc::new(structs)),
        ("lists", lists_of(numbers, lengths)),
        ("words", Arc::new(words)),
        ("void", Arc::new(NullArray::new(len))),
    ])
    .unwrap();
    let whole = inferred("arrow").batches(arrow_file(&rows, Some(CompressionType::ZSTD))).unwrap();
    let limited = ReadCase { memory_limit: Some(1 << 20), ..inferred("arrow") };
    let parts = joined(&limited.batches(arrow_file(&rows, None)).unwrap());
    assert!(parts.num_rows() == len && parts == joined(&whole));
}

#[test]
fn an_arrow_dictionary_is_unpacked_in_slices() {
    let packed = DictionaryArray::new(Int8Array::from(vec![0; 200]), long_strings(0).slice(0, 1));
    let file = arrow_file(&one_column(Arc::new(packed)), None);
    assert!(joined(&inferred("arrow").batches(file).unwrap()).column(0) == &long_strings(0));
}

#[test]
fn what_is_decoded_whole_has_to_fit_the_memory_limit() {
    let rows = one_column(long_strings(0));
    let one_page =
        WriterProperties::builder().set_dictionary_enabled(false).set_data_page_size_limit(1 << 30);
    let avro = tempfile::NamedTempFile::new().unwrap();
    let format = FileFormat::new("avro", &Options::default(), &[], Zone::UTC).unwrap().unwrap();
    let row = one_column(Arc::new(StringArray::from(vec!["x".repeat(10 << 20)])));
    let mut writer = format.writer(Box::new(avro.reopen().unwrap()), &row.schema()).unwrap();
    writer.write(&row).unwrap();
    writer.finish().unwrap();
    for (format, file) in [
        ("parquet", parquet(&rows, one_page)),
        ("arrow", arrow_file(&rows, Some(CompressionType::ZSTD))),
        ("avro", std::fs::read(avro.path()).unwrap()),
    ] {
        let limited = ReadCase { memory_limit: Some(16 << 20), ..inferred(format) };
        let error = limited.batches(&file).unwrap_err().to_string();
        assert!(error.contains("more than the memory limit allows"), "{format}: {error}");
        assert!(inferred(format).batches(&file).is_ok(), "{format}");
    }
}
