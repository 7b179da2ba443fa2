//! `DISTINCT` over a moving frame: a function sees only the first copy of a row enter, and the last
//! copy leave.

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use weirql_types::{Result, normalize_floats};

use super::value_counts::ValueCounts;
use super::{FrameMoves, Move, MovingAggregate, merge_multiset};

pub(super) struct MovingDistinct {
    converter: RowConverter,
    /// Whether a value of the stored state is a struct of the arguments, or the only one.
    is_struct: bool,
    counts: ValueCounts,
    inner: Box<dyn MovingAggregate>,
}

impl MovingDistinct {
    pub(super) fn new(
        input_types: &[DataType],
        is_struct: bool,
        inner: Box<dyn MovingAggregate>,
    ) -> Result<Self> {
        let converter =
            RowConverter::new(input_types.iter().cloned().map(SortField::new).collect())?;
        Ok(Self { converter, is_struct, counts: ValueCounts::default(), inner })
    }
}

impl MovingAggregate for MovingDistinct {
    fn merge(&mut self, state: &[ArrayRef]) -> Result<()> {
        let is_struct = self.is_struct;
        merge_multiset(self, state, |values| match is_struct {
            true => values.as_struct().columns().to_vec(),
            false => vec![values],
        })
    }

    fn apply(&mut self, moves: FrameMoves<'_>) -> Result<ArrayRef> {
        let arguments: Vec<_> = moves.arguments.iter().map(normalize_floats).collect();
        let values = self.converter.convert_columns(&arguments)?;
        let mut weights = vec![0; moves.weights.len()];
        moves.visit(&[], |step| {
            if let Move::Row { row, weight } = step {
                let value = if arguments.is_empty() { &[][..] } else { values.row(row).data() };
                let before = self.counts.add(value, weight);
                weights[row] = i64::from(before + weight > 0) - i64::from(before > 0);
            }
        });
        let changes = BooleanArray::from(weights.iter().map(|it| *it != 0).collect::<Vec<_>>());
        let (arguments, filter, weights) = (&arguments[..], Some(&changes), &weights[..]);
        self.inner.apply(FrameMoves { arguments, filter, weights, reads: moves.reads })
    }

    fn size(&self) -> usize {
        self.counts.size() + self.inner.size()
    }
}
