//! Passes each row when it is first seen.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use weirql_types::Result;

use crate::keys::{KeyLayout, KeyTable};
use crate::{BatchTime, Changes, Flow, Measure, Operator, OperatorSpec, PIECE_ROWS, Saved};

/// `DISTINCT` over rows that are only added. Every column is a key, and is saved as it is.
pub struct Distinct {
    width: usize,
    layout: KeyLayout,
}

struct Seen(KeyTable);

impl Distinct {
    /// For rows of these types.
    pub fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self { width: types.len(), layout: KeyLayout::new(types)? })
    }
}

impl OperatorSpec for Distinct {
    fn keys(&self) -> usize {
        self.width
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(Seen(KeyTable::new(&self.layout)))
    }
}

impl Operator for Seen {
    fn push(&mut self, _port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut next = self.0.len() as u32;
        let ids = self.0.number(input.rows.columns(), input.len())?;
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

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        (0..self.0.len()).step_by(PIECE_ROWS).try_for_each(|start| {
            let ids: Vec<_> = (start as u32..self.0.len().min(start + PIECE_ROWS) as u32).collect();
            to(Saved { table: 0, rows: Changes::from_columns(self.0.columns(&ids)?, ids.len())? })
        })
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        self.0.number(saved.rows.rows.columns(), saved.rows.len()).map(drop)
    }

    fn measure(&self, _time: BatchTime) -> Measure {
        Measure { rows: self.0.len() as u64, bytes: self.0.bytes() as u64, ..Measure::default() }
    }
}
