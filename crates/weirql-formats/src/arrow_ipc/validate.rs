//! Checks what the library takes on trust in a schema and in the header of a batch, and panics or
//! aborts over.

use std::collections::HashSet;

use arrow_ipc::{Field, Int, RecordBatch, Schema, TimeUnit, Type, Union};

use crate::read::blocks::{FileFault, MAX_BLOCK_BYTES};

pub(super) const DAMAGED: &str = "the header of a batch does not fit its data";

/// Checks that each field of a schema has a type that exists.
pub(super) fn check_schema(schema: Schema) -> Result<(), FileFault> {
    match schema.fields().is_some_and(|fields| fields.iter().all(is_valid_field)) {
        true => Ok(()),
        false => Err("its schema is damaged, or has a type that is not known".into()),
    }
}

fn is_valid_field(field: Field) -> bool {
    let children = Vec::from_iter(field.children().into_iter().flatten());
    let is_valid_type = match field.type_type() {
        Type::Null | Type::Bool | Type::Struct_ => true,
        Type::Binary | Type::LargeBinary | Type::BinaryView => true,
        Type::Utf8 | Type::LargeUtf8 | Type::Utf8View => true,
        Type::FixedSizeBinary => {
            field.type_as_fixed_size_binary().is_some_and(|it| it.byteWidth() >= 0)
        }
        Type::Int => field.type_as_int().is_some_and(is_valid_integer),
        Type::FloatingPoint => {
            field.type_as_floating_point().and_then(|it| it.precision().variant_name()).is_some()
        }
        Type::Decimal => field.type_as_decimal().is_some_and(|it| {
            let fits = u8::try_from(it.precision()).is_ok() && i8::try_from(it.scale()).is_ok();
            fits && matches!(it.bitWidth(), 32 | 64 | 128 | 256)
        }),
        Type::Date => field.type_as_date().and_then(|it| it.unit().variant_name()).is_some(),
        Type::Time => matches!(
            field.type_as_time().map(|it| (it.bitWidth(), it.unit())),
            Some((32, TimeUnit::SECOND | TimeUnit::MILLISECOND))
                | Some((64, TimeUnit::MICROSECOND | TimeUnit::NANOSECOND))
        ),
        Type::Timestamp => {
            field.type_as_timestamp().and_then(|it| it.unit().variant_name()).is_some()
        }
        Type::Interval => {
            field.type_as_interval().and_then(|it| it.unit().variant_name()).is_some()
        }
        Type::Duration => {
            field.type_as_duration().and_then(|it| it.unit().variant_name()).is_some()
        }
        Type::List | Type::LargeList | Type::ListView | Type::LargeListView => children.len() == 1,
        Type::FixedSizeList => {
            children.len() == 1
                && field.type_as_fixed_size_list().is_some_and(|it| it.listSize() >= 0)
        }
        Type::Map => children.len() == 1 && field.type_as_map().is_some(),
        Type::RunEndEncoded => children.len() == 2,
        Type::Union => field.type_as_union().is_some_and(|it| is_valid_union(it, children.len())),
        _ => false,
    };
    is_valid_type
        && field.dictionary().is_none_or(|it| it.indexType().is_some_and(is_valid_integer))
        && children.into_iter().all(is_valid_field)
}

fn is_valid_integer(integer: Int) -> bool {
    matches!(integer.bitWidth(), 8 | 16 | 32 | 64)
}

/// Each of the `branches` needs an id of its own, from 0 to 127.
fn is_valid_union(stored: Union, branches: usize) -> bool {
    let ids: Vec<i32> = match stored.typeIds() {
        Some(ids) => ids.iter().collect(),
        None => (0..).take(branches).collect(),
    };
    let valid: HashSet<i32> = ids.iter().copied().filter(|id| (0..128).contains(id)).collect();
    stored.mode().variant_name().is_some() && ids.len() == branches && valid.len() == branches
}

/// The length of each buffer once it is decompressed. All must lie within the `body`.
pub(super) fn buffer_lengths(batch: RecordBatch, body: &[u8]) -> Result<Vec<u64>, FileFault> {
    let length = |buffer: &arrow_ipc::Buffer| {
        let from_start = body.get(usize::try_from(buffer.offset()).ok()?..)?;
        let bytes = from_start.get(..usize::try_from(buffer.length()).ok()?)?;
        if batch.compression().is_none() || bytes.is_empty() {
            return Some(bytes.len() as u64);
        }
        let (claimed, rest) = bytes.split_first_chunk::<8>()?;
        match i64::from_le_bytes(*claimed) {
            // The buffer was left as it is.
            -1 => Some(rest.len() as u64),
            claimed => u64::try_from(claimed).ok(),
        }
    };
    let lengths: Option<Vec<_>> = batch.buffers().into_iter().flatten().map(length).collect();
    let lengths = lengths.ok_or(DAMAGED)?;
    match lengths.iter().copied().fold(0, u64::saturating_add) <= MAX_BLOCK_BYTES {
        true => Ok(lengths),
        false => Err(FileFault::Huge),
    }
}
