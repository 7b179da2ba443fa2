//! Buffers the rows of one input of an operator, and finds them again when they are retracted.

use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use weirql_types::{Error, Result};

use super::{ABSENT, RowStore, SegmentedVec};
use crate::Changes;

/// In place of the next newer copy of a row: it has been retracted, and is in no list.
const UNLINKED: u32 = ABSENT - 1;

/// The columns of an input, with its key first.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Their types.
    pub types: Vec<DataType>,
    /// Whether the last one numbers the rows in their order of arrival.
    pub is_numbered: bool,
    /// Whether rows may be retracted.
    pub retracts: bool,
}

pub(crate) struct InputBuffer {
    pub(crate) store: RowStore,
    /// The number of leading columns that identify a row.
    width: usize,
    /// For an input that retracts.
    copies: Option<Copies>,
}

/// An index of the stored rows by their content, which it reads from the store.
#[derive(Default)]
struct Copies {
    hasher: RandomState,
    /// For each content, its hash and the id of its newest copy.
    newest: HashTable<(u32, u32)>,
    links: SegmentedVec<Link>,
}

/// A row's place in the list of those that equal it.
#[derive(Clone, Copy)]
struct Link {
    hash: u32,
    newer: u32,
    older: u32,
}

impl InputBuffer {
    /// For rows that have columns of these `more` types after those of the layout.
    pub(crate) fn new(layout: &Layout, more: &[DataType]) -> Self {
        Self {
            store: RowStore::new(&[&layout.types, more].concat()),
            width: layout.types.len() - usize::from(layout.is_numbered),
            copies: layout.retracts.then(Copies::default),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let index = |it: &Copies| it.newest.allocation_size() + it.links.bytes();
        self.store.bytes() + self.copies.as_ref().map_or(0, index)
    }

    /// Returns the id of each row: a new id for an insertion, and for a retraction the id of the
    /// buffered row, which the caller must then remove. A row that fails `include` gets [`ABSENT`].
    pub(crate) fn apply(
        &mut self,
        input: &Changes,
        include: impl Fn(usize) -> bool,
    ) -> Result<Vec<u32>> {
        let mut included: Vec<_> = (0..input.len() as u32).collect();
        included.retain(|row| include(*row as usize));
        self.apply_rows(input, &included)
    }

    fn apply_rows(&mut self, input: &Changes, included: &[u32]) -> Result<Vec<u32>> {
        let columns = self.store.encode(input.rows.columns())?;
        let mut added = included.to_vec();
        if let Some(weights) = &input.weights {
            added.retain(|row| weights.value(*row as usize) > 0);
        }
        let mut ids = self.store.insert_encoded(&columns, &added)?;
        if added.len() < input.len() {
            let new = std::mem::replace(&mut ids, vec![ABSENT; input.len()]);
            added.iter().zip(new).for_each(|(row, id)| ids[*row as usize] = id);
        }
        let Some(copies) = &mut self.copies else { return Ok(ids) };
        let (store, content) = (&self.store, &columns[..self.width]);
        let hashes = store.hashes(content, input.len(), &copies.hasher);
        for row in included.iter().map(|row| *row as usize) {
            let (hash, is_equal) = (hashes[row] as u32, |id| store.equals(id, content, row));
            match ids[row] {
                ABSENT => ids[row] = copies.pop(hash, is_equal).ok_or_else(unmatched_retraction)?,
                id => copies.push(hash, id, is_equal),
            }
        }
        Ok(ids)
    }

    pub(crate) fn remove(&mut self, ids: &[u32]) {
        self.store.remove(ids);
        if let Some(copies) = &mut self.copies {
            ids.iter().for_each(|id| copies.unlink(*id));
        }
    }
}

impl Copies {
    fn push(&mut self, hash: u32, id: u32, is_equal: impl Fn(u32) -> bool) {
        let is_same = |(known, newest): &(u32, u32)| *known == hash && is_equal(*newest);
        let older = match self.newest.entry(spread(hash), is_same, |(hash, _)| spread(*hash)) {
            Entry::Occupied(mut entry) => std::mem::replace(&mut entry.get_mut().1, id),
            Entry::Vacant(entry) => {
                entry.insert((hash, id));
                ABSENT
            }
        };
        self.links.set(id, Link { hash, newer: ABSENT, older });
        if older != ABSENT {
            self.links[older].newer = id;
        }
    }

    /// Takes the newest copy of a row out of the index.
    fn pop(&mut self, hash: u32, is_equal: impl Fn(u32) -> bool) -> Option<u32> {
        let is_same = |(known, newest): &(u32, u32)| *known == hash && is_equal(*newest);
        let (_, id) = *self.newest.find(spread(hash), is_same)?;
        self.unlink(id);
        Some(id)
    }

    fn unlink(&mut self, id: u32) {
        let Link { hash, newer, older } = self.links[id];
        self.links[id].newer = UNLINKED;
        match newer {
            UNLINKED => return,
            ABSENT => {
                let entry = self.newest.find_entry(spread(hash), |(_, newest)| *newest == id);
                let mut entry = entry.expect("the newest copy is in the table");
                match older {
                    ABSENT => _ = entry.remove(),
                    _ => entry.get_mut().1 = older,
                }
            }
            _ => self.links[newer].older = older,
        }
        if older != ABSENT {
            self.links[older].newer = newer;
        }
    }
}

/// The table reads both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

pub(crate) fn unmatched_retraction() -> Error {
    Error::data("a row is retracted that was never inserted").with_help(
        "a table or function that is applied to changing rows has changed since the checkpoint; \
         restore it, or rebuild with a new checkpoint and INSERT OVERWRITE",
    )
}
