//! The open sessions of some keys.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::{Int64Type, UInt64Type};
use hashbrown::HashMap;
use weirql_aggregates::Ordinals;
use weirql_types::Result;

use super::SessionSpec;
use super::groups::Groups;
use crate::changes::{chunk_len, in_chunks, is_output_full};
use crate::lateness::times_of;
use crate::state::{ABSENT, AT_END, Entry, KeyMap, SegmentedVec, SortedRows, Timers, set_slot};
use crate::window::window_column;
use crate::{
    BatchTime, BufferedOutput, CHUNK_ROWS, Changes, Flow, Operator, StateChunk, StateMetrics,
    Watermark,
};

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Session {
    /// Its key's id, or [`ABSENT`] once it is gone.
    key: u32,
    start: i64,
    end: i64,
    /// The time of its timer, which is moved only when it fires.
    timer: i64,
    /// How many sessions were opened before it, modulo 2^32.
    number: u32,
}

pub(super) struct Sessions {
    spec: Arc<SessionSpec>,
    /// Per key, its sessions by start and id.
    keys: KeyMap<SortedRows>,
    sessions: SegmentedVec<Session>,
    /// Where sessions are retracted, whether each has been emitted and is unchanged since.
    is_emitted: Vec<bool>,
    opened: u32,
    /// The ids that no session has, whose groups are as new.
    free: Vec<u32>,
    groups: Groups,
    timers: Timers,
    /// The sessions that may have to be emitted when the batch ends.
    changed: Vec<u32>,
    /// The sessions that are being emitted, over as many calls as their size needs.
    pending: Listed,
    /// What waits for those: a chunk of input that changes their groups, or the release of their ids.
    chunk: Option<AssignedChunk>,
    closed: Vec<u32>,
}

/// A chunk of input whose rows have their sessions, and are not yet aggregated.
struct AssignedChunk {
    input: Changes,
    ids: Vec<u32>,
    effects: Effects,
}

/// Sessions, each with its id.
type Listed = Vec<(u32, Session)>;

/// What a chunk of input has done to sessions.
#[derive(Default)]
struct Effects {
    /// The emitted sessions that have changed, as they were emitted.
    to_retract: Listed,
    /// The sessions that were absorbed, and the one that absorbed each, in order.
    absorbed: Vec<u32>,
    absorbing: Vec<u32>,
}

impl Effects {
    /// For each absorbed session, the one that it is part of in the end.
    fn survivors(&self) -> Vec<u32> {
        let mut survivors = HashMap::new();
        for (absorbed, by) in self.absorbed.iter().zip(&self.absorbing).rev() {
            survivors.insert(*absorbed, survivors.get(by).copied().unwrap_or(*by));
        }
        self.absorbed.iter().map(|absorbed| survivors[absorbed]).collect()
    }
}

impl Sessions {
    pub(super) fn new(spec: Arc<SessionSpec>) -> Self {
        let (keys, groups) = (KeyMap::new(&spec.key_types), Groups::new(&spec.calls));
        let (sessions, is_emitted, opened, free, timers, changed) = Default::default();
        let (pending, chunk, closed) = Default::default();
        Self {
            spec,
            keys,
            sessions,
            is_emitted,
            opened,
            free,
            groups,
            timers,
            changed,
            pending,
            chunk,
            closed,
        }
    }

    fn len(&self) -> usize {
        self.sessions.len() - self.free.len()
    }

    #[inline]
    fn open(&mut self, key: u32, start: i64, end: i64, is_emitted: bool) -> u32 {
        let id = self.free.pop().unwrap_or(self.sessions.len() as u32);
        let timer = if self.spec.is_watermarked { end } else { AT_END };
        self.index(id, Session { key, start, end, timer, number: self.opened });
        self.opened = self.opened.wrapping_add(1);
        if self.spec.is_watermarked || !self.spec.retracts {
            self.timers.set(timer, id);
        }
        if self.spec.retracts {
            set_slot(&mut self.is_emitted, id, is_emitted);
            self.changed.extend((!is_emitted).then_some(id));
        }
        id
    }

    #[inline]
    fn index(&mut self, id: u32, session: Session) {
        let entry = Entry { value: session.start, id };
        self.keys[session.key].insert(entry, |other| other < entry);
        self.sessions.set(id, session);
    }

    /// Takes a session from its key. Its id is not yet free.
    #[inline]
    fn unindex(&mut self, id: u32) -> Session {
        let session = self.sessions[id];
        self.keys[session.key].remove(|other| other < Entry { value: session.start, id });
        self.sessions[id].key = ABSENT;
        session
    }

    fn release(&mut self, ids: &[u32]) {
        self.groups.reset(ids);
        self.free.extend_from_slice(ids);
    }

    /// The last session of a key that starts by `end`, if it ends at `start` or later.
    #[inline]
    fn overlapping(&self, key: u32, start: i64, end: i64) -> Option<u32> {
        let Entry { id, .. } = self.keys[key].last_before(|session| session.value <= end)?;
        (self.sessions[id].end >= start).then_some(id)
    }

    /// Puts a row in a session, and returns that one's id.
    #[inline]
    fn assign(&mut self, key: u32, start: i64, end: i64, effects: &mut Effects) -> u32 {
        let Some(id) = self.overlapping(key, start, end) else {
            return self.open(key, start, end, false);
        };
        self.mark_changed(id, effects);
        let session = &mut self.sessions[id];
        session.end = session.end.max(end);
        if start < session.start { self.extend_back(id, start, effects) } else { id }
    }

    /// Notes that a session is about to change, so that its emitted row is retracted.
    #[inline]
    fn mark_changed(&mut self, id: u32, effects: &mut Effects) {
        if self.is_emitted.get_mut(id as usize).is_some_and(take) {
            effects.to_retract.push((id, self.sessions[id]));
            self.changed.push(id);
        }
    }

    /// Moves a session's start back, and merges it with the sessions that it then reaches. Returns
    /// the id of the result.
    fn extend_back(&mut self, mut id: u32, start: i64, effects: &mut Effects) -> u32 {
        let mut merged = self.unindex(id);
        while let Some(earlier_id) = self.overlapping(merged.key, start, merged.start) {
            self.mark_changed(earlier_id, effects);
            let (earlier, mut absorbed) = (self.unindex(earlier_id), earlier_id);
            // The older one stays, so that rows which keep bridging do not keep moving a large state.
            if earlier.number < merged.number {
                (absorbed, id) = (id, earlier_id);
                (merged.timer, merged.number) = (earlier.timer, earlier.number);
            }
            effects.absorbed.push(absorbed);
            effects.absorbing.push(id);
            merged.start = earlier.start;
        }
        self.index(id, Session { start: merged.start.min(start), ..merged });
        id
    }

    fn key_columns(&self, sessions: &[(u32, Session)]) -> Result<Vec<ArrayRef>> {
        self.keys.columns(&sessions.iter().map(|(_, session)| session.key).collect::<Vec<_>>())
    }

    /// Roughly the bytes of these sessions as rows.
    fn gathered_bytes(&self, sessions: &[(u32, Session)]) -> usize {
        let keys = self.keys.gathered_bytes(sessions.iter().map(|(_, session)| session.key));
        keys + self.groups.gathered_bytes(&ids(sessions))
    }

    /// Emits some of the pending sessions. It gives [`Flow::More`] if they have filled `out`.
    fn emit(&mut self, weight: i32, out: &mut Vec<Changes>) -> Result<Flow> {
        while !self.pending.is_empty() {
            let len =
                chunk_len(self.pending.len(), &|len| self.gathered_bytes(&self.pending[..len]));
            let sessions = &self.pending[..len];
            let starts = sessions.iter().map(|(_, session)| session.start).collect();
            let ends = sessions.iter().map(|(_, session)| session.end).collect();
            let window = vec![window_column(starts, ends, &self.spec.time_type)];
            let columns =
                [window, self.key_columns(sessions)?, self.groups.evaluate(&ids(sessions))?];
            out.push(Changes::with_weight(columns.concat(), len, weight)?);
            self.pending.drain(..len);
            if is_output_full(out) {
                return Ok(Flow::More);
            }
        }
        Ok(Flow::Done)
    }

    /// Takes one chunk of the sessions that have changed.
    fn take_changed(&mut self) -> Listed {
        let mut due = Vec::new();
        for id in self.changed.split_off(self.changed.len().saturating_sub(CHUNK_ROWS)) {
            let (session, is_emitted) = (self.sessions[id], &mut self.is_emitted[id as usize]);
            if session.key != ABSENT && !std::mem::replace(is_emitted, true) {
                due.push((id, session));
            }
        }
        due
    }

    /// Closes the sessions of these timers that have ended, and sets the others' timers again.
    fn close(&mut self, timers: &[Entry], progress: Watermark) -> Listed {
        timers.iter().for_each(|timer| self.sessions.prefetch(timer.id));
        self.keys.prefetch(timers.iter().map(|timer| self.sessions[timer.id].key));
        let keys = timers.iter().map(|timer| self.sessions[timer.id].key);
        keys.filter(|key| *key != ABSENT).for_each(|key| self.keys[key].prefetch());
        let mut closed = Vec::with_capacity(timers.len());
        for &Entry { value: due, id } in timers {
            let session = &mut self.sessions[id];
            if session.key == ABSENT || session.timer != due {
                continue;
            }
            if progress.has_reached(session.end) {
                closed.push((id, self.unindex(id)));
            } else {
                session.timer = session.end;
                self.timers.set(session.end, id);
            }
        }
        closed
    }

    fn save_sessions(
        &self,
        sessions: impl Iterator<Item = (u32, Session)>,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let bytes = |all: &[(u32, Session)]| self.gathered_bytes(all);
        in_chunks(sessions, bytes, |all| {
            let sessions = || all.iter().map(|(_, session)| session);
            let is_emitted =
                |(id, _): &(u32, _)| Some(self.is_emitted.get(*id as usize) == Some(&true));
            let own: Vec<ArrayRef> = vec![
                Arc::new(Int64Array::from_iter_values(sessions().map(|session| session.start))),
                Arc::new(Int64Array::from_iter_values(sessions().map(|session| session.end))),
                Arc::new(all.iter().map(is_emitted).collect::<BooleanArray>()),
            ];
            let columns = [self.key_columns(all)?, own, self.groups.state(&ids(all))?].concat();
            to(StateChunk { table: 0, rows: Changes::from_columns(columns, all.len())? })
        })
    }

    /// The sessions of the key of each of these rows.
    fn find(&self, rows: &Changes) -> Result<Vec<Option<&SortedRows>>> {
        let keys = self.keys.find(&rows.rows.columns()[..self.spec.key_types.len()], rows.len())?;
        Ok(keys.into_iter().map(|key| self.keys.get(key)).collect())
    }
}

impl Operator for Sessions {
    fn push(&mut self, _port: usize, input: Changes, out: &mut Vec<Changes>) -> Result<Flow> {
        let (width, columns) = (self.spec.key_types.len(), input.rows.columns());
        let mut ids = self.keys.intern(&columns[..width], input.len())?;
        self.keys.prefetch(ids.iter().copied());
        for key in &ids {
            let last = self.keys[*key].last().map_or(0, |session| session.id);
            self.sessions.prefetch(last);
        }
        for id in self.free.iter().rev().take(ids.len() / 2) {
            self.sessions.prefetch(*id);
        }
        let [starts, ends] = [width, width + 1].map(|column| times_of(&columns[column]));
        let mut effects = Effects::default();
        for ((id, start), end) in ids.iter_mut().zip(starts.values()).zip(ends.values()) {
            *id = self.assign(*id, *start, *end, &mut effects);
        }
        self.groups.grow(self.sessions.len());
        self.pending = take(&mut effects.to_retract);
        self.chunk = Some(AssignedChunk { input, ids, effects });
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Vec<Changes>) -> Result<Flow> {
        let flow = self.emit(-1, out)?;
        if self.pending.is_empty()
            && let Some(AssignedChunk { input, ids, effects }) = self.chunk.take()
        {
            let columns = input.rows.columns();
            let numbers = columns[columns.len() - 1].as_primitive::<UInt64Type>().values();
            self.groups.update(&self.spec.calls, columns, &ids, Ordinals::Each(numbers))?;
            self.groups.merge_groups(&effects.absorbed, &effects.survivors())?;
            self.release(&effects.absorbed);
        }
        Ok(flow)
    }

    fn end_batch(&mut self, time: BatchTime, out: &mut Vec<Changes>) -> Result<Flow> {
        loop {
            if self.emit(1, out)? == Flow::More {
                return Ok(Flow::More);
            }
            let closed = take(&mut self.closed);
            self.release(&closed);
            if !self.changed.is_empty() {
                self.pending = self.take_changed();
                continue;
            }
            let timers = self.timers.take_due(time.evict);
            if timers.is_empty() {
                break;
            }
            let closed = self.close(&timers, time.evict);
            self.closed = ids(&closed);
            if !self.spec.retracts {
                self.pending = closed;
            }
        }
        match self.len() {
            0 if self.sessions.len() > 0 => *self = Self::new(self.spec.clone()),
            open => self.keys.purge(open, |sessions| !sessions.is_empty(), []),
        }
        Ok(Flow::Done)
    }

    fn save(&self, to: &mut dyn FnMut(StateChunk) -> Result<()>) -> Result<()> {
        let open = (0..).zip(self.sessions.iter().copied()).filter(|(_, it)| it.key != ABSENT);
        self.save_sessions(open, to)
    }

    fn save_keys(
        &self,
        keys: &Changes,
        to: &mut dyn FnMut(StateChunk) -> Result<()>,
    ) -> Result<()> {
        let ids = SortedRows::all_ids(self.find(keys)?.into_iter().flatten());
        self.save_sessions(ids.into_iter().map(|id| (id, self.sessions[id])), to)
    }

    fn next_by_watermark(&self, rows: &Changes, _time: BatchTime) -> Result<Vec<i64>> {
        // A key's sessions do not overlap, so the first to start is the first to end.
        let first = |sessions: Option<&SortedRows>| {
            sessions.filter(|_| self.spec.is_watermarked)?.first_from(|_| false)
        };
        let firsts: Vec<_> = self.find(rows)?.into_iter().map(first).collect();
        Ok(firsts.into_iter().map(|it| it.map_or(AT_END, |it| self.sessions[it.id].end)).collect())
    }

    fn load(&mut self, saved: StateChunk) -> Result<()> {
        let (keys, rest) = saved.rows.rows.columns().split_at(self.spec.key_types.len());
        let keys = self.keys.intern(keys, saved.rows.len())?;
        let [starts, ends] = [0, 1].map(|column| rest[column].as_primitive::<Int64Type>());
        let is_emitted = rest[2].as_boolean();
        let open =
            |(row, key)| self.open(key, starts.value(row), ends.value(row), is_emitted.value(row));
        let ids: Vec<_> = keys.into_iter().enumerate().map(open).collect();
        self.groups.grow(self.sessions.len());
        self.groups.merge(&self.spec.calls, &rest[3..], &ids)
    }

    fn measure(&self, _time: BatchTime) -> StateMetrics {
        let own = self.sessions.bytes()
            + self.len() * SortedRows::ROW_BYTES
            + (self.free.capacity() + self.changed.capacity()) * size_of::<u32>()
            + self.is_emitted.capacity()
            + self.timers.bytes();
        StateMetrics {
            rows: self.len() as u64,
            bytes: (own + self.keys.bytes() + self.groups.bytes()) as u64,
            next_by_watermark: self.timers.next(),
            next_by_clock: None,
        }
    }

    fn buffered(&self, _time: BatchTime) -> BufferedOutput {
        BufferedOutput {
            groups: if self.spec.retracts { 0 } else { self.len() as u64 },
            ..BufferedOutput::default()
        }
    }
}

fn ids(sessions: &[(u32, Session)]) -> Vec<u32> {
    sessions.iter().map(|(id, _)| *id).collect()
}
