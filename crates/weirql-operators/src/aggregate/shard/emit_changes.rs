//! Merges a batch's input into the state, and emits the groups that it changes.

use arrow::buffer::BooleanBuffer;
use weirql_types::Result;

use super::{Aggregate, chunk};
use crate::aggregate::changed_groups::ChangedGroups;
use crate::aggregate::output::{OutputBuffer, RowVersion};
use crate::aggregate::table::Results;
use crate::{CHUNK_ROWS, Changes, Flow};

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
            for (pane, delta) in self.delta.iter() {
                self.panes.edit(spec, *pane, |table| {
                    delta.keys.id_chunks().try_for_each(|ids| {
                        let ids = table.merge(&delta.groups(&ids)?)?;
                        table.count_emptied(spec, &ids)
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
        let spec = &*self.spec;
        while let Some(&pane) = self.delta.keys().next() {
            let (first_id, is_new) =
                (self.resume_at.take().map_or(0, |(_, id)| id), !self.panes.contains_key(&pane));
            if !is_new {
                self.delta.seal(spec, pane)?;
            }
            let delta = &self.delta[&pane];
            for first_id in (first_id..delta.keys.len() as u32).step_by(CHUNK_ROWS) {
                if out.is_full() {
                    self.resume_at = Some((pane, first_id));
                    return Ok(Flow::More);
                }
                let ids = chunk(delta, first_id);
                if is_new {
                    if pane >= from {
                        out.add(spec, pane, delta.results(&ids)?, RowVersion::New)?;
                    }
                    continue;
                }
                let groups = delta.groups(&ids)?;
                self.panes.edit(spec, pane, |table| {
                    let known = table.keys.len() as u32;
                    let ids = table.intern(&groups.keys, groups.len)?;
                    if retractions && pane >= from {
                        let old: Vec<_> = ids.iter().copied().filter(|id| *id < known).collect();
                        let is_old = BooleanBuffer::collect_bool(ids.len(), |row| ids[row] < known);
                        let keys = Changes::from_columns(groups.keys.clone(), groups.len)?;
                        let mut columns = keys.filter(&is_old.into())?.rows.columns().to_vec();
                        columns.extend(table.accumulators.evaluate(&old)?);
                        out.add(spec, pane, Results { columns, len: old.len() }, RowVersion::Old)?;
                    }
                    table.accumulators.merge(&groups.state, &ids)?;
                    if pane >= from {
                        let mut columns = groups.keys;
                        columns.extend(table.accumulators.evaluate(&ids)?);
                        out.add(spec, pane, Results { columns, len: groups.len }, RowVersion::New)?;
                    }
                    table.count_emptied(spec, &ids)
                })?;
            }
            if let Some(delta) = self.delta.pop_first().filter(|_| is_new) {
                self.panes.edit(spec, pane, |table| {
                    *table = delta;
                    table.keys.id_chunks().try_for_each(|ids| table.count_emptied(spec, &ids))
                })?;
            }
            self.panes.purge(spec, pane)?;
        }
        Ok(Flow::Done)
    }

    fn read_changed(&mut self, window: i64, first_id: u32) -> Result<(Results, usize)> {
        let (spec, start) = (&*self.spec, self.spec.grid().first_pane(window));
        let changed =
            match self.changed_groups.take().filter(|changed| changed.stacks.covers(start)) {
                Some(changed) => changed,
                None => ChangedGroups::new(spec, &self.panes, &self.delta, start)?,
            };
        let changed = self.changed_groups.insert(changed);
        Ok((changed.read(spec, &self.panes, window, first_id)?, changed.stacks.len()))
    }
}
