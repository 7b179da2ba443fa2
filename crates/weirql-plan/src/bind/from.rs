//! The `FROM` clause.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, TableAlias, TableFactor};
use weirql_syntax::name_span;
use weirql_types::{Error, Result};

use super::source::add_watermark;
use super::{Planner, refuse_any, unsupported};
use crate::Plan;
use crate::plan::same_name;

impl Planner<'_> {
    pub(super) fn from(&mut self, from: &[ast::TableWithJoins]) -> Result<Plan> {
        match from {
            [] => Ok(Plan::one_row()),
            [one] => match one.joins.first() {
                None => self.relation(&one.relation),
                Some(join) => Err(unsupported("JOIN", &join.relation)),
            },
            [_, second, ..] => Err(unsupported("a join", second)),
        }
    }

    fn relation(&mut self, factor: &TableFactor) -> Result<Plan> {
        let (mut plan, mut alias) = match factor {
            TableFactor::Table {
                name, alias, args, with_hints, with_ordinality, sample, ..
            } => {
                let clauses = [
                    (sample.is_some(), "TABLESAMPLE"),
                    (*with_ordinality || !with_hints.is_empty(), "WITH after a name"),
                ];
                refuse_any(&clauses, name)?;
                let name = relation_name(name, args.as_ref())?;
                (qualify(self.named(&name)?, Some(&name)), alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, sample } => {
                refuse_any(&[(*lateral, "LATERAL"), (sample.is_some(), "TABLESAMPLE")], factor)?;
                (qualify(self.query(subquery)?, None), alias.as_ref())
            }
            other => return Err(unsupported("this form of FROM", other)),
        };
        if let Some(clause) = alias.and_then(|alias| self.source.watermark(alias)) {
            plan = add_watermark(plan, clause, false, self.settings)?;
            alias = clause.alias.as_ref();
        }
        let Some(TableAlias { name, columns, .. }) = alias else { return Ok(plan) };
        let columns: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        Ok(qualify(rename_columns(plan, &columns)?, Some(name)))
    }

    fn named(&mut self, name: &Ident) -> Result<Plan> {
        let is_path = name.quote_style == Some('\'');
        match self.ctes.iter().rev().find(|(cte, _)| !is_path && same_name(cte, &name.value)) {
            Some((_, plan)) => Ok(plan.clone()),
            None => self.catalog.relation(name).map_err(|error| error.at(name_span(name))),
        }
    }
}

/// The name in `name`, `'path'` or `STREAM(name)`.
fn relation_name(name: &ast::ObjectName, args: Option<&ast::TableFunctionArgs>) -> Result<Ident> {
    let [ast::ObjectNamePart::Identifier(ident)] = name.0.as_slice() else {
        return Err(unsupported("a name with a dot", name)
            .with_help(format!("to read a file, put its path in quotes: FROM '{name}'")));
    };
    match args.map(|args| args.args.as_slice()) {
        None => Ok(ident.clone()),
        Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(stream)))])
            if same_name(&ident.value, "stream") =>
        {
            Ok(stream.clone())
        }
        Some(_) => Err(unsupported(format!("the table function {name}"), name)),
    }
}

fn qualify(mut plan: Plan, name: Option<&Ident>) -> Plan {
    for column in &mut plan.columns {
        column.qualifier = name.map(|name| name.value.clone());
    }
    plan
}

/// Gives the plan's columns these names, unless there are none.
pub fn rename_columns(mut plan: Plan, names: &[Ident]) -> Result<Plan> {
    let Some(first) = names.first() else { return Ok(plan) };
    if names.len() != plan.columns.len() {
        let (names, columns) = (names.len(), plan.columns.len());
        return Err(Error::query(format!("{names} names are given for {columns} columns"))
            .with_help("name every column, or none")
            .at(name_span(first)));
    }
    for (column, name) in plan.columns.iter_mut().zip(names) {
        column.name.clone_from(&name.value);
    }
    Ok(plan)
}
