//! The hash that splits state into key groups. A checkpoint's parts are indexed by it, so it never
//! changes.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use weirql_types::{Error, Result, normalize_floats};
use xxhash_rust::xxh3::xxh3_64_with_seed as xxh3;

use crate::Changes;

/// The fixed number of parts into which all keyed state is split.
pub const KEY_GROUPS: usize = 128;

/// Folds one row's value into a hash.
type Hasher<'a> = Box<dyn Fn(usize, u64) -> u64 + 'a>;

/// The key group of the key that has this hash.
#[inline]
pub fn key_group(hash: u64) -> usize {
    (hash % KEY_GROUPS as u64) as usize
}

/// The hash of each row's key, which is its first `keys` columns.
pub fn key_hashes(input: &Changes, keys: usize) -> Result<Vec<u64>> {
    hashes(&input.rows.columns()[..keys], input.len())
}

/// Per owner, the positions of those of `rows` keys that it owns.
pub(crate) fn rows_by_owner(
    keys: &[ArrayRef],
    rows: usize,
    owners: usize,
) -> Result<Vec<Vec<u32>>> {
    if owners == 1 {
        return Ok(vec![(0..rows as u32).collect()]);
    }
    let expected = rows / owners;
    let mut owned: Vec<_> =
        (0..owners).map(|_| Vec::with_capacity(expected + expected / 8)).collect();
    for (hash, row) in hashes(keys, rows)?.into_iter().zip(0..) {
        owned[owner(key_group(hash), owners)].push(row);
    }
    Ok(owned)
}

/// Divides rows among `owners` by their first `keys` columns, and gives the parts of those `wanted`.
pub fn partition(
    input: &Changes,
    keys: usize,
    owners: usize,
    wanted: Range<usize>,
) -> Result<Vec<Changes>> {
    let mut owned = rows_by_owner(&input.rows.columns()[..keys], input.len(), owners)?;
    owned.drain(wanted).map(|rows| input.take(&rows.into())).collect()
}

fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    for column in &columns.iter().map(normalize_floats).collect::<Vec<_>>() {
        let seeds = hashes.iter_mut();
        // The commonest keys get loops of their own, in which the hash is inlined.
        match (column.as_primitive_opt::<Int64Type>(), column.as_string_opt::<i32>()) {
            (Some(numbers), _) if column.null_count() == 0 => {
                seeds
                    .zip(numbers.values())
                    .for_each(|(seed, n)| *seed = xxh3(&n.to_ne_bytes(), *seed));
            }
            (_, Some(texts)) => seeds.zip(texts).for_each(|(seed, text)| {
                *seed = text.map_or(*seed, |text| xxh3(text.as_bytes(), *seed));
            }),
            _ => {
                let hash = hasher(column)?;
                seeds.enumerate().for_each(|(row, seed)| *seed = hash(row, *seed));
            }
        }
    }
    Ok(hashes)
}

/// Which of `owners` threads or workers owns a key group.
#[inline]
pub fn owner(key_group: usize, owners: usize) -> usize {
    key_group * owners / KEY_GROUPS
}

/// The key groups that one of `owners` threads or workers owns.
pub fn key_groups_of(owner: usize, owners: usize) -> Range<usize> {
    let first = |owner: usize| (owner * KEY_GROUPS).div_ceil(owners);
    first(owner)..first(owner + 1)
}

fn hasher(array: &dyn Array) -> Result<Hasher<'_>> {
    let value: Hasher = match array.data_type() {
        DataType::Null => return Ok(Box::new(|_, seed| seed)),
        DataType::Boolean => {
            let values = array.as_boolean();
            Box::new(|row, seed| xxh3(&[u8::from(values.value(row))], seed))
        }
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            Box::new(|row, seed| xxh3(values.value(row).as_bytes(), seed))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            Box::new(|row, seed| xxh3(values.value(row), seed))
        }
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(|field| hasher(field));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, seed| fields.iter().fold(seed, |seed, hash| hash(row, seed)))
        }
        DataType::List(_) => {
            let (list, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().offsets());
            let hash = hasher(list.values())?;
            Box::new(move |row, seed| {
                (offsets[row]..offsets[row + 1]).fold(seed, |seed, item| hash(item as usize, seed))
            })
        }
        DataType::Map(..) => {
            let (map, offsets) = (array.as_map(), array.as_map().offsets());
            let hash = hasher(map.entries())?;
            Box::new(move |row, seed| {
                (offsets[row]..offsets[row + 1]).fold(seed, |seed, item| hash(item as usize, seed))
            })
        }
        other => {
            let width = other
                .primitive_width()
                .ok_or_else(|| Error::internal(format!("{other} cannot be a key")))?;
            let data = array.to_data();
            let bytes = data.buffers()[0].slice(data.offset() * width);
            Box::new(move |row, seed| xxh3(&bytes[row * width..][..width], seed))
        }
    };
    Ok(match array.nulls() {
        None => value,
        Some(nulls) => {
            Box::new(move |row, seed| if nulls.is_null(row) { seed } else { value(row, seed) })
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};

    use super::*;

    #[test]
    fn key_groups_are_the_same_in_every_version() {
        let names: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), Some("weir"), None]));
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![0, 1, -1, 7]).slice(1, 3));
        let groups = |keys| Vec::from_iter(hashes(keys, 3).unwrap().into_iter().map(key_group));
        let keys = [names, numbers];
        assert_eq!(groups(&keys[..1]), [31, 24, 0]);
        assert_eq!(groups(&keys), [43, 50, 47]);
    }

    #[test]
    fn an_owners_range_has_the_groups_that_are_sent_to_it() {
        for owners in 1..=KEY_GROUPS {
            let by_range = (0..owners).flat_map(|it| key_groups_of(it, owners).map(move |_| it));
            assert!(by_range.eq((0..KEY_GROUPS).map(|group| owner(group, owners))), "{owners}");
        }
    }
}
