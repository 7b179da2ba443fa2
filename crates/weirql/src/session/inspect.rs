//! `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use sqlparser::ast::Ident;
use weirql_aggregates::AggregateFunction;
use weirql_plan::{Catalog, GROUPING_FUNCTIONS};
use weirql_syntax::ShowKind;
use weirql_types::{Result, type_name};

use super::Session;
use crate::script::Task;

impl Session {
    pub(super) fn show(&self, kind: ShowKind) -> Result<Task> {
        let ShowKind::Objects(kind) = kind else {
            let kinds = [
                ("scalar", weirql_expr::function_names()),
                ("aggregate", AggregateFunction::names()),
                ("grouping", GROUPING_FUNCTIONS.to_vec()),
            ];
            let rows =
                kinds.iter().flat_map(|(kind, names)| names.iter().map(|name| (*name, *kind)));
            let mut rows: Vec<_> = rows.collect();
            rows.sort_unstable();
            return two_columns(["name", "kind"], rows);
        };
        let entries = self.names.of_kind(kind);
        two_columns(["name", "definition"], entries.map(|entry| (&entry.name, &entry.description)))
    }

    pub(super) fn describe(&mut self, name: &Ident) -> Result<Task> {
        let columns = self.relation(name)?.columns.into_iter();
        two_columns(["column", "type"], columns.map(|c| (c.name, type_name(&c.data_type))))
    }
}

fn two_columns<S: AsRef<str>>(
    names: [&str; 2],
    rows: impl IntoIterator<Item = (S, S)>,
) -> Result<Task> {
    let (left, right): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let columns =
        [left, right].map(|values| Arc::new(StringArray::from_iter_values(values)) as ArrayRef);
    Ok(Task::Rows(RecordBatch::try_from_iter(names.into_iter().zip(columns))?))
}
