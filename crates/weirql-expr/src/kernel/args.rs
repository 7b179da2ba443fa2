//! A kernel's view of its arguments, where a constant reads like a column without being repeated.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Datum};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use weirql_types::{Result, Zone, display};

use super::closure::Closure;
use super::limit::ValueLimit;

/// A column, or one value that stands for every row.
#[derive(Clone)]
pub(crate) struct Operand {
    pub(crate) array: ArrayRef,
    /// All ones for a column and zero for a scalar, so that indexing needs no branch.
    mask: usize,
}

impl Operand {
    pub(crate) fn column(array: ArrayRef) -> Self {
        Self { array, mask: usize::MAX }
    }

    pub(crate) fn scalar(array: ArrayRef) -> Self {
        Self { array, mask: 0 }
    }

    pub(crate) fn is_scalar(&self) -> bool {
        self.mask == 0
    }

    /// The index in `array` of a row's value.
    #[inline]
    pub(crate) fn index(&self, row: usize) -> usize {
        row & self.mask
    }

    /// The same operand with other values.
    pub(crate) fn with(&self, array: ArrayRef) -> Self {
        Self { array, mask: self.mask }
    }
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.is_scalar())
    }
}

/// Tells whether an element is null, which all of a `VOID` array's are.
pub(crate) fn null_test(array: &ArrayRef) -> impl Fn(usize) -> bool + use<> {
    let nulls = array.logical_nulls();
    move |index| nulls.as_ref().is_some_and(|nulls| nulls.is_null(index))
}

/// The arguments of one run of a kernel. Each reader takes an argument's position and returns a
/// function of the row.
pub(crate) struct Args<'a> {
    pub(crate) operands: Vec<Operand>,
    pub(crate) rows: usize,
    pub(crate) output: &'a DataType,
    pub(crate) lenient: bool,
    /// The rows that give null without being looked at.
    pub(crate) skipped: Option<NullBuffer>,
    /// The lambdas, which are not among the operands.
    pub(crate) closures: &'a [Closure],
    pub(super) captured: Vec<Operand>,
    /// The name that an error gives the function.
    pub(super) function: &'a str,
    /// None for a part of another run, which checks the whole.
    pub(super) limit: Option<ValueLimit>,
}

impl<'a> Args<'a> {
    /// A run over a single column, such as the elements of an array.
    pub(crate) fn unary(array: ArrayRef, output: &'a DataType, lenient: bool) -> Self {
        let (rows, skipped) = (array.len(), array.logical_nulls());
        let operands = vec![Operand::column(array)];
        let (captured, function, limit) = (Vec::new(), "cast", None);
        Self { operands, rows, output, lenient, skipped, closures: &[], captured, function, limit }
    }

    pub(super) fn any_null(&self) -> Option<NullBuffer> {
        let mut union = None;
        for operand in &self.operands {
            let nulls = operand.array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            if operand.is_scalar() && nulls.is_some() {
                return Some(NullBuffer::new_null(self.rows));
            }
            union = NullBuffer::union(union.as_ref(), nulls.as_ref());
        }
        union
    }

    pub(crate) fn data_type(&self, arg: usize) -> &DataType {
        self.operands[arg].array.data_type()
    }

    /// An argument with a value for every row.
    pub(crate) fn column(&self, arg: usize) -> Result<ArrayRef> {
        self.operands[arg].broadcast(self.rows)
    }

    pub(crate) fn columns(&self) -> Result<Vec<ArrayRef>> {
        (0..self.operands.len()).map(|arg| self.column(arg)).collect()
    }

    pub(crate) fn is_null(&self, arg: usize) -> impl Fn(usize) -> bool {
        let operand = &self.operands[arg];
        let is_null = null_test(&operand.array);
        move |row| is_null(operand.index(row))
    }

    /// Any type that is stored as `T`: dates as `i32`, timestamps as `i64`, decimals as `i128`.
    pub(crate) fn values<T: ArrowNativeType>(&self, arg: usize) -> impl Fn(usize) -> T {
        self.reader(arg, self.buffer(arg))
    }

    /// Any type that is stored as an integer of up to 64 bits.
    pub(crate) fn longs(&self, arg: usize) -> impl Fn(usize) -> i64 {
        let values = match self.data_type(arg).primitive_width() {
            Some(1) => self.widen::<i8, _>(arg),
            Some(2) => self.widen::<i16, _>(arg),
            Some(4) => self.widen::<i32, _>(arg),
            _ => self.buffer(arg),
        };
        self.reader(arg, values)
    }

    /// A `FLOAT` or a `DOUBLE`.
    pub(crate) fn doubles(&self, arg: usize) -> impl Fn(usize) -> f64 {
        let values = match self.data_type(arg) {
            DataType::Float32 => self.widen::<f32, _>(arg),
            _ => self.buffer(arg),
        };
        self.reader(arg, values)
    }

    pub(crate) fn strings<'s>(&'s self, arg: usize) -> impl Fn(usize) -> &'s str {
        let operand = &self.operands[arg];
        let strings = operand.array.as_string::<i32>();
        move |row| strings.value(operand.index(row))
    }

    /// A `BINARY`, or the bytes of a string.
    pub(crate) fn bytes<'s>(&'s self, arg: usize) -> impl Fn(usize) -> &'s [u8] {
        let operand = &self.operands[arg];
        let (offsets, bytes) = match operand.array.as_string_opt::<i32>() {
            Some(strings) => (strings.value_offsets(), strings.value_data()),
            None => {
                let values = operand.array.as_binary::<i32>();
                (values.value_offsets(), values.value_data())
            }
        };
        move |row| {
            let index = operand.index(row);
            &bytes[offsets[index].as_usize()..offsets[index + 1].as_usize()]
        }
    }

    /// The elements of all of an argument's arrays (or the entries of its maps), and each row's
    /// range among them.
    pub(crate) fn lists(&self, arg: usize) -> (ArrayRef, impl Fn(usize) -> Range<usize>) {
        let operand = &self.operands[arg];
        let (elements, offsets) = match operand.array.as_map_opt() {
            Some(maps) => (Array::slice(maps.entries(), 0, maps.entries().len()), maps.offsets()),
            None => {
                let lists = operand.array.as_list::<i32>();
                (lists.values().clone(), lists.offsets())
            }
        };
        // A slice of a column shares its elements, but is to cost only as much as its own.
        let (first, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        (elements.slice(first, end - first), move |row| {
            let index = operand.index(row);
            offsets[index].as_usize() - first..offsets[index + 1].as_usize() - first
        })
    }

    /// A value as an error message shows it.
    pub(crate) fn show(&self, arg: usize, row: usize) -> String {
        const LONGEST: usize = 100;
        let operand = &self.operands[arg];
        if self.is_null(arg)(row) {
            return "NULL".into();
        }
        let mut bytes = Vec::new();
        if let Ok(write) = display::text(&operand.array, Zone::UTC) {
            write(operand.index(row), &mut bytes);
        }
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if let Some((end, _)) = text.char_indices().nth(LONGEST) {
            text.replace_range(end.., "...");
        }
        if *self.data_type(arg) == DataType::Utf8 { format!("'{text}'") } else { text }
    }

    fn buffer<T: ArrowNativeType>(&self, arg: usize) -> ScalarBuffer<T> {
        let data = self.operands[arg].array.to_data();
        ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
    }

    fn widen<T: ArrowNativeType + Into<U>, U: ArrowNativeType>(
        &self,
        arg: usize,
    ) -> ScalarBuffer<U> {
        self.buffer::<T>(arg).iter().map(|&value| value.into()).collect()
    }

    fn reader<T: ArrowNativeType>(
        &self,
        arg: usize,
        values: ScalarBuffer<T>,
    ) -> impl Fn(usize) -> T {
        let mask = self.operands[arg].mask;
        move |row| values[row & mask]
    }
}
