//! Byte strings by id. A short one lies in its entry, and is hashed and compared as one number.

use arrow::array::BinaryArray;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use weirql_types::{Error, Result};

use super::SegmentedVec;

/// The last byte of an entry is the length of a short value, or this.
const LONG: u8 = 16;
/// Blocks grow with the column, between these sizes.
const BLOCK_BYTES: (usize, usize) = (256, 256 << 10);

/// While no value is longer than this, sizes are estimated with no look at the values.
const ESTIMATED_BYTES: usize = 64;

/// A short value padded with zeros, or the block, offset and length of a long one.
type Slot = [u8; 16];

#[derive(Default)]
pub(super) struct ByteColumn {
    slots: SegmentedVec<Slot>,
    /// The long values. A block is freed when the last of its values is.
    blocks: Vec<Block>,
    free_blocks: Vec<u32>,
    /// The block that takes new values.
    open: usize,
    /// The capacity of all the blocks, and how much of it is in use.
    allocated: usize,
    live: usize,
    /// The length of the longest value that it has had.
    longest: usize,
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    live: usize,
}

/// A value in the form in which it is hashed, compared and stored.
#[derive(Clone, Copy)]
pub(super) enum ByteValue<'a> {
    /// Its entry, read as a little-endian number.
    Short(u128),
    Long(&'a [u8]),
}

impl<'a> ByteValue<'a> {
    /// The value of a row.
    #[inline]
    pub(super) fn at(column: &'a BinaryArray, row: usize) -> Self {
        let (data, offsets) = (column.value_data(), column.value_offsets());
        let (start, length) = (offsets[row] as usize, (offsets[row + 1] - offsets[row]) as usize);
        // Reading 16 bytes and masking the rest needs no branch on the length.
        match data[start..].first_chunk() {
            Some(bytes) if length < LONG.into() => {
                let mask = (1 << (8 * length)) - 1;
                Self::Short(u128::from_le_bytes(*bytes) & mask | (length as u128) << 120)
            }
            _ => Self::new(&data[start..start + length]),
        }
    }

    pub(super) fn new(value: &'a [u8]) -> Self {
        if value.len() >= LONG.into() {
            return Self::Long(value);
        }
        let mut slot = Slot::default();
        slot[..value.len()].copy_from_slice(value);
        slot[15] = value.len() as u8;
        Self::Short(u128::from_le_bytes(slot))
    }
}

impl ByteColumn {
    pub(super) fn bytes(&self) -> usize {
        let lists = self.blocks.capacity() * size_of::<Block>() + self.free_blocks.capacity() * 4;
        self.slots.bytes() + self.allocated + lists
    }

    /// The most that a gathered value takes, with its offset.
    pub(super) fn max_value_bytes(&self) -> usize {
        self.longest.max(LONG.into()) + size_of::<i32>()
    }

    /// The same, if it will do as the size of every value.
    pub(super) fn estimate(&self) -> Option<usize> {
        (self.longest <= ESTIMATED_BYTES).then(|| self.max_value_bytes())
    }

    /// At least the bytes that [`Self::gather`] makes of these ids.
    pub(super) fn gathered_bytes(&self, ids: impl ExactSizeIterator<Item = u32>) -> usize {
        match self.estimate() {
            Some(each) => ids.len() * each,
            None => self.exact_bytes(ids),
        }
    }

    /// The bytes of these values and their offsets.
    pub(super) fn exact_bytes(&self, ids: impl Iterator<Item = u32>) -> usize {
        ids.map(|id| size_of::<i32>() + self.slots.get(id).map_or(0, length)).sum()
    }

    pub(super) fn has_long_values(&self) -> bool {
        self.live > 0
    }

    #[inline]
    pub(super) fn prefetch(&self, id: u32) {
        self.slots.prefetch(id);
    }

    #[inline]
    pub(super) fn value(&self, id: u32) -> &[u8] {
        let slot = &self.slots[id];
        match location(slot) {
            None => &slot[..slot[15].into()],
            Some((block, offset, length)) => &self.blocks[block].bytes[offset..][..length],
        }
    }

    #[inline]
    pub(super) fn equals(&self, id: u32, value: ByteValue<'_>) -> bool {
        match value {
            ByteValue::Short(slot) => u128::from_le_bytes(self.slots[id]) == slot,
            ByteValue::Long(value) => self.value(id) == value,
        }
    }

    /// Sets the value of an id that is new, or has been cleared.
    #[inline]
    pub(super) fn set(&mut self, id: u32, value: ByteValue<'_>) {
        let slot = match value {
            ByteValue::Short(slot) => slot,
            ByteValue::Long(value) => self.append(value),
        };
        // The ids that it skips are empty, so that no long value has two owners.
        if self.slots.len() < id as usize {
            self.slots.grow(id as usize, Slot::default);
        }
        self.slots.set(id, slot.to_le_bytes());
    }

    /// Frees the room of a value.
    #[inline]
    pub(super) fn clear(&mut self, id: u32) {
        let Some((number, _, length)) = self.slots.get(id).and_then(location) else {
            return;
        };
        self.slots[id] = Slot::default();
        let block = &mut self.blocks[number];
        (block.live, self.live) = (block.live - length, self.live - length);
        if block.live == 0 {
            self.allocated -= std::mem::take(block).bytes.capacity();
            self.free_blocks.push(number as u32);
        }
    }

    /// Moves the values out of blocks that are mostly unused, if that is worth a look at every id.
    pub(super) fn compact(&mut self) {
        if self.allocated <= 3 * self.live + 4 * self.slots.len() + BLOCK_BYTES.0 {
            return;
        }
        let is_sparse = |block: &Block| 2 * block.live < block.bytes.capacity();
        let sparse: Vec<_> = self.blocks.iter().map(is_sparse).collect();
        let is_moved = |id: &u32| location(&self.slots[*id]).is_some_and(|it| sparse[it.0]);
        let moved: Vec<u32> = (0..self.slots.len() as u32).filter(is_moved).collect();
        let mut value = Vec::new();
        self.open = usize::MAX;
        for id in moved {
            self.value(id).clone_into(&mut value);
            self.clear(id);
            self.set(id, ByteValue::Long(&value));
        }
    }

    /// The values with these ids. An id that it does not have gives an empty one.
    pub(super) fn gather(&self, ids: &[u32], nulls: Option<NullBuffer>) -> Result<BinaryArray> {
        let slot = |id: &u32| self.slots.get(*id).copied().unwrap_or_default();
        let slots: Vec<Slot> = ids.iter().map(slot).collect();
        let total: usize = slots.iter().map(length).sum();
        if i32::try_from(total).is_err() {
            return Err(Error::data("a few thousand values of one column take more than 2 GiB")
                .with_help("group, join or rank shorter values"));
        }
        let mut data = Vec::with_capacity(total + size_of::<Slot>());
        let mut offsets = Vec::with_capacity(ids.len() + 1);
        offsets.push(0);
        for slot in &slots {
            match location(slot) {
                Some((block, offset, length)) => {
                    data.extend_from_slice(&self.blocks[block].bytes[offset..][..length]);
                }
                // A copy of fixed size is one instruction.
                None => {
                    let end = data.len() + usize::from(slot[15]);
                    data.extend_from_slice(slot);
                    data.truncate(end);
                }
            }
            offsets.push(data.len() as i32);
        }
        Ok(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), data.into(), nulls)?)
    }

    /// Copies a long value into a block, and returns its entry.
    fn append(&mut self, value: &[u8]) -> u128 {
        let has_room = |block: &Block| block.bytes.capacity() - block.bytes.len() >= value.len();
        if !self.blocks.get(self.open).is_some_and(has_room) {
            let size = (self.live / 4).clamp(BLOCK_BYTES.0, BLOCK_BYTES.1).max(value.len());
            self.open = self.free_blocks.pop().map_or(self.blocks.len(), |free| free as usize);
            self.blocks.resize_with(self.blocks.len().max(self.open + 1), Block::default);
            self.blocks[self.open].bytes = Vec::with_capacity(size);
            self.allocated += self.blocks[self.open].bytes.capacity();
        }
        self.longest = self.longest.max(value.len());
        let block = &mut self.blocks[self.open];
        let offset = block.bytes.len() as u128;
        block.bytes.extend_from_slice(value);
        (block.live, self.live) = (block.live + value.len(), self.live + value.len());
        self.open as u128 | offset << 32 | (value.len() as u128) << 64 | u128::from(LONG) << 120
    }
}

#[inline]
fn length(slot: &Slot) -> usize {
    location(slot).map_or(slot[15].into(), |(.., length)| length)
}

/// The block, offset and length of a long value.
#[inline]
fn location(slot: &Slot) -> Option<(usize, usize, usize)> {
    let field = |shift: u32| (u128::from_le_bytes(*slot) >> shift) as u32 as usize;
    (slot[15] == LONG).then(|| (field(0), field(32), field(64)))
}
