//! Subqueries in expressions, which become joins.

use std::ops::ControlFlow;

use sqlparser::ast::{self, Visit, Visitor};
use weirql_expr::{Expr, Named};
use weirql_syntax::span_of;
use weirql_types::{Error, Result};

use super::scope::{Binder, Clause, formula, formula_in};
use super::select::Block;
use super::{Planner, grouping};
use crate::budget::check_depth;
use crate::join::{Join, Kind};
use crate::plan::remap;
use crate::{Column, Plan};

/// A subquery whose value has been made a function of the input's columns.
pub(super) struct Attached {
    pub(super) sql: ast::Expr,
    pub(super) value: Named,
    /// If that value is the same for every row, the plan of one column that gives it.
    pub(super) constant: Option<Plan>,
}

/// The second input of a join, and the conditions over the columns of both.
struct Partners {
    plan: Plan,
    conditions: Vec<Named>,
}

/// `IN` or `EXISTS`.
struct Test {
    /// The rows that make it true.
    matches: Partners,
    /// For `IN`, the rows that make it null if none does.
    doubts: Option<Partners>,
    is_negated: bool,
    name: String,
}

/// Finds the subqueries that are in no other.
#[derive(Default)]
struct Finder {
    depth: usize,
    found: Vec<ast::Expr>,
}

impl Visitor for Finder {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        let is_subquery = matches!(
            expr,
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. }
        );
        if is_subquery && self.depth == 0 && !self.found.contains(expr) {
            self.found.push(expr.clone());
        }
        ControlFlow::Continue(())
    }
}

impl Planner<'_> {
    /// Joins the subqueries in `exprs` to `input`, as hidden columns.
    pub(super) fn attach_subqueries<'e>(
        &mut self,
        mut input: Plan,
        mut exprs: impl Iterator<Item = &'e ast::Expr>,
    ) -> Result<(Plan, Vec<Attached>)> {
        let (mut finder, mut attached) = (Finder::default(), Vec::new());
        _ = exprs.try_for_each(|expr| expr.visit(&mut finder));
        check_depth(4 * finder.found.len())?;
        for sql in finder.found {
            let (span, width) = (span_of(&sql), input.columns.len());
            let (value, constant);
            if let ast::Expr::Subquery(query) = &sql {
                let block = self.block(query, &input.columns)?;
                check_width(&block, 1).map_err(|error| error.at(span))?;
                let Partners { plan, conditions } = Partners::of(block, width);
                constant = conditions.is_empty().then(|| plan.clone());
                input = Join::of(Kind::Only, [input, plan], conditions, None, span);
                value =
                    Named { expr: input.column_expr(width), name: "scalarsubquery()".to_owned() };
            } else {
                let Test { matches, doubts, is_negated, name } = self.test(&input, &sql, true)?;
                let mut marks = Vec::new();
                for partners in [matches].into_iter().chain(doubts) {
                    input = partners.mark(input, width, span);
                    marks.push(input.column_expr(input.columns.len() - 1));
                }
                let holds = if marks.len() == 1 {
                    "x IS NOT NULL"
                } else {
                    "CASE WHEN x THEN true WHEN y THEN NULL ELSE false END"
                };
                let sql = if is_negated { format!("NOT ({holds})") } else { holds.to_owned() };
                (value, constant) =
                    (Named { expr: formula(&sql, &marks.iter().collect::<Vec<_>>())?, name }, None);
            }
            for column in &mut input.columns[width..] {
                *column = Column {
                    is_hidden: true,
                    ..Column::new(&value.name, column.data_type.clone(), false)
                };
            }
            self.budget.spend(input.columns.len())?;
            attached.push(Attached { sql, value, constant });
        }
        Ok((input, attached))
    }

    /// The rows of `input` for which `IN` or `EXISTS` is true or, if `negated`, false.
    pub(super) fn membership(
        &mut self,
        input: Plan,
        sql: &ast::Expr,
        negated: bool,
    ) -> Result<Plan> {
        let is_written_negated = matches!(
            sql,
            ast::Expr::InSubquery { negated: true, .. } | ast::Expr::Exists { negated: true, .. }
        );
        let is_anti = negated != is_written_negated;
        let Test { matches, doubts, .. } = self.test(&input, sql, is_anti)?;
        let kind = if is_anti { Kind::Anti } else { Kind::Semi };
        let join = |input, it: Partners| {
            Join::of(kind, [input, it.plan], it.conditions, None, span_of(sql))
        };
        let joined = [matches].into_iter().chain(doubts).fold(input, join);
        self.budget.spend_on_plan(&joined).map(|()| joined)
    }

    fn test(&mut self, input: &Plan, sql: &ast::Expr, minds_nulls: bool) -> Result<Test> {
        let width = input.columns.len();
        let (value, query, is_negated) = match sql {
            ast::Expr::InSubquery { expr, subquery, negated } => (expr, subquery, *negated),
            ast::Expr::Exists { subquery, negated } => {
                let matches = Partners::of(self.block(subquery, &input.columns)?, width);
                return Ok(Test {
                    matches,
                    doubts: None,
                    is_negated: *negated,
                    name: "exists()".to_owned(),
                });
            }
            _ => return Err(Error::internal("a test is neither IN nor EXISTS")),
        };
        let written = if let ast::Expr::Tuple(values) = &**value {
            &values[..]
        } else {
            std::slice::from_ref(&**value)
        };
        let mut binder = Binder::new(&input.columns, self.settings);
        let values =
            written.iter().map(|value| binder.bind(value, Clause::Rows("the operand of IN")));
        let values: Vec<_> = values.collect::<Result<_>>()?;
        let block = self.block(query, &input.columns)?;
        check_width(&block, values.len()).map_err(|error| error.at(span_of(sql)))?;
        let mut matches = Partners::of(block, width);
        let doubts = match &values[..] {
            _ if !minds_nulls => None,
            [value] => Some(matches.doubts(value, width)?),
            _ => {
                return Err(Error::query(
                    "IN with several values cannot be negated, or be part of a larger expression",
                )
                .with_help("use EXISTS or NOT EXISTS")
                .at(span_of(sql)));
            }
        };
        for (index, Named { expr, name }) in values.iter().enumerate() {
            let column = &matches.plan.columns[index];
            let theirs = Expr::column(width + index, column.data_type.clone());
            let equal = formula_in(self.settings.zone, "x = y", &[expr, &theirs]);
            let equal = equal.map_err(|error| {
                Error::query(error.message())
                    .with_help("CAST one to the other's type")
                    .at(span_of(sql))
            })?;
            matches
                .conditions
                .push(Named { expr: equal, name: format!("({name} = {})", column.name) });
        }
        Ok(Test {
            matches,
            doubts,
            is_negated,
            name: format!("({} IN (listquery()))", values[0].name),
        })
    }
}

impl Partners {
    /// The rows of a subquery, as the partners of an input with `width` columns.
    fn of(Block { plan, mut correlated, .. }: Block, width: usize) -> Self {
        let own = plan.columns.len();
        let turned = |column: usize| column.checked_sub(own).unwrap_or(width + column);
        correlated.iter_mut().for_each(|condition| condition.expr = remap(&condition.expr, turned));
        Self { plan, conditions: correlated }
    }

    /// Those whose first column is neither equal nor unequal to `value`. All that matters of that
    /// column is whether it is null, so there are few.
    fn doubts(&self, value: &Named, width: usize) -> Result<Self> {
        let mut read = Vec::new();
        self.conditions.iter().for_each(|it| {
            it.expr.visit_columns(&mut |column| read.extend(column.checked_sub(width)))
        });
        read.sort_unstable();
        read.dedup();
        let is_null = formula("x IS NULL", &[&self.plan.column_expr(0)])?;
        let name = format!("({} IS NULL)", self.plan.columns[0].name);
        let theirs = Expr::column(width + read.len(), is_null.data_type().clone());
        let plan = self
            .plan
            .clone()
            .with_columns([(Column::new(&name, theirs.data_type().clone(), false), is_null)]);
        let plan = grouping::distinct(
            plan.select(&[&read[..], &[self.plan.columns.len()]].concat()),
            None,
        )?;
        let moved = |column: usize| {
            column.checked_sub(width).map_or(column, |own| width + crate::prune::place(&read, own))
        };
        let mut conditions: Vec<_> = self
            .conditions
            .iter()
            .map(|it| Named { expr: remap(&it.expr, moved), ..it.clone() })
            .collect();
        let expr = formula("x IS NULL OR y", &[&value.expr, &theirs])?;
        conditions.push(Named { expr, name: format!("(({} IS NULL) OR {name})", value.name) });
        Ok(Self { plan, conditions })
    }

    /// `input`, which had `width` columns when these were made, with a last column that is true for
    /// a row that has a partner.
    fn mark(mut self, input: Plan, width: usize, span: Option<weirql_types::Span>) -> Plan {
        let added = input.columns.len() - width;
        let moved = |column: usize| if column < width { column } else { column + added };
        self.conditions
            .iter_mut()
            .for_each(|condition| condition.expr = remap(&condition.expr, moved));
        let truth = Expr::literal(true.into());
        let marked = self
            .plan
            .with_columns([(Column::new("true", truth.data_type().clone(), false), truth)]);
        Join::of(Kind::Any, [input, marked], self.conditions, None, span)
    }
}

fn check_width(block: &Block, wanted: usize) -> Result<()> {
    if block.visible == wanted {
        return Ok(());
    }
    Err(Error::query(format!(
        "the subquery has {} columns where {wanted} is needed",
        block.visible
    ))
    .with_help("select only what is compared or used"))
}
