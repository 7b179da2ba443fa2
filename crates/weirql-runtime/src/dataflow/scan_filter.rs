//! Derives what a scan may leave unread from the steps at the head of its chain.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use weirql_expr::{EvalContext, Expr, Operation};
use weirql_formats::read::{Comparison, PruningPredicate, ScanCondition, ScanFilter};
use weirql_plan::reads;
use weirql_types::Result;

/// A longer `IN` list is not tested against statistics.
const MAX_IN_LIST: usize = 256;

/// The first filter of a chain and a watermark before it, over the columns that enter the chain.
///
/// Nothing else before that filter can fail, or has any effect but a count of rows.
#[derive(Clone, Default)]
pub(super) struct PushdownCandidates {
    conditions: Vec<Expr>,
    watermark: Option<HeadWatermark>,
}

/// A watermark that the rows pass before they are filtered.
#[derive(Clone, Copy)]
pub(super) struct HeadWatermark {
    pub(super) column: usize,
    pub(super) clause: usize,
    pub(super) max_lead: Option<i64>,
    /// Whether nothing else reads the column.
    pub(super) is_unused: bool,
}

/// What a scan is told of the head of its chain.
#[derive(Clone)]
pub(super) struct PushdownPlan {
    pub(super) filter: Arc<ScanFilter>,
    pub(super) watermark: Option<HeadWatermark>,
}

impl PushdownCandidates {
    /// That of a chain which starts with a filter. A condition that can fail must see all the rows
    /// that reach it, so it and those after it are left out.
    pub(super) fn of_filter(conditions: &[Expr]) -> Self {
        let conditions =
            conditions.iter().flat_map(Expr::conjuncts).take_while(Expr::is_pure).collect();
        Self { conditions, watermark: None }
    }

    /// The same with a watermark in front.
    pub(super) fn prepend_watermark(self, watermark: HeadWatermark) -> Self {
        let conditions = if self.watermark.is_none() { self.conditions } else { Vec::new() };
        Self { conditions, watermark: Some(watermark) }
    }

    /// The same with a projection to `list` in front.
    pub(super) fn prepend_projection(self, list: &[Expr]) -> Self {
        let watermark = self.watermark.map(|watermark| {
            let column = list[watermark.column].as_column()?;
            let readers = list.iter().filter(|expr| reads(expr, |read| read == column)).count();
            let is_unused = watermark.is_unused && readers == 1;
            Some(HeadWatermark { column, is_unused, ..watermark })
        });
        let is_empty = self.conditions.is_empty() && self.watermark.is_none();
        if is_empty || matches!(watermark, Some(None)) || !list.iter().all(Expr::is_pure) {
            return Self::default();
        }
        let on_input = |condition: &Expr| {
            let is_computed = reads(condition, |column| list[column].as_column().is_none());
            let replace = &mut |part: &Expr| part.as_column().map(|column| list[column].clone());
            (!is_computed).then(|| condition.rewrite(replace))
        };
        let conditions = self.conditions.iter().filter_map(on_input).collect();
        Self { conditions, watermark: watermark.flatten() }
    }

    /// What it lets a scan of `width` columns skip, if anything. The name of the file follows those.
    pub(super) fn compile(&self, width: usize) -> Result<Option<PushdownPlan>> {
        let decoded = self.conditions.iter().filter(|it| !reads(it, |column| column >= width));
        let conditions: Vec<_> = decoded.map(scan_condition).collect::<Result<_>>()?;
        let is_of_use = !conditions.is_empty() || self.watermark.is_some_and(|it| it.is_unused);
        let filter = Arc::new(ScanFilter { conditions });
        Ok(is_of_use.then_some(PushdownPlan { filter, watermark: self.watermark }))
    }
}

fn scan_condition(condition: &Expr) -> Result<ScanCondition> {
    let (mut columns, program) = (BTreeSet::new(), condition.compile()?);
    condition.visit_columns(&mut |column| _ = columns.insert(column));
    Ok(ScanCondition {
        columns: columns.into_iter().collect(),
        evaluate: Box::new(move |rows| {
            Ok(program.evaluate(rows, EvalContext::default())?.as_boolean().clone())
        }),
        predicate: pruning_predicate(condition),
    })
}

fn pruning_predicate(condition: &Expr) -> PruningPredicate {
    let known = match condition.as_operation() {
        (Operation::And, parts) => {
            Some(PruningPredicate::And(parts.iter().map(pruning_predicate).collect()))
        }
        (Operation::Or, parts) => {
            Some(PruningPredicate::Or(parts.iter().map(pruning_predicate).collect()))
        }
        (Operation::Call("is null"), [value]) => value.as_column().map(PruningPredicate::IsNull),
        (Operation::Call("is not null"), [value]) => {
            value.as_column().map(PruningPredicate::IsNotNull)
        }
        (Operation::Call("in"), [value, list]) => in_list(value, list),
        _ => comparison(condition),
    };
    known.unwrap_or(PruningPredicate::Unknown)
}

fn comparison(condition: &Expr) -> Option<PruningPredicate> {
    let (left, symbol, right) = condition.as_comparison()?;
    let (forward, backward) = match symbol {
        "=" => (Comparison::Equal, Comparison::Equal),
        "<" => (Comparison::Less, Comparison::Greater),
        "<=" => (Comparison::LessOrEqual, Comparison::GreaterOrEqual),
        _ => return None,
    };
    let compare = |column: &Expr, comparison, other: &Expr| {
        let (index, value) = (column.as_column()?, constant(other)?);
        let is_comparable = value.data_type() == column.data_type();
        is_comparable.then(|| PruningPredicate::Compare(index, comparison, value))
    };
    compare(left, forward, right).or_else(|| compare(right, backward, left))
}

fn in_list(value: &Expr, list: &Expr) -> Option<PruningPredicate> {
    let (column, items) = (value.as_column()?, constant(list)?.as_list_opt::<i32>()?.value(0));
    let equals = |item| PruningPredicate::Compare(column, Comparison::Equal, items.slice(item, 1));
    (items.len() <= MAX_IN_LIST && items.data_type() == value.data_type())
        .then(|| PruningPredicate::Or((0..items.len()).map(equals).collect()))
}

/// The value of a constant, as one row.
fn constant(expr: &Expr) -> Option<ArrayRef> {
    expr.try_constant()?.to_array().ok()
}
