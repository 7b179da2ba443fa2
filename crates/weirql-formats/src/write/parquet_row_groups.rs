//! Encodes the columns of a Parquet file side by side, and cuts its rows into row groups.

use std::io::Write;
use std::sync::Mutex;
use std::thread;

use arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::Result;
use parquet::file::writer::SerializedFileWriter;
use weirql_types::lock;

/// A row group stays in memory until it is whole, so it ends once it has this encoded size.
const ROW_GROUP_SIZE: usize = 32 << 20;
/// A thread is started only for at least this many values.
const VALUES_PER_THREAD: usize = 1 << 14;

type Output = Box<dyn Write + Send>;

pub(super) struct RowGroupWriter {
    file: SerializedFileWriter<Output>,
    factory: ArrowRowGroupWriterFactory,
    max_rows: usize,
    /// The rows of the open row group, and for each field the writers of its leaf columns.
    rows: usize,
    fields: Vec<Vec<ArrowColumnWriter>>,
}

impl RowGroupWriter {
    /// Takes the place of a `writer` that has no rows yet.
    pub(super) fn new(writer: ArrowWriter<Output>, max_rows: usize) -> Result<Self> {
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self { file, factory, max_rows, rows: 0, fields: Vec::new() })
    }

    /// Encodes these batches on up to this many `threads`, the caller's among them.
    pub(super) fn write(&mut self, batches: Vec<RecordBatch>, threads: usize) -> Result<()> {
        let mut parts = Vec::new();
        for mut rest in batches {
            while rest.num_rows() > 0 {
                let taken = rest.num_rows().min(self.max_rows - self.rows);
                parts.push(rest.slice(0, taken));
                (rest, self.rows) = (rest.slice(taken, rest.num_rows() - taken), self.rows + taken);
                if self.rows == self.max_rows {
                    self.encode(&std::mem::take(&mut parts), threads)?;
                    self.end_row_group()?;
                }
            }
        }
        self.encode(&parts, threads)?;
        let sizes = self.fields.iter().flatten().map(ArrowColumnWriter::get_estimated_total_bytes);
        if sizes.sum::<usize>() >= ROW_GROUP_SIZE { self.end_row_group() } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.end_row_group()?;
        self.file.finish().map(drop)
    }

    fn encode(&mut self, parts: &[RecordBatch], threads: usize) -> Result<()> {
        let Some(schema) = parts.first().map(RecordBatch::schema) else { return Ok(()) };
        if self.fields.is_empty() {
            let leaves =
                self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            self.fields.resize_with(schema.fields().len(), Vec::new);
            for (at, leaf) in leaves.into_iter().enumerate() {
                self.fields[self.file.schema_descr().get_column_root_idx(at)].push(leaf);
            }
        }
        let values = self.fields.len() * parts.iter().map(RecordBatch::num_rows).sum::<usize>();
        let threads = threads.min(self.fields.len()).min(values / VALUES_PER_THREAD);
        let fields = Mutex::new(self.fields.iter_mut().enumerate());
        let work = || -> Result<()> {
            while let Some((field, writers)) = { lock(&fields).next() } {
                for part in parts {
                    let leaves = compute_leaves(schema.field(field), part.column(field))?;
                    writers.iter_mut().zip(&leaves).try_for_each(|(to, leaf)| to.write(leaf))?;
                }
            }
            Ok(())
        };
        thread::scope(|scope| {
            // The others do the work of a thread that cannot be started.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            let own = work();
            let join = |helper: thread::ScopedJoinHandle<'_, _>| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            helpers.into_iter().try_for_each(join).and(own)
        })
    }

    fn end_row_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for leaf in self.fields.drain(..).flatten() {
            leaf.close()?.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }
}
