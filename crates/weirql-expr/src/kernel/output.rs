//! Builds a kernel's result from a rule for one row, which never sees a skipped row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, BinaryArray, BooleanArray, ListArray, NullBufferBuilder,
    StringArray, UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{ArrowNativeType, DataType, Field};
use weirql_types::{Error, Result};

use super::args::Args;
use super::limit::OutputLimit;
use super::size::INDEX_BYTES;

/// Builds a column of strings or binary values, up to a limit.
pub(crate) struct StringWriter<'a> {
    pub(crate) bytes: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    limit: OutputLimit<'a>,
    /// Some of the string being written was dropped, since it passed the limit.
    is_over: bool,
}

impl<'a> StringWriter<'a> {
    pub(crate) fn new(args: &Args<'a>) -> Self {
        let (nulls, limit) = (NullBufferBuilder::new(0), args.output_limit());
        Self { bytes: Vec::new(), offsets: vec![0], nulls, limit, is_over: false }
    }

    /// Appends `bytes`. If they do not fit, it is [`Self::end`] that fails.
    #[inline]
    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        if self.bytes.len() + bytes.len() > self.limit.bytes {
            self.is_over = true;
        } else {
            self.bytes.extend_from_slice(bytes);
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, text: &str) {
        self.push_bytes(text.as_bytes());
    }

    pub(crate) fn push_char(&mut self, character: char) {
        self.push(character.encode_utf8(&mut [0; 4]));
    }

    /// Appends two hexadecimal digits, in small letters, for each byte.
    pub(crate) fn push_hex(&mut self, bytes: &[u8]) {
        let start = self.bytes.len();
        self.bytes.resize(start + 2 * bytes.len(), 0);
        hex::encode_to_slice(bytes, &mut self.bytes[start..]).expect("each byte has two digits");
    }

    /// Fails if `more` bytes would not fit, before any memory is spent on them.
    pub(crate) fn check_capacity(&self, more: usize) -> Result<()> {
        self.limit.check(self.bytes.len().saturating_add(more))
    }

    /// Ends the string being written, which is null unless it is `valid`.
    #[inline]
    pub(crate) fn end(&mut self, valid: bool) -> Result<()> {
        let is_over = std::mem::take(&mut self.is_over);
        if !valid {
            self.bytes.truncate(self.offsets.last().map_or(0, |start| *start as usize));
        } else if is_over {
            return Err(self.limit.exceeded());
        }
        self.check_capacity(self.offsets.len() * INDEX_BYTES)?;
        self.nulls.append(valid);
        self.offsets.push(self.bytes.len() as i32);
        Ok(())
    }

    /// Writes a whole string.
    pub(crate) fn add(&mut self, text: &str) -> Result<()> {
        self.push(text);
        self.end(true)
    }

    pub(crate) fn add_null(&mut self) -> Result<()> {
        self.end(false)
    }

    pub(crate) fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let nulls = self.nulls.finish();
        let (offsets, bytes) = (OffsetBuffer::new(self.offsets.into()), self.bytes.into());
        Ok(match data_type {
            DataType::Binary => Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?),
            _ => Arc::new(StringArray::try_new(offsets, bytes, nulls)?),
        })
    }
}

/// `array`, null also where `nulls` says so.
pub(crate) fn with_nulls(array: ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    match nulls {
        Some(nulls) if nulls.null_count() > 0 && *array.data_type() != DataType::Null => {
            Ok(nullif(&array, &BooleanArray::new(!nulls.inner(), None))?)
        }
        _ => Ok(array),
    }
}

impl Args<'_> {
    #[inline]
    pub(crate) fn skips(&self, row: usize) -> bool {
        self.skipped.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// A fixed-width value for every row.
    pub(crate) fn map<T: ArrowNativeType>(
        &self,
        mut f: impl FnMut(usize) -> T,
    ) -> Result<ArrayRef> {
        let values = match self.skipped {
            None => (0..self.rows).map(f).collect(),
            _ => (0..self.rows).map(|i| if self.skips(i) { T::default() } else { f(i) }).collect(),
        };
        fixed_width::<T>(self.output, values, self.skipped.clone())
    }

    /// A fixed-width value, or null, for every row.
    pub(crate) fn map_or_null<T: ArrowNativeType>(
        &self,
        mut f: impl FnMut(usize) -> Option<T>,
    ) -> Result<ArrayRef> {
        self.try_map(|row| Ok(f(row)))
    }

    /// A fixed-width value for every row. Having none is the error `fail`, or null if lenient.
    pub(crate) fn map_or_fail<T: ArrowNativeType>(
        &self,
        mut f: impl FnMut(usize) -> Option<T>,
        fail: impl Fn(usize) -> Error,
    ) -> Result<ArrayRef> {
        self.try_map(|row| match f(row) {
            None if !self.lenient => Err(fail(row)),
            value => Ok(value),
        })
    }

    /// A fixed-width value, null or an error for every row.
    pub(crate) fn try_map<T: ArrowNativeType>(
        &self,
        f: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<ArrayRef> {
        let (values, nulls) = self.collect(f)?;
        fixed_width(self.output, values, nulls)
    }

    /// As [`Self::map_or_fail`] for an integer of any width, which fails too if the value does not
    /// fit.
    pub(crate) fn map_integer(
        &self,
        mut f: impl FnMut(usize) -> Option<i64>,
        fail: impl Fn(usize) -> Error,
    ) -> Result<ArrayRef> {
        match self.output.primitive_width() {
            Some(1) => self.map_or_fail(|row| i8::try_from(f(row)?).ok(), fail),
            Some(2) => self.map_or_fail(|row| i16::try_from(f(row)?).ok(), fail),
            Some(4) => self.map_or_fail(|row| i32::try_from(f(row)?).ok(), fail),
            _ => self.map_or_fail(f, fail),
        }
    }

    /// As [`Self::map_or_fail`] for a `FLOAT` or a `DOUBLE`.
    pub(crate) fn map_float(
        &self,
        mut f: impl FnMut(usize) -> Option<f64>,
        fail: impl Fn(usize) -> Error,
    ) -> Result<ArrayRef> {
        match self.output {
            DataType::Float32 => self.map_or_fail(|row| Some(f(row)? as f32), fail),
            _ => self.map_or_fail(f, fail),
        }
    }

    pub(crate) fn map_bool(&self, mut f: impl FnMut(usize) -> bool) -> Result<ArrayRef> {
        let values = BooleanBuffer::collect_bool(self.rows, |row| !self.skips(row) && f(row));
        Ok(Arc::new(BooleanArray::new(values, self.skipped.clone())))
    }

    pub(crate) fn try_map_bool(
        &self,
        f: impl FnMut(usize) -> Result<Option<bool>>,
    ) -> Result<ArrayRef> {
        let (values, nulls) = self.collect(f)?;
        Ok(Arc::new(BooleanArray::new(values.into(), nulls)))
    }

    /// A string that `f` writes for every row.
    pub(crate) fn map_text(&self, mut f: impl FnMut(usize, &mut StringWriter)) -> Result<ArrayRef> {
        self.try_map_text(|row, out| {
            f(row, out);
            Ok(true)
        })
    }

    /// A string that `f` writes for every row, or null where it returns false.
    pub(crate) fn try_map_text(
        &self,
        mut f: impl FnMut(usize, &mut StringWriter) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut text = StringWriter::new(self);
        text.offsets.reserve(self.rows);
        for row in 0..self.rows {
            let valid = !self.skips(row) && f(row, &mut text)?;
            text.end(valid)?;
        }
        text.finish(self.output)
    }

    /// For every row, the element of `elements` that `f` names, or null.
    pub(crate) fn pick(
        &self,
        elements: &dyn Array,
        mut f: impl FnMut(usize) -> Result<Option<usize>>,
    ) -> Result<ArrayRef> {
        let (indices, nulls) = self.collect(|row| Ok(f(row)?.map(|index| index as u32)))?;
        self.take(elements, &UInt32Array::new(indices.into(), nulls))
    }

    /// For every row, an array of the `elements` whose indices `f` appends, or null if it returns
    /// false.
    pub(crate) fn gather(
        &self,
        elements: &dyn Array,
        mut f: impl FnMut(usize, &mut Vec<u32>) -> Result<bool>,
    ) -> Result<ListArray> {
        let mut indices = Vec::new();
        let (offsets, nulls) =
            self.list_bounds(|row| Ok((f(row, &mut indices)?, indices.len())))?;
        list(offsets, self.take(elements, &UInt32Array::from(indices))?, nulls)
    }

    /// [`Self::gather`] as a kernel's result.
    pub(crate) fn map_list(
        &self,
        elements: &dyn Array,
        f: impl FnMut(usize, &mut Vec<u32>) -> Result<bool>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(self.gather(elements, f)?))
    }

    /// For every row, an array of the strings that `f` adds.
    pub(crate) fn map_text_list(
        &self,
        mut f: impl FnMut(usize, &mut StringWriter) -> Result<()>,
    ) -> Result<ArrayRef> {
        self.try_map_text_list(|row, out| f(row, out).map(|()| true))
    }

    /// As [`Self::map_text_list`], or null where `f` adds nothing and returns false.
    pub(crate) fn try_map_text_list(
        &self,
        mut f: impl FnMut(usize, &mut StringWriter) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut text = StringWriter::new(self);
        let (offsets, nulls) =
            self.list_bounds(|row| Ok((f(row, &mut text)?, text.offsets.len() - 1)))?;
        Ok(Arc::new(list(offsets, text.finish(&DataType::Utf8)?, nulls)?))
    }

    /// `f` says whether a row has an array, and how many elements there are so far.
    pub(crate) fn list_bounds(
        &self,
        mut f: impl FnMut(usize) -> Result<(bool, usize)>,
    ) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>)> {
        let (mut offsets, mut end, limit) = (vec![0], 0_usize, self.output_limit());
        let mut nulls = NullBufferBuilder::new(self.rows);
        for row in 0..self.rows {
            let valid;
            (valid, end) = if self.skips(row) { (false, end) } else { f(row)? };
            nulls.append(valid);
            limit.check(end.saturating_mul(INDEX_BYTES))?;
            offsets.push(end as i32);
        }
        Ok((OffsetBuffer::new(offsets.into()), nulls.finish()))
    }

    #[inline]
    fn collect<T: Copy + Default>(
        &self,
        mut f: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<(Vec<T>, Option<NullBuffer>)> {
        let mut values = vec![T::default(); self.rows];
        let mut absent = Vec::new();
        for (row, slot) in values.iter_mut().enumerate().filter(|(row, _)| !self.skips(*row)) {
            match f(row)? {
                Some(value) => *slot = value,
                None => absent.push(row),
            }
        }
        let mut nulls = NullBufferBuilder::new(self.rows);
        nulls.append_n_non_nulls(self.rows);
        absent.into_iter().for_each(|row| nulls.set_bit(row, false));
        Ok((values, NullBuffer::union(self.skipped.as_ref(), nulls.finish().as_ref())))
    }
}

pub(crate) fn fixed_width<T: ArrowNativeType>(
    data_type: &DataType,
    values: Vec<T>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    debug_assert_eq!(data_type.primitive_width(), Some(size_of::<T>()), "values of {data_type}");
    let data = ArrayData::builder(data_type.clone()).len(values.len()).nulls(nulls);
    Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
}

pub(crate) fn list(
    offsets: OffsetBuffer<i32>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ListArray> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(ListArray::try_new(field, offsets, items, nulls)?)
}
