//! Takes predicates apart, puts them together, and tells which may be moved.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use weirql_expr::{Expr, NamedExpr, Operation};
use weirql_types::Result;

use crate::Column;
use crate::builtin_expr::builtin_expr;
use crate::plan::join;

/// Whether a condition of a join may be evaluated on any row. It must be pure, except that the
/// offsets in a range of times may overflow if the join `has_watermark`. Such a range has to be in
/// the join to bound its state.
pub(super) fn is_movable_between_joins(condition: &Expr, has_watermark: bool) -> bool {
    condition.conjuncts().iter().all(|part| match part.as_comparison() {
        Some((left, "<" | "<=", right)) if has_watermark => {
            [left, right].iter().all(|it| it.as_shifted_time().0.is_pure())
        }
        _ => part.is_pure(),
    })
}

pub(super) fn constant(expr: &Expr) -> Option<ScalarValue> {
    match expr.as_operation().0 {
        Operation::Lambda => None,
        _ => expr.constant().ok().flatten(),
    }
}

/// The one column that `expr` reads.
pub(super) fn only_column(expr: &Expr) -> Option<usize> {
    let (mut first, mut are_several) = (None, false);
    expr.visit_columns(&mut |column| are_several |= *first.get_or_insert(column) != column);
    first.filter(|_| !are_several)
}

/// Whether no predicate tells equal values of this type apart, as one can tell -0.0 from 0.0.
pub(super) fn has_strict_equality(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested()
}

/// Whether two predicates differ at most in the direction of a comparison.
pub(super) fn is_same(a: &Expr, b: &Expr) -> bool {
    match (a.as_comparison(), b.as_comparison()) {
        (Some(a), Some(b)) => a == b || matches!(a.1, "=" | "<=>") && a == (b.2, b.1, b.0),
        _ => a == b,
    }
}

/// The parts of a condition of which one must hold.
pub(super) fn disjuncts(condition: &Expr) -> Vec<Expr> {
    match condition.as_operation() {
        (Operation::Or, parts) => parts.iter().flat_map(disjuncts).collect(),
        _ => vec![condition.clone()],
    }
}

/// The condition that one of these holds. There is at least one.
pub(super) fn any(conditions: &[Expr]) -> Result<Expr> {
    if let [only] = conditions {
        return Ok(only.clone());
    }
    let (left, right) = conditions.split_at(conditions.len() / 2);
    builtin_expr("x OR y", &[&any(left)?, &any(right)?])
}

/// A predicate over `columns` that the query does not spell out, with a text for `EXPLAIN`.
pub(super) fn named(expr: Expr, columns: &[Column]) -> NamedExpr {
    NamedExpr { name: text(&expr, columns), expr }
}

fn text(expr: &Expr, columns: &[Column]) -> String {
    let list = |parts: &[Expr], separator: &str| {
        join(parts.iter().map(|part| text(part, columns)), separator)
    };
    if let Some(value) = constant(expr) {
        return value.to_string();
    }
    match expr.as_operation() {
        (Operation::Column(column), _) => columns[column].name.clone(),
        (Operation::And, parts) => format!("({})", list(parts, " AND ")),
        (Operation::Or, _) => format!("({})", list(&disjuncts(expr), " OR ")),
        (Operation::Call(key), parts) => match (key.split(" in ").next().unwrap_or(key), parts) {
            ("cast", [value]) => text(value, columns),
            ("not", _) => format!("(NOT {})", list(parts, "")),
            (test @ ("is null" | "is not null"), _) => {
                format!("({} {})", list(parts, ""), test.to_uppercase())
            }
            (symbol @ ("=" | "<=>" | "<" | "<=" | ">" | ">=" | "+" | "-" | "in" | "like"), _) => {
                format!("({})", list(parts, &format!(" {} ", symbol.to_uppercase())))
            }
            (function, _) => format!("{function}({})", list(parts, ", ")),
        },
        (other, parts) => format!("{}({})", format!("{other:?}").to_lowercase(), list(parts, ", ")),
    }
}
