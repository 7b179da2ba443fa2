//! Which worker reads which split.

use weirql_connectors::source::SplitReport;
use weirql_types::Result;

use crate::protocol::{self, SplitContent, SplitTask};

/// A job takes this much input per worker at most, which bounds what waits in its shuffles. A
/// larger micro-batch is several jobs. A small memory limit lowers it.
const BYTES_PER_WORKER: u64 = 256 << 20;
const SPLITS_PER_WORKER: usize = 1024;
/// And this much, in all, of the rows that the coordinator has decoded.
const DECODED_BYTES: u64 = 32 << 20;

/// A split on its way to a worker.
pub struct AssignedSplit {
    pub(super) task: SplitTask,
    /// The splits of a group go to one worker.
    pub(super) group: Option<u64>,
    pub(super) bytes: u64,
    /// Its report, if the coordinator has decoded it.
    pub(super) report: Option<SplitReport>,
}

/// The splits of one job, in input order.
#[derive(Default)]
pub(super) struct Assignment {
    splits: Vec<AssignedSplit>,
    bytes: u64,
    decoded_bytes: u64,
}

impl Assignment {
    pub(super) fn add(&mut self, mut split: AssignedSplit) {
        split.task.step = self.splits.len() as u64;
        self.bytes += split.bytes;
        self.decoded_bytes +=
            if let SplitContent::Rows(_) = split.task.content { split.bytes } else { 0 };
        self.splits.push(split);
    }

    pub(super) fn is_full(&self, workers: usize, buffer_bytes: usize) -> bool {
        let per_worker = BYTES_PER_WORKER.min(2 * buffer_bytes as u64);
        self.splits.len() >= SPLITS_PER_WORKER * workers
            || self.bytes >= per_worker * workers as u64
            || self.decoded_bytes >= DECODED_BYTES.min(buffer_bytes as u64 / 2)
    }

    pub(super) fn take_report(&mut self, step: u64) -> Option<SplitReport> {
        self.splits.get_mut(step as usize)?.report.take()
    }

    /// Each worker's splits, as it is told them. Who reads a split has no bearing on the results.
    pub(super) fn inputs(&self, workers: usize) -> Result<Vec<Vec<u8>>> {
        let (mut shares, mut loads) = (vec![Vec::new(); workers], vec![0; workers]);
        for AssignedSplit { task, group, bytes, .. } in &self.splits {
            // The search starts elsewhere for each split, so that small batches go round too.
            let candidates =
                (0..workers).map(|offset| (task.number as usize % workers + offset) % workers);
            let worker = match group {
                Some(group) => (group % workers as u64) as usize,
                None => candidates.min_by_key(|worker| loads[*worker]).expect("there is a worker"),
            };
            loads[worker] += bytes + 1;
            shares[worker].push(task);
        }
        shares.iter().map(|share| protocol::write(share, Vec::new())).collect()
    }
}
