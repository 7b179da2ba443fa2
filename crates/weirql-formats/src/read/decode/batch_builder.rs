//! Builds record batches from the rows that are decoded from a split of text.

use std::cell::RefCell;
use std::sync::Arc;

use weirql_types::{Error, MAX_CHUNK_BYTES, Result};

use super::column_builder::{self, ColumnBuilder};
use super::fault::Fault;
use super::report::Malformed;
use crate::read::location::records::Records;
use crate::read::{BATCH_ROWS, Decoder, Format, Output, RowLocation, SplitReport};

/// The structs in a list may take this many times the size of a record. No record whose objects have
/// all their keys comes to that.
const MAX_ITEM_EXPANSION: usize = 4;

/// Inferred JSON is refused if its rows take this many bytes as nulls, which are those of 10,000
/// numbers, and this many times their text. Its keys are then data, and the time to decode it would
/// grow with the square of its rows.
const SPARSE_ROW_BYTES: usize = 120_000;
const SPARSE_EXPANSION: usize = 1000;

/// Collects rows into batches, and counts and reports the malformed ones.
///
/// A decoder appends a row's values to the columns, then calls one of `keep`, `type_error` and
/// `broken`.
pub(crate) struct BatchBuilder<'a> {
    pub(crate) decoder: &'a Decoder,
    pub(crate) input: &'a Arc<str>,
    pub(crate) columns: Vec<ColumnBuilder>,
    /// The finished rows in the columns.
    pub(crate) len: usize,
    /// How far into the split the text being decoded starts.
    pub(crate) base: usize,
    /// If the input is a topic, the partition. `line_at` then gives offsets.
    pub(crate) partition: Option<i32>,
    /// Takes the record of each row that is kept, if they are wanted.
    pub(crate) records: Option<&'a RefCell<Records>>,
    line_at: &'a mut dyn FnMut(usize) -> u64,
    out: Output<'a>,
    pub(crate) report: SplitReport,
    /// A row takes at most `null_bytes`, and `expansion` for each byte of its record.
    null_bytes: usize,
    expansion: usize,
    /// What the columns take at most. They are measured only when this passes the size of a batch.
    bytes_bound: usize,
    /// The length of the records in the columns.
    text_bytes: usize,
}

impl<'a> BatchBuilder<'a> {
    /// `line_at` gives the line of a byte of the split. It is called only for bad rows, in order.
    pub(crate) fn new(
        decoder: &'a Decoder,
        input: &'a Arc<str>,
        line_at: &'a mut dyn FnMut(usize) -> u64,
        out: Output<'a>,
    ) -> Result<Self> {
        let mut columns = decoder.new_columns()?;
        // The rows before it in its batch do not count against a row.
        let max_bytes = MAX_ITEM_EXPANSION * decoder.options().record_size + MAX_CHUNK_BYTES;
        let item_bytes = columns.iter_mut().map(|it| it.limit_items(max_bytes)).max();
        Ok(Self {
            decoder,
            input,
            len: 0,
            base: 0,
            partition: None,
            records: None,
            line_at,
            out,
            report: SplitReport::default(),
            null_bytes: columns.iter().map(ColumnBuilder::null_bytes).sum(),
            // An item has at least one character and a comma.
            expansion: 1 + item_bytes.unwrap_or(0) / 2,
            bytes_bound: 0,
            text_bytes: 0,
            columns,
        })
    }

    /// Ends the `record` at byte `at`, which has a value in every column.
    #[inline]
    pub(crate) fn keep(&mut self, at: usize, record: &[u8]) -> Result<()> {
        if let Some(records) = self.records {
            Records::push(records, self.base + at, record);
        }
        self.len += 1;
        self.report.rows += 1;
        self.text_bytes += record.len();
        self.bytes_bound += self.null_bytes + self.expansion * record.len();
        if self.len == BATCH_ROWS {
            self.flush()
        } else if self.bytes_bound >= MAX_CHUNK_BYTES {
            self.flush_if_large()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn flush_if_large(&mut self) -> Result<()> {
        self.bytes_bound = self.columns.iter().map(ColumnBuilder::bytes).sum();
        if self.bytes_bound < MAX_CHUNK_BYTES / 4 * 3 {
            return Ok(());
        }
        self.refuse_keys_that_are_data()?;
        self.flush()
    }

    fn refuse_keys_that_are_data(&self) -> Result<()> {
        if !self.decoder.layout.is_inferred
            || self.decoder.format() != Format::Json
            || self.null_bytes <= SPARSE_ROW_BYTES
            || self.len * self.null_bytes <= SPARSE_EXPANSION * self.text_bytes
        {
            return Ok(());
        }
        Err(Error::data(format!(
            "the query reads over 10,000 inferred columns and fields of {}, and each row has only \
             a few of them, so its keys seem to be data",
            self.input
        ))
        .with_help(
            "select or declare only the columns that are needed, or read the input USING text and \
             take each line as a map, with from_json(value, 'MAP<STRING, STRING>')",
        ))
    }

    /// Ends the `record` at byte `at`, whose columns hold just the values that fit.
    #[cold]
    pub(crate) fn type_error(&mut self, at: usize, record: &[u8], fault: Fault) -> Result<()> {
        let is_fatal = fault.stops_query(self.decoder.options(), self.partition.is_some());
        let describe = || {
            let line = (self.line_at)(self.base + at);
            let place =
                self.partition.map_or(RowLocation::Line(line), |it| RowLocation::Message(it, line));
            (Malformed { input: self.input.clone(), place, fault }, record)
        };
        if is_fatal {
            return Err(describe().0.to_error());
        }
        if self.report.count_bad_row(self.decoder, describe)? {
            column_builder::pad(&mut self.columns, self.len + 1);
            self.keep(at, record)
        } else {
            self.rollback_row();
            Ok(())
        }
    }

    /// Ends the `record` at byte `at`, none of whose values can be trusted.
    #[cold]
    pub(crate) fn broken(&mut self, at: usize, record: &[u8], fault: Fault) -> Result<()> {
        self.rollback_row();
        self.type_error(at, record, fault)
    }

    /// Rolls back the values of the unfinished row.
    pub(crate) fn rollback_row(&mut self) {
        column_builder::truncate(&mut self.columns, self.len);
    }

    pub(crate) fn finish(mut self) -> Result<SplitReport> {
        if self.len > 0 {
            self.flush()?;
        }
        Ok(self.report)
    }

    fn flush(&mut self) -> Result<()> {
        let batch = self.decoder.batch(column_builder::finish(&mut self.columns)?, self.len)?;
        (self.len, self.bytes_bound, self.text_bytes) = (0, 0, 0);
        (self.out)(batch)
    }
}
