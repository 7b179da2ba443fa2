//! Sinks that the embedding program implements.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde_json::Value;
use weirql_connectors::sink::{self, BatchInfo, ResumeContext};
use weirql_types::{Zone, packed_bytes};

use crate::{Batch, BoxError};
use weirql_runtime::call_user;

/// Takes a query's output, one whole micro-batch at a time.
///
/// Pass one to [`crate::PlannedQuery::start_with`], or name it for `INSERT INTO` with
/// [`crate::Engine::register_sink`]. It runs on the query's thread, so a slow sink slows the input,
/// and it is dropped when the query stops.
///
/// With only [`Self::write`], it may get a batch twice after a restart. To show each row exactly
/// once, it commits in two phases, and implements [`Self::prepare_commit`], [`Self::commit_prepared`]
/// and [`Self::abort_prepared`].
pub trait Sink: Send + 'static {
    /// Takes a micro-batch. An error or a panic fails the query.
    fn write(&mut self, batch: Batch) -> Result<(), BoxError>;

    /// The first phase: makes the batch that was just written durable, but not visible.
    ///
    /// It gives a committable, such as the name of a file or a transaction, with which any later run
    /// can finish the commit. The checkpoint stores that. `None` means that there is no second phase.
    ///
    /// What is prepared must outlast a failure and the dropping of the sink.
    fn prepare_commit(&mut self) -> Result<Option<String>, BoxError> {
        Ok(None)
    }

    /// The second phase: makes a prepared batch visible, durably, once the checkpoint has committed it.
    ///
    /// A run that resumes repeats the last call, so it must succeed if the batch is visible already.
    fn commit_prepared(&mut self, committable: &str) -> Result<(), BoxError> {
        Err(format!("`{committable}` is prepared, but it does not implement `commit_prepared`")
            .into())
    }

    /// Discards whatever earlier runs have written or prepared and not committed.
    ///
    /// A run with a checkpoint calls it before its first batch, and after it has repeated the last
    /// [`Self::commit_prepared`].
    fn abort_prepared(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Is called once after the last micro-batch, unless the query failed. It is the place to flush.
    fn finish(&mut self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<F: FnMut(Batch) -> Result<(), BoxError> + Send + 'static> Sink for F {
    fn write(&mut self, batch: Batch) -> Result<(), BoxError> {
        self(batch)
    }
}

type Opened = weirql_types::Result<Box<dyn sink::Sink>>;

/// Opens a registered sink for a query with these columns, in this time zone.
#[derive(Clone)]
pub(crate) struct OpenSink(pub(crate) Arc<dyn Fn(SchemaRef, Zone) -> Opened + Send + Sync>);

impl fmt::Debug for OpenSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OpenSink")
    }
}

pub(crate) fn custom_sink<S: Sink>(
    open: impl Fn(SchemaRef) -> Result<S, BoxError> + Send + Sync + 'static,
) -> OpenSink {
    OpenSink(Arc::new(move |schema, zone| {
        let sink = call_user("opening the sink", || open(schema.clone()))?;
        Ok(Collector::boxed(schema, zone, sink))
    }))
}

/// Gathers each micro-batch, and hands it over whole at its commit.
pub(crate) struct Collector<S> {
    batch: Batch,
    sink: S,
    /// The size of the gathered rows, and that at which they are handed over before the commit.
    bytes: usize,
    part_bytes: usize,
    /// Whether a checkpoint commits between the two phases.
    is_resumed: bool,
    /// Set only between them. So the driver sees none while a batch runs, and waits for the disk
    /// before the second phase.
    prepared: Option<String>,
}

impl<S: Sink> Collector<S> {
    pub(crate) fn boxed(schema: SchemaRef, zone: Zone, sink: S) -> Box<dyn sink::Sink> {
        Self::in_parts(schema, zone, sink, usize::MAX)
    }

    /// One that hands over what it has of a micro-batch whenever that passes `part_bytes`.
    pub(crate) fn in_parts(
        schema: SchemaRef,
        zone: Zone,
        sink: S,
        part_bytes: usize,
    ) -> Box<dyn sink::Sink> {
        let batch = Batch { info: None, schema, parts: Vec::new(), zone };
        Box::new(Self { batch, sink, bytes: 0, part_bytes, is_resumed: false, prepared: None })
    }

    fn hand_over(&mut self) -> weirql_types::Result<()> {
        let parts = std::mem::take(&mut self.batch.parts);
        self.bytes = 0;
        call_user("the sink", || self.sink.write(Batch { parts, ..self.batch.clone() }))
    }
}

impl<S: Sink> sink::Sink for Collector<S> {
    fn begin(&mut self, info: &BatchInfo) -> weirql_types::Result<()> {
        self.batch.info = Some(*info);
        self.batch.parts.clear();
        self.bytes = 0;
        Ok(())
    }

    fn write(&mut self, rows: &RecordBatch) -> weirql_types::Result<()> {
        if self.bytes > self.part_bytes {
            self.hand_over()?;
        }
        self.bytes += rows.columns().iter().map(|column| packed_bytes(column)).sum::<usize>();
        self.batch.parts.push(rows.clone());
        Ok(())
    }

    fn commit(&mut self) -> weirql_types::Result<()> {
        self.hand_over()?;
        self.prepared = call_user("the sink", || self.sink.prepare_commit())?;
        if self.is_resumed { Ok(()) } else { self.publish() }
    }

    fn resume(&mut self, from: &ResumeContext) -> weirql_types::Result<()> {
        self.is_resumed = true;
        match &from.committable {
            Some(Value::String(committable)) => self.prepared = Some(committable.clone()),
            // The sink was one of files in the run before.
            Some(files) => sink::publish_committable(from, files)?,
            None => {}
        }
        self.publish()?;
        call_user("the sink", || self.sink.abort_prepared())
    }

    fn committable(&self) -> Value {
        self.prepared.clone().map_or(Value::Null, Value::String)
    }

    fn publish(&mut self) -> weirql_types::Result<()> {
        let Some(committable) = self.prepared.take() else { return Ok(()) };
        call_user("the sink", || self.sink.commit_prepared(&committable))
    }

    fn finish(&mut self) -> weirql_types::Result<()> {
        call_user("the sink", || self.sink.finish())
    }

    fn is_closed(&self) -> bool {
        false
    }
}
