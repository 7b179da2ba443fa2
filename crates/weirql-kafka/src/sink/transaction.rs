//! Writes each micro-batch in one transaction, and never twice.
//!
//! librdkafka cannot finish a transaction that another process began, so the transaction commits
//! before the checkpoint does. It holds a **mark**: the number of the next batch, as the offset of
//! a consumer group. A batch that is redone is skipped if its mark is there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};
use weirql_connectors::sink::{BatchInfo, Resumption, Sink, new_owner, publish_receipt};
use weirql_types::outage::{self, Fault};
use weirql_types::{Error, Result};

use super::columns::Columns;
use super::producer::{CALL, CALL_ASIDE, Producer};
use super::spool::Spool;
use super::{TRANSACTIONAL_ID, cause};
use crate::client::Witness;
use crate::settings::Settings;

/// librdkafka's `transaction.timeout.ms`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the group's coordinator has to give the marks, in one attempt.
const MARKS_WAIT: Duration = Duration::from_secs(2);

type Group = Arc<ConsumerGroupMetadata>;

/// Which marks the brokers are asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Marks {
    /// Those that are committed now. An open transaction may yet add one.
    SoFar,
    /// They do not answer while a transaction that holds a mark is undecided.
    Final,
}

/// Holds a batch's records back until it is committed, which keeps the transaction short.
pub(super) struct ExactlyOnce {
    settings: Settings,
    columns: Columns,
    /// None until the checkpoint is known.
    writer: Option<Writer>,
    batch: u64,
    spool: Spool,
}

impl ExactlyOnce {
    pub(super) fn new(settings: Settings, columns: Columns) -> Self {
        Self { settings, columns, writer: None, batch: 0, spool: Spool::new() }
    }
}

impl Sink for ExactlyOnce {
    fn resume(&mut self, from: &Resumption) -> Result<()> {
        from.receipt.iter().try_for_each(|receipt| publish_receipt(&*from.storage, receipt))?;
        let mut writer = Writer::new(&self.settings, &from.owner)?;
        writer.resume(from, self.columns.only_topic.clone())?;
        self.writer = Some(writer);
        Ok(())
    }

    fn begin(&mut self, batch: &BatchInfo) -> Result<()> {
        (self.batch, self.spool) = (batch.id, Spool::new());
        if self.writer.is_none() {
            let warning = "without a checkpoint, `exactlyOnce` holds only within this run: the \
                next one writes the same records again";
            outage::waiter().iter().for_each(|query| query.warn(warning));
            self.writer.insert(Writer::new(&self.settings, &new_owner())?).take_id()?;
        }
        Ok(())
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.columns.for_each(rows, |record| self.spool.add(record))
    }

    fn commit(&mut self) -> Result<()> {
        let mut spool = std::mem::replace(&mut self.spool, Spool::new());
        let writer = self.writer.as_mut().filter(|_| !spool.topics.is_empty());
        writer.map_or(Ok(()), |writer| writer.commit(self.batch, &mut spool))
    }

    fn is_closed(&self) -> bool {
        false
    }
}

/// The holder of a transactional id.
struct Writer {
    settings: Settings,
    /// It is also the name of the group that has the marks.
    id: String,
    producer: Producer,
    /// The group, while it is known that the next batch is not in Kafka.
    group: Option<Group>,
    /// The batch that an earlier attempt, or an earlier run, may have committed unseen.
    in_doubt: Option<u64>,
}

impl Writer {
    /// It has yet to take the id.
    fn new(settings: &Settings, owner: &str) -> Result<Self> {
        let id = format!("{}-{owner}", settings.get(TRANSACTIONAL_ID).unwrap_or("weirql"));
        let producer = Producer::new(settings, Some(&id))?;
        Ok(Self { settings: settings.clone(), id, producer, group: None, in_doubt: None })
    }

    /// Refuses a checkpoint that is behind the marks. Once it had logged another intent, the mark
    /// of a batch that it never ran would pass for that batch's.
    fn resume(&mut self, from: &Resumption, only_topic: Option<String>) -> Result<()> {
        let topics = match only_topic {
            Some(topic) => BTreeSet::from([topic]),
            None => self.producer.topics()?,
        };
        self.in_doubt = from.is_unfinished.then_some(from.next_batch);
        self.take_over(from.next_batch, &topics)?;
        let (group, is_there) = self.look_for(from.next_batch, &topics, Marks::Final)?;
        self.group = (!is_there).then_some(group);
        Ok(())
    }

    /// The group, and whether `batch` is in Kafka already.
    fn look_for(
        &mut self,
        batch: u64,
        topics: &BTreeSet<String>,
        which: Marks,
    ) -> Result<(Group, bool)> {
        let (group, found) = self.read_marks(topics, which)?;
        let is_there = found > batch.cast_signed();
        if is_there && self.in_doubt != Some(found.cast_unsigned() - 1) {
            return Err(self.overtaken(batch, found));
        }
        Ok((group, is_there))
    }

    /// Takes the id, unless the marks show that a later run has it, which would be fenced out.
    fn take_over(&mut self, batch: u64, topics: &BTreeSet<String>) -> Result<()> {
        self.look_for(batch, topics, Marks::SoFar)?;
        self.take_id()
    }

    /// Fences out whoever had the id, and has the brokers finish or abort their transaction.
    fn take_id(&mut self) -> Result<()> {
        let action = format!("cannot begin transactions as `{}`", self.id);
        self.producer.call(&action, |client| client.init_transactions(CALL)).map_err(cause)?;
        self.producer.outage.succeeded();
        Ok(())
    }

    fn commit(&mut self, batch: u64, spool: &mut Spool) -> Result<()> {
        loop {
            let began = Instant::now();
            let Err(fault) = self.attempt(batch, spool) else {
                self.producer.outage.succeeded();
                return Ok(());
            };
            (self.group, self.in_doubt) = (None, Some(batch));
            let aborted = match fault {
                Fault::Passing(error) => self.abort(error),
                Fault::Lasting(error) => Err(error),
            };
            if let Err(error) = aborted {
                self.replace_producer(error, began.elapsed())?;
                self.take_over(batch, &spool.topics)?;
            }
        }
    }

    fn attempt(&mut self, batch: u64, spool: &mut Spool) -> Result<(), Fault> {
        let mark = batch.cast_signed() + 1;
        let group = match &self.group {
            Some(group) => group,
            None => {
                let (group, is_there) = self.look_for(batch, &spool.topics, Marks::Final)?;
                let group = self.group.insert(group);
                if is_there {
                    return Ok(());
                }
                group
            }
        };
        let (producer, action) = (&mut self.producer, "cannot commit the transaction");
        producer.call(action, |client| client.begin_transaction())?;
        let sent = spool.replay(|record| producer.send(record)).and_then(|()| producer.flush());
        if let Err(Fault::Lasting(error)) = sent {
            return Err(error.into());
        }
        // If records were refused because the transaction had failed, this tells why it had.
        // It heeds no time limit while it looks for the group's coordinator.
        let (marks, group) = (marks(&spool.topics, Offset::Offset(mark))?, group.clone());
        producer.call_aside(action, move |client| {
            client.send_offsets_to_transaction(&marks, &group, CALL_ASIDE)
        })?;
        sent?;
        producer.call(action, |client| client.commit_transaction(CALL))
    }

    /// Gives up a transaction that has failed for a passing reason, in order to make it again.
    fn abort(&mut self, error: Error) -> Result<()> {
        self.producer.outage.wait_out(error)?;
        let action = "cannot abort the transaction";
        self.producer.call(action, |client| client.abort_transaction(CALL)).map_err(cause)?;
        self.producer.forget_failure();
        std::thread::sleep(self.producer.outage.pause());
        Ok(())
    }

    /// Makes a new producer if the client is stuck or the transaction has merely timed out, and
    /// otherwise gives the query's error.
    fn replace_producer(&mut self, error: Error, open_for: Duration) -> Result<()> {
        use Code::{Fenced, InvalidProducerEpoch, InvalidTransactionalState, ProducerFenced};
        let timeout = self.settings.get("transaction.timeout.ms").and_then(|ms| ms.parse().ok());
        let has_expired = open_for >= timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        match self.producer.client.client().fatal_error().map(|(code, _)| code) {
            _ if self.producer.is_stuck => {}
            // That fences a producer too. If another has taken over after all, the marks show it.
            Some(Fenced | ProducerFenced | InvalidProducerEpoch | InvalidTransactionalState)
                if has_expired => {}
            Some(Fenced | ProducerFenced | InvalidProducerEpoch) => {
                return Err(error
                    .context(format!("another producer has taken over as `{}`", self.id))
                    .with_help("a checkpoint, and any copy of it, serves one run at a time"));
            }
            _ => {
                // An open transaction holds up the topic's readers until it times out.
                self.producer.forget_failure();
                _ = self.producer.client.abort_transaction(CALL);
                return Err(error);
            }
        }
        self.producer.outage.wait_out(error)?;
        let mut fresh = Producer::new(&self.settings, Some(&self.id))?;
        std::mem::swap(&mut fresh.outage, &mut self.producer.outage);
        self.producer = fresh;
        Ok(())
    }

    /// The group, and its highest mark on these topics, which is 0 without any.
    fn read_marks(&mut self, topics: &BTreeSet<String>, which: Marks) -> Result<(Group, i64)> {
        let mut config = self.settings.config(&[]);
        config
            .remove(TRANSACTIONAL_ID)
            .set("group.id", &self.id)
            .set("enable.auto.commit", "false");
        let isolation = if which == Marks::Final { "read_committed" } else { "read_uncommitted" };
        config.set("isolation.level", isolation);
        let reader: BaseConsumer<_> = config
            .create_with_context(Witness::new(&self.settings))
            .map_err(|error| self.settings.refusal(&error))?;
        let asked = marks(topics, Offset::Invalid)?;
        let action = format!("cannot read the offsets of the group `{}`", self.id);
        let read = |_: &_| match topics.is_empty() {
            true => Ok(0),
            false => highest(&reader.committed_offsets(asked.clone(), MARKS_WAIT)?),
        };
        let found = self.producer.call(&action, read).map_err(cause)?;
        let group = reader.group_metadata().map(Arc::new);
        Ok((group.ok_or_else(|| Error::internal("a consumer has no group"))?, found))
    }

    fn overtaken(&self, batch: u64, mark: i64) -> Error {
        let (id, last) = (&self.id, mark - 1);
        Error::data(format!(
            "the checkpoint is at batch {batch}, but Kafka already has batch {last} from `{id}`"
        ))
        .with_help(format!(
            "this is an older copy of the checkpoint, so resume from the newest; to write those \
             batches again, delete the consumer group `{id}`"
        ))
    }
}

/// A mark is on the first partition of each topic that its batch writes to.
fn marks(topics: &BTreeSet<String>, offset: Offset) -> Result<TopicPartitionList> {
    let mut marks = TopicPartitionList::new();
    let added = topics.iter().try_for_each(|topic| marks.add_partition_offset(topic, 0, offset));
    added.map(|()| marks).map_err(|cause| Error::internal(format!("cannot make a mark: {cause}")))
}

fn highest(marks: &TopicPartitionList) -> KafkaResult<i64> {
    marks.elements().iter().try_fold(0, |highest, mark| match (mark.error(), mark.offset()) {
        (Ok(()), Offset::Offset(offset)) => Ok(offset.max(highest)),
        (Ok(()) | Err(KafkaError::OffsetFetch(Code::UnknownTopicOrPartition)), _) => Ok(highest),
        (Err(error), _) => Err(error),
    })
}
