//! Readers and decoders.
//!
//! One thread cuts an input into [`Split`]s of whole records, doing as little as it can: a
//! [`FileReader`] for a file, a [`Splitter`] for text that arrives bit by bit. Any number of
//! threads then decode the splits with a shared [`Decoder`].
//!
//! | Folder | Its job |
//! |---|---|
//! | `schema`, `inference` | a source's columns, declared or inferred |
//! | `input` | bytes, decompression, and the position in an input |
//! | `splitting` | cutting an input into splits |
//! | `sharing` | cutting and decoding a file once for several queries |
//! | `csv`, `json`, `text`, `parquet` | one format each |
//! | `scan_filter` | the part of a query's filter that lets a scan read less |
//! | `blocks` | the files of any other format, which are cut at its blocks |
//! | `typed` | converting stored types to the declared ones, for any format that is not text |
//! | `messages` | input that arrives as separate messages, as from Kafka |
//! | `values` | parsing numbers, dates and times |
//! | `decode` | building batches, and reporting malformed rows |
//! | `location` | the file and line that a row came from |

pub(crate) mod blocks;
mod csv;
mod decode;
mod detect;
mod format;
mod inference;
mod input;
mod json;
mod location;
mod messages;
pub(crate) mod options;
mod parquet;
mod scan_filter;
mod schema;
mod sharing;
mod splitting;
#[cfg(test)]
mod tests;
mod text;
mod typed;
mod values;

pub use encoding_rs::Encoding;

pub use self::decode::decoder::{Decoder, ReadContext, ScanColumn};
pub use self::decode::mode::Mode;
pub use self::decode::output::{BATCH_ROWS, Output};
pub use self::decode::report::{Malformed, SplitReport};
pub use self::detect::COMPRESSIONS;
pub use self::format::Format;
pub use self::inference::infer::Inference;
pub use self::inference::parallel::TextInput;
pub use self::inference::stored::Inferred;
pub use self::input::content::{Content, ObjectInfo, Objects};
pub use self::input::fingerprint::Fingerprint;
pub use self::input::open_file::{FileRange, OpenFile, read_error};
pub use self::input::position::Position;
pub use self::input::unpack::Unpacked;
pub use self::location::locator::{LocatedOutput, Locator, Origins, RowLocation};
pub(crate) use self::messages::{MessageCodec, MessageFormat, TypedMessages, group_by_schema};
pub use self::messages::{
    MessageContext, MessageDecoder, MessageLayout, MessageRows, Messages, RegisteredSchema,
    SchemaRegistry,
};
pub use self::options::ReadOptions;
pub use self::parquet::parquet_statistics;
pub use self::scan_filter::{
    Comparison, Evaluator, EventTime, PruningPredicate, Pushdown, ScanCondition, ScanFilter,
    Skipped,
};
pub use self::schema::declaration::QuotedPath;
pub use self::schema::layout::Layout;
pub use self::schema::partition_folders::Folder;
pub use self::sharing::reader::SharedFileReader;
pub use self::sharing::scan::{ScanMember, SharedScan};
pub use self::splitting::ending::Ending;
pub use self::splitting::extent::Extent;
pub use self::splitting::file_reader::{FileReader, Step};
pub use self::splitting::rebuilder::SplitRebuilder;
pub use self::splitting::split::{Address, SizedSplit, Split};
pub use self::splitting::splitter::Splitter;
