//! Turns the leaf columns that are not read as what they mean into arrays that are.

use std::slice::Iter;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, RecordBatch, RecordBatchOptions,
    make_array, new_empty_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, IntervalMonthDayNano, Schema, TimeUnit};
use parquet::basic::Type;
use weirql_types::{Result, Zone};

use super::footer::Footer;
use super::legacy_calendar::LegacyCalendar;
use super::types::{leaves, map_children, with_type};

#[derive(Clone, Copy)]
enum Correction {
    /// The format has the milliseconds unsigned, but Arrow writes them with a sign.
    Interval {
        is_signed: bool,
    },
    Days,
    Instants {
        calendar: LegacyCalendar,
        micros_per_unit: i64,
    },
}

/// For each of a file's columns, what each of its leaves needs.
pub(super) struct Corrections(Vec<Vec<Option<Correction>>>);

impl Corrections {
    /// `zone` is that of the source.
    pub(super) fn of(footer: &Footer, zone: Zone) -> Self {
        let (schema, columns) = (footer.metadata.schema(), footer.metadata.parquet_schema());
        let calendars = [false, true].map(|is_int96| LegacyCalendar::of(footer, is_int96, zone));
        let is_signed = footer.metadata_value(parquet::arrow::ARROW_SCHEMA_META_KEY).is_some();
        let mut roots = vec![Vec::new(); schema.fields().len()];
        for ((leaf, column), data_type) in columns.columns().iter().enumerate().zip(leaves(schema))
        {
            let calendar = calendars[usize::from(column.physical_type() == Type::INT96)];
            let instants = |micros_per_unit| {
                calendar.map(|calendar| Correction::Instants { calendar, micros_per_unit })
            };
            let correction = match data_type {
                _ if footer.is_interval[leaf] => Some(Correction::Interval { is_signed }),
                DataType::Date32 => calendar.map(|_| Correction::Days),
                // Times without a zone came to Spark after that calendar.
                DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => instants(1),
                DataType::Timestamp(TimeUnit::Millisecond, Some(_)) => instants(1000),
                _ => None,
            };
            if let Some(root) = roots.get_mut(columns.get_column_root_idx(leaf)) {
                root.push(correction);
            }
        }
        Self(roots)
    }

    /// Whether the column `root` needs none.
    pub(super) fn is_right(&self, root: usize) -> bool {
        self.0[root].iter().all(Option::is_none)
    }

    /// Corrects a batch that has the file's columns `roots`.
    pub(super) fn apply(&self, batch: RecordBatch, roots: &[usize]) -> Result<RecordBatch> {
        let is_right = |root: &usize| self.is_right(*root);
        if roots.iter().all(is_right) {
            return Ok(batch);
        }
        let arrays = roots.iter().zip(batch.columns()).map(|(root, array)| {
            match is_right(root) || array.data_type().is_null() {
                true => Ok(array.clone()),
                false => correct(array, &mut self.0[*root].iter()),
            }
        });
        let arrays: Vec<_> = arrays.collect::<Result<_>>()?;
        let fields = batch.schema_ref().fields().iter().zip(&arrays);
        let fields = fields.map(|(field, array)| with_type(field, array.data_type().clone()));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }

    /// The type that the column `root` has once it is corrected, given the one that it is read in.
    pub(super) fn data_type(&self, root: usize, read: &DataType) -> Result<DataType> {
        if !self.0[root].iter().any(|it| matches!(it, Some(Correction::Interval { .. }))) {
            return Ok(read.clone());
        }
        Ok(correct(&new_empty_array(read), &mut self.0[root].iter())?.data_type().clone())
    }
}

fn correct(array: &ArrayRef, leaves: &mut Iter<'_, Option<Correction>>) -> Result<ArrayRef> {
    if map_children(array.data_type(), &mut Clone::clone).is_none() {
        return leaves.next().copied().flatten().map_or(Ok(array.clone()), |it| it.apply(array));
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|it| correct(&make_array(it.clone()), leaves));
    let children: Vec<_> = children.map(|it| Ok(it?.to_data())).collect::<Result<_>>()?;
    let mut types = children.iter().map(|child| child.data_type().clone());
    let data_type = map_children(data.data_type(), &mut |field| {
        with_type(field, types.next().expect("each field has a child array"))
    });
    let data_type = data_type.expect("the array is nested");
    Ok(make_array(data.into_builder().data_type(data_type).child_data(children).build()?))
}

impl Correction {
    fn apply(self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Interval { is_signed } => {
                let read = |bytes: &[u8]| {
                    let [months, days, millis] =
                        [0, 1, 2].map(|part| i32::from_le_bytes(bytes.as_chunks().0[part]));
                    let millis: i64 =
                        if is_signed { millis.into() } else { (millis as u32).into() };
                    IntervalMonthDayNano::new(months, days, millis * 1_000_000)
                };
                Arc::new(IntervalMonthDayNanoArray::from_unary(array.as_fixed_size_binary(), read))
            }
            Self::Days => {
                let rebase = |day: i32| LegacyCalendar::rebase_day(day.into()) as i32;
                Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebase))
            }
            Self::Instants { calendar, micros_per_unit } => {
                let rebase = |count: i64| match count.checked_mul(micros_per_unit) {
                    Some(micros) => calendar.rebase_micros(micros) / micros_per_unit,
                    None => count,
                };
                let counts = cast(array, &DataType::Int64)?;
                let counts = counts.as_primitive::<Int64Type>().unary::<_, Int64Type>(rebase);
                make_array(
                    counts
                        .into_data()
                        .into_builder()
                        .data_type(array.data_type().clone())
                        .build()?,
                )
            }
        })
    }
}
