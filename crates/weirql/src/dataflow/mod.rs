//! A plan as it runs: sources and stateful stages, joined by routes of stateless steps.

mod compile;
mod route;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weirql_connectors::source::{ScanColumn, SourceFactory};
use weirql_operators::{Changes, Operator};
use weirql_types::Result;

pub(crate) use self::route::{Carrier, Parcel, Route, Target, Trip};

pub(crate) struct Dataflow {
    pub(crate) feeds: Vec<Feed>,
    /// Each stage comes before those that feed it.
    pub(crate) stages: Vec<Stage>,
    pub(crate) clauses: Vec<WatermarkClause>,
    pub(crate) output: Output,
    /// Whether all input comes to an end.
    pub(crate) ends: bool,
    /// Whether a watermark that moves is worth a micro-batch, even without input.
    pub(crate) follows_watermark: bool,
    /// Whether the end of input releases rows.
    pub(crate) flushes_at_end: bool,
}

/// One read of a source, shared by all its uses in the query.
pub(crate) struct Feed {
    /// None gives the one row of a query without `FROM`.
    pub(crate) source: Option<Arc<dyn SourceFactory>>,
    pub(crate) columns: Vec<ScanColumn>,
    pub(crate) routes: Arc<[Route]>,
}

/// A stateful operator, in one or more shards.
pub(crate) struct Stage {
    pub(crate) shards: Vec<Box<dyn Operator>>,
    /// Where rows go to reach this stage.
    pub(crate) entrance: Target,
    /// Where its output goes.
    pub(crate) route: Arc<Route>,
}

pub(crate) struct WatermarkClause {
    pub(crate) delay_micros: i64,
    /// The feeds whose rows pass it.
    pub(crate) feeds: Vec<usize>,
}

/// The edge of the query, where changes become the rows of its output mode.
pub(crate) struct Output {
    pub(crate) schema: SchemaRef,
    /// Whether each micro-batch replaces the result so far.
    pub(crate) replaces: bool,
    /// Whether the weights are shown, as a last column.
    shows_weights: bool,
}

impl Feed {
    pub(crate) fn reads_stdin(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.reads_stdin())
    }
}

impl Output {
    pub(crate) fn rows(&self, changes: &Changes) -> Result<RecordBatch> {
        let mut columns = changes.rows.columns().to_vec();
        if self.shows_weights {
            columns.push(Arc::new(changes.all_weights()));
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
