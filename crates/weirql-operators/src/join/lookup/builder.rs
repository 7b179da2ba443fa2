//! Takes a table's rows as they are read, and indexes them in memory or on disk.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use weirql_expr::EvalContext;
use weirql_types::{Result, column_bytes};

use super::hashed::HashedTable;
use super::spilled::SpilledTableWriter;
use super::{Lookup, Storage, Table};
use crate::Changes;
use crate::join::pairs::has_values;
use crate::lateness::times_of;

/// What it takes to group the rows by key, apart from the index of the keys.
const GROUPING_BYTES_PER_ROW: usize = 12;
/// What an array takes, apart from its values.
const ARRAY_BYTES: usize = 128;
/// Arrow's offsets have 32 bits, so a table with a longer column spills however much room it has.
const MAX_COLUMN_BYTES: usize = i32::MAX as usize;

/// Builds the [`Table`] of a lookup.
///
/// It keeps the rows that can have a match. Their columns are the keys, the position in time if this
/// is an `ASOF` join, and then the columns that the join reads.
pub struct TableBuilder {
    lookup: Lookup,
    moment: EvalContext,
    /// The rows so far, until they spill.
    parts: Vec<Changes>,
    rows: usize,
    /// By column, the bytes of `parts`.
    sizes: Vec<usize>,
    writer: Option<SpilledTableWriter>,
}

impl TableBuilder {
    /// One with no rows so far.
    pub fn new(lookup: &Lookup, moment: EvalContext) -> Self {
        let sizes = vec![0; lookup.keys[1].len() + lookup.stored_columns().len()];
        Self { lookup: lookup.clone(), moment, parts: Vec::new(), rows: 0, sizes, writer: None }
    }

    /// The most memory that it takes until the table is finished, apart from the index of the keys.
    pub fn bytes(&self) -> usize {
        if let Some(writer) = &self.writer {
            return writer.bytes();
        }
        // One column at a time is copied, and the rows are grouped after that.
        let copied = self.sizes.iter().copied().max().unwrap_or(0);
        self.sizes.iter().sum::<usize>() + copied.max(GROUPING_BYTES_PER_ROW * self.rows)
    }

    /// Adds rows. The table spills if it would take more than `room` bytes.
    pub fn push(&mut self, rows: &Changes, room: usize) -> Result<()> {
        for chunk in rows.chunks() {
            match self.matchable(&chunk) {
                Err(error) if error.fits_with_fewer_rows() && chunk.len() > 1 => {
                    let half = chunk.len() / 2;
                    self.push(&chunk.slice(0, half), room)?;
                    self.push(&chunk.slice(half, chunk.len() - half), room)?;
                }
                part => self.add(part?, room)?,
            }
        }
        Ok(())
    }

    /// Indexes the rows, in memory if that takes no more than `room` bytes.
    pub fn finish(mut self, room: usize) -> Result<Table> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                let all = self.concat()?;
                let taken = all.bytes() + GROUPING_BYTES_PER_ROW * all.len();
                match HashedTable::new(&self.lookup, &all, room.saturating_sub(taken))? {
                    Some(table) => return Ok(Table(Storage::Hashed(Box::new(table)))),
                    None => self.spill(vec![all], room)?,
                }
            }
        };
        Ok(Table(Storage::Spilled(Box::new(writer.finish()?))))
    }

    /// Leaves out the rows with a null that matches nothing, so that such a key finds nothing.
    fn matchable(&self, rows: &Changes) -> Result<Changes> {
        let Self { lookup, moment, .. } = self;
        let mut columns = lookup.evaluate_keys(1, rows, *moment)?;
        let time = lookup.key_types.len()..columns.len();
        let tested: Vec<_> = lookup.strict_keys.iter().copied().chain(time).collect();
        let keep = BooleanBuffer::collect_bool(rows.len(), has_values(&columns, &tested));
        if let Some((order, time)) = lookup.as_of_match.zip(columns.last_mut()) {
            let times = times_of(time.as_ref());
            let positions = times.values().iter().map(|time| order.position(1, *time));
            *time = Arc::new(Int64Array::from_iter_values(positions));
        }
        columns.extend(lookup.stored_columns().into_iter().map(|it| rows.rows.column(it).clone()));
        Changes::from_columns(columns, rows.len())?.filter(&keep.into())
    }

    fn add(&mut self, part: Changes, room: usize) -> Result<()> {
        if let Some(writer) = &mut self.writer {
            return writer.push(&part);
        }
        for (size, column) in self.sizes.iter_mut().zip(part.rows.columns()) {
            *size += ARRAY_BYTES + column_bytes(column);
        }
        self.rows += part.len();
        self.parts.push(part);
        let longest = self.sizes.iter().copied().fold(self.rows, usize::max);
        if self.bytes() > room || longest > MAX_COLUMN_BYTES {
            let parts = std::mem::take(&mut self.parts);
            self.writer = Some(self.spill(parts, room)?);
        }
        Ok(())
    }

    fn spill(&self, parts: Vec<Changes>, room: usize) -> Result<SpilledTableWriter> {
        let mut writer = SpilledTableWriter::new(&self.lookup, room)?;
        for part in parts {
            part.chunks().try_for_each(|chunk| writer.push(&chunk))?;
        }
        Ok(writer)
    }

    /// Takes all the rows. The parts of each column are freed as soon as it is copied.
    fn concat(&mut self) -> Result<Changes> {
        if self.parts.is_empty() {
            let columns = self.lookup.table_types.iter().map(new_empty_array).collect();
            return self.matchable(&Changes::from_columns(columns, 0)?);
        }
        let mut columns: Vec<Vec<ArrayRef>> = vec![Vec::new(); self.sizes.len()];
        for part in self.parts.drain(..) {
            let own = part.rows.columns();
            columns.iter_mut().zip(own).for_each(|(parts, own)| parts.push(own.clone()));
        }
        let whole = |parts: Vec<ArrayRef>| {
            concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())
        };
        Changes::from_columns(columns.into_iter().map(whole).collect::<Result<_, _>>()?, self.rows)
    }
}
