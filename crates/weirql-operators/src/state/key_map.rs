//! A value per key, for operators whose keys come and go.

use std::ops::{Index, IndexMut};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use weirql_types::Result;

use super::{KeyLayout, KeyTable, SegmentedVec};

/// So many keys with no state are never worth removing while others have some.
const IDLE_KEYS: usize = 64;

/// Assigns each key an id, under which it keeps a value.
///
/// A key is not removed when its state goes, since it often comes back, and removing many at once
/// costs far less. It stays, with an empty value, until [`Self::purge`].
pub(crate) struct KeyMap<V> {
    keys: KeyTable,
    values: SegmentedVec<V>,
}

impl<V: Default> KeyMap<V> {
    /// An empty map for keys of these types.
    pub(crate) fn new(types: &[DataType]) -> Self {
        Self { keys: KeyTable::new(&KeyLayout::new(types)), values: SegmentedVec::default() }
    }

    /// The memory that the map takes, less what its values point to.
    pub(crate) fn bytes(&self) -> usize {
        self.keys.bytes() + self.values.bytes()
    }

    /// Every id is less than this.
    pub(crate) fn id_bound(&self) -> usize {
        self.values.len()
    }

    /// The id of each of `rows` keys. A new key gets the default value.
    pub(crate) fn intern(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let ids = self.keys.intern(columns, rows)?;
        self.values.grow(self.keys.id_bound(), V::default);
        Ok(ids)
    }

    /// The id of each of `rows` keys, or [`super::ABSENT`]. Their values are brought into the cache.
    pub(crate) fn find(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let ids = self.keys.find(columns, rows)?;
        self.prefetch(ids.iter().copied());
        Ok(ids)
    }

    /// The value with this id, unless that is [`super::ABSENT`].
    #[inline]
    pub(crate) fn get(&self, id: u32) -> Option<&V> {
        self.values.get(id)
    }

    /// Brings the values with these ids into the cache. An id may be [`super::ABSENT`].
    #[inline]
    pub(crate) fn prefetch(&self, ids: impl IntoIterator<Item = u32>) {
        ids.into_iter().for_each(|id| self.values.prefetch(id));
    }

    /// Removes the keys that have no state, if they are sure to be most of the keys, given that
    /// `at_most` have some. Those are the keys whose value passes `is_live`, and the `others`.
    ///
    /// The rest keep their ids. If `at_most` is 0, no id may be used afterwards.
    pub(crate) fn purge(
        &mut self,
        at_most: usize,
        is_live: impl Fn(&V) -> bool,
        others: impl IntoIterator<Item = u32>,
    ) {
        if at_most == 0 {
            (self.keys, self.values) = (self.keys.emptied(), SegmentedVec::default());
        }
        // It looks at every id, so it also waits until enough of those are in use.
        if self.keys.len() <= (3 * at_most + IDLE_KEYS).max(self.values.len() / 4) {
            return;
        }
        let mut live: Vec<_> = self.values.iter().map(is_live).collect();
        others.into_iter().for_each(|id| live[id as usize] = true);
        let dead = self.values.iter_mut().zip(&live).filter(|(_, is_live)| !**is_live);
        dead.for_each(|(value, _)| *value = V::default());
        self.keys.retain(&live);
    }

    /// Every id in ascending order, with its value. An id that no key has comes with the default.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &V)> {
        (0..).zip(self.values.iter())
    }

    /// The keys with these ids, as columns.
    pub(crate) fn columns(&self, ids: &[u32]) -> Result<Vec<ArrayRef>> {
        self.keys.columns(ids)
    }

    /// Roughly the bytes that [`Self::columns`] makes of these ids.
    pub(crate) fn gathered_bytes(&self, ids: impl ExactSizeIterator<Item = u32>) -> usize {
        self.keys.gathered_bytes(ids)
    }
}

impl<V> Index<u32> for KeyMap<V> {
    type Output = V;

    #[inline]
    fn index(&self, id: u32) -> &V {
        &self.values[id]
    }
}

impl<V> IndexMut<u32> for KeyMap<V> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut V {
        &mut self.values[id]
    }
}
