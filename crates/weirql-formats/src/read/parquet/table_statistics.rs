//! What a file's footer tells the planner.

use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use weirql_types::{ColumnStatistics, Result, TableStatistics};

use super::footer::Footer;
use crate::read::OpenFile;

/// A row group is taken to have all the values of a column if each comes at least this often.
const MIN_ROWS_PER_VALUE: u64 = 10;

/// The statistics of one Parquet file.
pub fn parquet_statistics(file: &OpenFile) -> Result<TableStatistics> {
    let (footer, mut all) = (Footer::load(file)?, TableStatistics::default());
    footer.metadata.metadata().row_groups().iter().for_each(|group| all.merge(of_group(group)));
    Ok(all)
}

fn of_group(group: &RowGroupMetaData) -> TableStatistics {
    let rows = u64::try_from(group.num_rows()).unwrap_or(0);
    let column = |chunk: &ColumnChunkMetaData| {
        let ([name], Some(stored)) = (chunk.column_path().parts(), chunk.statistics()) else {
            return None;
        };
        let distinct = stored.distinct_count_opt().filter(|it| *it <= rows / MIN_ROWS_PER_VALUE);
        Some((name.to_lowercase(), ColumnStatistics { range: range(stored), distinct }))
    };
    let columns = group.columns().iter().filter_map(column).collect();
    TableStatistics { rows, columns, ..TableStatistics::default() }
}

fn range(stored: &Statistics) -> Option<(i64, i64)> {
    match stored {
        Statistics::Int32(it) => Some(((*it.min_opt()?).into(), (*it.max_opt()?).into())),
        Statistics::Int64(it) => Some((*it.min_opt()?, *it.max_opt()?)),
        _ => None,
    }
}
