//! Tests of whole inputs, from stored bytes to rows.

mod blocks;
mod csv;
mod inference;
mod json;
mod limits;
mod parquet;
mod pushdown;
mod round_trip;
mod sharing;
mod sizes;
mod text;
mod values;
mod width;

use std::io::{Read, Write};
use std::sync::Arc;

use arrow::array::{RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, Schema};
use weirql_types::{Options, Result, Zone, display, type_name};

use super::*;

/// How to read an input.
#[derive(Clone)]
struct ReadCase {
    format: Format,
    /// Inferred if there are none.
    columns: Vec<(&'static str, DataType)>,
    /// The text to infer them from, in the place of the input.
    sample: Option<String>,
    options: Options,
    scan: Option<Vec<ScanColumn>>,
    split_size: usize,
    record_size: usize,
    memory_limit: Option<u64>,
}

/// What came of it.
#[derive(Debug, Default)]
struct Outcome {
    /// As in `a bigint, b string`.
    schema: String,
    batches: Vec<RecordBatch>,
    /// As JSON.
    rows: Vec<String>,
    malformed: u64,
    nulled: u64,
    examples: Vec<String>,
    rejects: Vec<String>,
    warnings: Vec<String>,
    splits: usize,
}

impl ReadCase {
    fn new(format: Format, columns: &[(&'static str, DataType)]) -> Self {
        let (columns, options) = (columns.to_vec(), Options::default());
        let (split_size, record_size) = (1 << 20, 1 << 20);
        let (sample, scan, memory_limit) = (None, None, None);
        Self { format, columns, sample, options, scan, split_size, record_size, memory_limit }
    }

    fn option(mut self, key: &str, value: &str) -> Self {
        self.options.insert(key, value, None).unwrap();
        self
    }

    fn in_splits_of(&self, split_size: usize) -> Self {
        Self { split_size, ..self.clone() }
    }

    fn file(&self, bytes: impl AsRef<[u8]>) -> Outcome {
        self.try_file(bytes).unwrap()
    }

    fn error(&self, bytes: impl AsRef<[u8]>) -> String {
        self.try_file(bytes).unwrap_err().to_string()
    }

    fn try_file(&self, bytes: impl AsRef<[u8]>) -> Result<Outcome> {
        let file = open(bytes.as_ref());
        let decoder = self.decoder(&file)?;
        let mut reader =
            FileReader::new(decoder.clone(), file, Position::default(), Ending::Closed);
        let mut sized_splits = Vec::new();
        loop {
            match reader.step()? {
                Step::Split(sized) => sized_splits.push(sized),
                Step::CutShort(error) => return Err(error),
                Step::Done => return Outcome::of(&decoder, sized_splits),
                Step::LineWaits | Step::Changed => panic!("a closed file has no line to wait for"),
            }
        }
    }

    /// The batches of a file, without the text of their rows, which may be large.
    fn batches(&self, bytes: impl AsRef<[u8]>) -> Result<Vec<RecordBatch>> {
        let file = open(bytes.as_ref());
        let mut reader =
            FileReader::new(self.decoder(&file)?, file, Position::default(), Ending::Closed);
        let mut batches = Vec::new();
        while let Step::Split(sized) = reader.step()? {
            sized.split.decode(&mut |batch| {
                batches.push(batch);
                Ok(())
            })?;
        }
        Ok(batches)
    }

    /// Reads text that arrives `step` bytes at a time, cutting as soon as it can.
    fn trickle(&self, text: &[u8], step: usize) -> Outcome {
        let decoder = self.decoder(&open(text)).unwrap();
        let mut splitter = Splitter::new(decoder.clone(), "in");
        let mut sized_splits = Vec::new();
        for part in text.chunks(step).chain([&[][..]]) {
            splitter.push(part);
            sized_splits
                .extend(std::iter::from_fn(|| splitter.next_split(part.is_empty()).unwrap()));
        }
        Outcome::of(&decoder, sized_splits).unwrap()
    }

    /// Reads `text` cut at every byte in both ways, and returns the one result.
    fn every_way(&self, text: impl AsRef<[u8]>) -> Outcome {
        let text = text.as_ref();
        let whole = self.file(text);
        for size in 1..=text.len().min(128) {
            for other in [self.in_splits_of(size).file(text), self.trickle(text, size)] {
                assert_eq!(other.rows, whole.rows, "in splits of {size}");
                assert_eq!(other.malformed, whole.malformed, "in splits of {size}");
                let lines = |it: &Outcome| {
                    it.rejects
                        .iter()
                        .map(|it| it.split(",\"raw").next().map(str::to_owned))
                        .collect::<Vec<_>>()
                };
                assert_eq!(lines(&other), lines(&whole), "in splits of {size}");
                assert!(other.examples.iter().take(5).eq(whole.examples.iter().take(5)));
            }
        }
        whole
    }

    fn decoder(&self, file: &OpenFile) -> Result<Arc<Decoder>> {
        let options =
            ReadOptions::new(self.format, &self.options, &[], Zone::UTC, self.record_size)?
                .with_split_size(self.split_size)
                .with_memory_limit(self.memory_limit);
        let layout = if self.columns.is_empty() {
            let mut inference = Inference::new(options)?;
            if !self.format.is_text() {
                inference.add_typed(file)?;
            } else if let Some(sample) = &self.sample {
                inference.add_text("in", sample.as_bytes(), true)?;
            } else if self.format != Format::Text || self.options.get("pattern").is_some() {
                let mut text = Vec::new();
                let mut unpacked =
                    Unpacked::new(file.reader(0), ReadOptions::encoding(&self.options)?)
                        .map_err(|cause| file.error(cause))?;
                unpacked.read_to_end(&mut text).map_err(|cause| file.error(cause))?;
                inference.add_text("in", &text, true)?;
            }
            inference.finish().ok_or_else(|| weirql_types::Error::data("no columns"))?
        } else {
            let fields =
                self.columns.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true));
            Layout::declared(options, Arc::new(Schema::new(fields.collect::<Vec<_>>())))?
        };
        let all = (0..layout.schema().fields().len())
            .map(|index| ScanColumn { index, dictionary: false });
        let read_context = ReadContext {
            has_one_input: true,
            keeps_rejects: true,
            memory_limit: self.memory_limit,
            ..ReadContext::default()
        };
        Decoder::new(layout, self.scan.clone().unwrap_or(all.collect()), read_context)
    }
}

fn open(bytes: &[u8]) -> OpenFile {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    OpenFile { name: "in".into(), file: Arc::new(file), len: bytes.len() as u64 }
}

fn scan(indices: &[usize]) -> Option<Vec<ScanColumn>> {
    Some(indices.iter().map(|index| ScanColumn { index: *index, dictionary: false }).collect())
}

impl Outcome {
    fn of(decoder: &Decoder, sized_splits: Vec<SizedSplit>) -> Result<Self> {
        let describe =
            |field: &Arc<Field>| format!("{} {}", field.name(), type_name(field.data_type()));
        let schema = decoder.output.fields().iter().map(describe).collect::<Vec<_>>().join(", ");
        let mut outcome = Self { schema, splits: sized_splits.len(), ..Self::default() };
        for sized in sized_splits {
            let before = outcome.rows.len() as u64;
            let report = sized.split.decode(&mut |batch| outcome.add(decoder, batch))?;
            assert_eq!(outcome.rows.len() as u64 - before, report.rows);
            outcome.malformed += report.malformed;
            let rejects = str::from_utf8(&report.rejects).unwrap().lines();
            assert_eq!(rejects.clone().count() as u64, report.malformed);
            outcome.rejects.extend(rejects.map(str::to_owned));
            outcome.nulled += report.nulled;
            outcome.examples.extend(report.examples.iter().map(ToString::to_string));
        }
        outcome.warnings = decoder.take_warnings();
        Ok(outcome)
    }

    fn add(&mut self, decoder: &Decoder, batch: RecordBatch) -> Result<()> {
        let types = decoder.output.fields().iter().map(|field| field.data_type());
        let plain =
            batch.columns().iter().zip(types).map(|(array, to)| arrow::compute::cast(array, to));
        let plain = decoder.batch(plain.collect::<Result<_, _>>()?, batch.num_rows())?;
        let rows = StructArray::from(plain);
        let write = display::json(&rows, Zone::UTC)?;
        for row in 0..batch.num_rows() {
            let mut text = Vec::new();
            write(row, &mut text);
            self.rows.push(String::from_utf8(text).unwrap());
        }
        self.batches.push(batch);
        Ok(())
    }
}
