//! Chooses how a query's joins are run, once its filters have been pushed down.
//!
//! 1. `infer.rs` adds the predicates that others imply.
//! 2. `order.rs` orders each `graph.rs` of inner joins, and so picks the sides that are hashed.
//! 3. `semi_join_reduction.rs` shrinks a large table that has to be hashed to the keys that will be
//!    looked up.
//!
//! No rule changes which rows reach a watermark, or evaluates an expression that can fail on more
//! rows than before.

mod display;
mod estimate;
mod graph;
mod infer;
mod order;
mod predicate;
mod semi_join_reduction;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weirql_types::{Result, TableStatistics};

use self::estimate::estimate;
use self::graph::{JoinGraph, is_graph_node};
use super::Join;
use crate::{Node, Plan};

/// By [`SourceRef::id`](crate::SourceRef::id).
pub type Statistics = BTreeMap<usize, TableStatistics>;

/// What the plan of a query's joins may depend on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JoinPlanning {
    /// Joins keep their order and their conditions.
    AsWritten,
    /// Joins are rewritten by rules that read only the query, so every run has the same plan.
    ByRules,
    /// Joins of these tables are also ordered by their estimated cost.
    ByCost(Statistics),
}

impl Plan {
    /// Whether there is a join at this node or below it, before any has become a lookup.
    pub fn has_join(&self) -> bool {
        self.any(&|node| node.as_stateful::<Join>().is_some())
    }

    /// The tables whose statistics bear on its plan: those in joins that read no stream.
    pub fn joined_tables(&self) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        add_joined_tables(self, false, &mut found);
        found
    }
}

fn add_joined_tables(plan: &Plan, is_joined: bool, found: &mut BTreeSet<usize>) {
    let is_joined =
        is_joined || plan.node.as_stateful::<Join>().is_some() && !plan.any(&Node::is_stream_scan);
    match &plan.node {
        Node::Scan { source, .. } if is_joined => _ = found.insert(source.id),
        _ => plan.inputs.iter().for_each(|input| add_joined_tables(input, is_joined, found)),
    }
}

/// Applies the rules that read only the query.
pub(crate) fn apply_rules(mut plan: Plan) -> Result<Plan> {
    infer::infer_predicates(&mut plan)?;
    reorder(plan, None, None)
}

/// Applies the rules that need statistics, to a plan that [`apply_rules`] has returned.
pub(crate) fn minimize_cost(plan: Plan, statistics: &Statistics) -> Result<Plan> {
    semi_join_reduction::reduce_tables(reorder(plan, Some(statistics), None)?, statistics)
}

/// Orders every graph of joins, innermost first. If the parent of `plan` is in a graph that `plan`
/// may belong to, `within` tells whether that graph is ordered by cost.
fn reorder(mut plan: Plan, statistics: Option<&Statistics>, within: Option<bool>) -> Result<Plan> {
    let is_inside = within.is_some_and(|by_cost| is_graph_node(&plan, by_cost));
    let is_join = plan.node.as_stateful::<Join>().is_some();
    let by_cost = within.filter(|_| is_inside).unwrap_or_else(|| {
        is_join && statistics.is_some_and(|statistics| estimate(&plan, statistics).is_some())
    });
    let is_root = !is_inside && is_join && is_graph_node(&plan, by_cost);
    let is_semi = plan.node.as_stateful::<Join>().is_some_and(|it| !it.kind.outputs_both_sides());
    // The order in which rows reach a watermark decides which are late.
    let below = statistics.filter(|_| !matches!(plan.node, Node::Watermark { .. }));
    let inputs = plan.inputs.into_iter().enumerate().map(|(side, input)| {
        let continues = (is_inside || is_root) && !(is_semi && side == 1);
        reorder(input, below, continues.then_some(by_cost))
    });
    plan.inputs = inputs.collect::<Result<_>>()?;
    let Some(graph) = is_root.then(|| JoinGraph::of(&plan, by_cost)).flatten() else {
        return Ok(plan);
    };
    let tree = match statistics {
        Some(statistics) if by_cost => order::cheaper(&graph, statistics),
        Some(_) => None,
        None => order::more_connected(&graph),
    };
    match tree {
        Some(tree) => graph.plan(&tree, by_cost),
        None => Ok(plan),
    }
}

/// The join at the root of `plan`, unless it is an `ASOF` join, whose matches depend on each other.
fn plain_join(plan: &Plan) -> Option<&Join> {
    plan.node.as_stateful::<Join>().filter(|join| join.as_of.is_none())
}
