//! What a format supplies, so that its files can be written.

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use weirql_types::{Error, OptionSpec, Options, Result, Zone};

use super::Naming;

/// The part of a format's declaration that is about writing files.
pub(crate) struct WriterSpec {
    pub(crate) options: &'static [OptionSpec],
    /// The options that only `COPY` takes.
    pub(crate) copy_options: &'static [OptionSpec],
    /// What `COPY` knows the format by, as an extension or in its option `format`.
    pub(crate) copy_names: &'static [&'static str],
    /// Every [`FileEncoder::extension`]. A sink deletes no file that has another.
    pub(crate) extensions: &'static [&'static str],
    /// Reads options whose names have been checked.
    pub(crate) encoder: fn(&Options, Zone) -> Result<Arc<dyn FileEncoder>>,
}

/// Makes the files of one format.
pub trait FileEncoder: Send + Sync + fmt::Debug {
    /// How a file's name ends, such as `csv.gz`.
    fn extension(&self) -> String;

    /// Which names its readers take for the same.
    fn naming(&self) -> Naming;

    /// Refuses columns that the format cannot hold.
    fn check(&self, _schema: &Schema) -> Result<()> {
        Ok(())
    }

    /// Starts a file in `out`.
    fn writer(&self, out: Box<dyn Write + Send>, schema: &SchemaRef)
    -> Result<Box<dyn FileWriter>>;
}

/// Writes one file, in bounded memory.
pub trait FileWriter: Send {
    /// Adds rows.
    fn write(&mut self, rows: &RecordBatch) -> Result<()>;

    /// Lets it encode on this many threads at once, the caller's among them. The file stays the same.
    fn set_threads(&mut self, _threads: usize) {}

    /// Has it keep to about this much memory. Called before the first rows.
    fn set_buffer_bytes(&mut self, _bytes: usize) {}

    /// Writes all that is buffered. Until then the file is not whole.
    fn finish(self: Box<Self>) -> Result<()>;
}

pub(crate) fn write_error(cause: impl fmt::Display) -> Error {
    Error::io("cannot write", cause)
}
