//! A dataflow in rounds, between which rows are shuffled among workers.
//!
//! Round 0 has the sources. A stage lies one round before the stage that it feeds, so the last
//! round has those that feed the sink.

use std::iter::Sum;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weirql_checkpoint::Selection;
use weirql_connectors::sink::{self, Sink};
use weirql_connectors::source::Scan;
use weirql_expr::EvalContext;
use weirql_operators::{Changes, StateMetrics, key_groups_of};
use weirql_types::Result;

use super::Stages;
use crate::RuntimeOptions;
use crate::dataflow::chain::{ChainStep, OperatorChain, Target};
use crate::dataflow::{Dataflow, Exchange, TableRows};
use crate::{JobQueue, RowCounts, Scheduling};

/// What a round knows of its state and its work. Those of all rounds and workers add up.
#[derive(Default, Serialize, Deserialize)]
pub struct RoundMetrics {
    /// By stage, its state, and the rows that were late for it in this batch.
    pub stages: Vec<(StateMetrics, u64)>,
    /// Whether a `LIMIT` has given all the rows that the query ever will.
    pub is_finished: bool,
    /// The number of the next chain runner.
    pub counter: u64,
    /// By node of the plan, since the figures were last taken.
    meters: Vec<[u64; 4]>,
}

impl RoundMetrics {
    /// The state of all the stages.
    pub fn total(&self) -> StateMetrics {
        self.stages.iter().map(|(state, _)| *state).sum()
    }
}

impl<'a> Sum<&'a Self> for RoundMetrics {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, own| {
            sum.stages.resize(own.stages.len(), Default::default());
            for (sum, own) in sum.stages.iter_mut().zip(&own.stages) {
                *sum = ([sum.0, own.0].into_iter().sum(), sum.1 + own.1);
            }
            sum.meters.resize(own.meters.len(), [0; 4]);
            let pairs = sum.meters.as_flattened_mut().iter_mut().zip(own.meters.as_flattened());
            pairs.for_each(|(sum, own)| *sum += own);
            Self {
                is_finished: sum.is_finished || own.is_finished,
                counter: sum.counter.max(own.counter),
                ..sum
            }
        })
    }
}

impl Dataflow {
    /// By stage, how many stages come after it.
    fn depths(&self) -> Vec<usize> {
        let mut depths = Vec::new();
        for stage in &self.stages {
            depths.push(match stage.chain.segments().last().map(|last| &last.target) {
                Some(Target::Stage(stage_input)) => depths[stage_input.stage] + 1,
                _ => 0,
            });
        }
        depths
    }

    /// The number of rounds, that of the sources included.
    pub fn round_count(&self) -> usize {
        self.depths().into_iter().max().map_or(1, |deepest| deepest + 2)
    }

    /// By stage, its round.
    fn rounds(&self) -> Vec<usize> {
        let last = self.round_count() - 1;
        self.depths().into_iter().map(|depth| last - depth).collect()
    }

    /// The title of each stage of a round, and whether it has a key.
    pub fn stages_in(&self, round: usize) -> impl Iterator<Item = (&str, bool)> {
        let stages = self.stages.iter().zip(self.rounds()).filter(move |(_, own)| *own == round);
        stages.map(|(stage, _)| (&*stage.shards.title, stage.shards.has_key()))
    }

    /// By feed, the id of its source.
    pub fn feed_sources(&self) -> impl Iterator<Item = Option<usize>> {
        self.source_scans.iter().map(|source_scan| source_scan.source)
    }

    /// The names of the lookup tables.
    pub fn table_names(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(|table| &*table.name)
    }

    /// The pipeline that has the state of one round. That of the coordinator has no round, and the sink.
    pub fn into_round(mut self, round: Option<usize>, sink: Option<Box<dyn Sink>>) -> Stages {
        let rounds = self.rounds();
        let others = self.stages.iter_mut().zip(&rounds).filter(|(_, own)| Some(**own) != round);
        others.for_each(|(stage, _)| stage.shards.drop_state());
        self.tables.iter_mut().for_each(|table| table.exports = round.is_none().then(Vec::new));
        let mut stages = Stages::new(self, sink.unwrap_or_else(sink::discard));
        stages.rounds = rounds;
        stages
    }
}

impl Stages {
    /// The round that has the state of this stage.
    pub fn round_of(&self, stage: usize) -> usize {
        self.rounds[stage]
    }

    /// The number of rounds, that of the sources included.
    pub fn round_count(&self) -> usize {
        self.rounds.iter().max().map_or(1, |last| last + 1)
    }

    /// The state that this round has on this worker. That of a stage with no key is in key group 0.
    pub fn own_state(&self) -> Selection {
        let Dataflow { stages, share, .. } = &self.flow;
        let operators =
            (0..stages.len()).filter(|it| !stages[*it].shards.is_stateless_here()).collect();
        Selection { operators, key_groups: key_groups_of(share.worker, share.workers) }
    }

    /// By stage, how many of the first columns are its key.
    pub fn key_columns(&self) -> Vec<usize> {
        self.flow.stages.iter().map(|stage| stage.shards.spec.keys()).collect()
    }

    /// The columns that the query emits.
    pub fn output_schema(&self) -> SchemaRef {
        self.flow.output.schema.clone()
    }

    /// What a worker needs in order to write to the sink, if it can.
    pub fn sink_writer_config(&self) -> Option<Value> {
        self.shared.sink.writer_config()
    }

    /// What is read of this feed.
    pub fn scan(&self, feed: usize, options: &RuntimeOptions) -> Scan {
        self.flow.source_scans[feed].scan(options)
    }

    /// Gives a stage rows that another round has sent.
    pub fn enter(
        &mut self,
        stage: usize,
        port: usize,
        rows: Vec<Changes>,
        pool: &JobQueue,
        counts: &mut RowCounts,
        exchange: &mut dyn Exchange,
    ) -> Result<()> {
        let partitioner = self.flow.stages[stage].shards.partitioner();
        let contents =
            if partitioner.shards == 1 { vec![rows] } else { partitioner.apply(rows)? };
        self.downstream(pool, counts, Some(exchange)).enter(stage, port, contents)
    }

    /// Takes what the workers' shards of a stage have given the rest of the way.
    pub fn leave(
        &mut self,
        stage: usize,
        rows: Vec<Changes>,
        pool: &JobQueue,
        counts: &mut RowCounts,
    ) -> Result<()> {
        let stage = &self.flow.stages[stage];
        let (chain, rows) = (stage.chain.clone(), stage.shards.spec.coalesce_output(rows)?);
        self.downstream(pool, counts, None).forward(&chain, rows)
    }

    /// Numbers its runners from `counter` on, unless it is further. Each worker has numbers of its own.
    pub fn count_from(&mut self, counter: u64) {
        let (share, number) = (self.flow.share, &mut self.shared.context.number);
        *number = counter.max(*number);
        let (workers, own) = (share.workers as u64, share.worker as u64);
        *number += (workers + own - *number % workers) % workers;
    }

    /// Numbers the runners of a job's split after those of the splits before it, on any worker.
    pub fn count_split(&mut self, counter: u64, step: u64) {
        let chains =
            self.flow.source_scans.iter().flat_map(|source_scan| source_scan.chains.iter());
        let continuations = chains.flat_map(|chain| chain.segments().skip(1)).count() as u64;
        self.count_from(counter + step * continuations * self.flow.share.workers as u64);
    }

    /// By table, the version that is in force for a batch: the first batch that uses it, and its rows.
    pub fn table_readings(&self, batch: u64) -> impl Iterator<Item = &(u64, TableRows)> {
        self.flow.tables.iter().map(move |table| {
            let mut versions = table.exports.iter().flatten();
            versions.rfind(|(from, _)| *from <= batch).expect("tables are read before a batch")
        })
    }

    /// An empty place for the rows of a table that the coordinator has read.
    pub fn new_table_rows(&self, table: usize) -> TableRows {
        self.flow.tables[table].new_rows()
    }

    /// Indexes those rows, for the batch at `moment` and those after it.
    pub fn import_table(&self, table: usize, rows: &TableRows, moment: EvalContext) -> Result<()> {
        self.flow.tables[table].import(rows, moment, &self.flow.budget)
    }

    /// Whether a chain of this round looks rows up in a table.
    pub fn reads_table(&self, table: usize, round: usize) -> bool {
        let Dataflow { source_scans, stages, tables, .. } = &self.flow;
        let from_sources = source_scans
            .iter()
            .flat_map(|source_scan| source_scan.chains.iter())
            .filter(|_| round == 0);
        let stages = stages.iter().zip(&self.rounds).filter(|(_, own)| **own == round);
        let chains = from_sources.chain(stages.map(|(stage, _)| &*stage.chain));
        let is_its = |step: &ChainStep| matches!(step, ChainStep::Lookup(it) if Arc::ptr_eq(it, &tables[table].lookup_join));
        let mut steps = chains.flat_map(OperatorChain::segments).flat_map(|chain| &chain.steps);
        steps.any(|(step, _)| is_its(step))
    }

    /// The metrics now. The meters start again from zero.
    pub fn take_metrics(&mut self) -> RoundMetrics {
        let stages = self.flow.stages.iter().map(|stage| stage.measure());
        RoundMetrics {
            stages: stages.zip(self.shared.late.iter().copied()).collect(),
            is_finished: self.is_closed(),
            counter: self.shared.context.number,
            meters: self.flow.meters.0.iter().map(|meter| meter.take()).collect(),
        }
    }

    /// Adds what workers have counted.
    pub fn add_to_meters(&self, metrics: &RoundMetrics) {
        self.flow.meters.0.iter().zip(&metrics.meters).for_each(|(meter, more)| meter.add(*more));
    }
}
