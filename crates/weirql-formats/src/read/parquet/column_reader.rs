//! Decodes some columns of a row group, for some of its rows.

use std::collections::VecDeque;
use std::iter::Fuse;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use weirql_types::{Error, Result};

use super::library::{guard, with_schema};
use super::{FilePlan, encryption, types};
use crate::read::{BATCH_ROWS, OpenFile};

/// A row group that is ready to be decoded.
pub(super) struct RowGroup<'a> {
    plan: &'a FilePlan,
    index: usize,
    file: OpenFile,
    /// With the types to read this group in.
    metadata: ArrowReaderMetadata,
}

pub(super) struct ColumnReader<'a> {
    group: &'a RowGroup<'a>,
    batches: Fuse<ParquetRecordBatchReader>,
    /// Rows that have been decoded, and come before any others.
    pub(super) buffered: VecDeque<RecordBatch>,
}

impl<'a> RowGroup<'a> {
    pub(super) fn new(plan: &'a FilePlan, index: usize, file: OpenFile) -> Result<Self> {
        let schema = types::with_dictionaries(&plan.metadata, index, &plan.dictionaries);
        Ok(Self { metadata: with_schema(&file, &plan.metadata, schema)?, plan, index, file })
    }

    /// A reader of the `rows` of some `columns`, which are ascending places among those read.
    pub(super) fn reader(
        &self,
        columns: &[usize],
        rows: &RowSelection,
    ) -> Result<ColumnReader<'_>> {
        let roots = columns.iter().map(|column| self.plan.mapping.read[*column]);
        let (file, metadata) = (self.file.clone(), self.metadata.clone());
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
            .with_row_groups(vec![self.index])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), roots))
            .with_batch_size(BATCH_ROWS);
        if rows.skipped_row_count() > 0 {
            builder = builder.with_row_selection(rows.clone());
        }
        let batches = self.guard(|| builder.build())?.fuse();
        Ok(ColumnReader { group: self, batches, buffered: VecDeque::new() })
    }

    /// Encrypted pages look like damaged ones, so they are looked for only after a failure.
    pub(super) fn guard<T, E: ToString>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let explain = |error: Error| {
            encryption::of_columns(&self.plan.mapping.file, self.plan.chunks(self.index))
                .unwrap_or(error)
        };
        guard(&self.file, read).map_err(explain)
    }
}

impl ColumnReader<'_> {
    /// Decodes the batch that follows those which are buffered.
    pub(super) fn decode(&mut self) -> Result<Option<RecordBatch>> {
        self.group.guard(|| self.batches.next().transpose())
    }

    /// The next `len` rows, which are at least one.
    pub(super) fn take(&mut self, mut len: usize) -> Result<RecordBatch> {
        let mut parts = Vec::new();
        while len > 0 {
            let next =
                self.buffered.pop_front().map_or_else(|| self.decode(), |it| Ok(Some(it)))?;
            let mut part = self.group.guard(|| next.ok_or("its columns differ in length"))?;
            if part.num_rows() > len {
                self.buffered.push_front(part.slice(len, part.num_rows() - len));
                part = part.slice(0, len);
            }
            len -= part.num_rows();
            parts.push(part);
        }
        match &parts[..] {
            [only] => Ok(only.clone()),
            _ => Ok(concat_batches(parts[0].schema_ref(), &parts)?),
        }
    }
}
