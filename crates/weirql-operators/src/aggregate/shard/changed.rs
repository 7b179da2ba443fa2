//! Merges a batch's input into the state, and emits the groups that it changes.

use weirql_types::Result;

use super::{Aggregate, piece};
use crate::aggregate::instalment::{Age, Instalment};
use crate::aggregate::table::Results;
use crate::aggregate::touched::Touched;
use crate::{Flow, PIECE_ROWS};

impl Aggregate {
    /// Emits an instalment of the touched groups of overlapping windows, from window `from` on:
    /// their old rows if those are wanted, and then their new.
    pub(super) fn emit_overlapping(
        &mut self,
        from: i64,
        retractions: bool,
        out: &mut Instalment<'_>,
    ) -> Result<Flow> {
        if !self.is_merged {
            if retractions
                && self.emit_windows(from..i64::MAX, Age::Old, out, Self::read_touched)?
                    == Flow::More
            {
                return Ok(Flow::More);
            }
            let spec = &*self.spec;
            for (pane, fresh) in self.fresh.iter() {
                self.panes.edit(spec, *pane, |table| {
                    fresh.keys.id_pieces().try_for_each(|ids| {
                        let ids = table.merge(&fresh.groups(&ids)?)?;
                        table.note_emptied(spec, &ids)
                    })
                })?;
            }
        }
        let flow = self.emit_windows(from..i64::MAX, Age::New, out, Self::read_touched)?;
        self.is_merged = flow == Flow::More;
        if flow == Flow::Done {
            let fresh = std::mem::take(&mut self.fresh);
            fresh.keys().try_for_each(|pane| self.panes.purge(&self.spec, *pane))?;
        }
        Ok(flow)
    }

    /// Merges `fresh` in, and emits an instalment of the changes to the panes from `from` on.
    ///
    /// Where a pane is a window, this finds each group once for its old row, the merge and its new
    /// row. A pane that is new is not copied at all.
    pub(super) fn merge_fresh(
        &mut self,
        from: i64,
        retractions: bool,
        out: &mut Instalment<'_>,
    ) -> Result<Flow> {
        let spec = &*self.spec;
        while let Some(&pane) = self.fresh.keys().next() {
            let (first_id, is_new) =
                (self.resume_at.take().map_or(0, |(_, id)| id), !self.panes.contains_key(&pane));
            if !is_new {
                self.fresh.seal(pane);
            }
            let fresh = &self.fresh[&pane];
            for first_id in (first_id..fresh.keys.len() as u32).step_by(PIECE_ROWS) {
                if out.is_full() {
                    self.resume_at = Some((pane, first_id));
                    return Ok(Flow::More);
                }
                let ids = piece(fresh, first_id);
                if is_new {
                    if pane >= from {
                        out.add(spec, pane, fresh.results(&ids)?, Age::New)?;
                    }
                    continue;
                }
                let groups = fresh.groups(&ids)?;
                self.panes.edit(spec, pane, |table| {
                    let known = table.keys.len() as u32;
                    let ids = table.open(&groups.keys, groups.len)?;
                    if retractions && pane >= from {
                        let old: Vec<_> = ids.iter().copied().filter(|id| *id < known).collect();
                        out.add(spec, pane, table.results(&old)?, Age::Old)?;
                    }
                    table.accumulators.merge(&groups.state, &ids)?;
                    if pane >= from {
                        let mut columns = groups.keys;
                        columns.extend(table.accumulators.evaluate(&ids)?);
                        out.add(spec, pane, Results { columns, len: groups.len }, Age::New)?;
                    }
                    table.note_emptied(spec, &ids)
                })?;
            }
            if let Some(fresh) = self.fresh.pop_first().filter(|_| is_new) {
                self.panes.edit(spec, pane, |table| {
                    *table = fresh;
                    table.keys.id_pieces().try_for_each(|ids| table.note_emptied(spec, &ids))
                })?;
            }
            self.panes.purge(spec, pane)?;
        }
        Ok(Flow::Done)
    }

    fn read_touched(&mut self, window: i64, first_id: u32) -> Result<(Results, usize)> {
        let (spec, start) = (&*self.spec, self.spec.grid().first_pane(window));
        let touched = match self.touched.take().filter(|touched| touched.sweep.reaches(start)) {
            Some(touched) => touched,
            None => Touched::new(spec, &self.panes, &self.fresh, start)?,
        };
        let touched = self.touched.insert(touched);
        Ok((touched.read(spec, &self.panes, window, first_id)?, touched.sweep.len()))
    }
}
