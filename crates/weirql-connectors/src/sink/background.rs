//! Encodes a large file on a thread of its own, so that its query can go on meanwhile.

use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use arrow::array::RecordBatch;
use weirql_formats::write::FileWriter;
use weirql_types::{Error, Result, catch_panic};

/// The first rows are encoded by the caller, since a small file is done sooner without a thread.
const INLINE_ROWS: usize = 8192;
/// `write` waits while more than this, or a quarter of the sink's memory, is still to be encoded.
const MAX_QUEUED_BYTES: usize = 8 << 20;

/// A writer whose `write` may return before the rows are encoded. Their error then comes from a
/// later `write`, or from `finish`.
pub(super) struct BackgroundWriter {
    state: State,
    max_queued: usize,
}

enum State {
    Inline { writer: Box<dyn FileWriter>, rows: usize },
    Background(EncoderThread),
    Failed,
}

impl BackgroundWriter {
    /// A query on one thread gets its `writer` back.
    pub(super) fn wrap(
        mut writer: Box<dyn FileWriter>,
        threads: usize,
        buffer_bytes: usize,
    ) -> Box<dyn FileWriter> {
        writer.set_buffer_bytes(buffer_bytes);
        if threads == 1 {
            return writer;
        }
        writer.set_threads(threads);
        let max_queued = MAX_QUEUED_BYTES.min(buffer_bytes / 4);
        Box::new(Self { state: State::Inline { writer, rows: 0 }, max_queued })
    }
}

impl FileWriter for BackgroundWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.state = match mem::replace(&mut self.state, State::Failed) {
            State::Inline { mut writer, rows } if rows + batch.num_rows() <= INLINE_ROWS => {
                writer.write(batch)?;
                State::Inline { writer, rows: rows + batch.num_rows() }
            }
            State::Inline { writer, .. } => {
                State::Background(EncoderThread::start(writer)?.send(batch, self.max_queued)?)
            }
            State::Background(encoder) => State::Background(encoder.send(batch, self.max_queued)?),
            State::Failed => return Err(already_failed()),
        };
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        match self.state {
            State::Inline { writer, .. } => writer.finish(),
            State::Background(mut encoder) => encoder.join()?.finish(),
            State::Failed => Err(already_failed()),
        }
    }
}

fn already_failed() -> Error {
    Error::internal("a file is written to after its writer has failed")
}

type Thread = JoinHandle<Result<Box<dyn FileWriter>>>;

/// Dropping it waits for its thread, so that the file is closed before it is deleted.
struct EncoderThread {
    /// The queue of batches with their sizes, and the thread that empties it.
    running: Option<(Sender<(RecordBatch, usize)>, Thread)>,
    /// The size of each batch that has been encoded.
    encoded: Receiver<usize>,
    queued_bytes: usize,
}

impl EncoderThread {
    fn start(mut writer: Box<dyn FileWriter>) -> Result<Self> {
        let (queue, batches) = mpsc::channel::<(RecordBatch, usize)>();
        let (report, encoded) = mpsc::channel();
        let encode = move || {
            for (batch, bytes) in batches {
                let written = catch_panic(|| writer.write(&batch));
                written.map_err(|text| Error::internal(format!("a writer panicked: {text}")))??;
                _ = report.send(bytes);
            }
            Ok(writer)
        };
        let thread = thread::Builder::new().name("weirql-encode".to_owned()).spawn(encode);
        let thread = thread.map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { running: Some((queue, thread)), encoded, queued_bytes: 0 })
    }

    fn send(mut self, batch: &RecordBatch, max_queued: usize) -> Result<Self> {
        self.queued_bytes -= self.encoded.try_iter().sum::<usize>();
        while self.queued_bytes > max_queued {
            match self.encoded.recv() {
                Ok(bytes) => self.queued_bytes -= bytes,
                Err(_) => return Err(self.failure()),
            }
        }
        let bytes = batch.get_array_memory_size();
        self.queued_bytes += bytes;
        match &self.running {
            Some((queue, _)) if queue.send((batch.clone(), bytes)).is_ok() => Ok(self),
            _ => Err(self.failure()),
        }
    }

    /// Waits until all that is queued has been encoded, and takes the writer back.
    fn join(&mut self) -> Result<Box<dyn FileWriter>> {
        let (queue, thread) = self.running.take().ok_or_else(already_failed)?;
        drop(queue);
        thread.join().map_err(|_| Error::internal("a writer's thread panicked"))?
    }

    /// The error of a thread that has ended early.
    fn failure(&mut self) -> Error {
        self.join().err().unwrap_or_else(already_failed)
    }
}

impl Drop for EncoderThread {
    fn drop(&mut self) {
        if self.running.is_some() {
            _ = self.join();
        }
    }
}
