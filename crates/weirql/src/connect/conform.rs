//! Brings a program's Arrow data to the types that weirql computes on.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use weirql_types::{Error, Result, convert_strictly, ddl_type, sql_type};

/// The columns that a program declared, as SQL sees them.
#[derive(Clone, Debug)]
pub(super) struct Conformer {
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
        Ok(Self { schema: Arc::new(Schema::new(fields)) })
    }

    /// Takes rows whose columns have the declared names and SQL types.
    pub(super) fn conform(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let list = |schema: &Schema| {
            let column = |field: &Arc<Field>| {
                let given = field.data_type();
                let name =
                    sql_type(given).map_or_else(|| given.to_string(), |ours| ddl_type(&ours));
                format!("{} {name}", field.name())
            };
            schema.fields().iter().map(column).collect::<Vec<_>>().join(", ")
        };
        let is_same = |(given, ours): (&Arc<Field>, &Arc<Field>)| {
            given.name().eq_ignore_ascii_case(ours.name())
                && sql_type(given.data_type()).as_ref() == Some(ours.data_type())
        };
        let (given, declared) = (rows.schema_ref().fields(), self.schema.fields());
        if given.len() != declared.len() || !given.iter().zip(declared).all(is_same) {
            return Err(Error::data(format!(
                "the rows have the columns ({})",
                list(rows.schema_ref())
            ))
            .with_help(format!("give them the declared ones: ({})", list(&self.schema))));
        }
        let columns = rows.columns().iter().zip(declared).map(|(column, to)| {
            convert_strictly(column, to.data_type()).map_err(|cause| {
                let (name, to) = (to.name(), ddl_type(to.data_type()));
                Error::data(format!("the column `{name}` does not fit {to}: {cause}"))
                    .with_help("cast it to a wider type, such as a decimal")
            })
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns.collect::<Result<_>>()?,
            &options,
        )?)
    }
}
