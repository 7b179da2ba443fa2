//! Numbers the distinct values of a key of any length.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::ABSENT;

pub(super) struct ByteKeys {
    table: HashTable<u32>,
    hasher: RandomState,
    /// Key `id` is `bytes[offsets[id]..offsets[id + 1]]`.
    offsets: Vec<usize>,
    bytes: Vec<u8>,
}

impl Default for ByteKeys {
    fn default() -> Self {
        let (table, hasher) = Default::default();
        Self { table, hasher, offsets: vec![0], bytes: Vec::new() }
    }
}

impl ByteKeys {
    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(super) fn bytes(&self) -> usize {
        let offsets = self.offsets.capacity() * size_of::<usize>();
        self.table.allocation_size() + offsets + self.bytes.capacity()
    }

    #[inline]
    fn hash(&self, value: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(value);
        hasher.finish()
    }

    #[inline]
    pub(super) fn find(&self, value: &[u8]) -> u32 {
        self.table.find(self.hash(value), |id| self.value(*id) == value).map_or(ABSENT, |id| *id)
    }

    #[inline]
    pub(super) fn number(&mut self, value: &[u8]) -> u32 {
        match self.find(value) {
            ABSENT => self.insert(value),
            id => id,
        }
    }

    fn insert(&mut self, value: &[u8]) -> u32 {
        self.bytes.extend_from_slice(value);
        let id = self.reserve_id();
        let mut table = std::mem::take(&mut self.table);
        table.insert_unique(self.hash(value), id, |id| self.hash(self.value(*id)));
        self.table = table;
        id
    }

    /// An id that no value has.
    pub(super) fn reserve_id(&mut self) -> u32 {
        self.offsets.push(self.bytes.len());
        self.len() as u32 - 1
    }

    #[inline]
    pub(super) fn value(&self, id: u32) -> &[u8] {
        &self.bytes[self.offsets[id as usize]..self.offsets[id as usize + 1]]
    }
}
