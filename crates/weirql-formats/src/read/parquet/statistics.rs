//! The statistics of a column, as bounds on the values that a query sees.
//!
//! Parquet's `StatisticsConverter` would save little. It gives arrays of the stored type, and does
//! not check a file's column order or whether its minimum and maximum are of the deprecated kind.
//! Those guards, the one for NaN and the conversion to the declared type are most of this module.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};
use parquet::basic::{ColumnOrder, Type};
use parquet::file::metadata::{FileMetaData, RowGroupMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;
use weirql_types::{MAX_TIMESTAMP, MIN_TIMESTAMP, Zone};

use crate::read::Comparison;
use crate::read::typed::sql_type;
use crate::read::values::time_pattern::MICROS_PER_DAY;

/// A value that is not null. Only those of one variant are compared.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Value<'a> {
    /// An integer, a decimal without its scale, a number of days, or one of microseconds.
    Integer(i128),
    Float(f64),
    Bytes(&'a [u8]),
}

/// What is known of the values in a column chunk or a page.
#[derive(Default)]
pub(super) struct Bounds<'a> {
    /// No value is outside them, but for NaN. Those of strings may be truncated.
    pub(super) min_max: Option<(Value<'a>, Value<'a>)>,
    pub(super) has_no_null: bool,
    pub(super) has_only_nulls: bool,
}

/// How the values of a leaf column become those of the query's column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    /// They stay the same numbers or strings.
    Same,
    /// Their bits are those of unsigned integers.
    Unsigned,
    /// They are the unscaled values of decimals.
    Decimal,
    /// They are times in this unit, which may be moved to another zone.
    Time { unit: TimeUnit, is_shifted: bool },
}

/// Reads the statistics of a column that is not nested, and whose conversion keeps the order of its
/// values.
#[derive(Clone, Copy)]
pub(super) struct StatisticsReader {
    pub(super) leaf: usize,
    pub(super) conversion: Conversion,
    /// Whether the file says that it orders the values as their type does.
    has_type_order: bool,
    /// Whether they are signed integers, which all writers have ordered rightly.
    is_signed: bool,
}

/// A minimum or a maximum as it is stored.
enum Stored<'a> {
    Int32(i32),
    Int64(i64),
    Float(f64),
    Bytes(&'a [u8]),
    FixedBytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The one row of `constant`, unless it is null or of a type that has no bounds.
    pub(super) fn of(constant: &'a dyn Array) -> Option<Self> {
        use DataType::*;
        Some(match constant.data_type() {
            _ if constant.is_null(0) => return None,
            Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(TimeUnit::Microsecond, _) => {
                let integers = cast(constant, &Int64).ok()?;
                Self::Integer(integers.as_primitive::<Int64Type>().value(0).into())
            }
            Decimal128(..) => Self::Integer(constant.as_primitive::<Decimal128Type>().value(0)),
            Float32 | Float64 => {
                Self::Float(cast(constant, &Float64).ok()?.as_primitive::<Float64Type>().value(0))
            }
            Utf8 => Self::Bytes(constant.as_string::<i32>().value(0).as_bytes()),
            _ => return None,
        })
    }
}

impl Bounds<'_> {
    /// Whether some value may compare in this way with `constant`.
    pub(super) fn may_hold(&self, comparison: Comparison, constant: Value) -> bool {
        let Some((min, max)) = self.min_max else { return !self.has_only_nulls };
        // Statistics leave out NaN, which is greater than any other number.
        let may_be_nan = matches!(min, Value::Float(_));
        match comparison {
            _ if matches!(constant, Value::Float(it) if it.is_nan()) => true,
            Comparison::Equal => min <= constant && constant <= max,
            Comparison::Less => min < constant,
            Comparison::LessOrEqual => min <= constant,
            Comparison::Greater => may_be_nan || max > constant,
            Comparison::GreaterOrEqual => may_be_nan || max >= constant,
        }
    }
}

impl StatisticsReader {
    /// For the column `leaf`, which is decoded as `stored` and converted to `declared`.
    pub(super) fn new(
        file: &FileMetaData,
        leaf: usize,
        (stored, declared): (&DataType, &DataType),
        zone: Zone,
    ) -> Option<Self> {
        use DataType::*;
        let physical = file.schema_descr().column(leaf).physical_type();
        let conversion = match (stored, declared) {
            (Timestamp(unit, from), Timestamp(_, to)) if physical == Type::INT64 => {
                let is_shifted = from.is_some() != to.is_some() && zone != Zone::UTC;
                Conversion::Time { unit: *unit, is_shifted }
            }
            _ if !is_lossless(stored, declared) => return None,
            (UInt8 | UInt16 | UInt32 | UInt64, _) => Conversion::Unsigned,
            (Decimal32(..) | Decimal64(..) | Decimal128(..), _) => Conversion::Decimal,
            (Int8 | Int16 | Int32 | Int64 | Date32 | Float32 | Float64, _) => Conversion::Same,
            (Utf8, _) if physical == Type::BYTE_ARRAY => Conversion::Same,
            _ => return None,
        };
        Some(Self {
            leaf,
            conversion,
            has_type_order: matches!(file.column_order(leaf), ColumnOrder::TYPE_DEFINED_ORDER(_)),
            is_signed: matches!(physical, Type::INT32 | Type::INT64)
                && conversion != Conversion::Unsigned,
        })
    }

    /// The bounds within one row group. Times are as stored, even if they are shifted.
    pub(super) fn of_group<'a>(&self, group: &'a RowGroupMetaData) -> Bounds<'a> {
        let Some(all) = group.column(self.leaf).statistics() else { return Bounds::default() };
        let ends = match all {
            _ if all.is_min_max_deprecated() && !self.is_signed => [None, None],
            Statistics::Int32(it) => [it.min_opt(), it.max_opt()].map(|v| Some(Stored::Int32(*v?))),
            Statistics::Int64(it) => [it.min_opt(), it.max_opt()].map(|v| Some(Stored::Int64(*v?))),
            Statistics::Float(it) => {
                [it.min_opt(), it.max_opt()].map(|v| Some(Stored::Float((*v?).into())))
            }
            Statistics::Double(it) => {
                [it.min_opt(), it.max_opt()].map(|v| Some(Stored::Float(*v?)))
            }
            Statistics::ByteArray(it) => {
                [it.min_opt(), it.max_opt()].map(|v| Some(Stored::Bytes(v?.data())))
            }
            Statistics::FixedLenByteArray(it) => {
                [it.min_opt(), it.max_opt()].map(|v| Some(Stored::FixedBytes(v?.data())))
            }
            _ => [None, None],
        };
        let (nulls, min_max) = (all.null_count_opt(), self.min_max(ends));
        Bounds {
            has_no_null: nulls == Some(0),
            has_only_nulls: min_max.is_none() && nulls == Some(group.num_rows().unsigned_abs()),
            min_max,
        }
    }

    /// The bounds within one page of the column's `index`.
    pub(super) fn of_page<'a>(&self, index: &'a ColumnIndexMetaData, page: usize) -> Bounds<'a> {
        use ColumnIndexMetaData::*;
        let ends = match index {
            INT32(it) => [it.min_value(page), it.max_value(page)].map(|v| Some(Stored::Int32(*v?))),
            INT64(it) => [it.min_value(page), it.max_value(page)].map(|v| Some(Stored::Int64(*v?))),
            DOUBLE(it) => {
                [it.min_value(page), it.max_value(page)].map(|v| Some(Stored::Float(*v?)))
            }
            FLOAT(it) => {
                [it.min_value(page), it.max_value(page)].map(|v| Some(Stored::Float((*v?).into())))
            }
            BYTE_ARRAY(it) => {
                [it.min_value(page), it.max_value(page)].map(|v| v.map(Stored::Bytes))
            }
            FIXED_LEN_BYTE_ARRAY(it) => {
                [it.min_value(page), it.max_value(page)].map(|v| v.map(Stored::FixedBytes))
            }
            _ => return Bounds::default(),
        };
        // Some writers mark a page as null only because it has no bounds, as one of NaN has none.
        let nulls = index.null_count(page);
        let is_float = matches!(index, FLOAT(_) | DOUBLE(_));
        Bounds {
            min_max: self.min_max(ends),
            has_no_null: nulls == Some(0),
            has_only_nulls: index.is_null_page(page) && nulls > Some(0) && !is_float,
        }
    }

    /// Whether no value in the row group is malformed. Only a time can be, outside the years 1 to
    /// 9999.
    pub(super) fn is_in_range(&self, group: &RowGroupMetaData) -> bool {
        let Conversion::Time { unit, is_shifted } = self.conversion else { return true };
        let margin = if is_shifted { 2 * MICROS_PER_DAY } else { 0 };
        let [least, most] =
            [MIN_TIMESTAMP + margin, MAX_TIMESTAMP - margin].map(|it| Value::Integer(it.into()));
        let bounds = self.of_group(group);
        unit == TimeUnit::Nanosecond
            || bounds.has_only_nulls
            || bounds.min_max.is_some_and(|(min, max)| least <= min && max <= most)
    }

    /// Whether its bounds are those of the values that the query sees.
    pub(super) fn is_exact(&self) -> bool {
        !matches!(self.conversion, Conversion::Time { is_shifted: true, .. })
    }

    fn min_max<'a>(&self, [min, max]: [Option<Stored<'a>>; 2]) -> Option<(Value<'a>, Value<'a>)> {
        let (min, max) = (self.convert(min?)?, self.convert(max?)?);
        // This also refuses NaN.
        (min <= max && (self.is_signed || self.has_type_order)).then_some((min, max))
    }

    fn convert<'a>(&self, stored: Stored<'a>) -> Option<Value<'a>> {
        use Conversion::*;
        Some(match (self.conversion, stored) {
            (Same | Decimal, Stored::Int32(it)) => Value::Integer(it.into()),
            (Same | Decimal, Stored::Int64(it)) => Value::Integer(it.into()),
            (Same, Stored::Float(it)) => Value::Float(it),
            (Same, Stored::Bytes(it)) => Value::Bytes(it),
            (Unsigned, Stored::Int32(it)) => Value::Integer(it.cast_unsigned().into()),
            (Unsigned, Stored::Int64(it)) => Value::Integer(it.cast_unsigned().into()),
            (Decimal, Stored::FixedBytes([first, rest @ ..])) if rest.len() < 16 => {
                let push = |high: i128, low: &u8| high << 8 | i128::from(*low);
                Value::Integer(rest.iter().fold(first.cast_signed().into(), push))
            }
            (Time { unit, .. }, Stored::Int64(count)) => Value::Integer(match unit {
                TimeUnit::Second => i128::from(count) * 1_000_000,
                TimeUnit::Millisecond => i128::from(count) * 1000,
                TimeUnit::Microsecond => count.into(),
                TimeUnit::Nanosecond => count.div_euclid(1000).into(),
            }),
            _ => return None,
        })
    }
}

/// Whether every value of the `stored` type is one of the `declared` type, so none is malformed.
pub(super) fn is_lossless(stored: &DataType, declared: &DataType) -> bool {
    use DataType::*;
    match (stored, declared) {
        (Null, _) | (Float32, Float64) => true,
        (List(from), List(to)) => is_lossless(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| {
                    from.name() == to.name() && is_lossless(from.data_type(), to.data_type())
                })
        }
        (Boolean | Date32 | Utf8 | Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _)
        | (Float32 | Float64 | UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..), _) => {
            sql_type(stored) == *declared
        }
        _ if stored.is_integer() && declared.is_signed_integer() => {
            sql_type(stored).primitive_width() <= declared.primitive_width()
        }
        _ => false,
    }
}
