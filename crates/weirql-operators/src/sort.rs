//! `ORDER BY`, over the result of one micro-batch or over all input.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use weirql_types::{Result, normalize_floats};

use crate::state::leading_bytes;
use crate::{
    BatchTime, CHUNK_ROWS, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics,
    Watermark,
};

/// A column to sort by.
#[derive(Clone, Copy, Debug)]
pub struct SortKey {
    /// The column.
    pub column: usize,
    /// Its direction, and where its nulls go.
    pub options: SortOptions,
}

/// Buffers rows and emits them in order. Rows that tie keep their order of arrival.
#[derive(Clone)]
pub struct Sort {
    keys: Vec<SortKey>,
    /// Only this many of the first rows are needed, so no more are kept for long.
    keep: usize,
    every_batch: bool,
    buffered: Vec<Changes>,
    buffered_rows: usize,
    buffered_bytes: usize,
}

impl Sort {
    /// A sort that emits when `every_batch` ends, or else only at the end of input.
    pub fn new(keys: Vec<SortKey>, keep: Option<usize>, every_batch: bool) -> Self {
        Self {
            keys,
            keep: keep.unwrap_or(usize::MAX),
            every_batch,
            buffered: Vec::new(),
            buffered_rows: 0,
            buffered_bytes: 0,
        }
    }

    fn take_sorted(&mut self) -> Result<Option<Changes>> {
        (self.buffered_rows, self.buffered_bytes) = (0, 0);
        let all = Changes::concat(&std::mem::take(&mut self.buffered))?;
        all.map(|all| sorted(&all, &self.keys, self.keep)).transpose()
    }

    fn buffer(&mut self, rows: Changes) {
        self.buffered_rows += rows.len();
        // Sorting needs room for a copy of the rows, and for their order.
        self.buffered_bytes += 2 * rows.bytes() + rows.len() * size_of::<(&[u8], u32)>();
        self.buffered.push(rows);
    }
}

impl OperatorSpec for Sort {
    fn keys(&self) -> usize {
        0
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(Arc::unwrap_or_clone(self))
    }
}

impl Operator for Sort {
    fn push(&mut self, _port: usize, input: Changes, _out: &mut Vec<Changes>) -> Result<Flow> {
        self.buffer(input);
        if self.buffered_rows / 2 > self.keep.max(CHUNK_ROWS)
            && let Some(first) = self.take_sorted()?
        {
            self.buffer(first);
        }
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        if (self.every_batch || time.evict == Watermark::End)
            && let Some(all) = self.take_sorted()?
        {
            out.extend(all.chunks());
        }
        Ok(Flow::Done)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        StateMetrics {
            rows: self.buffered_rows as u64,
            bytes: self.buffered_bytes as u64,
            ..StateMetrics::default()
        }
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.buffered
            .iter()
            .try_for_each(|buffered| to(StateChunk { table: 0, rows: buffered.clone() }))
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        self.buffer(saved.rows);
        Ok(())
    }
}

/// The first `keep` rows in order. The sort is stable.
pub(crate) fn sorted(input: &Changes, keys: &[SortKey], keep: usize) -> Result<Changes> {
    let columns: Vec<_> =
        keys.iter().map(|key| normalize_floats(input.rows.column(key.column))).collect();
    let fields = keys.iter().zip(&columns);
    let fields = fields
        .map(|(key, column)| SortField::new_with_options(column.data_type().clone(), key.options));
    let encoded = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
    // Most comparisons end at the first bytes, and need not go to the row.
    let prefix = |bytes: &[u8]| [leading_bytes(bytes), bytes.get(8..).map_or(0, leading_bytes)];
    let mut order: Vec<_> = encoded.iter().map(|row| prefix(row.data())).zip(0_u32..).collect();
    let compare = |(a_prefix, a): &([u64; 2], u32), (b_prefix, b): &([u64; 2], u32)| {
        let rows = || encoded.row(*a as usize).cmp(&encoded.row(*b as usize));
        a_prefix.cmp(b_prefix).then_with(rows).then(a.cmp(b))
    };
    if keep < order.len() {
        order.select_nth_unstable_by(keep, compare);
        order.truncate(keep);
    }
    order.sort_unstable_by(compare);
    input.take(&UInt32Array::from_iter_values(order.into_iter().map(|(_, row)| row)))
}
