//! The rows of one input that an operator keeps, and finds again when they are taken back.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use smallvec::SmallVec;
use weirql_types::{Error, Result};

use crate::Changes;
use crate::keys::{ABSENT, KeyMap};
use crate::row_store::{RowStore, set_slot};

/// The columns of an input, with its key first.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Their types.
    pub types: Vec<DataType>,
    /// Whether the last one numbers the rows in their order of arrival.
    pub is_numbered: bool,
    /// Whether rows may be taken back.
    pub retracts: bool,
}

pub(crate) struct Kept {
    pub(crate) store: RowStore,
    /// The columns by which a row is known.
    width: usize,
    /// For an input that retracts, the ids of the rows with each content.
    copies: Option<KeyMap<SmallVec<[u32; 2]>>>,
    /// Per id, its content and its place among the copies.
    places: Vec<(u32, u32)>,
}

impl Kept {
    pub(crate) fn new(layout: &Layout) -> Self {
        let width = layout.types.len() - usize::from(layout.is_numbered);
        let copies = layout.retracts.then(|| KeyMap::new(&layout.types[..width]));
        Self { store: RowStore::new(&layout.types), width, copies, places: Vec::new() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.store.bytes() + self.copies.as_ref().map_or(0, KeyMap::bytes) + self.places.len() * 8
    }

    /// Per row, the id under which it is now kept or, for a retraction, has been kept: the caller
    /// is to remove that one. A row that is not `wanted` has [`ABSENT`].
    pub(crate) fn apply(
        &mut self,
        input: &Changes,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<u32>> {
        let (columns, mut ids) = (input.rows.columns(), vec![ABSENT; input.len()]);
        let is_added = |row: &u32| wanted(*row as usize) && input.weight(*row as usize) > 0;
        let added: Vec<_> = (0..input.len() as u32).filter(is_added).collect();
        for (id, row) in self.store.insert(columns, &added)?.into_iter().zip(added) {
            ids[row as usize] = id;
        }
        self.index(&columns[..self.width], &mut ids, wanted)?;
        Ok(ids)
    }

    fn index(
        &mut self,
        columns: &[ArrayRef],
        ids: &mut [u32],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let Some(copies) = &mut self.copies else { return Ok(()) };
        let contents = copies.open(columns, ids.len())?;
        for (row, content) in contents.iter().enumerate().filter(|(row, _)| wanted(*row)) {
            let same = &mut copies[*content];
            if ids[row] == ABSENT {
                ids[row] = same.pop().ok_or_else(never_given)?;
                self.places[ids[row] as usize].0 = ABSENT;
            } else {
                set_slot(&mut self.places, ids[row], (*content, same.len() as u32));
                same.push(ids[row]);
            }
        }
        contents.into_iter().for_each(|content| copies.remove_if(content, SmallVec::is_empty));
        Ok(())
    }

    pub(crate) fn remove(&mut self, id: u32) {
        self.store.remove(id);
        let Some(copies) = &mut self.copies else { return };
        let (content, place) = self.places[id as usize];
        let Some(same) = copies.get_mut(content) else { return };
        same.swap_remove(place as usize);
        if let Some(moved) = same.get(place as usize) {
            self.places[*moved as usize].1 = place;
        }
        copies.remove_if(content, SmallVec::is_empty);
    }
}

pub(crate) fn never_given() -> Error {
    Error::data("a row is taken back that was never given").with_help(
        "a table or function that is applied to changing rows has changed since the checkpoint; \
         restore it, or start a new checkpoint",
    )
}
