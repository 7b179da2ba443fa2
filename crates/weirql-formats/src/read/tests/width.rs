//! Input with very many columns, or whose keys are data.

use super::{Format, ReadCase, scan};
use crate::read::schema::name_index::NameIndex;

fn wide_csv(columns: usize) -> String {
    let names = Vec::from_iter((0..columns).map(|column| format!("c{column}"))).join(",");
    // Every other column has only nulls.
    format!("{names}\n{}1\n", "1,,".repeat(columns / 2))
}

#[test]
fn every_column_of_a_wide_file_is_read() {
    let batches = ReadCase::new(Format::Csv, &[]).batches(wide_csv(60_001)).unwrap();
    assert_eq!((batches[0].num_rows(), batches[0].num_columns()), (1, 60_001));
}

#[test]
fn inferred_columns_and_fields_have_to_fit_the_memory_limit() {
    let path = |row| format!("{{\"a{}\":{{\"b{}\":{{\"c{row}\":1}}}}}}\n", row % 100, row % 97);
    let nested: String = (0..60_000).map(path).collect();
    for (format, text) in [(Format::Csv, wide_csv(60_001)), (Format::Json, nested)] {
        let case = ReadCase { memory_limit: Some(100 << 20), ..ReadCase::new(format, &[]) };
        assert!(case.error(text).contains("more than 50000 columns and fields"), "{format}");
    }
}

#[test]
fn keys_that_are_data_are_refused_only_if_the_query_reads_them_all() {
    let text: String = (0..20_000).map(|row| format!("{{\"k{row}\":1}}\n")).collect();
    let all = ReadCase::new(Format::Json, &[]);
    assert!(all.batches(&text).unwrap_err().to_string().contains("its keys seem to be data"));
    assert_eq!(ReadCase { scan: scan(&[5]), ..all.clone() }.file(&text).rows.len(), 20_000);

    let members = Vec::from_iter((0..20_000).map(|key| format!("\"k{key}\":1"))).join(",");
    let dense = all.in_splits_of(16 << 20).batches(format!("{{{members}}}\n").repeat(25)).unwrap();
    assert_eq!(dense.iter().map(|batch| batch.num_rows()).sum::<usize>(), 25);
}

#[test]
fn one_object_with_very_many_keys_is_a_map() {
    let members = Vec::from_iter((0..60_000).map(|key| format!("\"k{key}\":1"))).join(",");
    let case = ReadCase { memory_limit: Some(100 << 20), ..ReadCase::new(Format::Json, &[]) };
    assert_eq!(case.file(format!("{{\"m\":{{{members}}}}}")).schema, "m map<string,bigint>");
}

#[test]
fn a_name_finds_its_exact_match_or_else_the_first_in_any_case() {
    let names = NameIndex::new(["Ab", "ab", "cd", "CD", "É"]);
    let found = ["ab", "AB", "Cd", "CD", "é", "x"].map(|name| names.find(name));
    assert_eq!(found, [Some(1), Some(0), Some(2), Some(3), Some(4), None]);
}
