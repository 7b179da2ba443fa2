//! A compiled argument of an operation, which can be evaluated on a selection of rows.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion_common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;

use crate::error::to_datafusion;
use crate::kernel::{Operand, is_variable_width};
use crate::physical::SparkExpr;

/// Filtering pays for a costly expression if at most one row in this many is wanted.
const SPARSE: usize = 8;

/// A compiled argument, and whether some row could make it fail.
#[derive(Clone, Debug, Eq)]
pub(crate) struct CompiledArg {
    pub(crate) expr: Arc<dyn PhysicalExpr>,
    pub(crate) can_fail: bool,
    /// Whether evaluating a row costs no more than filtering it out.
    pub(crate) is_cheap: bool,
}

impl PartialEq for CompiledArg {
    fn eq(&self, other: &Self) -> bool {
        *self.expr == *other.expr
    }
}

impl Hash for CompiledArg {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expr.hash(state);
    }
}

impl CompiledArg {
    /// A column or a literal.
    pub(crate) fn leaf(expr: Arc<dyn PhysicalExpr>) -> Self {
        Self { expr, can_fail: false, is_cheap: true }
    }

    pub(crate) fn on_all(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        broadcast(self.expr.evaluate(batch)?, batch.num_rows())
    }

    /// The value as a kernel takes it. A scalar from another kernel is not copied on the way.
    pub(crate) fn operand(&self, batch: &RecordBatch) -> Result<Operand> {
        let expr: &dyn Any = &*self.expr;
        match expr.downcast_ref::<SparkExpr>() {
            Some(ours) => ours.operand(batch),
            None => to_operand(self.expr.evaluate(batch)?),
        }
    }

    /// Rows that are not `wanted` get any value, and cannot fail.
    pub(crate) fn on(&self, wanted: &BooleanArray, batch: &RecordBatch) -> Result<ArrayRef> {
        broadcast(self.value_on(wanted, batch)?, batch.num_rows())
    }

    /// As [`Self::on`], but a constant stays a scalar. Filtering costs more than most kernels, so
    /// it is avoided where it can be.
    pub(crate) fn value_on(
        &self,
        wanted: &BooleanArray,
        batch: &RecordBatch,
    ) -> Result<ColumnarValue> {
        if self.is_cheap {
            if let Ok(value) = self.expr.evaluate(batch) {
                return Ok(value);
            }
        } else if !self.can_fail && wanted.true_count() > wanted.len() / SPARSE {
            return self.expr.evaluate(batch);
        }
        self.expr.evaluate_selection(batch, wanted)
    }
}

pub(crate) fn to_operand(value: ColumnarValue) -> Result<Operand> {
    Ok(match value {
        ColumnarValue::Array(array) => Operand::column(array),
        ColumnarValue::Scalar(value) => Operand::scalar(value.to_array()?),
    })
}

/// The value of each of `rows`, unless a scalar is too large to be repeated that often.
pub(crate) fn broadcast(value: ColumnarValue, rows: usize) -> Result<ArrayRef> {
    match value {
        ColumnarValue::Scalar(value) if is_variable_width(&value.data_type()) => {
            Operand::scalar(value.to_array()?).broadcast(rows).map_err(to_datafusion)
        }
        other => other.into_array(rows),
    }
}
