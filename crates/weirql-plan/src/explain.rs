//! Draws a plan as a tree, with the state that each operator keeps and what frees it.

use std::fmt::Write;

use weirql_syntax::OutputMode;

use crate::{Aggregate, Column, Node, Plan, State, StreamingPlan};

impl StreamingPlan {
    /// The text of `EXPLAIN`, for a query that writes to `sink`. `measured` has a line for each
    /// node, parents before their inputs, or none.
    pub fn explain(&self, sink: &str, measured: &[String]) -> String {
        let mut text = format!("Output to {sink}, in {} mode\n│  state: none\n", self.mode);
        self.draw(&self.plan, ("", true), None, &mut measured.iter(), &mut text);
        text
    }

    fn draw(
        &self,
        plan: &Plan,
        (indent, is_last): (&str, bool),
        limit: Option<u64>,
        measured: &mut std::slice::Iter<'_, String>,
        text: &mut String,
    ) {
        let (branch, rail) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let inner = format!("{indent}{rail}");
        let stem = if plan.inputs.is_empty() { "   " } else { "│  " };
        _ = writeln!(text, "{indent}{branch}{}", title(plan));
        match self.state(plan, limit) {
            None => _ = writeln!(text, "{inner}{stem}state: none"),
            Some((state, freed)) => {
                _ = writeln!(text, "{inner}{stem}state: {state}\n{inner}{stem}freed: {freed}");
            }
        }
        if let Some(line) = measured.next() {
            _ = writeln!(text, "{inner}{stem}{line}");
        }
        let limit = plan.node.rows_needed(limit);
        for (index, input) in plan.inputs.iter().enumerate() {
            self.draw(input, (&inner, index + 1 == plan.inputs.len()), limit, measured, text);
        }
    }

    /// What the node keeps and what frees it, where at most `limit` of its rows are needed.
    fn state(&self, plan: &Plan, limit: Option<u64>) -> Option<(String, String)> {
        let (state, freed) = match &plan.node {
            Node::Aggregate(aggregate) => return Some(self.aggregate_state(aggregate, plan)),
            Node::Stateful(operation) => {
                let State { kept, freed, is_bounded } = operation.state(plan, self);
                let bound = if is_bounded { "" } else { "; the state has no bound" };
                return Some((kept, format!("{freed}{bound}")));
            }
            Node::Sort { .. } => {
                let rows = limit.map_or("every row".to_owned(), |n| format!("the first {n} rows"));
                let when = if self.is_snapshot(plan) { "each micro-batch" } else { "the input" };
                return Some((rows, format!("when {when} ends")));
            }
            Node::Scan { .. } => ("its position in the input", "when the query stops"),
            Node::Watermark { .. } => ("the latest event time", "never; it is one value"),
            Node::Limit { .. } => ("a count of rows", "never; it is one value"),
            _ => return None,
        };
        Some((state.to_owned(), freed.to_owned()))
    }

    fn aggregate_state(&self, aggregate: &Aggregate, plan: &Plan) -> (String, String) {
        let keys = &plan.columns[aggregate.key_columns() - aggregate.keys.len()..];
        let keys = names(&keys[..aggregate.keys.len()]);
        let state = match (&aggregate.window, keys.as_str()) {
            (None, "") => "one row".to_owned(),
            (None, _) => format!("one row per distinct ({keys})"),
            (Some(_), "") => "one row per pane".to_owned(),
            (Some(_), _) => format!("one row per pane and distinct ({keys})"),
        };
        let freed = match aggregate.time_key {
            _ if aggregate.key_columns() == 0 => "never; there is only one group".to_owned(),
            _ if self.mode == OutputMode::Complete => {
                "never, since complete mode keeps every group; the state has no bound".to_owned()
            }
            _ if aggregate.per_batch => "when each micro-batch ends".to_owned(),
            _ if aggregate.window.as_ref().is_some_and(|window| window.by_clock) => {
                "when the clock reaches the end of the pane's last window".to_owned()
            }
            Some(key) => format!("when the watermark reaches `{}`", plan.columns[key].name),
            None if aggregate.closes() => {
                "when the watermark reaches the end of the pane's last window".to_owned()
            }
            None if self.ends => "when the input ends".to_owned(),
            None => "never, since no key has a watermark; the state has no bound".to_owned(),
        };
        (state, freed)
    }
}

pub(crate) fn names(columns: &[Column]) -> String {
    join(columns.iter().map(|column| column.name.clone()), ", ")
}

pub(crate) fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}

fn title(plan: &Plan) -> String {
    let name = |column: usize| plan.columns[column].name.clone();
    match &plan.node {
        Node::Scan { source, .. } => {
            let life = if source.ends { "ends" } else { "never ends" };
            let columns =
                if plan.columns.is_empty() { "no columns".into() } else { names(&plan.columns) };
            format!("Scan {} ({}, {life}): {columns}", source.name, source.description)
        }
        Node::OneRow => "One row".to_owned(),
        Node::Filter(conditions) => {
            format!("Filter {}", join(conditions.iter().map(|c| c.name.clone()), " AND "))
        }
        Node::Project(lists) if lists.len() > 1 && matches!(plan.inputs[0].node, Node::OneRow) => {
            format!("Values, {} rows", lists.len())
        }
        Node::Project(lists) if lists.len() > 1 => {
            format!("Expand to {} grouping sets", lists.len())
        }
        Node::Project(_) => format!("Project {}", names(&plan.columns)),
        Node::Watermark { column, delay, .. } => format!("Watermark {} - {delay}", name(*column)),
        Node::AssignWindows(key) => format!("Assign {} on {}", key.windows, key.time.name),
        Node::Generate(call) => {
            let columns = names(&plan.columns[call.kept.len()..]);
            let is_outer_view = call.generator.is_outer && !call.function.ends_with("_outer");
            let outer = if is_outer_view { "_outer" } else { "" };
            format!("Generate {columns} from {}{outer}({})", call.function, call.collection.name)
        }
        Node::Union => "Union".to_owned(),
        Node::Stateful(operation) => operation.title(plan),
        Node::Aggregate(aggregate) => {
            let (keys, calls) = plan.columns.split_at(aggregate.key_columns());
            let window =
                aggregate.window.iter().map(|w| format!("{} on {}", w.windows, w.time.name));
            let others = keys[window.len()..].iter().map(|key| key.name.clone());
            let keys = join(window.chain(others), ", ");
            match (names(calls).as_str(), keys.as_str()) {
                ("", _) => format!("Distinct {keys}"),
                (calls, "") => format!("Aggregate {calls}"),
                (calls, _) => format!("Aggregate {calls} by {keys}"),
            }
        }
        Node::Sort { keys, .. } => {
            let key =
                |key: &weirql_operators::SortKey| format!("{} {}", name(key.column), key.options);
            format!("Sort by {}", join(keys.iter().map(key), ", "))
        }
        Node::Limit { places, .. } => match (places.start, places.end) {
            (0, end) => format!("Limit {end}"),
            (start, u64::MAX) => format!("Offset {start}"),
            (start, end) => format!("Limit {} after {start}", end - start),
        },
    }
}
