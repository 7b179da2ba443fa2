//! Resolves a query's names and types, giving a [`Plan`].

mod calls;
mod from;
mod grouping;
mod grouping_sets;
mod order;
mod query;
mod scope;
mod select;
mod source;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_expr::{AggregateUDF, ScalarUDF};
use sqlparser::ast::{Ident, Spanned};
use weirql_syntax::{Query, span_of};
use weirql_types::{Error, Result, Zone};

pub use calls::GROUPING_FUNCTIONS;
pub use from::rename_columns;
pub use source::bind_source;

use crate::Plan;

/// The session's settings that bear on planning.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    /// The SQL time zone.
    pub zone: Zone,
    /// The most windows that one row may fall in.
    pub windows_per_row: u64,
    /// What the user has added to the language.
    pub registry: &'a Registry,
}

/// A session's parameters and functions, by name in lower case.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    /// The text that each `:name` stands for.
    pub parameters: BTreeMap<String, String>,
    /// Scalar functions, which come before the built-in ones.
    pub scalars: BTreeMap<String, Arc<ScalarUDF>>,
    /// Aggregate functions, likewise.
    pub aggregates: BTreeMap<String, Arc<AggregateUDF>>,
}

/// Where the names in `FROM` are looked up.
pub trait Catalog {
    /// The stream, table or view with this name, or the file with this path if it is in quotes.
    fn relation(&mut self, name: &Ident) -> Result<Plan>;
}

/// Plans a query.
pub fn bind_query(query: &Query, catalog: &mut dyn Catalog, settings: Settings) -> Result<Plan> {
    Planner { source: query, catalog, settings, ctes: Vec::new() }.query(&query.body)
}

struct Planner<'a> {
    source: &'a Query,
    catalog: &'a mut dyn Catalog,
    settings: Settings<'a>,
    /// The CTEs in scope, innermost last.
    ctes: Vec<(String, Plan)>,
}

fn unsupported(what: impl std::fmt::Display, node: &impl Spanned) -> Error {
    Error::query(format!("{what} is not supported"))
        .with_help("docs/sql.md lists the SQL that weirql runs")
        .at(span_of(node))
}

/// Refuses the first of these clauses that is present.
fn refuse_any(clauses: &[(bool, &str)], node: &impl Spanned) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => Err(unsupported(clause, node)),
        None => Ok(()),
    }
}
