//! Decodes some columns of a row group, for some of its rows.

use std::collections::VecDeque;
use std::iter::Fuse;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelectionPolicy,
};
use weirql_types::{Error, Result};

use super::library::{guard, with_schema};
use super::sizes::GroupSizes;
use super::{FilePlan, encryption, types};
use crate::read::decode::output::batch_rows;
use crate::read::input::open_file::too_large;
use crate::read::typed::{Slices, unpacked_bytes};
use crate::read::{BATCH_ROWS, OpenFile};

/// Columns whose size nothing tells are judged by this many rows.
const SAMPLE_ROWS: usize = 4;

/// A row group that is ready to be decoded, which its splits share.
pub(super) struct RowGroup {
    plan: Arc<FilePlan>,
    index: usize,
    file: OpenFile,
    /// With the types to read this group in.
    metadata: ArrowReaderMetadata,
    sizes: GroupSizes,
}

pub(super) struct ColumnReader<'a> {
    group: &'a RowGroup,
    batches: Fuse<ParquetRecordBatchReader>,
    /// The rest of a batch that has views.
    slices: Option<Slices>,
    /// Rows that have been decoded, and come before any others.
    pub(super) buffered: VecDeque<RecordBatch>,
}

impl RowGroup {
    pub(super) fn open(plan: Arc<FilePlan>, index: usize) -> Result<Self> {
        let file = plan.file_for(index)?;
        let sizes = guard_pages(&plan, index, || GroupSizes::of(&plan, index, &file))?;
        if sizes.page_bytes > plan.mapping.decoder.max_bytes_at_once() {
            let remedy = "read fewer columns, or write the file with smaller pages";
            return Err(too_large(&file.name, "a page of each column", sizes.page_bytes, remedy));
        }
        let schema = types::schema_for_group(&plan, index, &sizes.views);
        let metadata = with_schema(&file, &plan.metadata, schema)?;
        let mut group = Self { plan, index, file, metadata, sizes };
        if !group.sizes.unknown.is_empty() {
            let rows = batch_rows(group.sample_row_bytes()?);
            group.sizes.limit_rows(rows);
        }
        Ok(group)
    }

    /// The bytes that one of the first rows takes, in the columns whose size is unknown.
    fn sample_row_bytes(&self) -> Result<usize> {
        let schema = self.metadata.parquet_schema();
        let roots = self.sizes.unknown.iter().map(|leaf| schema.get_column_root_idx(*leaf));
        let builder = self.builder(ProjectionMask::roots(schema, roots), SAMPLE_ROWS);
        let mut batches = self.guard(|| builder.build())?;
        let first = self.guard(|| batches.next().transpose())?;
        Ok(first.map_or(0, |it| unpacked_bytes(&it, 0..it.num_rows()) / it.num_rows().max(1)))
    }

    fn builder(
        &self,
        columns: ProjectionMask,
        batch_rows: usize,
    ) -> ParquetRecordBatchReaderBuilder<OpenFile> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), self.metadata.clone())
            .with_row_groups(vec![self.index])
            .with_projection(columns)
            .with_batch_size(batch_rows)
    }

    /// Whether a full batch of these `columns` is known to be small.
    pub(super) fn are_narrow(&self, columns: &[usize]) -> bool {
        let GroupSizes { row_bytes, views, unknown, .. } = &self.sizes;
        let schema = self.metadata.parquet_schema();
        let roots = Vec::from_iter(columns.iter().map(|column| self.plan.mapping.read[*column]));
        let is_read =
            |leaf: &usize| roots.binary_search(&schema.get_column_root_idx(*leaf)).is_ok();
        let bytes = roots.iter().map(|root| row_bytes[*root]).fold(0, u64::saturating_add);
        batch_rows(bytes as usize) == BATCH_ROWS
            && !views.iter().any(is_read)
            && (self.sizes.batch_rows == BATCH_ROWS || !unknown.iter().any(is_read))
    }

    /// A reader of the `rows` of some `columns`, which are ascending places among those read.
    pub(super) fn reader(
        &self,
        columns: &[usize],
        rows: &RowSelection,
    ) -> Result<ColumnReader<'_>> {
        let roots = columns.iter().map(|column| self.plan.mapping.read[*column]);
        let projection = ProjectionMask::roots(self.metadata.parquet_schema(), roots);
        let mut builder = self.builder(projection, self.sizes.batch_rows);
        if rows.skipped_row_count() > 0 {
            builder = builder.with_row_selection(rows.clone());
        }
        if self.sizes.batch_rows < BATCH_ROWS {
            // With a mask, the library also decodes the rows between those that are selected.
            builder = builder.with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let batches = self.guard(|| builder.build())?.fuse();
        Ok(ColumnReader { group: self, batches, slices: None, buffered: VecDeque::new() })
    }

    pub(super) fn guard<T, E: ToString>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
        guard_pages(&self.plan, self.index, read)
    }
}

/// Encrypted pages look like damaged ones, so they are looked for only after a failure.
fn guard_pages<T, E: ToString>(
    plan: &FilePlan,
    group: usize,
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    let file = &plan.mapping.file;
    let explain = |error: Error| encryption::of_columns(file, plan.chunks(group)).unwrap_or(error);
    guard(file, read).map_err(explain)
}

impl ColumnReader<'_> {
    /// Decodes the batch that follows those which are buffered.
    pub(super) fn decode(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(slice) = self.slices.as_mut().and_then(Iterator::next) {
                return Ok(Some(slice?));
            }
            self.slices = None;
            match self.group.guard(|| self.batches.next().transpose())? {
                Some(batch) if !self.group.sizes.views.is_empty() => {
                    self.slices = Some(Slices::new(batch, BATCH_ROWS));
                }
                next => return Ok(next),
            }
        }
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
