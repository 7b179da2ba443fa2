//! Estimating the size of a table of files.

use weirql_formats::read::{Format, Layout, parquet_statistics};
use weirql_types::TableStatistics;

use super::files::discover::FileSet;
use super::files::discover::listing::Listing;

/// At most this many footers are read.
const SAMPLED_FILES: usize = 8;

/// What a value is taken to need in a format that does not count its rows.
const BYTES_PER_VALUE: u64 = 8;

/// None if a file cannot be read, which the query reports when it runs.
pub(super) fn of_files(set: &FileSet, layout: &Layout, has_mode: bool) -> Option<TableStatistics> {
    let files = Listing::of(set).ok()?.files;
    let bytes: u64 = files.iter().map(|(_, stamp)| stamp.len).sum();
    if layout.format() != Format::Parquet {
        let row_bytes = BYTES_PER_VALUE * layout.schema().fields().len().max(1) as u64;
        return Some(TableStatistics { rows: bytes / row_bytes, ..TableStatistics::default() });
    }
    // A mode may let the query go on past a malformed row.
    let mut all = TableStatistics { can_rescan: !has_mode, ..TableStatistics::default() };
    let (count, mut sampled_bytes) = (files.len().min(SAMPLED_FILES), 0);
    for sample in 0..count {
        // The first and the last file are among them, since those hold the ends of a sorted column.
        let (path, stamp) = &files[sample * (files.len() - 1) / (count - 1).max(1)];
        if stamp.len > 0 {
            all.merge(parquet_statistics(&set.open(path, *stamp).ok()??.0).ok()?);
            sampled_bytes += stamp.len;
        }
    }
    all.rows = (all.rows as f64 * (bytes as f64 / sampled_bytes.max(1) as f64)) as u64;
    Some(all)
}
