//! `OVER` with no `PARTITION BY`, over more rows than fit in memory.
//!
//! Once it is told to spill, the rows that are not final wait in an external sort. When some fall
//! due, they are given to the operator in order, which emits and drops them as it goes.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use weirql_types::{CHUNK_BYTES, Error, Result, SpillFile};

use super::functions::Extent;
use super::shard::{Over, new_rows_as_state, split_new_rows};
use super::{Finality, OverSpec};
use crate::changes::is_output_full;
use crate::sort::{ExternalSorter, SortedChunks};
use crate::state::AT_END;
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, Operator, SortKey, StateChunk, StateMetrics,
    Watermark,
};

/// What the operator may take while it is fed, however small the room. A few steps of wide rows fit.
const MIN_FEEDING_BYTES: usize = 32 * CHUNK_BYTES;

pub(super) struct SpillingOver {
    spec: Arc<OverSpec>,
    over: Over,
    sorter: ExternalSorter,
    /// The memory that it may take, once it has been told to spill.
    room: Option<usize>,
    /// The first time at which a row in the sorter is due.
    earliest: i64,
    phase: Phase,
}

enum Phase {
    Buffering,
    Feeding(SortedChunks),
    /// The operator has all the rows that are due, and is ending the batch.
    Ending,
}

impl SpillingOver {
    /// The order in which to feed such an operator, if it can emit rows before it has them all.
    pub(super) fn sort_keys(spec: &OverSpec) -> Option<Vec<SortKey>> {
        let [_, after] = Extent::of(&spec.functions);
        let can_spill =
            spec.keys == 0 && !spec.retracts && !spec.layout.retracts && !after.is_unbounded;
        spec.order.sort_keys().filter(|keys| can_spill && !keys.is_empty())
    }

    pub(super) fn new(spec: Arc<OverSpec>, keys: Vec<SortKey>) -> Self {
        let (over, sorter) = (Over::new(spec.clone()), ExternalSorter::new(keys, usize::MAX));
        Self { spec, over, sorter, room: None, earliest: AT_END, phase: Phase::Buffering }
    }

    fn buffer(&mut self, rows: Changes) -> Result<()> {
        if self.spec.finality != Finality::AtEndOfInput {
            let times = self.spec.order.abbreviated_keys(&rows)?;
            self.earliest = times.into_iter().fold(self.earliest, i64::min);
        }
        self.sorter.push(rows)
    }

    /// Gives the operator sorted rows until the output is full. Those that are not due go back
    /// into the sorter.
    fn feed(
        &mut self,
        sorted: &mut SortedChunks,
        time: BatchTime,
        out: &mut Vec<Changes>,
    ) -> Result<Flow> {
        let progress = self.over.progress(time);
        loop {
            while self.over.advance(time, out)? {
                if is_output_full(out) {
                    return Ok(Flow::More);
                }
            }
            let room = self.room.unwrap_or(usize::MAX).saturating_sub(sorted.bytes());
            if self.over.measure(time).bytes > room.max(MIN_FEEDING_BYTES) as u64 {
                return Err(too_large());
            }
            let Some(mut rows) = sorted.next_chunk()? else { return Ok(Flow::Done) };
            if progress != Watermark::End {
                let times = self.spec.order.abbreviated_keys(&rows)?;
                let is_due = BooleanBuffer::collect_bool(times.len(), |row| {
                    progress.has_reached(times[row])
                });
                self.buffer(rows.filter(&(!&is_due).into())?)?;
                rows = rows.filter(&is_due.into())?;
            }
            self.over.push(0, rows, out)?;
        }
    }
}

fn too_large() -> Error {
    Error::unspillable_state("one frame")
        .with_help("add PARTITION BY, shorten the frame, or raise --memory-limit")
}

impl Operator for SpillingOver {
    fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        match self.room {
            None => self.over.push(port, input, out),
            Some(_) => self.buffer(input).map(|()| Flow::Done),
        }
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let is_due = self.sorter.len() > 0 && self.over.progress(time).has_reached(self.earliest);
        let sorted = match std::mem::replace(&mut self.phase, Phase::Ending) {
            Phase::Buffering if is_due => {
                self.earliest = AT_END;
                Some(self.sorter.finish()?)
            }
            Phase::Feeding(sorted) => Some(sorted),
            Phase::Buffering | Phase::Ending => None,
        };
        if let Some(mut sorted) = sorted
            && self.feed(&mut sorted, time, out)? == Flow::More
        {
            self.phase = Phase::Feeding(sorted);
            return Ok(Flow::More);
        }
        let flow = self.over.end_batch(time, out)?;
        if flow == Flow::Done {
            self.phase = Phase::Buffering;
        }
        Ok(flow)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.over.save(to)?;
        self.sorter.save(&mut |rows| to(new_rows_as_state(&self.spec, &rows)?))
    }

    fn spill(&mut self, file: &Arc<SpillFile>, room: usize) -> Result<()> {
        let has_grown = self.over.measure(BatchTime::default()).bytes > room as u64;
        if self.room.replace(room).is_none() || has_grown {
            // A store frees its memory only when it is dropped, so the state moves to a new one.
            self.sorter.spill(file, room / 8)?;
            let full = std::mem::replace(&mut self.over, Over::new(self.spec.clone()));
            full.save(&mut |saved| self.load(saved))?;
        }
        let free = room.saturating_sub(self.over.measure(BatchTime::default()).bytes as usize);
        // While rows are fed, there is a merge, and perhaps a sorter that is filling again.
        self.sorter.spill(file, free / 2)
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        if self.room.is_none() {
            return self.over.load(saved);
        }
        let (rest, new_rows) = split_new_rows(&self.spec, saved)?;
        if !rest.rows.is_empty() {
            self.over.load(rest)?;
        }
        new_rows.map_or(Ok(()), |rows| self.buffer(rows))
    }

    fn measure(&self, time: BatchTime) -> StateMetrics {
        let feeding = if let Phase::Feeding(sorted) = &self.phase { sorted.bytes() } else { 0 };
        let due = Some(self.earliest).filter(|due| *due != AT_END);
        let by_clock = self.spec.finality == Finality::ByClock;
        let sorting = StateMetrics {
            rows: self.sorter.len() as u64,
            bytes: (self.sorter.bytes() + feeding) as u64,
            next_by_watermark: due.filter(|_| !by_clock),
            next_by_clock: due.filter(|_| by_clock),
        };
        [self.over.measure(time), sorting].into_iter().sum()
    }

    fn buffered(&self, time: BatchTime) -> BufferedOutput {
        let mut buffered = self.over.buffered(time);
        buffered.rows += self.sorter.len() as u64;
        buffered
    }
}
