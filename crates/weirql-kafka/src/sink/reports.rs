//! What librdkafka tells a producer, when it is polled.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::message::{DeliveryResult, Message};
use rdkafka::producer::ProducerContext;
use weirql_types::lock;

use crate::client::Witness;

/// What has become of the records.
pub(super) struct Reports {
    pub(super) witness: Witness,
    settled: AtomicU64,
    failure: Mutex<Option<Failure>>,
}

/// A record that was not written.
pub(super) struct Failure {
    pub(super) error: KafkaError,
    pub(super) topic: String,
    pub(super) partition: Option<i32>,
    pub(super) bytes: usize,
}

impl Reports {
    pub(super) fn new(witness: Witness) -> Self {
        Self { witness, settled: AtomicU64::new(0), failure: Mutex::default() }
    }

    /// The records that have been acknowledged, or have failed.
    pub(super) fn settled(&self) -> u64 {
        self.settled.load(Ordering::Relaxed)
    }

    pub(super) fn take_failure(&self) -> Option<Failure> {
        lock(&self.failure).take()
    }
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        self.settled.fetch_add(1, Ordering::Relaxed);
        let Err((error, record)) = outcome else { return };
        lock(&self.failure).get_or_insert_with(|| Failure {
            error: error.clone(),
            topic: record.topic().to_owned(),
            partition: Some(record.partition()).filter(|partition| *partition >= 0),
            bytes: record.key_len() + record.payload_len(),
        });
    }
}
