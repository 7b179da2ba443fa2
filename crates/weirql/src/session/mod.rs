//! Carries out statements, as far as that can be done without running a query.

mod catalog;
mod declare;
mod inspect;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;

use sqlparser::ast::Ident;
use weirql_connectors::source::SourceFactory;
use weirql_plan::{Request, StreamingPlan, bind_query};
use weirql_syntax::{Emit, StatementKind, name_span};
use weirql_types::Result;

use self::catalog::Names;
use self::settings::Settings;
use crate::dataflow::Dataflow;
use crate::script::{Query, Task};
use crate::{RunOptions, Until};

#[derive(Clone, Debug, Default)]
pub(crate) struct Session {
    pub(crate) base_dir: PathBuf,
    settings: Settings,
    names: Names,
    /// By the id that plans know them by. A view keeps the sources that it was made over.
    sources: Vec<Arc<dyn SourceFactory>>,
}

impl Session {
    pub(crate) fn execute(
        &mut self,
        statement: &StatementKind,
        options: &RunOptions,
    ) -> Result<Option<Task>> {
        match statement {
            StatementKind::CreateSource(definition) => self.create_source(definition)?,
            StatementKind::CreateView { name, columns, replace, query } => {
                self.create_view(name, columns, *replace, query)?;
            }
            StatementKind::CreateSink(definition) => self.create_sink(definition)?,
            StatementKind::Drop { kind, name, if_exists } => {
                self.names.remove(*kind, name, *if_exists)?
            }
            StatementKind::Set { key, value } => self.settings.set(key, value)?,
            StatementKind::Describe(name) => return self.describe(name).map(Some),
            StatementKind::StopQuery(_) => return Err(weirql_types::Error::query("no query is running")),
            StatementKind::Show(kind) => return self.show(*kind).map(Some),
            StatementKind::Run { explain, sink, query, emit } => {
                return self.query(query, sink.as_ref(), *emit, explain.is_some(), options).map(Some);
            }
        }
        Ok(None)
    }

    fn query(
        &mut self,
        query: &weirql_syntax::Query,
        into: Option<&Ident>,
        emit: Option<Emit>,
        explain: bool,
        options: &RunOptions,
    ) -> Result<Task> {
        let (name, sink) = match into {
            Some(name) => self.names.sink(name)?,
            None => ("stdout".to_owned(), None),
        };
        let settings = self.settings.planning;
        let request =
            Request { emit, is_insert: into.is_some(), drain: options.until == Until::Drained };
        let plan = StreamingPlan::new(bind_query(query, self, settings)?, request)?;
        let dataflow = Dataflow::compile(&plan, &self.sources, options.thread_count())?;
        if let Some(sink) = &sink {
            sink.check(&dataflow.output.schema)
                .map_err(|error| error.at(into.and_then(name_span)))?;
        }
        Ok(match (explain, &sink) {
            (true, Some(sink)) => {
                Task::Text(plan.explain(&format!("{name} ({})", sink.describe()), &[]))
            }
            (true, None) => Task::Text(plan.explain(&name, &[])),
            (false, _) => {
                Task::Query(Box::new(Query { name, sink, zone: settings.zone, dataflow }))
            }
        })
    }
}
