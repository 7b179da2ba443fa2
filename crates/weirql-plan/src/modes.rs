//! Which output modes a plan can honour.

use arrow::datatypes::DataType;
use weirql_expr::Expr;
use weirql_operators::Emission;
use weirql_syntax::{Emit, OutputMode};
use weirql_types::{Error, Result};

use crate::prune::prune;
use crate::push_filters::push_filters;
use crate::{Aggregate, Column, Node, Plan, reads};

/// How a query is to be run.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Its `EMIT` clause.
    pub emit: Option<Emit>,
    /// Whether it is an `INSERT`, which appends unless told otherwise.
    pub is_insert: bool,
    /// Whether every stream is treated as ending.
    pub drain: bool,
}

/// A plan that is ready to run, in a mode that it can honour.
#[derive(Clone, Debug)]
pub struct StreamingPlan {
    /// The plan.
    pub plan: Plan,
    /// The mode.
    pub mode: OutputMode,
    /// Whether all its input comes to an end.
    pub ends: bool,
}

impl StreamingPlan {
    /// Optimises `plan`, and checks the mode asked for or picks one by the plan's shape.
    pub fn new(plan: Plan, request: Request) -> Result<Self> {
        let ends = request.drain || !plan.is_endless();
        let plan = crate::rank::rewrite(plan)?;
        let mut this = Self { plan, mode: OutputMode::Append, ends };
        let is_default = request.emit.is_none();
        if let Some(emit) = request.emit {
            this.mode = emit.mode;
        } else if !request.is_insert && this.plan.can_retract() && this.check(&this.plan).is_err() {
            let is_sorted = this.plan.any(&|node| matches!(node, Node::Sort { .. }));
            this.mode = if is_sorted { OutputMode::Complete } else { OutputMode::Update };
        }
        this.check(&this.plan)
            .map_err(|error| error.at(request.emit.and_then(|emit| emit.span)))?;
        if this.mode == OutputMode::Complete && !is_all_aggregated(&this.plan) {
            return Err(Error::query(
                "complete mode needs an aggregate, or it would keep every row",
            )
            .with_help("use EMIT APPEND, or add GROUP BY")
            .at(request.emit.and_then(|emit| emit.span)));
        }
        this.plan = prune(push_filters(this.plan)?);
        if this.mode == OutputMode::Changes {
            check_changes(&this.plan).map_err(|e| e.at(request.emit.and_then(|emit| emit.span)))?;
        }
        // Update mode would leave rows standing that are no longer true, or cannot be told apart.
        let needs_changes = is_default && changing_columns(&this.plan).is_none();
        Ok(needs_changes.then(|| this.as_changes()).flatten().unwrap_or(this))
    }

    /// The same query in changes mode, if it is in update mode and can be run in both.
    pub fn as_changes(&self) -> Option<Self> {
        let changes = Self { mode: OutputMode::Changes, ..self.clone() };
        let check = || changes.check(&changes.plan).and_then(|()| check_changes(&changes.plan));
        (self.mode == OutputMode::Update && check().is_ok()).then_some(changes)
    }

    /// What the plan's aggregates give, for the output mode to be met.
    pub fn emission(&self) -> Emission {
        match self.mode {
            OutputMode::Append => Emission::Closed,
            OutputMode::Update => Emission::Changes { retractions: false },
            OutputMode::Changes => Emission::Changes { retractions: true },
            OutputMode::Complete => Emission::Snapshot,
        }
    }

    /// Whether the watermark makes rows late and frees state. In complete mode it does neither.
    pub fn evicts(&self) -> bool {
        self.mode != OutputMode::Complete
    }

    /// Whether this part of the plan gives retractions.
    pub fn retracts(&self, part: &Plan) -> bool {
        self.emission() == Emission::Changes { retractions: true } && part.can_retract()
    }

    /// Whether this part of the plan gives its whole result afresh in every micro-batch.
    pub fn is_snapshot(&self, part: &Plan) -> bool {
        self.mode == OutputMode::Complete && is_all_aggregated(part)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        plan.inputs.iter().try_for_each(|input| self.check(input))?;
        let mode = self.mode;
        let is_append = mode == OutputMode::Append;
        let input_changes = !is_append && plan.inputs.iter().any(Plan::has_aggregate);
        match &plan.node {
            Node::Stateful(operation) => operation.check(plan, self),
            Node::Aggregate(aggregate) if is_append && !aggregate.closes() && !self.ends => {
                Err(never_finished(aggregate, &plan.inputs[0]))
            }
            Node::Aggregate(aggregate)
                if mode != OutputMode::Complete
                    && let Some(time) = time_beside_window(aggregate, plan) =>
            {
                Err(Error::query("the watermark cannot close groups by both a window and a time")
                    .with_help(format!("group by the window or by `{}`, not both", time.name))
                    .at(aggregate.span))
            }
            Node::Aggregate(aggregate) if input_changes => Err(Error::query(format!(
                "an aggregate over another aggregate is not supported in {mode} mode"
            ))
            .with_help("group both by window, add a watermark, and use EMIT APPEND")
            .at(aggregate.span)),
            Node::Sort { span, .. } if !(self.is_snapshot(plan) || is_append && self.ends) => {
                let help = match (plan.has_aggregate(), self.ends) {
                    (_, true) => "use EMIT APPEND, which sorts when the input ends",
                    (true, false) => "use EMIT COMPLETE, which sorts the whole result each time",
                    (false, false) => {
                        "remove it, or pass --drain to sort the input that is there now"
                    }
                };
                Err(Error::query(format!("{mode} mode cannot sort rows that are still arriving"))
                    .with_help(help)
                    .at(*span))
            }
            Node::Limit { places, span } if places.start > 0 && !self.ends => {
                Err(Error::query("OFFSET needs input that ends")
                    .with_help("remove it, or pass --drain to use the input that is there now")
                    .at(*span))
            }
            Node::Limit { span, .. }
                if mode == OutputMode::Update || input_changes && !self.is_snapshot(plan) =>
            {
                Err(Error::query(format!("LIMIT cannot count rows that {mode} mode may replace"))
                    .with_help("use EMIT COMPLETE or EMIT APPEND")
                    .at(*span))
            }
            _ => Ok(()),
        }
    }
}

/// Refuses what would keep the rows of changes mode from summing up to the result.
fn check_changes(plan: &Plan) -> Result<()> {
    if plan.columns.iter().any(|column| column.is_named("_diff")) {
        return Err(Error::query("changes mode adds a column `_diff`, and there is one already")
            .with_help("give the query's column another name with AS"));
    }
    if !retracts_what_it_gave(plan) {
        return Err(Error::query("changes mode cannot retract a value that differs each time")
            .with_help(
                "use rand(), uuid(), batch_id() and the clock only before aggregating, \
                 or use EMIT UPDATE",
            ));
    }
    Ok(())
}

/// A retraction is computed afresh from the aggregate's old row, and must come out the same.
fn retracts_what_it_gave(plan: &Plan) -> bool {
    !plan.inputs.iter().any(Plan::has_aggregate)
        || plan.node.exprs().iter().all(Expr::is_deterministic)
            && plan.inputs.iter().all(retracts_what_it_gave)
}

/// A watermarked time among keys that hold a watermarked window too.
fn time_beside_window<'a>(aggregate: &Aggregate, plan: &'a Plan) -> Option<&'a Column> {
    aggregate.time_key?;
    let timed = || plan.columns[..aggregate.key_columns()].iter().filter(|key| key.is_event_time);
    let is_window = |key: &&Column| matches!(key.data_type, DataType::Struct(_));
    timed().find(is_window).and(timed().find(|key| !is_window(key)))
}

/// Per column, whether it changes as groups get input. None if a row can vanish as they do, or
/// there are several aggregates.
fn changing_columns(plan: &Plan) -> Option<Vec<bool>> {
    let columns = 0..plan.columns.len();
    if let Node::Aggregate(aggregate) = &plan.node {
        return Some(columns.map(|column| column >= aggregate.key_columns()).collect());
    }
    let mut aggregated = plan.inputs.iter().filter(|input| input.has_aggregate());
    let input = match (aggregated.next(), aggregated.next()) {
        (None, _) => return Some(vec![false; columns.len()]),
        (Some(only), None) => changing_columns(only)?,
        (Some(_), Some(_)) => return None,
    };
    let changes = |expr: &Expr| reads(expr, |column| input[column]);
    match &plan.node {
        Node::Project(lists) => {
            Some(columns.map(|c| lists.iter().any(|list| changes(&list[c]))).collect())
        }
        node if (0..input.len()).any(|column| input[column] && node.reads(column)) => None,
        Node::Filter(_) | Node::Union => Some(input),
        // The other steps move columns about, so any may be one that changes.
        _ => Some(vec![true; columns.len()]),
    }
}

/// Whether every row of the plan comes out of an aggregate.
fn is_all_aggregated(plan: &Plan) -> bool {
    matches!(plan.node, Node::Aggregate(_))
        || !plan.inputs.is_empty() && plan.inputs.iter().all(is_all_aggregated)
}

fn never_finished(aggregate: &Aggregate, input: &Plan) -> Error {
    let error = Error::query("append mode cannot tell when these groups are finished");
    let event_time = input.columns.iter().find(|column| column.is_event_time);
    let (label, fix) = match (&aggregate.window, event_time) {
        (Some(_), Some(time)) => {
            ("is not the watermark's column", format!("make the window over `{}`", time.name))
        }
        (Some(window), None) => {
            let time = match window.time.expr.as_column() {
                Some(_) => window.time.name.clone(),
                None => format!("{} AS event_time", window.time.name),
            };
            let fix = format!("add WATERMARK {time} DELAY OF INTERVAL 1 MINUTE after the stream");
            ("has no watermark", fix)
        }
        (None, Some(time)) => {
            ("is not grouped by time", format!("group by window({}, '1 minute') too", time.name))
        }
        (None, None) => (
            "is not grouped by a watermarked time",
            "add a WATERMARK after the stream and group by a window over it".to_owned(),
        ),
    };
    error.with_label(label).with_help(format!("{fix}, or use EMIT UPDATE")).at(aggregate
        .window
        .as_ref()
        .and_then(|window| window.span)
        .or(aggregate.span))
}
