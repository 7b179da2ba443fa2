//! The part of a query's filter that a scan may use to read less.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, NullArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, Schema};
use weirql_types::{Result, true_rows};

/// Conditions that every row of the query's result meets. None of them can fail.
///
/// A scan may leave out rows that do not meet them, and need not: the query tests each row again.
/// Columns are numbered by their place in the scan's output.
#[derive(Debug, Default)]
pub struct ScanFilter {
    /// All of them must hold.
    pub conditions: Vec<ScanCondition>,
}

/// Evaluates a condition on a batch that has the columns of a scan.
pub type Evaluator = Box<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync>;

/// One condition of a [`ScanFilter`].
pub struct ScanCondition {
    /// The columns that it reads, each once.
    pub columns: Vec<usize>,
    /// Its value for each row. The columns that it does not read may be of any type.
    pub evaluate: Evaluator,
    /// What it implies about single columns.
    pub predicate: PruningPredicate,
}

/// A test that can be made on statistics. It holds for every row that meets its condition.
#[derive(Debug)]
pub enum PruningPredicate {
    /// The column compares in this way with a constant, which is one row of the column's type.
    Compare(usize, Comparison, ArrayRef),
    /// The column is null.
    IsNull(usize),
    /// The column is not null.
    IsNotNull(usize),
    /// All of these hold.
    And(Vec<Self>),
    /// One of these holds.
    Or(Vec<Self>),
    /// Nothing is known.
    Unknown,
}

/// How a column compares with a constant. NaN is the greatest number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `=`.
    Equal,
    /// `<`.
    Less,
    /// `<=`.
    LessOrEqual,
    /// `>`.
    Greater,
    /// `>=`.
    GreaterOrEqual,
}

/// What one split may leave unread.
#[derive(Clone, Copy)]
pub struct Pushdown<'a> {
    /// The rows that fail it.
    pub filter: &'a ScanFilter,
    /// Set if the rows pass a watermark before they are filtered.
    pub event_time: Option<EventTime>,
}

/// A column whose values move a watermark, even in the rows that fail the filter.
#[derive(Clone, Copy, Debug)]
pub struct EventTime {
    /// Its place in the scan's output.
    pub column: usize,
    /// The times after this are counted one by one. Of the others, only the latest matters.
    pub limit: i64,
    /// Whether nothing but the watermark reads it, so that the scan may emit nulls in its place.
    pub is_unused: bool,
}

/// What a split has left out under a [`Pushdown`].
#[derive(Debug, Default)]
pub struct Skipped {
    /// The number of rows. The split's report counts them too.
    pub rows: u64,
    /// Event times that move the watermark as those that were left out would.
    pub event_times: Vec<ArrayRef>,
}

impl ScanFilter {
    /// Whether a condition reads this column.
    pub fn reads(&self, column: usize) -> bool {
        self.conditions.iter().any(|condition| condition.columns.contains(&column))
    }

    /// Which rows meet every condition.
    pub(crate) fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let mut passed = BooleanBuffer::new_set(rows.num_rows());
        for condition in &self.conditions {
            passed = &passed & &true_rows(&(condition.evaluate)(rows)?);
            if passed.count_set_bits() == 0 {
                break;
            }
        }
        Ok(BooleanArray::new(passed, None))
    }

    /// Whether a row can pass, given for each column its value as one row, if that is known.
    pub(crate) fn may_match_constants(&self, constants: &[Option<ArrayRef>]) -> bool {
        let is_decided =
            |it: &&ScanCondition| it.columns.iter().all(|column| constants[*column].is_some());
        let fails = |condition: &ScanCondition| {
            let columns = constants.iter().cloned();
            let columns = columns.map(|it| it.unwrap_or_else(|| Arc::new(NullArray::new(1))));
            let result =
                unnamed_batch(columns.collect(), 1).and_then(|it| (condition.evaluate)(&it));
            result.is_ok_and(|result| result.true_count() == 0)
        };
        !self.conditions.iter().filter(is_decided).any(fails)
    }
}

impl fmt::Debug for ScanCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanCondition").field("predicate", &self.predicate).finish_non_exhaustive()
    }
}

/// A batch whose columns are known by position.
pub(crate) fn unnamed_batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let field = |column: &ArrayRef| Field::new("", column.data_type().clone(), true);
    let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}
