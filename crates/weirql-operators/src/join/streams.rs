//! A symmetric hash join of two streams. Each row probes the other input's buffered rows for
//! matches, and is then buffered for later rows to probe.

use std::mem::take;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt32Type;
use hashbrown::HashMap;
use weirql_expr::EvalContext;
use weirql_types::Result;

use super::pairs::{Pairs, PendingOutput, Rows, has_values};
use super::side::{PreparedInput, SideState, Slot};
use super::spilling::SpillingJoin;
use super::{Condition, JoinColumn, Side};
use crate::state::{ABSENT, AT_END, Entry, KeyMap, SortedRows};
use crate::{
    BatchTime, BufferedOutput, Changes, Flow, OUTPUT_ROWS_PER_CALL, Operator, OperatorSpec,
    StateChunk, StateMetrics, Watermark,
};

/// A join whose inputs start with their keys. It saves each input's rows, as the table of that
/// number, with the count of their matches if it needs that.
#[derive(Debug)]
pub struct JoinSpec {
    /// The number of keys.
    pub keys: usize,
    /// The keys compared with `=`, in which null matches nothing.
    pub strict_keys: Vec<usize>,
    /// The inputs.
    pub sides: [Side; 2],
    /// The join condition, apart from the keys.
    pub condition: Option<Condition>,
    /// Whether pairs are emitted. In a semi or anti join they are not.
    pub emits_pairs: bool,
    /// Whether rows may be retracted. If not, one with no match waits until it expires.
    pub retracts: bool,
    /// The columns that are emitted.
    pub output: Vec<JoinColumn>,
}

/// Per input, one key's rows by time and id. It lies in one cache line.
#[derive(Default)]
#[repr(align(64))]
struct KeyRows([SortedRows; 2]);

/// The join of the rows that are in memory.
pub(super) struct Join {
    spec: Arc<JoinSpec>,
    keys: KeyMap<KeyRows>,
    sides: [SideState; 2],
    moment: EvalContext,
    chunk: Option<ProbeChunk>,
    pending: PendingOutput,
    /// If some rows are spilled, how many of those each row of the chunk matches. It is given to
    /// [`Operator::push`], and filled in by [`Self::start_probe`].
    pub(super) spilled_matches: Vec<u32>,
}

/// A chunk of input that is being joined.
struct ProbeChunk {
    side: usize,
    prepared: PreparedInput,
    keys: Vec<u32>,
    /// Per row, the id that it is buffered under, if any, and whether it can have a match.
    ids: Vec<u32>,
    can_match: Vec<bool>,
    /// Whether its rows only probe here, and are buffered by another instance.
    only_probes: bool,
    next: usize,
}

impl OperatorSpec for JoinSpec {
    fn keys(&self) -> usize {
        self.keys
    }

    fn start(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(SpillingJoin::new(self))
    }
}

impl JoinSpec {
    /// Whether this input's unmatched rows are buffered, and emitted only when they expire.
    pub(super) fn buffers_unmatched(&self, side: usize) -> bool {
        self.sides[side].emits_unmatched && !self.retracts
    }

    /// Whether all that matters of the second input is which keys it has.
    pub(super) fn is_by_key_alone(&self) -> bool {
        let is_open = |side: &Side| side.from.is_empty() && side.to.is_empty();
        !self.emits_pairs && self.condition.is_none() && self.sides.iter().all(is_open)
    }

    /// Whether it emits pairs and nothing else, and so need not count a row's matches.
    fn is_inner(&self) -> bool {
        self.emits_pairs && self.sides.iter().all(|side| !side.emits_unmatched)
    }
}

impl Join {
    pub(super) fn new(spec: Arc<JoinSpec>) -> Self {
        Self {
            keys: KeyMap::new(&spec.sides[0].layout.types[..spec.keys]),
            sides: spec.sides.each_ref().map(SideState::new),
            moment: EvalContext::default(),
            chunk: None,
            pending: PendingOutput::default(),
            spilled_matches: Vec::new(),
            spec,
        }
    }

    /// Makes [`Operator::resume`] join a chunk with the rows that are here, and not buffer it.
    pub(super) fn start_probe(&mut self, side: usize, input: Changes) -> Result<()> {
        self.spilled_matches = vec![0; input.len()];
        self.chunk = Some(self.start_chunk(side, input, true)?);
        Ok(())
    }

    /// Passes to `to` the rows of an input for each key in which they take more than about `bytes`.
    /// If there are any, all that may be done with the join afterwards is to save the rest.
    pub(super) fn extract_large_keys(
        &mut self,
        side: usize,
        bytes: usize,
        to: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<()> {
        let state = &mut self.sides[side];
        let most_rows = bytes / (state.bytes() / state.buffer.store.len().max(1)).max(1);
        for (_, KeyRows(rows)) in self.keys.iter().filter(|(_, it)| it.0[side].len() > most_rows) {
            let mut ids = Vec::with_capacity(rows[side].len());
            rows[side].extend_ids(&mut ids);
            state.save(ids.iter().copied(), to)?;
            ids.iter().for_each(|id| state.slots[*id].key = ABSENT);
        }
        Ok(())
    }

    fn start_chunk(
        &mut self,
        side: usize,
        input: Changes,
        only_probes: bool,
    ) -> Result<ProbeChunk> {
        let has_key = has_values(input.rows.columns(), &self.spec.strict_keys);
        let keys = self.keys.intern(&input.rows.columns()[..self.spec.keys], input.len())?;
        let prepared = self.spec.sides[side].prepare(input);
        let is_eligible = &prepared.is_eligible;
        let can_match: Vec<_> =
            (0..keys.len()).map(|row| is_eligible[row] && has_key(row)).collect();
        // As in Spark, a row with a null key is buffered until it expires, like any other.
        let is_buffered = if self.spec.buffers_unmatched(side) { is_eligible } else { &can_match };
        let ids = match only_probes {
            true => vec![ABSENT; keys.len()],
            false => self.sides[side].buffer.apply(&prepared.input, |row| is_buffered[row])?,
        };
        self.keys.prefetch(keys.iter().copied());
        for key in &keys {
            self.keys[*key].0.iter().for_each(SortedRows::prefetch);
        }
        Ok(ProbeChunk { side, prepared, keys, ids, can_match, only_probes, next: 0 })
    }

    #[inline]
    fn insert_row(&mut self, chunk: &ProbeChunk, row: usize, matches: u32) {
        let (id, key, state) = (chunk.ids[row], chunk.keys[row], &mut self.sides[chunk.side]);
        let (time, expiry) = (chunk.prepared.times[row], chunk.prepared.expiry[row]);
        state.slots.set(id, Slot { key, matches, time, expiry });
        let entry = Entry { value: time, id };
        self.keys[key].0[chunk.side].insert(entry, |other| other < entry);
        if expiry != AT_END || self.spec.buffers_unmatched(chunk.side) {
            state.timers.set(expiry, id);
        }
    }

    /// Removes a row from its key's index. It stays in the buffer.
    #[inline]
    fn unindex(&mut self, side: usize, id: u32) {
        let slot = &mut self.sides[side].slots[id];
        let (key, entry) =
            (std::mem::replace(&mut slot.key, ABSENT), Entry { value: slot.time, id });
        self.keys[key].0[side].remove(|other| other < entry);
    }

    /// Applies the chunk's next rows to the index, and returns their candidate pairs.
    fn candidates(&mut self, chunk: &mut ProbeChunk) -> Pairs {
        let (side, by_key, mut pairs) = (chunk.side, self.spec.is_by_key_alone(), Pairs::default());
        let JoinSpec { emits_pairs, retracts, condition, .. } = &*self.spec;
        let needs_one = side == 0 && (by_key || !emits_pairs && !retracts && condition.is_none());
        while chunk.next < chunk.keys.len() && pairs.len() < OUTPUT_ROWS_PER_CALL {
            let (row, weight) = (chunk.next, chunk.prepared.input.weight(chunk.next));
            chunk.next += 1;
            match chunk.ids[row] {
                ABSENT => {}
                id if weight < 0 => self.unindex(side, id),
                _ => self.insert_row(chunk, row, 0),
            }
            let KeyRows(key_rows) = &self.keys[chunk.keys[row]];
            let (from, to) = (chunk.prepared.from[row], chunk.prepared.to[row]);
            let can_change_output =
                !(by_key && side == 1) || key_rows[1].len() == usize::from(weight > 0);
            if chunk.can_match[row] && can_change_output {
                key_rows[1 - side].visit(
                    |other| other.value < from,
                    |other| {
                        if other.value <= to {
                            pairs.push(side, row as u32, other.id, weight);
                        }
                        other.value <= to && !needs_one
                    },
                );
            }
        }
        pairs
    }

    /// Joins the chunk's next rows, and leaves their output pending.
    fn advance(&mut self, chunk: &mut ProbeChunk) -> Result<()> {
        let (side, first) = (chunk.side, chunk.next);
        let mut pairs = self.candidates(chunk);
        if let Some(condition) = &self.spec.condition {
            pairs.retain(condition, self.rows(Some(chunk)), self.moment)?;
        }
        let mut removed = [Vec::new(), Vec::new()];
        if !self.spec.is_inner() {
            pairs = self.count_matches(chunk, first, &pairs, &mut removed[0]);
        }
        removed[0].iter().for_each(|id| self.unindex(0, *id));
        if let Some(weights) = &chunk.prepared.input.weights {
            let retracted = (first..chunk.next).filter(|row| weights.value(*row) < 0);
            removed[side].extend(retracted.map(|row| chunk.ids[row]).filter(|id| *id != ABSENT));
        }
        self.pending = PendingOutput::new(pairs, removed);
        Ok(())
    }

    /// Counts the `matching` pairs of the chunk's rows from `first` on, and returns what an outer,
    /// semi or anti join emits for them. It adds the left rows that it is done with to `finished`.
    fn count_matches(
        &mut self,
        chunk: &ProbeChunk,
        first: usize,
        matching: &Pairs,
        finished: &mut Vec<u32>,
    ) -> Pairs {
        let (spec, side) = (&*self.spec, chunk.side);
        let (own, other) = (&spec.sides[side], &spec.sides[1 - side]);
        // A semi or anti join needs a row only until its first match, unless that can be retracted.
        let ends_at_first_match = |side| side == 0 && !spec.emits_pairs && !spec.retracts;
        let (mut results, mut pair) = (Pairs::default(), 0);
        for id in &matching.rows[1 - side] {
            self.sides[1 - side].slots.prefetch(*id);
        }
        for row in first..chunk.next {
            let (weight, mut matches) = (chunk.prepared.input.weight(row), 0_u32);
            while matching.rows[side].get(pair) == Some(&(row as u32)) {
                let other_row = matching.rows[1 - side][pair];
                (pair, matches) = (pair + 1, matches + 1);
                let other_matches = &mut self.sides[1 - side].slots[other_row].matches;
                *other_matches = other_matches.saturating_add_signed(weight);
                let match_flipped = *other_matches == u32::from(weight > 0);
                if match_flipped && other.emits_unmatched && spec.retracts {
                    results.push(side, ABSENT, other_row, -weight);
                }
                if spec.emits_pairs {
                    results.push(side, row as u32, other_row, weight);
                } else if match_flipped && other.emits_matched {
                    results.push(side, ABSENT, other_row, weight);
                }
                finished
                    .extend((match_flipped && ends_at_first_match(1 - side)).then_some(other_row));
            }
            if let Some(spilled) = self.spilled_matches.get_mut(row) {
                matches += *spilled;
                *spilled = matches;
            }
            if chunk.only_probes {
                continue;
            }
            let id = chunk.ids[row];
            let is_final = spec.retracts || id == ABSENT;
            if if matches > 0 { own.emits_matched } else { own.emits_unmatched && is_final } {
                results.push(side, row as u32, ABSENT, weight);
            }
            if id != ABSENT && weight > 0 {
                self.sides[side].slots[id].matches = matches;
                finished.extend((matches > 0 && ends_at_first_match(side)).then_some(id));
            }
        }
        results
    }

    /// Removes the rows of these timers, and leaves those that are emitted as unmatched pending.
    fn expire(&mut self, side: usize, timers: &[Entry]) {
        let slots = &self.sides[side].slots;
        timers.iter().for_each(|timer| slots.prefetch(timer.id));
        let keys = timers.iter().map(|timer| slots[timer.id].key);
        self.keys.prefetch(keys.clone());
        keys.filter(|key| *key != ABSENT).for_each(|key| self.keys[key].0[side].prefetch());
        let (mut unmatched, mut expired) = (Pairs::default(), Vec::with_capacity(timers.len()));
        for &Entry { value: due, id } in timers {
            let slot = self.sides[side].slots[id];
            if slot.key != ABSENT && slot.expiry == due {
                self.unindex(side, id);
                expired.push(id);
                if self.spec.buffers_unmatched(side) && slot.matches == 0 {
                    unmatched.push(side, id, ABSENT, 1);
                }
            }
        }
        self.pending = PendingOutput::new(unmatched, Default::default());
        self.pending.removed[side] = expired;
    }

    /// Emits some of what is pending, which is about the `chunk` if there is one.
    fn emit(&mut self, chunk: Option<&ProbeChunk>, out: &mut Vec<Changes>) -> Result<Flow> {
        let mut pending = take(&mut self.pending);
        let flow = pending.emit(&self.spec.output, self.rows(chunk), out)?;
        if pending.is_done() {
            self.sides.iter_mut().zip(&pending.removed).for_each(|(it, ids)| it.buffer.remove(ids));
        } else {
            self.pending = pending;
        }
        Ok(flow)
    }

    fn purge_keys(&mut self) {
        let rows = self.sides.iter().map(|side| side.buffer.store.len()).sum();
        self.keys.purge(rows, |rows| !rows.0.iter().all(SortedRows::is_empty), []);
    }

    fn rows<'a>(&'a self, chunk: Option<&'a ProbeChunk>) -> [Rows<'a>; 2] {
        let mut rows = self.sides.each_ref().map(|side| Rows::Stored(&side.buffer.store));
        if let Some(chunk) = chunk {
            rows[chunk.side] = Rows::Columns(chunk.prepared.input.rows.columns());
        }
        rows
    }
}

impl Operator for Join {
    fn begin_batch(&mut self, time: BatchTime) {
        self.moment = time.moment();
    }

    fn push(&mut self, port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        self.chunk = Some(self.start_chunk(port, input, false)?);
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Vec<Changes>) -> Result<Flow> {
        let Some(mut chunk) = self.chunk.take() else { return Ok(Flow::Done) };
        if self.pending.is_done() {
            self.advance(&mut chunk)?;
        }
        let flow = self.emit(Some(&chunk), out)?;
        if chunk.next < chunk.keys.len() || !self.pending.is_done() {
            self.chunk = Some(chunk);
            return Ok(Flow::More);
        }
        self.purge_keys();
        Ok(flow)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        if self.emit(None, out)? == Flow::More {
            return Ok(Flow::More);
        }
        let is_end = time.evict == Watermark::End;
        for side in 0..2 {
            while (!is_end || self.spec.buffers_unmatched(side))
                && let timers @ [_, ..] = &self.sides[side].timers.take_due(time.evict)[..]
            {
                self.expire(side, timers);
                if self.emit(None, out)? == Flow::More {
                    return Ok(Flow::More);
                }
            }
        }
        if is_end {
            *self = Self::new(self.spec.clone());
        }
        self.purge_keys();
        self.sides.iter_mut().for_each(|side| side.buffer.store.compact());
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        self.sides.iter().enumerate().try_for_each(|(table, side)| {
            side.save(side.live().map(|(id, _)| id), &mut |rows| to(StateChunk { table, rows }))
        })
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let keys = self.keys.find(&keys.rows.columns()[..self.spec.keys], keys.len())?;
        self.sides.iter().enumerate().try_for_each(|(table, side)| {
            let rows = keys.iter().filter_map(|key| self.keys.get(*key)).map(|it| &it.0[table]);
            side.save(SortedRows::all_ids(rows).into_iter(), &mut |rows| {
                to(StateChunk { table, rows })
            })
        })
    }

    fn next_by_watermark(&self, rows: &Changes, _time: BatchTime) -> Result<Vec<i64>> {
        let keys = self.keys.find(&rows.rows.columns()[..self.spec.keys], rows.len())?;
        let mut of_large_keys = HashMap::new();
        let next = |key: u32| {
            let Some(KeyRows(rows)) = self.keys.get(key) else { return AT_END };
            let of =
                |side: usize| self.sides[side].next_expiry(&self.spec.sides[side], &rows[side]);
            // A key may be asked for once for each of its rows.
            match rows[0].len() + rows[1].len() {
                ..=8 => of(0).min(of(1)),
                _ => *of_large_keys.entry(key).or_insert_with(|| of(0).min(of(1))),
            }
        };
        Ok(keys.into_iter().map(next).collect())
    }

    fn load(&mut self, StateChunk { table, rows }: StateChunk) -> Result<()> {
        let width = self.spec.sides[table].layout.types.len();
        let chunk = self.start_chunk(table, rows.first_columns(width)?, false)?;
        let matches = rows.rows.column(width).as_primitive::<UInt32Type>();
        (0..rows.len()).for_each(|row| self.insert_row(&chunk, row, matches.value(row)));
        Ok(())
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let sides = self.sides.iter().map(|side| StateMetrics {
            rows: side.buffer.store.len() as u64,
            bytes: side.bytes() as u64,
            next_by_watermark: side.timers.next(),
            next_by_clock: None,
        });
        sides
            .chain([StateMetrics { bytes: self.keys.bytes() as u64, ..StateMetrics::default() }])
            .sum()
    }

    fn buffered(&self, _time: BatchTime) -> BufferedOutput {
        let waiting = (0..2)
            .filter(|side| self.spec.buffers_unmatched(*side))
            .flat_map(|side| self.sides[side].live());
        BufferedOutput {
            rows: waiting.filter(|(_, slot)| slot.matches == 0).count() as u64,
            ..BufferedOutput::default()
        }
    }
}
