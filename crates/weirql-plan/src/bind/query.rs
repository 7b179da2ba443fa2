//! The outer shape of a query: CTEs, set operations and `VALUES`.

use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use weirql_expr::{Expr, common_type};
use weirql_syntax::span_of;
use weirql_types::{Error, Result, Span, Zone, type_name};

use super::scope::{Binder, Clause};
use super::{Planner, grouping, order, refuse_any, rename_columns, unsupported};
use crate::{Column, Node, Plan};

impl Planner<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Plan> {
        let clauses = [
            (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (query.fetch.is_some(), "FETCH"),
            (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
        ];
        refuse_any(&clauses, query)?;
        let outer_ctes = self.ctes.len();
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let names: Vec<_> = cte.alias.columns.iter().map(|c| c.name.clone()).collect();
            let plan = rename_columns(self.query(&cte.query)?, &names)?;
            self.ctes.push((cte.alias.name.value.clone(), plan));
        }
        let plan = match (&*query.body, &query.order_by) {
            (SetExpr::Select(select), order_by) => self.select(select, order_by.as_ref())?,
            (body, None) => self.set_expr(body)?,
            (body, Some(order_by)) => {
                order::sort_all(self.set_expr(body)?, order_by, self.settings)?
            }
        };
        self.ctes.truncate(outer_ctes);
        match &query.limit_clause {
            Some(clause) => order::limit(plan, clause, self.settings),
            None => Ok(plan),
        }
    }

    fn set_expr(&mut self, body: &SetExpr) -> Result<Plan> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, right, .. } => {
                let is_distinct = match set_quantifier {
                    SetQuantifier::All => false,
                    SetQuantifier::None | SetQuantifier::Distinct => true,
                    other => return Err(unsupported(format!("UNION {other}"), &**right)),
                };
                // A long union is a tree as deep as it is long, so it is walked in a loop.
                let (mut arms, mut rest) = (Vec::new(), body);
                while let SetExpr::SetOperation {
                    op: SetOperator::Union,
                    set_quantifier: q,
                    left,
                    right,
                } = rest
                    && q == set_quantifier
                {
                    arms.push(&**right);
                    rest = left;
                }
                arms.push(rest);
                let arms =
                    arms.into_iter().rev().map(|arm| Ok((self.set_expr(arm)?, span_of(arm))));
                let all = union(arms.collect::<Result<_>>()?, self.settings.zone)?;
                if is_distinct { grouping::distinct(all, span_of(&**right)) } else { Ok(all) }
            }
            SetExpr::SetOperation { op, right, .. } => Err(unsupported(op, &**right)),
            other => Err(unsupported("this kind of query", other)),
        }
    }

    fn values(&self, values: &ast::Values) -> Result<Plan> {
        let row = |row: &[ast::Expr]| {
            let mut binder = Binder::new(&[], self.settings);
            let exprs =
                row.iter().map(|value| Ok(binder.bind(value, Clause::Rows("VALUES"))?.expr));
            let exprs: Vec<Expr> = exprs.collect::<Result<_>>()?;
            let column = |(n, expr): (i32, &Expr)| {
                Column::new(format!("col{n}"), expr.data_type().clone(), false)
            };
            let columns = (1..).zip(&exprs).map(column).collect();
            let plan = Plan::one_row().then_giving(Node::Project(vec![exprs]), columns);
            Ok((plan, row.first().and_then(span_of)))
        };
        let rows = values.rows.iter().map(|values| row(&values.content));
        union(rows.collect::<Result<_>>()?, self.settings.zone)
    }
}

/// As in Spark, the first arm gives the columns their names and their event time.
fn union(arms: Vec<(Plan, Option<Span>)>, zone: Zone) -> Result<Plan> {
    let mut columns = arms[0].0.columns.clone();
    for (arm, span) in &arms[1..] {
        if arm.columns.len() != columns.len() {
            let (first, this) = (columns.len(), arm.columns.len());
            return Err(Error::query(format!(
                "the first part has {first} columns and this has {this}"
            ))
            .with_help("give every part the same columns, in the same order")
            .at(*span));
        }
        for (column, other) in columns.iter_mut().zip(&arm.columns) {
            let common = common_type(&column.data_type, &other.data_type).ok_or_else(|| {
                let (first, this) = (type_name(&column.data_type), type_name(&other.data_type));
                Error::query(format!("`{}` is {first} before, and {this} here", column.name))
                    .with_help("CAST one of them to the other's type")
                    .at(*span)
            })?;
            column.data_type = common;
        }
    }
    columns.iter_mut().for_each(|column| column.qualifier = None);
    let widen = |(arm, span): (Plan, Option<Span>)| {
        let exprs = arm.column_exprs();
        let casts = exprs.iter().zip(&columns).map(|(e, to)| e.clone().cast(&to.data_type, zone));
        let casts: Vec<_> = casts.collect::<Result<_>>().map_err(|error| error.at(span))?;
        Ok(if casts == exprs {
            arm
        } else {
            arm.then_giving(Node::Project(vec![casts]), columns.clone())
        })
    };
    let inputs = arms.into_iter().map(widen).collect::<Result<_>>()?;
    Ok(Plan { node: Node::Union, inputs, columns })
}
