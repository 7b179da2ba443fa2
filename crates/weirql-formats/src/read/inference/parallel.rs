//! Observing every value of a source's text, on all cores, so that inferred types fit them all.
//!
//! One thread at a time reads the next block of whole records. It then observes the block without
//! the lock, and builds no columns. The blocks' results are merged in input order, so the result
//! does not depend on the threads.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::{mem, thread};

use weirql_types::{Error, Result, lock};

use super::column_limit::{check_columns, max_columns};
use super::evidence::FormatEvidence;
use super::infer::{Dialects, ObservedColumns};
use crate::read::input::unpack;
use crate::read::text::lines;
use crate::read::text::record_start::RecordStart;
use crate::read::values::rules::ParseRules;
use crate::read::{Format, ReadOptions, csv, json, read_error};

const BLOCK: usize = 1 << 20;

/// So few blocks are not worth a thread.
const SINGLE_THREADED_BLOCKS: usize = 2;

/// There is one thread for this much of the memory limit. It holds a block or a record, and as many
/// profiles as that has keys.
const BYTES_PER_THREAD: u64 = 64 << 20;

/// The text of one input.
pub struct TextInput<'a> {
    /// What messages call it.
    pub name: Arc<str>,
    /// Its text, as [`crate::read::Unpacked`] gives it.
    pub reader: Box<dyn Read + Send + 'a>,
    /// Whether its end is the end of a record, even without a line break.
    pub is_complete: bool,
}

/// What one pass has found.
#[derive(Default)]
pub(crate) struct Pass {
    pub(crate) observed_columns: ObservedColumns,
    pub(crate) dialects: Dialects,
    /// The evidence in the first rows of each input, without repeats.
    pub(crate) first_evidence: Vec<FormatEvidence>,
    /// The first reason why an input, or the rest of one, was ignored.
    pub(crate) failure: Option<Error>,
}

/// How one input writes its records and values.
struct InputFormat {
    records: Records,
    rules: ParseRules,
}

enum Records {
    Json(json::Style),
    Csv(csv::UntypedColumns),
    Text(Option<RecordStart>),
}

struct BlockReader<'a, 'o, I> {
    options: &'o ReadOptions,
    inputs: I,
    current: Option<CurrentInput<'a>>,
    /// The bytes that may still be read.
    room: u64,
    count: usize,
    pass: Pass,
}

struct CurrentInput<'a> {
    name: Arc<str>,
    reader: BufReader<Box<dyn Read + Send + 'a>>,
    is_complete: bool,
    has_ended: bool,
    buffer: Vec<u8>,
    input_format: Option<Arc<InputFormat>>,
}

/// The merged results of the blocks so far, and those that wait for an earlier block.
#[derive(Default)]
struct Merged {
    observed_columns: ObservedColumns,
    count: usize,
    waiting: BTreeMap<usize, ObservedColumns>,
    /// No fewer than its columns and fields, which are counted only when this passes the limit.
    columns_bound: usize,
}

/// Observes up to `limit` bytes of the `inputs`.
pub(crate) fn observe<'a>(
    options: &ReadOptions,
    inputs: impl Iterator<Item = Result<TextInput<'a>>> + Send,
    limit: u64,
) -> Result<Pass> {
    let pass = Pass::default();
    let blocks =
        Mutex::new(BlockReader { options, inputs, current: None, room: limit, count: 0, pass });
    let merged = Mutex::new(Merged::default());
    let max_columns = max_columns(options);
    let step = || {
        let Some((number, input_format, text)) = lock(&blocks).next() else { return false };
        let observed_columns = input_format.observe(&text, options);
        lock(&merged).add(number, observed_columns, max_columns)
    };
    if (0..SINGLE_THREADED_BLOCKS).all(|_| step()) {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get) as u64;
        let fitting = options.memory_limit.map_or(cores, |limit| limit.div_ceil(BYTES_PER_THREAD));
        thread::scope(|scope| {
            for _ in 1..cores.min(fitting) {
                // If a thread cannot be spawned, the others do its work.
                let builder = thread::Builder::new().name("weirql-infer".to_owned());
                _ = builder.spawn_scoped(scope, || while step() {});
            }
            while step() {}
        });
    }
    let observed_columns = mem::take(&mut lock(&merged).observed_columns);
    check_columns(observed_columns.members.deep_len(), options)?;
    let pass = mem::take(&mut lock(&blocks).pass);
    Ok(Pass { observed_columns, ..pass })
}

impl Merged {
    /// Returns whether there are still no more than `max_columns`. After that it merges no more.
    fn add(&mut self, number: usize, observed: ObservedColumns, max_columns: usize) -> bool {
        self.waiting.insert(number, observed);
        while self.columns_bound <= max_columns
            && let Some(next) = self.waiting.remove(&self.count)
        {
            self.columns_bound += next.members.deep_len();
            self.observed_columns.merge(next);
            self.count += 1;
            if self.columns_bound > max_columns {
                self.columns_bound = self.observed_columns.members.deep_len();
            }
        }
        self.columns_bound <= max_columns
    }
}

impl InputFormat {
    fn whole_records(&self, text: &[u8]) -> usize {
        match &self.records {
            Records::Json(style) => style.whole_records(text),
            Records::Csv(columns) => columns.whole_records(text),
            Records::Text(Some(start)) => start.whole_records(text),
            Records::Text(None) => lines::whole_lines(text),
        }
    }

    fn observe(&self, text: &[u8], options: &ReadOptions) -> ObservedColumns {
        let mut observed_columns = ObservedColumns::default();
        let members = &mut observed_columns.members;
        match (&self.records, &options.pattern) {
            (Records::Json(style), _) => {
                json::observe(style.records(text), &self.rules, max_columns(options), members)
            }
            (Records::Csv(columns), _) => columns.observe(text, &self.rules, members),
            (Records::Text(start), Some(pattern)) => {
                pattern.observe(text, start.as_ref(), &self.rules, &mut observed_columns);
            }
            (Records::Text(_), None) => {}
        }
        observed_columns
    }
}

impl<'a, I: Iterator<Item = Result<TextInput<'a>>>> BlockReader<'a, '_, I> {
    /// The next block, with its number.
    fn next(&mut self) -> Option<(usize, Arc<InputFormat>, Vec<u8>)> {
        loop {
            let mut current = match self.current.take() {
                Some(current) => current,
                None if self.room == 0 => return None,
                None => match self.inputs.next()?.and_then(|text| self.open(text)) {
                    Ok(current) => current,
                    Err(error) => {
                        self.pass.failure.get_or_insert(error);
                        continue;
                    }
                },
            };
            match self.next_records(&mut current) {
                Ok(Some((input_format, text))) => {
                    self.current = (!current.has_ended).then_some(current);
                    self.count += 1;
                    return Some((self.count - 1, input_format, text));
                }
                Ok(None) => {}
                Err(error) => _ = self.pass.failure.get_or_insert(error),
            }
        }
    }

    fn open(
        &self,
        TextInput { name, reader, is_complete }: TextInput<'a>,
    ) -> Result<CurrentInput<'a>> {
        let mut reader = BufReader::new(reader);
        // As in a query, a hole at the start of a log is skipped.
        while let block @ [0, ..] = reader.fill_buf().map_err(|cause| read_error(&name, cause))? {
            let len = block.iter().take_while(|byte| **byte == 0).count();
            reader.consume(len);
        }
        for _ in 0..self.options.skip_rows {
            if reader.skip_until(b'\n').map_err(|cause| read_error(&name, cause))? == 0 {
                break;
            }
        }
        Ok(CurrentInput {
            name,
            reader,
            is_complete,
            has_ended: false,
            buffer: vec![],
            input_format: None,
        })
    }

    /// The next whole records of an input, or `None` if it is blank.
    fn next_records(
        &mut self,
        input: &mut CurrentInput,
    ) -> Result<Option<(Arc<InputFormat>, Vec<u8>)>> {
        loop {
            self.fill(input);
            let exceeds_limit = input.buffer.len() > self.options.record_size;
            let input_format = match input.input_format.clone() {
                Some(input_format) => input_format,
                None if !input.has_ended && !exceeds_limit && !input.buffer.contains(&b'\n') => {
                    continue;
                }
                None => match self.detect(input)? {
                    Some(input_format) => input.input_format.insert(Arc::new(input_format)).clone(),
                    None => return Ok(None),
                },
            };
            // A partial JSON object is recognisable, so a whole one needs no line break.
            let is_complete = input.is_complete || self.options.format == Format::Json;
            let whole = match input.has_ended && is_complete {
                true => input.buffer.len(),
                false => input_format.whole_records(&input.buffer),
            };
            if whole > 0 || input.has_ended {
                let rest = input.buffer.split_off(whole);
                return Ok(Some((input_format, mem::replace(&mut input.buffer, rest))));
            }
            if exceeds_limit {
                // As in a query, a record that outgrows the limit loses its first line, and reading
                // resumes at the next.
                input.buffer.drain(..lines::line_from(&input.buffer, 0).1);
            }
        }
    }

    /// Reads a block more, or as much again where one record is longer than that.
    fn fill(&mut self, input: &mut CurrentInput) {
        let buffered = input.buffer.len();
        let wanted = (buffered.min(self.options.record_size).max(BLOCK) as u64).min(self.room);
        if input.input_format.is_some() {
            input.buffer.reserve(wanted as usize);
        }
        let outcome = input.reader.by_ref().take(wanted).read_to_end(&mut input.buffer);
        let read = (input.buffer.len() - buffered) as u64;
        self.room -= read;
        input.has_ended = outcome.is_err() || read < wanted || self.room == 0;
        input.is_complete &= outcome.is_ok() && self.room > 0;
        // The file may still be being written. If not, the run fails on it.
        if let Err(cause) = outcome {
            self.pass.failure.get_or_insert_with(|| read_error(&input.name, cause));
        }
    }

    /// Detects an input's dialect from its start, and drops what precedes its records.
    fn detect(&mut self, input: &mut CurrentInput) -> Result<Option<InputFormat>> {
        let Self { options, pass, room, .. } = self;
        let text = unpack::without_bom(&input.buffer);
        let mut skipped = input.buffer.len() - text.len();
        let (records, evidence) = match options.format {
            Format::Json => {
                let style = json::Style::of(text, options);
                if pass.failure.is_none() {
                    pass.failure = json::first_fault(&input.name, text, style, options);
                }
                (Records::Json(style), json::first_rows(text, style, &options.rules).evidence())
            }
            Format::Csv => {
                let is_all = input.has_ended && input.is_complete;
                let text = if is_all { text } else { &text[..lines::whole_lines(text)] };
                let found =
                    csv::UntypedColumns::detect(&input.name, text, options, &mut pass.dialects)?;
                let Some((columns, evidence, head_len)) = found else { return Ok(None) };
                // The first row may be longer than the text so far.
                pass.dialects.has_rows |= !input.has_ended || *room == 0;
                skipped += head_len;
                (Records::Csv(columns), evidence)
            }
            Format::Text | Format::Parquet | Format::Typed(_) => {
                (Records::Text(options.record_start.clone()), FormatEvidence::default())
            }
        };
        input.buffer.drain(..skipped);
        if !pass.first_evidence.contains(&evidence) {
            pass.first_evidence.push(evidence);
        }
        Ok(Some(InputFormat { records, rules: evidence.apply_to(&options.rules) }))
    }
}
