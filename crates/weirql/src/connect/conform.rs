//! Brings a program's Arrow data to the types that weirql computes on.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, Schema, SchemaRef};
use weirql_types::{Error, Result, sql_type};

/// The columns that a program declared, and the same as SQL sees them.
#[derive(Clone, Debug)]
pub(super) struct Conformer {
    declared: SchemaRef,
    pub(super) schema: SchemaRef,
}

impl Conformer {
    pub(super) fn new(declared: &SchemaRef) -> Result<Self> {
        let field = |field: &Arc<Field>| {
            let (name, arrow_type) = (field.name(), field.data_type());
            let data_type = sql_type(arrow_type).ok_or_else(|| {
                Error::query(format!(
                    "the column `{name}` is {arrow_type}, which SQL has no type for"
                ))
                .with_help("cast it, or leave it out")
            })?;
            Ok(Field::new(name, data_type, true))
        };
        let fields = declared.fields().iter().map(field).collect::<Result<Vec<_>>>()?;
        Ok(Self { declared: declared.clone(), schema: Arc::new(Schema::new(fields)) })
    }

    pub(super) fn conform(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let list = |schema: &Schema| -> Vec<_> {
            let column = |field: &Arc<Field>| format!("{} {}", field.name(), field.data_type());
            schema.fields().iter().map(column).collect()
        };
        let is_same = |(a, b): (&Arc<Field>, &Arc<Field>)| {
            a.name().eq_ignore_ascii_case(b.name()) && a.data_type().equals_datatype(b.data_type())
        };
        let (given, declared) = (rows.schema_ref().fields(), self.declared.fields());
        if given.len() != declared.len() || !given.iter().zip(declared).all(is_same) {
            let (given, declared) = (list(rows.schema_ref()), list(&self.declared));
            return Err(Error::data(format!("the rows have the columns ({})", given.join(", ")))
                .with_help(format!("give them the declared ones: ({})", declared.join(", "))));
        }
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns =
            columns.map(|(column, to)| cast_with_options(column, to.data_type(), &strictly));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        let columns = columns.collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}
