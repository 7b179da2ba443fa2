//! Adjacent inner, semi and anti joins as relations and predicates, which can be joined in any order.

use arrow::datatypes::DataType;
use weirql_expr::{Expr, NamedExpr};
use weirql_types::Result;

use super::display::named;
use super::plain_join;
use super::predicate::is_movable_between_joins;
use crate::builtin_expr::builtin_expr;
use crate::join::conditions::cross_side_comparison;
use crate::join::{Join, JoinKind};
use crate::plan::{pick, remap};
use crate::{Column, Node, Plan};

/// A set of a graph's relations, with one bit for each.
pub(super) type RelationSet = u64;

/// Expressions number the columns of all the relations, one relation after another.
pub(super) struct JoinGraph<'a> {
    root: &'a Plan,
    pub(super) relations: Vec<Relation<'a>>,
    pub(super) predicates: Vec<Predicate>,
    /// The sides of the equalities, each once.
    pub(super) operands: Vec<Operand>,
    /// The order that the plan has.
    pub(super) tree: JoinTree,
    columns: Vec<Column>,
    /// The columns of the root.
    output: Vec<usize>,
}

pub(super) struct Relation<'a> {
    pub(super) plan: &'a Plan,
    pub(super) first_column: usize,
    /// The join whose right input it is, if that is a semi or anti join.
    pub(super) semi_join: Option<SemiJoin>,
}

pub(super) struct SemiJoin {
    pub(super) kind: JoinKind,
    pub(super) conditions: Vec<NamedExpr>,
    /// The relations that its left input must have.
    pub(super) needs: RelationSet,
}

/// A condition of an inner join.
pub(super) struct Predicate {
    condition: NamedExpr,
    /// It is tested as soon as these are joined.
    needs: RelationSet,
    /// Its two operands, if it can be a key.
    pub(super) equality: Option<[usize; 2]>,
    /// Whether it can fail. It then needs all the relations that the query joins before it, and is
    /// tested after the join, so that it sees no row that it did not see as written.
    pub(super) is_guarded: bool,
}

pub(super) struct Operand {
    pub(super) expr: Expr,
    pub(super) relations: RelationSet,
    /// The first of the operands that it equals, directly or through others.
    pub(super) class: usize,
}

#[derive(Clone)]
pub(super) enum JoinTree {
    Relation(usize),
    /// The input that probes, and the one that is hashed.
    Join(Box<[JoinTree; 2]>),
}

/// Whether the root of `plan` can be part of a graph, which takes semi and anti joins only if it is
/// ordered `by_cost`.
pub(super) fn is_graph_node(plan: &Plan, by_cost: bool) -> bool {
    let Some(join) = plain_join(plan) else { return copied_columns(plan).is_some() };
    let mut conditions = join.conditions.iter().map(|it| &it.expr);
    match join.kind {
        JoinKind::Inner => conditions.all(|condition| can_be_placed(condition, &plan.inputs)),
        JoinKind::Semi | JoinKind::Anti => by_cost && conditions.all(Expr::is_pure),
        _ => false,
    }
}

/// Whether a condition of an inner join of `inputs` has a place in every order. A key or a range of
/// times is computed for all the rows of an input, so one that can fail may not get more rows.
fn can_be_placed(condition: &Expr, inputs: &[Plan]) -> bool {
    let has_watermark = inputs.iter().any(Plan::has_watermark);
    let is_safe = |part: &Expr| match cross_side_comparison(part, inputs[0].columns.len()) {
        _ if is_movable_between_joins(part, has_watermark) => true,
        Some((side, [first, second], "=" | "<=>")) => {
            part == condition
                && (first.is_pure() || is_cross_product(&inputs[side]))
                && (second.is_pure() || is_cross_product(&inputs[1 - side]))
        }
        Some((_, [first, _], _)) => !matches!(first.data_type(), DataType::Timestamp(..)),
        None => true,
    };
    condition.is_deterministic() && condition.conjuncts().iter().all(is_safe)
}

/// Whether no join at the top of `plan` leaves out a row of its inputs.
fn is_cross_product(plan: &Plan) -> bool {
    match plain_join(plan) {
        Some(join) if join.kind == JoinKind::Inner => {
            join.conditions.is_empty() && plan.inputs.iter().all(is_cross_product)
        }
        Some(join) => join.kind.outputs_both_sides(),
        None => copied_columns(plan).is_none() || is_cross_product(&plan.inputs[0]),
    }
}

/// The input columns that a projection outputs, if it computes nothing.
fn copied_columns(plan: &Plan) -> Option<Vec<usize>> {
    let Node::Project(lists) = &plan.node else { return None };
    let [list] = &lists[..] else { return None };
    list.iter().map(Expr::as_column).collect()
}

impl JoinTree {
    pub(super) fn join(self, right: Self) -> Self {
        Self::Join(Box::new([self, right]))
    }

    pub(super) fn relations(&self) -> RelationSet {
        match self {
            Self::Relation(index) => 1 << index,
            Self::Join(inputs) => inputs[0].relations() | inputs[1].relations(),
        }
    }
}

pub(super) fn is_subset(part: RelationSet, whole: RelationSet) -> bool {
    part & !whole == 0
}

impl Predicate {
    /// Whether it is tested when these two are joined.
    pub(super) fn joins(&self, left: RelationSet, right: RelationSet) -> bool {
        is_subset(self.needs, left | right) && self.needs & left != 0 && self.needs & right != 0
    }
}

impl<'a> JoinGraph<'a> {
    /// None if it has more relations than a [`RelationSet`] holds.
    pub(super) fn of(root: &'a Plan, by_cost: bool) -> Option<Self> {
        let (relations, predicates, operands, columns, output) = Default::default();
        let tree = JoinTree::Relation(0);
        let mut graph = Self { root, relations, predicates, operands, tree, columns, output };
        (graph.tree, graph.output) = graph.add(root, by_cost)?;
        Some(graph)
    }

    /// Adds `plan`, and returns its order and its columns.
    fn add(&mut self, plan: &'a Plan, by_cost: bool) -> Option<(JoinTree, Vec<usize>)> {
        if !is_graph_node(plan, by_cost) {
            return self.add_relation(plan);
        }
        let (left, mut columns) = self.add(&plan.inputs[0], by_cost)?;
        let Some(join) = plain_join(plan) else {
            return Some((left, pick(&columns, &copied_columns(plan)?)));
        };
        let (right, right_columns) = match join.kind {
            JoinKind::Inner => self.add(&plan.inputs[1], by_cost)?,
            _ => self.add_relation(&plan.inputs[1])?,
        };
        columns.extend(right_columns);
        let renumbered = |it: &NamedExpr| NamedExpr {
            expr: remap(&it.expr, |column| columns[column]),
            name: it.name.clone(),
        };
        let conditions: Vec<_> = join.conditions.iter().map(renumbered).collect();
        let sides = [left.relations(), right.relations()];
        if join.kind == JoinKind::Inner {
            conditions.into_iter().for_each(|condition| self.add_predicate(condition, sides));
        } else {
            let read = conditions.iter().fold(0, |all, it| all | self.relations_of(&it.expr));
            let needs = if read & sides[0] == 0 { sides[0] } else { read & sides[0] };
            let semi_join = SemiJoin { kind: join.kind, conditions, needs };
            self.relations.last_mut()?.semi_join = Some(semi_join);
        }
        Some((left.join(right), pick(&columns, &join.output)))
    }

    fn add_relation(&mut self, plan: &'a Plan) -> Option<(JoinTree, Vec<usize>)> {
        let (index, first_column) = (self.relations.len(), self.columns.len());
        self.relations.push(Relation { plan, first_column, semi_join: None });
        self.columns.extend_from_slice(&plan.columns);
        let columns = (first_column..self.columns.len()).collect();
        (index < RelationSet::BITS as usize).then_some((JoinTree::Relation(index), columns))
    }

    /// Adds a condition that the query tests where it joins these two `sides`.
    fn add_predicate(&mut self, condition: NamedExpr, sides: [RelationSet; 2]) {
        let read = self.relations_of(&condition.expr);
        let is_on = |expr: &Expr, side: usize| {
            let own = self.relations_of(expr);
            own != 0 && is_subset(own, sides[side])
        };
        let key = condition.expr.as_comparison().filter(|(first, symbol, second)| {
            matches!(*symbol, "=" | "<=>")
                && (0..2).any(|side| is_on(first, side) && is_on(second, 1 - side))
        });
        let equality = key.map(|(first, symbol, second)| self.equate([first, second], symbol));
        let is_guarded = key.is_none()
            && (read.count_ones() < 2
                || !is_movable_between_joins(&condition.expr, self.root.has_watermark()));
        let needs = if is_guarded { sides[0] | sides[1] } else { read };
        self.predicates.push(Predicate { condition, needs, equality, is_guarded });
    }

    /// Puts two operands in one class. Those of `<=>` get a class of their own, since it holds for
    /// nulls and so implies no `=`.
    fn equate(&mut self, exprs: [&Expr; 2], symbol: &str) -> [usize; 2] {
        let is_null_safe = |predicate: &&Predicate| {
            matches!(predicate.condition.expr.as_comparison(), Some((_, "<=>", _)))
        };
        let null_safe = self.predicates.iter().filter(is_null_safe);
        let private: Vec<_> = null_safe.filter_map(|it| it.equality).flatten().collect();
        let pair = exprs.map(|expr| {
            let new = self.operands.len();
            let is_shared = |at: &usize| self.operands[*at].expr == *expr && !private.contains(at);
            (0..new).find(is_shared).filter(|_| symbol == "=").unwrap_or_else(|| {
                let relations = self.relations_of(expr);
                self.operands.push(Operand { expr: expr.clone(), relations, class: new });
                new
            })
        });
        let [a, b] = pair.map(|operand| self.operands[operand].class);
        let merged = self.operands.iter_mut().filter(|operand| operand.class == a.max(b));
        merged.for_each(|operand| operand.class = a.min(b));
        pair
    }

    pub(super) fn relations_of(&self, expr: &Expr) -> RelationSet {
        let mut read = 0;
        expr.visit_columns(&mut |column| {
            read |= 1 << (self.relations.partition_point(|it| it.first_column <= column) - 1);
        });
        read
    }

    /// The semi or anti join that `set` is the right input of, if it is one.
    pub(super) fn semi_join(&self, set: RelationSet) -> Option<&SemiJoin> {
        let relation = &self.relations[set.trailing_zeros() as usize];
        relation.semi_join.as_ref().filter(|_| set.is_power_of_two())
    }

    /// For each class that has operands in both sets, the first of each.
    pub(super) fn shared_classes(
        &self,
        left: RelationSet,
        right: RelationSet,
    ) -> impl Iterator<Item = [usize; 2]> {
        let first = move |class: usize, set: RelationSet| {
            let mut operands = self.operands.iter();
            operands.position(|it| it.class == class && is_subset(it.relations, set))
        };
        let classes = (0..self.operands.len()).filter(|at| self.operands[*at].class == *at);
        classes.filter_map(move |class| Some([first(class, left)?, first(class, right)?]))
    }

    /// The plan that joins the relations in this order. If it `infers_keys`, two inputs are also
    /// joined on the equalities that follow from others.
    pub(super) fn plan(&self, tree: &JoinTree, infers_keys: bool) -> Result<Plan> {
        let mut equated = infers_keys.then(|| (0..self.operands.len()).collect());
        let (plan, columns) = self.subplan(tree, &mut equated)?;
        let output = pick(&self.positions(&columns), &self.output);
        Ok(Plan { columns: self.root.columns.clone(), ..plan.select(&output) })
    }

    /// The plan of `tree`, and its columns. If keys are inferred, `equated` has one number for all
    /// the operands that the joins so far have made equal.
    fn subplan(
        &self,
        tree: &JoinTree,
        equated: &mut Option<Vec<usize>>,
    ) -> Result<(Plan, Vec<usize>)> {
        let inputs = match tree {
            JoinTree::Join(inputs) => inputs,
            JoinTree::Relation(index) => {
                let Relation { plan, first_column, .. } = self.relations[*index];
                return Ok((plan.clone(), (first_column..).take(plan.columns.len()).collect()));
            }
        };
        let (left, mut columns) = self.subplan(&inputs[0], equated)?;
        let (right, right_columns) = self.subplan(&inputs[1], equated)?;
        columns.extend(right_columns);
        let [left_set, right_set] = inputs.each_ref().map(JoinTree::relations);
        let (kind, conditions) = match self.semi_join(right_set) {
            Some(semi_join) => (semi_join.kind, semi_join.conditions.clone()),
            None => (JoinKind::Inner, self.conditions(left_set, right_set, equated)?),
        };
        let positions = self.positions(&columns);
        let placed = |it: &NamedExpr| NamedExpr {
            expr: remap(&it.expr, |column| positions[column]),
            name: it.name.clone(),
        };
        let span = plain_join(self.root).and_then(|join| join.span);
        let plan =
            Join::of(kind, [left, right], conditions.iter().map(placed).collect(), None, span);
        let guarded = self.predicates.iter().filter(|it| it.is_guarded);
        let guarded = guarded.filter(|it| it.joins(left_set, right_set));
        columns.truncate(plan.columns.len());
        Ok((plan.filter(guarded.map(|it| placed(&it.condition)).collect()), columns))
    }

    /// The conditions of the inner join of two sets.
    fn conditions(
        &self,
        left: RelationSet,
        right: RelationSet,
        equated: &mut Option<Vec<usize>>,
    ) -> Result<Vec<NamedExpr>> {
        let written = self.predicates.iter().filter(|it| !it.is_guarded && it.joins(left, right));
        let Some(equated) = equated else {
            return Ok(written.map(|it| it.condition.clone()).collect());
        };
        let mut is_new = |pair: [usize; 2]| {
            let [kept, merged] = pair.map(|operand| equated[operand]);
            equated.iter_mut().filter(|it| **it == merged).for_each(|it| *it = kept);
            kept != merged
        };
        let needed = written.filter(|it| it.equality.is_none_or(&mut is_new));
        let mut conditions: Vec<_> = needed.map(|it| it.condition.clone()).collect();
        for pair in self.shared_classes(left, right).filter(|pair| is_new(*pair)) {
            let equality = builtin_expr("x = y", &pair.map(|it| &self.operands[it].expr))?;
            conditions.push(named(equality, &self.columns));
        }
        Ok(conditions)
    }

    /// For each column of the graph that is among `columns`, where it is.
    fn positions(&self, columns: &[usize]) -> Vec<usize> {
        let mut positions = vec![0; self.columns.len()];
        columns.iter().enumerate().for_each(|(position, column)| positions[*column] = position);
        positions
    }
}
