//! A part of the input that can be decoded on any thread.

use std::any::Any;

use weirql_types::Result;

use crate::read::{Extent, LocatedOutput, Output, Pushdown, Skipped, SplitReport};

/// A split: a part of the input, made of whole records, that can be decoded on any thread.
pub trait Split: Any + Send {
    /// Emits the rows to `out` in input order. A malformed one that may not be rejected is an
    /// error.
    fn decode(self: Box<Self>, out: Output) -> Result<SplitReport>;

    /// Like [`Self::decode`], with a [`Locator`](crate::read::Locator) for each batch. A split that wraps another must
    /// pass it on.
    fn decode_located(self: Box<Self>, out: LocatedOutput) -> Result<SplitReport> {
        self.decode(&mut |rows| out(rows, None))
    }

    /// Like [`Self::decode_located`], but may leave out what `pushdown` allows. A split that wraps
    /// another must pass it on.
    fn decode_filtered(
        self: Box<Self>,
        _pushdown: Pushdown,
        out: LocatedOutput,
    ) -> Result<(SplitReport, Skipped)> {
        Ok((self.decode_located(out)?, Skipped::default()))
    }

    /// About the memory that its decoder holds in pages or blocks, which it cannot cut. A split that
    /// wraps another must pass it on.
    fn working_bytes(&self) -> u64 {
        0
    }

    /// Where another process finds it, if one can.
    fn address(&self) -> Option<Address> {
        None
    }
}

/// A split, as it is handed to another process.
pub struct Address {
    /// What that process passes to the fetcher of its own definition of the source.
    pub place: serde_json::Value,
    /// The splits of a group are cheaper to read in one process, in order. Groups are numbered
    /// densely.
    pub group: Option<u64>,
    /// About how much input it is.
    pub bytes: u64,
}

/// A split and its size.
pub struct SizedSplit {
    /// The split.
    pub split: Box<dyn Split>,
    /// How much input it stands for, uncompressed.
    pub bytes: u64,
    /// Where in its input it lies, unless it is a record that was found broken while cutting.
    pub extent: Option<Extent>,
}
