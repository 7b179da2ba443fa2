//! The three forms in which a hash index keeps its keys.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;

use super::byte_column::{ByteColumn, ByteValue};
use super::hash_index::KeyStore;
use super::{prefetch, set_slot};

/// Keys of one word.
#[derive(Default)]
pub(super) struct Words(pub(super) Vec<u64>);

/// Keys of several words, end to end. They lie in segments, so that growing never copies them all.
#[derive(Default)]
pub(super) struct Tuples {
    segments: Vec<Vec<u64>>,
    pub(super) width: usize,
    /// The logarithm of the number of keys in a full segment.
    shift: u32,
}

impl Tuples {
    /// The most words in a segment of several keys.
    const SEGMENT_WORDS: usize = 1 << 15;

    pub(super) fn new(width: usize) -> Self {
        Self { segments: Vec::new(), width, shift: (Self::SEGMENT_WORDS / width).max(1).ilog2() }
    }

    #[inline]
    pub(super) fn get(&self, id: u32) -> &[u64] {
        let (segment, start) = self.place(id);
        &self.segments[segment][start..start + self.width]
    }

    /// The segment of a key, and its first word there.
    #[inline]
    fn place(&self, id: u32) -> (usize, usize) {
        let id = id as usize;
        (id >> self.shift, (id & ((1 << self.shift) - 1)) * self.width)
    }
}

impl KeyStore for Words {
    type Key<'a> = u64;
    const TAG_IS_KEY: bool = true;

    #[inline]
    fn tag(key: u64, _: &RandomState) -> u64 {
        key
    }

    #[inline]
    fn hash(tag: u64, hasher: &RandomState) -> u32 {
        hasher.hash_one(tag) as u32
    }

    fn equals(&self, id: u32, key: u64) -> bool {
        self.0[id as usize] == key
    }

    #[inline]
    fn set(&mut self, id: u32, key: Option<u64>) {
        set_slot(&mut self.0, id, key.unwrap_or(0));
    }

    fn prefetch(&self, id: u32) {
        prefetch(&self.0, id as usize);
    }

    fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }
}

impl KeyStore for Tuples {
    type Key<'a> = &'a [u64];

    #[inline]
    fn tag(key: &[u64], hasher: &RandomState) -> u64 {
        let mut hasher = hasher.build_hasher();
        let (pairs, last) = key.as_chunks();
        for [low, high] in pairs {
            hasher.write_u128(u128::from(*low) | u128::from(*high) << 64);
        }
        last.iter().for_each(|word| hasher.write_u64(*word));
        hasher.finish()
    }

    #[inline]
    fn equals(&self, id: u32, key: &[u64]) -> bool {
        self.get(id).iter().zip(key).all(|(own, other)| own == other)
    }

    #[inline]
    fn set(&mut self, id: u32, key: Option<&[u64]>) {
        let (key, (segment, start)) = (key.expect("a tuple holds its nulls"), self.place(id));
        if segment == self.segments.len() {
            let keys = if segment == 0 { 1 } else { 1 << self.shift };
            self.segments.push(Vec::with_capacity(keys * self.width));
        }
        let words = &mut self.segments[segment];
        match words.get_mut(start..start + self.width) {
            Some(known) => known.copy_from_slice(key),
            None => words.extend_from_slice(key),
        }
    }

    #[inline]
    fn prefetch(&self, id: u32) {
        let (segment, first) = self.place(id);
        if let Some(words) = self.segments.get(segment) {
            [first, first + self.width - 1].into_iter().for_each(|word| prefetch(words, word));
        }
    }

    fn bytes(&self) -> usize {
        let full = (self.segments.len().saturating_sub(1) << self.shift) * self.width;
        (full + self.segments.last().map_or(0, Vec::capacity)) * size_of::<u64>()
    }
}

impl KeyStore for ByteColumn {
    type Key<'a> = ByteValue<'a>;

    #[inline]
    fn tag(key: ByteValue<'_>, hasher: &RandomState) -> u64 {
        match key {
            ByteValue::Short(slot) => hasher.hash_one(slot),
            ByteValue::Long(key) => hasher.hash_one(key),
        }
    }

    #[inline]
    fn equals(&self, id: u32, key: ByteValue<'_>) -> bool {
        self.equals(id, key)
    }

    #[inline]
    fn set(&mut self, id: u32, key: Option<ByteValue<'_>>) {
        self.set(id, key.unwrap_or(ByteValue::Short(0)));
    }

    fn clear(&mut self, id: u32) {
        self.clear(id);
    }

    #[inline]
    fn prefetch(&self, id: u32) {
        self.prefetch(id);
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }
}
