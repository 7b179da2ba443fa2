//! How the memory limit is divided.
//!
//! | Part | Of 128 MB | Of a large limit |
//! |---|---|---|
//! | state | 40 MB | 1/2 |
//! | splits in flight | 48 MB | 3/8 |
//! | the buffers of a source, a sink or a shuffle | 8 MB | 1/16 |
//!
//! The process itself, and a table while it grows, use the rest and a quarter more.

/// The least limit that the whole process can keep to. A smaller one only makes state spill sooner.
pub(crate) const MIN_LIMIT: u64 = 128 << 20;

/// The least that a split in flight is granted, for its input and for all that is made of it.
pub(crate) const MIN_SPLIT_BYTES: u64 = 16 << 20;

/// What the process takes for its code, its threads and the memory that its allocator keeps.
const BASELINE_BYTES: u64 = 48 << 20;

/// The most bytes of memory for all the queries of an engine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryLimit(pub(crate) u64);

impl MemoryLimit {
    /// For operators, static tables and all else that stays from one micro-batch to the next.
    pub(crate) fn state(self) -> u64 {
        let baseline = self.0.saturating_sub(MIN_LIMIT / 2).min(BASELINE_BYTES);
        (self.0 - baseline) / 2
    }

    /// For all the splits in flight.
    pub(crate) fn splits(self) -> u64 {
        self.0.max(MIN_LIMIT) / 8 * 3
    }

    /// The most splits in flight, and so the most threads that can have work.
    pub(crate) fn max_splits(self) -> usize {
        (self.splits() / MIN_SPLIT_BYTES).try_into().unwrap_or(usize::MAX)
    }

    /// What a page or a block of a file is checked against, since it is decoded whole.
    pub(crate) fn for_readers(self) -> u64 {
        self.0.max(MIN_LIMIT)
    }

    /// For one source, sink or shuffle, in each of so many `queries`.
    pub(crate) fn buffer(self, queries: usize) -> usize {
        (self.0.max(MIN_LIMIT) / 16 / queries.max(1) as u64).clamp(64 << 10, 1 << 30) as usize
    }

    /// The size at which a split's partial aggregates are passed on. It decides how sums round, so
    /// it follows from the limit alone, and lies above what a split of ordinary rows makes.
    pub(crate) fn partial_aggregates(self) -> usize {
        (self.0 / 32).clamp(MIN_SPLIT_BYTES / 2, 64 << 20) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_fit_in_a_quarter_more_than_the_limit() {
        for bytes in (0..20).map(|power| MIN_LIMIT << power) {
            let limit = MemoryLimit(bytes);
            let parts = limit.state() + limit.splits() + 2 * limit.buffer(1) as u64;
            assert!(BASELINE_BYTES + parts <= bytes + bytes / 4);
        }
    }

    #[test]
    fn a_tiny_limit_is_halved_for_state_and_leaves_the_rest_as_it_is() {
        let (tiny, least) = (MemoryLimit(128 << 10), MemoryLimit(MIN_LIMIT));
        assert_eq!((tiny.state(), least.state()), (64 << 10, 40 << 20));
        assert_eq!((tiny.max_splits(), tiny.buffer(1)), (least.max_splits(), least.buffer(1)));
    }
}
