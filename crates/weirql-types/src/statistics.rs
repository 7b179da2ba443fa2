//! What is known of a table before it is read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Estimates for choosing among plans. No result depends on their being right.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableStatistics {
    /// The number of rows.
    pub rows: u64,
    /// By the column's name in lower case, for those of which something is known.
    pub columns: BTreeMap<String, ColumnStatistics>,
    /// Whether a plan may scan it once more than its query does: that is cheap, and no malformed row
    /// would be counted twice.
    pub can_rescan: bool,
}

/// The part of [`TableStatistics`] that is about one column.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ColumnStatistics {
    /// The least and the greatest value, if they are stored as integers.
    pub range: Option<(i64, i64)>,
    /// The number of distinct values, if there are few.
    pub distinct: Option<u64>,
}

impl TableStatistics {
    /// Adds more rows of the same table, which are taken to repeat the same distinct values.
    pub fn merge(&mut self, other: Self) {
        self.rows = self.rows.saturating_add(other.rows);
        for (name, more) in other.columns {
            let own = self.columns.entry(name).or_insert(more);
            own.range = own.range.zip(more.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
            own.distinct = own.distinct.max(more.distinct);
        }
    }
}
