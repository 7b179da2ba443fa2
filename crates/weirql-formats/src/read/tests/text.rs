use std::io::Write;

use flate2::write::GzEncoder;

use super::{Format, Reading};

const ROWS: [&str; 3] = [r#"{"value":"é one"}"#, r#"{"value":""}"#, r#"{"value":"two"}"#];

fn text() -> Reading {
    Reading::new(Format::Text, &[])
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(text: &str) -> Vec<u8> {
    zstd::encode_all(text.as_bytes(), 1).unwrap()
}

#[test]
fn every_line_is_a_row() {
    assert_eq!(text().every_way("\u{feff}é one\r\n\ntwo").rows, ROWS);
    assert_eq!(text().file("é one\r\rtwo\r").rows, ROWS);
}

#[test]
fn compressed_files_may_be_joined_or_empty() {
    for pack in [gzip, zstd] {
        assert_eq!(text().file(["é o", "", "ne\n\ntwo\n"].map(pack).concat()).rows, ROWS);
        assert!(text().file(pack("")).rows.is_empty());
    }
}

#[test]
fn a_compressed_file_that_is_cut_short_is_named() {
    for whole in [gzip("one\ntwo\nthree\n"), zstd("one\ntwo\nthree\n")] {
        for len in 4..whole.len() {
            let error = text().error(&whole[..len]);
            assert!(error.starts_with("in is cut short"), "{len}: {error}");
        }
    }
}

#[test]
fn encodings_are_detected_or_named() {
    let units = || "\u{feff}é one\n\ntwo".encode_utf16();
    assert_eq!(text().file(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).rows, ROWS);
    assert_eq!(text().file(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()).rows, ROWS);
    let latin = b"\xe9 one\n\ntwo";
    assert_eq!(text().option("encoding", "windows-1252").file(latin).rows, ROWS);
    assert_eq!(text().file(latin).examples, [r"in, line 1: '\xe9 one' is not valid UTF-8"]);
}

#[test]
fn a_long_line_is_one_malformed_row() {
    let lines = format!("{}\r\n{}\nb\n{}", "a".repeat(100), "x".repeat(101), "y".repeat(900));
    let reading = Reading { record_size: 100, ..text() };
    for read in [reading.every_way(&lines), reading.in_pieces_of(16).file(gzip(&lines))] {
        assert_eq!((read.rows.len(), read.malformed), (2, 2));
        assert!(read.examples[1].starts_with("in, line 4: 'yyy"));
        assert!(
            read.examples[1].ends_with("...' is longer than the limit of 100 bytes for a record")
        );
    }
}

#[test]
fn a_worker_reads_its_piece_block_by_block() {
    let lines =
        [b"a line of a file\n".repeat(20_000), vec![b'x'; 300_000], b"\n\xff\nlast\n".to_vec()];
    let read = text().file(lines.concat());
    assert_eq!((read.rows.len(), read.batches.len()), (20_002, 3));
    assert_eq!(read.examples, [r"in, line 20002: '\xff' is not valid UTF-8"]);
}
