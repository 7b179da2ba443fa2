//! Evaluates an expression over dictionary-encoded strings once for each distinct value.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, Int32DictionaryArray, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use weirql_types::{Result, lock, unpack_dictionary};

use crate::expr::Expr;
use crate::kernel::{CALL_BYTES, bytes_at, take_or_null};
use crate::program::{EvalContext, Program};

/// The most columns whose combinations of values are cached together.
pub(crate) const MAX_COLUMNS: usize = 3;
/// A dictionary serves many batches, so it pays to cache it up to this many values for each row.
const MAX_VALUES_PER_ROW: usize = 32;
/// Larger results are not kept for the next batch.
const MAX_CACHED_BYTES: usize = 4 << 20;
/// Bounds what is kept for threads that have ended.
const MAX_THREADS: usize = 256;
const NOT_EVALUATED: u32 = u32::MAX;

/// `array`, if it is a dictionary of strings.
pub(crate) fn as_dictionary(array: &ArrayRef) -> Option<&Int32DictionaryArray> {
    array.as_dictionary_opt().filter(|array| *array.values().data_type() == DataType::Utf8)
}

/// The columns that `expr` reads, if they are all strings and number from one to `most`.
pub(crate) fn string_columns(expr: &Expr, most: usize) -> Option<Vec<usize>> {
    fn collect(expr: &Expr, most: usize, columns: &mut Vec<usize>) -> bool {
        let Some(index) = expr.as_column() else {
            return expr.args().iter().all(|arg| collect(arg, most, columns));
        };
        if !columns.contains(&index) {
            columns.push(index);
        }
        *expr.data_type() == DataType::Utf8 && columns.len() <= most
    }
    let mut columns = Vec::new();
    (most > 0 && collect(expr, most, &mut columns) && !columns.is_empty()).then_some(columns)
}

/// A deterministic expression of string columns, and its results for the dictionaries that each
/// thread read last.
///
/// A value is evaluated when a row first has it, so a value that no row has cannot fail.
pub(crate) struct DictionaryCache {
    expr: Expr,
    /// `expr`, with its columns numbered from zero.
    program: Program,
    entries: Mutex<HashMap<ThreadId, Entry>>,
}

struct Entry {
    /// Holding the buffers keeps other dictionaries from getting their addresses.
    dictionaries: Vec<ArrayData>,
    /// For each of the [`combined_keys`], its index in `results`.
    indices: Vec<u32>,
    results: Option<ArrayRef>,
}

impl DictionaryCache {
    /// `columns` are the [`string_columns`] of `expr`.
    pub(crate) fn new(expr: &Expr, columns: &[usize]) -> Result<Self> {
        let renumbered = expr.rewrite(&mut |part| {
            let index = part.as_column()?;
            Some(Expr::column(columns.iter().position(|it| *it == index)?, DataType::Utf8))
        });
        Ok(Self { expr: expr.clone(), program: renumbered.compile()?, entries: Mutex::default() })
    }

    /// The result for each row. There is none if a column is plain, if the dictionaries or the
    /// results are too large, or if a row fails; evaluating row by row then gives the result or error.
    pub(crate) fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Option<ArrayRef> {
        let columns: Vec<_> = columns.iter().map(as_dictionary).collect::<Option<_>>()?;
        let sizes = columns.iter().map(|column| column.values().len() + 1);
        let combinations = sizes.fold(1, usize::saturating_mul);
        // Too many combinations seldom repeat, while each column's own values still do.
        let per_row = if columns.len() == 1 { MAX_VALUES_PER_ROW } else { 1 };
        if combinations > rows.saturating_mul(per_row).min(NOT_EVALUATED as usize) {
            return None;
        }

        let dictionaries: Vec<_> = columns.iter().map(|column| column.values().to_data()).collect();
        let thread = thread::current().id();
        let last = lock(&self.entries).remove(&thread);
        let mut entry = match last {
            Some(entry) if entry.is_for(&dictionaries) => entry,
            _ => Entry { dictionaries, indices: vec![NOT_EVALUATED; combinations], results: None },
        };
        let output = entry.evaluate(&self.program, &columns, rows)?;
        if entry.results.as_ref()?.get_buffer_memory_size() <= MAX_CACHED_BYTES {
            let mut entries = lock(&self.entries);
            if entries.len() >= MAX_THREADS {
                entries.clear();
            }
            entries.insert(thread, entry);
        }
        Some(output)
    }
}

impl Entry {
    fn is_for(&self, dictionaries: &[ArrayData]) -> bool {
        self.dictionaries.iter().zip(dictionaries).all(|(known, other)| known.ptr_eq(other))
    }

    fn evaluate(
        &mut self,
        program: &Program,
        columns: &[&Int32DictionaryArray],
        rows: usize,
    ) -> Option<ArrayRef> {
        let known = self.results.as_ref().map_or(0, |results| results.len());
        let (mut keys, mut new_rows) = (combined_keys(columns, rows), Vec::new());
        for (row, key) in keys.iter_mut().enumerate() {
            let index = &mut self.indices[*key as usize];
            if *index == NOT_EVALUATED {
                *index = (known + new_rows.len()) as u32;
                new_rows.push(row as u32);
            }
            *key = *index;
        }
        if !new_rows.is_empty() {
            let new_rows = UInt32Array::from(new_rows);
            let values =
                columns.iter().map(|column| unpack_dictionary(&take(*column, &new_rows, None)?));
            let values = values.collect::<Result<Vec<_>, _>>().ok()?;
            let new = program.on_columns(&values, new_rows.len(), EvalContext::default()).ok()?;
            self.results = Some(match &self.results {
                Some(old) => concat(&[old.as_ref(), new.as_ref()]).ok()?,
                None => new,
            });
        }
        let (results, keys) = (self.results.as_ref()?, UInt32Array::from(keys));
        (bytes_at(results, &keys) <= CALL_BYTES).then(|| take_or_null(results, &keys).ok())?
    }
}

/// One number for each row's combination of keys. A null counts as the key after the last.
fn combined_keys(columns: &[&Int32DictionaryArray], rows: usize) -> Vec<u32> {
    let mut combined = vec![0_u32; rows];
    for column in columns {
        let (keys, null) = (column.keys(), column.values().len() as u32);
        let append = |(sum, key): (&mut u32, u32)| *sum = *sum * (null + 1) + key;
        if keys.null_count() == 0 {
            let keys = keys.values().iter().map(|key| key.cast_unsigned());
            combined.iter_mut().zip(keys).for_each(append);
        } else {
            let keys = keys.iter().map(|key| key.map_or(null, i32::cast_unsigned));
            combined.iter_mut().zip(keys).for_each(append);
        }
    }
    combined
}

impl PartialEq for DictionaryCache {
    fn eq(&self, other: &Self) -> bool {
        self.expr == other.expr
    }
}

impl Eq for DictionaryCache {}

impl Hash for DictionaryCache {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expr.hash(state);
    }
}

impl fmt::Debug for DictionaryCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DictionaryCache").finish_non_exhaustive()
    }
}
