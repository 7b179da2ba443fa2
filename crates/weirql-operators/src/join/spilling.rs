//! Spills the keys of a stream join that are too large for memory, or its only key if it has no
//! equality, and joins them by block nested loops.
//!
//! A block is a chunk of saved state. It is loaded into a [`Join`] of its own to be probed or to
//! expire, so every type of join works on it. An input that retracts is not spilled, since each
//! retraction would have to search the blocks.

use std::mem::take;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt32Type;
use hashbrown::{HashMap, HashSet};
use weirql_types::{Blob, CHUNK_BYTES, Result, SpillFile};

use super::JoinSpec;
use super::streams::Join;
use crate::state::{AT_END, KeyLayout, KeyTable};
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, Operator, StateChunk, StateMetrics, Watermark,
};

/// A join of two streams, with some of its rows in memory and the rest in blocks on disk.
pub(super) struct SpillingJoin {
    spec: Arc<JoinSpec>,
    time: BatchTime,
    resident: Join,
    blocks: Vec<Block>,
    /// The keys that have had blocks.
    keys: KeyTable,
    probe: Option<Probe>,
    /// The block that is being probed or is expiring. It is in no list meanwhile.
    loaded: Option<(Block, Join)>,
}

/// Some saved rows of one input and one key.
struct Block {
    file: Arc<SpillFile>,
    blob: Blob,
    side: usize,
    key: u32,
    rows: u64,
    unmatched: u64,
    /// The range of their times.
    earliest: i64,
    latest: i64,
    /// When the first of them expires.
    expiry: i64,
}

/// A chunk of input that meets the blocks, before it is pushed into the resident join.
struct Probe {
    side: usize,
    input: Changes,
    /// The blocks that it has yet to meet.
    blocks: Vec<Block>,
    /// Per row, its matches in the others.
    matches: Vec<u32>,
}

impl Block {
    fn write(
        spec: &JoinSpec,
        file: &Arc<SpillFile>,
        (side, key): (usize, u32),
        rows: Changes,
    ) -> Result<Self> {
        let matches = rows.rows.column(rows.rows.num_columns() - 1).as_primitive::<UInt32Type>();
        let prepared = spec.sides[side].prepare(rows.clone());
        Ok(Self {
            file: file.clone(),
            blob: rows.spill(file)?,
            side,
            key,
            rows: rows.len() as u64,
            unmatched: matches.values().iter().filter(|matches| **matches == 0).count() as u64,
            earliest: least(&prepared.times),
            latest: greatest(&prepared.times),
            expiry: least(&prepared.expiry),
        })
    }

    fn read(&self) -> Result<StateChunk> {
        Ok(StateChunk { table: self.side, rows: Changes::read(&self.blob)? })
    }
}

impl SpillingJoin {
    pub(super) fn new(spec: Arc<JoinSpec>) -> Self {
        let keys = KeyTable::new(&KeyLayout::new(&spec.sides[0].layout.types[..spec.keys]));
        let (time, blocks, probe, loaded) = Default::default();
        Self { resident: Join::new(spec.clone()), spec, time, blocks, keys, probe, loaded }
    }

    fn empty_join(&self) -> Join {
        let mut join = Join::new(self.spec.clone());
        join.begin_batch(self.time);
        join
    }

    fn load_block(&self, block: &Block) -> Result<Join> {
        let mut join = self.empty_join();
        join.load(block.read()?)?;
        Ok(join)
    }

    /// Replaces a block with what is left of it in the join that it was loaded into.
    fn rewrite(&mut self, block: Block, join: &Join) -> Result<()> {
        join.save(&mut |saved| {
            let place = (block.side, block.key);
            self.blocks.push(Block::write(&self.spec, &block.file, place, saved.rows)?);
            Ok(())
        })
    }

    /// For each row, the id that its key has among those with blocks, if it has one.
    fn find_keys(&self, rows: &Changes) -> Result<Vec<u32>> {
        self.keys.find(&rows.rows.columns()[..self.spec.keys], rows.len())
    }

    /// Has the chunk meet a block, or go on with the one that is loaded.
    fn meet(
        &mut self,
        probe: &mut Probe,
        block: Block,
        mut join: Join,
        out: &mut Vec<Changes>,
    ) -> Result<()> {
        if join.resume(out)? == Flow::More {
            self.loaded = Some((block, join));
            return Ok(());
        }
        let (found, side) = (take(&mut join.spilled_matches), &self.spec.sides[block.side]);
        probe.matches.iter_mut().zip(&found).for_each(|(all, found)| *all += found);
        if (side.emits_matched || side.emits_unmatched) && found.iter().any(|found| *found > 0) {
            return self.rewrite(block, &join);
        }
        self.blocks.push(block);
        Ok(())
    }
}

impl Operator for SpillingJoin {
    fn begin_batch(&mut self, time: BatchTime) {
        self.time = time;
        self.resident.begin_batch(time);
    }

    fn push(&mut self, side: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        if self.blocks.is_empty() {
            self.resident.spilled_matches = Vec::new();
            return self.resident.push(side, input, out);
        }
        let keys: HashSet<_> = self.find_keys(&input)?.into_iter().collect();
        let prepared = self.spec.sides[side].prepare(input);
        let (from, to) = (least(&prepared.from), greatest(&prepared.to));
        let may_match = |it: &mut Block| {
            it.side != side && it.latest >= from && it.earliest <= to && keys.contains(&it.key)
        };
        let (input, blocks) = (prepared.input, self.blocks.extract_if(.., may_match).collect());
        self.probe = Some(Probe { side, matches: vec![0; input.len()], input, blocks });
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Vec<Changes>) -> Result<Flow> {
        let Some(mut probe) = self.probe.take() else { return self.resident.resume(out) };
        if let Some((block, join)) = self.loaded.take() {
            self.meet(&mut probe, block, join, out)?;
        } else if let Some(block) = probe.blocks.pop() {
            let mut join = self.load_block(&block)?;
            join.start_probe(probe.side, probe.input.clone())?;
            self.meet(&mut probe, block, join, out)?;
        } else {
            self.resident.spilled_matches = probe.matches;
            return self.resident.push(probe.side, probe.input, out);
        }
        self.probe = Some(probe);
        Ok(Flow::More)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        let is_end = time.evict == Watermark::End;
        if is_end && self.loaded.is_none() {
            self.blocks.retain(|it| it.unmatched > 0 && self.spec.buffers_unmatched(it.side));
        }
        let is_due =
            |it: &Block| is_end || it.expiry != AT_END && time.evict.has_reached(it.expiry);
        let (block, mut join) = if let Some(loaded) = self.loaded.take() {
            loaded
        } else if let Some(due) = self.blocks.iter().rposition(is_due) {
            let join = self.load_block(&self.blocks[due])?;
            (self.blocks.swap_remove(due), join)
        } else {
            if self.blocks.is_empty() && self.keys.len() > 0 {
                self.keys = self.keys.emptied();
            }
            return self.resident.end_batch(time, out);
        };
        match join.end_batch(time, out)? {
            Flow::More => self.loaded = Some((block, join)),
            Flow::Done => self.rewrite(block, &join)?,
        }
        Ok(Flow::More)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.blocks.iter().try_for_each(|block| to(block.read()?))?;
        self.resident.save(to)
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        if !self.blocks.is_empty() {
            let ids: HashSet<_> = self.find_keys(keys)?.into_iter().collect();
            let mut blocks = self.blocks.iter().filter(|block| ids.contains(&block.key));
            blocks.try_for_each(|block| to(block.read()?))?;
        }
        self.resident.save_keys(keys, to)
    }

    fn next_by_watermark(&self, rows: &Changes, time: BatchTime) -> Result<Vec<i64>> {
        let mut times = self.resident.next_by_watermark(rows, time)?;
        if !self.blocks.is_empty() {
            let mut by_key = HashMap::new();
            for block in &self.blocks {
                let expiry = by_key.entry(block.key).or_insert(AT_END);
                *expiry = block.expiry.min(*expiry);
            }
            for (time, key) in times.iter_mut().zip(self.find_keys(rows)?) {
                *time = by_key.get(&key).copied().unwrap_or(AT_END).min(*time);
            }
        }
        Ok(times)
    }

    fn spill(&mut self, file: &Arc<SpillFile>, room: usize) -> Result<()> {
        // Such a join tells from the rows in memory whether a key is new.
        if self.spec.is_by_key_alone() {
            return Ok(());
        }
        let Self { spec, resident, blocks, keys, .. } = self;
        let large = (room / 4).max(if spec.keys == 0 { 0 } else { CHUNK_BYTES });
        let before = blocks.len();
        for side in (0..2).filter(|side| !spec.sides[*side].layout.retracts) {
            resident.extract_large_keys(side, large, &mut |rows| {
                let key = keys.intern(&rows.slice(0, 1).rows.columns()[..spec.keys], 1)?[0];
                blocks.push(Block::write(spec, file, (side, key), rows)?);
                Ok(())
            })?;
        }
        if blocks.len() == before {
            return Ok(());
        }
        // Only a new join gives the memory back. The rest go by way of the file, so that they are
        // never in memory twice.
        let mut rest = Vec::new();
        resident
            .save(&mut |saved| saved.rows.spill(file).map(|it| rest.push((saved.table, it))))?;
        self.resident = self.empty_join();
        rest.into_iter().try_for_each(|(table, blob)| {
            self.resident.load(StateChunk { table, rows: Changes::read(&blob)? })
        })
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        self.resident.load(saved)
    }

    fn measure(&self, time: BatchTime) -> StateMetrics {
        let blocks = self.blocks.iter().map(|block| StateMetrics {
            rows: block.rows,
            bytes: size_of::<Block>() as u64,
            next_by_watermark: Some(block.expiry).filter(|expiry| *expiry != AT_END),
            next_by_clock: None,
        });
        let keys = StateMetrics { bytes: self.keys.bytes() as u64, ..StateMetrics::default() };
        blocks.chain([keys, self.resident.measure(time)]).sum()
    }

    fn buffered(&self, time: BatchTime) -> BufferedOutput {
        let waiting = self.blocks.iter().filter(|block| self.spec.buffers_unmatched(block.side));
        let mut buffered = self.resident.buffered(time);
        buffered.rows += waiting.map(|block| block.unmatched).sum::<u64>();
        buffered
    }
}

fn least(times: &[i64]) -> i64 {
    times.iter().copied().min().unwrap_or(i64::MAX)
}

fn greatest(times: &[i64]) -> i64 {
    times.iter().copied().max().unwrap_or(i64::MIN)
}
