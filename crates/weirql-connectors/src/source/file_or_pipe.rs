//! Defining a source that reads files or a pipe: its location, its format and its columns.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weirql_formats::read::{
    Decoder, Encoding, Ending, FileReader, Format, Inference, Inferred, Layout, OpenFile, Position,
    QuotedPath, ReadContext, ReadOptions, ScanColumn, SharedScan, Unpacked,
};
use weirql_types::{Error, OptionSpec, Result, TableStatistics, secret};

use super::files::discover::FileSet;
use super::files::discover::listing::Listing;
use super::files::discover::location::{self, Files, Location};
use super::files::read::{FileFetcher, FileSource};
use super::pipe::Pipe;
use super::pipe_source::PipeSource;
use super::{BATCH_BYTES, Fetcher, SAMPLE_BYTES, Scan, Source, SourceFactory, SourceSpec, infer};
use crate::store;

/// A pipe's columns are inferred from at most this much text.
const PIPE_SAMPLE: u64 = 4 << 20;

/// A format is detected from this much text.
const HEAD_BYTES: usize = 64 << 10;

/// The options that do not depend on the format.
pub(crate) const OPTIONS: &[OptionSpec] = &[
    OptionSpec::text("path", "a [file, directory or glob](sources.md#paths), or `-` for stdin")
        .required(),
    store::ENDPOINT,
    MAX_FILES,
    FOLLOW,
    FAIL_ON_DATA_LOSS,
    super::REFRESH,
    super::IDLE_TIMEOUT,
    OptionSpec::integer(
        SAMPLE_BYTES,
        "how many bytes of text to [infer](formats.md#what-inference-costs) the columns from",
    )
    .if_unset("all the input"),
];
const MAX_FILES: OptionSpec =
    OptionSpec::integer("maxFilesPerTrigger", "the most files in a micro-batch");
const FOLLOW: OptionSpec = OptionSpec::boolean(
    "follow",
    "keep reading a [log](logs.md) as it grows. Only for JSON, CSV and text, and not for a pipe or \
     a table",
)
.with_default("false");
const FAIL_ON_DATA_LOSS: OptionSpec = OptionSpec::boolean(
    "failOnDataLoss",
    "whether [lost input](sources.md#lost-input) fails the run",
)
.with_default("true");

#[derive(Debug)]
struct FileOrPipeFactory {
    path: String,
    /// The options that were set explicitly, and those that were detected.
    options: Vec<(String, String)>,
    input: Input,
    layout: Layout,
    inferred: Option<Value>,
    shared: Arc<SharedScan>,
}

/// The format and the columns that were inferred from the input, as a checkpoint stores them.
#[derive(Serialize, Deserialize)]
struct InferenceResult {
    format: String,
    columns: Option<Inferred>,
}

#[derive(Debug)]
enum Input {
    Files(FileSet),
    Pipe { pipe: Arc<Pipe>, is_stdin: bool },
}

pub(crate) fn define(spec: &SourceSpec, format: Option<Format>) -> Result<Arc<dyn SourceFactory>> {
    let options = &spec.options;
    let Some(path) = options.get("path") else {
        // A misspelt `path` is the likeliest cause.
        read_options(spec, format.unwrap_or(Format::Csv))?;
        return Err(Error::query("the source needs the option `path`").with_help(
            "add OPTIONS (path '...') with a file, a directory, a glob, or '-' for stdin",
        ));
    };
    let explicit = format.map(|format| read_options(spec, format)).transpose()?;
    let at_path = |error: Error| error.at(options.span("path"));
    let input = Input::new(spec, Location::find(path, spec).map_err(at_path)?)?;
    let earlier: Option<InferenceResult> =
        spec.inferred.as_ref().map(super::from_checkpoint).transpose()?;
    let earlier =
        earlier.filter(|it| format.is_none_or(|explicit| explicit.to_string() == it.format));
    let is_restored = earlier.is_some();
    let read = match (explicit, earlier.as_ref().and_then(|it| Format::named(&it.format))) {
        (Some(read), _) => read,
        (None, Some(format)) => read_options(spec, format)?,
        (None, None) => read_options(spec, input.detect_format(spec, path).map_err(at_path)?)?,
    };
    let read =
        read.in_folders(matches!(input, Input::Files(FileSet { files: Files::Under { .. }, .. })));
    let is_whole_lines = read.is_whole_lines();
    if !read.format().is_text() && matches!(input, Input::Pipe { .. }) {
        let why =
            if read.format() == Format::Parquet { ", since its index is at its end" } else { "" };
        let message = format!("{} cannot be read from a pipe{why}", read.format().title());
        return Err(at_path(Error::query(message)).with_help("give the file's path"));
    }
    if matches!(&input, Input::Files(set) if set.follows) && !read.format().is_text() {
        return Err(cannot_follow(spec, &format!("{} does not grow", read.format().a_file())));
    }
    let sample = options.parse(SAMPLE_BYTES, "a number of bytes above 0", |value| {
        value.parse().ok().filter(|bytes| *bytes > 0)
    })?;
    let mut layout = match (&spec.columns, options.flag("inferSchema")?) {
        (Some(columns), _) => Layout::declared(read, columns.clone())?,
        (None, Some(false)) => {
            return Err(Error::query("`inferSchema` is 'false', but no columns are declared")
                .with_help("declare the columns, as STRING to keep their text, or leave it out")
                .at(options.span("inferSchema")));
        }
        (None, _) => match earlier.and_then(|it| it.columns) {
            Some(columns) => columns.into_layout(read)?,
            None => input.infer(spec, read, path, sample.unwrap_or(u64::MAX)).map_err(at_path)?,
        },
    };
    if !is_restored {
        input.check(&layout).map_err(at_path)?;
    }
    let columns =
        Inferred::of(&layout)?.filter(|_| !is_whole_lines || layout.schema().fields().len() > 1);
    // Names without types are not worth keeping for the day when there are rows.
    let inferred = ((format.is_none() || columns.is_some()) && !layout.is_untyped())
        .then(|| json!(InferenceResult { format: layout.format().to_string(), columns }));
    let keys = [OPTIONS, &ReadOptions::declared(layout.format(), options)].concat();
    let explicit_value =
        |key: &str| options.get(key).or(options.get("delimiter").filter(|_| key == "sep"));
    let detected = layout.detected().iter().filter(|(key, _)| explicit_value(key).is_none());
    let mut all = super::explicit_options(options, &keys);
    all.extend(detected.cloned());
    all.retain(|(key, _)| key != SAMPLE_BYTES);
    if format.is_none() {
        // These are detected in each file anew, and stating them would bind the files to come.
        let is_per_file = |key: &str, value: &str| {
            matches!((key, value), ("skipRows" | "sep", _) | ("header", "true"))
        };
        let retained = all.iter().filter(|(key, value)| !is_per_file(key, value));
        let (name, format) = (secret::hide_in_urls(path), layout.format().to_string());
        layout = layout.with_quoted_path(QuotedPath {
            name,
            format,
            options: retained
                .map(|(key, value)| (key.clone(), secret::hide_in_urls(value)))
                .collect(),
        });
    }
    let (path, shared) = (path.to_owned(), Arc::default());
    Ok(Arc::new(FileOrPipeFactory { path, options: all, input, layout, inferred, shared }))
}

fn read_options(spec: &SourceSpec, format: Format) -> Result<ReadOptions> {
    let options = ReadOptions::new(format, &spec.options, OPTIONS, spec.zone, spec.record_size)?;
    Ok(options.with_memory_limit(spec.context.memory_limit()))
}

fn cannot_follow(spec: &SourceSpec, cause: &str) -> Error {
    Error::query(format!("{cause}, so there is nothing to `follow`"))
        .with_help("leave the option out")
        .at(spec.options.span("follow"))
}

impl Input {
    fn new(spec: &SourceSpec, location: Location) -> Result<Self> {
        let options = &spec.options;
        let encoding = ReadOptions::encoding(options)?;
        let files_per_batch = options.parse(MAX_FILES.name, "a number above 0", |value| {
            value.parse().ok().filter(|count| *count > 0)
        })?;
        let follows = options.is_on(&FOLLOW)?;
        let fails_on_data_loss = options.is_on(&FAIL_ON_DATA_LOSS)?;
        let in_files = |files: Files, bucket| {
            Self::Files(FileSet {
                ends: spec.is_table || (matches!(files, Files::One(_)) && !follows),
                files,
                bucket,
                base_dir: spec.base_dir.clone(),
                files_per_batch,
                batch_bytes: BATCH_BYTES,
                follows,
                fails_on_data_loss,
                folder_filter: None,
            })
        };
        let (pipe, is_stdin) = match location {
            _ if follows && spec.is_table => {
                return Err(cannot_follow(spec, "a table is read once"));
            }
            Location::Files(files) => return Ok(in_files(files, None)),
            Location::Bucket(..) if follows => {
                return Err(cannot_follow(spec, "an object does not grow"));
            }
            Location::Bucket(files, bucket) => return Ok(in_files(files, Some(bucket))),
            _ if follows => return Err(cannot_follow(spec, "a pipe is read until it is closed")),
            _ if files_per_batch.is_some() => {
                return Err(Error::query("a pipe has no files for `maxFilesPerTrigger` to count")
                    .with_help("leave the option out")
                    .at(options.span("maxFilesPerTrigger")));
            }
            Location::Stdin => (stdin(encoding)?, true),
            Location::Pipe(path) => {
                let name = location::display_name(&path, &spec.base_dir);
                (Pipe::new(&name, encoding, false, move || File::open(path)), false)
            }
        };
        Ok(Self::Pipe { pipe, is_stdin })
    }

    fn detect_format(&self, spec: &SourceSpec, path: &str) -> Result<Format> {
        let set = match self {
            Self::Files(set) => set,
            Self::Pipe { pipe, .. } => {
                return Ok(Format::of_text(Path::new(path), &pipe.peek(HEAD_BYTES, 1)?.0));
            }
        };
        let first = first_files(set)?.find(|file| !file.as_ref().is_ok_and(|file| file.len == 0));
        let Some(file) = first.transpose()? else {
            return Format::of_path(Path::new(path)).ok_or_else(|| nothing_to_infer(path));
        };
        let name = Path::new(&*file.name);
        match Format::of_file(&file).or_else(|| Format::of_path(name)) {
            Some(format) => Ok(format),
            None => Ok(Format::of_text(name, &read_start(spec, &file, HEAD_BYTES)?)),
        }
    }

    fn infer(
        &self,
        spec: &SourceSpec,
        read: ReadOptions,
        path: &str,
        limit: u64,
    ) -> Result<Layout> {
        let format = read.format();
        let is_whole_lines = read.is_whole_lines();
        let first_lines = read.lines_to_infer();
        let mut inference = Inference::new(read)?;
        let mut failure = None;
        match self {
            Self::Files(set) if is_whole_lines => infer::add_folders(&mut inference, set)?,
            _ if is_whole_lines => {}
            Self::Pipe { pipe, .. } => {
                let (text, is_all) = pipe.peek(limit.min(PIPE_SAMPLE) as usize, first_lines)?;
                if is_all {
                    inference.end_input();
                }
                inference.add_text(&pipe.name, &text, is_all)?;
            }
            Self::Files(set) if !format.is_text() => {
                infer::add_folders(&mut inference, set)?;
                for file in first_files(set)? {
                    // The file may still be being written. If not, the run fails on it.
                    failure = failure.or(inference.add_typed(&file?).err());
                }
            }
            Self::Files(set) => {
                infer::add_folders(&mut inference, set)?;
                let encoding = ReadOptions::encoding(&spec.options)?;
                infer::add_texts(&mut inference, set, encoding, limit)?;
            }
        }
        inference.finish().ok_or_else(|| failure.unwrap_or_else(|| nothing_to_infer(path)))
    }

    /// Refuses a single file whose start shows that it cannot fill the columns, and text with
    /// columns that neither its lines nor its folders give.
    fn check(&self, layout: &Layout) -> Result<()> {
        let Self::Files(set) = self else { return Ok(()) };
        let is_one = matches!(set.files, Files::One(_));
        if !is_one && layout.format() != Format::Text {
            return Ok(());
        }
        let all = (0..layout.schema().fields().len())
            .map(|index| ScanColumn { index, dictionary: false });
        let decoder = Decoder::new(
            layout.clone(),
            all.collect(),
            ReadContext { has_one_input: true, ..ReadContext::default() },
        )?;
        if !is_one {
            let first = Listing::of(set)?.files.into_iter().next();
            return first.map_or(Ok(()), |(path, _)| decoder.within(&set.folders(&path)).map(drop));
        }
        for file in first_files(set)? {
            FileReader::new(decoder.clone(), file?, Position::default(), Ending::Closed).step()?;
        }
        Ok(())
    }
}

/// The process's stdin, which all its sources share.
fn stdin(encoding: Option<&'static Encoding>) -> Result<Arc<Pipe>> {
    static STDIN: OnceLock<Arc<Pipe>> = OnceLock::new();
    let pipe = STDIN.get_or_init(|| {
        let found =
            io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
        Pipe::new("stdin", encoding, found.is_ok_and(|found| found.is_file()), || Ok(io::stdin()))
    });
    if pipe.encoding != encoding {
        return Err(Error::query("another source reads stdin in another encoding")
            .with_help("give both the same `encoding`"));
    }
    Ok(pipe.clone())
}

fn first_files(set: &FileSet) -> Result<impl Iterator<Item = Result<OpenFile>>> {
    let mut files = Listing::of(set)?.files;
    files.sort_by_key(|(_, stamp)| stamp.len == 0);
    let opened = files.into_iter().filter_map(|(path, stamp)| set.open(&path, stamp).transpose());
    Ok(opened.map(|opened| opened.map(|(file, _)| file)))
}

/// Up to `len` bytes of a file's text.
fn read_start(spec: &SourceSpec, file: &OpenFile, len: usize) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let unpacked = Unpacked::new(file.reader(0), ReadOptions::encoding(&spec.options)?);
    match unpacked.and_then(|all| all.take(len as u64).read_to_end(&mut text)) {
        Err(cause) if text.is_empty() => Err(file.error(cause)),
        _ => Ok(text),
    }
}

fn nothing_to_infer(path: &str) -> Error {
    Error::query(format!("'{path}' has no well-formed rows to infer columns from"))
        .with_help("declare them, as in CREATE STREAM events (ts TIMESTAMP, n BIGINT) USING ...")
}

impl SourceFactory for FileOrPipeFactory {
    fn schema(&self) -> SchemaRef {
        self.layout.schema().clone()
    }

    fn ends(&self) -> bool {
        !matches!(self.input, Input::Files(FileSet { ends: false, .. }))
    }

    fn reads_stdin(&self) -> bool {
        matches!(self.input, Input::Pipe { is_stdin: true, .. })
    }

    fn covers(&self, path: &Path) -> bool {
        let Input::Files(set) = &self.input else { return false };
        set.bucket.is_some() == store::is_remote(path) && location::covers(&set.files, path)
    }

    fn format_name(&self) -> String {
        self.layout.format().to_string()
    }

    fn describe(&self) -> String {
        format!("{} '{}'", self.layout.format(), self.path)
    }

    fn declaration(&self) -> (String, Vec<(String, String)>) {
        (self.layout.format().to_string(), self.options.clone())
    }

    fn inferred(&self) -> Option<Value> {
        self.inferred.clone()
    }

    fn statistics(&self) -> Option<TableStatistics> {
        let Input::Files(set) = &self.input else { return None };
        let has_mode = self.options.iter().any(|(key, _)| key == "mode");
        super::table_statistics::of_files(set, &self.layout, has_mode)
    }

    fn open(&self, scan: Scan) -> Result<Box<dyn Source>> {
        let decoder = self.decoder(scan.clone())?;
        Ok(match &self.input {
            Input::Pipe { pipe, .. } => Box::new(PipeSource::new(pipe, decoder, &scan.context)?),
            Input::Files(set) => {
                let source = FileSource::new(set.for_query(&scan.context), decoder, &scan);
                Box::new(source.sharing(&self.shared, &scan))
            }
        })
    }

    fn can_be_fetched(&self) -> bool {
        matches!(&self.input, Input::Files(set) if !set.follows)
    }

    fn fetcher(&self, scan: Scan) -> Result<Box<dyn Fetcher>> {
        let Input::Files(set) = &self.input else {
            return Err(Error::io(
                format_args!("a worker cannot read '{}'", self.path),
                "it is a pipe there",
            ));
        };
        Ok(Box::new(FileFetcher::new(set.for_query(&scan.context), self.decoder(scan)?)))
    }
}

impl FileOrPipeFactory {
    fn decoder(&self, scan: Scan) -> Result<Arc<Decoder>> {
        let has_one_input = match &self.input {
            Input::Pipe { .. } => true,
            Input::Files(set) => matches!(set.files, Files::One(_)),
        };
        let read_context = ReadContext {
            has_one_input,
            keeps_rejects: scan.keep_rejects,
            is_followed: matches!(&self.input, Input::Files(set) if set.follows),
            decodes_on_workers: scan.decodes_on_workers,
            is_pipe: matches!(self.input, Input::Pipe { .. }),
            memory_limit: scan.context.memory_limit(),
        };
        Decoder::new(self.layout.clone(), scan.columns, read_context)
    }
}
