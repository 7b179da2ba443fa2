//! `LIMIT` and `OFFSET`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use weirql_types::Result;

use crate::{BatchTime, Changes, Flow, Operator, OperatorSpec, Saved};

/// Passes the rows whose place in the input lies in a range.
#[derive(Clone)]
pub struct Limit {
    places: Range<u64>,
    every_batch: bool,
    seen: u64,
}

impl Limit {
    /// A limit that counts afresh in `every_batch`, or else across batches.
    pub fn new(places: Range<u64>, every_batch: bool) -> Self {
        Self { places, every_batch, seen: 0 }
    }
}

impl OperatorSpec for Limit {
    fn keys(&self) -> usize {
        0
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(Arc::unwrap_or_clone(self))
    }
}

impl Operator for Limit {
    fn push(&mut self, _port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let within = |place: u64| place.saturating_sub(self.seen).min(input.len() as u64) as usize;
        let (start, end) = (within(self.places.start), within(self.places.end));
        if start < end {
            out.push(input.slice(start, end - start));
        }
        self.seen += input.len() as u64;
        Ok(Flow::Done)
    }

    fn end_batch(&mut self, _time: BatchTime, _out: &mut Vec<Changes>) -> Result<Flow> {
        if self.every_batch {
            self.seen = 0;
        }
        Ok(Flow::Done)
    }

    fn is_spent(&self) -> bool {
        !self.every_batch && self.seen >= self.places.end.max(1)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        let seen = Changes::from_columns(vec![Arc::new(UInt64Array::from_value(self.seen, 1))], 1)?;
        to(Saved { table: 0, rows: seen })
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        self.seen = saved.rows.rows.column(0).as_primitive::<UInt64Type>().value(0);
        Ok(())
    }
}
