//! The arrays of a record batch as they lie in a file, from which any run of rows can be read.
//!
//! The library decodes only whole batches, and many files are one batch.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{ArrayData, ArrayRef, layout};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow_ipc::{FieldNode, RecordBatch};

use super::validate::DAMAGED;
use crate::read::OpenFile;
use crate::read::blocks::{FileFault, bytes_at};

pub(super) struct StoredArray<'a> {
    field: &'a Field,
    len: u64,
    null_count: i64,
    /// Their places among the buffers of the batch. The first is for nulls, if the type has any.
    pub(super) buffers: Range<usize>,
    pub(super) children: Vec<StoredArray<'a>>,
}

/// The arrays of each of the `fields` of a batch. The header has to be of version 5 or later.
pub(super) fn stored_arrays<'a>(
    batch: RecordBatch,
    fields: &'a Fields,
) -> Result<Vec<StoredArray<'a>>, FileFault> {
    let mut nodes = batch.nodes().into_iter().flatten().copied();
    let (mut variadic, mut next) = (batch.variadicBufferCounts().into_iter().flatten(), 0);
    fields.iter().map(|it| StoredArray::new(it, &mut nodes, &mut variadic, &mut next)).collect()
}

impl<'a> StoredArray<'a> {
    fn new(
        field: &'a Field,
        nodes: &mut dyn Iterator<Item = FieldNode>,
        variadic: &mut dyn Iterator<Item = i64>,
        next_buffer: &mut usize,
    ) -> Result<Self, FileFault> {
        let (node, layout) = (nodes.next().ok_or(DAMAGED)?, layout(field.data_type()));
        let more = if layout.variadic { variadic.next().ok_or(DAMAGED)? } else { 0 };
        let count = (usize::from(layout.can_contain_null_mask) + layout.buffers.len())
            .saturating_add(usize::try_from(more).or(Err(DAMAGED))?);
        let buffers = *next_buffer..next_buffer.saturating_add(count);
        *next_buffer = buffers.end;
        let children = children(field.data_type()).into_iter();
        let children = children.map(|child| Self::new(child, nodes, variadic, next_buffer));
        Ok(Self {
            field,
            len: u64::try_from(node.length()).or(Err(DAMAGED))?,
            null_count: if layout.can_contain_null_mask { node.null_count() } else { 0 },
            buffers,
            children: children.collect::<Result<_, _>>()?,
        })
    }

    /// Whether it has a bit for each value wherever it has nulls, given the buffers' `lengths`.
    pub(super) fn has_null_bits(&self, lengths: &[u64]) -> bool {
        let has_bits = lengths.get(self.buffers.start).is_some_and(|bytes| self.len <= 8 * bytes);
        (self.null_count == 0 || has_bits)
            && self.children.iter().all(|it| it.has_null_bits(lengths))
    }

    /// The sum of the `lengths` of its buffers and its children's.
    pub(super) fn plain_bytes(&self, lengths: &[u64]) -> u64 {
        let own: u64 = lengths.get(self.buffers.clone()).unwrap_or_default().iter().sum();
        own + self.children.iter().map(|child| child.plain_bytes(lengths)).sum::<u64>()
    }

    /// Whether the values of a run of rows lie together.
    pub(super) fn is_in_row_order(&self) -> bool {
        use DataType::*;
        let is_scattered = matches!(
            self.field.data_type(),
            Utf8View | BinaryView | ListView(_) | LargeListView(_) | Union(..) | RunEndEncoded(..)
        );
        !is_scattered && self.children.iter().all(Self::is_in_row_order)
    }
}

/// The fields whose arrays follow that of a nested type.
fn children(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(branches, _) => branches.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// The bytes of each offset, if the type has offsets.
fn offset_width(data_type: &DataType) -> Option<u64> {
    use DataType::*;
    match data_type {
        Utf8 | Binary | List(_) | Map(..) => Some(4),
        LargeUtf8 | LargeBinary | LargeList(_) => Some(8),
        _ => None,
    }
}

/// The bytes of each value, if the type has one buffer of values of equal size.
fn value_width(data_type: &DataType) -> Option<u64> {
    match data_type {
        DataType::FixedSizeBinary(width) => Some(width.unsigned_abs().into()),
        DataType::Dictionary(key, _) => value_width(key),
        other => other.primitive_width().map(|width| width as u64),
    }
}

/// The body of a batch that is not compressed. It reads arrays that are in row order.
pub(super) struct StoredBody<'a> {
    pub(super) file: &'a OpenFile,
    pub(super) bytes: Range<u64>,
    pub(super) buffers: Vec<arrow_ipc::Buffer>,
    pub(super) dictionaries: &'a HashMap<i64, ArrayRef>,
}

impl StoredBody<'_> {
    /// The bytes that reading these `rows` takes.
    pub(super) fn size(&self, array: &StoredArray, rows: Range<u64>) -> Result<u64, FileFault> {
        let data_type = array.field.data_type();
        let width = offset_width(data_type).or(value_width(data_type)).unwrap_or(1);
        let items = self.items(array, rows.clone())?;
        let mut size = width.saturating_mul(rows.end - rows.start);
        if offset_width(data_type).is_some() && array.children.is_empty() {
            size = size.saturating_add(items.end - items.start);
        }
        for child in &array.children {
            size = size.saturating_add(self.size(child, items.clone())?);
        }
        Ok(size)
    }

    pub(super) fn read(
        &self,
        array: &StoredArray,
        rows: Range<u64>,
    ) -> Result<ArrayData, FileFault> {
        let (data_type, items) = (array.field.data_type(), self.items(array, rows.clone())?);
        let mut data = ArrayData::builder(data_type.clone()).len((rows.end - rows.start) as usize);
        if array.null_count != 0 {
            data = data.nulls(Some(NullBuffer::new(self.bits(array, 0, rows.clone())?)));
        }
        if let Some(width) = offset_width(data_type) {
            let offsets = self.offsets(array, rows.start..rows.end + 1)?;
            let offsets = offsets.iter().map(|offset| offset.wrapping_sub(items.start));
            data = data.add_buffer(match width {
                4 => Buffer::from_vec(Vec::from_iter(offsets.map(|it| it as i32))),
                _ => Buffer::from_vec(Vec::from_iter(offsets.map(|it| it as i64))),
            });
            if array.children.is_empty() {
                data = data.add_buffer(Buffer::from_vec(self.bytes(array, 2, items.clone(), 1)?));
            }
        } else if let Some(width) = value_width(data_type) {
            data = data.add_buffer(Buffer::from_vec(self.bytes(array, 1, rows, width)?));
        } else if *data_type == DataType::Boolean {
            data = data.add_buffer(self.bits(array, 1, rows)?.sliced());
        }
        for child in &array.children {
            data = data.add_child_data(self.read(child, items.clone())?);
        }
        if let DataType::Dictionary(_, values) = data_type {
            #[expect(deprecated, reason = "the library keys the dictionaries that it reads by it")]
            let known = array.field.dict_id().and_then(|id| self.dictionaries.get(&id));
            // A column of nulls needs no dictionary.
            let values = known.map_or_else(|| ArrayData::new_empty(values), |it| it.to_data());
            data = data.add_child_data(values);
        }
        Ok(data.align_buffers(true).build()?)
    }

    /// The bytes, or the rows of its children, that some `rows` of an array have.
    fn items(&self, array: &StoredArray, rows: Range<u64>) -> Result<Range<u64>, FileFault> {
        if rows.end > array.len {
            return Err(DAMAGED.into());
        }
        let offset = |row: u64| Ok::<_, FileFault>(self.offsets(array, row..row + 1)?[0]);
        let items = match array.field.data_type() {
            DataType::FixedSizeList(_, len) => {
                let len = u64::from(len.unsigned_abs());
                rows.start.saturating_mul(len)..rows.end.saturating_mul(len)
            }
            it if offset_width(it).is_some() => offset(rows.start)?..offset(rows.end)?,
            _ => rows,
        };
        if items.start <= items.end { Ok(items) } else { Err(DAMAGED.into()) }
    }

    fn offsets(&self, array: &StoredArray, range: Range<u64>) -> Result<Vec<u64>, FileFault> {
        // An array without rows may leave out its one offset.
        if array.len == 0 {
            return Ok(vec![0]);
        }
        let width = offset_width(array.field.data_type()).ok_or(DAMAGED)?;
        let bytes = self.bytes(array, 1, range, width)?;
        Ok(match width {
            4 => bytes.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it).into()).collect(),
            _ => bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect(),
        })
    }

    fn bits(
        &self,
        array: &StoredArray,
        buffer: usize,
        rows: Range<u64>,
    ) -> Result<BooleanBuffer, FileFault> {
        let bytes = self.bytes(array, buffer, rows.start / 8..rows.end.div_ceil(8), 1)?;
        let (offset, len) = ((rows.start % 8) as usize, (rows.end - rows.start) as usize);
        Ok(BooleanBuffer::new(Buffer::from_vec(bytes), offset, len))
    }

    /// Some `values` of `width` bytes each, from one of an array's buffers.
    fn bytes(
        &self,
        array: &StoredArray,
        buffer: usize,
        values: Range<u64>,
        width: u64,
    ) -> Result<Vec<u8>, FileFault> {
        let buffer = self.buffers.get(array.buffers.start.saturating_add(buffer)).ok_or(DAMAGED)?;
        let (start, end) = (values.start.saturating_mul(width), values.end.saturating_mul(width));
        let at = self.bytes.start.saturating_add(buffer.offset() as u64);
        let len = buffer.length() as u64;
        if end > len || at.saturating_add(len) > self.bytes.end {
            return Err(DAMAGED.into());
        }
        bytes_at(self.file, at + start, end - start, "it ends within a message")
    }
}
