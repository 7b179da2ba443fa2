//! The same comparison for the LSM tree, which evicts, takes snapshots and restarts at random.

use std::sync::{Arc, Mutex};

use rand::prelude::*;
use weirql_types::{Result, lock};

use super::{BATCHES, Port, batch_time, counts, end_batch, next_input, push, summed};
use crate::lsm::{BlockHandle, KeyedState, Run, RunFile, RunWriter, SpillContext, merge_runs};
use crate::{BatchTime, Changes, Flow, KEY_GROUPS, OperatorSpec};

#[derive(Default)]
struct MemoryFile(Mutex<Vec<Vec<u8>>>);

impl RunFile for MemoryFile {
    fn read(&self, [block, _]: BlockHandle) -> Result<Vec<u8>> {
        Ok(lock(&self.0)[block as usize].clone())
    }

    fn migrate(&self, rows: Changes) -> Result<Changes> {
        Ok(rows)
    }
}

pub(super) fn check(spec: &Arc<dyn OperatorSpec>, ports: &[Port<'_>], seed: u64) {
    let (mut random, mut live) = (StdRng::seed_from_u64(seed), vec![Vec::new(); ports.len()]);
    let start = || KeyedState::new(spec.clone(), &(0..KEY_GROUPS));
    let (mut whole, mut tree, mut runs) = (spec.clone().start(), start(), Vec::new());
    for batch in 0..BATCHES {
        let (time, case) = (batch_time(batch), format!("seed {seed}, batch {batch}"));
        let (mut expected, mut actual) = (Vec::new(), Vec::new());
        // With no room, no key comes back into memory. With all, every key does.
        let max_bytes = *[0, 0, 20_000, usize::MAX].choose(&mut random).unwrap();
        tree.set_spill_context(SpillContext { max_bytes, ..SpillContext::default() });
        whole.begin_batch(time);
        tree.begin_batch(time);
        for chunk in 0..random.random_range(0..4) {
            let (port, input) = next_input(&mut random, ports, &mut live, batch, chunk);
            push(&mut *whole, port, input.clone(), &mut expected);
            let mut flow = tree.push(port, input, &mut actual).unwrap();
            while flow == Flow::More {
                flow = tree.resume(&mut actual).unwrap();
            }
            if random.random_bool(0.15) {
                tree.evict().unwrap();
            }
        }
        end_batch(&mut *whole, time, &mut expected);
        while tree.end_batch(time, &mut actual).unwrap() == Flow::More {}
        assert_eq!(summed(&actual), summed(&expected), "{case}");

        if random.random_bool(0.3) {
            tree.evict().unwrap();
        }
        if batch + 1 < BATCHES && random.random_bool(0.6) {
            snapshot(spec, &mut tree, &mut runs, time, &mut random);
            if random.random_bool(0.4) {
                let size = KeyedState::measure_all(&[std::mem::replace(&mut tree, start())]);
                tree.restore(&runs, size, time);
            }
        }
        let rows = KeyedState::measure_all(std::slice::from_ref(&tree)).rows;
        let buffered = tree.buffered(true).unwrap();
        assert_eq!([rows, buffered.rows, buffered.groups], counts(&*whole, time), "{case}");
    }
}

/// Adds an increment to `runs`, and may compact some of them.
fn snapshot(
    spec: &Arc<dyn OperatorSpec>,
    tree: &mut KeyedState,
    runs: &mut Vec<Arc<Run>>,
    time: BatchTime,
    random: &mut StdRng,
) {
    let (spill_context, is_full) = (SpillContext::default(), !tree.tracks_changes());
    let increment = tree.take_increment(is_full, true).unwrap();
    runs.retain(|_| !is_full);
    runs.extend(stored(time, |to| increment.write(&spill_context, to)));
    if random.random_bool(0.4) {
        let first = random.random_range(0..=runs.len());
        let merged = runs.split_off(first);
        let merge = |to: &mut RunWriter<'_>| {
            merge_runs(spec.clone(), &merged, first > 0, time, &spill_context, to)
        };
        runs.extend(stored(time, merge));
    }
}

fn stored(
    time: BatchTime,
    fill: impl FnOnce(&mut RunWriter<'_>) -> Result<()>,
) -> Option<Arc<Run>> {
    let file = Arc::new(MemoryFile::default());
    let mut writer = RunWriter::to_file(&SpillContext::default(), |block| {
        let mut blocks = lock(&file.0);
        blocks.push(block.to_vec());
        Ok([blocks.len() as u64 - 1, 0])
    });
    fill(&mut writer).unwrap();
    let index = writer.finish(time)?.index();
    Some(Arc::new(Run::open(index, file.clone())))
}
