//! Finds the subexpressions that occur more than once, so that each is evaluated once.

use std::collections::HashMap;

use crate::expr::{Expr, ExprKind};

/// Hashing every subexpression takes quadratic time, so larger expressions are left as they are.
const MAX_SIZE: usize = 1000;

/// An expression that is split into its repeated parts and the rest.
pub(crate) struct CommonSubexpressions {
    pub(crate) parts: Vec<Expr>,
    /// Reads the parts as the columns from `first_column` on.
    pub(crate) rest: Expr,
    pub(crate) first_column: usize,
}

impl CommonSubexpressions {
    /// Takes the largest repeated parts that every row reaches, if there are any.
    pub(crate) fn of(expr: &Expr) -> Option<Self> {
        if expr.size() > MAX_SIZE {
            return None;
        }
        let (mut counts, mut parts) = (HashMap::new(), Vec::new());
        count(expr, &mut counts);
        choose(expr, &counts, &mut parts);
        if parts.is_empty() {
            return None;
        }
        let mut first_column = 0;
        expr.visit_columns(&mut |index| first_column = first_column.max(index + 1));
        let rest = expr.rewrite(&mut |part| {
            let place = parts.iter().position(|chosen| chosen == part)?;
            Some(Expr::column(first_column + place, part.data_type().clone()))
        });
        Some(Self { parts, rest, first_column })
    }
}

fn count<'a>(expr: &'a Expr, counts: &mut HashMap<&'a Expr, usize>) {
    if expr.args().is_empty() || expr.is_constant() || expr.is_lambda() {
        return;
    }
    if !expr.is_random() {
        *counts.entry(expr).or_default() += 1;
    }
    expr.args().iter().for_each(|arg| count(arg, counts));
}

fn choose(expr: &Expr, counts: &HashMap<&Expr, usize>, parts: &mut Vec<Expr>) {
    if counts.get(expr).is_some_and(|count| *count > 1) {
        if !parts.contains(expr) {
            parts.push(expr.clone());
        }
        return;
    }
    let unconditional = match expr.kind() {
        ExprKind::Call(_) => expr.args().len(),
        ExprKind::And | ExprKind::Or | ExprKind::Coalesce | ExprKind::Case => 1,
        _ => 0,
    };
    expr.args().iter().take(unconditional).for_each(|arg| choose(arg, counts, parts));
}
