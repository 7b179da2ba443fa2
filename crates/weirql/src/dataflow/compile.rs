//! A logical plan to a dataflow, from the output down to the sources.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use weirql_connectors::source::{ScanColumn, SourceFactory};
use weirql_expr::Expr;
use weirql_operators::{
    AggregateCall, AggregateSpec, Limit, Operator, Projection, Sort, Step, Timing,
};
use weirql_plan::{Aggregate, Node, Plan, StreamingPlan, reads};
use weirql_syntax::OutputMode;
use weirql_types::{Interval, Result};

use super::{Dataflow, Feed, Output, Route, Stage, Target, WatermarkClause};

struct Compiler<'a> {
    query: &'a StreamingPlan,
    threads: usize,
    stages: Vec<Stage>,
    scans: Vec<Scan>,
    /// Each clause's delay, and the range of `scans` below it.
    clauses: Vec<(i64, std::ops::Range<usize>)>,
}

struct Scan {
    source: Option<usize>,
    columns: Vec<usize>,
    consumer: Consumer,
}

/// What a node's consumer does with its rows.
#[derive(Clone)]
struct Consumer {
    route: Route,
    /// It needs only this many of the first rows.
    rows: Option<u64>,
    /// This string column is only ever a grouping key, so it may arrive as a dictionary.
    dictionary: Option<usize>,
}

impl Dataflow {
    pub(crate) fn compile(
        query: &StreamingPlan,
        sources: &[Arc<dyn SourceFactory>],
        threads: usize,
    ) -> Result<Self> {
        let (stages, scans, clauses) = Default::default();
        let mut compiler = Compiler { query, threads, stages, scans, clauses };
        compiler.node(&query.plan, Consumer::at(Target::Output))?;
        let Compiler { stages, scans, clauses, .. } = compiler;

        let mut read = Vec::new();
        let mut feed_of = |scan: &Scan| {
            read.iter().position(|source| *source == scan.source).unwrap_or_else(|| {
                read.push(scan.source);
                read.len() - 1
            })
        };
        let feeds: Vec<_> = scans.iter().map(&mut feed_of).collect();
        let clause = |(delay_micros, scans)| WatermarkClause {
            delay_micros,
            feeds: Vec::from(&feeds[scans]),
        };
        let holds_rows = |node: &Node| matches!(node, Node::Aggregate(_) | Node::Sort { .. });
        Ok(Self {
            clauses: clauses.into_iter().map(clause).collect(),
            feeds: read.into_iter().map(|source| feed(source, &scans, sources)).collect(),
            stages,
            output: output(query),
            ends: query.ends,
            follows_watermark: query.mode != OutputMode::Complete && query.plan.has_aggregate(),
            flushes_at_end: query.mode == OutputMode::Append && query.plan.any(&holds_rows),
        })
    }
}

impl Compiler<'_> {
    fn node(&mut self, plan: &Plan, mut consumer: Consumer) -> Result<()> {
        let (rows, first_scan) = (plan.node.rows_needed(consumer.rows), self.scans.len());
        match &plan.node {
            Node::Scan { source, columns } => {
                self.scans.push(Scan {
                    source: Some(source.id),
                    columns: columns.clone(),
                    consumer,
                });
                return Ok(());
            }
            Node::OneRow => {
                self.scans.push(Scan { source: None, columns: Vec::new(), consumer });
                return Ok(());
            }
            Node::Union => {}
            Node::Project(lists) => consumer.prepend_projection(lists)?,
            Node::Watermark { column, delay, .. } => {
                let clause = self.clauses.len();
                self.clauses.push((delay_micros(*delay), 0..0));
                consumer.prepend(Step::Watermark { column: *column, clause }, []);
                self.node(&plan.inputs[0], Consumer { rows, ..consumer })?;
                self.clauses[clause].1 = first_scan..self.scans.len();
                return Ok(());
            }
            Node::Aggregate(aggregate) => consumer = self.aggregate(aggregate, consumer)?,
            Node::Sort { keys, .. } => {
                let keep = consumer.rows.and_then(|rows| rows.try_into().ok());
                let sort = Sort::new(keys.clone(), keep, self.query.is_snapshot(plan));
                consumer = self.stage(vec![Box::new(sort)], Target::Stage, consumer);
            }
            Node::Limit { places, .. } => {
                let limit = Limit::new(places.clone(), self.query.is_snapshot(plan));
                consumer = self.stage(vec![Box::new(limit)], Target::Stage, consumer);
            }
            stateless => {
                let step = stateless.step()?.expect("the other nodes are steps");
                consumer.dictionary.take_if(|key| stateless.reads(*key));
                consumer.prepend(step, []);
            }
        }
        consumer.rows = rows;
        plan.inputs.iter().try_for_each(|input| self.node(input, consumer.clone()))
    }

    fn stage(
        &mut self,
        shards: Vec<Box<dyn Operator>>,
        entrance: impl FnOnce(usize) -> Target,
        consumer: Consumer,
    ) -> Consumer {
        let entrance = entrance(self.stages.len());
        self.stages.push(Stage {
            shards,
            entrance: entrance.clone(),
            route: Arc::new(consumer.route),
        });
        Consumer::at(entrance)
    }

    fn aggregate(&mut self, aggregate: &Aggregate, consumer: Consumer) -> Result<Consumer> {
        let keys = aggregate.keys.len();
        let mut inputs = aggregate.keys.clone();
        // Several calls over one expression compute it once.
        let mut column = |expr: &Expr| {
            let known = inputs[keys..].iter().position(|input| input == expr);
            inputs.extend(known.is_none().then(|| expr.clone()));
            known.map_or(inputs.len() - 1, |index| keys + index)
        };
        let watermark_applies = self.query.mode != OutputMode::Complete;
        let timing = match (&aggregate.window, aggregate.time_key) {
            (Some(key), _) => Timing::Windows {
                windows: key.windows,
                column: column(&key.time.expr),
                time_type: key.time.expr.data_type().clone(),
                watermarked: key.watermarked && watermark_applies,
            },
            (None, Some(key)) if watermark_applies => Timing::Key(key),
            (None, _) => Timing::None,
        };
        let calls = aggregate.calls.iter().map(|call| AggregateCall {
            function: call.function.clone(),
            arguments: call.arguments.iter().map(&mut column).collect(),
            filter: call.filter.as_ref().map(&mut column),
        });
        let key_types: Vec<_> = aggregate.keys.iter().map(|key| key.data_type().clone()).collect();
        let emission = self.query.emission();
        let spec = AggregateSpec::new(&key_types, calls.collect(), timing, emission, self.threads)?;
        let spec = Arc::new(spec);
        let shard =
            |_| Box::new(weirql_operators::Aggregate::new(spec.clone())) as Box<dyn Operator>;
        let shards = (0..spec.shards()).map(shard).collect();
        let mut consumer = self.stage(shards, |stage| Target::Aggregate(stage, spec), consumer);
        consumer.dictionary = (key_types == [DataType::Utf8]).then_some(0);
        consumer.prepend_projection(&[inputs])?;
        Ok(consumer)
    }
}

impl Consumer {
    fn at(target: Target) -> Self {
        Self { route: Route { steps: Vec::new(), target }, rows: None, dictionary: None }
    }

    /// Puts a step first that keeps its input's columns in place and evaluates `exprs`.
    fn prepend<'a>(&mut self, step: Step, exprs: impl IntoIterator<Item = &'a Expr>) {
        self.route.steps.insert(0, step);
        self.dictionary.take_if(|key| exprs.into_iter().any(|expr| reads(expr, |c| c == *key)));
    }

    fn prepend_projection(&mut self, lists: &[Vec<Expr>]) -> Result<()> {
        let step = Step::project(lists)?;
        let key = self.dictionary.filter(|_| lists.len() == 1);
        self.dictionary = key.and_then(|key| lists[0][key].as_column());
        let others = lists[0].iter().enumerate().filter(|(index, _)| Some(*index) != key);
        self.prepend(step, others.map(|(_, expr)| expr));
        Ok(())
    }
}

/// One read of `source` that serves all its scans.
fn feed(source: Option<usize>, scans: &[Scan], sources: &[Arc<dyn SourceFactory>]) -> Feed {
    let scans: Vec<_> = scans.iter().filter(|scan| scan.source == source).collect();
    let indices: BTreeSet<usize> = scans.iter().flat_map(|scan| &scan.columns).copied().collect();
    let dictionary = match scans.as_slice() {
        [only] => only.consumer.dictionary.map(|position| only.columns[position]),
        _ => None,
    };
    let route = |scan: &&Scan| {
        let mut route = scan.consumer.route.clone();
        if scan.columns.len() < indices.len() {
            let own = scan.columns.iter().map(|index| indices.range(..index).count());
            route.steps.insert(0, Step::Project(vec![own.map(Projection::Column).collect()]));
        }
        route
    };
    let column =
        |index: &usize| ScanColumn { index: *index, dictionary: dictionary == Some(*index) };
    Feed {
        source: source.map(|id| sources[id].clone()),
        columns: indices.iter().map(column).collect(),
        routes: scans.iter().map(route).collect(),
    }
}

fn output(query: &StreamingPlan) -> Output {
    let shows_weights = query.mode == OutputMode::Changes;
    let columns = query.plan.columns.iter().map(|c| Field::new(&c.name, c.data_type.clone(), true));
    let weights = shows_weights.then(|| Field::new("_diff", DataType::Int32, true));
    Output {
        schema: Arc::new(Schema::new(columns.chain(weights).collect::<Vec<_>>())),
        replaces: query.mode == OutputMode::Complete,
        shows_weights,
    }
}

/// As in Spark, a month's delay is 31 days.
fn delay_micros(delay: Interval) -> i64 {
    i64::from(delay.months).saturating_mul(31 * 86_400_000_000).saturating_add(delay.micros)
}
