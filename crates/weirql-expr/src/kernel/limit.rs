//! Bounds the size of what a kernel makes.
//!
//! One value may have up to [`ValueLimit`] bytes. Several rows together get much less, since their
//! caller can evaluate fewer at a time.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use arrow::array::{Array, ArrayRef, MutableArrayData, UInt32Array, make_array, new_null_array};
use arrow::compute::{concat, take};
use weirql_types::{CHUNK_BYTES, Error, Result};

use super::args::{Args, Operand};
use super::size::{INDEX_BYTES, bytes_at, bytes_of, is_variable_width};

/// The most bytes or elements that Arrow's 32-bit offsets reach.
const CAPACITY: usize = i32::MAX as usize;
/// What any call may make, however small its arguments.
pub(crate) const CALL_BYTES: usize = 4 * CHUNK_BYTES;
/// The part of the memory limit that is never a function's working memory.
const RESERVED_BYTES: usize = 80 << 20;

/// The most bytes of one value that a function makes. It is no part of what an expression means,
/// so all limits are equal.
#[derive(Clone, Copy, Eq)]
pub(crate) struct ValueLimit(pub(crate) usize);

impl ValueLimit {
    pub(crate) const MAX: Self = Self(CAPACITY);

    /// An eighth of the memory limit, since a value is copied a few times on its way to a sink.
    pub(crate) fn for_memory(limit: u64) -> Self {
        Self((limit / 8).clamp(16 << 20, CAPACITY as u64) as usize)
    }
}

impl PartialEq for ValueLimit {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for ValueLimit {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for ValueLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValueLimit").finish_non_exhaustive()
    }
}

/// The most bytes that one run of a function may make.
#[derive(Clone, Copy)]
pub(crate) struct OutputLimit<'a> {
    pub(crate) function: &'a str,
    pub(crate) bytes: usize,
    pub(crate) rows: usize,
}

impl OutputLimit<'_> {
    const MAX: Self = Self { function: "", bytes: CAPACITY, rows: 1 };

    #[inline]
    pub(crate) fn check(&self, bytes: usize) -> Result<()> {
        if bytes > self.bytes { Err(self.exceeded()) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn exceeded(&self) -> Error {
        let (function, rows, mib) = (self.function, self.rows, self.bytes.div_ceil(1 << 20));
        if rows > 1 {
            return Error::too_many_bytes(format!(
                "{function} would make more than {mib} MiB for {rows} rows at once"
            ))
            .with_help("make the values smaller, or raise --memory-limit");
        }
        Error::data(format!("{function} would make a value larger than the limit of {mib} MiB"))
            .with_help(match self.bytes {
                CAPACITY => "make the value smaller",
                _ => "make the value smaller, or raise --memory-limit: a value may take an eighth",
            })
    }
}

impl<'a> Args<'a> {
    pub(crate) fn output_limit(&self) -> OutputLimit<'a> {
        let Some(ValueLimit(limit)) = self.limit else {
            return OutputLimit { function: self.function, ..OutputLimit::MAX };
        };
        let sizes = self.operands.iter().chain(&self.captured).map(|it| bytes_of(&it.array));
        let bytes = match self.rows {
            // A value that a source gave can be larger than the limit, and must stay usable.
            0 | 1 => limit + sizes.filter(|bytes| *bytes > limit).max().unwrap_or(0),
            _ => (2 * sizes.sum::<usize>()).max(CALL_BYTES).min(limit),
        };
        OutputLimit { function: self.function, bytes: bytes.min(CAPACITY), rows: self.rows }
    }

    /// Fails if the result may not have this many bytes.
    #[inline]
    pub(crate) fn check_bytes(&self, bytes: usize) -> Result<()> {
        if bytes <= CALL_BYTES { Ok(()) } else { self.output_limit().check(bytes) }
    }

    /// Fails if the result may not have this many elements.
    #[inline]
    pub(crate) fn check_elements(&self, count: usize) -> Result<()> {
        self.check_bytes(count.saturating_mul(INDEX_BYTES))
    }

    /// The most bytes that this run may take for hash tables, sorts and parse trees.
    pub(crate) fn working_limit(&self) -> usize {
        match self.limit {
            Some(ValueLimit(limit @ ..CAPACITY)) => (8 * limit).saturating_sub(RESERVED_BYTES),
            _ => usize::MAX,
        }
    }

    /// Fails if there is no memory for copies of `elements`, and `overhead` bytes for each.
    pub(crate) fn check_working(&self, elements: &[&ArrayRef], overhead: usize) -> Result<()> {
        let bytes: usize = elements.iter().map(|it| 2 * bytes_of(it) + overhead * it.len()).sum();
        if bytes > self.working_limit() { Err(self.working_limit_exceeded()) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn working_limit_exceeded(&self) -> Error {
        let (function, mib) = (self.function, self.working_limit() >> 20);
        let message = format!("{function} would need more than {mib} MiB of working memory");
        let error =
            if self.rows > 1 { Error::too_many_bytes(message) } else { Error::data(message) };
        error.with_help("give it a value with fewer elements, or raise --memory-limit")
    }

    /// Fails if the scalar arguments are too large to be repeated for every row.
    pub(crate) fn check_broadcast(&self) -> Result<()> {
        self.operands.iter().try_for_each(|operand| operand.check_broadcast(self.rows))
    }

    /// Arrow's `take`, if the result may be that large.
    pub(crate) fn take(&self, values: &dyn Array, indices: &UInt32Array) -> Result<ArrayRef> {
        self.check_bytes(bytes_at(values, indices))?;
        take_or_null(values, indices)
    }
}

impl Operand {
    /// Fails if this is a scalar that is too large to be repeated `rows` times.
    pub(crate) fn check_broadcast(&self, rows: usize) -> Result<()> {
        if rows < 2 || !self.is_scalar() || !is_variable_width(self.array.data_type()) {
            return Ok(());
        }
        OutputLimit { function: "a constant", bytes: CALL_BYTES, rows }
            .check(bytes_of(&self.array).saturating_mul(rows))
    }

    /// The value of each of `rows`.
    pub(crate) fn broadcast(&self, rows: usize) -> Result<ArrayRef> {
        if self.array.len() == rows {
            return Ok(self.array.clone());
        }
        self.check_broadcast(rows)?;
        take_or_null(&self.array, &UInt32Array::from_value(0, rows))
    }
}

/// Arrow's `take`, which also gives the nulls that are asked of an empty array.
pub(crate) fn take_or_null(values: &dyn Array, indices: &UInt32Array) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), indices.len()));
    }
    // Arrow reserves a list's elements by the mean length of its buffers, even if it is a slice.
    let reserved =
        || (values.get_buffer_memory_size() / values.len()).saturating_mul(indices.len());
    if !values.data_type().is_nested() || indices.len() <= values.len() || reserved() <= CALL_BYTES
    {
        return Ok(take(values, indices, None)?);
    }
    let data = values.to_data();
    let mut taken = MutableArrayData::new(vec![&data], true, indices.len());
    for index in indices {
        match index {
            Some(at) => taken.try_extend(0, at as usize, at as usize + 1)?,
            None => taken.try_extend_nulls(1)?,
        }
    }
    Ok(make_array(taken.freeze()))
}

/// A result that is evaluated a range of rows at a time.
pub(crate) struct PartialResults<'a> {
    parts: Vec<ArrayRef>,
    bytes: usize,
    /// Fails if all parts together may not have this many bytes.
    check: &'a dyn Fn(usize) -> Result<()>,
}

impl<'a> PartialResults<'a> {
    pub(crate) fn new(check: &'a dyn Fn(usize) -> Result<()>) -> Self {
        Self { parts: Vec::new(), bytes: 0, check }
    }

    pub(crate) fn push(&mut self, part: ArrayRef) -> Result<()> {
        self.bytes += bytes_of(&part);
        self.parts.push(part);
        (self.check)(self.bytes)
    }

    /// Adds the values of `rows`, which are halved for as long as they make too many bytes.
    pub(crate) fn evaluate(
        &mut self,
        rows: Range<usize>,
        evaluate: &dyn Fn(Range<usize>) -> Result<ArrayRef>,
    ) -> Result<()> {
        match evaluate(rows.clone()) {
            Err(error) if error.fits_with_fewer_rows() && rows.len() > 1 => {
                let middle = rows.start + rows.len() / 2;
                self.evaluate(rows.start..middle, evaluate)?;
                self.evaluate(middle..rows.end, evaluate)
            }
            part => self.push(part?),
        }
    }

    /// All parts in order. There must be one.
    pub(crate) fn finish(self) -> Result<ArrayRef> {
        match &self.parts[..] {
            [only] => Ok(only.clone()),
            parts => Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
        }
    }
}
