//! Filters rows, and copies as few columns as seldom as it can.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, NullArray};
use arrow::buffer::BooleanBuffer;
use weirql_expr::{EvalContext, Expr, Program};
use weirql_types::{Result, true_rows};

use crate::{Changes, Selection, StepOutput};

/// Keeps the rows that meet every condition. One that can fail sees only the rows that met those
/// before it.
#[derive(Clone)]
pub struct Filter {
    conditions: Vec<Condition>,
    /// The columns that nothing reads afterwards. They may become untyped nulls.
    unused: Vec<usize>,
}

#[derive(Clone)]
struct Condition {
    program: Program,
    /// Whether it may also be evaluated on rows that have failed an earlier condition.
    is_pure: bool,
    /// The columns that neither it nor anything after it reads.
    unused: Vec<usize>,
}

impl Filter {
    /// The filter of these `conditions`, after which nothing reads the `unused` columns.
    pub fn new(conditions: &[Expr], unused: &BTreeSet<usize>) -> Result<Self> {
        let (mut unread, mut compiled) = (unused.clone(), Vec::new());
        for expr in conditions.iter().rev() {
            expr.visit_columns(&mut |column| _ = unread.remove(&column));
            let unused = unread.iter().copied().collect();
            compiled.push(Condition { program: expr.compile()?, is_pure: expr.is_pure(), unused });
        }
        compiled.reverse();
        Ok(Self { conditions: compiled, unused: unused.iter().copied().collect() })
    }

    pub(crate) fn run(&self, input: &Changes, now: EvalContext, out: StepOutput<'_>) -> Result<()> {
        let (mut rows, mut selections) = (input.clone(), Vec::new());
        // Which of `rows` have met the conditions since they were last copied.
        let mut passed: Option<BooleanBuffer> = None;
        for Condition { program, is_pure, unused } in &self.conditions {
            let is_few = |mask: &BooleanBuffer| mask.count_set_bits() * 2 < mask.len();
            if let Some(mask) = passed.take_if(|mask| !is_pure || is_few(mask)) {
                rows = select(rows, mask, unused, &mut selections)?;
            }
            let result = program.evaluate(&rows.rows, now)?;
            let own = true_rows(result.as_boolean());
            passed = Some(match passed {
                Some(earlier) => &earlier & &own,
                None => own,
            });
        }
        if let Some(mask) = passed {
            rows = select(rows, mask, &self.unused, &mut selections)?;
        }
        out(rows, &selections)
    }
}

/// The `rows` that are set in `mask`, without the values of the `unused` columns.
fn select(
    mut rows: Changes,
    mask: BooleanBuffer,
    unused: &[usize],
    selections: &mut Vec<Selection>,
) -> Result<Changes> {
    if mask.count_set_bits() == rows.len() {
        return Ok(rows);
    }
    if !unused.is_empty() {
        let mut columns = rows.rows.columns().to_vec();
        let absent: ArrayRef = Arc::new(NullArray::new(rows.len()));
        unused.iter().for_each(|column| columns[*column] = absent.clone());
        rows = rows.with_columns(columns)?;
    }
    let mask = BooleanArray::new(mask, None);
    let selected = rows.filter(&mask)?;
    selections.push(Selection::Mask(mask));
    Ok(selected)
}
