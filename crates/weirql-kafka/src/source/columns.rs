//! The source's columns: those decoded from values, and then Kafka's metadata.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema, SchemaRef};
use weirql_connectors::source::ScanColumn;
use weirql_formats::read::{BATCH_ROWS, MessageRows, Output};
use weirql_types::{Error, HIDDEN_FIELD, Result, ddl_type};

use super::records::{Metadata, Records};

#[derive(Debug)]
pub(super) struct Columns {
    pub(super) schema: SchemaRef,
    /// What the last of them hold.
    metadata: Vec<Metadata>,
}

impl Columns {
    /// Spark's columns, or those of them that are declared.
    pub(super) fn raw(declared: Option<&SchemaRef>, has_headers: bool) -> Result<Self> {
        let (metadata, own): (Vec<_>, Vec<_>) = Metadata::columns(has_headers).unzip();
        let Some(declared) = declared else {
            return Ok(Self { schema: Arc::new(Schema::new(own)), metadata });
        };
        let find = |field: &Arc<Field>| {
            let is_it = |it: &Field| {
                it.name().eq_ignore_ascii_case(field.name()) && it.data_type() == field.data_type()
            };
            own.iter().position(is_it).map(|index| metadata[index]).ok_or_else(|| {
                let ddl = |it: &Field| format!("{} {}", it.name(), ddl_type(it.data_type()));
                let own = own.iter().map(ddl).collect::<Vec<_>>().join(", ");
                Error::query(format!("the kafka source cannot fill the column `{}`", ddl(field)))
                    .with_help(format!(
                        "add an option such as format 'json' to decode values into columns; \
                         without it there are {own}"
                    ))
            })
        };
        let metadata = declared.fields().iter().map(find).collect::<Result<_>>()?;
        Ok(Self { schema: declared.clone(), metadata })
    }

    /// The `decoded` columns, and metadata that `*` leaves out. A name that is taken gets a `_`.
    pub(super) fn beside(decoded: &Schema, has_headers: bool) -> Self {
        let hide = |(metadata, field): (Metadata, Field)| {
            let mut name = field.name().clone();
            while decoded.fields().iter().any(|it| it.name().eq_ignore_ascii_case(&name)) {
                name.insert(0, '_');
            }
            let mark = [(HIDDEN_FIELD.to_owned(), String::new())];
            (metadata, Arc::new(field.with_name(name).with_metadata(mark.into())))
        };
        let mut all = (Vec::new(), decoded.fields().to_vec());
        all.extend(Metadata::columns(has_headers).map(hide));
        Self { schema: Arc::new(Schema::new(all.1)), metadata: all.0 }
    }

    pub(super) fn project(&self, scan: &[ScanColumn]) -> Result<Projection> {
        let first_metadata = self.schema.fields().len() - self.metadata.len();
        let (mut decoded, mut metadata, mut origins) = (Vec::new(), Vec::new(), Vec::new());
        for ScanColumn { index, .. } in scan {
            match index.checked_sub(first_metadata) {
                None => {
                    origins.push(Origin::Decoded(decoded.len()));
                    decoded.push(ScanColumn { index: *index, dictionary: false });
                }
                Some(index) => {
                    origins.push(Origin::Metadata(metadata.len()));
                    metadata.push(self.metadata[index]);
                }
            }
        }
        let shown = self.schema.project(&Vec::from_iter(scan.iter().map(|it| it.index)))?;
        let plain = |it: &Arc<Field>| Field::new(it.name(), it.data_type().clone(), true);
        let schema = Arc::new(Schema::new(Vec::from_iter(shown.fields().iter().map(plain))));
        Ok(Projection { decoded, metadata, origins, schema })
    }
}

/// The columns that a query uses.
pub(super) struct Projection {
    pub(super) decoded: Vec<ScanColumn>,
    pub(super) metadata: Vec<Metadata>,
    origins: Vec<Origin>,
    schema: SchemaRef,
}

/// A place in one of a projection's lists.
enum Origin {
    Decoded(usize),
    Metadata(usize),
}

impl Projection {
    /// Gives the rows that were `decoded` from the records, or else one for each record.
    pub(super) fn assemble(
        &self,
        records: Records,
        decoded: Option<MessageRows>,
        out: Output,
    ) -> Result<()> {
        let count = records.len;
        let mut metadata = records.finish();
        let parts: Vec<(usize, &[ArrayRef])> = match &decoded {
            None => {
                let starts = (0..count).step_by(BATCH_ROWS);
                starts.map(|start| (BATCH_ROWS.min(count - start), &[][..])).collect()
            }
            Some(MessageRows { batches, origins }) => {
                if !metadata.is_empty() && !origins.iter().copied().eq(0..count as u32) {
                    let origins = UInt32Array::from(origins.clone());
                    let taken = metadata.iter().map(|column| take(column, &origins, None));
                    metadata = taken.collect::<Result<_, _>>()?;
                }
                batches.iter().map(|batch| (batch.num_rows(), batch.columns())).collect()
            }
        };
        let mut start = 0;
        for (len, values) in parts {
            let column = |origin: &Origin| match *origin {
                Origin::Decoded(index) => values[index].clone(),
                Origin::Metadata(index) => metadata[index].slice(start, len),
            };
            let options = RecordBatchOptions::new().with_row_count(Some(len));
            let columns = self.origins.iter().map(column).collect();
            out(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)?;
            start += len;
        }
        Ok(())
    }
}
