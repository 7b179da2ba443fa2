//! A hash table from keys to dense ids, with linear probing.
//!
//! A slot has an id and a tag: the key itself if that is one word, or else 32 bits of its hash. So
//! a search reads at most the key that it finds, and growing reads none.

use arrow::buffer::NullBuffer;
use foldhash::quality::RandomState;

use super::{ABSENT, prefetch};

/// A table of up to this many slots is taken to be in the processor's cache.
const CACHED_SLOTS: usize = 1 << 14;
/// The slots of this many keys are fetched together.
const BLOCK: usize = 256;

/// Keys by id.
pub(super) trait KeyStore: Default {
    /// A key in the form in which it is hashed and compared.
    type Key<'a>: Copy;
    /// What a slot has of its key.
    type Tag: Copy + Default + Eq;
    /// Whether keys with equal tags are equal.
    const TAG_IS_KEY: bool = false;

    fn tag(key: Self::Key<'_>, hasher: &RandomState) -> Self::Tag;

    fn hash(tag: Self::Tag, hasher: &RandomState) -> u32;

    fn equals(&self, id: u32, key: Self::Key<'_>) -> bool;

    /// Sets the key of an id that is new or has been cleared. Null has a stand-in.
    fn set(&mut self, id: u32, key: Option<Self::Key<'_>>);

    /// Frees the room of a key.
    fn clear(&mut self, _id: u32) {}

    fn prefetch(&self, id: u32);

    fn bytes(&self) -> usize;
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Slot<T> {
    tag: T,
    id: u32,
}

/// A key that is about to be searched for.
struct Probe<'a, S: KeyStore> {
    key: S::Key<'a>,
    tag: S::Tag,
    hash: u32,
}

pub(super) struct HashIndex<S: KeyStore> {
    pub(super) keys: S,
    /// None, or a power of two, of which some are always free.
    slots: Vec<Slot<S::Tag>>,
    /// How many more keys the slots take.
    room: usize,
    hasher: RandomState,
    /// The id of null, which has no slot.
    pub(super) null: u32,
    /// Every id is less than this.
    end: u32,
    free: Vec<u32>,
}

impl<S: KeyStore> Default for HashIndex<S> {
    fn default() -> Self {
        Self::new(S::default())
    }
}

impl<S: KeyStore> HashIndex<S> {
    pub(super) fn new(keys: S) -> Self {
        let (slots, room, hasher, end, free) = Default::default();
        Self { keys, slots, room, hasher, null: ABSENT, end, free }
    }

    /// A bound on the ids. Until some are removed, it is the number of keys.
    pub(super) fn id_bound(&self) -> usize {
        self.end as usize
    }

    pub(super) fn len(&self) -> usize {
        self.id_bound() - self.free.len()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.keys.bytes() + self.free.capacity() * 4
    }

    /// The id of a key, or [`ABSENT`].
    pub(super) fn find(&self, key: Option<S::Key<'_>>) -> u32 {
        key.map_or(self.null, |key| self.search(&self.probe(key)).1)
    }

    /// The id of a key, which is added if it is new.
    pub(super) fn intern(&mut self, key: Option<S::Key<'_>>) -> u32 {
        match key {
            Some(key) => self.intern_probe(&self.probe(key)),
            None => self.intern_null(),
        }
    }

    /// The id of the `key` of each of `rows` rows, or [`ABSENT`].
    pub(super) fn find_all<'a>(
        &self,
        rows: usize,
        nulls: Option<&NullBuffer>,
        key: impl Fn(usize) -> S::Key<'a>,
    ) -> Vec<u32> {
        let (mut ids, mut probes) = (Vec::with_capacity(rows), Vec::new());
        for start in (0..rows).step_by(BLOCK) {
            self.prepare((start..rows.min(start + BLOCK)).map(&key), &mut probes);
            ids.extend(probes.iter().zip(start..).map(|(probe, row)| match nulls {
                Some(nulls) if nulls.is_null(row) => self.null,
                _ => self.search(probe).1,
            }));
        }
        ids
    }

    /// The same, adding the keys that are new.
    pub(super) fn intern_all<'a>(
        &mut self,
        rows: usize,
        nulls: Option<&NullBuffer>,
        key: impl Fn(usize) -> S::Key<'a>,
    ) -> Vec<u32> {
        let (mut ids, mut probes) = (Vec::with_capacity(rows), Vec::new());
        for start in (0..rows).step_by(BLOCK) {
            self.prepare((start..rows.min(start + BLOCK)).map(&key), &mut probes);
            ids.extend(probes.iter().zip(start..).map(|(probe, row)| match nulls {
                Some(nulls) if nulls.is_null(row) => self.intern_null(),
                _ => self.intern_probe(probe),
            }));
        }
        ids
    }

    /// Removes the keys that are not live, by id. The others keep their ids.
    pub(super) fn retain(&mut self, is_live: &[bool]) {
        self.free = (0..self.end).rev().filter(|id| !is_live[*id as usize]).collect();
        self.free.iter().for_each(|id| self.keys.clear(*id));
        if self.null != ABSENT && !is_live[self.null as usize] {
            self.null = ABSENT;
        }
        self.rehash(|id| is_live[id as usize]);
    }

    /// Frees the slots. No key may be found or added after this.
    pub(super) fn seal(&mut self) {
        self.slots = Vec::new();
    }

    #[inline]
    fn probe<'a>(&self, key: S::Key<'a>) -> Probe<'a, S> {
        let tag = S::tag(key, &self.hasher);
        Probe { key, tag, hash: S::hash(tag, &self.hasher) }
    }

    /// Hashes a block of keys, and brings what their searches will read into the cache.
    #[inline]
    fn prepare<'a>(&self, keys: impl Iterator<Item = S::Key<'a>>, probes: &mut Vec<Probe<'a, S>>) {
        probes.clear();
        probes.extend(keys.map(|key| self.probe(key)));
        if self.slots.len() <= CACHED_SLOTS {
            return;
        }
        let homes = probes.iter().map(|probe| self.home(probe.hash));
        homes.clone().for_each(|home| prefetch(&self.slots, home));
        if !S::TAG_IS_KEY {
            for (home, probe) in homes.zip(probes.iter()) {
                // The key is in one of the first two slots, if it is there, about nine times in ten.
                let [first, second] = [home, self.next(home)].map(|at| self.slots[at]);
                let id = if { first.tag } == probe.tag { first.id } else { second.id };
                self.keys.prefetch(id.min(self.end));
            }
        }
    }

    /// Where the search for a hash starts. It goes by the high bits, so growing goes through memory
    /// in order.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next(&self, at: usize) -> usize {
        (at + 1) & (self.slots.len() - 1)
    }

    /// The slot and the id of a key, or the free slot where it belongs and [`ABSENT`].
    #[inline(always)]
    fn search(&self, probe: &Probe<'_, S>) -> (usize, u32) {
        let mut at = self.home(probe.hash);
        while let Some(&Slot { tag, id }) = self.slots.get(at)
            && id != ABSENT
        {
            if tag == probe.tag && (S::TAG_IS_KEY || self.keys.equals(id, probe.key)) {
                return (at, id);
            }
            at = self.next(at);
        }
        (at, ABSENT)
    }

    #[inline(always)]
    fn intern_probe(&mut self, probe: &Probe<'_, S>) -> u32 {
        let (mut at, id) = self.search(probe);
        if id != ABSENT {
            return id;
        }
        if self.room == 0 {
            self.rehash(|_| true);
            at = self.free_slot(probe.hash);
        }
        let id = self.add(Some(probe.key));
        (self.slots[at], self.room) = (Slot { tag: probe.tag, id }, self.room - 1);
        id
    }

    fn intern_null(&mut self) -> u32 {
        if self.null == ABSENT {
            self.null = self.add(None);
        }
        self.null
    }

    #[inline]
    fn add(&mut self, key: Option<S::Key<'_>>) -> u32 {
        let id = self.free.pop().unwrap_or(self.end);
        self.end = self.end.max(id + 1);
        self.keys.set(id, key);
        id
    }

    #[inline]
    fn free_slot(&self, hash: u32) -> usize {
        let mut at = self.home(hash);
        while self.slots[at].id != ABSENT {
            at = self.next(at);
        }
        at
    }

    /// Moves the keys that pass `keep` to the fewest slots that have room for more.
    #[cold]
    fn rehash(&mut self, keep: impl Fn(u32) -> bool) {
        let (len, mut slots) = (self.len(), 8);
        while capacity(slots) <= len + len / 4 {
            slots *= 2;
        }
        let free = Slot { tag: S::Tag::default(), id: ABSENT };
        let old = std::mem::replace(&mut self.slots, vec![free; slots]);
        self.room = capacity(slots) - len;
        // Gathering the used slots of a block first spares a branch that nothing can predict.
        let mut used = [free; BLOCK];
        for block in old.chunks(BLOCK) {
            let mut count = 0;
            for slot in block {
                used[count] = *slot;
                count += usize::from(slot.id != ABSENT);
            }
            for slot in used[..count].iter().filter(|slot| keep(slot.id)) {
                let at = self.free_slot(S::hash(slot.tag, &self.hasher));
                self.slots[at] = *slot;
            }
        }
    }
}

/// How many keys these slots take. In a small table a collision costs more than the room does, and
/// in a large one less.
fn capacity(slots: usize) -> usize {
    match slots {
        0..=0x4000 => slots / 4,
        0x4001..=0x10_0000 => slots / 2,
        _ => slots / 4 * 3,
    }
}
