//! Prints the predicates that the optimizer derives, for `EXPLAIN`.

use arrow::array::Array;
use datafusion_common::ScalarValue;
use weirql_expr::{Expr, NamedExpr, Operation};

use crate::Column;
use crate::plan::join;

/// A predicate over `columns` that the query does not spell out, with a text for `EXPLAIN`.
pub(super) fn named(expr: Expr, columns: &[Column]) -> NamedExpr {
    NamedExpr { name: text(&expr, columns), expr }
}

fn text(expr: &Expr, columns: &[Column]) -> String {
    let list = |parts: &[Expr], separator: &str| {
        join(parts.iter().map(|part| text(part, columns)), separator)
    };
    if let Some(value) = expr.try_constant() {
        return literal(&value);
    }
    match expr.as_operation() {
        (Operation::Column(column), _) => columns[column].name.clone(),
        (Operation::And, parts) => format!("({})", list(parts, " AND ")),
        (Operation::Or, _) => format!("({})", list(&expr.disjuncts(), " OR ")),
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

/// A constant, with its strings in quotes.
fn literal(value: &ScalarValue) -> String {
    match value {
        ScalarValue::Utf8(Some(text)) => {
            format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
        }
        ScalarValue::List(list) if list.is_valid(0) => {
            let items = list.value(0);
            let item = |index| ScalarValue::try_from_array(&items, index).ok();
            format!("[{}]", join((0..items.len()).filter_map(item).map(|it| literal(&it)), ", "))
        }
        _ => value.to_string(),
    }
}
