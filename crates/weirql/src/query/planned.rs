//! A query that is checked and ready to start.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use weirql_connectors::sink::{self, SinkFactory, SinkSpec};
use weirql_plan::StreamingPlan;
use weirql_types::Zone;

use super::results::post;
use super::{Link, Roster, explain_stages};
#[cfg(feature = "cluster")]
use crate::cluster::{Coordinator, Crew};
use crate::connect::{Collector, MemoryTable, OpenSink};
use crate::dataflow::{Dataflow, Environment};
use crate::run::{Checkpoint, Driver, Feed, Inferred, Listeners, SystemClock};
use crate::session::QueryRecipe;
use crate::{
    Batch, BoxError, Error, Format, OutputMode, Progress, Query, Results, RunOptions, Sink, Until,
};

/// A query that is checked and ready to start. No row has been read.
///
/// Each way of starting it says where its rows go.
#[must_use = "a planned query does nothing until it is started"]
pub struct PlannedQuery {
    blueprint: Box<Blueprint>,
    feeds: Vec<Feed>,
    inputs: Vec<String>,
    listeners: Listeners,
}

/// All that is decided about a query.
pub(crate) struct Blueprint {
    pub(crate) name: String,
    pub(crate) destination: Destination,
    pub(crate) zone: Zone,
    pub(crate) plan: StreamingPlan,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub(crate) recipe: QueryRecipe,
    pub(crate) dataflow: Dataflow,
    pub(crate) environment: Environment,
    /// They name a checkpoint only if this query has one.
    pub(crate) options: RunOptions,
    pub(crate) inferred: Inferred,
    pub(crate) roster: Roster,
}

/// Where a query's SQL sends its rows.
#[derive(Clone, Debug)]
pub(crate) enum Destination {
    /// Wherever the program that starts it says.
    Caller,
    /// The same, or else stdout.
    Console,
    /// The rows of `EXPLAIN ANALYZE`.
    Nowhere,
    /// With what defines it in another process.
    Connector(
        Arc<dyn SinkFactory>,
        #[cfg_attr(not(feature = "cluster"), expect(dead_code))] Arc<SinkSpec>,
    ),
    Memory(MemoryTable),
    Program(OpenSink),
}

impl Destination {
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        match self {
            Self::Connector(factory, _) => factory.folder(),
            _ => None,
        }
    }
}

type Opened = weirql_types::Result<Box<dyn sink::Sink>>;

impl PlannedQuery {
    /// Opens the sources now, so that queries which are planned together see the same input.
    pub(crate) fn new(blueprint: Blueprint, sinks_read: Vec<String>) -> weirql_types::Result<Self> {
        let feeds = blueprint.dataflow.open_feeds(&blueprint.environment, &blueprint.options)?;
        let names = blueprint
            .dataflow
            .source_ids()
            .map(|id| blueprint.environment.sources[&id].name.clone());
        let inputs = names.chain(sinks_read).collect();
        Ok(Self { blueprint: Box::new(blueprint), feeds, inputs, listeners: Listeners::default() })
    }

    /// The name of its sink, or `stdout` if it has none.
    pub fn name(&self) -> &str {
        &self.blueprint.name
    }

    /// The columns that it gives.
    pub fn schema(&self) -> SchemaRef {
        self.blueprint.dataflow.output.schema.clone()
    }

    /// What each of its micro-batches gives.
    pub fn output_mode(&self) -> OutputMode {
        OutputMode::of(self.blueprint.plan.mode)
    }

    /// Whether it is an `INSERT` into any sink but a `console` one.
    pub fn has_sink(&self) -> bool {
        !matches!(
            self.blueprint.destination,
            Destination::Caller | Destination::Console | Destination::Nowhere
        )
    }

    /// Whether it may go on until it is stopped, or waits for stdin.
    pub fn is_live(&self) -> bool {
        let Blueprint { plan, options, .. } = &*self.blueprint;
        !plan.ends && options.until == Until::Stopped || self.stdin_sources().next().is_some()
    }

    pub(crate) fn has_checkpoint(&self) -> bool {
        self.blueprint.options.checkpoint.is_some()
    }

    pub(crate) fn stdin_sources(&self) -> impl Iterator<Item = usize> {
        let Blueprint { dataflow, environment, .. } = &*self.blueprint;
        dataflow.source_ids().filter(|id| environment.sources[id].factory.reads_stdin())
    }

    /// The names of the streams and tables that it reads, and of the sinks whose output it reads.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// Turns update mode into changes mode, where the query allows that and has neither a sink
    /// nor a checkpoint.
    ///
    /// Each new row then comes with the row that it replaces, as a live view needs.
    /// [`Self::output_mode`] tells whether it did.
    pub fn with_retractions(mut self) -> Self {
        let plan =
            self.blueprint.plan.as_changes().filter(|_| !self.has_sink() && !self.has_checkpoint());
        let Blueprint { environment, options, .. } = &*self.blueprint;
        if let Some(plan) = plan
            && let Ok(dataflow) = Dataflow::compile(&plan, environment, options)
        {
            (self.blueprint.plan, self.blueprint.dataflow) = (plan, dataflow);
        }
        self
    }

    /// Calls `listener`, on the query's thread, after each micro-batch.
    pub fn on_progress(mut self, listener: impl FnMut(&Progress) + Send + 'static) -> Self {
        self.listeners.progress = Some(Box::new(listener));
        self
    }

    /// Calls `listener`, on one of the query's threads, with each warning, such as of a malformed row.
    pub fn on_warning(mut self, listener: impl FnMut(&str) + Send + 'static) -> Self {
        self.listeners.warning = Some(Box::new(listener));
        self
    }

    /// Starts an `INSERT` or an `EXPLAIN ANALYZE`. A `console` sink prints tables to stdout.
    pub fn start(self) -> Result<Query, Error> {
        let Blueprint { destination, dataflow, .. } = &*self.blueprint;
        if let Destination::Caller = destination {
            let error = weirql_types::Error::query("this query does not say where its rows go")
                .with_help("call results(), for_each_batch() or write_to(), or use INSERT INTO");
            return Err(Error::new(error));
        }
        let (destination, replaces) = (destination.clone(), dataflow.output.replaces);
        self.launch(|schema, zone, _| match destination {
            Destination::Caller | Destination::Console => sink::console(
                Box::new(std::io::stdout()),
                Format::Table.console(),
                schema,
                zone,
                true,
            ),
            Destination::Nowhere => Ok(sink::nowhere()),
            Destination::Connector(factory, _) => factory.open(schema, replaces),
            Destination::Memory(table) => Ok(table.sink(schema, replaces)),
            Destination::Program(OpenSink(open)) => open(schema, zone),
        })
    }

    /// Starts the query, and gives its micro-batches for the caller to take.
    pub fn results(self) -> Result<Results, Error> {
        let query = self.redirect(|schema, zone, link| {
            Ok(Collector::boxed(schema, zone, move |batch| {
                post(&link, batch);
                Ok(())
            }))
        });
        query.map(Results::new)
    }

    /// Starts the query, and calls `callback` on its thread with each micro-batch.
    ///
    /// An error or a panic in the callback fails the query.
    pub fn for_each_batch(
        self,
        callback: impl FnMut(Batch) -> Result<(), BoxError> + Send + 'static,
    ) -> Result<Query, Error> {
        self.start_with(callback)
    }

    /// Starts the query, and gives its micro-batches to `sink`.
    pub fn start_with(self, sink: impl Sink) -> Result<Query, Error> {
        self.redirect(|schema, zone, _| Ok(Collector::boxed(schema, zone, sink)))
    }

    /// Starts the query, and writes its rows to `out` as text. It stops if `out` is a closed pipe.
    ///
    /// ```
    /// use weirql::{Engine, Format, RunOptions};
    ///
    /// let planned = Engine::new().query("SELECT 1 + 1 AS two", &RunOptions::default())?;
    /// planned.write_to(std::io::stdout(), Format::Table)?.wait()?;
    /// # Ok::<(), weirql::Error>(())
    /// ```
    pub fn write_to(
        self,
        out: impl Write + Send + 'static,
        format: Format,
    ) -> Result<Query, Error> {
        self.redirect(|schema, zone, _| {
            sink::console(Box::new(out), format.console(), schema, zone, true)
        })
    }

    /// Starts a query whose SQL does not say where its rows go.
    fn redirect(
        self,
        open: impl FnOnce(SchemaRef, Zone, Arc<Link>) -> Opened,
    ) -> Result<Query, Error> {
        if self.has_sink() {
            let error =
                weirql_types::Error::query(format!("this query writes to `{}`", self.name()));
            return Err(Error::new(error.with_help("call start(), or leave INSERT INTO out")));
        }
        self.launch(open)
    }

    fn launch(
        self,
        open: impl FnOnce(SchemaRef, Zone, Arc<Link>) -> Opened,
    ) -> Result<Query, Error> {
        if self.has_sink() {
            self.blueprint.roster.check_sink_is_free(self.name()).map_err(Error::new)?;
        }
        let Self { blueprint, mut feeds, listeners, .. } = self;
        #[cfg(feature = "cluster")]
        let crew = blueprint.options.workers.as_ref().map(|it| Crew::hire(it, &blueprint));
        #[cfg(feature = "cluster")]
        let crew = crew.transpose().map_err(Error::new)?;
        let Blueprint { dataflow, environment, destination, options, .. } = &*blueprint;
        let stages = explain_stages(dataflow, environment, destination, options);
        let Blueprint { name, zone, plan, dataflow, options, inferred, roster, .. } = *blueprint;
        let checkpoint =
            Checkpoint::open(&options, &name, plan.meaning(), inferred).map_err(Error::new)?;
        if checkpoint.is_none() {
            feeds.iter_mut().try_for_each(|feed| feed.source.start()).map_err(Error::new)?;
        }
        let link = roster.enrol(&name);
        let sink = open(dataflow.output.schema.clone(), zone, link.clone());
        let sink = sink.map_err(Error::new).inspect_err(|error| link.finish(Err(error.clone())))?;
        let meters = dataflow.meters.clone();
        let explain = move || plan.explain(&name, &meters.lines()) + &stages;
        Query::spawn(link, explain, move |link| {
            let clock = SystemClock::new();
            #[cfg(feature = "cluster")]
            if let Some(crew) = crew {
                let (pipeline, clauses) = Coordinator::new(crew, dataflow, sink, &options);
                let driver =
                    Driver::new(pipeline, feeds, clauses, &options, listeners, link, &clock)?;
                return driver.with_checkpoint(checkpoint).run();
            }
            let (pipeline, clauses) = dataflow.into_pipeline(sink, &options);
            Driver::new(pipeline, feeds, clauses, &options, listeners, link, &clock)?
                .with_checkpoint(checkpoint)
                .run()
        })
    }
}

#[cfg(test)]
impl PlannedQuery {
    /// Runs the query to its end on this thread, under the test's clock.
    pub(crate) fn run_here(
        mut self,
        link: &Arc<Link>,
        clock: &dyn crate::run::Clock,
        sink: impl Sink,
    ) -> weirql_types::Result<()> {
        let Blueprint { name, plan, dataflow, zone, options, inferred, .. } = *self.blueprint;
        let checkpoint = Checkpoint::open(&options, &name, plan.meaning(), inferred)?;
        if checkpoint.is_none() {
            self.feeds.iter_mut().try_for_each(|feed| feed.source.start())?;
        }
        let sink = Collector::boxed(dataflow.output.schema.clone(), zone, sink);
        let (pipeline, clauses) = dataflow.into_pipeline(sink, &options);
        Driver::new(pipeline, self.feeds, clauses, &options, self.listeners, link, clock)?
            .with_checkpoint(checkpoint)
            .run()
    }
}

impl fmt::Debug for PlannedQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlannedQuery").field("name", &self.name()).finish_non_exhaustive()
    }
}
