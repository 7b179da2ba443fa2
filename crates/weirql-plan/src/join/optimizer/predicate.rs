//! Takes predicates apart, puts them together, and tells which may be moved.

use arrow::datatypes::DataType;
use weirql_expr::Expr;
use weirql_types::Result;

use crate::builtin_expr::builtin_expr;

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

/// The condition that one of these holds. There is at least one.
pub(super) fn any(conditions: &[Expr]) -> Result<Expr> {
    if let [only] = conditions {
        return Ok(only.clone());
    }
    let (left, right) = conditions.split_at(conditions.len() / 2);
    builtin_expr("x OR y", &[&any(left)?, &any(right)?])
}
