//! The physical expression for what DataFusion's own would evaluate differently from Spark, or
//! more slowly.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_empty_array,
    new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, interleave, is_null, or_kleene};
use arrow::datatypes::{DataType, Int32Type, Schema};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;
use weirql_types::true_rows;

use crate::compiled_arg::{CompiledArg, to_operand};
use crate::dictionary::DictionaryCache;
use crate::error::to_datafusion;
use crate::kernel::{
    Closure, Kernel, Operand, OutputLimit, ValueLimit, bytes_at, bytes_of, take_or_null,
};

/// The arguments of a call are measured together if it has more than this many.
const FEW_ARGS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    And,
    Or,
    Coalesce,
    /// Pairs of condition and result, then the result for all other rows.
    Case,
    /// Makes plain strings of a column that may be a dictionary.
    Unpack,
    /// Reads a value of variable width that a lambda captures.
    Captured,
    /// Repeats a scalar for every row, which DataFusion's `CASE` would do with no limit.
    Broadcast,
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
    limit: ValueLimit,
}

impl SparkExpr {
    pub(crate) fn new(
        operation: Operation,
        args: Vec<CompiledArg>,
        data_type: DataType,
        limit: ValueLimit,
    ) -> Self {
        Self { operation, args, data_type, limit }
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

    fn coalesce(&self, batch: &RecordBatch) -> Result<Operand> {
        let first = self.args[0].operand(batch)?;
        if first.array.logical_null_count() == 0 {
            return Ok(first);
        }
        let mut result = first.broadcast(batch.num_rows()).map_err(to_datafusion)?;
        for fallback in &self.args[1..] {
            if result.logical_null_count() == 0 {
                break;
            }
            let missing = is_null(&result)?;
            result = zip(&missing, &fallback.on(&missing, batch)?, &result)?;
        }
        Ok(Operand::column(result))
    }

    fn case(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let (mut results, mut picks) = (Vec::new(), vec![(0, 0); rows]);
        let mut pick = |chosen: &BooleanBuffer, result: Operand| {
            chosen.set_indices().for_each(|row| picks[row] = (results.len(), result.index(row)));
            results.push(result.array);
        };
        let on = |arg: &CompiledArg, wanted: &BooleanBuffer| -> Result<Operand> {
            let value = to_operand(arg.value_on(&BooleanArray::new(wanted.clone(), None), batch)?)?;
            value.check_broadcast(wanted.count_set_bits()).map_err(to_datafusion)?;
            Ok(value)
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

    fn cached(&self, cache: &DictionaryCache, batch: &RecordBatch) -> Result<Operand> {
        let columns = self.args[1..].iter().map(|column| column.on_all(batch));
        match cache.evaluate(&columns.collect::<Result<Vec<_>>>()?, batch.num_rows()) {
            Some(values) => Ok(Operand::column(values)),
            None => self.args[0].operand(batch),
        }
    }

    /// The value for each row, unless the rows repeat large values too often.
    fn unpack(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let Some(dictionary) = column.as_dictionary_opt::<Int32Type>() else {
            return Ok(column.clone());
        };
        let (keys, values, rows) = (dictionary.keys(), dictionary.values(), dictionary.len());
        let keys = UInt32Array::new(keys.values().inner().clone().into(), keys.nulls().cloned());
        if rows > 1 {
            let limit = OutputLimit { function: "a column", bytes: self.limit.0, rows };
            limit.check(bytes_at(values, &keys)).map_err(to_datafusion)?;
        }
        take_or_null(values, &keys).map_err(to_datafusion)
    }

    fn captured(&self, batch: &RecordBatch) -> Result<Operand> {
        let column = self.args[0].on_all(batch)?;
        match column.as_dictionary_opt::<Int32Type>().map(|dictionary| dictionary.values()) {
            Some(values) if values.len() == 1 => Ok(Operand::scalar(values.clone())),
            _ => self.unpack(&column).map(Operand::column),
        }
    }

    fn call(&self, kernel: &Kernel, closures: &[Closure], batch: &RecordBatch) -> Result<Operand> {
        let (rows, limit) = (batch.num_rows(), self.limit.0);
        let (mut operands, mut computed) = (Vec::with_capacity(self.args.len()), 0);
        for arg in &self.args {
            let operand = arg.operand(batch)?;
            // Each argument is within the limit, but many of them need not be.
            if self.args.len() > FEW_ARGS && !arg.is_cheap {
                computed += bytes_of(&operand.array).min(limit);
                if computed > 2 * limit {
                    let limit = OutputLimit { function: kernel.name(), bytes: limit, rows };
                    return Err(to_datafusion(limit.exceeded()));
                }
            }
            operands.push(operand);
        }
        let is_random = kernel.is_volatile() || closures.iter().any(|closure| closure.is_random);
        let once = !is_random && operands.iter().all(Operand::is_scalar);
        let result = kernel
            .run(operands, closures, if once { 1 } else { rows }, &self.data_type, self.limit)
            .map_err(to_datafusion)?;
        Ok(if once { Operand::scalar(result) } else { Operand::column(result) })
    }

    /// The value for a `batch` that has rows.
    pub(crate) fn operand(&self, batch: &RecordBatch) -> Result<Operand> {
        match &self.operation {
            Operation::And => self.and_or(false, batch).map(Operand::column),
            Operation::Or => self.and_or(true, batch).map(Operand::column),
            Operation::Coalesce => self.coalesce(batch),
            Operation::Case => self.case(batch).map(Operand::column),
            Operation::Broadcast => self.args[0].on_all(batch).map(Operand::column),
            Operation::Unpack => self.unpack(&self.args[0].on_all(batch)?).map(Operand::column),
            Operation::Captured => self.captured(batch),
            Operation::Cached(cache) => self.cached(cache, batch),
            Operation::Call(kernel, closures) => self.call(kernel, closures, batch),
        }
    }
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
        let value = self.operand(batch)?;
        Ok(match value.is_scalar() {
            true => ScalarValue::try_from_array(&value.array, 0)?.into(),
            false => value.array.into(),
        })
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
        Ok(Arc::new(Self::new(self.operation.clone(), args, self.data_type.clone(), self.limit)))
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
