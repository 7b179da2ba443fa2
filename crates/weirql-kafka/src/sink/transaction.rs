//! The sink that writes each micro-batch in one transaction.

use arrow::array::RecordBatch;
use weirql_connectors::sink::{BatchInfo, ResumeContext, Sink, publish_committable};
use weirql_types::{QueryContext, Result};

use super::columns::Columns;
use super::precommit::InDoubtResolution;
use super::spool::Spool;
use super::writer::Writer;
use crate::settings::Settings;

/// Holds a batch's records back until it is committed, which keeps the transaction short.
pub(super) struct ExactlyOnce {
    settings: Settings,
    columns: Columns,
    decision: Option<InDoubtResolution>,
    context: QueryContext,
    /// None until the checkpoint is known.
    writer: Option<Writer>,
    batch: u64,
    spool: Spool,
}

impl ExactlyOnce {
    pub(super) fn new(
        settings: Settings,
        columns: Columns,
        decision: Option<InDoubtResolution>,
        context: &QueryContext,
    ) -> Self {
        let (spool, context) = (Spool::new(context), context.clone());
        Self { settings, columns, decision, context, writer: None, batch: 0, spool }
    }
}

impl Sink for ExactlyOnce {
    fn resume(&mut self, from: &ResumeContext) -> Result<()> {
        from.committable
            .iter()
            .try_for_each(|committable| publish_committable(from, committable))?;
        let topic = self.columns.only_topic.clone();
        self.writer = Some(Writer::resume(&self.settings, topic, from, self.decision)?);
        Ok(())
    }

    fn begin(&mut self, batch: &BatchInfo) -> Result<()> {
        (self.batch, self.spool) = (batch.id, Spool::new(&self.context));
        if self.writer.is_none() {
            self.context.warn(
                "without a checkpoint, `exactlyOnce` holds only within this run: the next one \
                 writes the same records again",
            );
            let topic = self.columns.only_topic.clone();
            self.writer = Some(Writer::without_checkpoint(&self.settings, topic, &self.context)?);
        }
        Ok(())
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.columns.for_each(rows, |record| self.spool.add(record))
    }

    fn commit(&mut self) -> Result<()> {
        let mut spool = std::mem::replace(&mut self.spool, Spool::new(&self.context));
        let writer = self.writer.as_mut().filter(|_| !spool.topics.is_empty());
        writer.map_or(Ok(()), |writer| writer.commit(self.batch, &mut spool))
    }

    fn is_closed(&self) -> bool {
        false
    }
}
