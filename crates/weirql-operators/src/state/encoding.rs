//! How the values of a column are held in state: as machine words where they fit, or else as bytes.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::kernels::concat_elements::concat_element_binary;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, SortField};
use foldhash::fast::RandomState;
use weirql_types::{Result, has_floats, normalize_floats, ordered_f64_bits, unpack_dictionary};

use super::byte_column::ByteColumn;

/// The encoding of one type.
#[derive(Clone, Debug)]
pub(crate) struct Encoding {
    data_type: DataType,
    pub(super) form: Form,
    /// Whether each value is encoded twice over: first with its floats normalised, by which it is
    /// compared, and then as it is. That is so for nested types that hold floats.
    is_doubled: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Form {
    /// One word for each value, of which this many of the low bits tell values apart.
    Word { bits: u32, kind: WordKind },
    /// Two words for each value, the low one first: a decimal.
    DoubleWord,
    /// The bytes of a string or a binary.
    Bytes,
    /// Arrow's row format, for any other type. Its bytes cover null too, and never leave memory.
    Rows(Arc<RowConverter>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum WordKind {
    Signed,
    Unsigned,
    Float32,
    Float64,
}

/// A column in its encoding.
pub(crate) struct Encoded {
    pub(crate) values: Values,
    /// None if no value is null.
    pub(crate) nulls: Option<NullBuffer>,
}

pub(crate) enum Values {
    Words(ScalarBuffer<u64>),
    DoubleWords(ScalarBuffer<i128>),
    Bytes(BinaryArray),
}

impl WordKind {
    /// A number that is ordered as SQL orders the value. Both zeros have one, and so do all NaNs.
    #[inline]
    pub(super) fn ordinal(self, word: u64) -> i64 {
        let float = match self {
            Self::Signed => return word as i64,
            Self::Unsigned => return word as i64 ^ i64::MIN,
            Self::Float32 => f32::from_bits(word as u32).into(),
            Self::Float64 => f64::from_bits(word),
        };
        let bits = if float.is_nan() { f64::NAN } else { float + 0.0 }.to_bits() as i64;
        ordered_f64_bits(bits)
    }
}

impl Encoding {
    pub(crate) fn new(data_type: &DataType) -> Self {
        let word = |bytes: usize, kind| Form::Word { bits: 8 * bytes as u32, kind };
        let form = match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => Form::Word { bits: 1, kind: WordKind::Unsigned },
            (DataType::Float32, _) => word(4, WordKind::Float32),
            (DataType::Float64, _) => word(8, WordKind::Float64),
            (DataType::UInt64, _) => word(8, WordKind::Unsigned),
            (DataType::Decimal128(..), _) => Form::DoubleWord,
            (DataType::Utf8 | DataType::Binary, _) => Form::Bytes,
            (_, Some(bytes @ ..=8)) if !data_type.is_unsigned_integer() => {
                word(bytes, WordKind::Signed)
            }
            _ => {
                let converter = RowConverter::new(vec![SortField::new(data_type.clone())]);
                Form::Rows(Arc::new(converter.expect("every SQL type has a row format")))
            }
        };
        let is_doubled = data_type.is_nested() && has_floats(data_type);
        Self { data_type: data_type.clone(), form, is_doubled }
    }

    pub(super) fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Whether it is Arrow's row format.
    pub(crate) fn is_row_format(&self) -> bool {
        matches!(self.form, Form::Rows(_))
    }

    /// Encodes a column. That copies nothing if its values are strings, or take 8 or 16 bytes.
    pub(crate) fn encode(&self, column: &ArrayRef) -> Result<Encoded> {
        let column = &unpack_dictionary(column)?;
        let values = match &self.form {
            Form::Word { bits: 1, .. } => {
                Values::Words(column.as_boolean().values().iter().map(u64::from).collect())
            }
            Form::Word { bits: 8, .. } => Values::Words(widened::<i8>(column)),
            Form::Word { bits: 16, .. } => Values::Words(widened::<i16>(column)),
            Form::Word { bits: 32, .. } => Values::Words(widened::<i32>(column)),
            Form::Word { .. } => Values::Words(native(column)),
            Form::DoubleWord => Values::DoubleWords(native(column)),
            Form::Bytes => Values::Bytes(match column.as_string_opt::<i32>() {
                Some(texts) => texts.clone().into(),
                None => column.as_binary().clone(),
            }),
            Form::Rows(converter) => {
                let encode = |column| converter.convert_columns(&[column])?.try_into_binary();
                let mut rows = encode(column.clone())?;
                if self.is_doubled {
                    rows = concat_element_binary(&encode(normalize_floats(column))?, &rows)?;
                }
                return Ok(Encoded { values: Values::Bytes(rows), nulls: None });
            }
        };
        Ok(Encoded { values, nulls: column.nulls().filter(|it| it.null_count() > 0).cloned() })
    }

    /// Per row, a number that is ordered as the values are, though unequal values may share one. A
    /// whole number or a time is its own. That of a null is arbitrary.
    pub(crate) fn abbreviate(&self, column: &ArrayRef) -> Result<Vec<i64>> {
        if self.is_row_format() {
            return Ok(vec![0; column.len()]);
        }
        Ok(match (self.encode(column)?.values, &self.form) {
            (Values::Words(words), Form::Word { kind, .. }) => {
                words.iter().map(|word| kind.ordinal(*word)).collect()
            }
            (Values::DoubleWords(values), _) => {
                let (least, most) = (i64::MIN.into(), i64::MAX.into());
                values.iter().map(|value| (*value).clamp(least, most) as i64).collect()
            }
            (Values::Bytes(values), _) => {
                let prefix = |row| leading_bytes(values.value(row)) as i64 ^ i64::MIN;
                (0..values.len()).map(prefix).collect()
            }
            (Values::Words(_), _) => unreachable!("only the word form gives words"),
        })
    }

    /// The column of these words.
    pub(super) fn decode_words(
        &self,
        words: Vec<u64>,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let len = words.len();
        let values = match self.form {
            Form::Word { bits: 1, .. } => {
                let values = BooleanBuffer::collect_bool(len, |row| words[row] != 0);
                return Ok(Arc::new(BooleanArray::new(values, nulls)));
            }
            Form::Word { bits: 8, .. } => narrowed(&words, |word| word as u8),
            Form::Word { bits: 16, .. } => narrowed(&words, |word| word as u16),
            Form::Word { bits: 32, .. } => narrowed(&words, |word| word as u32),
            _ => Buffer::from_vec(words),
        };
        self.primitive(values, len, nulls)
    }

    /// The column of these double words.
    pub(super) fn decode_double_words(
        &self,
        values: Vec<i128>,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let len = values.len();
        self.primitive(Buffer::from_vec(values), len, nulls)
    }

    /// The column of the values with these ids.
    pub(super) fn decode_bytes(
        &self,
        from: &ByteColumn,
        ids: &[u32],
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        Ok(match &self.form {
            Form::Rows(converter) => {
                let null = arrow::array::new_null_array(&self.data_type, 1);
                let (null, parser) = (converter.convert_columns(&[null])?, converter.parser());
                let row = |(row, id): (usize, &u32)| match &nulls {
                    Some(nulls) if nulls.is_null(row) => null.row(0),
                    _ => {
                        let bytes = from.value(*id);
                        parser.parse(if self.is_doubled {
                            &bytes[bytes.len() / 2..]
                        } else {
                            bytes
                        })
                    }
                };
                converter.convert_rows(ids.iter().enumerate().map(row))?.remove(0)
            }
            _ if self.data_type == DataType::Binary => Arc::new(from.gather(ids, nulls)?),
            _ => Arc::new(StringArray::try_from_binary(from.gather(ids, nulls)?)?),
        })
    }

    /// The part of a value's bytes by which it is compared.
    #[inline]
    pub(super) fn comparable<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        if self.is_doubled { &bytes[..bytes.len() / 2] } else { bytes }
    }

    /// Folds each row's value into its hash. Values that SQL holds equal hash alike.
    pub(super) fn hash(&self, column: &Encoded, hasher: &RandomState, hashes: &mut [u64]) {
        let rows = hashes.iter_mut().enumerate().filter(|(row, _)| column.is_valid(*row));
        match (&column.values, &self.form) {
            (Values::Words(words), Form::Word { kind, .. }) => {
                rows.for_each(|(row, hash)| {
                    *hash = hasher.hash_one((*hash, kind.ordinal(words[row])))
                });
            }
            (Values::DoubleWords(values), _) => {
                rows.for_each(|(row, hash)| *hash = hasher.hash_one((*hash, values[row])));
            }
            (Values::Bytes(values), _) => {
                rows.for_each(|(row, hash)| {
                    *hash = hasher.hash_one((*hash, self.comparable(values.value(row))))
                });
            }
            (Values::Words(_), _) => unreachable!("only the word form gives words"),
        }
    }

    fn primitive(&self, values: Buffer, len: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.data_type.clone()).len(len).add_buffer(values);
        Ok(make_array(data.nulls(nulls).build()?))
    }
}

impl Encoded {
    #[inline]
    pub(crate) fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }
}

/// The first eight bytes as a big-endian number, padded with zeros.
#[inline]
pub(crate) fn leading_bytes(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => bytes.iter().rfold(0, |all, byte| all >> 8 | u64::from(*byte) << 56),
    }
}

fn native<T: ArrowNativeType>(column: &ArrayRef) -> ScalarBuffer<T> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn widened<T: ArrowNativeType + Into<i64>>(column: &ArrayRef) -> ScalarBuffer<u64> {
    native::<T>(column).iter().map(|value| (*value).into() as u64).collect()
}

fn narrowed<T: ArrowNativeType>(words: &[u64], narrow: impl Fn(u64) -> T) -> Buffer {
    Buffer::from_vec(words.iter().map(|word| narrow(*word)).collect())
}
