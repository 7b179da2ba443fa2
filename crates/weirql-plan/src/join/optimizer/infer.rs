//! Adds the predicates that others imply, each as low in the plan as it can go.
//!
//! - `(a.k = b.k AND a.x = 1) OR (a.k = b.k AND a.x = 2)` implies the key `a.k = b.k`, and the filter
//!   `a.x = 1 OR a.x = 2`.
//! - `a.k = b.k AND a.k > 5` implies `b.k > 5`.
//!
//! The predicates that they follow from stay, so any of them may be left out. None becomes a filter
//! on rows that have a watermark, since that would change which rows advance it or count as late.

use weirql_expr::{Expr, NamedExpr, Operation};
use weirql_types::Result;

use super::display::named;
use super::plain_join;
use super::predicate::{any, has_strict_equality, is_movable_between_joins, is_same, only_column};
use crate::join::conditions::only_side;
use crate::join::{Join, JoinKind};
use crate::plan::remap;
use crate::{Node, Plan, reads};

/// Each predicate can imply several, so inference stops after this many steps.
const MAX_STEPS: usize = 20_000;

pub(super) fn infer_predicates(plan: &mut Plan) -> Result<()> {
    Inference { steps_left: MAX_STEPS }.visit(plan)
}

struct Inference {
    steps_left: usize,
}

impl Inference {
    fn take_steps(&mut self, steps: usize) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        self.steps_left > 0
    }

    fn visit(&mut self, plan: &mut Plan) -> Result<()> {
        plan.inputs.iter_mut().try_for_each(|input| self.visit(input))?;
        let Some(join) = plain_join(plan).cloned() else { return Ok(()) };
        for condition in join.conditions.iter().flat_map(|it| it.expr.conjuncts()) {
            self.infer_from_disjunction(plan, &condition)?;
        }
        for pair in equal_columns(plan) {
            for side in (0..2).filter(|side| !join.kind.keeps_unmatched(1 - side)) {
                for known in constraints(&plan.inputs[side], pair[side]) {
                    self.add(&mut plan.inputs[1 - side], &remap(&known, |_| pair[1 - side]))?;
                }
            }
        }
        Ok(())
    }

    /// Adds what follows from a `condition` of the join at the root of `plan`, if it is an `OR`.
    fn infer_from_disjunction(&mut self, plan: &mut Plan, condition: &Expr) -> Result<()> {
        let mut branches: Vec<_> = condition.disjuncts().iter().map(Expr::conjuncts).collect();
        if branches.len() < 2 || !self.take_steps(branches.iter().map(Vec::len).sum()) {
            return Ok(());
        }
        let is_in = |branch: &[Expr], part: &Expr| branch.iter().any(|it| is_same(it, part));
        let mut common = branches[0].clone();
        common.retain(|part| branches.iter().all(|branch| is_in(branch, part)));
        branches.iter_mut().for_each(|branch| branch.retain(|part| !is_in(&common, part)));
        common.iter().try_for_each(|part| self.add_to_join(plan, part))?;

        let width = plan.inputs[0].columns.len();
        for side in 0..2 {
            let own = |branch: &Vec<Expr>| {
                let is_own = |it: &&Expr| only_side(it, width) == Some(side) && it.is_pure();
                Expr::all(branch.iter().filter(is_own).cloned().collect())
            };
            if let Some(parts) = branches.iter().map(own).collect::<Option<Vec<_>>>() {
                self.add_to_join(plan, &any(&parts)?)?;
            }
        }
        Ok(())
    }

    /// Adds a `condition` that every pair of the join at the root of `plan` has to meet.
    fn add_to_join(&mut self, plan: &mut Plan, condition: &Expr) -> Result<()> {
        let Some(mut join) = plain_join(plan).cloned() else { return Ok(()) };
        let width = plan.inputs[0].columns.len();
        match only_side(condition, width) {
            Some(side) if !join.kind.keeps_unmatched(side) && condition.is_pure() => {
                self.add_to_input(plan, &join, side, condition)
            }
            None if reads(condition, |_| true)
                && is_movable_between_joins(condition, plan.has_watermark())
                && !has_conjunct(&join.conditions, condition) =>
            {
                let columns = [&plan.inputs[0].columns[..], &plan.inputs[1].columns].concat();
                join.conditions.push(named(condition.clone(), &columns));
                plan.node = Node::Stateful(Box::new(join));
                self.infer_from_disjunction(plan, condition)
            }
            _ => Ok(()),
        }
    }

    /// Adds a `condition` that reads one `side` of the `join` at the root of `plan` to that side, and
    /// to the other if that has an equal column.
    fn add_to_input(
        &mut self,
        plan: &mut Plan,
        join: &Join,
        side: usize,
        condition: &Expr,
    ) -> Result<()> {
        let width = plan.inputs[0].columns.len();
        let own = remap(condition, |column| column - side * width);
        self.add(&mut plan.inputs[side], &own)?;
        let column = only_column(&own).filter(|_| !join.kind.keeps_unmatched(1 - side));
        match equal_columns(plan).into_iter().find(|pair| Some(pair[side]) == column) {
            Some(pair) => self.add(&mut plan.inputs[1 - side], &remap(&own, |_| pair[1 - side])),
            None => Ok(()),
        }
    }

    /// Adds a `condition` without which no row of `plan` has a part in the result.
    fn add(&mut self, plan: &mut Plan, condition: &Expr) -> Result<()> {
        if !self.take_steps(1) || self.add_below(plan, condition)? || plan.has_watermark() {
            return Ok(());
        }
        let condition = named(condition.clone(), &plan.columns);
        match &mut plan.node {
            Node::Filter(conditions) => conditions.push(condition),
            _ => *plan = std::mem::replace(plan, Plan::one_row()).filter(vec![condition]),
        }
        Ok(())
    }

    /// The same, or false if the condition cannot go into or below the root of `plan`.
    fn add_below(&mut self, plan: &mut Plan, condition: &Expr) -> Result<bool> {
        if let Some(join) = plain_join(plan).cloned() {
            let condition = remap(condition, |column| join.output[column]);
            match only_side(&condition, plan.inputs[0].columns.len()) {
                Some(side) if !join.kind.keeps_unmatched(1 - side) => {
                    self.add_to_input(plan, &join, side, &condition)?;
                }
                None if join.kind == JoinKind::Inner => self.add_to_join(plan, &condition)?,
                _ => return Ok(false),
            }
            return Ok(true);
        }
        match &plan.node {
            Node::Filter(own) if has_conjunct(own, condition) => {}
            Node::Filter(_) => return self.add_below(&mut plan.inputs[0], condition),
            Node::Union => plan.inputs.iter_mut().try_for_each(|it| self.add(it, condition))?,
            _ if reads(condition, |column| copied_column(plan, column).is_none()) => {
                return Ok(false);
            }
            _ => {
                let below = remap(condition, |it| copied_column(plan, it).unwrap_or(it));
                self.add(&mut plan.inputs[0], &below)?;
            }
        }
        Ok(true)
    }
}

fn has_conjunct(conditions: &[NamedExpr], conjunct: &Expr) -> bool {
    conditions.iter().flat_map(|it| it.expr.conjuncts()).any(|it| is_same(&it, conjunct))
}

/// The pairs of columns, one of each input, that the join at the root of `plan` compares with `=`.
fn equal_columns(plan: &Plan) -> Vec<[usize; 2]> {
    let Some(join) = plain_join(plan) else { return Vec::new() };
    let classified = join.classify_conditions(&plan.inputs);
    let pair = |key: &usize| {
        let [left, right] = [0, 1].map(|side| &classified.keys[side][*key]);
        has_strict_equality(left.data_type()).then_some([left.as_column()?, right.as_column()?])
    };
    classified.strict_keys.iter().filter_map(pair).collect()
}

/// For a projection or a key of an aggregate, the input column that `column` is a copy of.
fn copied_column(plan: &Plan, column: usize) -> Option<usize> {
    let expr = match &plan.node {
        Node::Project(lists) if lists.len() == 1 => &lists[0][column],
        Node::Aggregate(aggregate) => {
            let key = aggregate.keys.get(column.checked_sub(aggregate.window.iter().len())?)?;
            has_strict_equality(key.data_type()).then_some(key)?
        }
        _ => return None,
    };
    expr.as_column()
}

/// The predicates on `column` alone that every row of `plan` meets. They may give it any number.
fn constraints(plan: &Plan, column: usize) -> Vec<Expr> {
    if let Some(join) = plain_join(plan) {
        let (column, width) = (join.output[column], plan.inputs[0].columns.len());
        let side = usize::from(column >= width);
        return match join.kind.keeps_unmatched(1 - side) {
            true => Vec::new(),
            false => constraints(&plan.inputs[side], column - side * width),
        };
    }
    match &plan.node {
        Node::Filter(conditions) => {
            // A join leaves out null keys by itself.
            let is_useful = |it: &Expr| {
                only_column(it) == Some(column)
                    && !matches!(it.as_operation().0, Operation::Call("is not null"))
                    && it.is_pure()
            };
            let own = conditions.iter().flat_map(|it| it.expr.conjuncts()).filter(is_useful);
            constraints(&plan.inputs[0], column).into_iter().chain(own).collect()
        }
        Node::Watermark { .. } => constraints(&plan.inputs[0], column),
        _ => copied_column(plan, column).map_or(Vec::new(), |it| constraints(&plan.inputs[0], it)),
    }
}
