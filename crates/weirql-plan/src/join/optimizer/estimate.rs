//! Estimates how many rows a plan over tables has, and what it costs to run.
//!
//! Predicates are taken to be independent, values to be spread evenly, and joins to follow foreign
//! keys. A cost counts lookups of one row in a hash table.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use weirql_expr::{Expr, Operation};
use weirql_types::TableStatistics;

use super::Statistics;
use crate::join::{Join, JoinKind};
use crate::plan::pick;
use crate::{Column, Node, Plan};

/// Per row of a hash table, which one thread builds while the others wait.
pub(super) const BUILD_COST: f64 = 8.0;
/// Per row that is read.
const SCAN_COST: f64 = 3.0;
/// A plan is changed only if that saves more than this, so small tables are joined as written.
pub(super) const MIN_SAVING: f64 = 100_000.0;

/// The selectivity of an equality or a pattern, and of any other predicate, where nothing is known.
const MATCH_SELECTIVITY: f64 = 0.1;
pub(super) const DEFAULT_SELECTIVITY: f64 = 1.0 / 3.0;

/// The elements that a collection is taken to have.
const COLLECTION_LENGTH: f64 = 10.0;

pub(super) struct Estimate {
    pub(super) rows: f64,
    /// The rows that it would have without its filters.
    pub(super) unfiltered_rows: f64,
    pub(super) cost: f64,
    columns: Vec<ColumnEstimate>,
}

#[derive(Clone, Copy)]
struct ColumnEstimate {
    /// The most distinct values that it can have before any filter.
    distinct: f64,
    /// Whether that comes of statistics on the column, and not only of the number of rows.
    is_measured: bool,
    /// For integers and dates, the least value and one more than the greatest.
    range: Option<(f64, f64)>,
}

/// None if `plan` has a watermark, or reads a source that has no statistics.
pub(super) fn estimate(plan: &Plan, statistics: &Statistics) -> Option<Estimate> {
    let inputs = plan.inputs.iter().map(|input| estimate(input, statistics));
    let mut inputs = inputs.collect::<Option<Vec<_>>>()?;
    let (width, cost) = (plan.columns.len(), inputs.iter().map(|it| it.cost).sum::<f64>());
    if let Some(join) = plan.node.as_stateful::<Join>() {
        return Some(of_join(join, plan, &inputs[0], &inputs[1]));
    }
    Some(match &plan.node {
        Node::Watermark { .. } => return None,
        Node::Scan { source, .. } => of_scan(statistics.get(&source.id)?, &plan.columns),
        Node::OneRow => Estimate::of_rows(1.0, width, 0.0),
        Node::Filter(conditions) => {
            let mut input = inputs.pop()?;
            for condition in conditions {
                input.rows *= selectivity(&condition.expr, &mut input.columns);
            }
            Estimate { rows: input.rows.max(1.0), ..input }
        }
        Node::Project(lists) if lists.len() == 1 => {
            let input = inputs.pop()?;
            Estimate { columns: lists[0].iter().map(|it| input.column(it)).collect(), ..input }
        }
        Node::Project(lists) => Estimate::of_rows(inputs[0].rows * lists.len() as f64, width, cost),
        Node::Generate(_) => Estimate::of_rows(inputs[0].rows * COLLECTION_LENGTH, width, cost),
        Node::Aggregate(aggregate) => {
            let (input, keys) = (&inputs[0], &aggregate.keys);
            let groups = match aggregate.window {
                Some(_) => input.rows,
                None => keys.iter().map(|key| input.distinct(key)).product::<f64>().min(input.rows),
            };
            let mut output = Estimate::of_rows(groups, width, cost + BUILD_COST * groups);
            let columns = output.columns.iter_mut().skip(aggregate.window.iter().len());
            columns.zip(keys).for_each(|(column, key)| *column = input.column(key));
            output
        }
        Node::Limit { range, .. } => {
            let input = inputs.pop()?;
            Estimate { rows: input.rows.min(range.end as f64).max(1.0), ..input }
        }
        _ => Estimate::of_rows(inputs.iter().map(|it| it.rows).sum(), width, cost),
    })
}

impl Estimate {
    fn of_rows(rows: f64, width: usize, cost: f64) -> Self {
        let rows = rows.max(1.0);
        Self { rows, unfiltered_rows: rows, cost, columns: vec![ColumnEstimate::of(rows); width] }
    }

    /// The most distinct values that `expr` can have before any filter.
    pub(super) fn distinct(&self, expr: &Expr) -> f64 {
        self.column(expr).distinct
    }

    fn column(&self, expr: &Expr) -> ColumnEstimate {
        if let Some(column) = expr.as_column() {
            return self.columns[column];
        }
        let mut distinct = 1.0;
        expr.visit_columns(&mut |column| distinct *= self.columns[column].distinct);
        ColumnEstimate::of(self.unfiltered_rows.min(distinct))
    }
}

impl ColumnEstimate {
    fn of(distinct: f64) -> Self {
        Self { distinct, is_measured: false, range: None }
    }

    /// The share of rows that have one given value.
    fn frequency(self) -> f64 {
        let least = if self.is_measured { 0.0 } else { MATCH_SELECTIVITY };
        self.distinct.recip().max(least)
    }

    /// Keeps the values from `start` up to `end`, and returns their share of the rows.
    fn narrow(&mut self, start: f64, end: f64) -> Option<f64> {
        let (old_start, old_end) = self.range.filter(|(start, end)| start < end)?;
        let (start, end) = (old_start.max(start), old_end.min(end));
        self.range = Some((start, end));
        Some((end - start).max(0.0) / (old_end - old_start))
    }
}

fn of_scan(table: &TableStatistics, columns: &[Column]) -> Estimate {
    let rows = (table.rows as f64).max(1.0);
    let column = |column: &Column| {
        let stored = table.columns.get(&column.name.to_lowercase()).copied().unwrap_or_default();
        let is_counted = column.data_type.is_integer() || column.data_type == DataType::Date32;
        let range = stored.range.filter(|_| is_counted).map(|(a, b)| (a as f64, b as f64 + 1.0));
        let measured = stored.distinct.map(|it| it as f64).or(range.map(|(a, b)| b - a));
        let distinct = measured.unwrap_or(rows).clamp(1.0, rows);
        ColumnEstimate { distinct, is_measured: measured.is_some(), range }
    };
    let columns = columns.iter().map(column).collect();
    Estimate { rows, unfiltered_rows: rows, cost: SCAN_COST * rows, columns }
}

fn of_join(join: &Join, plan: &Plan, left: &Estimate, right: &Estimate) -> Estimate {
    let classified = join.classify_conditions(&plan.inputs);
    let [left_keys, right_keys] = &classified.keys;
    let domains = left_keys.iter().zip(right_keys);
    let domains: Vec<_> = domains.map(|(a, b)| left.distinct(a).min(right.distinct(b))).collect();
    let key_values = key_values(&domains, left.unfiltered_rows.min(right.unfiltered_rows));
    let residual = if classified.residual.is_empty() { 1.0 } else { DEFAULT_SELECTIVITY };
    let pairs = left.rows * right.rows / key_values * residual;
    let rows = match join.kind {
        _ if join.as_of.is_some() => left.rows,
        JoinKind::Inner => pairs,
        JoinKind::Left => pairs.max(left.rows),
        JoinKind::Right => pairs.max(right.rows),
        JoinKind::Full => pairs.max(left.rows).max(right.rows),
        JoinKind::Semi | JoinKind::Anti => {
            let keys = left_keys.iter().map(|key| left.distinct(key)).reduce(f64::max);
            left.rows * semi_join_selectivity(join.kind, keys, right)
        }
        JoinKind::Existence | JoinKind::Scalar => left.rows,
    };
    let unfiltered_rows = match join.kind.outputs_both_sides() {
        true => left.unfiltered_rows.max(right.unfiltered_rows).max(rows),
        false => left.unfiltered_rows,
    };
    Estimate {
        rows: rows.max(1.0),
        unfiltered_rows,
        cost: left.cost + right.cost + join_cost(left.rows, right.rows, rows),
        columns: pick(&[&left.columns[..], &right.columns].concat(), &join.output),
    }
}

/// The cost of a lookup, apart from that of its inputs.
pub(super) fn join_cost(probe_rows: f64, build_rows: f64, output_rows: f64) -> f64 {
    probe_rows + BUILD_COST * build_rows + output_rows
}

/// How many values a key has, from how many each of its columns has. The columns of a key are seldom
/// independent, so together they have no more values than the smaller table has `rows`.
pub(super) fn key_values(domains: &[f64], rows: f64) -> f64 {
    domains.iter().product::<f64>().min(domains.iter().copied().fold(rows, f64::max))
}

/// The share of its left rows that a semi or anti join keeps, where their key, if there is one, has
/// this many values.
pub(super) fn semi_join_selectivity(kind: JoinKind, keys: Option<f64>, right: &Estimate) -> f64 {
    match keys.map(|keys| (right.rows / right.unfiltered_rows.max(keys)).min(1.0)) {
        None => 1.0,
        Some(matched) if kind == JoinKind::Semi => matched,
        Some(matched) => (1.0 - matched).max(DEFAULT_SELECTIVITY),
    }
}

/// The share of rows that meet `condition`. The ranges of `columns` are narrowed to those rows.
fn selectivity(condition: &Expr, columns: &mut [ColumnEstimate]) -> f64 {
    if let Some(comparison) = condition.as_comparison() {
        return of_comparison(comparison, columns).unwrap_or(DEFAULT_SELECTIVITY);
    }
    let alone = |part: &Expr| selectivity(part, &mut columns.to_vec());
    match condition.as_operation() {
        (Operation::Or, parts) => parts.iter().map(alone).sum::<f64>().min(1.0),
        (Operation::Call("not"), [part]) => (1.0 - alone(part)).max(MATCH_SELECTIVITY),
        (Operation::And, parts) => parts.iter().map(|part| selectivity(part, columns)).product(),
        (Operation::Call("in"), [value, list]) => {
            let items = match list.try_constant() {
                Some(ScalarValue::List(items)) => items.values().len(),
                _ => 1,
            };
            (items as f64 * frequency(value, columns)).min(1.0)
        }
        (Operation::Call("like" | "is null"), _) => MATCH_SELECTIVITY,
        (Operation::Call("is not null"), _) => 1.0 - MATCH_SELECTIVITY,
        _ => DEFAULT_SELECTIVITY,
    }
}

fn of_comparison(
    (left, symbol, right): (&Expr, &str, &Expr),
    columns: &mut [ColumnEstimate],
) -> Option<f64> {
    if matches!(symbol, "=" | "<=>") {
        let value = if left.try_constant().is_some() { right } else { left };
        return Some(frequency(value, columns));
    }
    let strictness = f64::from(u8::from(symbol == "<"));
    match (left.as_column(), right.as_column()) {
        (Some(column), None) => {
            columns[column].narrow(f64::MIN, integer(right)? + 1.0 - strictness)
        }
        (None, Some(column)) => columns[column].narrow(integer(left)? + strictness, f64::MAX),
        _ => None,
    }
}

fn frequency(value: &Expr, columns: &[ColumnEstimate]) -> f64 {
    value.as_column().map_or(MATCH_SELECTIVITY, |column| columns[column].frequency())
}

/// The value of a constant integer or date.
fn integer(expr: &Expr) -> Option<f64> {
    match expr.try_constant()? {
        ScalarValue::Int8(value) => value.map(f64::from),
        ScalarValue::Int16(value) => value.map(f64::from),
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => value.map(f64::from),
        ScalarValue::Int64(value) => value.map(|value| value as f64),
        _ => None,
    }
}
