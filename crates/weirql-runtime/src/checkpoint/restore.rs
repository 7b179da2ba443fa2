//! Gives a pipeline the state that a checkpoint has committed, in this process or on a worker.

use weirql_checkpoint::{LogReplay, Reader};
use weirql_operators::{BatchTime, Changes, StateMetrics};
use weirql_types::Result;

use super::DroppedColumns;
use super::metadata::{BatchTimes, CommitMetadata};
use super::stored_run::StoredRun;
use crate::{IncrementalState, JobQueue, LocalState, Record};

/// Gives a worker the state of its key groups, which are all that `log` reads.
pub fn restore_state(
    log: &mut impl LogReplay,
    dropped: &DroppedColumns,
    state: &mut dyn LocalState,
    pool: &JobQueue,
) -> Result<()> {
    restore(log, dropped, Some(state), pool).map(drop)
}

/// Loads the snapshot into `state` and replays the commits, and gives the metadata after them, and
/// the runs that `state` has been given.
pub(super) fn restore(
    log: &mut impl LogReplay,
    dropped: &DroppedColumns,
    mut state: Option<&mut dyn LocalState>,
    pool: &JobQueue,
) -> Result<(CommitMetadata, Vec<StoredRun>)> {
    let mut runs = Vec::new();
    let mut metadata: CommitMetadata = log.read_snapshot(|file| {
        match &mut state {
            Some(state) => {
                records(file, dropped).try_for_each(|record| state.load(record?, pool))?;
                for name in file.runs()? {
                    let reader = file.open_run(&name)?;
                    runs.push(StoredRun::open(name, reader, dropped)?);
                }
            }
            None => file.skip_rows()?,
        }
        file.note()
    })?;
    if let Some(state) = state.as_mut().and_then(|state| state.incremental()) {
        restore_runs(state, &runs, &metadata, pool)?;
    }
    log.read_commits(|file| {
        let time: BatchTimes = file.note()?;
        // The end of input either changed nothing, or left state that is of no more use.
        if let Some(state) = state.as_mut().filter(|_| !time.is_end) {
            let mut records = records(file, dropped);
            state.replay(BatchTime { is_muted: true, ..time.into() }, &mut records, pool)?;
            records.try_for_each(|record| record.map(drop))?;
        }
        file.skip_rows()?;
        metadata.advance(file.note()?);
        Ok(())
    })?;
    if let Some((time, state)) = metadata.time.zip(state) {
        state.restored(BatchTimes { is_end: false, ..time }.into(), pool)?;
    }
    Ok((metadata, runs))
}

fn restore_runs(
    state: &mut dyn IncrementalState,
    runs: &[StoredRun],
    snapshot: &CommitMetadata,
    pool: &JobQueue,
) -> Result<()> {
    let time = snapshot.time.map(Into::into).unwrap_or_default();
    runs.chunk_by(|a, b| a.name.operator == b.name.operator).try_for_each(|own| {
        let (stage, runs) = (own[0].name.operator, own.iter().map(|stored| stored.run.clone()));
        let (rows, bytes) = snapshot.state.get(stage).copied().unwrap_or_default();
        let size = StateMetrics { rows, bytes, ..StateMetrics::default() };
        state.restore_runs(stage, &Vec::from_iter(runs), size, time, pool)
    })
}

fn records(
    file: &mut Reader<'_>,
    dropped: &DroppedColumns,
) -> impl Iterator<Item = Result<Record>> {
    let record = |([stage, part], rows, weights): weirql_checkpoint::LabelledRows| Record {
        stage,
        part,
        rows: Changes { rows, weights },
    };
    std::iter::from_fn(|| file.rows().transpose())
        .map(move |rows| dropped.remove_from(record(rows?)))
}
