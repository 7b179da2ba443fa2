//! The `CREATE` statements, and the streams that a quoted path declares in passing.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use sqlparser::ast::Ident;
use weirql_connectors::sink::{self, SinkSpec};
use weirql_connectors::source::{self, SourceFactory, SourceSpec};
use weirql_plan::{Catalog, Plan, SourceRef, bind_query, bind_source, rename_columns};
use weirql_syntax::{
    ColumnDefinition, ObjectKind, Query, SinkDefinition, SourceDefinition, name_span,
};
use weirql_types::{Error, Options, Result};

use super::Session;
use super::catalog::Object;

impl Session {
    pub(super) fn create_source(&mut self, definition: &SourceDefinition) -> Result<()> {
        let SourceDefinition { kind, name, replace, format, options, .. } = definition;
        let spec = SourceSpec {
            format: Some(format.value.to_lowercase()),
            columns: stored_columns(&definition.columns)?,
            is_table: *kind == ObjectKind::Table,
            ..self.source_spec(options.clone())
        };
        let source = source::define(spec).map_err(|error| error.at(name_span(format)))?;
        let description = source.describe();
        let plan = bind_source(self.scan(&name.value, source), definition, self.settings.planning)?;
        self.names.add(name, *kind, *replace, description, Object::Relation(plan))
    }

    pub(super) fn create_view(
        &mut self,
        name: &Ident,
        columns: &[Ident],
        replace: bool,
        query: &Query,
    ) -> Result<()> {
        let settings = self.settings.planning;
        let plan = rename_columns(bind_query(query, self, settings)?, columns)?;
        let names: Vec<_> = plan.columns.iter().map(|column| column.name.as_str()).collect();
        self.names.add(name, ObjectKind::View, replace, names.join(", "), Object::Relation(plan))
    }

    pub(super) fn create_sink(&mut self, definition: &SinkDefinition) -> Result<()> {
        let SinkDefinition { name, replace, format, options, partitioned_by } = definition;
        let spec = SinkSpec {
            format: format.value.to_lowercase(),
            options: options.clone(),
            partitioned_by: partitioned_by.iter().map(|column| column.value.clone()).collect(),
            base_dir: self.base_dir.clone(),
            zone: self.settings.planning.zone,
        };
        let sink = if spec.format == "console" {
            options.allow_only(&[], "the console sink")?;
            if let Some(column) = partitioned_by.first() {
                return Err(Error::query("the console has no partitions")
                    .with_help("remove PARTITIONED BY")
                    .at(name_span(column)));
            }
            None
        } else {
            Some(sink::define(spec).map_err(|error| error.at(name_span(format)))?)
        };
        let description = sink.as_ref().map_or("console".to_owned(), |sink| sink.describe());
        self.names.add(name, ObjectKind::Sink, *replace, description, Object::Sink(sink))
    }

    /// The source at a quoted path, with its format and columns inferred.
    fn source_at(&self, path: &Ident) -> Result<Arc<dyn SourceFactory>> {
        let mut options = Options::default();
        options.insert("path", &path.value, name_span(path))?;
        source::define(self.source_spec(options)).map_err(|error| error.at(name_span(path)))
    }

    fn source_spec(&self, options: Options) -> SourceSpec {
        SourceSpec {
            format: None,
            columns: None,
            options,
            base_dir: self.base_dir.clone(),
            zone: self.settings.planning.zone,
            is_table: false,
            record_size: self.settings.record_size,
        }
    }

    fn scan(&mut self, name: &str, source: Arc<dyn SourceFactory>) -> Plan {
        let (id, description, ends) = (self.sources.len(), source.describe(), source.ends());
        let scan = Plan::scan(
            SourceRef { id, name: name.to_owned(), description, ends },
            &source.schema(),
        );
        self.sources.push(source);
        scan
    }
}

impl Catalog for Session {
    fn relation(&mut self, name: &Ident) -> Result<Plan> {
        match is_path(name) {
            true => Ok(self.scan(&name.value, self.source_at(name)?)),
            false => self.names.relation(name),
        }
    }
}

fn is_path(name: &Ident) -> bool {
    name.quote_style == Some('\'')
}

/// The columns that are read from the input, or none if they are to be inferred.
fn stored_columns(columns: &[ColumnDefinition]) -> Result<Option<SchemaRef>> {
    let mut fields = Vec::<Field>::new();
    for column in columns {
        let ColumnDefinition::Stored(name, data_type) = column else { continue };
        if fields.iter().any(|field| field.name().to_lowercase() == name.value.to_lowercase()) {
            return Err(Error::query(format!("the column `{}` is declared twice", name.value))
                .with_help("names ignore case; remove one")
                .at(name_span(name)));
        }
        fields.push(Field::new(&name.value, data_type.clone(), true));
    }
    Ok((!fields.is_empty()).then(|| Arc::new(Schema::new(fields))))
}
