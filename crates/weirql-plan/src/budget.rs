//! Bounds the size of a plan, which can be exponential in that of its SQL: a CTE, a view or an
//! alias is written out in full each time that it is used.

use arrow::datatypes::DataType;
use weirql_expr::Expr;
use weirql_types::{Error, Result};

use crate::Plan;

/// In units of about one column or one operation.
const MAX_SIZE: usize = 4_000_000;
const NODE_SIZE: usize = 16;

/// Plans, expressions and types are walked by recursion. Each level of SQL makes up to a few of
/// theirs, and 256 levels of SQL must fit.
const MAX_DEPTH: usize = 2048;

/// What is left for one query to spend.
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(MAX_SIZE)
    }

    pub(crate) fn spend(&mut self, size: usize) -> Result<()> {
        self.0 = self.0.checked_sub(size).ok_or_else(|| {
            Error::query(format!("written out in full, the query has more than {MAX_SIZE} parts"))
                .with_help(
                    "a CTE, view or alias counts each time it is used; use the large ones once",
                )
        })?;
        Ok(())
    }

    pub(crate) fn spend_on_plan(&mut self, plan: &Plan) -> Result<()> {
        self.plan(plan, 0)
    }

    pub(crate) fn spend_on_expr(&mut self, expr: &Expr) -> Result<()> {
        self.data_type(expr.data_type(), 0)?;
        self.expr(expr, 0)
    }

    fn plan(&mut self, plan: &Plan, depth: usize) -> Result<()> {
        check_depth(depth)?;
        self.spend(NODE_SIZE + plan.columns.len())?;
        plan.node.exprs().iter().try_for_each(|expr| self.expr(expr, 0))?;
        plan.inputs.iter().try_for_each(|input| self.plan(input, depth + 1))
    }

    fn expr(&mut self, expr: &Expr, depth: usize) -> Result<()> {
        check_depth(depth)?;
        self.spend(1)?;
        arguments(expr).iter().try_for_each(|argument| self.expr(argument, depth + 1))
    }

    fn data_type(&mut self, data_type: &DataType, depth: usize) -> Result<()> {
        check_depth(depth)?;
        let parts = match data_type {
            DataType::List(item) | DataType::Map(item, _) => std::slice::from_ref(item),
            DataType::Struct(fields) => fields,
            _ => &[],
        };
        self.spend(parts.len())?;
        parts.iter().try_for_each(|part| self.data_type(part.data_type(), depth + 1))
    }
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::query(format!(
            "written out in full, the query is more than {MAX_DEPTH} steps deep"
        ))
        .with_help("shorten the chain of subqueries, CTEs, views, unions or aliases"));
    }
    Ok(())
}

fn arguments(expr: &Expr) -> Vec<Expr> {
    let (mut arguments, mut is_root) = (Vec::new(), true);
    _ = expr.rewrite(&mut |part| {
        (!std::mem::take(&mut is_root)).then(|| {
            arguments.push(part.clone());
            part.clone()
        })
    });
    arguments
}
