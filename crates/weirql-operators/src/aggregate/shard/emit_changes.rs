//! Merges a batch's input into the state, and emits the groups that it changes.

use arrow::buffer::BooleanBuffer;
use weirql_types::Result;

use super::Aggregate;
use crate::aggregate::changed_groups::ChangedGroups;
use crate::aggregate::output::{OutputBuffer, RowVersion};
use crate::aggregate::table::Results;
use crate::changes::chunk_len;
use crate::{Changes, Flow};

impl Aggregate {
    /// Emits the changed groups of overlapping windows, from window `from` on, until `out` is full:
    /// first their old rows if `retractions` is set, and then their new rows.
    pub(super) fn emit_overlapping(
        &mut self,
        from: i64,
        retractions: bool,
        out: &mut OutputBuffer<'_>,
    ) -> Result<Flow> {
        if !self.is_merged {
            if retractions
                && self.emit_windows(from..i64::MAX, RowVersion::Old, out, Self::read_changed)?
                    == Flow::More
            {
                return Ok(Flow::More);
            }
            let spec = &*self.spec;
            for pane in self.delta.keys().copied().collect::<Vec<_>>() {
                self.delta.edit(spec, pane, |delta| {
                    self.panes.edit(spec, pane, |table| {
                        table.absorb_table(spec, delta, &|_, ids| Ok(ids))
                    })
                })?;
            }
        }
        let flow = self.emit_windows(from..i64::MAX, RowVersion::New, out, Self::read_changed)?;
        self.is_merged = flow == Flow::More;
        if flow == Flow::Done {
            let delta = std::mem::take(&mut self.delta);
            delta.keys().try_for_each(|pane| self.panes.purge(&self.spec, *pane))?;
        }
        Ok(flow)
    }

    /// Merges `delta` in, and emits the changes to the panes from `from` on, until `out` is full.
    ///
    /// Where a pane is a window, this finds each group once for its old row, the merge and its new
    /// row. A pane that is new is not copied at all.
    pub(super) fn merge_delta(
        &mut self,
        from: i64,
        retractions: bool,
        out: &mut OutputBuffer<'_>,
    ) -> Result<Flow> {
        while let Some(&pane) = self.delta.keys().next() {
            let is_new = !self.panes.contains_key(&pane);
            let mut next = self.resume_at.take().map(|(_, id)| id).or(Some(0));
            if !is_new && next == Some(0) {
                self.delta.seal(&self.spec, pane)?;
                self.known_groups = self.panes[&pane].keys.len() as u32;
            }
            while let Some(first_id) = next {
                if out.is_full() {
                    self.resume_at = Some((pane, first_id));
                    return Ok(Flow::More);
                }
                if !is_new {
                    next = self.merge_chunk(pane, first_id, (pane >= from, retractions), out)?;
                    continue;
                }
                let delta = &self.delta[&pane];
                let (ids, later) = delta.chunk(first_id);
                next = later;
                if pane >= from {
                    out.add(&self.spec, pane, delta.results(&ids)?, RowVersion::New)?;
                }
            }
            let spec = &*self.spec;
            if let Some(delta) = self.delta.pop_first().filter(|_| is_new) {
                self.panes.edit(spec, pane, |table| {
                    *table = delta;
                    for ids in table.keys.id_chunks() {
                        table.emptied += table.count_empty(spec, ids)?;
                    }
                    Ok(())
                })?;
            }
            self.panes.purge(spec, pane)?;
        }
        Ok(Flow::Done)
    }

    /// Merges in one chunk of a pane of `delta`, or as much of it as fills `out`, and returns the id
    /// that the next starts at.
    fn merge_chunk(
        &mut self,
        pane: i64,
        first_id: u32,
        (emits, retractions): (bool, bool),
        out: &mut OutputBuffer<'_>,
    ) -> Result<Option<u32>> {
        let (spec, known) = (&*self.spec, self.known_groups);
        self.delta.edit(spec, pane, |delta| {
            self.panes.edit(spec, pane, |table| {
                let (from, next) = delta.chunk(first_id);
                let keys = delta.keys.columns(&from)?;
                let ids = table.intern(&keys, from.len())?;
                let mut start = 0;
                while start < ids.len() {
                    if start > 0 && out.is_full() {
                        return Ok(Some(from[start]));
                    }
                    // The groups that the input joins may be far larger than it is.
                    let rest = &ids[start..];
                    let bytes = |len: usize| table.accumulators.gathered_bytes(&rest[..len]);
                    let len = if emits { chunk_len(rest.len(), &bytes) } else { rest.len() };
                    let (from, ids) = (&from[start..][..len], &rest[..len]);
                    let mut columns: Vec<_> = keys.iter().map(|it| it.slice(start, len)).collect();
                    if emits && retractions {
                        let old: Vec<_> = ids.iter().copied().filter(|id| *id < known).collect();
                        let is_old = BooleanBuffer::collect_bool(len, |row| ids[row] < known);
                        let keys = Changes::from_columns(columns.clone(), len)?;
                        let mut columns = keys.filter(&is_old.into())?.rows.columns().to_vec();
                        columns.extend(table.accumulators.evaluate(&old)?);
                        out.add(spec, pane, Results { columns, len: old.len() }, RowVersion::Old)?;
                    }
                    table.absorb(spec, delta, (from, ids), known)?;
                    if emits {
                        columns.extend(table.accumulators.evaluate(ids)?);
                        out.add(spec, pane, Results { columns, len }, RowVersion::New)?;
                    }
                    start += len;
                }
                Ok(next)
            })
        })
    }

    fn read_changed(&mut self, window: i64, first_id: u32) -> Result<(Results, Option<u32>)> {
        let (spec, start) = (&*self.spec, self.spec.grid().first_pane(window));
        let changed =
            match self.changed_groups.take().filter(|changed| changed.stacks.covers(start)) {
                Some(changed) => changed,
                None => ChangedGroups::new(spec, &self.panes, &self.delta, start)?,
            };
        self.changed_groups.insert(changed).read(spec, &self.panes, window, first_id)
    }
}
