//! The `WHERE` clause.

use sqlparser::ast;
use weirql_expr::Named;
use weirql_types::{Error, Result};

use super::scope::{Binder, WHERE, split};
use super::{Planner, grouping};
use crate::plan::remap;
use crate::{Column, Plan, reads};

impl Planner<'_> {
    /// `WHERE`. As in Spark, a row that falls in several windows here is tested and kept for each.
    ///
    /// The conditions that read the `outer` columns of an enclosing query are given apart, over the
    /// columns of `input` and then those.
    pub(super) fn filter(
        &mut self,
        input: Plan,
        condition: &ast::Expr,
        outer: &[Column],
    ) -> Result<(Plan, Vec<Named>)> {
        let is_membership = |(part, _): &(&ast::Expr, bool)| {
            matches!(part, ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. })
        };
        let (memberships, parts): (Vec<_>, Vec<_>) =
            split(condition).into_iter().partition(is_membership);
        let width = input.columns.len();
        let (input, subqueries) =
            self.attach_subqueries(input, parts.iter().map(|(part, _)| *part))?;
        let own = input.columns.len();
        let hidden = outer.iter().map(|column| Column { is_hidden: true, ..column.clone() });
        let columns: Vec<_> = input.columns.iter().cloned().chain(hidden).collect();
        let mut binder = Binder::new(&columns, self.settings);
        binder.subqueries = &subqueries;
        let (mut conditions, mut correlated) = (Vec::new(), Vec::new());
        for part in parts {
            let Named { expr, name } = binder.conjunct(part, WHERE)?;
            self.budget.spend_on_expr(&expr)?;
            if !reads(&expr, |column| (own..columns.len()).contains(&column)) {
                conditions.push(Named { expr: remap(&expr, |column| column.min(own)), name });
            } else if reads(&expr, |column| {
                (width..own).contains(&column) || column == columns.len()
            }) {
                return Err(Error::query(
                    "a condition that reads the outer query cannot hold a subquery or a window",
                )
                .with_help("select that in a subquery in FROM")
                .at(weirql_syntax::span_of(part.0)));
            } else {
                let expr =
                    remap(&expr, |column| if column < own { column } else { column - own + width });
                correlated.push(Named { expr, name });
            }
        }
        let filtered =
            grouping::assign_windows(input, &binder).filter(conditions).first_columns(width);
        let test = |plan, (test, negated)| self.membership(plan, test, negated);
        Ok((memberships.into_iter().try_fold(filtered, test)?, correlated))
    }
}
