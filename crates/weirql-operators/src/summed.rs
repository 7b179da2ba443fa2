//! Sums up changes: those of each micro-batch, so that what cancels out is not given, or all of
//! them, which is the whole result.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use weirql_types::Result;

use crate::kept::never_given;
use crate::keys::KeyMap;
use crate::tidy::tidy;
use crate::{BatchTime, Changes, Flow, Measure, Operator, OperatorSpec, PIECE_ROWS, Saved};

/// Every column is a key. It saves each row with its count.
pub struct Summed {
    /// The types of the columns.
    pub types: Vec<DataType>,
    /// Whether it keeps the sum, and gives all of it in every micro-batch.
    pub is_whole: bool,
}

struct Sums {
    spec: Arc<Summed>,
    counts: KeyMap<i64>,
    /// The rows that the batch has yet to give, last first, once it is ending.
    queue: Option<Vec<u32>>,
}

impl OperatorSpec for Summed {
    fn keys(&self) -> usize {
        self.types.len()
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(Sums { counts: KeyMap::new(&self.types), spec: self, queue: None })
    }

    fn works_every_batch(&self) -> bool {
        self.is_whole
    }

    fn arrange(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        let mut pieces = tidy(parts, self.types.len())?;
        // Whoever applies changes by key needs the old row to go before the new one comes.
        for piece in pieces.iter_mut().filter(|piece| piece.weights.is_some()) {
            let mut order: Vec<u32> = (0..piece.len() as u32).collect();
            order.sort_by_key(|row| piece.weight(*row as usize));
            *piece = piece.take(&order.into())?;
        }
        Ok(pieces)
    }
}

impl Sums {
    fn add(&mut self, input: &Changes, count: impl Fn(usize) -> i64) -> Result<()> {
        let ids = self.counts.open(&input.rows.columns()[..self.spec.types.len()], input.len())?;
        ids.iter().enumerate().for_each(|(row, id)| self.counts[*id] += count(row));
        ids.into_iter().for_each(|id| self.counts.remove_if(id, |count| *count == 0));
        Ok(())
    }
}

impl Operator for Sums {
    fn push(&mut self, _port: usize, input: Changes, _out: &mut Vec<Changes>) -> Result<Flow> {
        self.add(&input, |row| input.weight(row).into()).map(|()| Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let queue = self.queue.get_or_insert_with(|| {
            let with_sign = |sign| self.counts.iter().filter(move |(_, n)| n.signum() == sign);
            let all = with_sign(-1).chain(with_sign(1)).map(|(id, _)| id);
            let mut queue: Vec<_> = all.take(if time.is_muted { 0 } else { usize::MAX }).collect();
            queue.reverse();
            queue
        });
        let (mut ids, mut weights) = (Vec::new(), Vec::new());
        while let Some(id) = queue.pop_if(|_| ids.len() < PIECE_ROWS) {
            let count = self.counts[id];
            if count < 0 && self.spec.is_whole {
                return Err(never_given());
            }
            ids.resize(ids.len() + count.unsigned_abs() as usize, id);
            weights.resize(ids.len(), count.signum() as i32);
        }
        if !ids.is_empty() {
            out.push(Changes::weighted(self.counts.columns(&ids)?, weights)?);
        }
        if !queue.is_empty() {
            return Ok(Flow::More);
        }
        self.queue = None;
        if !self.spec.is_whole {
            self.counts = KeyMap::new(&self.spec.types);
        }
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(Saved) -> Result<()>) -> Result<()> {
        self.counts.save(
            0,
            |counts| {
                Ok(vec![Arc::new(Int64Array::from_iter_values(counts.iter().map(|count| **count)))])
            },
            |_| true,
            to,
        )
    }

    fn load(&mut self, saved: Saved) -> Result<()> {
        let counts = saved.rows.rows.column(self.spec.types.len()).as_primitive::<Int64Type>();
        self.add(&saved.rows, |row| counts.value(row))
    }

    fn measure(&self, _time: BatchTime) -> Measure {
        let (rows, bytes) = (self.counts.len() as u64, self.counts.bytes() as u64);
        Measure { rows, bytes, ..Measure::default() }
    }
}
