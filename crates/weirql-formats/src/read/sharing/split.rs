//! Decodes a split once, and gives each query the rows that it would have decoded itself.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weirql_types::{Error, MAX_CHUNK_BYTES, Result, column_bytes, lock};

use super::scan::{Entry, SharedScan};
use crate::read::location::text_locator;
use crate::read::splitting::framing::Framing;
use crate::read::splitting::text_split::TextSplit;
use crate::read::{
    BATCH_ROWS, Decoder, Format, LocatedOutput, Locator, Output, Pushdown, ReadContext, ScanColumn,
    Skipped, Split, SplitReport,
};

/// Where a split finds what other queries have decoded of it.
pub(super) struct Sharing {
    pub(super) scan: Arc<SharedScan>,
    pub(super) entry: Arc<Entry>,
    /// Rows that take more than this are not kept, so each query decodes them.
    pub(super) max_bytes: usize,
}

/// The rows of one split.
#[derive(Default)]
pub(super) struct DecodedRows {
    /// With the columns of all the queries, unless any row is malformed in them.
    union: OnceLock<Option<Arc<Decoded>>>,
    /// For the queries that read the same columns, and treat malformed rows alike.
    exact: Mutex<Vec<(Projection, Arc<Mutex<Memo>>)>>,
    bytes: AtomicUsize,
}

/// All that shapes a split's batches and differs among the queries of a source: the columns of the
/// file, those columns with the ones that folders fill, and how they are read.
type Projection = (Vec<ScanColumn>, SchemaRef, ReadContext);

/// `None` until a query has tried. Then it holds `None` if the split has failed or is too large.
type Memo = Option<Option<Arc<Decoded>>>;

struct Decoded {
    /// It has the columns of the batches, and for text the warnings that they have raised.
    decoder: Arc<Decoder>,
    batches: Vec<(RecordBatch, Option<Arc<dyn Locator>>)>,
    report: SplitReport,
}

impl Decoded {
    /// Whether no batch comes near the size at which it ends early, and so none with fewer columns.
    fn is_cut_by_count(&self) -> bool {
        let bytes =
            |batch: &RecordBatch| batch.columns().iter().map(|it| column_bytes(it)).sum::<usize>();
        let mut all_but_last = self.batches.iter().rev().skip(1);
        all_but_last.all(|(batch, _)| batch.num_rows() == BATCH_ROWS)
            && self.batches.iter().all(|(batch, _)| bytes(batch) < MAX_CHUNK_BYTES / 3 * 2)
    }
}

impl DecodedRows {
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn memo(&self, decoder: &Decoder) -> Arc<Mutex<Memo>> {
        let projection = (decoder.scan.clone(), decoder.full_output.clone(), decoder.read_context);
        let mut all = lock(&self.exact);
        let at = all.iter().position(|(known, _)| *known == projection).unwrap_or(all.len());
        if at == all.len() {
            all.push((projection, Arc::default()));
        }
        all[at].1.clone()
    }
}

impl Sharing {
    /// Whether `bytes` more can be kept.
    fn has_room(&self, bytes: usize) -> bool {
        self.entry.rows.bytes() + bytes <= self.max_bytes
    }

    fn keep(&self, decoded: Decoded) -> Arc<Decoded> {
        let batches = decoded.batches.iter().map(|(batch, _)| batch.get_array_memory_size());
        let bytes = batches.sum::<usize>() + decoded.report.rejects.len();
        self.entry.rows.bytes.fetch_add(bytes, Relaxed);
        Arc::new(decoded)
    }
}

pub(super) struct SharedTextSplit {
    pub(super) split: TextSplit,
    pub(super) sharing: Sharing,
}

impl SharedTextSplit {
    /// The rows in the columns of all the queries, if this one would get the same rows alone.
    ///
    /// Which rows are malformed depends on the columns that are read, but a row that is sound in
    /// all of them is sound in some. Wide rows end a batch early, which can change a sum's rounding.
    fn union(&self) -> Option<Arc<Decoded>> {
        let own = &self.split.decoder;
        let decode = || {
            let (names, fields) = (self.sharing.scan.columns(), own.layout.schema.fields());
            let wanted = (0..fields.len()).filter(|index| names.contains(fields[*index].name()));
            let scan = wanted.map(|index| ScanColumn { index, dictionary: false });
            let decoded = self.decode_as(scan.collect())?;
            let is_sound = decoded.report.malformed + decoded.report.nulled == 0;
            is_sound.then(|| self.sharing.keep(decoded))
        };
        let union = self.sharing.entry.rows.union.get_or_init(decode).as_ref()?;
        let has_columns = own.scan.iter().all(|it| union.decoder.targets[it.index].is_some());
        let is_cut_alike = union.decoder.scan.len() == own.scan.len() || union.is_cut_by_count();
        (has_columns && is_cut_alike).then(|| union.clone())
    }

    /// The rows in this query's columns.
    fn exact(&self) -> Option<Arc<Decoded>> {
        let memo = self.sharing.entry.rows.memo(&self.split.decoder);
        let decode = || Some(self.sharing.keep(self.decode_as(self.split.decoder.scan.clone())?));
        lock(&memo).get_or_insert_with(decode).clone()
    }

    /// An error is left for each query to find, after the rows that come before it.
    fn decode_as(&self, scan: Vec<ScanColumn>) -> Option<Decoded> {
        let mut split = self.split.clone();
        split.decoder = Arc::new(self.split.decoder.with_scan(scan).ok()?);
        if let Framing::Csv(layout) = &mut split.framing {
            *layout = Arc::new(layout.for_decoder(&split.decoder));
        }
        let (mut batches, mut bytes) = (Vec::new(), 0);
        let report = split.decode_rows(None, &mut |batch| {
            bytes += batch.get_array_memory_size();
            batches.push((batch, None));
            match self.sharing.has_room(bytes) {
                true => Ok(()),
                false => Err(Error::internal("a split is too large to share")),
            }
        });
        Some(Decoded { report: report.ok()?, decoder: split.decoder, batches })
    }
}

impl Split for SharedTextSplit {
    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        self.decode_located(&mut |rows, _| out(rows))
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        let own = self.split.decoder.clone();
        // A query gets a warning by decoding the split itself, since it may depend on the columns.
        let has_no_news = |decoded: &Arc<Decoded>| own.has_all_warnings_of(&decoded.decoder);
        let found = self.union().filter(has_no_news).or_else(|| self.exact().filter(has_no_news));
        let Self { split, sharing } = *self;
        drop(sharing);
        let Some(decoded) = found else { return Box::new(split).decode_located(out) };
        let mut batches = decoded.batches.iter().map(|(batch, _)| {
            let places = own.scan.iter().filter_map(|it| decoded.decoder.targets[it.index]);
            own.batch(places.map(|place| batch.column(place).clone()).collect(), batch.num_rows())
        });
        text_locator::replay(split, &mut batches, out)?;
        Ok(decoded.report.clone())
    }
}

/// A split of a format that has types of its own.
pub(super) struct SharedTypedSplit {
    pub(super) split: Box<dyn Split>,
    pub(super) decoder: Arc<Decoder>,
    pub(super) sharing: Sharing,
}

impl Split for SharedTypedSplit {
    fn working_bytes(&self) -> u64 {
        self.split.working_bytes()
    }

    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        self.decode_located(&mut |rows, _| out(rows))
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        let Self { split, decoder, sharing } = *self;
        let memo = sharing.entry.rows.memo(&decoder);
        let mut guard = lock(&memo);
        let decoded = match guard.clone() {
            Some(known) => {
                drop(guard);
                match known {
                    Some(decoded) => decoded,
                    None => return split.decode_located(out),
                }
            }
            // The others wait while this query decodes, but never while it passes rows on.
            None => {
                *guard = Some(None);
                let (mut guard, mut batches, mut bytes) = (Some(guard), Vec::new(), 0);
                let report = split.decode_located(&mut |batch, locator| {
                    bytes += batch.get_array_memory_size();
                    batches.push((batch, locator));
                    guard.take_if(|_| !sharing.has_room(bytes));
                    let ready = if guard.is_some() { 0 } else { batches.len() };
                    batches.drain(..ready).try_for_each(|(batch, locator)| out(batch, locator))
                });
                match (report, guard) {
                    (Ok(report), Some(mut guard)) => {
                        let decoded = sharing.keep(Decoded { decoder, batches, report });
                        *guard = Some(Some(decoded.clone()));
                        decoded
                    }
                    (report, guard) => {
                        drop(guard);
                        batches.into_iter().try_for_each(|(batch, locator)| out(batch, locator))?;
                        return report;
                    }
                }
            }
        };
        decoded.batches.iter().cloned().try_for_each(|(batch, locator)| out(batch, locator))?;
        Ok(decoded.report.clone())
    }

    fn decode_filtered(
        self: Box<Self>,
        pushdown: Pushdown,
        out: LocatedOutput,
    ) -> Result<(SplitReport, Skipped)> {
        // What Parquet skips depends on the query.
        match self.decoder.format() {
            Format::Parquet => self.split.decode_filtered(pushdown, out),
            _ => Ok((self.decode_located(out)?, Skipped::default())),
        }
    }
}
