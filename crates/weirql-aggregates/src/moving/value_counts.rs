//! How often each value is in a frame.

use std::hash::BuildHasher;

use hashbrown::HashMap;
use hashbrown::hash_map::RawEntryMut;
use smallvec::SmallVec;

/// Numbers, times and short strings are kept inline, with no allocation of their own.
pub(super) type Value = SmallVec<[u8; INLINE_BYTES]>;
const INLINE_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct ValueCounts {
    /// None is zero.
    counts: HashMap<Value, i64>,
    long_bytes: usize,
}

impl ValueCounts {
    /// Returns the value's count from before.
    #[inline]
    pub(super) fn add(&mut self, value: &[u8], times: i64) -> i64 {
        let long_bytes = if value.len() > INLINE_BYTES { value.len() } else { 0 };
        let hash = self.counts.hasher().hash_one(value);
        match self.counts.raw_entry_mut().from_key_hashed_nocheck(hash, value) {
            RawEntryMut::Occupied(entry) if *entry.get() == -times => {
                self.long_bytes -= long_bytes;
                entry.remove()
            }
            RawEntryMut::Occupied(mut entry) => entry.insert(*entry.get() + times),
            RawEntryMut::Vacant(entry) => {
                self.long_bytes += long_bytes;
                entry.insert_hashed_nocheck(hash, Value::from_slice(value), times);
                0
            }
        }
    }

    pub(super) fn size(&self) -> usize {
        self.counts.allocation_size() + self.long_bytes
    }
}
