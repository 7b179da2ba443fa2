//! The `WHERE` clause.

use sqlparser::ast;
use weirql_types::Result;

use super::scope::{Binder, WHERE};
use super::{Planner, grouping};
use crate::Plan;

impl Planner<'_> {
    /// `WHERE`. As in Spark, a row that falls in several windows here is tested and kept for each.
    pub(super) fn filter(&mut self, input: Plan, condition: &ast::Expr) -> Result<Plan> {
        let columns = input.columns.clone();
        let mut binder = Binder::new(&columns, self.settings);
        let conditions = binder.conjuncts(condition, WHERE)?;
        conditions.iter().try_for_each(|condition| self.budget.spend_on_expr(&condition.expr))?;
        let filtered = grouping::assign_windows(input, &binder).filter(conditions);
        Ok(filtered.select(&(0..columns.len()).collect::<Vec<_>>()))
    }
}
