//! Buffers the rows that an aggregate emits in one call of `end_batch`.

use arrow::array::{AsArray, BooleanArray, Int32Array};
use arrow::datatypes::Int64Type;
use weirql_types::Result;

use super::table::Results;
use super::{AggregateSpec, Timing};
use crate::Changes;
use crate::changes::OUTPUT_BYTES_PER_CALL;
use crate::window::window_column;

pub(super) struct OutputBuffer<'a> {
    out: &'a mut Vec<Changes>,
    bytes: usize,
}

/// Whether a group's row is the one from before the batch, which is retracted, or from after.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowVersion {
    Old,
    New,
}

impl<'a> OutputBuffer<'a> {
    pub(super) fn new(out: &'a mut Vec<Changes>) -> Self {
        Self { out, bytes: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= OUTPUT_BYTES_PER_CALL
    }

    pub(super) fn add(
        &mut self,
        spec: &AggregateSpec,
        window: i64,
        results: Results,
        version: RowVersion,
    ) -> Result<()> {
        let Results { mut columns, len } = results;
        let counts = columns.pop_if(|_| spec.input_retracts).filter(|_| spec.can_delete_groups());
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
            rows.weights =
                (version == RowVersion::Old).then(|| Int32Array::from_value(-1, rows.len()));
            self.bytes += rows.rows.get_array_memory_size();
            self.out.push(rows);
        }
        Ok(())
    }
}
