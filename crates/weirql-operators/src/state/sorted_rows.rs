//! One key's rows in order. One or two need no allocation, and a hot key's make a B-tree.
//!
//! The order is the caller's, which may have to look at the rows themselves. So a place is named by
//! a test, `is_before`, which the entries before it pass and the others fail.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::Entry;

/// A node is split when it has more entries or children than this.
const NODE_SIZE: usize = 64;

/// It takes 32 bytes.
pub(crate) enum SortedRows {
    Few {
        len: u8,
        entries: [Entry; 2],
    },
    /// Two or more.
    Many(Box<Tree>),
}

impl Default for SortedRows {
    fn default() -> Self {
        Self::Few { len: 0, entries: [Entry { value: 0, id: 0 }; 2] }
    }
}

pub(crate) struct Tree {
    len: usize,
    root: Node,
}

/// No node is empty. One that has shrunk is not merged with its neighbour.
enum Node {
    Leaf(SmallVec<[Entry; 8]>),
    /// The children, each with its last entry.
    Branch(Vec<(Entry, Node)>),
}

impl SortedRows {
    /// Roughly the memory that a row takes, if its key has others.
    pub(crate) const ROW_BYTES: usize = 24;

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few { len, .. } => (*len).into(),
            Self::Many(tree) => tree.len,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Few { len: 0, .. })
    }

    /// Starts to bring the root of its tree into the cache.
    #[inline]
    pub(crate) fn prefetch(&self) {
        if let Self::Many(tree) = self {
            let first = std::ptr::from_ref(&**tree).cast::<u8>();
            branches::prefetch_read_data::<_, 0>(first);
            branches::prefetch_read_data::<_, 0>(first.wrapping_add(size_of::<Tree>() - 1));
        }
    }

    #[inline]
    pub(crate) fn last(&self) -> Option<Entry> {
        match self {
            Self::Few { len, entries } => entries[..(*len).into()].last().copied(),
            Self::Many(tree) => tree.root.last(),
        }
    }

    /// The last entry before a place.
    #[inline]
    pub(crate) fn last_before(&self, is_before: impl Fn(Entry) -> bool) -> Option<Entry> {
        match self {
            Self::Few { len, entries } => {
                entries[..(*len).into()].iter().copied().rfind(|entry| is_before(*entry))
            }
            Self::Many(tree) => tree.root.last_before(&is_before),
        }
    }

    /// The first entry from a place on.
    pub(crate) fn first_from(&self, is_before: impl Fn(Entry) -> bool) -> Option<Entry> {
        let mut first = None;
        self.visit(is_before, |entry| {
            first = Some(entry);
            false
        });
        first
    }

    /// Calls `each` with the entries from a place on, for as long as it returns true.
    #[inline]
    pub(crate) fn visit(
        &self,
        is_before: impl Fn(Entry) -> bool,
        mut each: impl FnMut(Entry) -> bool,
    ) {
        match self {
            Self::Few { len, entries } => {
                _ = entries[..(*len).into()].iter().all(|entry| is_before(*entry) || each(*entry));
            }
            Self::Many(tree) => _ = tree.root.visit(Some(&is_before), &mut each),
        }
    }

    /// Adds the id of every entry to `ids`.
    pub(crate) fn extend_ids(&self, ids: &mut Vec<u32>) {
        self.visit(
            |_| false,
            |entry| {
                ids.push(entry.id);
                true
            },
        );
    }

    /// The id of every entry of each of these, in order.
    pub(crate) fn all_ids<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Vec<u32> {
        let mut ids = Vec::new();
        all.clone().for_each(Self::prefetch);
        all.for_each(|rows| rows.extend_ids(&mut ids));
        ids
    }

    /// Adds an entry at a place.
    #[inline]
    pub(crate) fn insert(&mut self, entry: Entry, is_before: impl Fn(Entry) -> bool) {
        match self {
            Self::Few { len: len @ 0, entries } => (entries[0], *len) = (entry, 1),
            Self::Few { len: len @ 1, entries } => {
                let only = entries[0];
                *entries = if is_before(only) { [only, entry] } else { [entry, only] };
                *len = 2;
            }
            Self::Few { entries, .. } => {
                let mut root = Node::Leaf(SmallVec::from_slice(entries));
                root.insert(entry, &is_before);
                *self = Self::Many(Box::new(Tree { len: 3, root }));
            }
            Self::Many(tree) => {
                tree.len += 1;
                if let Some(right) = tree.root.insert(entry, &is_before) {
                    let left = std::mem::replace(&mut tree.root, Node::Branch(Vec::new()));
                    tree.root = Node::Branch(vec![left.into_child(), right.into_child()]);
                }
            }
        }
    }

    /// Removes the first entry from a place on. There must be one.
    #[inline]
    pub(crate) fn remove(&mut self, is_before: impl Fn(Entry) -> bool) {
        let tree = match self {
            Self::Many(tree) => tree,
            Self::Few { len, entries } => {
                *len -= 1;
                if *len == 1 && !is_before(entries[0]) {
                    entries[0] = entries[1];
                }
                return;
            }
        };
        tree.root.remove(&is_before);
        tree.len -= 1;
        while let Node::Branch(children) = &mut tree.root
            && children.len() == 1
        {
            tree.root = children.remove(0).1;
        }
        if let Some(only) = tree.root.last().filter(|_| tree.len == 1) {
            *self = Self::Few { len: 1, entries: [only; 2] };
        }
    }

    pub(crate) fn pop_last(&mut self) -> Option<Entry> {
        let last = self.last()?;
        self.remove(|entry| entry != last);
        Some(last)
    }
}

impl Node {
    #[inline]
    fn last(&self) -> Option<Entry> {
        match self {
            Self::Leaf(entries) => entries.last().copied(),
            Self::Branch(children) => children.last().map(|(last, _)| *last),
        }
    }

    fn into_child(self) -> (Entry, Self) {
        (self.last().expect("no node is empty"), self)
    }

    fn last_before(&self, is_before: &impl Fn(Entry) -> bool) -> Option<Entry> {
        match self {
            Self::Leaf(entries) => entries[..count(entries, |it| is_before(*it))].last().copied(),
            Self::Branch(children) => {
                let (before, rest) = children.split_at(count(children, |it| is_before(it.0)));
                let within = rest.first().and_then(|(_, child)| child.last_before(is_before));
                within.or(before.last().map(|(last, _)| *last))
            }
        }
    }

    /// With no place, it starts at its first entry.
    fn visit(
        &self,
        mut place: Option<&impl Fn(Entry) -> bool>,
        each: &mut impl FnMut(Entry) -> bool,
    ) -> ControlFlow<()> {
        match self {
            Self::Leaf(entries) => {
                let first = place.map_or(0, |is_before| count(entries, |it| is_before(*it)));
                match entries[first..].iter().all(|entry| each(*entry)) {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            }
            Self::Branch(children) => {
                let first = place.map_or(0, |is_before| count(children, |it| is_before(it.0)));
                children[first..].iter().try_for_each(|(_, child)| child.visit(place.take(), each))
            }
        }
    }

    /// Returns its upper half, if it has grown too large.
    fn insert(&mut self, entry: Entry, is_before: &impl Fn(Entry) -> bool) -> Option<Self> {
        match self {
            Self::Leaf(entries) => {
                let at = count(entries, |it| is_before(*it));
                let is_full = entries.len() == NODE_SIZE;
                // Rows mostly come in order, and then leave full nodes behind.
                let kept = if at == NODE_SIZE { NODE_SIZE } else { NODE_SIZE / 2 };
                let mut upper =
                    is_full.then(|| entries.drain(kept..).collect::<SmallVec<[_; 8]>>());
                match &mut upper {
                    Some(upper) if at >= kept => upper.insert(at - kept, entry),
                    _ => entries.insert(at, entry),
                }
                upper.map(Self::Leaf)
            }
            Self::Branch(children) => {
                let at = count(children, |it| is_before(it.0)).min(children.len() - 1);
                let (last, child) = &mut children[at];
                let upper = child.insert(entry, is_before);
                *last = child.last().expect("no node is empty");
                children.insert(at + 1, upper?.into_child());
                (children.len() > NODE_SIZE)
                    .then(|| Self::Branch(children.split_off(NODE_SIZE / 2)))
            }
        }
    }

    fn remove(&mut self, is_before: &impl Fn(Entry) -> bool) {
        match self {
            Self::Leaf(entries) => _ = entries.remove(count(entries, |it| is_before(*it))),
            Self::Branch(children) => {
                let at = count(children, |it| is_before(it.0));
                children[at].1.remove(is_before);
                match children[at].1.last() {
                    Some(last) => children[at].0 = last,
                    None => _ = children.remove(at),
                }
            }
        }
    }
}

/// How many of the first items pass. Most places are at one of the ends, so those are tried first.
#[inline]
fn count<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    match items {
        [.., last] if is_before(last) => items.len(),
        [first, rest @ .., _] if is_before(first) => 1 + rest.partition_point(is_before),
        _ => 0,
    }
}
