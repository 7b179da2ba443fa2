//! Packs the columns of a key into a few words.
//!
//! A fixed-width column takes its own bits, and one more that marks null. Any other is interned by
//! itself, and takes the 32 bits of its id.

use arrow::buffer::NullBuffer;

use super::encoding::{Encoding, Form};

/// Where each column of a key lies.
#[derive(Debug)]
pub(super) struct Packing {
    pub(super) parts: Vec<Part>,
    /// The words of one key.
    pub(super) width: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Word { value: Field, is_null: Field },
    DoubleWord { low: Field, high: Field, is_null: Field },
    Interned { id: Field },
}

/// Some bits of one of a key's words.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    word: usize,
    shift: u32,
    mask: u64,
}

impl Packing {
    pub(super) fn new(encodings: &[Encoding]) -> Self {
        // Per word, the bits that are taken. A field goes in the first word that has room.
        let mut taken: Vec<u32> = vec![0];
        // Per size of field, the words that are known to have no room for it.
        let mut full = [0; u64::BITS as usize + 1];
        let mut field = |bits: u32| {
            let full = &mut full[bits as usize];
            *full += taken[*full..].iter().take_while(|taken| **taken + bits > u64::BITS).count();
            let word = *full;
            taken.resize(taken.len().max(word + 1), 0);
            taken[word] += bits;
            Field { word, shift: taken[word] - bits, mask: u64::MAX >> (u64::BITS - bits) }
        };
        let part = |encoding: &Encoding| match encoding.form {
            Form::Word { bits, .. } => Part::Word { value: field(bits), is_null: field(1) },
            Form::DoubleWord => {
                Part::DoubleWord { low: field(64), high: field(64), is_null: field(1) }
            }
            Form::Bytes | Form::Rows(_) => Part::Interned { id: field(32) },
        };
        Self { parts: encodings.iter().map(part).collect(), width: taken.len() }
    }

    /// The field of each column that is interned.
    pub(super) fn interned(&self) -> impl Iterator<Item = Field> {
        self.parts.iter().filter_map(|part| match part {
            Part::Interned { id } => Some(*id),
            Part::Word { .. } | Part::DoubleWord { .. } => None,
        })
    }

    /// Puts a value in each of `keys`, which lie end to end. A null row is left at zero.
    pub(super) fn put(
        &self,
        keys: &mut [u64],
        field: Field,
        values: impl Iterator<Item = u64>,
        nulls: Option<&NullBuffer>,
    ) {
        let rows = keys.chunks_exact_mut(self.width).zip(values);
        let put = |(key, value): (&mut [u64], u64)| {
            key[field.word] |= (value & field.mask) << field.shift;
        };
        match nulls {
            None => rows.for_each(put),
            Some(nulls) => rows.zip(nulls).filter(|it| it.1).map(|it| it.0).for_each(put),
        }
    }

    /// Marks the null rows of a column.
    pub(super) fn put_nulls(&self, keys: &mut [u64], is_null: Field, nulls: Option<&NullBuffer>) {
        if let Some(nulls) = nulls {
            self.put(keys, is_null, nulls.iter().map(|is_valid| u64::from(!is_valid)), None);
        }
    }

    /// A field of each of `keys`.
    pub(super) fn get(&self, keys: &[u64], field: Field) -> impl ExactSizeIterator<Item = u64> {
        keys.chunks_exact(self.width).map(move |key| key[field.word] >> field.shift & field.mask)
    }

    /// The nulls of a column, if it has any.
    pub(super) fn get_nulls(&self, keys: &[u64], is_null: Field) -> Option<NullBuffer> {
        let marks = || self.get(keys, is_null);
        marks().any(|mark| mark == 1).then(|| marks().map(|mark| mark == 0).collect())
    }
}
