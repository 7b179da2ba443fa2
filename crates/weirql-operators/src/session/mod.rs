//! Aggregation by session: a run of one key's rows, each of which starts before the run has ended.

mod groups;
mod shard;

use std::sync::Arc;

use arrow::datatypes::DataType;
use weirql_types::Result;

use crate::tidy::tidy;
use crate::{AggregateCall, Changes, Operator, OperatorSpec};

/// An aggregate whose input is the keys, each row's start and end, the arguments, and its number.
///
/// Its output is the session, the keys, and the result of each call. It saves the keys, the start
/// and end, whether the session has been given as it is, and the state columns of each call.
#[derive(Debug)]
pub struct SessionSpec {
    /// The types of the keys.
    pub key_types: Vec<DataType>,
    /// The type of the times.
    pub time_type: DataType,
    /// The aggregate functions.
    pub calls: Vec<AggregateCall>,
    /// Whether the watermark closes sessions. If not, only the end of input does.
    pub is_watermarked: bool,
    /// Whether a session is given at once, and taken back when it grows. If not, it waits to close.
    pub retracts: bool,
}

impl OperatorSpec for SessionSpec {
    fn keys(&self) -> usize {
        self.key_types.len()
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(shard::Sessions::new(self))
    }

    fn arrange(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        // The sessions that a merged one replaces have to go first, so changes keep their order.
        tidy(parts, if self.retracts { 0 } else { 1 + self.keys() })
    }
}
