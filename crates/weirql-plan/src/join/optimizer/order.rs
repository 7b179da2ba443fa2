//! Searches for a better order of a graph's joins.

use weirql_expr::Expr;

use super::Statistics;
use super::estimate::{
    DEFAULT_SELECTIVITY, Estimate, MIN_SAVING, estimate, join_cost, key_values,
    semi_join_selectivity,
};
use super::graph::{JoinGraph, JoinTree, RelationSet, is_subset};
use crate::plan::remap;

/// Every order is tried for at most this many relations, since the time triples with each.
const MAX_SEARCHED_RELATIONS: usize = 10;

/// How a join finds its pairs, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Connection {
    Key,
    Predicate,
    None,
}

/// An order with fewer cross joins, if there is one. It needs no statistics: as in Spark, the next
/// relation is the first in the query that is connected to those before it.
pub(super) fn more_connected(graph: &JoinGraph<'_>) -> Option<JoinTree> {
    let (mut tree, mut rest) = (JoinTree::Relation(0), Vec::from_iter(1..graph.relations.len()));
    let mut joined: RelationSet = 1;
    while let Some(next) =
        (0..rest.len()).min_by_key(|at| connection(graph, joined, 1 << rest[*at]))
    {
        joined |= 1 << rest[next];
        tree = tree.join(JoinTree::Relation(rest.remove(next)));
    }
    (cross_joins(graph, &tree) < cross_joins(graph, &graph.tree)).then_some(tree)
}

/// How the predicates that the query spells out connect two sets.
fn connection(graph: &JoinGraph<'_>, left: RelationSet, right: RelationSet) -> Connection {
    let is_on = |operand: usize, set| is_subset(graph.operands[operand].relations, set);
    let is_key =
        |[a, b]: [usize; 2]| is_on(a, left) && is_on(b, right) || is_on(b, left) && is_on(a, right);
    let tested = graph.predicates.iter().filter(|it| !it.is_guarded && it.joins(left, right));
    let connections = tested.map(|it| match it.equality.is_some_and(is_key) {
        true => Connection::Key,
        false => Connection::Predicate,
    });
    connections.min().unwrap_or(Connection::None)
}

/// Counts a join that has no key once, and one that has no condition twice.
fn cross_joins(graph: &JoinGraph<'_>, tree: &JoinTree) -> u32 {
    let JoinTree::Join(inputs) = tree else { return 0 };
    let own = connection(graph, inputs[0].relations(), inputs[1].relations());
    own as u32 + cross_joins(graph, &inputs[0]) + cross_joins(graph, &inputs[1])
}

/// An order that has no more cross joins and is estimated to cost clearly less, if there is one.
pub(super) fn cheaper(graph: &JoinGraph<'_>, statistics: &Statistics) -> Option<JoinTree> {
    let model = CostModel::new(graph, statistics)?;
    let current = model.of_tree(&graph.tree)?;
    let (tree, best) = match graph.relations.len() {
        ..=MAX_SEARCHED_RELATIONS => model.search()?,
        _ => model.choose_sides(&graph.tree)?,
    };
    (best.rank() < (current.cross_joins, current.cost - MIN_SAVING)).then_some(tree)
}

struct CostModel<'a> {
    graph: &'a JoinGraph<'a>,
    /// By relation.
    estimates: Vec<Estimate>,
    /// By relation, the share of rows that its semi or anti join keeps.
    selectivities: Vec<f64>,
    /// By class of operands, how many values they have in common before any filter.
    domains: Vec<f64>,
}

/// Some relations, joined in some order.
#[derive(Clone, Copy)]
struct Joined {
    relations: RelationSet,
    /// The right input of the last join.
    build_side: RelationSet,
    rows: f64,
    cost: f64,
    cross_joins: u32,
}

impl Joined {
    /// An estimate can be far too low, so a cross join is avoided whatever it seems to cost.
    fn rank(&self) -> (u32, f64) {
        (self.cross_joins, self.cost)
    }
}

impl<'a> CostModel<'a> {
    fn new(graph: &'a JoinGraph<'a>, statistics: &Statistics) -> Option<Self> {
        let estimates = graph.relations.iter().map(|it| estimate(it.plan, statistics));
        let estimates = estimates.collect::<Option<Vec<_>>>()?;
        let distinct = |expr: &Expr| {
            let read = graph.relations_of(expr);
            let index = read.is_power_of_two().then_some(read.trailing_zeros() as usize)?;
            let first_column = graph.relations[index].first_column;
            Some(estimates[index].distinct(&remap(expr, |column| column - first_column)))
        };
        let largest = estimates.iter().map(|it| it.unfiltered_rows).fold(1.0, f64::max);
        let mut domains = vec![largest; graph.operands.len()];
        for operand in &graph.operands {
            let domain = &mut domains[operand.class];
            *domain = domain.min(distinct(&operand.expr).unwrap_or(largest));
        }
        let selectivity = |index: usize| {
            let Some(join) = &graph.relations[index].semi_join else { return 1.0 };
            let comparisons = join.conditions.iter().filter_map(|it| it.expr.as_comparison());
            let keys = comparisons.filter(|it| it.1 == "=").flat_map(|(a, _, b)| [a, b]);
            let left_keys = keys.filter(|key| is_subset(graph.relations_of(key), join.needs));
            let values = left_keys.filter_map(distinct).reduce(f64::max);
            semi_join_selectivity(join.kind, values, &estimates[index])
        };
        let selectivities = (0..graph.relations.len()).map(selectivity).collect();
        Some(Self { graph, estimates, selectivities, domains })
    }

    /// The best of all orders, by dynamic programming over the subsets of the relations.
    fn search(&self) -> Option<(JoinTree, Joined)> {
        let mut best: Vec<Option<Joined>> = vec![None; 1 << self.graph.relations.len()];
        for set in 1..best.len() {
            let mut found = set.is_power_of_two().then(|| self.relation(set.ilog2() as usize));
            // Each proper subset in turn, with the last relations first.
            let mut right = (set - 1) & set;
            while right != 0 {
                let inputs = best[set ^ right].zip(best[right]);
                if let Some(joined) = inputs.and_then(|(left, right)| self.join(&left, &right))
                    && found.is_none_or(|found| joined.rank() < found.rank())
                {
                    found = Some(joined);
                }
                right = (right - 1) & set;
            }
            best[set] = found;
        }
        let all = best.len() - 1;
        Some((tree_of(all, &best)?, best[all]?))
    }

    /// The same joins, each with the cheaper of its inputs hashed.
    fn choose_sides(&self, tree: &JoinTree) -> Option<(JoinTree, Joined)> {
        let JoinTree::Join(inputs) = tree else { return Some((tree.clone(), self.of_tree(tree)?)) };
        let (left_tree, left) = self.choose_sides(&inputs[0])?;
        let (right_tree, right) = self.choose_sides(&inputs[1])?;
        let kept = self.join(&left, &right)?;
        Some(match self.join(&right, &left) {
            Some(swapped) if swapped.cost < kept.cost => (right_tree.join(left_tree), swapped),
            _ => (left_tree.join(right_tree), kept),
        })
    }

    fn of_tree(&self, tree: &JoinTree) -> Option<Joined> {
        match tree {
            JoinTree::Relation(index) => Some(self.relation(*index)),
            JoinTree::Join(it) => self.join(&self.of_tree(&it[0])?, &self.of_tree(&it[1])?),
        }
    }

    fn relation(&self, index: usize) -> Joined {
        let rows = self.estimates[index].rows;
        Joined { relations: 1 << index, build_side: 0, rows, cost: 0.0, cross_joins: 0 }
    }

    /// None if that would misplace the right input of a semi or anti join.
    fn join(&self, left: &Joined, right: &Joined) -> Option<Joined> {
        let (pairs, rows, connection) = match self.graph.semi_join(right.relations) {
            _ if self.graph.semi_join(left.relations).is_some() => return None,
            Some(join) if !is_subset(join.needs, left.relations) => return None,
            Some(_) => {
                let rows = left.rows * self.selectivities[right.relations.ilog2() as usize];
                (rows, rows, Connection::Key)
            }
            None => self.inner_join(left, right),
        };
        Some(Joined {
            relations: left.relations | right.relations,
            build_side: right.relations,
            rows: rows.max(1.0),
            cost: left.cost + right.cost + join_cost(left.rows, right.rows, pairs),
            cross_joins: left.cross_joins + right.cross_joins + connection as u32,
        })
    }

    /// How many pairs have equal keys, and how many of them meet the other predicates.
    fn inner_join(&self, left: &Joined, right: &Joined) -> (f64, f64, Connection) {
        let (graph, mut domains, mut table_rows) = (self.graph, Vec::new(), [1.0_f64; 2]);
        for pair in graph.shared_classes(left.relations, right.relations) {
            domains.push(self.domains[graph.operands[pair[0]].class]);
            for (rows, operand) in table_rows.iter_mut().zip(pair) {
                let relation = graph.operands[operand].relations.ilog2() as usize;
                *rows = rows.max(self.estimates[relation].unfiltered_rows);
            }
        }
        let pairs = left.rows * right.rows / key_values(&domains, table_rows[0].min(table_rows[1]));
        let others = graph.predicates.iter().filter(|it| it.equality.is_none());
        let tested = others.filter(|it| it.joins(left.relations, right.relations));
        let rows = tested.fold(pairs, |rows, _| rows * DEFAULT_SELECTIVITY);
        match domains.is_empty() {
            true => (pairs, rows, connection(graph, left.relations, right.relations)),
            false => (pairs, rows, Connection::Key),
        }
    }
}

/// The order of `set`, from the `best` last join of each subset.
fn tree_of(set: usize, best: &[Option<Joined>]) -> Option<JoinTree> {
    match best[set]?.build_side as usize {
        0 => Some(JoinTree::Relation(set.ilog2() as usize)),
        right => Some(tree_of(set ^ right, best)?.join(tree_of(right, best)?)),
    }
}
