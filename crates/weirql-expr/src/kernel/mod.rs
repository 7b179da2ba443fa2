//! Kernels: functions from columns to a column, each written as a rule for one row.

mod args;
mod closure;
mod limit;
mod output;
mod size;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use weirql_types::Result;

pub(crate) use args::{Args, Operand, null_test};
pub(crate) use closure::{Closure, Source};
pub(crate) use limit::{CALL_BYTES, OutputLimit, PartialResults, ValueLimit, take_or_null};
pub(crate) use output::{StringWriter, fixed_width, list, with_nulls};
pub(crate) use size::{bytes_at, bytes_of, is_variable_width};

type Run = dyn Fn(&Args) -> Result<ArrayRef> + Send + Sync;

/// How a kernel behaves, apart from its code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelSpec {
    key: String,
    can_fail: bool,
    lenient: bool,
    handles_nulls: bool,
    volatile: bool,
    cheap: bool,
}

impl KernelSpec {
    /// Kernels with equal keys, arguments and result types count as equal, so `key` must name
    /// whatever else the code depends on. Checkpoints store it.
    pub(crate) fn new(key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            can_fail: true,
            lenient: false,
            handles_nulls: false,
            volatile: false,
            cheap: false,
        }
    }

    /// No value makes the kernel fail, so it may run on rows that a condition excludes.
    pub(crate) fn infallible(self) -> Self {
        Self { can_fail: false, ..self }
    }

    /// If `lenient`, a row that would fail gives null.
    pub(crate) fn lenient(self, lenient: bool) -> Self {
        Self { lenient, can_fail: self.can_fail && !lenient, ..self }
    }

    /// As [`Self::lenient`], for a kernel that can still fail for other reasons.
    pub(crate) fn partly_lenient(self) -> Self {
        Self { lenient: true, ..self }
    }

    /// The code is also run for rows with a null argument, which otherwise give null.
    pub(crate) fn handles_nulls(self) -> Self {
        Self { handles_nulls: true, ..self }
    }

    /// If `cheap`, a row costs no more than filtering it out, so the kernel is first tried on the
    /// rows that a condition excludes too.
    pub(crate) fn cheap(self, cheap: bool) -> Self {
        Self { cheap, ..self }
    }

    /// Each row gets a value of its own, whatever the arguments.
    pub(crate) fn volatile(self) -> Self {
        Self { volatile: true, ..self }
    }
}

#[derive(Clone)]
pub(crate) struct Kernel {
    spec: KernelSpec,
    run: Arc<Run>,
}

impl Kernel {
    pub(crate) fn new(spec: KernelSpec, run: Arc<Run>) -> Self {
        Self { spec, run }
    }

    pub(crate) fn key(&self) -> &str {
        &self.spec.key
    }

    /// The function's name, with which its key starts.
    pub(crate) fn name(&self) -> &str {
        self.key().split(" in ").next().unwrap_or_default()
    }

    pub(crate) fn can_fail(&self) -> bool {
        self.spec.can_fail
    }

    pub(crate) fn is_cheap(&self) -> bool {
        self.spec.cheap
    }

    pub(crate) fn is_volatile(&self) -> bool {
        self.spec.volatile
    }

    pub(crate) fn run(
        &self,
        mut operands: Vec<Operand>,
        closures: &[Closure],
        rows: usize,
        output: &DataType,
        limit: ValueLimit,
    ) -> Result<ArrayRef> {
        let captures: usize = closures.iter().map(Closure::captures).sum();
        let (captured, lenient) =
            (operands.split_off(operands.len() - captures), self.spec.lenient);
        let (function, skipped, limit) = (self.name(), None, Some(limit));
        let mut args =
            Args { operands, rows, output, lenient, skipped, closures, captured, function, limit };
        if !self.spec.handles_nulls {
            args.skipped = args.any_null();
        }
        if *output == DataType::Null && !self.can_fail() && closures.is_empty()
            || args.skipped.as_ref().is_some_and(|nulls| nulls.null_count() == rows)
        {
            return Ok(new_null_array(output, rows));
        }
        // What grows by a small factor at most is checked only here, once it is made.
        let result = (self.run)(&args)?;
        if is_variable_width(output) {
            args.check_bytes(bytes_of(&result))?;
        }
        Ok(result)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.spec.hash(state);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}
