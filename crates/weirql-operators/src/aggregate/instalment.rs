//! The output of one call of an aggregate.

use arrow::array::{AsArray, BooleanArray, Int32Array};
use arrow::datatypes::Int64Type;
use weirql_types::Result;

use super::table::Results;
use super::{AggregateSpec, Timing};
use crate::Changes;
use crate::window::window_column;

/// An instalment ends with the first piece that takes it past this size.
const INSTALMENT_BYTES: usize = 2 << 20;

pub(super) struct Instalment<'a> {
    out: &'a mut Vec<Changes>,
    bytes: usize,
}

/// Whether a group's row is the one from before the batch, which is retracted, or from after.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    Old,
    New,
}

impl<'a> Instalment<'a> {
    pub(super) fn new(out: &'a mut Vec<Changes>) -> Self {
        Self { out, bytes: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= INSTALMENT_BYTES
    }

    pub(super) fn add(
        &mut self,
        spec: &AggregateSpec,
        window: i64,
        results: Results,
        age: Age,
    ) -> Result<()> {
        let Results { mut columns, len } = results;
        let counts = columns.pop_if(|_| spec.is_retracted).filter(|_| spec.loses_groups());
        if let Timing::Windows { windows, time_type, .. } = &spec.timing {
            let bounds = windows.bounds(window);
            let (starts, ends) = (vec![bounds.start; len], vec![bounds.end; len]);
            columns.insert(0, window_column(starts, ends, time_type));
        }
        let mut rows = Changes::from_columns(columns, len)?;
        if let Some(counts) = counts {
            let counts = counts.as_primitive::<Int64Type>();
            rows = rows.filter(&BooleanArray::from_unary(counts, |count| count != 0))?;
        }
        if !rows.is_empty() {
            rows.weights = (age == Age::Old).then(|| Int32Array::from_value(-1, rows.len()));
            self.bytes += rows.rows.get_array_memory_size();
            self.out.push(rows);
        }
        Ok(())
    }
}
