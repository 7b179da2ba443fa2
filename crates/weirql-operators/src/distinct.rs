//! Passes each row when it is first seen.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use weirql_types::Result;

use crate::changes::in_chunks;
use crate::state::{ABSENT, AT_END, KeyLayout, KeyTable};
use crate::{BatchTime, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics};

/// `DISTINCT` over append-only input. Every column is a key, and is saved as it is.
pub struct Distinct {
    width: usize,
    layout: KeyLayout,
}

struct SeenRows(KeyTable);

impl Distinct {
    /// For rows of these types.
    pub fn new(types: &[DataType]) -> Self {
        Self { width: types.len(), layout: KeyLayout::new(types) }
    }
}

impl OperatorSpec for Distinct {
    fn keys(&self) -> usize {
        self.width
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(SeenRows(KeyTable::new(&self.layout)))
    }
}

impl SeenRows {
    fn save_rows(&self, ids: &[u32], to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        to(StateChunk { table: 0, rows: Changes::from_columns(self.0.columns(ids)?, ids.len())? })
    }
}

impl Operator for SeenRows {
    fn push(&mut self, _port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut next = self.0.len() as u32;
        let ids = self.0.intern(input.rows.columns(), input.len())?;
        let is_first = BooleanBuffer::collect_bool(ids.len(), |row| {
            let is_new = ids[row] == next;
            next += u32::from(is_new);
            is_new
        });
        out.push(input.filter(&is_first.into())?);
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, _time: BatchTime, _out: &mut Vec<Changes>) -> Result<Flow> {
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.0.id_chunks().try_for_each(|ids| self.save_rows(&ids, to))
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let ids = self.0.find(keys.rows.columns(), keys.len())?;
        let bytes = |ids: &[u32]| self.0.gathered_bytes(ids.iter().copied());
        in_chunks(ids.into_iter().filter(|id| *id != ABSENT), bytes, |ids| self.save_rows(ids, to))
    }

    fn next_by_watermark(&self, rows: &Changes, _time: BatchTime) -> Result<Vec<i64>> {
        Ok(vec![AT_END; rows.len()])
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        self.0.intern(saved.rows.rows.columns(), saved.rows.len()).map(drop)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        StateMetrics {
            rows: self.0.len() as u64,
            bytes: self.0.bytes() as u64,
            ..StateMetrics::default()
        }
    }
}
