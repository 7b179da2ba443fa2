//! Merges runs, so that a key is looked for in few and its old states are freed.

use std::sync::Arc;

use weirql_types::Result;

use super::cursor::Wanted;
use super::key_set::KeySet;
use super::merge::MergeReader;
use super::run::{Run, RunView, SegmentKind};
use super::slot::{Slots, slots_of};
use super::{RunWriter, SpillContext};
use crate::{BatchTime, KEY_GROUPS, OperatorSpec};

/// So many runs of similar size are merged into one.
const FAN_IN: usize = 12;

/// Given the rows of each run, oldest first, and the rows of state that they hold: the first of the
/// runs that are to be merged with all that are newer, if any are.
///
/// This is size-tiered compaction. All the runs are merged once over half of their rows are outdated.
pub fn first_to_compact(rows: &[u64], live_rows: u64) -> Option<usize> {
    let after = |index: usize| rows[index + 1..].iter().sum::<u64>();
    let oldest = *rows.first()?;
    let all = oldest + after(0);
    if after(0) > oldest / 2 && all > 2 * live_rows || is_mostly_outdated(all, live_rows) {
        return Some(0);
    }
    (0..(rows.len() + 1).saturating_sub(FAN_IN)).find(|index| rows[*index] <= after(*index) / 4)
}

/// Whether runs with so many rows are worth rewriting even if none is new, as after their state has
/// expired. A large group is stored as several rows, which is why a few do not count.
pub fn is_mostly_outdated(rows: u64, live_rows: u64) -> bool {
    rows.saturating_sub(4096) / 4 > live_rows
}

/// Writes the state that `runs`, oldest first, have after the batch at `time`. If there are `older`
/// runs, it keeps the tombstones.
pub fn merge_runs(
    spec: Arc<dyn OperatorSpec>,
    runs: &[Arc<Run>],
    has_older: bool,
    time: BatchTime,
    context: &SpillContext,
    to: &mut RunWriter<'_>,
) -> Result<()> {
    let (slots, skip) = (slots_of(&(0..KEY_GROUPS)), KeySet::new(spec.keys()));
    let views = Vec::from_iter(runs.iter().map(|run| RunView::new(run.clone(), slots.clone())));
    MergeReader::new(spec, &views, time, context).write(slots, &skip, has_older, to)
}

impl MergeReader {
    /// Writes all the state in these slots but that of the keys to `skip`.
    pub(super) fn write(
        mut self,
        slots: Slots,
        skip: &KeySet,
        keeps_tombstones: bool,
        to: &mut RunWriter<'_>,
    ) -> Result<()> {
        let mut pager = self.pager(slots);
        while let Some((_, found)) = pager.next(|page, left| self.find(page, Wanted::All, left))? {
            self.read(found, skip, &mut |kind, rows| match kind {
                SegmentKind::Tombstones if !keeps_tombstones => Ok(()),
                _ => to.add(kind, rows),
            })?;
            to.end_page()?;
        }
        to.note_clock_timer(self.next_by_clock);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds runs of 100 rows. Gives the most runs and rows that there were, and the rows rewritten.
    fn simulate(live_rows: impl Fn(u64) -> u64) -> (usize, u64, u64) {
        let (mut runs, mut most, mut rewritten) = (Vec::new(), (0, 0), 0);
        for added in 1..=1000 {
            runs.push(100);
            most = (most.0.max(runs.len()), most.1.max(runs.iter().sum()));
            if let Some(first) = first_to_compact(&runs, live_rows(added)) {
                let merged = runs.drain(first..).sum::<u64>().min(live_rows(added));
                rewritten += merged;
                runs.push(merged);
            }
        }
        (most.0, most.1, rewritten)
    }

    #[test]
    fn runs_stay_few_and_small_for_a_few_writes_of_each_row() {
        let (runs, _, rewritten) = simulate(|added| 100 * added);
        assert!(runs <= 24 && rewritten <= 4 * 100_000, "{runs} runs, {rewritten} rewritten");
        let (runs, rows, rewritten) = simulate(|added| 100 * added.min(50));
        assert!(
            runs <= 24 && rows <= 10_100 && rewritten <= 3 * 100_000,
            "{runs} {rows} {rewritten}"
        );
    }
}
