//! A stream whose rows the program pushes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread::{self, Thread};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weirql_connectors::source::SourceFactory;

use super::Input;
use super::conform::Conformer;
use super::rows::{RowsFactory, Supply};
use crate::Error;
use crate::monitor::Monitor;

/// A push waits while this many rows are waiting for the slowest query.
const CAPACITY_ROWS: usize = 1 << 18;

/// Pushes rows into a stream from [`crate::Engine::register_stream`].
///
/// Threads may share it by reference. Closing or dropping it ends the stream, which emits the
/// windows that are still open.
#[derive(Debug)]
pub struct StreamWriter {
    log: Arc<Monitor<Log>>,
    conformer: Conformer,
}

/// The rows that some query has yet to take.
#[derive(Debug, Default)]
struct Log {
    batches: VecDeque<RecordBatch>,
    rows: usize,
    /// The number of batches that have been dropped from the front.
    first: usize,
    /// Per query, its next batch, and its thread once it has started.
    readers: BTreeMap<u64, (usize, Option<Thread>)>,
    readers_ever: u64,
    is_closed: bool,
}

pub(crate) fn pushed(
    declared: &SchemaRef,
) -> weirql_types::Result<(StreamWriter, Arc<dyn SourceFactory>)> {
    let writer = StreamWriter { log: Arc::default(), conformer: Conformer::new(declared)? };
    let log = writer.log.clone();
    let open = Box::new(move || -> weirql_types::Result<Supply> {
        let reader = Reader::new(log.clone());
        Ok(Box::new(move || Ok(reader.take())))
    });
    let (schema, description) = (writer.conformer.schema.clone(), "pushed by the program");
    Ok((
        writer,
        Arc::new(RowsFactory { schema, description, ends: false, gives_all_at_once: true, open }),
    ))
}

impl StreamWriter {
    /// Adds rows, which stay together in one micro-batch.
    ///
    /// It waits while the slowest query is about 260,000 rows behind. If no query reads the stream,
    /// that many rows are kept for the next one, and then it fails.
    pub fn push(&self, rows: RecordBatch) -> Result<(), Error> {
        let rows = self.conformer.conform(&rows).map_err(Error::new)?;
        self.log.wait(|log| log.try_push(&rows))
    }

    /// As [`Self::push`], but waits without blocking the thread.
    pub async fn push_async(&self, rows: RecordBatch) -> Result<(), Error> {
        let rows = self.conformer.conform(&rows).map_err(Error::new)?;
        std::future::poll_fn(|task| self.log.poll(task, |log| log.try_push(&rows))).await
    }

    /// Ends the stream.
    pub fn close(self) {}
}

impl Drop for StreamWriter {
    fn drop(&mut self) {
        self.log.update(|log| {
            log.is_closed = true;
            log.wake_readers();
        });
    }
}

impl Log {
    fn try_push(&mut self, rows: &RecordBatch) -> Option<Result<(), Error>> {
        if self.rows >= CAPACITY_ROWS {
            let error = weirql_types::Error::data("the stream is full, and no query is reading it")
                .with_help("start a query on the stream before pushing this much");
            return self.readers.is_empty().then(|| Err(Error::new(error)));
        }
        self.rows += rows.num_rows().max(1);
        self.batches.push_back(rows.clone());
        self.wake_readers();
        Some(Ok(()))
    }

    fn wake_readers(&self) {
        self.readers.values().filter_map(|(_, thread)| thread.as_ref()).for_each(Thread::unpark);
    }

    fn drop_taken(&mut self) {
        let slowest = self.readers.values().map(|(next, _)| *next).min().unwrap_or(self.first);
        let taken = self.batches.drain(..slowest - self.first);
        self.rows -= taken.map(|batch| batch.num_rows().max(1)).sum::<usize>();
        self.first = slowest;
    }
}

/// One query's place in the log.
struct Reader {
    log: Arc<Monitor<Log>>,
    id: u64,
}

impl Reader {
    fn new(log: Arc<Monitor<Log>>) -> Self {
        let id = log.update(|log| {
            log.readers_ever += 1;
            log.readers.insert(log.readers_ever, (log.first, None));
            log.readers_ever
        });
        Self { log, id }
    }

    fn take(&self) -> Input {
        self.log.update(|log| {
            let end = (log.first + log.batches.len(), Some(thread::current()));
            let (next, _) =
                log.readers.insert(self.id, end).expect("a reader is listed until dropped");
            let rows: Vec<_> = log.batches.range(next - log.first..).cloned().collect();
            log.drop_taken();
            match (rows.is_empty(), log.is_closed) {
                (false, _) => Input::Rows(rows),
                (true, false) => Input::Idle,
                (true, true) => Input::Ended,
            }
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.log.update(|log| {
            log.readers.remove(&self.id);
            log.drop_taken();
        });
    }
}
