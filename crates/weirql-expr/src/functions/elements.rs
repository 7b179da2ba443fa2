//! The elements of many rows' arrays, flattened into one column for a lambda or a zip.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Fields;
use weirql_types::Result;

use crate::kernel::{Args, list};

/// A slot for each element of each row's array, row after row. A null row has none.
pub(super) struct ElementSlots {
    /// The row of each slot.
    pub(super) rows: Vec<u32>,
    pub(super) offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
}

impl ElementSlots {
    fn new(a: &Args, length: impl Fn(usize) -> usize) -> Result<Self> {
        let mut end = 0;
        let (offsets, nulls) = a.list_bounds(|row| {
            end += length(row);
            Ok((true, end))
        })?;
        let rows = (0..).zip(offsets.lengths()).flat_map(|(row, n)| std::iter::repeat_n(row, n));
        Ok(Self { rows: rows.collect(), offsets, nulls })
    }

    /// One slot for each element of the first argument, and those elements.
    pub(super) fn of_first(a: &Args) -> Result<(Self, ArrayRef)> {
        let (_, range) = a.lists(0);
        let slots = Self::new(a, |row| range(row).len())?;
        let elements = slots.elements(a, 0)?;
        Ok((slots, elements))
    }

    pub(super) fn range(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// Each slot's row, and its position in that row.
    pub(super) fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.rows.iter().map(|row| *row as usize);
        rows.enumerate().map(|(slot, row)| (row, slot - self.offsets[row] as usize))
    }

    /// An argument's element for each slot, or null past the end of its array.
    fn elements(&self, a: &Args, arg: usize) -> Result<ArrayRef> {
        let (elements, range) = a.lists(arg);
        let indices = self.positions().map(|(row, at)| range(row).nth(at).map(|at| at as u32));
        a.take(&elements, &indices.collect())
    }

    /// Arrays of one value for each slot.
    pub(super) fn lists(&self, values: ArrayRef) -> Result<ListArray> {
        list(self.offsets.clone(), values, self.nulls.clone())
    }
}

/// The elements of all arguments, each row's padded to the length of its longest array.
pub(super) fn zipped(a: &Args) -> Result<(ElementSlots, Vec<ArrayRef>)> {
    let ranges: Vec<_> = (0..a.operands.len()).map(|arg| a.lists(arg).1).collect();
    let longest = |row| ranges.iter().map(|range| range(row).len()).max().unwrap_or(0);
    let slots = ElementSlots::new(a, longest)?;
    let elements = (0..ranges.len()).map(|arg| slots.elements(a, arg)).collect::<Result<_>>()?;
    Ok((slots, elements))
}

/// The kernel of `arrays_zip`.
pub(super) fn zip_as_structs(a: &Args, fields: Fields) -> Result<ArrayRef> {
    let (slots, columns) = zipped(a)?;
    let structs = StructArray::try_new_with_length(fields, columns, None, slots.rows.len())?;
    Ok(Arc::new(slots.lists(Arc::new(structs))?))
}
