//! A hash table from keys to dense ids.
//!
//! A bucket is one cache line, with the ids of a few keys and a tag for each: the key itself if that
//! is one word, or else its hash. So a search mostly reads one line, which can be fetched ahead,
//! and at most the key that it finds. Growing reads no key. A full bucket overflows into the next.

use arrow::buffer::NullBuffer;
use foldhash::quality::RandomState;

use super::{ABSENT, SegmentedVec};

/// The keys of one bucket.
const SLOTS: usize = 5;
/// A table of up to this many buckets is taken to be in the processor's cache.
const CACHED_BUCKETS: usize = 1 << 12;
/// Past this many buckets, a table is kept fuller and grows by less.
const LARGE_BUCKETS: usize = 1 << 18;
/// Keys are hashed this many at a time.
const BLOCK: usize = 512;
/// The bucket of a key is fetched this many keys ahead.
const PREFETCH_DISTANCE: usize = 32;

/// Keys by id.
pub(super) trait KeyStore: Default {
    /// A key in the form in which it is hashed and compared.
    type Key<'a>: Copy;
    /// Whether keys with equal tags are equal.
    const TAG_IS_KEY: bool = false;

    /// What a bucket has of a key.
    fn tag(key: Self::Key<'_>, hasher: &RandomState) -> u64;

    #[inline]
    fn hash(tag: u64, _hasher: &RandomState) -> u32 {
        tag as u32
    }

    fn equals(&self, id: u32, key: Self::Key<'_>) -> bool;

    /// Sets the key of an id that is new or has been cleared. Null has a stand-in.
    fn set(&mut self, id: u32, key: Option<Self::Key<'_>>);

    /// Frees the room of a key.
    fn clear(&mut self, _id: u32) {}

    fn prefetch(&self, id: u32);

    fn bytes(&self) -> usize;
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Bucket {
    tags: [u64; SLOTS],
    ids: [u32; SLOTS],
    len: u32,
}

/// A key that is about to be searched for.
struct Probe<'a, S: KeyStore> {
    key: S::Key<'a>,
    tag: u64,
    hash: u32,
}

impl Bucket {
    /// A bit for each slot that has this tag. It needs no branch.
    #[inline(always)]
    fn matches(&self, tag: u64) -> u32 {
        let bits =
            (0..SLOTS).fold(0, |bits, slot| bits | u32::from(self.tags[slot] == tag) << slot);
        bits & ((1 << self.len) - 1)
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.len as usize >= SLOTS
    }
}

pub(super) struct HashIndex<S: KeyStore> {
    pub(super) keys: S,
    /// None, or so many that some are never full.
    buckets: SegmentedVec<Bucket>,
    /// Their number, which they only reach bit by bit while the table grows.
    size: usize,
    /// How many more keys the buckets take.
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
        let (buckets, size, room, hasher, end, free) = Default::default();
        Self { keys, buckets, size, room, hasher, null: ABSENT, end, free }
    }

    /// A bound on the ids. Until some are removed, it is the number of keys.
    pub(super) fn id_bound(&self) -> usize {
        self.end as usize
    }

    pub(super) fn len(&self) -> usize {
        self.id_bound() - self.free.len()
    }

    /// A large table that is nearly full counts as if it had grown, since it does that in one step.
    pub(super) fn bytes(&self) -> usize {
        let is_about_to_grow = self.size > CACHED_BUCKETS && self.room < self.len() / 4;
        let growth = if is_about_to_grow { growth(self.size) * size_of::<Bucket>() } else { 0 };
        self.buckets.bytes() + growth + self.keys.bytes() + self.free.capacity() * 4
    }

    /// The id of a key, or [`ABSENT`].
    pub(super) fn find(&self, key: Option<S::Key<'_>>) -> u32 {
        key.map_or(self.null, |key| self.search(&self.probe(key)))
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
            ids.extend(probes.iter().enumerate().map(|(at, probe)| {
                self.prefetch_ahead(&probes, at);
                match nulls {
                    Some(nulls) if nulls.is_null(start + at) => self.null,
                    _ => self.search(probe),
                }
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
        let (mut ids, mut probes, before) = (Vec::with_capacity(rows), Vec::new(), self.len());
        for start in (0..rows).step_by(BLOCK) {
            // If no key has repeated so far, the table grows for the rest in one step.
            if start == BLOCK && self.len() == before + BLOCK {
                self.reserve(rows - start);
            }
            self.prepare((start..rows.min(start + BLOCK)).map(&key), &mut probes);
            ids.extend(probes.iter().enumerate().map(|(at, probe)| {
                self.prefetch_ahead(&probes, at);
                match nulls {
                    Some(nulls) if nulls.is_null(start + at) => self.intern_null(),
                    _ => self.intern_probe(probe),
                }
            }));
        }
        ids
    }

    /// Makes room for so many more keys.
    pub(super) fn reserve(&mut self, keys: usize) {
        if self.room < keys {
            self.rehash(None, keys);
        }
    }

    /// Removes the keys that are not live, by id. The others keep their ids.
    pub(super) fn retain(&mut self, is_live: &[bool]) {
        self.free = (0..self.end).rev().filter(|id| !is_live[*id as usize]).collect();
        self.free.iter().for_each(|id| self.keys.clear(*id));
        if self.null != ABSENT && !is_live[self.null as usize] {
            self.null = ABSENT;
        }
        self.rehash(Some(is_live), 0);
    }

    /// Frees the buckets. No key may be found or added after this.
    pub(super) fn seal(&mut self) {
        (self.buckets, self.size) = Default::default();
    }

    #[inline]
    fn probe<'a>(&self, key: S::Key<'a>) -> Probe<'a, S> {
        let tag = S::tag(key, &self.hasher);
        Probe { key, tag, hash: S::hash(tag, &self.hasher) }
    }

    /// Hashes a block of keys, and starts to fetch the first buckets.
    #[inline]
    fn prepare<'a>(&self, keys: impl Iterator<Item = S::Key<'a>>, probes: &mut Vec<Probe<'a, S>>) {
        probes.clear();
        probes.extend(keys.map(|key| self.probe(key)));
        for probe in probes.iter().take(PREFETCH_DISTANCE) {
            self.buckets.prefetch(self.home(probe.hash));
        }
    }

    /// Fetches the bucket of a later probe, and the key that a nearer one is likely to find.
    #[inline(always)]
    fn prefetch_ahead(&self, probes: &[Probe<'_, S>], at: usize) {
        if self.size <= CACHED_BUCKETS {
            return;
        }
        if let Some(later) = probes.get(at + PREFETCH_DISTANCE) {
            self.buckets.prefetch(self.home(later.hash));
        }
        if let Some(nearer) = probes.get(at + PREFETCH_DISTANCE / 2).filter(|_| !S::TAG_IS_KEY) {
            let bucket = &self.buckets[self.home(nearer.hash)];
            let slot = (bucket.matches(nearer.tag) | 1 << (SLOTS - 1)).trailing_zeros();
            self.keys.prefetch(bucket.ids[slot as usize]);
        }
    }

    /// Where the search for a hash starts. It goes by the high bits, so growing goes through memory
    /// in order.
    #[inline]
    fn home(&self, hash: u32) -> u32 {
        ((u64::from(hash) * self.size as u64) >> 32) as u32
    }

    #[inline]
    fn next(&self, at: u32) -> u32 {
        if at as usize + 1 == self.size { 0 } else { at + 1 }
    }

    /// The id of a key, or [`ABSENT`].
    #[inline(always)]
    fn search(&self, probe: &Probe<'_, S>) -> u32 {
        let mut at = self.home(probe.hash);
        while let Some(bucket) = self.buckets.get(at) {
            let mut matches = bucket.matches(probe.tag);
            while let Some(&id) = bucket.ids.get(matches.trailing_zeros() as usize) {
                if S::TAG_IS_KEY || self.keys.equals(id, probe.key) {
                    return id;
                }
                matches &= matches - 1;
            }
            if !bucket.is_full() {
                break;
            }
            at = self.next(at);
        }
        ABSENT
    }

    #[inline(always)]
    fn intern_probe(&mut self, probe: &Probe<'_, S>) -> u32 {
        let id = self.search(probe);
        if id != ABSENT {
            return id;
        }
        if self.room == 0 {
            self.rehash(None, 0);
        }
        let id = self.add(Some(probe.key));
        self.place(probe.hash, probe.tag, id);
        self.room -= 1;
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

    /// Adds a key to its bucket, unless that does not exist yet.
    #[inline(always)]
    fn place(&mut self, hash: u32, tag: u64, id: u32) -> bool {
        let mut at = self.home(hash);
        while let Some(bucket) = self.buckets.get_mut(at) {
            if !bucket.is_full() {
                (bucket.tags[bucket.len as usize], bucket.ids[bucket.len as usize]) = (tag, id);
                bucket.len += 1;
                return true;
            }
            at = self.next(at);
        }
        false
    }

    /// Moves the keys, or only those that are live, to the fewest buckets that have room for some
    /// more, and for the `expected`.
    ///
    /// Old segments are freed as new ones fill, so the two tables are never in memory together.
    #[cold]
    fn rehash(&mut self, is_live: Option<&[bool]>, expected: usize) {
        let (len, old, mut size) = (self.len(), std::mem::take(&mut self.buckets), 1);
        while capacity(size) <= len + len / 4 || capacity(size) < len + expected {
            size += growth(size);
        }
        let old_size = std::mem::replace(&mut self.size, size);
        self.room = capacity(size) - len;
        let (mut moved, mut deferred, mut used) = (0, Vec::new(), [(0, 0); BLOCK]);
        for segment in old.into_segments() {
            moved += segment.len();
            self.buckets.grow(size.min(moved * size / old_size + 1), Bucket::default);
            for block in segment.chunks(BLOCK / SLOTS) {
                // Gathering the used slots first spares a branch that nothing can predict.
                let mut count = 0;
                for bucket in block {
                    (0..SLOTS).for_each(|it| used[count + it] = (bucket.tags[it], bucket.ids[it]));
                    count += bucket.len as usize;
                }
                for &(tag, id) in &used[..count] {
                    if is_live.is_none_or(|is_live| is_live[id as usize])
                        && !self.place(S::hash(tag, &self.hasher), tag, id)
                    {
                        deferred.push((tag, id));
                    }
                }
            }
        }
        self.buckets.grow(size, Bucket::default);
        for (tag, id) in deferred {
            self.place(S::hash(tag, &self.hasher), tag, id);
        }
    }
}

/// How many buckets are added to these when they are full.
fn growth(buckets: usize) -> usize {
    if buckets < LARGE_BUCKETS { buckets } else { buckets / 3 }
}

/// How many keys these buckets take. In a small table an overflow costs more than the room does,
/// and in a large one less.
fn capacity(buckets: usize) -> usize {
    match buckets {
        ..=CACHED_BUCKETS => 2 * buckets,
        _ if buckets <= LARGE_BUCKETS => 3 * buckets,
        _ => 15 * buckets / 4,
    }
}
