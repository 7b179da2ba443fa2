//! What an `OVER` operator computes, shared by all its shards.

use arrow::datatypes::DataType;

use super::functions::Function;
use super::order::Order;
use crate::Layout;

/// When the rows of a partition are final, besides at the end of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finality {
    /// At no earlier time.
    AtEndOfInput,
    /// All at once, when the watermark reaches the time or window in this key.
    ByKey(usize),
    /// In order, as the watermark reaches the time that they are ordered by first.
    ByWatermark,
    /// In order, in the micro-batch that brings them, since they are ordered by its clock reading.
    ByClock,
}

impl Finality {
    /// Whether a partition's rows become final one after another.
    pub(super) fn is_in_order(self) -> bool {
        matches!(self, Self::ByWatermark | Self::ByClock)
    }
}

/// Functions over partitions, which are the keys of the input.
#[derive(Debug)]
pub struct OverSpec {
    /// The number of keys.
    pub keys: usize,
    /// The input.
    pub layout: Layout,
    /// The order within a partition.
    pub order: Order,
    /// The functions.
    pub functions: Vec<Function>,
    /// The types of their results.
    pub result_types: Vec<DataType>,
    /// If the one function is a ranking, the last rank that is emitted.
    pub limit: Option<u64>,
    /// When rows are final.
    pub finality: Finality,
    /// Whether a row is emitted at once, and retracted when its results change.
    pub retracts: bool,
    /// The columns that are emitted, of the input's followed by the results.
    pub output: Vec<usize>,
}
