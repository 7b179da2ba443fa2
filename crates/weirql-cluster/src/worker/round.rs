//! A worker's part of a query between two shuffles.

use std::collections::VecDeque;
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::Path;
use std::sync::Arc;

use crate::transport::Inbox;
use weirql_checkpoint::{LogHandle, Part, PartStore};
use weirql_connectors::sink::Sink;
use weirql_connectors::source::{Fetcher, SourceSpec, Split};
use weirql_connectors::store::{self, storage_at};
use weirql_types::{Error, Result};

use super::key_group_writer::KeyGroupWriter;
use super::query::WorkerQuery;
use super::task_output::TaskOutput;
use crate::decoded::DecodedSplit;
use crate::protocol::{self, BatchStep, JobKind, JobSpec, SplitContent, SplitTask, TaskReport};
use weirql_runtime::Monitor;
use weirql_runtime::checkpoint::{DroppedColumns, restore_state};
use weirql_runtime::dataflow::{Dataflow, Stages};
use weirql_runtime::{Execution, LocalState, Record, RemoteSplitReport, SplitContext};

pub(super) struct Round {
    number: usize,
    stages: Stages,
    /// By feed, once it has been asked for.
    fetchers: BTreeMap<usize, Box<dyn Fetcher>>,
    /// With a checkpoint, where its parts go, and the one that is being written.
    part_store: Option<PartStore>,
    part: Arc<Monitor<Option<KeyGroupWriter>>>,
    /// In the last round, between two tasks.
    sink: Option<Box<dyn Sink>>,
}

impl Round {
    pub(super) fn new(number: usize, dataflow: Dataflow) -> Self {
        let stages = dataflow.into_round(Some(number), None);
        Self {
            number,
            stages,
            fetchers: BTreeMap::new(),
            part_store: None,
            part: Arc::default(),
            sink: None,
        }
    }

    pub(super) fn execute(
        &mut self,
        query: &WorkerQuery,
        JobSpec { attempt, kind }: JobSpec,
        input: &[u8],
        mut inbox: Option<Inbox>,
        output: &mut TaskOutput<'_>,
    ) -> Result<TaskReport> {
        let writer_id = format!("{attempt}-{}-{}", query.worker, self.number);
        let mut report = TaskReport::default();
        // Only reports come between batches. They are passed on first, since datafusion-distributed
        // forgets a task that nobody has read from for ten minutes.
        if let Some(inbox) = inbox.as_mut().filter(|_| !matches!(kind, JobKind::Run(_))) {
            output.receive(inbox, |_| false)?;
        }
        match kind {
            JobKind::CheckAccess(_) | JobKind::Broadcast(_) if self.number > 0 => {}
            JobKind::CheckAccess(checkpoint) => {
                report.access_error =
                    self.check_access(checkpoint.as_deref(), query).err().map(Into::into);
            }
            JobKind::Broadcast(table) => {
                let rows = protocol::read_rows(input)?;
                query.broadcast_tables.update_quietly(|rounds| -> Result<()> {
                    for (round, tables) in rounds.iter_mut().enumerate() {
                        if self.stages.reads_table(table, round) {
                            let new = || self.stages.new_table_rows(table);
                            let all = tables.entry(table).or_insert_with(new);
                            rows.iter().try_for_each(|rows| all.push(rows))?;
                        }
                    }
                    Ok(())
                })?;
            }
            JobKind::Restore(log_handle, part_store, dropped) => {
                self.restore(&log_handle, part_store, &dropped, query)?
            }
            JobKind::Save(batch) => {
                self.begin_part(batch, &writer_id, query)?;
                let part = self.part.clone();
                self.stages.save(&mut |record| write(&part, record))?;
                report.part = self.finish_part()?;
            }
            JobKind::CountUnemitted => report.buffered = self.stages.buffered()?,
            JobKind::Run(batch_step) => {
                self.begin(&batch_step, &writer_id, query)?;
                report = self.run(&batch_step, query, input, inbox, output)?;
            }
        }
        let (threads, buffer_bytes) = (query.options.thread_count(), query.options.buffer_bytes());
        Ok(TaskReport { metrics: self.stages.take_metrics(), threads, buffer_bytes, ..report })
    }

    fn run(
        &mut self,
        batch_step: &BatchStep,
        query: &WorkerQuery,
        mut input: &[u8],
        inbox: Option<Inbox>,
        output: &mut TaskOutput<'_>,
    ) -> Result<TaskReport> {
        let (mut report, pool) = (TaskReport::default(), &query.pool);
        output.sink = self.sink.take();
        match inbox {
            Some(mut inbox) => {
                while let Some((stage, port, rows)) = output
                    .receive(&mut inbox, |stage| self.stages.round_of(stage) == self.number)?
                {
                    self.stages.enter(stage, port, rows, pool, &mut report.counts, output)?;
                }
            }
            None => {
                self.read(protocol::read(&mut input)?, batch_step, query, &mut report, output)?
            }
        }
        if batch_step.is_last {
            self.stages.end_batch_via(pool, &mut report.counts, Some(output))?;
            report.part = self.finish_part()?;
            if let Some(sink) = &mut output.sink {
                sink.commit()?;
                report.written = Some(sink.committable());
            }
        }
        self.sink = output.sink.take();
        Ok(report)
    }

    /// Tries this worker's own paths, settings and credentials, while a fault is still an error.
    fn check_access(&mut self, checkpoint: Option<&Path>, query: &WorkerQuery) -> Result<()> {
        for feed in (0..query.sources.len()).filter(|feed| query.sources[*feed].is_some()) {
            self.fetcher(feed, query)?.check_reachable()?;
        }
        query
            .sink
            .iter()
            .try_for_each(|spec| (query.define_sink)(spec.clone())?.check_reachable())?;
        checkpoint.map_or(Ok(()), |folder| store::check_reachable(folder, None))
    }

    fn restore(
        &mut self,
        log_handle: &LogHandle,
        part_store: PartStore,
        dropped: &DroppedColumns,
        query: &WorkerQuery,
    ) -> Result<()> {
        let own = self.stages.own_state();
        if !own.operators.is_empty() {
            let storage = storage_at(part_store.folder(), None, &query.options.context)?;
            let mut log = log_handle.reader(&*storage, &own);
            restore_state(&mut log, dropped, &mut self.stages, &query.pool)?;
        }
        let part = self.part.clone();
        self.stages.keep_journal(Arc::new(move |record| write(&part, record)));
        self.part_store = Some(part_store);
        Ok(())
    }

    fn begin(
        &mut self,
        batch_step: &BatchStep,
        writer_id: &str,
        query: &WorkerQuery,
    ) -> Result<()> {
        let BatchStep { info, time, counter, tables, sink, .. } = batch_step;
        self.stages.count_from(*counter);
        if !batch_step.is_first {
            return Ok(());
        }
        for table in tables.iter().filter(|table| self.stages.reads_table(**table, self.number)) {
            let rows =
                query.broadcast_tables.update_quietly(|rounds| rounds[self.number].remove(table));
            let rows = rows.unwrap_or_else(|| self.stages.new_table_rows(*table));
            self.stages.import_table(*table, &rows, time.moment())?;
        }
        self.stages.begin_batch(info, *time)?;
        self.begin_part(info.id, writer_id, query)?;
        let is_last = self.number + 1 == self.stages.round_count();
        if let (Some((writer_config,)), Some(spec), None, true) =
            (sink, &query.sink, &self.sink, is_last)
        {
            let (factory, schema) =
                ((query.define_sink)(spec.clone())?, self.stages.output_schema());
            let context = &query.options.context;
            self.sink =
                Some(factory.open_parallel_writer(schema, writer_config, writer_id, context)?);
        }
        self.sink.as_mut().map_or(Ok(()), |sink| sink.begin(info))
    }

    /// Decodes splits on the pool, and sends what comes of them in their order.
    fn read(
        &mut self,
        all: Vec<SplitTask>,
        batch_step: &BatchStep,
        query: &WorkerQuery,
        report: &mut TaskReport,
        output: &mut TaskOutput<'_>,
    ) -> Result<()> {
        let (pool, time) = (&query.pool, batch_step.time);
        let (mut all, mut started) = (all.into_iter(), VecDeque::new());
        let limiter = query.options.split_limiter();
        let admit = |queued| match queued {
            0 => Some(limiter.acquire()),
            _ => limiter.try_acquire(queued),
        };
        loop {
            while !all.as_slice().is_empty()
                && let Some(permit) = admit(started.len())
                && let Some(SplitTask { step, number, feed, content }) = all.next()
            {
                let (split, process) =
                    (self.fetch(feed, content, query), self.stages.split_processor(feed));
                let (moment, max_bytes) = (time.moment(), permit.bytes());
                let context = SplitContext { number, moment, late: time.late, max_bytes };
                let pending = pool.spawn(move || process(split?, context));
                started.push_back((step, feed, pending, permit));
            }
            let Some((step, feed, pending, _permit)) = started.pop_front() else { break };
            output.step = step;
            let (decoded, outputs) = pool.wait(pending)?;
            let decoded = decoded.expect("a dataflow reports on every split");
            let earlier = report.counts.event_times.len();
            self.stages.count_split(batch_step.counter, step);
            self.stages.push_via(outputs, pool, &mut report.counts, Some(output))?;
            let event_times = report.counts.event_times[earlier..].to_vec();
            report.splits.push((step, RemoteSplitReport { feed, report: decoded, event_times }));
        }
        report.warnings = self.fetchers.values_mut().flat_map(|it| it.take_warnings()).collect();
        Ok(())
    }

    fn fetch(
        &mut self,
        feed: usize,
        content: SplitContent,
        query: &WorkerQuery,
    ) -> Result<Box<dyn Split>> {
        match content {
            SplitContent::Rows(rows) => Ok(Box::new(DecodedSplit(rows))),
            SplitContent::At(place) => self.fetcher(feed, query)?.fetch(&place),
        }
    }

    fn fetcher(&mut self, feed: usize, query: &WorkerQuery) -> Result<&mut Box<dyn Fetcher>> {
        Ok(match self.fetchers.entry(feed) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let spec = query.sources.get(feed).cloned().flatten();
                let spec = spec.ok_or_else(|| Error::internal("a split has no source"))?;
                // After the loss of a worker, the others define it again while the query runs.
                let spec = SourceSpec { context: query.options.context.clone(), ..spec };
                let factory = (query.define_source)(spec).map_err(|error| {
                    error.context("a worker cannot open a source").with_help(
                        "workers read the input themselves, so each needs it under the same path, \
                         and its own AWS_* settings for S3",
                    )
                })?;
                entry.insert(factory.fetcher(self.stages.scan(feed, &query.options))?)
            }
        })
    }

    fn begin_part(&mut self, batch: u64, writer_id: &str, query: &WorkerQuery) -> Result<()> {
        let Some(part_store) = &self.part_store else { return Ok(()) };
        let storage = storage_at(part_store.folder(), None, &query.options.context)?;
        let writer = part_store.writer(storage, batch, writer_id);
        self.part.update_quietly(|part| {
            *part = Some(KeyGroupWriter::new(writer, self.stages.key_columns()))
        });
        Ok(())
    }

    fn finish_part(&mut self) -> Result<Option<Part>> {
        self.part.update_quietly(Option::take).map_or(Ok(None), KeyGroupWriter::finish)
    }
}

fn write(part: &Monitor<Option<KeyGroupWriter>>, record: Record) -> Result<()> {
    part.update_quietly(|part| part.as_mut().expect("a part has been begun").write(record))
}
