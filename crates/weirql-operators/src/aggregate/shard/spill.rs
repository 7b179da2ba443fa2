//! Keeps a shard within its room: the values of large groups go to disk first, and then, if there
//! is no key, the windows.

use std::mem;
use std::sync::Arc;

use weirql_types::{Result, SpillFile};

use super::spilled_windows::SpilledWindows;
use super::{ALL_WINDOWS, Aggregate, DELTA, PANES};
use crate::aggregate::Timing;
use crate::{Operator, StateChunk};

/// A group is large above 1/64 of the room, within these bounds.
const LARGE_GROUP_BYTES: (usize, usize) = (4 << 10, 64 << 10);

pub(super) struct Spilling {
    pub(super) file: Arc<SpillFile>,
    pub(super) room: usize,
    /// The size above which it spills again.
    pub(super) threshold: usize,
}

impl Aggregate {
    pub(super) fn spill_if_due(&mut self) -> Result<()> {
        let Some(spilling) = &self.spilling else { return Ok(()) };
        if let Some(windows) = &mut self.spilled_windows {
            windows.room = spilling.room;
            return Ok(());
        }
        if self.bytes() <= spilling.threshold {
            return Ok(());
        }
        let (file, room) = (spilling.file.clone(), spilling.room);
        let least = (room / 64).clamp(LARGE_GROUP_BYTES.0, LARGE_GROUP_BYTES.1);
        self.stacks = None;
        for panes in [&mut self.panes, &mut self.delta] {
            panes.spill(&self.spec, least, &file)?;
        }
        if self.bytes() > room / 2 && self.can_spill_windows() {
            self.spill_windows(&file, room)?;
        }
        // If little was freed, the next search for large groups waits until the state has grown.
        let threshold = (room / 2).max(self.bytes() / 4 * 5);
        self.spilling = Some(Spilling { file, room, threshold });
        Ok(())
    }

    /// It helps only if a window is a small part of the panes.
    fn can_spill_windows(&self) -> bool {
        self.spec.keys == 0
            && matches!(self.spec.timing, Timing::Windows { .. })
            && self.windows == ALL_WINDOWS
            && (self.panes.len() + self.delta.len()) as i64 > 2 * self.spec.grid().size
    }

    fn spill_windows(&mut self, file: &Arc<SpillFile>, room: usize) -> Result<()> {
        let mut windows = SpilledWindows::new(self.spec.clone(), file.clone(), room);
        for (table, panes) in [(PANES, &mut self.panes), (DELTA, &mut self.delta)] {
            mem::take(panes)
                .partials(&self.spec, &mut |rows| windows.add(StateChunk { table, rows }))?;
        }
        windows.flush()?;
        self.spilled_windows = Some(Box::new(windows));
        Ok(())
    }

    /// Loads the spilled windows, once they fit with room to spare.
    pub(super) fn unspill_windows(&mut self) -> Result<()> {
        match self.spilled_windows.take_if(|windows| windows.is_small()) {
            Some(windows) => windows.save(&mut |saved| self.load(saved)),
            None => Ok(()),
        }
    }
}
