//! Parquet files, whose splits are row groups or parts of them.

mod column_reader;
mod columns;
mod corrections;
mod encryption;
mod footer;
mod legacy_calendar;
mod library;
mod magic;
mod pruning;
mod sizes;
mod split;
mod statistics;
mod table_statistics;
mod types;

use std::collections::{HashSet, VecDeque};
use std::io::BufReader;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use weirql_types::{Error, Result};

pub(crate) use self::columns::columns;
use self::corrections::Corrections;
use self::footer::Footer;
use self::library::guard;
pub(crate) use self::magic::{check_ends, is_parquet};
use self::pruning::PageIndex;
use self::split::RowGroupSplit;
use self::statistics::StatisticsReader;
pub use self::table_statistics::parquet_statistics;
use crate::read::input::open_file::FileRange;
use crate::read::splitting::extent::ExtentKind;
use crate::read::typed::ColumnMapping;
use crate::read::{Decoder, Extent, OpenFile, Position, SizedSplit};

/// A split has at most one row for this many bytes of the split size.
const BYTES_PER_ROW: usize = 16;

/// A row group of an object is downloaded at once only if this many such would fit in memory.
/// Otherwise it is read page by page.
const FETCHED_SHARE: u64 = 8;

/// What the splits of one file share.
struct FilePlan {
    mapping: ColumnMapping,
    metadata: ArrowReaderMetadata,
    corrections: Corrections,
    projection: ProjectionMask,
    /// The file's columns that may be returned as dictionaries.
    dictionaries: HashSet<usize>,
    /// For each output column, its statistics, if they are of use.
    statistics: Vec<Option<StatisticsReader>>,
    page_index: PageIndex,
}

pub(crate) struct ParquetReader {
    splits: VecDeque<RowGroupSplit>,
    rows: u64,
}

impl ParquetReader {
    /// Plans the splits that follow the first `rows_emitted` rows.
    pub(crate) fn open(decoder: &Arc<Decoder>, file: &OpenFile, rows_emitted: u64) -> Result<Self> {
        let plan = Arc::new(FilePlan::new(decoder, file)?);
        let max_rows = decoder.options().split_size.div_ceil(BYTES_PER_ROW);
        let mut reader = Self { splits: VecDeque::new(), rows: 0 };
        for (group, metadata) in plan.metadata.metadata().row_groups().iter().enumerate() {
            let len = usize::try_from(metadata.num_rows()).unwrap_or(0);
            let count = len.div_ceil(max_rows).clamp(1, 1024);
            let bytes = metadata.total_byte_size().unsigned_abs() / count as u64;
            let opened = Arc::new(OnceLock::new());
            for start in (0..len).step_by(len.div_ceil(count).max(1)) {
                let mut rows = start..len.min(start + len.div_ceil(count));
                let before = reader.rows.max(rows_emitted);
                reader.rows += rows.len() as u64;
                if before < reader.rows {
                    // A stored position need not lie between two of these parts.
                    rows.start = rows.end - (reader.rows - before) as usize;
                    // Rows that compress to nothing still take memory once decoded.
                    let bytes = bytes.max((rows.len() * BYTES_PER_ROW) as u64);
                    let (plan, opened) = (plan.clone(), opened.clone());
                    reader.splits.push_back(RowGroupSplit {
                        plan,
                        group,
                        opened,
                        rows,
                        before,
                        bytes,
                    });
                }
            }
        }
        Ok(reader)
    }

    pub(crate) fn next_split(&mut self) -> Option<SizedSplit> {
        let next = self.splits.pop_front()?;
        let start = Position { offset: next.before, ..Position::default() };
        let extent = Some(Extent { start, len: next.rows.len() as u64, form: ExtentKind::Rows });
        Some(SizedSplit { bytes: next.bytes, extent, split: Box::new(next) })
    }

    /// The fraction of the rows that is in the splits emitted so far.
    pub(crate) fn fraction_emitted(&self) -> f64 {
        self.rows_emitted() as f64 / self.rows.max(1) as f64
    }

    pub(crate) fn rows_emitted(&self) -> u64 {
        self.splits.front().map_or(self.rows, |next| next.before)
    }
}

impl FilePlan {
    fn new(decoder: &Arc<Decoder>, file: &OpenFile) -> Result<Self> {
        let footer = Footer::load(file)?;
        let corrections = Corrections::of(&footer, decoder.options().rules.zone);
        let metadata = footer.metadata;
        let stored = metadata.schema().fields();
        let type_of = |root: usize| corrections.data_type(root, stored[root].data_type());
        let mapping = ColumnMapping::new(decoder, file, stored, type_of)?;
        let ColumnMapping { read, sources, .. } = &mapping;
        let projection = ProjectionMask::roots(metadata.parquet_schema(), read.iter().copied());
        let wanted = sources.iter().zip(&decoder.scan).filter(|(_, column)| column.dictionary);
        let dictionaries = wanted.filter_map(|(source, _)| Some(read[(*source)?])).collect();
        let columns = metadata.parquet_schema();
        let mut first_leaves = vec![None; stored.len()];
        for leaf in (0..columns.num_columns()).rev() {
            if let Some(first) = first_leaves.get_mut(columns.get_column_root_idx(leaf)) {
                *first = Some(leaf);
            }
        }
        let statistics = sources.iter().zip(decoder.output.fields()).map(|(source, declared)| {
            let root = Some(read[(*source)?]).filter(|root| corrections.is_right(*root))?;
            let leaf = first_leaves[root]?;
            let (file, zone) = (metadata.metadata().file_metadata(), decoder.options().rules.zone);
            StatisticsReader::new(
                file,
                leaf,
                (stored[root].data_type(), declared.data_type()),
                zone,
            )
        });
        let (statistics, page_index) = (statistics.collect(), PageIndex::new());
        Ok(Self {
            mapping,
            metadata,
            corrections,
            projection,
            dictionaries,
            statistics,
            page_index,
        })
    }

    fn group(&self, index: usize) -> &RowGroupMetaData {
        self.metadata.metadata().row_group(index)
    }

    /// Whether the column at this place among those read is stored without a type.
    fn is_void(&self, source: usize) -> bool {
        self.metadata.schema().field(self.mapping.read[source]).data_type().is_null()
    }

    /// What one row group has of the columns that are used.
    fn chunks(&self, group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.leaf_chunks(group).map(|(_, chunk)| chunk)
    }

    /// The same, each with the number of its leaf column.
    fn leaf_chunks(&self, group: usize) -> impl Iterator<Item = (usize, &ColumnChunkMetaData)> {
        let columns = self.group(group).columns().iter().enumerate();
        columns.filter(|(leaf, _)| self.projection.leaf_included(*leaf))
    }

    /// The file, ready for reading the columns that are used of one row group.
    fn file_for(&self, group: usize) -> Result<OpenFile> {
        let ranges = self.chunks(group).map(|it| it.byte_range()).map(|(at, len)| at..at + len);
        let file = &self.mapping.file;
        let ranges: Vec<_> = guard(file, || Ok::<_, Error>(ranges.collect()))?;
        let bytes = ranges.iter().map(|it| it.end.saturating_sub(it.start));
        let room = self.mapping.decoder.max_bytes_at_once() / FETCHED_SHARE;
        match bytes.fold(0, u64::saturating_add) <= room {
            true => file.with_fetched(ranges),
            false => Ok(file.clone()),
        }
    }
}

impl Length for OpenFile {
    fn len(&self) -> u64 {
        self.len
    }
}

// The library's own reader for a `File` moves its cursor, so workers could not share one.
impl ChunkReader for OpenFile {
    type T = BufReader<FileRange>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, self.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if length as u64 > self.len.saturating_sub(start) {
            return Err(parquet::errors::ParquetError::EOF("a page lies past the end".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.file.read_all(&mut bytes, start)?;
        Ok(bytes.into())
    }
}
