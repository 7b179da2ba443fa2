//! Decoders.
//!
//! One thread cuts an input into [`Piece`]s of whole records, doing as little as it can: a
//! [`FileReader`] for a file, a [`Cutter`] for text that arrives bit by bit. Any number of threads
//! then decode the pieces, as a shared [`Decoder`] says.

mod chunk;
mod column;
mod csv;
mod cutter;
mod decoder;
mod field;
mod file;
mod folders;
mod format;
mod framing;
mod habits;
mod infer;
mod inferred;
mod json;
mod layout;
mod lines;
mod names;
mod notation;
mod options;
mod parquet;
mod pattern;
mod position;
mod report;
mod rows;
mod rules;
mod shape;
mod simd;
mod spellings;
#[cfg(test)]
mod tests;
mod unpack;

use arrow::array::RecordBatch;
pub use encoding_rs::Encoding;
use weirql_types::Result;

pub use self::cutter::Cutter;
pub use self::decoder::{Decoder, ScanColumn, Usage};
pub use self::file::{FileRange, FileReader, OpenFile, Step, read_error};
pub use self::folders::Folder;
pub use self::format::{COMPRESSIONS, Format};
pub use self::infer::Inference;
pub use self::inferred::Inferred;
pub use self::layout::Layout;
pub use self::options::ReadOptions;
pub use self::parquet::is_parquet;
pub use self::position::Position;
pub use self::report::{Malformed, PieceReport};
pub use self::unpack::Unpacked;

/// The most rows in a decoded batch.
pub const BATCH_ROWS: usize = 8192;

/// Where decoded batches go.
pub type Output<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// Some of the input, which can be decoded on any thread.
pub trait Piece: Send {
    /// Gives the rows to `out` in input order. Under `mode 'failfast'`, a malformed one
    /// is an error.
    fn decode(self: Box<Self>, out: Output) -> Result<PieceReport>;
}

/// A piece and its size.
pub struct Cut {
    /// The piece.
    pub piece: Box<dyn Piece>,
    /// How much input it stands for, uncompressed.
    pub bytes: u64,
}
