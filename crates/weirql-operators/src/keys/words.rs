//! Numbers the distinct values of one fixed-width key.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::ABSENT;

#[derive(Default)]
pub(super) struct WordKeys {
    table: HashTable<(u64, u32)>,
    hasher: RandomState,
    values: Vec<u64>,
}

impl WordKeys {
    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.table.allocation_size() + self.values.capacity() * size_of::<u64>()
    }

    #[inline]
    pub(super) fn find(&self, value: u64) -> u32 {
        let found = self.table.find(self.hasher.hash_one(value), |entry| entry.0 == value);
        found.map_or(ABSENT, |entry| entry.1)
    }

    #[inline]
    pub(super) fn number(&mut self, value: u64) -> u32 {
        match self.find(value) {
            ABSENT => self.insert(value),
            id => id,
        }
    }

    fn insert(&mut self, value: u64) -> u32 {
        let id = self.reserve_id();
        self.values[id as usize] = value;
        let hash = |entry: &(u64, u32)| self.hasher.hash_one(entry.0);
        self.table.insert_unique(hash(&(value, id)), (value, id), hash);
        id
    }

    /// An id that no value has.
    pub(super) fn reserve_id(&mut self) -> u32 {
        self.values.push(0);
        self.values.len() as u32 - 1
    }

    pub(super) fn value(&self, id: u32) -> u64 {
        self.values[id as usize]
    }
}
