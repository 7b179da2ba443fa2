//! Decodes a split, and reads no more of it than the query's filter needs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, NullArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int32Type;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use weirql_types::{Error, Result};

use super::column_reader::{ColumnReader, RowGroup};
use super::pruning::selection_of;
use super::sizes::likely_page_bytes;
use super::{FilePlan, types};
use crate::read::location::locator::NumberedRows;
use crate::read::scan_filter::unnamed_batch;
use crate::read::{
    LocatedOutput, Locator, Origins, Output, Pushdown, RowLocation, ScanFilter, Skipped, Split,
    SplitReport,
};

/// The filter is applied while decoding only if no more than one row in this many passes. Otherwise
/// skipping between them costs as much as it saves.
const SELECTIVE: usize = 8;

/// Some rows of one row group.
pub(super) struct RowGroupSplit {
    pub(super) plan: Arc<FilePlan>,
    pub(super) group: usize,
    /// The row group, which the first of its splits to be decoded opens.
    pub(super) opened: Arc<OnceLock<Result<RowGroup>>>,
    pub(super) rows: Range<usize>,
    /// The rows of the file before these.
    pub(super) before: u64,
    pub(super) bytes: u64,
}

/// Brings the decoded columns of one split to the scan's output.
struct BatchConverter<'a> {
    plan: &'a FilePlan,
    /// For each output column that is a dictionary, its values in the last batch.
    dictionaries: Vec<Option<ArrayRef>>,
}

/// Locates a batch of a split that has skipped rows.
struct SelectedRows {
    file: Arc<str>,
    /// The rows of the file before the row group.
    before: u64,
    selectors: Arc<[RowSelector]>,
    /// The selected rows before the batch.
    offset: u64,
}

impl Split for RowGroupSplit {
    fn working_bytes(&self) -> u64 {
        self.plan.chunks(self.group).map(likely_page_bytes).fold(0, u64::saturating_add)
    }

    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        self.decode_located(&mut |rows, _| out(rows))
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        let group = self.open()?;
        let columns = Vec::from_iter(0..self.plan.mapping.read.len());
        let mut reader = group.reader(&columns, &self.all_rows())?;
        let (mut converter, mut report) = (BatchConverter::new(&self.plan), SplitReport::default());
        while let Some(stored) = reader.decode()? {
            let (batch, locator) = converter.convert(stored, self.before, &mut report, false)?;
            if batch.num_rows() > 0 {
                out(batch, Some(Arc::new(locator)))?;
            }
        }
        Ok(report)
    }

    fn decode_filtered(
        self: Box<Self>,
        Pushdown { filter, event_time }: Pushdown,
        out: LocatedOutput,
    ) -> Result<(SplitReport, Skipped)> {
        let plan = &*self.plan;
        // A folder or a missing column gives a time that no page has.
        let time_source = event_time.map(|time| plan.source_of(time.column));
        if !plan.may_skip_in(self.group) || time_source == Some(None) {
            return Ok((self.decode_located(out)?, Skipped::default()));
        }
        // The statistics of a group say nothing of a part, which may be all that a micro-batch has.
        let is_whole = self.rows.len() == self.group_len();
        let latest = event_time.filter(|_| is_whole).and_then(|time| {
            plan.latest_time(self.group, time.column).filter(|latest| *latest <= time.limit)
        });
        let is_time_unused = latest.is_some() && event_time.is_some_and(|time| time.is_unused);
        let unused = time_source.flatten().filter(|_| is_time_unused);

        let mut rows = match plan.may_match(self.group, filter) {
            true => plan.prune_pages(self.group, self.all_rows(), filter),
            false => selection_of(Vec::new(), self.group_len()),
        };
        let mut report = SplitReport::default();
        if rows.selects_any() {
            let columns = (0..plan.mapping.read.len()).filter(|column| Some(*column) != unused);
            report = self.decode_selected(columns.collect(), &mut rows, filter, out)?;
        }
        let skipped = (self.rows.len() - rows.row_count()) as u64;
        report.rows += skipped;
        let event_times = match (latest, event_time.zip(time_source.flatten())) {
            (Some(latest), _) => vec![Arc::new(TimestampMicrosecondArray::from(vec![latest])) as _],
            (None, Some((time, source))) if skipped > 0 => {
                self.decode_skipped(time.column, source, &rows)?
            }
            (None, _) => Vec::new(),
        };
        Ok((report, Skipped { rows: skipped, event_times }))
    }
}

impl RowGroupSplit {
    fn open(&self) -> Result<&RowGroup> {
        let opened = self.opened.get_or_init(|| RowGroup::open(self.plan.clone(), self.group));
        opened.as_ref().map_err(Clone::clone)
    }

    fn group_len(&self) -> usize {
        self.plan.group(self.group).num_rows() as usize
    }

    fn all_rows(&self) -> RowSelection {
        selection_of(vec![self.rows.clone()], self.group_len())
    }

    /// Emits the `rows` of these `columns`. The filter's columns are decoded first, and if it is
    /// selective, `rows` is narrowed to those that pass before the others are.
    fn decode_selected(
        &self,
        columns: Vec<usize>,
        rows: &mut RowSelection,
        filter: &ScanFilter,
        out: LocatedOutput,
    ) -> Result<SplitReport> {
        let (plan, group) = (&*self.plan, self.open()?);
        let read = filter.conditions.iter().flat_map(|condition| &condition.columns);
        let read: Vec<_> = read.filter_map(|column| plan.source_of(*column)).collect();
        let (mut early, mut late): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|column| read.contains(column));
        // The rows of the filter's columns that pass are buffered for the whole split.
        if late.is_empty() || !group.are_narrow(&early) {
            late.append(&mut early);
            late.sort_unstable();
        }
        let mut converter = BatchConverter::new(plan);
        let mut early_reader =
            (!early.is_empty()).then(|| group.reader(&early, rows)).transpose()?;
        if let Some(reader) = &mut early_reader
            && let Some(passed) = converter.apply_filter(reader, &early, filter)?
        {
            *rows = group.guard(|| Ok::<_, Error>(rows.and_then(&passed)))?;
        }
        let mut report = SplitReport::default();
        if !rows.selects_any() {
            return Ok(report);
        }
        let selectors: Arc<[RowSelector]> = rows.iter().copied().collect();
        let mut late_reader = group.reader(&late, rows)?;
        while let Some(rest) = late_reader.decode()? {
            let first = early_reader.as_mut().map(|it| it.take(rest.num_rows())).transpose()?;
            let parts = first.iter().map(|it| (&early[..], it)).chain([(&late[..], &rest)]);
            let stored = converter.assemble(&Vec::from_iter(parts))?;
            let locator = SelectedRows {
                file: plan.mapping.file.name.clone(),
                before: self.before - self.rows.start as u64,
                selectors: selectors.clone(),
                offset: report.rows,
            };
            let (batch, _) = converter.convert(stored, self.before, &mut report, false)?;
            out(batch, Some(Arc::new(locator)))?;
        }
        Ok(report)
    }

    /// The values of `column` of the scan, which is read as `source`, in the rows not `emitted`.
    fn decode_skipped(
        &self,
        column: usize,
        source: usize,
        emitted: &RowSelection,
    ) -> Result<Vec<ArrayRef>> {
        let others = emitted.iter().map(|it| RowSelector { skip: !it.skip, ..*it });
        let others = RowSelection::from(Vec::from_iter(others));
        let (group, mut converter) = (self.open()?, BatchConverter::new(&self.plan));
        let mut reader = group.reader(&[source], &self.all_rows().intersection(&others))?;
        let mut values = Vec::new();
        while let Some(stored) = reader.decode()? {
            values.push(converter.convert_some(&[source], &stored)?.column(column).clone());
        }
        Ok(values)
    }
}

impl<'a> BatchConverter<'a> {
    fn new(plan: &'a FilePlan) -> Self {
        Self { plan, dictionaries: vec![None; plan.mapping.sources.len()] }
    }

    /// Buffers in `reader` its rows that pass `filter`, and returns which they are. If too many of
    /// the first batch pass, it leaves the rows as they are.
    fn apply_filter(
        &mut self,
        reader: &mut ColumnReader,
        columns: &[usize],
        filter: &ScanFilter,
    ) -> Result<Option<RowSelection>> {
        let mut masks = Vec::new();
        while let Some(stored) = reader.decode()? {
            let mask = filter.evaluate(&self.convert_some(columns, &stored)?)?;
            let passed = mask.true_count();
            if masks.is_empty() && passed * SELECTIVE > mask.len() {
                reader.buffered.push_back(stored);
                return Ok(None);
            }
            if passed > 0 {
                reader.buffered.push_back(filter_record_batch(&stored, &mask)?);
            }
            masks.push(mask);
        }
        Ok(Some(RowSelection::from_filters(&masks)))
    }

    /// All the columns that are read, from `parts` that each have some. The others are untyped nulls.
    fn assemble(&self, parts: &[(&[usize], &RecordBatch)]) -> Result<RecordBatch> {
        let len = parts[0].1.num_rows();
        let absent: ArrayRef = Arc::new(NullArray::new(len));
        let mut all = vec![absent; self.plan.mapping.read.len()];
        for (places, batch) in parts {
            places.iter().zip(batch.columns()).for_each(|(place, it)| all[*place] = it.clone());
        }
        unnamed_batch(all, len)
    }

    /// The scan's output with only what `stored` has, which is these `columns` of those read.
    fn convert_some(&mut self, columns: &[usize], stored: &RecordBatch) -> Result<RecordBatch> {
        let stored = self.assemble(&[(columns, stored)])?;
        Ok(self.convert(stored, 0, &mut SplitReport::default(), true)?.0)
    }

    /// Converts a batch of all the columns that are read. If it `is_partial`, its untyped nulls stay.
    fn convert(
        &mut self,
        stored: RecordBatch,
        before: u64,
        report: &mut SplitReport,
        is_partial: bool,
    ) -> Result<(RecordBatch, NumberedRows)> {
        let FilePlan { mapping, corrections, .. } = self.plan;
        let stored = corrections.apply(stored, &mapping.read)?;
        mapping.convert(&stored, before, report, |place, array| match array.data_type() {
            it if it.is_null() && is_partial => {
                let is_void = mapping.sources[place].is_some_and(|it| self.plan.is_void(it));
                (!is_void).then(|| array.clone())
            }
            it if mapping.decoder.scan[place].dictionary && *it == types::dictionary() => {
                Some(share_values(array, &mut self.dictionaries[place]))
            }
            _ => None,
        })
    }
}

/// Gives the batches of one dictionary the same `Arc` of values, which operators know it again by.
fn share_values(array: &ArrayRef, last: &mut Option<ArrayRef>) -> ArrayRef {
    let dictionary = array.as_dictionary::<Int32Type>();
    match last {
        Some(values) if values.to_data().ptr_eq(&dictionary.values().to_data()) => {
            Arc::new(dictionary.with_values(values.clone()))
        }
        _ => {
            *last = Some(dictionary.values().clone());
            array.clone()
        }
    }
}

impl Locator for SelectedRows {
    fn file(&self) -> Option<&str> {
        Some(&self.file)
    }

    fn locate(&self, rows: &[u32]) -> Result<Origins> {
        let mut wanted = rows.iter().map(|row| self.offset + u64::from(*row)).peekable();
        let (mut places, mut selected, mut skipped) = (Vec::new(), 0, 0);
        for selector in self.selectors.iter() {
            *(if selector.skip { &mut skipped } else { &mut selected }) +=
                selector.row_count as u64;
            while let Some(row) = wanted.next_if(|row| *row < selected) {
                places.push(RowLocation::Row(self.before + skipped + row + 1));
            }
        }
        Ok(Origins { input: self.file.to_string(), places, records: None })
    }
}
