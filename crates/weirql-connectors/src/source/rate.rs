//! The `rate` source, which makes up rows at a steady pace.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weirql_formats::read::{BATCH_ROWS, Output};
use weirql_types::{Error, Result, timestamp_type};

use super::{Availability, Piece, PieceReport, Scan, Source, SourceFactory, SourceSpec};

const ROWS_PER_PIECE: i64 = 1 << 17;
const MAX_ROWS_PER_BATCH: i64 = 1 << 22;

#[derive(Clone, Debug)]
struct Rate {
    rows_per_second: i64,
    schema: SchemaRef,
}

pub(super) fn define(spec: &SourceSpec) -> Result<Arc<dyn SourceFactory>> {
    spec.options.allow_only(&["rowsPerSecond", super::IDLE_TIMEOUT], "the rate source")?;
    if spec.is_table {
        return Err(Error::query("the rate source never ends, so it cannot be a table")
            .with_help("use CREATE STREAM"));
    }
    let positive = |value: &str| value.parse().ok().filter(|rows| *rows > 0);
    let rows_per_second =
        spec.options.parse("rowsPerSecond", "a whole number above 0", positive)?;
    let own = [("timestamp", timestamp_type()), ("value", DataType::Int64)]
        .map(|(name, data_type)| Field::new(name, data_type, true));
    let is_own = |field: &Arc<Field>| {
        own.iter().any(|it| {
            it.name().eq_ignore_ascii_case(field.name()) && it.data_type() == field.data_type()
        })
    };
    let schema = spec.columns.clone().unwrap_or_else(|| Arc::new(Schema::new(own.to_vec())));
    if let Some(other) = schema.fields().iter().find(|field| !is_own(field)) {
        let name = other.name();
        return Err(Error::query(format!("the rate source cannot fill the column `{name}`"))
            .with_help(
                "it has `timestamp TIMESTAMP` and `value BIGINT`; \
             compute others, as in `k AS value % 10`",
            ));
    }
    Ok(Arc::new(Rate { rows_per_second: rows_per_second.unwrap_or(1), schema }))
}

impl SourceFactory for Rate {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn ends(&self) -> bool {
        false
    }

    fn reads_stdin(&self) -> bool {
        false
    }

    fn describe(&self) -> String {
        format!("rate ({} a second)", self.rows_per_second)
    }

    fn declaration(&self) -> (String, Vec<(String, String)>) {
        ("rate".to_owned(), vec![("rowsPerSecond".to_owned(), self.rows_per_second.to_string())])
    }

    fn open(&self, scan: Scan) -> Result<Box<dyn Source>> {
        let indices: Vec<_> = scan.columns.iter().map(|column| column.index).collect();
        let rate = Self { schema: Arc::new(self.schema.project(&indices)?), ..*self };
        let available_now = scan.available_now;
        Ok(Box::new(RateSource { rate, available_now, start_millis: None, values: 0..0 }))
    }
}

struct RateSource {
    rate: Rate,
    available_now: bool,
    start_millis: Option<i64>,
    /// The values that the batch has yet to hand out.
    values: Range<i64>,
}

impl Source for RateSource {
    fn begin_batch(&mut self, now_micros: i64) -> Result<Availability> {
        // The clock starts at the first batch, so nothing is available then.
        if self.available_now {
            return Ok(Availability::CaughtUp);
        }
        let now_millis = now_micros.div_euclid(1000);
        // As in Spark, a second's rows come when it is over.
        let seconds = (now_millis - *self.start_millis.get_or_insert(now_millis)) / 1000;
        let due = seconds.saturating_mul(self.rate.rows_per_second);
        let next = self.values.start;
        self.values.end = due.clamp(next, next.saturating_add(MAX_ROWS_PER_BATCH));
        Ok(if self.values.is_empty() { Availability::Idle } else { Availability::Batch })
    }

    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        let Some(start_millis) = self.start_millis.filter(|_| !self.values.is_empty()) else {
            return Ok(None);
        };
        let values = self.values.start..self.values.end.min(self.values.start + ROWS_PER_PIECE);
        self.values.start = values.end;
        Ok(Some(Box::new(RatePiece { rate: self.rate.clone(), start_millis, values })))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}

struct RatePiece {
    rate: Rate,
    start_millis: i64,
    values: Range<i64>,
}

impl Piece for RatePiece {
    fn decode(self: Box<Self>, out: Output) -> Result<PieceReport> {
        let Rate { rows_per_second, schema } = &self.rate;
        let time = |value: i64| {
            let millis =
                value.saturating_mul(1000).saturating_add(rows_per_second / 2) / rows_per_second;
            (self.start_millis + millis) * 1000
        };
        let mut report = PieceReport::default();
        for start in self.values.clone().step_by(BATCH_ROWS) {
            let values = start..self.values.end.min(start + BATCH_ROWS as i64);
            let column = |field: &Arc<Field>| -> ArrayRef {
                match field.data_type() {
                    DataType::Int64 => Arc::new(Int64Array::from_iter_values(values.clone())),
                    _ => Arc::new(
                        TimestampMicrosecondArray::from_iter_values(values.clone().map(time))
                            .with_data_type(timestamp_type()),
                    ),
                }
            };
            let rows = values.end.abs_diff(start);
            let options = RecordBatchOptions::new().with_row_count(Some(rows as usize));
            let columns = schema.fields().iter().map(column).collect();
            out(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)?;
            report.rows += rows;
        }
        Ok(report)
    }
}
