//! Walking the rows that count.

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;

use crate::accumulator::Rows;

impl Rows<'_> {
    /// Calls `visit` with the position and group of each row that passes the filter and is not null
    /// in any of `required`.
    #[inline(always)]
    pub(crate) fn visit(&self, required: &[ArrayRef], mut visit: impl FnMut(usize, usize)) {
        match self.mask(required) {
            None => {
                self.groups.iter().enumerate().for_each(|(row, group)| visit(row, *group as usize))
            }
            Some(mask) => {
                mask.valid_indices().for_each(|row| visit(row, self.groups[row] as usize))
            }
        }
    }

    /// As [`Self::visit`], with each row's weight. Rows without weights get a loop of their own.
    #[inline(always)]
    pub(crate) fn visit_weighted(
        &self,
        required: &[ArrayRef],
        mut visit: impl FnMut(usize, usize, i64),
    ) {
        match self.weights {
            None => self.visit(required, |row, group| visit(row, group, 1)),
            Some(weights) => {
                self.visit(required, |row, group| visit(row, group, weights[row].into()));
            }
        }
    }

    #[inline]
    pub(crate) fn weight(&self, row: usize) -> i64 {
        self.weights.map_or(1, |weights| weights[row].into())
    }

    pub(crate) fn mask(&self, required: &[ArrayRef]) -> Option<NullBuffer> {
        let filter = self.filter.map(|filter| NullBuffer::new(filter.values().clone()));
        let nulls = required.iter().map(|column| column.logical_nulls());
        let mask =
            nulls.fold(filter, |mask, nulls| NullBuffer::union(mask.as_ref(), nulls.as_ref()));
        mask.filter(|mask| mask.null_count() > 0)
    }
}
