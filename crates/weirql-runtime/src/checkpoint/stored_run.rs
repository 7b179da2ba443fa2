//! The runs of a snapshot, as the keyed-state layer reads and writes them.

use std::sync::{Arc, OnceLock};

use weirql_checkpoint::{RunFileReader, RunFolder, RunName};
use weirql_operators::lsm::{BlockHandle, Run, RunFile, RunWriter, SpillContext};
use weirql_operators::{BatchTime, Changes};
use weirql_types::{Error, Result};

use super::DroppedColumns;
use super::background_task::IsCancelled;
use crate::Record;

/// A run in the checkpoint.
#[derive(Clone)]
pub(super) struct StoredRun {
    pub(super) name: RunName,
    pub(super) run: Arc<Run>,
    file: Arc<StoredFile>,
}

/// Makes runs in one checkpoint.
#[derive(Clone)]
pub(super) struct RunStore {
    pub(super) folder: RunFolder,
    pub(super) dropped: DroppedColumns,
}

struct StoredFile {
    /// A run that this process has written is opened only if it is compacted.
    reader: OnceLock<Result<RunFileReader>>,
    folder: Option<RunFolder>,
    name: RunName,
    dropped: DroppedColumns,
}

impl StoredRun {
    /// Reads the index of a run that a snapshot names.
    pub(super) fn open(
        name: RunName,
        reader: RunFileReader,
        dropped: &DroppedColumns,
    ) -> Result<Self> {
        let (index, reader, dropped) = (reader.index()?, Ok(reader).into(), dropped.clone());
        let file = Arc::new(StoredFile { reader, folder: None, name: name.clone(), dropped });
        Ok(Self { name, run: Arc::new(Run::open(index, file.clone())), file })
    }

    /// Checks every byte of its file.
    pub(super) fn verify(&self, is_cancelled: IsCancelled<'_>) -> Result<()> {
        self.file.reader()?.verify(is_cancelled)
    }
}

impl RunStore {
    /// Lets `fill` write an operator's state after the batch at `time`. It gives no run for no rows.
    pub(super) fn write(
        &self,
        (operator, time): (usize, BatchTime),
        spill_context: &SpillContext,
        is_cancelled: IsCancelled<'_>,
        fill: impl FnOnce(&mut RunWriter<'_>) -> Result<()>,
    ) -> Result<Option<StoredRun>> {
        let mut file = self.folder.writer(time.batch_id + 1);
        let mut writer = RunWriter::to_file(spill_context, |block| match is_cancelled() {
            true => Err(Error::internal("a run is no longer wanted")),
            false => file.write(block),
        });
        fill(&mut writer)?;
        let Some(index) = writer.finish(time).map(|run| run.index()) else { return Ok(None) };
        let name = file.finish(operator, &index)?;
        let (folder, dropped) = (Some(self.folder.clone()), self.dropped.clone());
        let file =
            Arc::new(StoredFile { reader: OnceLock::new(), folder, name: name.clone(), dropped });
        Ok(Some(StoredRun { name, run: Arc::new(Run::open(index, file.clone())), file }))
    }
}

impl StoredFile {
    fn reader(&self) -> Result<&RunFileReader> {
        let open = || self.folder.as_ref().expect("it is open, or can be opened").open(&self.name);
        self.reader.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

impl RunFile for StoredFile {
    fn read(&self, handle: BlockHandle) -> Result<Vec<u8>> {
        self.reader()?.read(handle)
    }

    fn migrate(&self, rows: Changes) -> Result<Changes> {
        Ok(self.dropped.remove_from(Record { stage: self.name.operator, part: 0, rows })?.rows)
    }
}
