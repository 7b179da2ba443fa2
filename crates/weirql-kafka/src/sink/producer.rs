//! Sends records, waits for the brokers to acknowledge them, and says so when that takes long.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use weirql_types::outage::{Fault, Outage};
use weirql_types::{Error, QueryContext, Result};

use super::columns::Record;
use super::reports::{DeliveryReports, Failure};
use crate::errors::ErrorContext;
use crate::settings::{Settings, TRANSACTIONAL_ID};

/// Silence is an outage after this long, and an error after the longer time at a query's start.
const STALL: Duration = Duration::from_secs(2);
const STALL_AT_START: Duration = Duration::from_secs(8);
/// A topic that the brokers create on first use takes a moment to appear.
const TOPIC_WAIT: Duration = Duration::from_secs(3);
/// How long one call may block, so that a request to stop is noticed.
pub(super) const CALL: Duration = Duration::from_millis(500);
/// The time limit of a call that may ignore it, and when it is given up on.
pub(super) const THREAD_CALL_TIMEOUT: Duration = Duration::from_secs(5);
const STUCK: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Acknowledgements are taken in after this many records.
const SERVED_EVERY: u64 = 1024;

/// The bounds on the queue of records, which otherwise has half of the sink's memory.
const QUEUE_BYTES: Range<usize> = 2 << 20..32 << 20;
/// librdkafka keeps about this much beside each record, and by default queues this many.
const RECORD_OVERHEAD: usize = 256;
const QUEUE_RECORDS: usize = 100_000;

const DEFAULTS: [(&str, &str); 2] = [
    // The Java client's, so that a key goes to the partition that Spark gives it.
    ("partitioner", "murmur2_random"),
    ("topic.metadata.propagation.max.ms", "10000"),
];

pub(super) struct Producer {
    pub(super) client: Arc<BaseProducer<DeliveryReports>>,
    /// Whether a call has never returned, so that the client takes no other.
    pub(super) is_stuck: bool,
    pub(super) context: QueryContext,
    pub(super) outage: Outage,
    sent: u64,
    /// That of the last record, for an error that belongs to no record.
    last_topic: String,
}

impl Producer {
    /// It connects when it is first used.
    pub(super) fn new(
        settings: &Settings,
        transactional_id: Option<&str>,
        context: &QueryContext,
    ) -> Result<Self> {
        let reports = DeliveryReports::new(ErrorContext::for_producer(settings));
        let handle = |producer: &BaseProducer<DeliveryReports>| producer.client().native_ptr();
        let config = config(settings, transactional_id, context.buffer_bytes());
        let client = settings.create(&config, reports, handle)?;
        let (outage, context) = (Outage::new(context, settings.peer()), context.clone());
        Ok(Self { client, is_stuck: false, context, outage, sent: 0, last_topic: String::new() })
    }

    /// Refuses a topic that is not there and is not created on first use, or that is forbidden.
    pub(super) fn check_topic(&mut self, topic: &str) -> Result<()> {
        let (action, began) = (format!("cannot write to the topic `{topic}`"), Instant::now());
        loop {
            let ask = |client: &BaseProducer<_>| client.client().fetch_metadata(Some(topic), STALL);
            let metadata = self.call(&action, ask).map_err(cause)?;
            let Some(code) = metadata.topics().first().and_then(|found| found.error()) else {
                return Ok(());
            };
            if began.elapsed() >= TOPIC_WAIT || Code::from(code) == Code::TopicAuthorizationFailed {
                return Err(cause(self.fault(&action, &KafkaError::MetadataFetch(code.into()))));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// Queues a record, and waits for room if need be.
    pub(super) fn send(&mut self, record: &Record) -> Result<(), Fault> {
        let Record { topic, partition, key, value, .. } = *record;
        if self.last_topic != topic {
            topic.clone_into(&mut self.last_topic);
        }
        let add = |all: OwnedHeaders, &(key, value): &_| all.insert::<[u8]>(Header { key, value });
        let headers = (!record.headers.is_empty())
            .then(|| record.headers.iter().fold(OwnedHeaders::new(), add));
        let (payload, timestamp) = (value, None);
        let mut next =
            BaseRecord { topic, partition, payload, key, timestamp, headers, delivery_opaque: () };
        while let Err((error, refused)) = self.client.send(next) {
            let waiting = self.in_flight();
            if error.rdkafka_error_code() != Some(Code::QueueFull) || waiting == 0 {
                // An earlier record's failure may be why this one is refused.
                self.serve()?;
                let bytes = [key, value].into_iter().flatten().map(<[u8]>::len).sum();
                return Err(self.explain(Failure {
                    error,
                    topic: topic.to_owned(),
                    partition,
                    bytes,
                }));
            }
            self.wait_for_fewer_than(waiting)?;
            next = refused;
        }
        self.sent += 1;
        if self.sent.is_multiple_of(SERVED_EVERY) { self.serve() } else { Ok(()) }
    }

    /// Waits until every record is acknowledged.
    pub(super) fn flush(&mut self) -> Result<(), Fault> {
        self.wait_for_fewer_than(1)?;
        self.client.context().errors.clear();
        Ok(())
    }

    /// Makes a call until the brokers answer it. Its time limit is the caller's to keep short.
    pub(super) fn call<T>(
        &mut self,
        action: &str,
        call: impl Fn(&BaseProducer<DeliveryReports>) -> KafkaResult<T>,
    ) -> Result<T, Fault> {
        self.repeat(action, |producer| Ok(call(&producer.client)))
    }

    /// As [`Self::call`], on another thread, for a call that may block for ever.
    pub(super) fn call_on_thread(
        &mut self,
        action: &str,
        call: impl Fn(&BaseProducer<DeliveryReports>) -> KafkaResult<()> + Clone + Send + 'static,
    ) -> Result<(), Fault> {
        self.repeat(action, |producer| {
            let ((sender, answer), began) = (mpsc::channel(), Instant::now());
            let (client, call) = (producer.client.clone(), call.clone());
            let spawned = std::thread::Builder::new().spawn(move || _ = sender.send(call(&client)));
            spawned.map_err(Error::no_thread)?;
            loop {
                match answer.recv_timeout(RETRY_PAUSE) {
                    Err(RecvTimeoutError::Timeout) if began.elapsed() < STUCK => {
                        producer.poll_events()
                    }
                    answer => {
                        producer.is_stuck = answer.is_err();
                        return answer.map_err(|_| producer.silence(action));
                    }
                }
                producer.report_stall(began, |producer| producer.silence(action))?;
            }
        })
    }

    fn repeat<T>(
        &mut self,
        action: &str,
        call: impl Fn(&mut Self) -> Result<KafkaResult<T>>,
    ) -> Result<T, Fault> {
        let began = Instant::now();
        loop {
            self.poll_events();
            let error = match call(self)? {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            self.poll_events();
            match (&error, self.fault(action, &error)) {
                (KafkaError::Transaction(failed), fault) if !failed.is_retriable() => {
                    return Err(if failed.txn_requires_abort() {
                        abortable(&error, fault)
                    } else {
                        cause(fault).into()
                    });
                }
                (KafkaError::Transaction(_), fault) | (_, fault @ Fault::Transient(_)) => {
                    self.report_stall(began, |_| cause(fault))?;
                }
                (_, fault) => return Err(fault),
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// Makes an `attempt` with another client until it succeeds, as part of this one's outage.
    pub(super) fn retry<T>(&mut self, attempt: impl Fn() -> Result<T, Fault>) -> Result<T> {
        loop {
            match attempt() {
                Ok(answer) => return Ok(answer),
                Err(Fault::Permanent(error)) => return Err(error),
                Err(Fault::Transient(error)) => self.outage.wait_out(error)?,
            }
            std::thread::sleep(self.outage.pause());
        }
    }

    /// Whether the brokers have ended this producer's epoch. They do so when another producer takes
    /// its transactional id, and also when its transaction times out.
    pub(super) fn is_fenced(&self) -> bool {
        use Code::{Fenced, InvalidProducerEpoch, ProducerFenced};
        matches!(self.fatal_error(), Some(Fenced | ProducerFenced | InvalidProducerEpoch))
    }

    pub(super) fn fatal_error(&self) -> Option<Code> {
        self.client.client().fatal_error().map(|(code, _)| code)
    }

    /// Forgets the failure of a record whose transaction is aborted.
    pub(super) fn forget_failure(&self) {
        self.poll_events();
        self.client.context().take_failure();
    }

    fn silence(&self, action: &str) -> Error {
        cause(self.fault(action, &KafkaError::Flush(Code::OperationTimedOut)))
    }

    fn fault(&self, action: &str, error: &KafkaError) -> Fault {
        self.client.context().errors.fault(action, error)
    }

    fn in_flight(&self) -> u64 {
        self.sent - self.client.context().completed()
    }

    fn wait_for_fewer_than(&mut self, records: u64) -> Result<(), Fault> {
        let (mut waiting, mut since) = (self.in_flight(), Instant::now());
        loop {
            self.serve()?;
            match self.in_flight() {
                now if now < records => return Ok(()),
                now if now < waiting => (waiting, since) = (now, Instant::now()),
                _ => self.report_stall(since, |it| it.silence("records are not acknowledged"))?,
            }
            // The client's own wait does not return early, and spins through its last millisecond.
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Puts up with the brokers' silence `since` then, as far as the query will.
    fn report_stall(&mut self, since: Instant, error: impl FnOnce(&Self) -> Error) -> Result<()> {
        let is_due =
            since.elapsed() >= if self.context.is_running() { STALL } else { STALL_AT_START };
        if is_due && (self.outage.pause().is_zero() || self.outage.is_past_grace()) {
            let error = error(self);
            self.outage.wait_out(error)?;
        }
        Ok(())
    }

    /// Takes in librdkafka's reports, and gives the first record's failure.
    fn serve(&self) -> Result<(), Fault> {
        self.poll_events();
        // A record that is queued just as the client fails for good is never reported.
        let failure = self.client.context().take_failure().or_else(|| {
            let (error, topic) =
                (KafkaError::MessageProduction(self.fatal_error()?), &self.last_topic);
            Some(Failure { error, topic: topic.clone(), partition: None, bytes: 0 })
        });
        failure.map_or(Ok(()), |failure| Err(self.explain(failure)))
    }

    fn poll_events(&self) {
        // A poll takes one report, and does not tell whether there was one. The count includes them.
        loop {
            let before = self.client.in_flight_count();
            self.client.poll(Duration::ZERO);
            if self.client.in_flight_count() >= before {
                return;
            }
        }
    }

    fn explain(&self, Failure { error, topic, partition, bytes }: Failure) -> Fault {
        let action = format!("cannot write to the topic `{topic}`");
        match self.client.client().fatal_error() {
            Some((code @ Code::ClusterAuthorizationFailed, _)) => {
                return cause(self.fault(&action, &KafkaError::MessageProduction(code))).into();
            }
            Some((_, reason)) => return Error::io(action, reason).into(),
            None => {}
        }
        let refusal =
            |cause: String, help| Error::data(cause).context(&action).with_help(help).into();
        match (error.rdkafka_error_code(), partition) {
            (Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge), _) => refusal(
                format!("a record of {bytes} bytes, or the request that holds it, is too large"),
                "raise kafka.message.max.bytes (1000000 by default) and the topic's \
                 max.message.bytes; or, if the topic's limit is the lower, set kafka.batch.size to it",
            ),
            (Some(Code::QueueFull), _) => refusal(
                format!("a record of {bytes} bytes is too large for the queue"),
                "raise kafka.queue.buffering.max.kbytes",
            ),
            (Some(Code::UnknownPartition), Some(partition)) => refusal(
                format!("it has no partition {partition}"),
                "partitions count from 0; with a null `partition`, the key picks one",
            ),
            _ => abortable(&error, self.fault(&action, &error)),
        }
    }
}

/// Sorts a fault anew by whether another transaction may fare better.
fn abortable(error: &KafkaError, fault: Fault) -> Fault {
    use Code::*;
    match error.rdkafka_error_code() {
        Some(
            State
            | PurgeQueue
            | PurgeInflight
            | Inconsistent
            | UnknownProducerId
            | InvalidProducerIdMapping
            | InvalidProducerEpoch
            | InvalidTransactionalState
            | OutOfOrderSequenceNumber,
        ) => Fault::Transient(cause(fault)),
        Some(UnknownTopic | UnknownTopicOrPartition | TopicAuthorizationFailed) => {
            Fault::Permanent(cause(fault))
        }
        _ => fault,
    }
}

fn config(
    settings: &Settings,
    transactional_id: Option<&str>,
    buffer_bytes: usize,
) -> ClientConfig {
    let largest = settings.get("message.max.bytes").and_then(|it| it.parse::<usize>().ok());
    let bytes = (buffer_bytes / 2).max(largest.unwrap_or(0).saturating_mul(2));
    let bytes = bytes.clamp(QUEUE_BYTES.start, QUEUE_BYTES.end);
    let [kilobytes, records] =
        [bytes >> 10, (bytes / RECORD_OVERHEAD).min(QUEUE_RECORDS)].map(|it| it.to_string());
    let mut defaults = DEFAULTS.to_vec();
    defaults.push(("queue.buffering.max.kbytes", &kilobytes));
    defaults.push(("queue.buffering.max.messages", &records));
    if transactional_id.is_none() {
        // A record is retried for as long as an outage lasts, and its retries are no duplicates.
        let is_acked_by_all = settings.get("acks") != Some("1");
        defaults.push(("message.timeout.ms", "0"));
        defaults.extend(is_acked_by_all.then_some(("enable.idempotence", "true")));
    } else {
        // Starting over from the bootstrap servers leaves the client waiting for ever to reach a
        // group's coordinator through a connection that it has retired.
        defaults.push(("metadata.recovery.strategy", "none"));
    }
    let mut config = settings.config(&defaults);
    match transactional_id {
        Some(id) => config.set(TRANSACTIONAL_ID, id),
        None => config.remove(TRANSACTIONAL_ID),
    };
    config
}

/// The error of a fault that nothing can try again.
pub(super) fn cause(fault: Fault) -> Error {
    let (Fault::Transient(error) | Fault::Permanent(error)) = fault;
    error
}
