//! A vector that grows by adding segments. Large state is thus never copied, and has little spare room.

use std::ops::{Index, IndexMut};

/// The items of a full segment. Only the first grows to that by doubling.
const SEGMENT: usize = 1 << 14;

/// Items by id.
pub(crate) struct SegmentedVec<T> {
    segments: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for SegmentedVec<T> {
    fn default() -> Self {
        Self { segments: Vec::new(), len: 0 }
    }
}

impl<T> SegmentedVec<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The memory that it takes, less what its items point to.
    pub(crate) fn bytes(&self) -> usize {
        let full = self.segments.len().saturating_sub(1) * SEGMENT;
        (full + self.segments.last().map_or(0, Vec::capacity)) * size_of::<T>()
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> Option<&T> {
        self.segments.get(id as usize / SEGMENT)?.get(id as usize % SEGMENT)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.segments.get_mut(id as usize / SEGMENT)?.get_mut(id as usize % SEGMENT)
    }

    /// Starts to bring an item into the processor's cache, if there is one with this id.
    #[inline]
    pub(crate) fn prefetch(&self, id: u32) {
        if let Some(segment) = self.segments.get(id as usize / SEGMENT) {
            super::prefetch(segment, id as usize % SEGMENT);
        }
    }

    /// Adds items until it has at least `len`.
    pub(crate) fn grow(&mut self, len: usize, mut item: impl FnMut() -> T) {
        while self.len < len {
            if self.len == self.segments.len() * SEGMENT {
                self.segments.push(Vec::with_capacity(self.len.min(SEGMENT)));
            }
            let last = self.segments.last_mut().expect("a segment has room");
            let wanted = SEGMENT.min(last.len() + len - self.len);
            last.reserve_exact(wanted.next_power_of_two() - last.len());
            self.len += wanted - last.len();
            last.resize_with(wanted, &mut item);
        }
    }

    /// Sets the item with this id. Any that it has to add before that one are copies of it.
    #[inline]
    pub(crate) fn set(&mut self, id: u32, item: T)
    where
        T: Clone,
    {
        match self.segments.get_mut(id as usize / SEGMENT) {
            Some(segment) if id as usize % SEGMENT < segment.len() => {
                segment[id as usize % SEGMENT] = item;
            }
            Some(last) if id as usize == self.len && last.len() < last.capacity() => {
                last.push(item);
                self.len += 1;
            }
            _ => self.grow(id as usize + 1, || item.clone()),
        }
    }

    /// The items in order, a segment at a time.
    pub(crate) fn into_segments(self) -> impl Iterator<Item = Vec<T>> {
        self.segments.into_iter()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.segments.iter().flatten()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.segments.iter_mut().flatten()
    }
}

impl<T> Index<u32> for SegmentedVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        &self.segments[id as usize / SEGMENT][id as usize % SEGMENT]
    }
}

impl<T> IndexMut<u32> for SegmentedVec<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.segments[id as usize / SEGMENT][id as usize % SEGMENT]
    }
}
