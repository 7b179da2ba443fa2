//! Files of JSON Lines or CSV, plain or compressed.

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use flate2::write::GzEncoder;
use weirql_types::{OptionSpec, Options, Result, Zone, one_of};

use super::csv::{ESCAPE_FORMULAS, NULL_VALUE, SEPARATOR};
use super::{Csv, FileEncoder, FileWriter, Naming, WriterSpec, json_objects, text_slices};

/// Text is passed on once there is this much, so that small writes share a system call.
const BUFFER_SIZE: usize = 256 << 10;

const COMPRESSION: OptionSpec = OptionSpec::choice(
    "compression",
    &["none", "gzip", "zstd"],
    "compresses the whole file, whose name then ends in `.gz` or `.zst`",
)
.with_default("none");
const HEADER: OptionSpec = OptionSpec::boolean(
    "header",
    "whether each file starts with the column names. Spark's default is `false`",
)
.with_default("true");
const ARRAY: OptionSpec =
    OptionSpec::boolean("array", "`true` writes one array, instead of one object on each line")
        .with_default("false");

pub(crate) const JSON: WriterSpec = WriterSpec {
    options: &[COMPRESSION],
    copy_options: &[ARRAY],
    copy_names: &["json", "jsonl", "ndjson"],
    extensions: &["json", "json.gz", "json.zst"],
    encoder: |options, zone| {
        encoder(Lines::Json { zone, is_array: options.is_on(&ARRAY)? }, options)
    },
};

pub(crate) const CSV: WriterSpec = WriterSpec {
    options: &[HEADER, SEPARATOR, NULL_VALUE, ESCAPE_FORMULAS, COMPRESSION],
    copy_options: &[],
    copy_names: &["csv", "tsv"],
    extensions: &["csv", "csv.gz", "csv.zst"],
    encoder: |options, zone| {
        let (header, csv) = (options.is_on(&HEADER)?, Csv::from_options(options, zone)?);
        encoder(Lines::Csv { csv, header }, options)
    },
};

#[derive(Clone, Debug)]
enum Lines {
    /// With `is_array`, the lines are the elements of one array.
    Json {
        zone: Zone,
        is_array: bool,
    },
    Csv {
        csv: Csv,
        header: bool,
    },
}

#[derive(Clone, Copy, Debug)]
enum Compression {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Debug)]
struct TextFile {
    lines: Lines,
    compression: Compression,
}

fn encoder(lines: Lines, options: &Options) -> Result<Arc<dyn FileEncoder>> {
    let expected = one_of(COMPRESSION.choices());
    let compression =
        options.or_default(&COMPRESSION, &expected, |name| match name.to_lowercase().as_str() {
            "none" | "uncompressed" => Some(Compression::None),
            "gzip" => Some(Compression::Gzip),
            "zstd" => Some(Compression::Zstd),
            _ => None,
        })?;
    Ok(Arc::new(TextFile { lines, compression }))
}

impl FileEncoder for TextFile {
    fn extension(&self) -> String {
        let format = if matches!(self.lines, Lines::Json { .. }) { "json" } else { "csv" };
        match self.compression {
            Compression::None => format.to_owned(),
            Compression::Gzip => format!("{format}.gz"),
            Compression::Zstd => format!("{format}.zst"),
        }
    }

    fn naming(&self) -> Naming {
        if matches!(self.lines, Lines::Json { .. }) { Naming::Json } else { Naming::Csv }
    }

    fn writer(&self, out: Out, schema: &SchemaRef) -> Result<Box<dyn FileWriter>> {
        let stream = match self.compression {
            Compression::None => Stream::Plain(out),
            Compression::Gzip => Stream::Gzip(GzEncoder::new(out, flate2::Compression::default())),
            Compression::Zstd => Stream::Zstd(
                zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(write_error)?,
            ),
        };
        let mut text = Vec::new();
        if let Lines::Csv { csv, header: true } = &self.lines {
            csv.header(schema, &mut text);
        }
        Ok(Box::new(Writer { lines: self.lines.clone(), text, stream, has_rows: false }))
    }
}

type Out = Box<dyn Write + Send>;

enum Stream {
    Plain(Out),
    Gzip(GzEncoder<Out>),
    Zstd(zstd::Encoder<'static, Out>),
}

struct Writer {
    lines: Lines,
    text: Vec<u8>,
    stream: Stream,
    has_rows: bool,
}

impl Writer {
    fn write_buffer(&mut self) -> Result<()> {
        let out: &mut dyn Write = match &mut self.stream {
            Stream::Plain(out) => out,
            Stream::Gzip(out) => out,
            Stream::Zstd(out) => out,
        };
        out.write_all(&self.text).map_err(write_error)?;
        self.text.clear();
        Ok(())
    }
}

impl FileWriter for Writer {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for rows in text_slices(rows) {
            match &self.lines {
                Lines::Json { zone, is_array: false } => {
                    json_objects(&rows, *zone, b'\n', &mut self.text)?;
                }
                Lines::Json { zone, is_array: true } => {
                    let mut lines = Vec::new();
                    json_objects(&rows, *zone, b'\n', &mut lines)?;
                    for line in lines[..lines.len() - 1].split(|byte| *byte == b'\n') {
                        let is_first = !std::mem::replace(&mut self.has_rows, true);
                        self.text.extend_from_slice(if is_first { b"[\n" } else { b",\n" });
                        self.text.extend_from_slice(line);
                    }
                }
                Lines::Csv { csv, .. } => csv.rows(&rows, &mut self.text)?,
            }
            if self.text.len() >= BUFFER_SIZE {
                self.write_buffer()?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if let Lines::Json { is_array: true, .. } = self.lines {
            self.text.extend_from_slice(if self.has_rows { b"\n]\n" } else { b"[]\n" });
        }
        self.write_buffer()?;
        let out = match self.stream {
            Stream::Plain(out) => Ok(out),
            Stream::Gzip(encoder) => encoder.finish(),
            Stream::Zstd(encoder) => encoder.finish(),
        };
        out.and_then(|mut out| out.flush()).map_err(write_error)
    }
}

fn write_error(cause: std::io::Error) -> weirql_types::Error {
    weirql_types::Error::from_io("cannot write", cause)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, read_to_string};

    use arrow::array::{ArrayRef, Int32Array};

    use super::*;

    #[test]
    fn long_files_read_back_under_each_compression() {
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..30_000));
        let rows = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
        let expected: String = (0..30_000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
        for compression in [Compression::None, Compression::Gzip, Compression::Zstd] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let format =
                TextFile { lines: Lines::Json { zone: Zone::UTC, is_array: false }, compression };
            let mut writer =
                format.writer(Box::new(file.reopen().unwrap()), &rows.schema()).unwrap();
            writer.write(&rows).unwrap();
            writer.finish().unwrap();
            let file = File::open(file.path()).unwrap();
            let reader: Box<dyn Read> = match compression {
                Compression::None => Box::new(file),
                Compression::Gzip => Box::new(flate2::read::GzDecoder::new(file)),
                Compression::Zstd => Box::new(zstd::Decoder::new(file).unwrap()),
            };
            assert!(read_to_string(reader).unwrap() == expected, "{compression:?}");
        }
    }
}
