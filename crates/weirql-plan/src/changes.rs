//! Fits a plan to rows that change.

use std::ops::Range;

use weirql_expr::Named;
use weirql_operators::SortKey;
use weirql_syntax::OutputMode;
use weirql_types::{Error, Result, Span};

use crate::bind::formula;
use crate::join::Join;
use crate::over::Over;
use crate::session::Sessions;
use crate::whole_rows::{FirstSeen, Sum};
use crate::{Aggregate, Node, Plan, StreamingPlan};

/// Whether the top of `plan` may take back rows in changes mode, as `ORDER BY ... LIMIT` does too.
pub(crate) fn may_retract(plan: &Plan) -> bool {
    plan.node.retracts() || matches!(plan.node, Node::Limit { .. }) && is_sorted(&plan.inputs[0])
}

/// Whether it only tells rows apart, so that each can be given when it is first seen.
pub(crate) fn is_distinct(aggregate: &Aggregate) -> bool {
    aggregate.calls.is_empty()
        && aggregate.window.is_none()
        && !aggregate.keys.is_empty()
        && !aggregate.closes()
}

fn is_sorted(plan: &Plan) -> bool {
    match &plan.node {
        Node::Project(lists) if lists.len() == 1 => is_sorted(&plan.inputs[0]),
        other => matches!(other, Node::Sort { .. }),
    }
}

/// The plan that gives the whole result in every micro-batch, by summing up its changes.
pub(crate) fn sum_up(mut plan: Plan) -> Result<Plan> {
    match &plan.node {
        Node::Limit { places, span } if places.end != u64::MAX && is_sorted(&plan.inputs[0]) => {
            let (places, span) = (places.clone(), *span);
            sum_up(first_rows(plan.inputs.remove(0), &places, span, true)?)
        }
        Node::Project(_) | Node::Filter(_) | Node::Sort { .. } | Node::Limit { .. } => {
            plan.map_inputs(sum_up)
        }
        _ if !summarises(&plan) => {
            Err(Error::query("complete mode needs an aggregate, or it would keep every row")
                .with_help("use EMIT APPEND, or add GROUP BY"))
        }
        _ => Ok(Sum::over(rank_limits(plan)?, true)),
    }
}

/// Whether it is more than rows of the input that are only ever added.
fn summarises(plan: &Plan) -> bool {
    match plan.node {
        Node::Union => plan.inputs.iter().all(summarises),
        _ => may_retract(plan) || plan.inputs.iter().any(summarises),
    }
}

/// Makes a ranking of each `LIMIT` whose first rows can change.
pub(crate) fn rank_limits(mut plan: Plan) -> Result<Plan> {
    match &plan.node {
        Node::Limit { places, span } if places.end != u64::MAX && plan.any_part(&may_retract) => {
            let (places, span) = (places.clone(), *span);
            rank_limits(first_rows(plan.inputs.remove(0), &places, span, false)?)
        }
        _ => plan.map_inputs(rank_limits),
    }
}

/// The rows of `plan` at these places in its order, which is kept if it `stays_sorted`.
fn first_rows(
    mut plan: Plan,
    places: &Range<u64>,
    span: Option<Span>,
    stays_sorted: bool,
) -> Result<Plan> {
    let ranked = |input: Plan, keys: &[SortKey]| {
        let width = input.columns.len();
        let ranked = Over::first_rows(input, keys, places.end, span);
        let after = formula(&format!("x > {}", places.start), &[&ranked.column_expr(width)])?;
        let after = Named { expr: after, name: format!("(row_number() > {})", places.start) };
        Ok(ranked.filter(Vec::from_iter((places.start > 0).then_some(after))).first_columns(width))
    };
    match plan.node.clone() {
        Node::Sort { keys, .. } if stays_sorted => plan.map_inputs(|input| ranked(input, &keys)),
        Node::Sort { keys, .. } => ranked(plan.inputs.remove(0), &keys)
            .map(|first| Plan { columns: plan.columns, ..first }),
        _ if is_sorted(&plan) => {
            plan.map_inputs(|input| first_rows(input, places, span, stays_sorted))
        }
        _ => ranked(plan, &[]),
    }
}

/// Gives each part of the plan the form that its input, and the mode of `query`, call for.
pub(crate) fn fit(plan: Plan, query: &StreamingPlan) -> Result<Plan> {
    let plan = fit_part(plan, query)?;
    // These take back rows that they give again, or give rows that they take back, in one batch.
    let flickers = |part: &Plan| {
        let is_stateful = matches!(part.node, Node::Stateful(_) | Node::Aggregate(_));
        is_stateful && part.inputs.iter().any(Plan::can_retract)
            || part.node.operation::<Join>().is_some() && part.node.retracts()
    };
    let is_netted = query.mode == OutputMode::Changes && plan.any_part(&flickers);
    Ok(if is_netted { Sum::over(plan, false) } else { plan })
}

fn fit_part(plan: Plan, query: &StreamingPlan) -> Result<Plan> {
    let mut plan = plan.map_inputs(|input| fit_part(input, query))?;
    let takes_retractions = plan.inputs.iter().any(|input| query.retracts(input));
    if takes_retractions && let Some(sessions) = plan.node.operation::<Sessions>().cloned() {
        let mut rebuilt = sessions.over_changes(plan.inputs.remove(0), plan.columns)?;
        make_reversible(&mut rebuilt.inputs[0])?;
        return Ok(rebuilt);
    }
    let Node::Aggregate(aggregate) = &plan.node else { return Ok(plan) };
    if takes_retractions {
        make_reversible(&mut plan)?;
    } else if is_distinct(aggregate) && (query.gives_changes || query.mode == OutputMode::Append) {
        plan.node = Node::Stateful(Box::new(FirstSeen(aggregate.keys.clone())));
    }
    Ok(plan)
}

fn make_reversible(plan: &mut Plan) -> Result<()> {
    if let Node::Aggregate(aggregate) = &mut plan.node {
        for call in &mut aggregate.calls {
            call.function = call.function.clone().reversible().map_err(|e| e.at(aggregate.span))?;
        }
    }
    Ok(())
}
