//! Tests of sources as a driver sees them. Time is stepped, never waited for.

mod fetch;
mod folders;
mod follow;
mod identity;
mod records;
mod replay;
mod resume;
mod rotation_model;
mod shared_disks;

use std::fs::{self, File};
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use weirql_formats::read::{Decoder, Format, Layout, ReadContext, ReadOptions};

use super::pipe::Pipe;
use super::pipe_source::PipeSource;
use super::*;
use crate::registry::Registry;

const START_MILLIS: u64 = 1_741_003_200_000;

fn define(spec: SourceSpec) -> Result<Arc<dyn SourceFactory>> {
    Registry::BUILT_IN.define_source(&spec)
}

/// A directory, a clock, and a reader of CSV with the columns `k` and `v`.
struct Fixture {
    dir: TempDir,
    now_millis: u64,
    source: Option<Box<dyn Source>>,
    malformed: Vec<String>,
}

fn keys_and_values() -> SchemaRef {
    let fields = [("k", DataType::Utf8), ("v", DataType::Int64)];
    Arc::new(Schema::new(fields.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
}

fn both_columns() -> Vec<ScanColumn> {
    [0, 1].map(|index| ScanColumn { index, dictionary: false }).to_vec()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { dir, now_millis: START_MILLIS, source: None, malformed: Vec::new() }
    }

    fn watching() -> Self {
        let mut fixture = Self::new();
        fixture.open(fixture.spec(&[("path", ".")]), false);
        fixture
    }

    fn spec(&self, explicit: &[(&str, &str)]) -> SourceSpec {
        let mut options = Options::default();
        explicit.iter().for_each(|(key, value)| options.insert(key, value, None).unwrap());
        SourceSpec {
            format: Some("csv".to_owned()),
            columns: Some(keys_and_values()),
            options,
            base_dir: self.dir.path().to_owned(),
            zone: Zone::UTC,
            is_table: false,
            record_size: 1 << 20,
            inferred: None,
            context: Default::default(),
        }
    }

    fn open(&mut self, spec: SourceSpec, available_now: bool) {
        let scan =
            Scan { columns: both_columns(), available_now, keep_rejects: true, ..Scan::default() };
        self.source = Some(define(spec).unwrap().open(scan).unwrap());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Adds to a file, at the present time.
    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_millis(self.now_millis)).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Lets time pass, and returns the next batch as `a,1 b,2`, or else the availability.
    fn after(&mut self, millis: u64) -> String {
        self.try_after(millis).unwrap()
    }

    fn try_after(&mut self, millis: u64) -> Result<String> {
        self.now_millis += millis;
        let source = self.source.as_mut().unwrap();
        let availability = source.begin_batch(self.now_millis as i64 * 1000)?;
        if availability != Availability::Batch {
            return Ok(format!("{availability:?}"));
        }
        self.take_rows()
    }

    /// The rows of the batch that has begun.
    fn take_rows(&mut self) -> Result<String> {
        let (source, mut rows) = (self.source.as_mut().unwrap(), Vec::new());
        while let Some(split) = source.next_split()? {
            let report = split.decode(&mut |batch| {
                for row in 0..batch.num_rows() {
                    let values = batch.columns().iter().map(|it| array_value_to_string(it, row));
                    rows.push(values.collect::<Result<Vec<_>, _>>()?.join(","));
                }
                Ok(())
            })?;
            self.malformed.extend(report.examples.iter().map(ToString::to_string));
        }
        Ok(rows.join(" "))
    }

    fn polls<const N: usize>(&mut self) -> [String; N] {
        std::array::from_fn(|_| self.after(100))
    }

    fn warnings(&mut self) -> Vec<String> {
        self.source.as_mut().unwrap().take_warnings()
    }
}

#[test]
fn files_come_by_time_then_name_and_an_empty_one_is_a_batch() {
    let mut fixture = Fixture::new();
    fixture.append("z/y.csv", "a,1");
    fixture.now_millis += 1;
    for (name, text) in
        [("b", "v,k\n2,b\n"), ("a", ""), ("_c", "x,0"), (".d/e", "x,0"), ("f.tmp", "x,0")]
    {
        fixture.append(name, text);
    }
    fixture.open(fixture.spec(&[("path", "."), ("maxFilesPerTrigger", "1")]), true);
    assert_eq!(fixture.after(0), "a,1");
    fixture.append("b", "3,grown\n");
    fixture.append("later", "c,3\n");
    assert_eq!(fixture.polls(), ["", "b,2", "CaughtUp"]);
}

#[test]
fn the_backlog_is_the_bytes_that_are_listed_and_not_handed_out() {
    let mut fixture = Fixture::new();
    let backlog = |fixture: &Fixture| fixture.source.as_ref().unwrap().backlog().bytes;
    fixture.append("a", "a,1\n");
    fixture.append("b", "b,22\n");
    fixture.open(fixture.spec(&[("path", "."), ("maxFilesPerTrigger", "1")]), false);
    assert_eq!(backlog(&fixture), None);
    assert_eq!((fixture.after(0).as_str(), backlog(&fixture)), ("a,1", Some(5)));
    assert_eq!((fixture.after(0).as_str(), backlog(&fixture)), ("b,22", Some(0)));
    // Of a file that has grown, only the new part counts.
    fixture.append("a", "a,3\n");
    fixture.append("b", "b,4444\n");
    assert_eq!((fixture.after(100).as_str(), backlog(&fixture)), ("a,3", Some(7)));
}

#[test]
fn a_single_file_and_a_table_end() {
    let mut fixture = Fixture::new();
    fixture.append("_empty", "");
    fixture.append("rows", "a,1");
    fixture.open(fixture.spec(&[("path", "_empty")]), false);
    assert_eq!(fixture.polls(), ["", "Ended"]);
    fixture.open(SourceSpec { is_table: true, ..fixture.spec(&[("path", ".")]) }, false);
    assert_eq!(fixture.polls(), ["a,1", "Ended"]);
}

#[test]
fn a_glob_takes_what_matches_as_it_comes() {
    let mut fixture = Fixture::new();
    for name in ["_in/1/a.csv", "_in/1/_a.csv", "_in/1/a.txt", "_in/.2/a.csv"] {
        fixture.append(name, "a,1\n");
    }
    fixture.open(fixture.spec(&[("path", "./_in/*/*.csv")]), false);
    assert_eq!(fixture.polls(), ["a,1", "Idle"]);
    fixture.append("_in/1/b.csv", "b,2\n");
    assert_eq!(fixture.polls(), ["b,2", "Idle"]);

    fixture.append("_in/c.csv", "c,3\n");
    std::os::unix::fs::symlink("..", fixture.path("_in/1/loop")).unwrap();
    fixture.open(fixture.spec(&[("path", "_in/**/*.csv")]), true);
    assert_eq!(fixture.polls(), ["a,1 b,2 c,3", "CaughtUp"]);
}

#[test]
fn a_copy_in_progress_is_not_read() {
    let mut fixture = Fixture::watching();
    fixture.append("x.csv._COPYING_", "a,1\n");
    assert_eq!(fixture.after(5000), "Idle");
    fixture.append("x.csv._COPYING_", "b,2\n");
    fixture.rename("x.csv._COPYING_", "x.csv");
    assert_eq!(fixture.polls(), ["a,1 b,2", "Idle"]);
}

#[test]
fn half_a_line_waits_for_the_rest() {
    let mut fixture = Fixture::watching();
    fixture.append("x.csv", "v,k\n1,a\n2");
    assert_eq!([fixture.after(0), fixture.after(500)], ["a,1", "Idle"]);
    fixture.append("x.csv", "5,b\n3,\"c\n");
    assert_eq!(fixture.polls(), ["b,25", "Idle"]);
    fixture.append("x.csv", "\"\n");
    assert_eq!(fixture.polls(), ["c\n,3", "Idle"]);
}

#[test]
fn a_line_that_goes_on_after_it_was_taken_is_reported() {
    let mut fixture = Fixture::watching();
    fixture.append("x.csv", "a,1\nb,2");
    assert_eq!([fixture.after(0), fixture.after(900), fixture.after(100)], ["a,1", "Idle", "b,2"]);
    fixture.append("x.csv", "5\nc,3");
    assert_eq!([fixture.after(100), fixture.after(1000)], ["", "c,3"]);
    fixture.append("x.csv", "\r\nd,4\n");
    assert_eq!(fixture.after(100), "d,4");
    assert_eq!(fixture.malformed.len(), 1);
    assert!(fixture.malformed[0].starts_with("x.csv, line 2: '5' is the rest of a line"));
}

#[test]
fn a_rotated_file_is_read_on_and_an_overwritten_one_anew() {
    let mut fixture = Fixture::watching();
    fixture.append("log", "a,1\n");
    assert_eq!(fixture.after(100), "a,1");
    fixture.append("log", "b,2\n");
    fixture.rename("log", "log.1");
    fixture.now_millis += 1;
    fixture.append("log", "a,1\n");
    assert_eq!(fixture.polls(), ["b,2 a,1", "Idle"]);
    assert!(fixture.warnings().is_empty());

    File::create(fixture.path("log")).unwrap();
    fixture.append("log", "c,3\nd,4\n");
    assert_eq!(fixture.polls(), ["c,3 d,4", "Idle"]);
    assert_eq!(
        fixture.warnings(),
        ["log was overwritten, so its new rows count beside its old ones"]
    );
}

#[test]
fn an_old_file_that_arrives_late_is_read_and_a_deleted_one_is_named() {
    let mut fixture = Fixture::new();
    fixture.append("a", "a,1\n");
    fixture.append("b", "b,2\n");
    let options = [("path", "."), ("maxFilesPerTrigger", "1"), ("failOnDataLoss", "false")];
    fixture.open(fixture.spec(&options), false);
    assert_eq!(fixture.after(100), "a,1");
    fs::remove_file(fixture.path("b")).unwrap();
    fixture.now_millis -= 60_000;
    fixture.append("old", "k,w\nc,3\n");
    fixture.now_millis += 60_000;
    assert_eq!(fixture.polls(), ["", "c,", "Idle"]);
    let warnings = fixture.warnings();
    assert_eq!(
        warnings[0],
        "b was moved or deleted before all of it was read; going on with what is left"
    );
    assert!(warnings[1].starts_with("old has no column `v`, which is null"));
}

#[test]
fn a_compressed_file_is_waited_for_but_not_for_ever() {
    let mut fixture = Fixture::watching();
    let (first, second) = (gzip("aaaa,1\nbbbb,2\nc"), gzip("ccc,3\n"));
    fixture.append("x.gz", [&first[..], &second[..5]].concat());
    assert_eq!([fixture.after(0), fixture.after(5000)], ["aaaa,1 bbbb,2", "Idle"]);
    fixture.append("x.gz", &second[5..]);
    assert_eq!([fixture.after(100), fixture.after(1000)], ["Idle", "cccc,3"]);

    fixture.append("y.gz", &second[..12]);
    assert_eq!(fixture.polls(), ["", "Idle"]);
    assert!(fixture.try_after(10_000).unwrap_err().message().starts_with("y.gz is cut short"));
}

#[test]
fn a_large_file_is_cut_into_batches_by_size() {
    let fixture = Fixture::new();
    fixture.append("big", format!("{}\n", "x".repeat(1023)).repeat(66 << 10));
    let spec = SourceSpec {
        format: Some("text".to_owned()),
        columns: None,
        ..fixture.spec(&[("path", "big")])
    };
    let mut source = define(spec).unwrap().open(Scan::default()).unwrap();
    let mut batches = Vec::new();
    while source.begin_batch(0).unwrap() == Availability::Batch {
        let splits = std::iter::from_fn(|| source.next_split().unwrap());
        batches.push(splits.map(|split| split.decode(&mut |_| Ok(())).unwrap().rows).sum::<u64>());
    }
    assert_eq!(batches.iter().sum::<u64>(), 66 << 10);
    assert_eq!((batches.len(), batches[0] >> 10), (2, 64));
}

#[test]
fn a_path_alone_gives_the_format_and_the_columns() {
    let fixture = Fixture::new();
    for (name, text, expected) in [
        ("a.JSON.gz", gzip("{\"n\":1}"), "json n"),
        ("b.log", b"{\"n\":1}\n".to_vec(), "json n"),
        ("c", b"k;v\na;1\n".to_vec(), "csv k v"),
        ("d.log", b"one, two\nthree, four\n".to_vec(), "text value"),
    ] {
        fixture.append(name, text);
        let source =
            define(SourceSpec { format: None, columns: None, ..fixture.spec(&[("path", name)]) })
                .unwrap();
        let names: Vec<_> = source.schema().fields().iter().map(|it| it.name().clone()).collect();
        assert_eq!(source.describe().replace(&format!("'{name}'"), &names.join(" ")), expected);
    }
}

#[test]
fn refusals_name_the_cause() {
    let fixture = Fixture::new();
    fixture.append("events.csv", "k,w\n");
    for (options, expected) in [
        (&[("path", "event.csv")][..], "did you mean `events.csv`?"),
        (&[("pth", ".")], "did you mean `path`?"),
        (&[("path", "events.csv")], "events.csv has no column `v`"),
        (&[("path", "nowhere/*.csv")], "there is no file or directory"),
        (&[("path", "gs://bucket/x")], "gs:// addresses are not supported"),
        (&[("path", "{a,b/c}")], "braces have to close within one name"),
        (&[("path", "."), ("decimal", ","), ("thousands", ",")], "are the same character"),
        (&[("path", "."), ("multiLine", "false")], "cannot be turned off"),
        (&[("path", "."), ("inferSchema", "yes")], "'true' or 'false'"),
        (&[("path", "."), ("maxFilesPerTrigger", "0")], "a number above 0"),
        (&[("path", "."), ("timestampFormat", "epoch_ms")], "'epoch_millis'"),
    ] {
        let error = define(fixture.spec(options)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn braces_give_choices() {
    let mut fixture = Fixture::new();
    for (name, text) in
        [("a/x.csv", "a,1"), ("b/x.tsv", "b,2"), ("b/x.txt", "c,3"), ("c/x.csv", "d,4")]
    {
        fixture.append(name, text);
    }
    fixture.open(fixture.spec(&[("path", "{a,b}/*.{csv,t{s,z}v}")]), true);
    assert_eq!(fixture.polls(), ["a,1 b,2", "CaughtUp"]);
}

#[test]
fn half_a_line_is_unread_until_it_is_taken_or_lost() {
    let mut fixture = Fixture::watching();
    let has_unread = |fixture: &Fixture| fixture.source.as_ref().unwrap().has_unread();
    fixture.append("x.csv", "a,1\nb,2");
    assert_eq!((fixture.polls(), has_unread(&fixture)), (["a,1", "Idle"].map(String::from), true));
    assert_eq!((&*fixture.after(1000), has_unread(&fixture)), ("b,2", false));
    fixture.append("y.csv", "c,3");
    assert_eq!(fixture.polls(), ["", "Idle"]);
    fs::remove_file(fixture.path("y.csv")).unwrap();
    let error = fixture.try_after(100).unwrap_err();
    assert_eq!(error.message(), "y.csv was moved or deleted before all of it was read");
}

#[test]
fn the_extent_counts_stored_bytes_where_there_is_an_end() {
    let mut fixture = Fixture::watching();
    let packed = gzip(&"b,2\n".repeat(100));
    fixture.append("a", "a,1\n");
    fixture.append("b", &packed);
    let extent = |fixture: &mut Fixture| {
        fixture.after(0);
        fixture.source.as_ref().unwrap().extent()
    };
    assert_eq!(extent(&mut fixture), None);
    fixture.open(fixture.spec(&[("path", "."), ("maxFilesPerTrigger", "1")]), true);
    let total = 4 + packed.len() as u64;
    assert_eq!([(); 2].map(|()| extent(&mut fixture)), [Some((4, total)), Some((total, total))]);
}

#[test]
fn a_declaration_reads_as_inference_did() {
    let mut fixture = Fixture::new();
    fixture.append("x.csv", "Sales\n\nk;v\nZürich;1,5\nBern;1.200\n");
    let spec = SourceSpec { format: None, columns: None, ..fixture.spec(&[("path", "x.csv")]) };
    let inferred = define(spec).unwrap();
    let (format, options) = inferred.declaration();
    let options: Vec<_> = options.iter().map(|(key, value)| (&**key, &**value)).collect();
    let expected =
        [("path", "x.csv"), ("header", "true"), ("sep", ";"), ("skipRows", "2"), ("decimal", ",")];
    assert_eq!((&*format, &options[..]), ("csv", &expected[..]));
    fixture.open(SourceSpec { columns: Some(inferred.schema()), ..fixture.spec(&options) }, false);
    assert_eq!(fixture.after(0), "Zürich,1.5 Bern,1200.0");
    assert!(fixture.warnings().is_empty());
}

#[test]
fn a_parquet_file_is_waited_for_until_it_has_its_footer() {
    let mut fixture = Fixture::new();
    fixture.open(
        SourceSpec { format: Some("parquet".to_owned()), ..fixture.spec(&[("path", ".")]) },
        false,
    );
    let other = Fixture::new();
    folders::write(&other, "parquet", &[], &[(Some("a"), Some(1))]);
    let whole =
        fs::read(fs::read_dir(other.path(".")).unwrap().next().unwrap().unwrap().path()).unwrap();
    fixture.append("x.parquet", &whole[..40]);
    assert_eq!([fixture.after(0), fixture.after(5000)], ["", "Idle"]);
    fixture.append("x.parquet", &whole[40..]);
    assert_eq!(fixture.polls(), ["a,1", "Idle"]);
    fixture.append("y.parquet", &whole[..40]);
    assert_eq!(fixture.polls(), ["", "Idle"]);
    assert!(fixture.try_after(10_000).unwrap_err().message().starts_with("y.parquet is cut short"));
}

#[test]
fn rate_gives_each_second_when_it_is_over() {
    let mut fixture = Fixture::new();
    let spec = fixture.spec(&[("rowsPerSecond", "3")]);
    fixture.open(SourceSpec { format: Some("rate".to_owned()), columns: None, ..spec }, false);
    assert_eq!([fixture.after(0), fixture.after(999)], ["Idle", "Idle"]);
    let first = "2025-03-03T12:00:00Z,0 2025-03-03T12:00:00.333Z,1 2025-03-03T12:00:00.667Z,2";
    assert_eq!(fixture.after(1), first);
    assert!(fixture.after(2500).ends_with(" 2025-03-03T12:00:02.667Z,8"));
}

fn read_pipe(pipe: &Arc<Pipe>) -> Fixture {
    let options = ReadOptions::new(Format::Csv, &Options::default(), &[], Zone::UTC, 1 << 20);
    let layout = Layout::declared(options.unwrap(), keys_and_values()).unwrap();
    let decoder = Decoder::new(layout, both_columns(), ReadContext::default()).unwrap();
    let source = PipeSource::new(pipe, decoder, &Default::default()).unwrap();
    Fixture { source: Some(Box::new(source)), ..Fixture::new() }
}

fn next_non_idle(fixture: &mut Fixture) -> String {
    std::iter::repeat_with(|| fixture.after(0)).find(|outcome| outcome != "Idle").unwrap()
}

#[test]
fn a_pipe_gives_rows_as_they_come_to_all_its_readers() {
    let (reader, mut writer) = io::pipe().unwrap();
    let pipe = Pipe::new("stdin", None, false, || Ok(reader));
    let [mut first, mut second] = [&pipe, &pipe].map(read_pipe);
    assert_eq!(first.after(0), "Idle");
    writer.write_all(b"a,1\nb,").unwrap();
    assert_eq!(next_non_idle(&mut first), "a,1");
    writer.write_all(b"2").unwrap();
    drop(writer);
    assert_eq!([(); 2].map(|()| next_non_idle(&mut first)), ["b,2", "Ended"]);
    assert_eq!([(); 2].map(|()| next_non_idle(&mut second)), ["a,1 b,2", "Ended"]);
}

#[test]
fn what_inference_peeks_at_is_still_read() {
    let pipe = Pipe::new("stdin", None, true, || Ok(io::Cursor::new(gzip("k,v\na,1\n"))));
    assert_eq!(pipe.peek(100, 1).unwrap(), (b"k,v\na,1\n".to_vec(), true));
    assert_eq!(read_pipe(&pipe).polls(), ["a,1", "Ended"]);
}

#[test]
fn a_pipe_is_read_no_faster_than_it_is_taken() {
    use std::io::Read;
    let pipe = Pipe::new("stdin", None, true, || Ok(io::repeat(b'\n').take(64 << 20)));
    let (text, is_all) = pipe.peek(usize::MAX, 1).unwrap();
    assert_eq!((text.len() >> 20, is_all), (16, false));
}

#[test]
fn a_file_that_is_packed_or_unpacked_after_it_was_read_is_the_same() {
    let mut fixture = Fixture::watching();
    fixture.append("a.csv", "a,1\n");
    fixture.append("b.csv.gz", gzip("b,2\n"));
    assert_eq!(fixture.after(100), "a,1 b,2");
    fixture.append("a.csv.gz", gzip("a,1\n"));
    fixture.append("b.csv", "b,2\n");
    fs::remove_file(fixture.path("a.csv")).unwrap();
    assert_eq!([fixture.after(100), fixture.after(5000)], ["Idle", "Idle"]);
    fixture.append("b.csv", "c,3\n");
    assert_eq!(
        [fixture.after(100), fixture.after(5000)].join(" ").replace("Idle", "").trim(),
        "c,3"
    );
    assert!(fixture.warnings().is_empty());
}

#[test]
fn a_source_covers_what_it_would_list() {
    let fixture = Fixture::new();
    fixture.append("in/a.csv", "a,1\n");
    fixture.append("in/b.txt", "b,2\n");
    std::os::unix::fs::symlink("in", fixture.path("link")).unwrap();
    for (path, covered, spared) in [
        ("in", ["in", "./x/../in/out/new", "link/out"], ["in2", "in/_out", "in/../out"]),
        ("in/*.csv", ["in", "in/a.csv", "in/new.csv"], ["in/out", "in/b.txt", "."]),
        ("link/**/*.csv", ["in/out", "in/x/y", "in/a.csv"], ["in/x/.y", "in/b.txt", "out"]),
        ("in/a.csv", ["in/a.csv", "link/a.csv", "in/./a.csv"], ["in", "in/out", "in/b.txt"]),
    ] {
        let source = define(fixture.spec(&[("path", path)])).unwrap();
        let covers = |name| source.covers(&fixture.path(name));
        assert_eq!((covered.map(covers), spared.map(covers)), ([true; 3], [false; 3]), "{path}");
    }
}

#[test]
fn a_clear_header_vouches_for_a_file_without_rows() {
    let mut fixture = Fixture::new();
    fixture.append("a.csv", "k,v\n");
    fixture.append("b.csv", "k,v\na,1\n");
    fixture.open(SourceSpec { columns: None, ..fixture.spec(&[("path", ".")]) }, true);
    assert_eq!((&*fixture.after(0), fixture.warnings().len()), ("a,1", 0));
}
