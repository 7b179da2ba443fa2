//! A compiled lambda, which is applied to the elements of many rows at once.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use weirql_types::Result;

use super::Args;
use crate::physical::{Argument, from_datafusion};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Closure {
    pub(crate) root: Argument,
    /// Where each column of `schema` comes from.
    pub(crate) sources: Vec<Source>,
    pub(crate) schema: SchemaRef,
    pub(crate) is_random: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Parameter(usize),
    /// A place among the values that all the lambdas of the call capture.
    Captured(usize),
}

impl Closure {
    pub(super) fn captures(&self) -> usize {
        self.sources.iter().filter(|source| matches!(source, Source::Captured(_))).count()
    }
}

impl Args<'_> {
    /// A lambda's value for each place in `parameters`. `rows` gives the row that each belongs to.
    pub(crate) fn apply(
        &self,
        lambda: usize,
        rows: &[u32],
        parameters: &[ArrayRef],
    ) -> Result<ArrayRef> {
        let Closure { root, sources, schema, .. } = &self.closures[lambda];
        if rows.is_empty() {
            return Ok(new_empty_array(&root.expr.data_type(schema).map_err(from_datafusion)?));
        }
        let columns = sources.iter().map(|source| match *source {
            Source::Parameter(place) => Ok(parameters[place].clone()),
            Source::Captured(place) => {
                let outer = &self.captured[place];
                let places = rows.iter().map(|row| outer.index(*row as usize) as u32);
                take(&outer.array, &UInt32Array::from_iter_values(places), None)
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let columns = columns.collect::<Result<_, _>>()?;
        let input = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        let values = root.expr.evaluate(&input).and_then(|value| value.into_array(rows.len()));
        values.map_err(from_datafusion)
    }
}
