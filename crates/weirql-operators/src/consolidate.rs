//! Consolidates changes by summing the weights of equal rows. Over one micro-batch, this drops
//! changes that cancel out. Over all input, it materializes the full result.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use weirql_types::Result;

use crate::changes::{chunk_len, in_chunks};
use crate::output_order::coalesce_and_sort;
use crate::state::{AT_END, KeyMap, unmatched_retraction};
use crate::{
    BatchTime, CHUNK_ROWS, Changes, Flow, Operator, OperatorSpec, StateChunk, StateMetrics,
};

/// Every column is a key. It saves each row with its count.
pub struct ConsolidateSpec {
    /// The types of the columns.
    pub types: Vec<DataType>,
    /// Whether it keeps the counts across micro-batches, and emits the full result in each.
    pub emits_snapshot: bool,
}

struct RowCounts {
    spec: Arc<ConsolidateSpec>,
    counts: KeyMap<i64>,
    /// How many of the counts are not zero.
    rows: usize,
    /// None until the batch starts to end.
    queue: Option<OutputQueue>,
}

/// What `end_batch` has yet to emit.
#[derive(Default)]
struct OutputQueue {
    /// The next rows, each as often as it is emitted.
    next: Vec<u32>,
    /// The rows after those, last first.
    rest: Vec<u32>,
    /// How many copies of the first of the rest have been taken.
    copies: u64,
}

impl OperatorSpec for ConsolidateSpec {
    fn keys(&self) -> usize {
        self.types.len()
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(RowCounts { counts: KeyMap::new(&self.types), rows: 0, spec: self, queue: None })
    }

    fn works_every_batch(&self) -> bool {
        self.emits_snapshot
    }

    fn works_when_muted(&self) -> bool {
        false
    }

    fn coalesce_output(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        let mut chunks = coalesce_and_sort(parts, self.types.len())?;
        // A consumer that applies changes by key needs the retraction before the insertion.
        for chunk in chunks.iter_mut().filter(|chunk| chunk.weights.is_some()) {
            let mut order: Vec<u32> = (0..chunk.len() as u32).collect();
            order.sort_by_key(|row| chunk.weight(*row as usize));
            *chunk = chunk.take(&order.into())?;
        }
        Ok(chunks)
    }
}

impl RowCounts {
    fn add(&mut self, input: &Changes, count: impl Fn(usize) -> i64) -> Result<()> {
        let ids =
            self.counts.intern(&input.rows.columns()[..self.spec.types.len()], input.len())?;
        self.counts.prefetch(ids.iter().copied());
        for (row, id) in ids.into_iter().enumerate() {
            let before = self.counts[id];
            self.counts[id] += count(row);
            self.rows = self.rows + usize::from(self.counts[id] != 0) - usize::from(before != 0);
        }
        self.counts.purge(self.rows, |count| *count != 0, []);
        Ok(())
    }

    /// Saves those of these rows whose count is not zero.
    fn save_rows(
        &self,
        ids: &mut dyn Iterator<Item = u32>,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let ids = ids.filter(|id| self.counts.get(*id).is_some_and(|count| *count != 0));
        let bytes = |ids: &[u32]| self.counts.gathered_bytes(ids.iter().copied());
        in_chunks(ids, bytes, |ids| {
            let mut columns = self.counts.columns(ids)?;
            let counts = ids.iter().map(|id| self.counts[*id]);
            columns.push(Arc::new(Int64Array::from_iter_values(counts)));
            to(StateChunk { table: 0, rows: Changes::from_columns(columns, ids.len())? })
        })
    }
}

impl Operator for RowCounts {
    fn push(&mut self, _port: usize, input: Changes, _out: &mut Vec<Changes>) -> Result<Flow> {
        self.add(&input, |row| input.weight(row).into()).map(|()| Flow::Done)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let queue = self.queue.get_or_insert_with(|| {
            let with_sign = |sign| self.counts.iter().filter(move |(_, n)| n.signum() == sign);
            let all = with_sign(-1).chain(with_sign(1)).map(|(id, _)| id);
            let mut rest: Vec<_> = all.take(if time.is_muted { 0 } else { usize::MAX }).collect();
            rest.reverse();
            OutputQueue { rest, ..OutputQueue::default() }
        });
        let OutputQueue { next, rest, copies } = queue;
        while let Some(&id) = rest.last().filter(|_| next.len() < CHUNK_ROWS) {
            let count = self.counts[id];
            if count < 0 && self.spec.emits_snapshot {
                return Err(unmatched_retraction());
            }
            let taken = (count.unsigned_abs() - *copies).min((CHUNK_ROWS - next.len()) as u64);
            next.resize(next.len() + taken as usize, id);
            *copies += taken;
            if *copies == count.unsigned_abs() {
                rest.pop();
                *copies = 0;
            }
        }
        if !next.is_empty() {
            let bytes = |len: usize| self.counts.gathered_bytes(next[..len].iter().copied());
            let len = chunk_len(next.len(), &bytes);
            let weights = next[..len].iter().map(|id| self.counts[*id].signum() as i32).collect();
            out.push(Changes::weighted(self.counts.columns(&next[..len])?, weights)?);
            next.drain(..len);
        }
        if !next.is_empty() || !rest.is_empty() {
            return Ok(Flow::More);
        }
        self.queue = None;
        if !self.spec.emits_snapshot {
            (self.counts, self.rows) = (KeyMap::new(&self.spec.types), 0);
        }
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.save_rows(&mut (0..self.counts.id_bound() as u32), to)
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let ids = self.counts.find(&keys.rows.columns()[..self.spec.types.len()], keys.len())?;
        self.save_rows(&mut ids.into_iter(), to)
    }

    fn next_by_watermark(&self, rows: &Changes, _time: BatchTime) -> Result<Vec<i64>> {
        Ok(vec![AT_END; rows.len()])
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        let counts = saved.rows.rows.column(self.spec.types.len()).as_primitive::<Int64Type>();
        self.add(&saved.rows, |row| counts.value(row))
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let (rows, bytes) = (self.rows as u64, self.counts.bytes() as u64);
        StateMetrics { rows, bytes, ..StateMetrics::default() }
    }
}
