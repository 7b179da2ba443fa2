use std::fs;
use std::path::Path;

use weirql_formats::write::FileFormat;

use super::super::files::FileSinkFactory;
use super::*;
use crate::registry::Registry;

fn spec(
    format: &str,
    base_dir: &Path,
    pairs: &[(&str, &str)],
    partitioned_by: &[&str],
) -> SinkSpec {
    let mut options = Options::default();
    pairs.iter().for_each(|(key, value)| options.insert(key, value, None).unwrap());
    SinkSpec {
        format: format.to_owned(),
        options,
        partitioned_by: partitioned_by.iter().map(|name| name.to_string()).collect(),
        base_dir: base_dir.to_owned(),
        zone: Zone::UTC,
    }
}

pub(super) fn open(base_dir: &Path, partitioned_by: &[&str], replace: bool) -> Box<dyn Sink> {
    open_in(base_dir, partitioned_by, WriteMode { is_complete: replace, ..WriteMode::default() })
}

pub(super) fn open_in(base_dir: &Path, partitioned_by: &[&str], mode: WriteMode) -> Box<dyn Sink> {
    let spec = spec("csv", base_dir, &[("path", "out"), ("header", "false")], partitioned_by);
    Registry::BUILT_IN
        .define_sink(&spec)
        .unwrap()
        .open(schema(), mode, &QueryContext::default())
        .unwrap()
}

/// All that is below `folder`, in order of name: a part file as its text, and the rest by name.
pub(super) fn tree(folder: &Path) -> String {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let entries = paths.iter().map(|path| match path.file_name().unwrap().to_str().unwrap() {
        name if path.is_dir() => format!("{name}({})", tree(path)),
        name if name.starts_with("part-") && name.ends_with(".csv") => {
            fs::read_to_string(path).unwrap().trim_end().replace('\n', ";")
        }
        name if name.starts_with('.') => "hidden".to_owned(),
        name => name.to_owned(),
    });
    entries.collect::<Vec<_>>().join(" ")
}

#[test]
fn files_show_at_commit_in_batch_order() {
    let base = tempfile::tempdir().unwrap();
    let mut sink = open(base.path(), &[], false);
    commit(&mut *sink, 8, &[]);
    commit(&mut *sink, 9, &[(Some("a"), 1), (Some("b"), 2)]);
    fill(&mut *sink, 10, &[(Some("failed"), 0)]);
    commit(&mut *sink, 10, &[(Some("c"), 3)]);
    fill(&mut *sink, 11, &[(Some("d"), 4)]);
    assert_eq!(tree(base.path()), "out(hidden a,1;b,2 c,3)");
    drop(sink);
    assert_eq!(tree(base.path()), "out(a,1;b,2 c,3)");
}

#[test]
fn each_result_replaces_the_one_before_whichever_run_wrote_it() {
    let base = tempfile::tempdir().unwrap();
    commit(&mut *open(base.path(), &["k"], true), 0, &[(Some("a"), 1)]);
    let mut sink = open(base.path(), &["k"], true);
    commit(&mut *sink, 0, &[(Some("a"), 2), (Some("b"), 3), (Some("c"), 4)]);
    commit(&mut *sink, 1, &[(Some("b"), 5)]);
    assert_eq!(tree(base.path()), "out(k=b(5))");
    commit(&mut *sink, 2, &[]);
    assert_eq!(tree(base.path()), "out()");
}

#[test]
fn partition_values_stay_in_the_folder() {
    let base = tempfile::tempdir().unwrap();
    let each = [(Some("../../x"), 1), (None, 2), (Some("é 5%\n"), 3), (Some(""), 4)];
    commit(&mut *open(base.path(), &["K"], false), 0, &each);
    assert_eq!(
        tree(base.path()),
        "out(k=..%2F..%2Fx(1) k=__HIVE_DEFAULT_PARTITION__(2;4) k=é 5%25%0A(3))"
    );
}

#[test]
fn a_name_too_long_fails_the_whole_batch() {
    let base = tempfile::tempdir().unwrap();
    let mut sink = open(base.path(), &["k"], false);
    fill(&mut *sink, 0, &[(Some("a"), 7), (Some(&"x".repeat(5000)), 7)]);
    assert!(sink.commit().unwrap_err().message().starts_with("cannot create the folder"));
    drop(sink);
    assert!(["out()", "out(k=a())"].contains(&tree(base.path()).as_str()));
}

#[test]
fn rows_that_cannot_all_wait_go_to_further_files() {
    let base = tempfile::tempdir().unwrap();
    let spec = spec("csv", base.path(), &[("path", "out")], &["k"]);
    let format = FileFormat::new("csv", &spec.options, crate::sink::FILE_OPTIONS, Zone::UTC)
        .unwrap()
        .unwrap();
    let mut folder = FileSinkFactory::new(spec, format).unwrap();
    assert_eq!(folder.path(), Some(base.path().join("out")));
    folder.max_buffered = 0;
    let mut sink = folder.open(schema(), WriteMode::default(), &QueryContext::default()).unwrap();
    commit(&mut *sink, 0, &[(Some("a"), 1), (Some("b"), 2), (Some("a"), 3)]);
    assert_eq!(tree(base.path()), "out(k=a(n;1 n;3) k=b(n;2))");
}

#[test]
fn rows_that_wait_on_disk_go_to_one_file_for_each_folder_in_order() {
    let base = tempfile::tempdir().unwrap();
    let spec = spec("csv", base.path(), &[("path", "out"), ("header", "false")], &["k"]);
    let context = QueryContext::default();
    context.set_buffer_bytes(1);
    let folder = crate::sink::define_files(&spec).unwrap();
    let mut sink = folder.open(schema(), WriteMode::default(), &context).unwrap();
    sink.begin(&BatchInfo::default()).unwrap();
    let all = Vec::from_iter((0..120_000).map(|n| (Some(["a", "b"][n as usize % 2]), n)));
    all.chunks(8000).for_each(|part| sink.write(&rows(part)).unwrap());
    sink.commit().unwrap();
    let files = Vec::from_iter(std::fs::read_dir(base.path().join("out/k=b")).unwrap());
    let [Ok(file)] = &files[..] else { panic!("{files:?}") };
    let expected: String = (1..120_000).step_by(2).map(|n| format!("{n}\n")).collect();
    assert!(std::fs::read_to_string(file.path()).unwrap() == expected);
}

#[test]
fn refusals_touch_no_file() {
    let base = tempfile::tempdir().unwrap();
    let path = ("path", "out");
    for (format, options, partitioned_by, expected) in [
        ("parket", &[path][..], &[][..], "there is no sink format `parket`"),
        ("json", &[], &[], "the json sink needs a folder"),
        ("json", &[("path", "-")], &[], "the option `path` cannot be '-'"),
        ("json", &[path, ("header", "true")], &[], "the json sink has no option `header`"),
        (
            "json",
            &[path, ("compression", "snappy")],
            &[],
            "the option `compression` cannot be 'snappy'",
        ),
        ("csv", &[path, ("sep", "\"")], &[], "the option `sep` cannot be '\"'"),
        ("csv", &[path, ("nullValue", "a,b")], &[], "the option `nullValue` cannot be 'a,b'"),
        ("csv", &[path], &["x"], "the query has no column `x` to partition by"),
        ("csv", &[path], &["k", "K"], "PARTITIONED BY names `K` twice"),
        ("csv", &[path], &["k", "n"], "no column is left to write in the files"),
        ("noop", &[path], &[], "the noop sink has no option `path`"),
        ("noop", &[], &["k"], "the noop sink has no files to partition"),
    ] {
        let sink =
            Registry::BUILT_IN.define_sink(&spec(format, base.path(), options, partitioned_by));
        assert_eq!(sink.and_then(|sink| sink.check(&schema())).unwrap_err().message(), expected);
    }
    assert_eq!(tree(base.path()), "");
}
