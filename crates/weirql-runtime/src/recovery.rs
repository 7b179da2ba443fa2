//! What a checkpoint needs of a pipeline.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use weirql_checkpoint::{LogHandle, PartStore, WriteBehind, Writer};
use weirql_connectors::store;
use weirql_operators::lsm::{Increment, Run, SpillContext};
use weirql_operators::{BatchTime, Changes, OperatorSpec, StateMetrics};
use weirql_types::Result;

use crate::checkpoint::DroppedColumns;
use crate::{JobQueue, Monitor};

/// Moves operator state to and from a checkpoint, wherever that state lives.
pub trait Recovery {
    /// The state that is in this process, which is loaded as the checkpoint is read.
    fn local_state(&mut self) -> Option<&mut dyn LocalState>;

    /// Whether several processes each restore their own key groups, and so need indexed rows.
    fn restores_by_key_group(&self) -> bool {
        false
    }

    /// Is called once the checkpoint has been read. State elsewhere is restored from `checkpoint`.
    fn attach(&mut self, checkpoint: CheckpointHandle, journal: Journal) -> Result<()>;

    /// Adds to the commit of the batch that has just ended whatever did not go to the journal.
    fn write_commit(&mut self, file: &mut Writer) -> Result<()>;

    /// Writes all the state, which is that before `batch`.
    fn write_snapshot(&mut self, file: &mut Writer, batch: u64) -> Result<()>;
}

/// Operator state in this process.
pub trait LocalState {
    /// From now on, writes to `journal` how each batch changes the state, by the batch's end.
    fn keep_journal(&mut self, journal: Journal);

    /// Gives all the state, between two batches.
    fn save(&mut self, to: &mut dyn FnMut(Record) -> Result<()>) -> Result<()>;

    /// Takes the next of the records that [`Self::save`] gave in an earlier run.
    fn load(&mut self, record: Record, pool: &JobQueue) -> Result<()>;

    /// Changes the state as a batch of an earlier run did, given what that wrote to the journal,
    /// and emits nothing. The batches after a snapshot are all replayed, in order.
    fn replay(&mut self, time: BatchTime, records: Records<'_>, pool: &JobQueue) -> Result<()>;

    /// Is told that it now has the state after the batch at `time`, all loaded and replayed.
    fn restored(&mut self, time: BatchTime, pool: &JobQueue) -> Result<()>;

    /// Itself, if it can be stored as sorted runs.
    fn incremental(&mut self) -> Option<&mut dyn IncrementalState> {
        None
    }
}

/// State that a snapshot can store as sorted runs, of which only the newest has to be written.
pub trait IncrementalState {
    /// Whether some of its keys have spilled, or are yet to be loaded.
    fn has_keys_on_disk(&self) -> bool;

    /// By stage, what has changed since the last call, or all its state if it has been saved since
    /// or is far from `large` bytes. It is called between two batches.
    fn take_increments(&mut self, large: u64, pool: &JobQueue) -> Result<Vec<StageIncrement>>;

    /// Gives a stage the `runs` of a snapshot after the batch at `time`, oldest first.
    fn restore_runs(
        &mut self,
        stage: usize,
        runs: &[Arc<Run>],
        size: StateMetrics,
        time: BatchTime,
        pool: &JobQueue,
    ) -> Result<()>;
}

/// What one stage adds to a snapshot.
pub struct StageIncrement {
    pub(crate) info: StageInfo,
    /// In the order of their key groups.
    pub(crate) shards: Vec<Increment>,
}

/// What it takes to write and compact a stage's runs.
#[derive(Clone)]
pub(crate) struct StageInfo {
    pub(crate) spec: Arc<dyn OperatorSpec>,
    /// Of the last batch, by the stage's own watermark.
    pub(crate) time: BatchTime,
    /// The rows of its state.
    pub(crate) rows: u64,
    pub(crate) spill_context: SpillContext,
    /// Whether this increment has all the state, and whether the next need not.
    pub(crate) is_full: bool,
    pub(crate) tracks_changes: bool,
}

impl<T: LocalState> Recovery for T {
    fn local_state(&mut self) -> Option<&mut dyn LocalState> {
        Some(self)
    }

    fn attach(&mut self, _: CheckpointHandle, journal: Journal) -> Result<()> {
        self.keep_journal(journal);
        Ok(())
    }

    fn write_commit(&mut self, _: &mut Writer) -> Result<()> {
        Ok(())
    }

    fn write_snapshot(&mut self, file: &mut Writer, _: u64) -> Result<()> {
        self.save(&mut |record| record.write(file))
    }
}

/// What a batch's output depends on besides its input and the operators' state. A checkpoint stores
/// it, so that a batch which is redone gives the same rows.
pub trait Replay {
    /// The name and digest of each lookup table that the state relies on to stay as it is.
    fn pinned_tables(&self) -> Vec<(&str, u64)> {
        Vec::new()
    }

    /// A counter that must go on from where it was after a restart.
    fn counter(&mut self) -> Option<&mut u64> {
        None
    }

    /// What the pipeline chooses by itself for the batch that is about to begin, such as its time.
    fn batch_choices(&self) -> Value {
        Value::Null
    }

    /// Is told that the next batch is one that an earlier run began with these choices.
    fn redo(&mut self, _choices: &Value) {}
}

/// Rows that a checkpoint keeps for a pipeline.
pub struct Record {
    /// The stage that they belong to.
    pub stage: usize,
    /// Which of that stage's inputs or state tables.
    pub part: usize,
    /// The rows themselves.
    pub rows: Changes,
}

impl Record {
    pub(crate) fn write(&self, file: &mut Writer) -> Result<()> {
        file.rows([self.stage, self.part], &self.rows.rows, self.rows.weights.as_ref())
    }
}

/// The records of one commit.
pub type Records<'a> = &'a mut dyn Iterator<Item = Result<Record>>;

/// Adds a record to the commit of the batch that is running.
pub type Journal = Arc<dyn Fn(Record) -> Result<()> + Send + Sync>;

/// An open checkpoint, from which workers can be restored at any time.
#[derive(Clone)]
pub struct CheckpointHandle {
    pub(crate) storage: Arc<WriteBehind>,
    pub(crate) folder: PathBuf,
    /// The batches that have been committed since the snapshot.
    pub(crate) commits: Arc<Monitor<Range<u64>>>,
    /// The columns of the stored rows that the query no longer has.
    pub dropped: DroppedColumns,
}

impl CheckpointHandle {
    /// Where the state after the last commit is, and where the next commits' parts go.
    pub fn describe(&self) -> Result<(LogHandle, PartStore)> {
        self.storage.drain()?;
        let folder = store::absolute(&self.folder)?;
        let log_handle = LogHandle::of(&*self.storage, &folder, self.commits.read(Clone::clone));
        Ok((log_handle, PartStore::create(&*self.storage, &folder)?))
    }
}
