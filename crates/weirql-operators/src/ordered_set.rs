//! A set in order, which is cheap while it is small and stays so when one key is hot.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeBounds};

use smallvec::SmallVec;

/// Up to this many items, moving them about is cheaper than a tree.
const FEW: usize = 128;

pub(crate) enum OrderedSet<T> {
    Few(SmallVec<[T; 1]>),
    Many(BTreeSet<T>),
}

impl<T> Default for OrderedSet<T> {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl<T: Ord> OrderedSet<T> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few(items) => items.len(),
            Self::Many(items) => items.len(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an item that it does not have.
    pub(crate) fn insert(&mut self, item: T) {
        match self {
            Self::Few(items) if items.last().is_none_or(|last| *last < item) => items.push(item),
            Self::Few(items) if items.len() < FEW => {
                items.insert(items.partition_point(|known| *known < item), item);
            }
            Self::Few(items) => *self = Self::Many(items.drain(..).chain([item]).collect()),
            Self::Many(items) => _ = items.insert(item),
        }
    }

    pub(crate) fn remove(&mut self, item: &T) {
        match self {
            Self::Few(items) if items.len() <= FEW => {
                _ = items.binary_search(item).map(|at| items.remove(at));
            }
            Self::Few(items) => {
                *self = Self::Many(items.drain(..).filter(|known| known != item).collect());
            }
            Self::Many(items) => _ = items.remove(item),
        }
    }

    pub(crate) fn last(&self) -> Option<&T> {
        match self {
            Self::Few(items) => items.last(),
            Self::Many(items) => items.last(),
        }
    }

    pub(crate) fn pop_last(&mut self) -> Option<T> {
        match self {
            Self::Few(items) => items.pop(),
            Self::Many(items) => items.pop_last(),
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.range(..)
    }

    /// The items in a range, which must not end before it starts.
    pub(crate) fn range(&self, range: impl RangeBounds<T>) -> impl DoubleEndedIterator<Item = &T> {
        let items = match self {
            Self::Few(items) => items,
            Self::Many(items) => return Items::Many(items.range(range)),
        };
        let start = match range.start_bound() {
            Bound::Included(first) => items.partition_point(|item| item < first),
            Bound::Excluded(first) => items.partition_point(|item| item <= first),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => items.partition_point(|item| item <= last),
            Bound::Excluded(last) => items.partition_point(|item| item < last),
            Bound::Unbounded => items.len(),
        };
        Items::Few(items[start..end].iter())
    }
}

enum Items<'a, T> {
    Few(std::slice::Iter<'a, T>),
    Many(std::collections::btree_set::Range<'a, T>),
}

impl<'a, T> Iterator for Items<'a, T> {
    type Item = &'a T;

    fn next(&mut self) -> Option<&'a T> {
        match self {
            Self::Few(items) => items.next(),
            Self::Many(items) => items.next(),
        }
    }
}

impl<T> DoubleEndedIterator for Items<'_, T> {
    fn next_back(&mut self) -> Option<Self::Item> {
        match self {
            Self::Few(items) => items.next_back(),
            Self::Many(items) => items.next_back(),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_at_every_size() {
        let mut random = StdRng::seed_from_u64(1);
        for in_order in [0, 50, 300] {
            let (mut set, mut model) = (OrderedSet::default(), BTreeSet::new());
            for step in 0..1000 {
                let item = if step < in_order { step } else { random.random_range(0..600) };
                match model.insert(item) {
                    true => set.insert(item),
                    false => {
                        model.remove(&item);
                        set.remove(&item);
                    }
                }
                let range = item - 40..=item + 40;
                assert!(set.range(range.clone()).rev().eq(model.range(range).rev()));
                assert_eq!((set.len(), set.last()), (model.len(), model.last()));
            }
        }
    }
}
