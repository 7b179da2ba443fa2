//! The bounds on the memory for fetching ahead.

use std::ops::Range;

/// The most that the partitions' queues hold in all, and the bounds on that of one.
pub(super) const QUEUED_BYTES: usize = 32 << 20;
pub(super) const QUEUE_BYTES: Range<usize> = 32 << 10..4 << 20;
pub(super) const FETCH_BYTES: usize = 1 << 20;
/// librdkafka keeps about this much beside each record.
pub(super) const RECORD_OVERHEAD: usize = 256;
/// A queue takes a whole batch of records, however large. Once the queues are estimated to hold
/// this much, or twice the source's memory, further partitions are not fetched ahead.
pub(super) const MOST_AHEAD: usize = 192 << 20;
