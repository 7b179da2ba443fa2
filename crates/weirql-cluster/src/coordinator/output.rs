//! The output that comes to the coordinator.

use std::io::{Read, Seek, Write};

use tempfile::SpooledTempFile;
use weirql_operators::Changes;
use weirql_types::{Error, Result};

use crate::protocol;
use weirql_runtime::dataflow::{InputPort, Stages};
use weirql_runtime::{Execution, JobQueue, RowCounts};

/// Of a batch's output, at most this much waits in memory and the rest in a file.
const BUFFERED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Output {
    /// A printed row cannot be withdrawn, so that of a batch which may run again waits for its end.
    buffer: Option<SpooledTempFile>,
    /// The stage whose rows have been gathered, from which workers, and those rows.
    gathered: Option<(usize, Vec<usize>, Vec<Changes>)>,
}

/// The end of the dataflow, on the coordinator.
pub(super) struct OutputContext<'a> {
    pub(super) stages: &'a mut Stages,
    pub(super) pool: &'a JobQueue,
    pub(super) counts: &'a mut RowCounts,
}

impl Output {
    /// Starts a batch, or starts it again.
    pub(super) fn begin(&mut self, may_run_again: bool, buffer_bytes: usize) {
        let in_memory = BUFFERED_BYTES.min(buffer_bytes / 2);
        *self =
            Self { buffer: may_run_again.then(|| SpooledTempFile::new(in_memory)), gathered: None };
    }

    pub(super) fn add(
        &mut self,
        worker: usize,
        input_port: InputPort,
        rest: &[u8],
        to: &mut OutputContext<'_>,
    ) -> Result<()> {
        let Some(buffer) = &mut self.buffer else {
            return self.write(worker, input_port, rest, to);
        };
        let head = protocol::write(&Some((worker, input_port, rest.len())), Vec::new())?;
        buffer.write_all(&head).and_then(|()| buffer.write_all(rest)).map_err(cannot_buffer)
    }

    pub(super) fn end(&mut self, to: &mut OutputContext<'_>) -> Result<()> {
        if let Some(mut buffer) = self.buffer.take() {
            let end = protocol::write(&None::<()>, Vec::new())?;
            buffer.write_all(&end).and_then(|()| buffer.rewind()).map_err(cannot_buffer)?;
            let mut rest = Vec::new();
            while let Some((worker, input_port, len)) =
                ciborium::from_reader(&mut buffer).map_err(cannot_buffer)?
            {
                rest.resize(len, 0);
                buffer.read_exact(&mut rest).map_err(cannot_buffer)?;
                self.write(worker, input_port, &rest, to)?;
            }
        }
        self.flush(to)
    }

    /// Writes rows, or gathers one chunk from each worker, as from threads on one machine.
    fn write(
        &mut self,
        worker: usize,
        input_port: InputPort,
        rest: &[u8],
        to: &mut OutputContext<'_>,
    ) -> Result<()> {
        let rows = protocol::read_rows(rest)?;
        let joins = |(own, from, _): &(usize, Vec<usize>, _)| {
            input_port == InputPort::After { stage: *own } && !from.contains(&worker)
        };
        if !self.gathered.as_ref().is_some_and(joins) {
            self.flush(to)?;
        }
        if let InputPort::After { stage } = input_port {
            let (_, from, gathered) = self.gathered.get_or_insert((stage, Vec::new(), Vec::new()));
            from.push(worker);
            gathered.extend(rows);
            return Ok(());
        }
        let sink = to.stages.sink().expect("a dataflow has a sink");
        rows.iter().try_for_each(|rows| sink.write(&rows.rows))
    }

    fn flush(&mut self, to: &mut OutputContext<'_>) -> Result<()> {
        let Some((stage, _, rows)) = self.gathered.take() else { return Ok(()) };
        to.stages.leave(stage, rows, to.pool, to.counts)
    }
}

fn cannot_buffer(cause: impl std::fmt::Display) -> Error {
    Error::io("cannot keep a micro-batch's output in a temporary file", cause)
        .with_help("set TMPDIR to a folder that has room")
}
