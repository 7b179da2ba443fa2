//! Arrow batches to bytes.

mod csv;
mod file;
mod json;
mod parquet;
mod table;
mod text_file;

pub use csv::Csv;
pub use file::{FileFormat, FileWriter};
pub use json::json_objects;
pub use table::Table;
