//! A split that knows which of its source's files it is from.

use std::sync::Arc;

use serde_json::json;
use weirql_formats::read::{Extent, LocatedOutput, Output, Pushdown, Skipped};
use weirql_types::Result;

use super::file_reference::FileReference;
use crate::source::{Address, Split, SplitReport};

pub(crate) struct FileSplit {
    pub(super) split: Box<dyn Split>,
    /// The file's number. Each file is a source partition, with an order of its own.
    pub(super) source_partition: u64,
    /// Its file, its place there and its size, if a worker is to read it.
    pub(super) address: Option<(Arc<FileReference>, Extent, u64)>,
}

impl FileSplit {
    pub(crate) fn new(split: Box<dyn Split>, source_partition: u64) -> Self {
        Self { split, source_partition, address: None }
    }
}

impl Split for FileSplit {
    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport> {
        Ok(SplitReport { source_partition: Some(self.source_partition), ..self.split.decode(out)? })
    }

    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        Ok(SplitReport {
            source_partition: Some(self.source_partition),
            ..self.split.decode_located(out)?
        })
    }

    fn decode_filtered(
        self: Box<Self>,
        pushdown: Pushdown,
        out: LocatedOutput,
    ) -> Result<(SplitReport, Skipped)> {
        let (report, skipped) = self.split.decode_filtered(pushdown, out)?;
        Ok((SplitReport { source_partition: Some(self.source_partition), ..report }, skipped))
    }

    fn working_bytes(&self) -> u64 {
        self.split.working_bytes()
    }

    fn address(&self) -> Option<Address> {
        let (reference, extent, bytes) = self.address.as_ref()?;
        let group = extent.is_packed().then_some(reference.number);
        Some(Address { place: json!([**reference, extent]), group, bytes: *bytes })
    }
}
