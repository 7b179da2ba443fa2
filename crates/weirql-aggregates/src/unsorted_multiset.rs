//! A multiset of numbers that is appended to, and sorted only when that frees most of it.

use std::mem;

use crate::sort_key::NormalizedKey;

/// A smaller multiset is never checked for duplicates.
const MIN_CHECKED_LEN: usize = 64;

/// Entries of a key and a count, in no order. A key's count is the sum of its entries.
#[derive(Clone, Default)]
pub(crate) struct UnsortedMultiset<K> {
    /// The keys of the entries whose count is 1.
    added: Vec<K>,
    /// The keys of the entries whose count is -1.
    retracted: Vec<K>,
    counted: Vec<(K, i64)>,
    /// The length at the last check for duplicates. The next waits for twice that.
    checked_len: usize,
}

impl<K: NormalizedKey> UnsortedMultiset<K> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.added.len() + self.retracted.len() + self.counted.len()
    }

    /// Roughly the memory that it takes. A vector is about a third empty, and starts with room for
    /// four.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        let keys = size_of_val(&self.added[..]) + size_of_val(&self.retracted[..]);
        let entries = keys + size_of_val(&self.counted[..]);
        entries * 3 / 2 + usize::from(entries > 0) * 3 * size_of::<K>()
    }

    #[inline]
    pub(crate) fn push(&mut self, key: K, count: i64) {
        match count {
            1 => self.added.push(key),
            -1 => self.retracted.push(key),
            _ => self.counted.push((key, count)),
        }
    }

    pub(crate) fn extend(&mut self, keys: &[K], counts: &[i64]) {
        if are_all_one(counts) {
            return self.added.extend_from_slice(keys);
        }
        keys.iter().zip(counts).for_each(|(key, count)| self.push(*key, *count));
    }

    pub(crate) fn extend_counted(&mut self, entries: Vec<(K, i64)>) {
        self.counted.extend(entries);
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (K, i64)> {
        let added = self.added.iter().map(|key| (*key, 1));
        let retracted = self.retracted.iter().map(|key| (*key, -1));
        self.counted.iter().copied().chain(added).chain(retracted)
    }

    /// The entries with any count, and the keys of those with the counts 1 and -1.
    pub(crate) fn parts(&self) -> (&[(K, i64)], &[K], &[K]) {
        (&self.counted, &self.added, &self.retracted)
    }

    /// The keys, if every entry has the count 1.
    pub(crate) fn as_keys(&self) -> Option<&[K]> {
        (self.added.len() == self.len()).then_some(&self.added)
    }

    /// Removes the entries whose key is `least` or more, and passes them to `take`.
    pub(crate) fn drain_from(&mut self, least: K, mut take: impl FnMut(K, i64)) {
        let mut keeps = |key: K, count: i64| {
            if key >= least {
                take(key, count);
            }
            key < least
        };
        self.added.retain(|key| keeps(*key, 1));
        self.retracted.retain(|key| keeps(*key, -1));
        self.counted.retain(|(key, count)| keeps(*key, *count));
        self.checked_len = self.checked_len.min(self.len());
    }

    /// Whether it has doubled since the last check for duplicates.
    #[inline]
    pub(crate) fn is_check_due(&self) -> bool {
        self.len() >= MIN_CHECKED_LEN.max(2 * self.checked_len)
    }

    /// Estimates whether consolidation would leave less than this `share` of the entries.
    ///
    /// It sums the counts by the hash of their key, and counts the sums that are not zero. Keys
    /// that collide make that up to a fifth too low.
    pub(crate) fn would_shrink_to(&mut self, share: f64) -> bool {
        self.checked_len = self.len();
        let mut sums = vec![0_u8; (2 * self.len().max(1)).next_power_of_two()];
        let shift = 64 - sums.len().ilog2();
        self.entries().for_each(|(key, count)| {
            let sum = &mut sums[(key.hash_bits() >> shift) as usize];
            *sum = sum.wrapping_add(count as u8);
        });
        // A narrow counter lets the compiler test many bytes at once.
        let nonzero = |sums: &[u8]| sums.iter().map(|sum| u8::from(*sum != 0)).sum::<u8>();
        let left: usize = sums.chunks(128).map(|sums| usize::from(nonzero(sums))).sum();
        (left as f64) < share * self.len() as f64
    }

    /// Whether consolidation would free enough to be worth a sort.
    pub(crate) fn is_mostly_duplicates(&mut self) -> bool {
        self.would_shrink_to(1.0 / 3.0)
    }

    /// Leaves one entry for each key whose count is not zero, in ascending order, and returns them.
    pub(crate) fn consolidate(&mut self) -> &[(K, i64)] {
        for (mut keys, sign) in
            [(mem::take(&mut self.added), 1), (mem::take(&mut self.retracted), -1)]
        {
            keys.sort_unstable();
            let runs = keys.chunk_by(|a, b| a == b);
            self.counted.extend(runs.map(|run| (run[0], sign * run.len() as i64)));
        }
        // The stable sort merges the sorted runs in linear time.
        self.counted.sort_by_key(|(key, _)| *key);
        self.counted.dedup_by(|(key, count), (kept_key, total)| {
            if key == kept_key {
                *total = total.saturating_add(*count);
            }
            key == kept_key
        });
        self.counted.retain(|(_, count)| *count != 0);
        self.counted.shrink_to(2 * self.counted.len());
        self.checked_len = self.counted.len();
        &self.counted
    }

    /// What [`Self::consolidate`] leaves.
    pub(crate) fn into_consolidated(mut self) -> Vec<(K, i64)> {
        self.consolidate();
        self.counted.shrink_to_fit();
        self.counted
    }

    /// Consolidates, and lets `edit` change the entries.
    pub(crate) fn consolidate_with(&mut self, edit: impl FnOnce(&mut Vec<(K, i64)>)) {
        self.consolidate();
        edit(&mut self.counted);
        self.checked_len = self.counted.len();
    }
}

/// It has no early exit, so that it is vectorised.
fn are_all_one(counts: &[i64]) -> bool {
    counts.iter().fold(0, |others, count| others | (count ^ 1)) == 0
}
