//! Readers that are killed at every batch, in every format, against an uninterrupted one.

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use weirql_formats::write::FileFormat;

use super::super::files::discover::FileSet;
use super::super::files::discover::location::Files;
use super::super::files::read::FileSource;
use super::resume::SavedState;
use super::*;

/// A file of the rows with these values, in one of the ways to write and pack the format.
fn content(format: Format, values: std::ops::Range<i64>, random: &mut StdRng) -> Vec<u8> {
    let lines = |line: &dyn Fn(i64) -> String| values.clone().map(line).collect::<String>();
    let text = match (format, random.random_range(0..3)) {
        (Format::Parquet, _) => return parquet(values),
        (Format::Json, 0) => lines(&|v| format!("{{\n  \"k\": \"é\",\n  \"v\": {v}\n}}\n")),
        (Format::Json, _) => lines(&|v| format!("{{\"k\":\"é\",\"v\":{v}}}\n")),
        (Format::Csv, 0) => format!("v;k\r\n{}", lines(&|v| format!("{v};\"é\n;\"\r\n"))),
        (Format::Csv, 1) => format!("A title\nk,v,w\n{}", lines(&|v| format!("é,{v},0\n"))),
        _ => lines(&|v| format!("é,{v}\n")),
    };
    match random.random_range(0..4) {
        0 => gzip(&text),
        1 => zstd::encode_all(text.as_bytes(), 1).unwrap(),
        2 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.into_bytes(),
    }
}

fn parquet(values: std::ops::Range<i64>) -> Vec<u8> {
    let keys: ArrayRef = Arc::new(StringArray::from_iter_values(values.clone().map(|_| "é")));
    let columns = vec![keys, Arc::new(Int64Array::from_iter_values(values))];
    let file = tempfile::NamedTempFile::new().unwrap();
    let format = FileFormat::new("parquet", &Options::default(), &[], Zone::UTC).unwrap().unwrap();
    let mut writer = format.writer(Box::new(file.reopen().unwrap()), &keys_and_values()).unwrap();
    writer.write(&RecordBatch::try_new(keys_and_values(), columns).unwrap()).unwrap();
    writer.finish().unwrap();
    fs::read(file.path()).unwrap()
}

/// A reader of the fixture's folder in tiny splits and batches.
fn source(fixture: &Fixture, format: Format, split_size: usize) -> Box<dyn Source> {
    let mut options = Options::default();
    if format == Format::Text {
        options.insert("pattern", r"(?<k>\w+),(?<v>\d+)", None).unwrap();
    }
    let read = ReadOptions::new(format, &options, &[], Zone::UTC, 1 << 20).unwrap();
    let layout = Layout::declared(read.with_split_size(split_size), keys_and_values()).unwrap();
    let set = FileSet {
        bucket: None,
        files: Files::Under { root: fixture.dir.path().to_owned(), steps: Vec::new() },
        base_dir: fixture.dir.path().to_owned(),
        files_per_batch: None,
        batch_bytes: 3 * split_size as u64,
        ends: false,
        follows: false,
        fails_on_data_loss: true,
        folder_filter: None,
    };
    let decoder = Decoder::new(layout, both_columns(), ReadContext::default()).unwrap();
    Box::new(FileSource::new(set, decoder, &Scan { available_now: true, ..Scan::default() }))
}

#[test]
fn batches_are_the_same_after_any_restart_or_redo() {
    for seed in 0..32 {
        let mut random = StdRng::seed_from_u64(seed);
        let format = [Format::Csv, Format::Json, Format::Text, Format::Parquet][seed as usize % 4];
        let (mut fixture, mut count) = (Fixture::new(), 0);
        for file in 0..7 {
            let rows = [3, 4, 25, 90][random.random_range(0..4)];
            fixture.append(&file.to_string(), content(format, count..count + rows, &mut random));
            count += rows;
        }
        fixture.append("3-empty", "");
        let split_size = random.random_range(40..200);
        fixture.source = Some(source(&fixture, format, split_size));
        let batches = std::iter::repeat_with(|| fixture.after(0));
        let uninterrupted: Vec<_> = batches.take_while(|rows| rows != "CaughtUp").collect();
        let values = uninterrupted.iter().flat_map(|rows| rows.split_terminator(' '));
        let values = values.map(|row| row.rsplit(',').next().unwrap().parse::<i64>().unwrap());
        assert_eq!(Vec::from_iter(values), Vec::from_iter(0..count), "seed {seed}");

        let mut saved = SavedState::default();
        let restart = |fixture: &mut Fixture, saved: &SavedState| {
            let mut source = source(fixture, format, split_size);
            source.resume(&saved.position, saved.unfinished.as_ref()).unwrap();
            fixture.source = Some(source);
        };
        restart(&mut fixture, &saved);
        for (index, expected) in uninterrupted.iter().enumerate() {
            if random.random() {
                restart(&mut fixture, &saved);
            }
            while random.random() {
                let source = fixture.source.as_mut().unwrap();
                assert_eq!(source.begin_batch(0).unwrap(), Availability::Batch);
                saved.unfinished = Some(source.ranges().unwrap());
                restart(&mut fixture, &saved);
            }
            assert_eq!(&fixture.after(0), expected, "seed {seed}, batch {index}");
            saved.commit(fixture.source.as_deref_mut().unwrap());
        }
        restart(&mut fixture, &saved);
        assert_eq!(fixture.after(0), "CaughtUp", "seed {seed}");
        assert_eq!(fixture.malformed, [""; 0], "seed {seed}");
    }
}

#[test]
fn a_batch_is_redone_at_its_own_size_whatever_the_size_is_now() {
    let mut fixture = Fixture::new();
    fixture.append("1", (0..400).map(|v| format!("k,{v}\n")).collect::<String>());
    let mut first_batch = |factor, redone: Option<&serde_json::Value>| {
        let start = || {
            let mut source = source(&fixture, Format::Csv, 100);
            source.scale_batches(factor);
            source.resume(&Position::new(), redone).unwrap();
            source
        };
        let (mut begun, source) = (start(), start());
        assert_eq!(begun.begin_batch(0).unwrap(), Availability::Batch);
        assert_eq!(
            begun.batch_boundary(),
            BatchBoundary::BySize { may_go_on: factor < 100 || redone.is_some() }
        );
        fixture.source = Some(source);
        (fixture.after(0), begun.ranges().unwrap())
    };
    let [small, large, all] = [1, 3, 100].map(|factor| first_batch(factor, None));
    assert!(2 * small.0.len() < large.0.len() && 2 * large.0.len() < all.0.len());
    assert_eq!(first_batch(100, Some(&small.1)).0, small.0);
    assert_eq!(first_batch(1, Some(&large.1)).0, large.0);
}
