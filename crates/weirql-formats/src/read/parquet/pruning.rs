//! Finds the row groups and pages that have no row for a filter, without reading their values.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use parquet::arrow::arrow_reader::RowSelection;
use parquet::basic::Type;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use weirql_types::catch_panic;

use super::FilePlan;
use super::library::guard;
use super::statistics::{Bounds, Conversion, StatisticsReader, Value, is_lossless};
use crate::read::{Comparison, PruningPredicate, ScanCondition, ScanFilter};

/// The metadata of a file with its page index, which is read when it is first of use.
pub(super) type PageIndex = OnceLock<Option<ParquetMetaData>>;

impl FilePlan {
    /// The place among the columns read of the one that fills `column` of the scan.
    pub(super) fn source_of(&self, column: usize) -> Option<usize> {
        self.mapping.sources[self.mapping.decoder.stored_place(column)?]
    }

    /// Whether rows of a group may go unread. They may not if any can be malformed, since that
    /// one has to be reported.
    pub(super) fn may_skip_in(&self, group: usize) -> bool {
        let mapping = &self.mapping;
        mapping.sources.iter().enumerate().all(|(place, source)| {
            let Some(root) = source.map(|source| mapping.read[source]) else { return true };
            let stored = self.metadata.schema().field(root).data_type();
            let declared = mapping.decoder.output.field(place).data_type();
            is_lossless(stored, declared) && self.corrections.is_right(root)
                || self.statistics[place].is_some_and(|it| it.is_in_range(self.group(group)))
        })
    }

    /// The statistics of `column` of the scan, if they bound the values that the query sees.
    fn statistics_of(&self, column: usize) -> Option<StatisticsReader> {
        self.statistics[self.mapping.decoder.stored_place(column)?].filter(|it| it.is_exact())
    }

    /// The latest time in `column` of a row group, if its statistics tell.
    pub(super) fn latest_time(&self, group: usize, column: usize) -> Option<i64> {
        match self.statistics_of(column)?.of_group(self.group(group)).min_max? {
            (_, Value::Integer(latest)) => latest.try_into().ok(),
            _ => None,
        }
    }

    /// Whether a row group may have a row that passes `filter`.
    pub(super) fn may_match(&self, group: usize, filter: &ScanFilter) -> bool {
        let group = self.group(group);
        let bounds = |column| self.statistics_of(column).map(|it| it.of_group(group));
        let all = |may_contain: &mut dyn FnMut(usize, Value) -> bool| {
            filter.conditions.iter().all(|it| may_hold(&it.predicate, &bounds, may_contain))
        };
        let mut bloom_filters = HashMap::new();
        filter.may_match_constants(&self.mapping.constants())
            && all(&mut |_, _| true)
            && all(&mut |column, value| self.may_contain(group, column, value, &mut bloom_filters))
    }

    /// Asks the bloom filter of a column, if it has one. Those that have been `loaded` are kept.
    fn may_contain(
        &self,
        group: &RowGroupMetaData,
        column: usize,
        value: Value,
        loaded: &mut HashMap<usize, Option<Sbbf>>,
    ) -> bool {
        let is_hashed_as_is = |it: &StatisticsReader| it.conversion == Conversion::Same;
        let Some(statistics) = self.statistics_of(column).filter(is_hashed_as_is) else {
            return true;
        };
        let (file, chunk) = (&self.mapping.file, group.column(statistics.leaf));
        let bloom_filter = loaded.entry(column).or_insert_with(|| {
            let bloom_filter = guard(file, || Sbbf::read_from_column_chunk(chunk, file));
            bloom_filter.ok().flatten().filter(|it| it.num_blocks() > 0)
        });
        match (bloom_filter, chunk.column_type(), value) {
            (Some(it), Type::INT32, Value::Integer(value)) => it.check(&(value as i32)),
            (Some(it), Type::INT64, Value::Integer(value)) => it.check(&(value as i64)),
            (Some(it), Type::BYTE_ARRAY, Value::Bytes(value)) => it.check(value),
            _ => true,
        }
    }

    /// The `rows` of a row group, less the pages in which no row passes `filter`.
    pub(super) fn prune_pages(
        &self,
        group: usize,
        rows: RowSelection,
        filter: &ScanFilter,
    ) -> RowSelection {
        // The library panics on an index that has too few entries.
        let pages = |condition| catch_panic(|| self.pages_for(group, condition)).ok().flatten();
        filter.conditions.iter().filter_map(pages).fold(rows, |rows, it| rows.intersection(&it))
    }

    /// The pages that may meet a condition on one column, if the file has an index of them.
    fn pages_for(&self, group: usize, condition: &ScanCondition) -> Option<RowSelection> {
        let [column] = condition.columns[..] else { return None };
        let statistics = self.statistics_of(column)?;
        self.group(group).column(statistics.leaf).column_index_offset()?;
        if matches!(condition.predicate, PruningPredicate::Unknown) {
            return None;
        }
        let indexed = self.page_index.get_or_init(|| self.load_page_index()).as_ref()?;
        let index = indexed.column_index()?.get(group)?.get(statistics.leaf)?;
        let pages = indexed.offset_index()?.get(group)?.get(statistics.leaf)?.page_locations();
        let len = self.group(group).num_rows();
        let starts: Vec<_> = pages.iter().map(|it| it.first_row_index).chain([len]).collect();
        if starts[0] != 0 || !starts.is_sorted() {
            return None;
        }
        let may_match = |page: &usize| {
            let bounds = |_| Some(statistics.of_page(index, *page));
            may_hold(&condition.predicate, &bounds, &mut |_, _| true)
        };
        let rows = |page: usize| starts[page] as usize..starts[page + 1] as usize;
        Some(selection_of((0..pages.len()).filter(may_match).map(rows).collect(), len as usize))
    }

    /// A damaged index is not used.
    fn load_page_index(&self) -> Option<ParquetMetaData> {
        let (file, footer) = (&self.mapping.file, ParquetMetaData::clone(self.metadata.metadata()));
        let mut reader = ParquetMetaDataReader::new_with_metadata(footer)
            .with_page_index_policy(PageIndexPolicy::Optional);
        guard(file, || reader.read_page_indexes(file).and_then(|()| reader.finish())).ok()
    }
}

/// These `ranges`, which are in order, of a row group with `len` rows.
pub(super) fn selection_of(ranges: Vec<Range<usize>>, len: usize) -> RowSelection {
    RowSelection::from_consecutive_ranges(ranges.into_iter(), len)
}

/// Whether `predicate` may hold for a row, given the `bounds` of each column and a test of whether
/// a column may contain a value.
fn may_hold<'a>(
    predicate: &PruningPredicate,
    bounds: &dyn Fn(usize) -> Option<Bounds<'a>>,
    may_contain: &mut dyn FnMut(usize, Value) -> bool,
) -> bool {
    match predicate {
        PruningPredicate::Compare(column, comparison, constant) => {
            bounds(*column).zip(Value::of(constant.as_ref())).is_none_or(|(bounds, constant)| {
                bounds.may_hold(*comparison, constant)
                    && (*comparison != Comparison::Equal || may_contain(*column, constant))
            })
        }
        PruningPredicate::IsNull(column) => bounds(*column).is_none_or(|it| !it.has_no_null),
        PruningPredicate::IsNotNull(column) => bounds(*column).is_none_or(|it| !it.has_only_nulls),
        PruningPredicate::And(parts) => parts.iter().all(|it| may_hold(it, bounds, may_contain)),
        PruningPredicate::Or(parts) => parts.iter().any(|it| may_hold(it, bounds, may_contain)),
        PruningPredicate::Unknown => true,
    }
}
