//! The physical expression for what DataFusion's own would evaluate differently from Spark, or
//! more slowly.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_empty_array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, interleave, is_null, or_kleene};
use arrow::datatypes::{DataType, Schema};
use datafusion_common::{DataFusionError, Result, ScalarValue};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;
use weirql_types::{true_rows, unpack_dictionary};

use crate::compiled_arg::CompiledArg;
use crate::dictionary::DictionaryCache;
use crate::kernel::{Closure, Kernel, Operand};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    And,
    Or,
    Coalesce,
    /// Pairs of condition and result, then the result for all other rows.
    Case,
    /// Makes plain strings of a column that may be a dictionary.
    Unpack,
    /// The arguments are the same expression without the cache, and then the columns that it reads.
    Cached(Arc<DictionaryCache>),
    /// The arguments end with the values that the closures capture.
    Call(Kernel, Vec<Closure>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SparkExpr {
    operation: Operation,
    args: Vec<CompiledArg>,
    data_type: DataType,
}

impl SparkExpr {
    pub(crate) fn new(operation: Operation, args: Vec<CompiledArg>, data_type: DataType) -> Self {
        Self { operation, args, data_type }
    }

    /// `AND` if `decisive` is false, `OR` if it is true.
    fn and_or(&self, decisive: bool, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut result = self.args[0].on_all(batch)?.as_boolean().clone();
        for term in &self.args[1..] {
            let mut open = if decisive { !result.values() } else { result.values().clone() };
            if let Some(nulls) = result.nulls() {
                open = &open | &!nulls.inner();
            }
            if open.count_set_bits() == 0 {
                break;
            }
            let next = term.on(&BooleanArray::new(open, None), batch)?;
            let combine = if decisive { or_kleene } else { and_kleene };
            result = combine(&result, next.as_boolean())?;
        }
        Ok(Arc::new(result))
    }

    fn coalesce(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut result = self.args[0].on_all(batch)?;
        for fallback in &self.args[1..] {
            if result.logical_null_count() == 0 {
                break;
            }
            let missing = is_null(&result)?;
            result = zip(&missing, &fallback.on(&missing, batch)?, &result)?;
        }
        Ok(result)
    }

    fn case(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let (mut results, mut picks) = (Vec::new(), vec![(0, 0); rows]);
        let mut pick = |chosen: &BooleanBuffer, result: Operand| {
            chosen.set_indices().for_each(|row| picks[row] = (results.len(), result.index(row)));
            results.push(result.array);
        };
        let on = |arg: &CompiledArg, wanted: &BooleanBuffer| {
            operand(arg.value_on(&BooleanArray::new(wanted.clone(), None), batch)?)
        };

        let (branches, otherwise) = self.args.as_chunks();
        let mut open = BooleanBuffer::new_set(rows);
        for [when, then] in branches {
            if open.count_set_bits() == 0 {
                break;
            }
            let holds = when.on(&BooleanArray::new(open.clone(), None), batch)?;
            let chosen = &open & &true_rows(holds.as_boolean());
            if chosen.count_set_bits() > 0 {
                pick(&chosen, on(then, &chosen)?);
                open = &open ^ &chosen;
            }
        }
        if open.count_set_bits() > 0 {
            let result = match otherwise.first() {
                Some(otherwise) => on(otherwise, &open)?,
                None => Operand::scalar(new_null_array(&self.data_type, 1)),
            };
            pick(&open, result);
        }
        Ok(interleave(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?)
    }

    fn cached(&self, cache: &DictionaryCache, batch: &RecordBatch) -> Result<ColumnarValue> {
        let columns = self.args[1..].iter().map(|column| column.on_all(batch));
        match cache.evaluate(&columns.collect::<Result<Vec<_>>>()?, batch.num_rows()) {
            Some(values) => Ok(values.into()),
            None => self.args[0].expr.evaluate(batch),
        }
    }

    fn call(
        &self,
        kernel: &Kernel,
        closures: &[Closure],
        batch: &RecordBatch,
    ) -> Result<ColumnarValue> {
        let mut operands = Vec::with_capacity(self.args.len());
        for arg in &self.args {
            operands.push(operand(arg.expr.evaluate(batch)?)?);
        }
        let is_random = kernel.is_volatile() || closures.iter().any(|closure| closure.is_random);
        let once = !is_random && operands.iter().all(Operand::is_scalar);
        let result = kernel
            .run(operands, closures, if once { 1 } else { batch.num_rows() }, &self.data_type)
            .map_err(|error| DataFusionError::External(Box::new(error)))?;
        Ok(if once { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

fn operand(value: ColumnarValue) -> Result<Operand> {
    Ok(match value {
        ColumnarValue::Array(array) => Operand::column(array),
        ColumnarValue::Scalar(value) => Operand::scalar(value.to_array()?),
    })
}

impl PhysicalExpr for SparkExpr {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        if batch.num_rows() == 0 {
            return Ok(new_empty_array(&self.data_type).into());
        }
        match &self.operation {
            Operation::And => self.and_or(false, batch).map(Into::into),
            Operation::Or => self.and_or(true, batch).map(Into::into),
            Operation::Coalesce => self.coalesce(batch).map(Into::into),
            Operation::Case => self.case(batch).map(Into::into),
            Operation::Unpack => Ok(unpack_dictionary(&self.args[0].on_all(batch)?)?.into()),
            Operation::Cached(cache) => self.cached(cache, batch),
            Operation::Call(kernel, closures) => self.call(kernel, closures, batch),
        }
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.args.iter().map(|arg| &arg.expr).collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let args = children.into_iter().zip(&self.args);
        let args = args.map(|(expr, old)| CompiledArg { expr, ..*old }).collect();
        Ok(Arc::new(Self::new(self.operation.clone(), args, self.data_type.clone())))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for SparkExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args: Vec<_> = self.args.iter().map(|arg| arg.expr.to_string()).collect();
        write!(f, "{:?}({})", self.operation, args.join(", "))
    }
}
